"""The state of one gang. A lone pod is a gang with no minimum, whose one member is beyond it.

Members, seats and placeholders change only through the methods here. Each of them puts the claim in the ledger at
once, and reports to the agenda which part to look at again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from muster.core.room.demand import Want
from muster.core.room.ledger import Claim
from muster.core.state.agenda import Change
from muster.core.state.back_offs import LONGEST_PAUSE
from muster.core.state.gang_parts import Asking, Clock, Deadlines, Status
from muster.core.state.members import Eviction, Member, Members
from muster.core.state.phases import NEXT_PHASE, Step
from muster.core.state.seats import NO_SEATS, NoNode, Promised, Seat, Seats
from muster.core.state.shared import SharedState
from muster.core.values.actions import NewPlaceholder
from muster.core.values.constraints import Shape
from muster.core.values.indexes import EMPTY, discard_under, mark
from muster.core.values.model import (
    DEFAULT_TIMEOUT,
    GangSpec,
    Job,
    Key,
    Membership,
    Owner,
    Phase,
    Placeholder,
    Pod,
    TaskGroup,
)
from muster.core.values.reasons import Reason
from muster.core.values.resources import NOTHING, Resources
from muster.core.values.timing import NEVER, Timing, doubling

MINIMUM = ""  # The name of the ask for the whole minimum. An ask for one pod is named by the pod's UID.
REPAIR = "repair"  # The name of the ask for the seats that a running gang has lost.
AS_A_WHOLE = ""  # In `Gang.touched`, stands for the gang itself.
NO_SPEC = GangSpec(groups=())
NOBODY = Owner("", "")  # The owner of a gang that is known only from a placeholder or a record.


class Declaration(NamedTuple):
    owner: Owner = NOBODY
    app: str = ""
    spec: GangSpec = NO_SPEC
    priority: int = 0
    timing: Timing = Timing()
    job: str = ""  # As in `Membership`, like the title.
    title: str = ""

    @property
    def is_lasting(self) -> bool:
        return self.timing.service and self.timing.limit is None


class Retry(Struct, frozen=True, gc=False):
    """What the gang has learned from tries that failed."""

    at: float = 0  # The gang asks for nothing before then.
    failures: int = 0
    reason: Reason | None = None
    avoid: frozenset[str] = frozenset()  # Nodes that turned a placeholder away.
    without_nomination: bool = False  # Its members' nominations were refused, so it needs placeholders.


class PromisedRoom(NamedTuple):
    seats: tuple[str, ...]  # Their ids.
    nodes: tuple[str, ...]
    victims: tuple[str, ...]
    whole: tuple[str, ...]
    deadline: float  # By then the victims have to be terminating.
    quota: Resources  # The request of the ask.


@dataclass(slots=True)
class Placeholders:
    seen: dict[str, Placeholder] = field(default_factory=dict)
    leaving: dict[str, None] = field(default_factory=dict)
    stuck: dict[str, None] = field(default_factory=dict)  # Leaving, but their deletion was refused.
    to_drop: list[str] = field(default_factory=list)
    to_create: list[NewPlaceholder] = field(default_factory=list)


_UNDECLARED, _FIRST_TRY, _NO_GROUP = Declaration(), Retry(), TaskGroup("", 0)
_NO_PLACEHOLDERS = Placeholders()  # Shared by the gangs that have never had one. See `Gang.own_placeholders`.


class Gang:
    __slots__ = (
        *("_shared", "_flavors", "_flavors_as_of", "_serial", "_works_in", "key", "lone", "phase", "declared", "job"),
        *("members", "unseated", "lost", "seats", "placeholders", "promised", "evicting", "retry", "owner", "spec"),
        *("minimum", "shrunk_to", "disbanded", "left_over", "real_request", "short_of_quota_since", "start_is_overdue"),
        *("clock", "deadlines", "asking", "status", "touched", "changes", "look_at", "_payer", "app", "priority"),
        "is_opportunistic",
    )

    def __init__(self, key: Key, shared: SharedState, *, lone: bool) -> None:
        self.key, self.lone, self._shared = key, lone, shared
        self.phase = Phase.QUEUED
        self.declared = _UNDECLARED  # Only `set_declaration` assigns it, and the copies of its fields below.
        self.owner, self.app, self.spec, self.priority = _UNDECLARED[:4]
        self._payer: Owner | None = None  # The owner, once the gang is declared.
        self.is_opportunistic = False  # As its current run is.
        self.job: Job | None = None

        self.members, self.seats, self.placeholders = Members(), NO_SEATS, _NO_PLACEHOLDERS
        self.unseated: dict[str, None] = {}  # The members that wait for muster alone, and have no seat.
        self.lost: tuple[Member, ...] = ()  # The members that were lost since the last step.
        self.promised: dict[str, PromisedRoom] = EMPTY  # By the name of the ask.
        self.evicting: Eviction | None = None  # Set while the gang is evicted as a whole.
        self.retry = _FIRST_TRY

        self.minimum: dict[str, int] = EMPTY  # By task group.
        self.shrunk_to: int | None = None  # The size of its last task group, if that was cut to what can fit.
        self.disbanded = False  # Its members are admitted one by one.
        self.left_over = False  # Its waiting members were beyond the minimum of a run that has just succeeded.
        self.real_request: Resources | None = None  # What its Job's pods turned out to request, once admitted.
        self.short_of_quota_since: float | None = None  # A ResourceQuota has kept its Job from making all its pods.
        self.start_is_overdue = False  # A slow member has used up its time, and no other work waits for its room.

        self.clock, self.deadlines, self.asking, self.status = Clock(), Deadlines(), Asking(), Status()

        self.touched: dict[str, None] = {}  # The members, seats and placeholders that have changed since the last step.
        self.changes = 0  # Counts every touch.
        self.look_at = NEVER  # When one of its parts is next due.

        self._serial = 0
        self._works_in = ""  # The leaf under which `SharedState.work` counts the gang.
        self._flavors: dict[str, str] | None = None  # By task group.
        self._flavors_as_of = 0

    @property
    def timeout(self) -> float:
        return self.spec.timeout if self.spec.groups else DEFAULT_TIMEOUT

    @property
    def is_gone(self) -> bool:
        return not (self.has_work or self.placeholders.seen or self.placeholders.leaving)

    @property
    def has_work(self) -> bool:
        return bool(self.members.all or self.members.finished or self.job or self.seats.all)

    @property
    def follows_an_object(self) -> bool:
        """Whether the gang's task groups are the pod sets of an operator's object."""
        return bool(self.spec.groups and self.spec.groups[0].workload)

    def group_named(self, name: str) -> TaskGroup:
        return next((group for group in self.spec.groups if group.name == name), _NO_GROUP)

    def founder(self) -> Pod | Job | None:
        """Returns the Job or pod whose declaration, queue and priority count for the gang."""
        return self.job or self.members.founder()

    def want(self, seat: Seat) -> Want:
        member = self.members.all.get(seat.pod)
        shape, labels = (member.pod.shape, member.pod.labels) if member else (seat.shape, seat.labels)
        flavors = self._shared.ledger.flavors
        if flavors.all and (seat.id or seat.shape.flavor is not None):
            shape = flavors.apply(shape, self._flavor_for(seat, seat.home))
        return Want(shape, labels)

    def flavor_of(self, group: str) -> str | None:
        """Returns the flavor on which the task group holds room, if any. All its members go to that flavor."""
        ledger = self._shared.ledger
        if not ledger.flavors.all or self.lone or self.disbanded:
            return None
        if self._flavors is None or self._flavors_as_of != ledger.reflavored:
            groups = {name: seat.group for name, seat in self.seats.all.items()}
            groups |= {uid: member.group for uid, member in self.members.all.items() if member.is_admitted}
            self._flavors = {
                group: ledger.claims[name].flavor for name, group in groups.items() if name in ledger.claims
            }
            self._flavors_as_of = ledger.reflavored
        return self._flavors.get(group) if self.seats.all or self.members.of(group).running else None

    def on_its_flavor(self, seat: Seat, node: str) -> Seat:
        flavors = self._shared.ledger.flavors
        if not flavors.all or seat.shape.flavor is not None:
            return seat
        return replace(seat, shape=flavors.apply(seat.shape, self._flavor_for(seat, node)))

    def _flavor_for(self, seat: Seat, node: str) -> str:
        ledger = self._shared.ledger
        for name in (seat.shape.flavor, self.flavor_of(seat.group)):
            if name is not None and (not name or name in ledger.flavors.all):
                return name
        return ledger.flavor_at(node) if ledger.node(node) else next(iter(ledger.flavors_for(seat.shape)), "")

    def touch(self, name: str = AS_A_WHOLE) -> None:
        self.touched[name] = None
        self.changes += 1
        self._shared.agenda.note(Change.GANG_CHANGED, self)

    def take_touched(self) -> dict[str, None]:
        touched, self.touched = self.touched, {}
        return touched

    def wake(self) -> None:
        """Makes the next step look at every seat and every member in transition, after a timer or a met need."""
        self.look_at = NEVER
        self.touched.update(dict.fromkeys(self.seats.all))
        self.touched.update(self.members.in_transition)
        self.touch()

    def wake_at(self, when: float) -> None:
        self.look_at = when

    def touched_members(self, names: Iterable[str]) -> Iterator[Member]:
        """Yields the named members lazily, so that each reflects the changes made while iterating."""
        return filter(None, map(self.members.all.get, names))

    def touched_seats(self, names: Iterable[str]) -> Iterator[Seat]:
        ids = {seat.id: None for seat in map(self.seats.find, names) if seat} if self.seats.all else ()
        return (seat for each in ids if (seat := self.seats.all.get(each)))

    def move(self, step: Step) -> None:
        self.phase = NEXT_PHASE[self.phase, step]
        if step is not Step.STARTED:
            self._flavors = None
        self.touch()

    def declare(self, member: Membership, priority: int) -> None:
        app, spec = member.app or str(self.key), member.spec or NO_SPEC
        self.set_declaration(Declaration(member.owner, app, spec, priority, member.timing, member.job, member.title))

    def set_declaration(self, declared: Declaration) -> None:
        before, self.declared, self._payer = self.declared, declared, declared.owner
        self.owner, self.app, self.spec, self.priority = declared[:4]
        if before[:2] != declared[:2] or before.is_lasting != declared.is_lasting:
            self._charge_again()
            self._count_work()

    def set_opportunistic(self, is_opportunistic: bool) -> None:
        if is_opportunistic != self.is_opportunistic:
            self.is_opportunistic = is_opportunistic
            self._charge_again()

    def _charge_again(self) -> None:
        for uid, member in self.members.all.items():
            self._charge(uid, self.member_claim(member))
        for name, seat in self.seats.all.items():
            self._charge(name, self.seat_claim(seat))

    def set_job(self, job: Job | None) -> None:
        self.job = job
        self._count_work()
        self.touch()

    def set_evicting(self, eviction: Eviction | None) -> None:
        if eviction != self.evicting:
            self.evicting = eviction
            for seat in self.seats:
                self.put_seat(seat)
            self.touch()

    def spare(self) -> None:
        """Cancels the eviction of the gang as a whole."""
        if self.evicting:
            for member in self.members:
                if member.eviction == self.evicting:
                    self.put_member(replace(member, eviction=None))
            self.set_evicting(None)

    def note_lost(self, member: Member) -> None:
        self.lost += (member,)

    def take_lost(self) -> tuple[Member, ...]:
        lost, self.lost = self.lost, ()
        return lost

    def set_minimum(self, minimum: dict[str, int]) -> None:
        self.minimum = minimum

    def disband(self) -> None:
        """Drops the minimum, so that the members are admitted one by one like lone pods."""
        self.disbanded, self.minimum = True, dict.fromkeys(self.minimum, 0) or EMPTY
        self.move(Step.DISBANDED)

    def end_run(self) -> None:
        """Ends the current run, and restores the declared minimum for the next one."""
        self.move(Step.ENDED)
        self.disbanded, self.shrunk_to = False, None
        self.minimum = {group.name: group.minimum for group in self.spec.groups}
        self.deadlines.clear()

    def shrink(self, size: int) -> None:
        self.shrunk_to = size
        self.touch()

    def set_retry(self, retry: Retry) -> None:
        if retry != self.retry:
            self.retry = retry
            self.touch()

    def back_off(self, reason: Reason, now: float) -> None:
        at = now + doubling(self.retry.failures, 1, LONGEST_PAUSE)
        self.set_retry(replace(self.retry, at=at, failures=self.retry.failures + 1, reason=reason))

    def put_member(self, member: Member) -> None:
        self._replace_member(member.pod.uid, member)

    def remove_member(self, uid: str) -> None:
        self._replace_member(uid, None)

    def set_finished(self, uid: str, pod: Pod | None) -> None:
        self.members.set_finished(uid, pod)
        self.touch()

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def numbered(self, seat: Seat) -> Seat:
        return replace(seat, id=f"{self.key}/{self.next_serial()}")

    def add_seat(self, seat: Seat) -> Seat:
        return self.put_seat(self.numbered(seat))

    def put_seat(self, seat: Seat) -> Seat:
        seat = self.on_its_flavor(seat, seat.home)
        if self._flavors is not None and seat.shape.flavor is not None and self.flavor_of(seat.group) is None:
            self._flavors[seat.group] = seat.shape.flavor
        if self.seats is NO_SEATS:
            self.seats = Seats()
        before = self.seats.all.get(seat.id)
        if before:
            self.seats.index(before, -1)
        self.seats.all[seat.id] = seat
        self.seats.index(seat, 1)
        self._seat_changed(seat.id, before, seat)
        return seat

    def remove_seat(self, seat: Seat) -> None:
        before = self.seats.all.pop(seat.id)
        self.seats.index(before, -1)
        if not self.seats.all:
            self.seats = NO_SEATS
        self._seat_changed(seat.id, before, None)

    def own_placeholders(self) -> Placeholders:
        """Returns `placeholders` for adding to. Until then it is an empty one that many gangs share."""
        if self.placeholders is _NO_PLACEHOLDERS:
            self.placeholders = Placeholders()
        return self.placeholders

    def see_placeholder(self, placeholder: Placeholder) -> None:
        self.own_placeholders().seen[placeholder.name] = placeholder
        self.touch(placeholder.name)

    def forget_placeholder(self, name: str) -> None:
        self.placeholders.seen.pop(name, None)
        self.placeholder_is_deleted(name)

    def placeholder_is_leaving(self, name: str) -> None:
        """Marks it as leaving, uncharged. Unless a seat or member takes its room, call `charge_until_gone` too."""
        self.own_placeholders().leaving[name] = None

    def drop_placeholder(self, name: str) -> None:
        self.placeholder_is_leaving(name)
        self.placeholders.to_drop.append(name)
        self.touch()

    def charge_until_gone(self, name: str, shape: Shape, node: str, *, in_quota: bool = True) -> None:
        if name in self.placeholders.leaving:
            owner = self._payer if in_quota else None
            flavor = self._shared.ledger.flavor_at(node, shape.flavor)
            claim = Claim(shape, self.key.namespace, node, owner=owner, app=self.app, leaves_by=NEVER, flavor=flavor)
            self._charge(name, claim)

    def placeholder_is_deleted(self, name: str) -> None:
        if name not in self.placeholders.seen:  # While it is still seen, it would be taken for a stray.
            self.placeholders.leaving.pop(name, None)
        self.placeholders.stuck.pop(name, None)
        self._charge(name, None)
        self.touch(name)

    def seat_claim(self, seat: Seat) -> Claim:
        return Claim(
            seat.shape,
            self.key.namespace,
            seat.node,
            self.want(seat).labels,
            self._payer,
            self.app,
            self.key,
            planned=True,
            uncreated=not (seat.pod or seat.lost or seat.stands_for),
            promised=isinstance(seat.state, Promised),
            leaves_by=NEVER if self.evicting else None,
            service=self.declared.is_lasting and not self.is_opportunistic,
            opportunistic=self.is_opportunistic,
            flavor=self._shared.ledger.flavor_at(seat.node, seat.shape.flavor),
            charge=NOTHING if self._shares_a_charge(seat) else None,
        )

    def _shares_a_charge(self, seat: Seat) -> bool:
        """Whether the member that the seat stands for still pays for it.

        A stranded member may come back, so a seat that is placed on another node needs quota of its own.
        """
        member = self.members.all.get(seat.stands_for)
        return member is not None and member.is_charged and (seat.extra or isinstance(seat.state, NoNode))

    def member_claim(self, member: Member) -> Claim | None:
        """Returns the claim of an admitted member. Before admission its seat has the claim, so it counts once."""
        if not member.is_admitted:
            return None
        pod, release, ledger = member.pod, member.release, self._shared.ledger
        node, before = pod.node or (release.node if release else pod.nominated), ledger.claims.get(pod.uid)
        return Claim(
            pod.shape,
            pod.namespace,
            node,
            pod.labels,
            self._payer,
            self.app,
            self.key,
            planned=not pod.node,
            devices=pod.devices,
            leaves_by=pod.gone_by if pod.is_leaving else NEVER if member.eviction else None,
            charge=member.charge,
            flavor=ledger.flavor_at(node, before.flavor if before else pod.flavor),
            service=self.declared.is_lasting and not self.is_opportunistic,
            opportunistic=self.is_opportunistic,
        )

    def _replace_member(self, uid: str, after: Member | None) -> None:
        before = self.members.all.get(uid)
        self.members.replace(uid, before, after)
        if (left := _batch_of(before)) != (joined := _batch_of(after)):
            if left:
                discard_under(self._shared.batches, left, uid)
                if left not in self._shared.batches:
                    self._shared.agenda.note(Change.BATCH_BOUND, left)
            if joined:
                self._shared.batches.setdefault(joined, {})[uid] = None
        self._charge(uid, self.member_claim(after) if after else None)
        self._member_changed(uid, after)
        if seat := self.seats.find(uid):
            self._charge(seat.id, self.seat_claim(seat))
        if not (before and after):
            self._count_work()

    def _member_changed(self, uid: str, member: Member | None) -> None:
        mark(self.unseated, uid, member is not None and member.is_ready and not self.seats.find(uid))
        self.touch(uid)

    def _seat_changed(self, name: str, before: Seat | None, after: Seat | None) -> None:
        self._charge(name, self.seat_claim(after) if after else None)
        self.touch(name)
        for uid in {seat.pod: None for seat in (before, after) if seat and seat.pod}:
            self._member_changed(uid, self.members.all.get(uid))

    def _charge(self, name: str, claim: Claim | None) -> None:
        if self._shared.ledger.claims.get(name) != claim:
            self._shared.ledger.put(name, claim)

    def _count_work(self) -> None:
        leaf = self.owner.queue if self.members.all or self.job else ""
        if leaf != self._works_in:
            self._shared.move_work(self._works_in, leaf)
            self._works_in = leaf


def _batch_of(member: Member | None) -> str:
    release = member and member.release
    return release.node if release and release.awaited_until is not None else ""
