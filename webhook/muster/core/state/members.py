"""A member is a pod of a gang, with what muster has done to it. It is a value: `Gang.put_member` replaces it whole."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import Struct

from muster.core.values.actions import Party
from muster.core.values.indexes import EMPTY, mark
from muster.core.values.model import Pod, age, membership
from muster.core.values.reasons import OTHER_GATE, Waiting
from muster.core.values.resources import NOTHING, Amounts, FrozenMap, Resources


class Release(Struct, frozen=True, gc=False):
    """The state of a member whose gate is being lifted or has been, and that is not bound yet."""

    node: str
    since: float
    placeholder: str = ""  # The placeholder that held its seat.
    corrected: bool = False  # muster has nominated it again, or found it another node.
    stalled: bool = False  # It has failed to get onto a node, and muster has stopped correcting that.
    awaited_until: float | None = None  # Set while the member is in its node's batch of hand-overs.


class Eviction(Struct, frozen=True, gc=False):
    message: str
    ask_at: float
    preempted: bool = False
    by_failing: bool = False  # For a gated pod of a Hard gang that has timed out.
    expired: bool = False  # The gang has reached its time limit, and one `Expire` stops all of it.
    asker: Party | None = None
    decided: float = 0
    booking: str = ""  # The booking that needs its node.
    awaits_notice: bool = False  # It is asked for once its preemptor's victims have had notice, or else called off.
    stops_at: float | None = None  # The end of that notice. None for a victim that gets none.


class Growth(Struct, frozen=True, gc=False):
    """A resize that muster has allowed, and that the watch has not shown yet."""

    request: Resources
    until: float  # By then the API server has stored it or given up.


class Member(Struct, frozen=True, gc=False):
    pod: Pod
    release: Release | None = None
    eviction: Eviction | None = None
    stranded: bool = False  # Bound to a node that is gone or does not answer, or else overdue.
    spared_until: float | None = None  # Its eviction was refused, so no preemption counts on it.
    overdue: bool = False  # Still there after its grace period, on a node that answers.
    stuck: bool = False  # It has used up its time to start, and so counts as lost.
    is_slow: bool = False  # It has not started within one timeout, and that has been reported.
    failing_since: float | None = None  # When it began to report the error that keeps it from starting.
    growth: Growth | None = None

    @property
    def group(self) -> str:
        return membership(self.pod).group

    @property
    def is_admitted(self) -> bool:
        return not self.pod.gated or self.release is not None

    @property
    def is_running(self) -> bool:
        return (not self.pod.gated or self.release is not None) and not self.stranded

    @property
    def is_charged(self) -> bool:
        """Whether it uses quota. A stranded member does, as its node may return, until it is deleted there."""
        return self.is_admitted and not (self.stranded and self.pod.gone_by is not None and not self.overdue)

    @property
    def charge(self) -> Resources | None:
        """What it costs in quota, if that is not its pod's request."""
        if not self.is_charged:
            return NOTHING
        return larger_of(self.pod.shape.plain_charge, self.growth.request) if self.growth else None

    @property
    def is_waiting(self) -> bool:
        return self.pod.gated and self.release is None and self.pod.gone_by is None and self.eviction is None

    @property
    def lacks_a_node(self) -> bool:
        """Whether it is past the gate, and has lost the node that it was released onto."""
        return self.release is not None and not self.release.node and not self.release.stalled

    @property
    def is_ready(self) -> bool:
        """Whether it waits for muster alone."""
        return self.is_waiting and not self.blocker

    @property
    def blocker(self) -> Waiting | None:
        """What it waits for outside muster. Another controller's gate counts, or the gang would start without it."""
        member = membership(self.pod)
        takes_a_seat = member.gang and (member.group or not member.optional)
        return member.hold or (OTHER_GATE if self.pod.other_gates and takes_a_seat else None)


@dataclass(slots=True)
class Headcount:
    running: int = 0  # Past the gate, and not stranded.
    starting: int = 0  # Running members whose containers have not started yet.
    failing_to_start: int = 0  # Running members that cannot get onto a node, or are stuck on it.
    ready: int = 0  # Waiting for muster alone.
    blocked: int = 0
    failed: int = 0  # This and `succeeded` count finished pods that still exist.
    succeeded: int = 0


_NOBODY = Headcount()


class Members:
    """A gang's members, indexed so that no question about them needs a pass over all. Only `Gang` changes it."""

    __slots__ = (
        *("_founder", "all", "finished", "groups", "blocked", "in_transition", "workloads", "controlled", "newest"),
        *("running", "staying", "stranded", "waiting", "nodeless", "at_the_gate", "notice"),
    )

    def __init__(self) -> None:
        self.all: dict[str, Member] = {}
        self.finished: dict[str, Pod] = EMPTY
        self.groups: dict[str, Headcount] = defaultdict(Headcount)
        self.blocked: dict[str, None] = EMPTY
        self.in_transition: dict[str, None] = EMPTY  # Members that are starting or leaving, and may have a timer.
        self.running = self.stranded = self.waiting = 0
        self.staying = 0  # Running, and not terminating.
        self.at_the_gate = 0  # Released, and not yet seen without their gate.
        self.nodeless = 0  # Released, and in need of another node.
        self.workloads: dict[str, int] = EMPTY  # How many members each has that are not stranded or terminating.
        self.controlled = 0  # Members that have a controller.
        self.newest = 0.0  # When the newest member was created.
        self.notice = 0.0  # The longest that a member has asked for, since the gang last had none.
        self._founder: Pod | None = None

    def __iter__(self) -> Iterator[Member]:
        return iter(list(self.all.values()))

    def __len__(self) -> int:
        return len(self.all)

    def of(self, group: str) -> Headcount:
        return self.groups.get(group, _NOBODY)

    def founder(self) -> Pod | None:
        """Returns the oldest pod that declares the gang, or else the oldest pod."""
        if self._founder is None:
            self._founder = min((member.pod for member in self.all.values()), key=_seniority, default=None)
        return self._founder

    def replace(self, uid: str, before: Member | None, after: Member | None) -> None:
        if before:
            self._index(before, -1)
        if after:
            self.all[uid] = after
            self.newest = max(self.newest, after.pod.created)
            self.notice = max(self.notice, membership(after.pod).timing.notice or 0)
            self._index(after, 1)
        else:
            del self.all[uid]
            if not self.all:
                self.notice = 0
        if known := self._founder:
            if after and _seniority(after.pod) <= _seniority(known):
                self._founder = after.pod
            elif known.uid == uid:
                self._founder = None

    def set_finished(self, uid: str, pod: Pod | None) -> None:
        for each, sign in ((self.finished.pop(uid, None), -1), (pod, 1)):
            if each:
                count = self.groups[membership(each).group]
                if each.has_succeeded:
                    count.succeeded += sign
                else:
                    count.failed += sign
        if pod:
            self.finished = self.finished or {}
            self.finished[uid] = pod

    def _index(self, member: Member, sign: int) -> None:
        pod, release, count = member.pod, member.release, self.groups[member.group]
        declared = membership(pod)
        self.controlled += sign if pod.controller else 0
        if declared.workload and pod.gone_by is None and not member.stranded:
            self.workloads = self.workloads or {}
            self.workloads[declared.workload] = self.workloads.get(declared.workload, 0) + sign
        if member.is_running:
            self.running += sign
            count.starting += 0 if pod.node and pod.pending_since is None else sign
            self.staying += sign if pod.gone_by is None else 0
            self.at_the_gate += sign * pod.gated
            count.running += sign
            if member.stuck or (release and (release.stalled or not release.node or pod.other_gates)):
                count.failing_to_start += sign
            self.nodeless += sign * member.lacks_a_node
        elif member.stranded:
            self.stranded += sign
        elif member.is_waiting:
            self.waiting += sign
            if member.blocker:
                count.blocked += sign
                self.blocked = self.blocked or {}
                mark(self.blocked, pod.uid, sign > 0)
            else:
                count.ready += sign
        is_timed = declared.gang and (pod.pending_since is not None or pod.gone_by is not None)
        if release or member.eviction or member.spared_until or member.growth or is_timed:
            self.in_transition = self.in_transition or {}
            mark(self.in_transition, pod.uid, sign > 0)


def larger_of(one: Amounts, other: Amounts) -> Resources:
    return FrozenMap({name: max(one.get(name, 0), other.get(name, 0)) for name in {**one, **other}})


def _seniority(pod: Pod) -> tuple[bool, float, str]:
    return membership(pod).spec is None, *age(pod)
