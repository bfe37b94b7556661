"""The classes of 0.1.0's core. Importing this gives today's classes their old methods and attributes."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from muster.core import intake
from muster.core.door import Core
from muster.core.gangs import holding
from muster.core.state import backlog, gang, members, seats
from muster.core.state.agenda import NEVER, Agenda, Change, Need
from muster.core.state.books import Books
from muster.core.state.whole import State
from muster.core.values import facts
from muster.core.values.constraints import NO_LABELS
from muster.core.values.model import Phase, age
from muster.reconciler.read.facts import Facts
from muster.reconciler.write.writer import Writer

C = TypeVar("C")
NODE_ROOM = "<room on nodes>"
NODE_LIST = "<the set of nodes>"
_QUOTAS_OF = "<resource quotas of "


def resource_quotas_of(namespace: str) -> str:
    return f"{_QUOTAS_OF}{namespace}>"


def _adds_to(target: type) -> Callable[[C], C]:
    def add(source: C) -> C:
        for name, value in vars(source).items():
            if not name.startswith("_"):
                setattr(target, name, value)
        return source

    return add


def _reads(read: Callable[[Any], Any]) -> Any:
    return property(read)


Facts.cluster = _reads(lambda self: self.core)  # type: ignore[attr-defined]
Writer.lanes, Writer.backlog = _reads(lambda w: w.order), _reads(lambda w: w.outbox)  # type: ignore[attr-defined]


class Alarm:
    wake_at = NEVER


@_adds_to(Core)
class _OldCluster:
    _state: State
    observe: Callable[[Any], bool]
    autoscaling, now = _reads(lambda c: c._state.autoscaling), _reads(lambda c: c._state.now)
    ledger, line = _reads(lambda c: c._state.ledger), _reads(lambda c: c._state.backlog)
    gangs, gang_of = _reads(lambda c: c._state.gangs), _reads(lambda c: c._state.gang_of)
    jobs, budgets = _reads(lambda c: c._state.cluster.jobs), _reads(lambda c: c._state.cluster.budgets)
    binding, scaling = _reads(lambda c: c._state.books.batches), _reads(lambda c: c._state.backlog.scaling)
    actions, over_max_since = _reads(lambda c: c._state.decision.actions), _reads(lambda c: c._state.over_max_since)
    ready = _reads(lambda c: {**c._state.agenda.hand_overs.due, **dict.fromkeys(c._state.agenda.hand_overs.waits)})
    wants_room = _reads(lambda c: {g: None for g in c.gangs.values() if g.promised or g.seats.unplaced})
    pods_of = _reads(lambda c: {of: {u: c.gang_of[u] for u in uids} for of, uids in c._state.cluster.pods_of.items()})

    def set_tree(self, tree: Any, draining: Any = ()) -> None:
        intake.set_tree(self._state, tree, draining)

    def set_namespace(self, name: str, namespace: Any) -> None:
        self.observe(facts.NamespaceSeen(name, namespace))

    def set_node(self, name: str, node: Any) -> None:
        intake.set_node(self._state, name, node)

    def set_resource_quota(self, namespace: str, name: str, left: Any) -> None:
        self.observe(facts.ResourceQuotaSeen(namespace, name, left))

    def set_budget(self, namespace: str, name: str, budget: Any) -> None:
        self.observe(facts.BudgetSeen(namespace, name, budget))

    def set_job(self, uid: str, job: Any) -> None:
        intake.set_job(self._state, uid, job)

    def put_placeholder(self, placeholder: Any) -> None:
        self.observe(placeholder)

    def remove_placeholder(self, placeholder: Any) -> None:
        self.observe(facts.PlaceholderGone(placeholder))

    def put_pod(self, pod: Any) -> None:
        self.observe(pod)

    def remove_pod(self, pod: Any) -> None:
        self.observe(facts.PodGone(pod.uid, pod))

    def forget_pod(self, uid: str) -> None:
        self.observe(facts.PodGone(uid))

    def gang(self, key: Any) -> Any:
        found = self._state.gang(key)
        found.touch()
        return found

    def withdraw(self, ask: Any) -> None:
        self._state.backlog.remove(ask)

    def charge(self, gang: Any) -> None:
        gang._charge_all()

    def charge_one(self, gang: Any, name: str, claim: Any) -> None:
        gang._charge(name, claim)

    def wake_at(self, sleeper: Any, when: float | None) -> None:
        agenda = self._state.agenda
        work = agenda.gangs if isinstance(sleeper, gang.Gang) else agenda.retries
        work = agenda.lanes if isinstance(sleeper, backlog.Lane) else work
        if when is not None and self._state.now < when < work.times.get(sleeper, NEVER):
            work.sleep(sleeper, work.waits.get(sleeper, ()), when)

    def advance(self, now: float) -> None:
        self._state.now = now
        self._state.agenda.advance(now)

    def stop_waiting_for(self, uid: str) -> None:
        if (member := self._state.member(uid)) and member.release:
            self._state.gang_of[uid].put_member(replace(member, release=replace(member.release, awaited_until=None)))


@_adds_to(seats.Seat)
class Seat:
    planned = _reads(lambda seat: not isinstance(seat.hold, seats.Unplaced))
    promised, holder = _reads(lambda seat: isinstance(seat.hold, seats.Promised)), _reads(lambda seat: seat.placeholder)

    def __new__(
        cls, group: str, shape: Any, labels: Any = NO_LABELS, pod: str = "", extra: bool = False, lost: bool = False,
        id: str = "", node: str = "", home: str = "", promised: bool = False, holder: str = "", former: str = "",
        pinned: bool = True, seen: bool = False, refused_at: float | None = None, replaces: Any = (),
    ) -> Any:  # fmt: skip
        hold: seats.Hold = seats.Nominated(node, replaces=replaces) if node else seats.Unplaced(home)
        hold = seats.Held(holder, node, pinned, seen, refused_at=refused_at) if holder else hold
        return seats.Seat(
            group, shape, labels, pod, extra, lost, id, seats.Promised(node) if promised else hold, former
        )


def _in(owner: Any) -> State:
    """A state in which a gang's own methods can run."""
    state = State()
    state.ledger = owner._books.ledger
    return state


@_adds_to(gang.Gang)
class _OldGang:
    pods = _reads(lambda g: {uid: member.pod for uid, member in g.members.all.items()})
    finished, holders = _reads(lambda g: g.members.finished), _reads(lambda g: g.placeholders.seen)
    released = _reads(lambda g: {m.pod.uid: m.release for m in g.members if m.release})
    doomed = _reads(lambda g: {m.pod.uid: m.eviction.ask_at for m in g.members if m.eviction})
    promises, claims = _reads(lambda g: g.promised), _reads(lambda g: dict(g.wanted_claims()))
    reason, avoid = _reads(lambda g: g.waits_for or g.retry.reason), _reads(lambda g: g.retry.avoid)
    retry_at, failures = _reads(lambda g: g.retry.at), _reads(lambda g: g.retry.failures)

    def adopt(self: Any, member: Any, priority: int) -> None:
        self.declare(member, priority)

    def is_admitted(self: Any, pod: Any) -> bool:
        return not pod.gated or pod.uid in self.released

    def admitted(self: Any) -> list[Any]:
        return [member.pod for member in self.members if member.is_running]

    def waiting(self: Any) -> list[Any]:
        return sorted((member.pod for member in self.members if member.is_waiting), key=age)

    def running(self: Any) -> Counter[str]:
        return +Counter({group: count.running for group, count in self.members.groups.items()})

    def open_seats(self: Any) -> list[Any]:
        return [seat for seat in self.seats if not seat.extra]

    def holds(self: Any, seat: Any) -> bool:
        return bool(self.seats.all.get(seat.id, seat).hold.is_firm)

    def remove_seats(self: Any, seats: list[Any]) -> None:
        holding.remove_seats(self, self.touched_seats([seat.id for seat in seats]))

    def reserve(self: Any, seat: Any, now: float) -> None:
        state = _in(self)
        state.now = now
        holding.reserve(state, self, seat if seat.id else self.numbered(seat), seat.node)

    def let_go(self: Any, seat: Any, *, keep_claim: bool) -> None:
        former = holding.let_go(self, seat).former
        if keep_claim:
            self.charge_until_gone(former, seat.shape, seat.node)

    def pod_claim(self: Any, pod: Any) -> Any:
        release = self.released.get(pod.uid) or members.Release(pod.nominated, 0)
        return self.member_claim(replace(self.members.all.get(pod.uid, members.Member(pod)), pod=pod, release=release))

    def wanted_claims(self: Any) -> Any:
        claims = self._books.ledger.claims
        names = (*self.members.all, *self.seats.all, *self.placeholders.leaving)
        return ((name, claims[name]) for name in names if name in claims)


class Gang(gang.Gang):
    """One that a program makes itself has books of its own. What the backlog and the agenda own now is not kept."""

    def __init__(
        self, key: Any, lone: bool = False, owner: Any = None, app: str = "", spec: Any = gang.NO_SPEC,
        priority: int = 0, phase: Phase = Phase.QUEUED, disbanded: bool = False, left_over: bool = False,
        pods: Any = (), finished: Any = (), lost: Any = (), stranded: Any = (), job: Any = None, resumed: Any = None,
        holders: Any = (), minimum: Any = (), shrunk_to: int | None = None, seats: Any = (), released: Any = (),
        asks: Any = (), promises: Any = (), doomed: Any = (), doom: str = "", evicting: bool = False,
        deadline: float | None = None, repair_deadline: float | None = None, retry_at: float = 0, failures: int = 0,
        avoid: Any = frozenset(), reason: Any = None, dropping: Any = (), to_drop: Any = (), to_create: Any = (),
        serial: int = 0, claims: Any = (), told: Any = (), saved: Any = None, wake_at: float = NEVER,
    ) -> None:  # fmt: skip
        super().__init__(key, Books(), lone=lone)
        if owner or spec.groups:
            self.set_declaration(gang.Declaration(owner or gang.NOBODY, app, spec, priority))
        self.phase, self.disbanded, self.left_over, self.job, self.saved = phase, disbanded, left_over, job, saved
        self.minimum, self.shrunk_to, self.serial, self.promised = dict(minimum), shrunk_to, serial, dict(promises)
        self.deadline, self.repair_deadline, self.look_at, self.told = deadline, repair_deadline, wake_at, dict(told)
        self.retry, self.lost = gang.Retry(retry_at, failures, reason, avoid), tuple(map(members.Member, lost))
        self.evicting = members.Eviction(doom, 0) if evicting else None
        self.placeholders = gang.Placeholders(dict(holders), dict.fromkeys(dropping), {}, [*to_drop], [*to_create])
        for uid, pod in dict(pods).items():
            eviction = members.Eviction(doom, doomed[uid]) if uid in doomed else None
            self.put_member(members.Member(pod, dict(released).get(uid), eviction, uid in stranded))
        for uid, pod in dict(finished).items():
            self.set_finished(uid, pod)
        for seat in seats:
            self.put_seat(seat if seat.id else self.numbered(seat))


class Lane(backlog.Lane):
    def __init__(
        self, likeness: Any, queue: str, request: Any, asks: Any = (), reason: Any = None, sleeps_on: str | None = None,
        served_at: float = 0, searches_at: float = 0, wake_at: float = NEVER, never_fits: Any = None,
        checked_nodes: int = -1,
    ) -> None:  # fmt: skip
        super().__init__(likeness, queue, request, list(asks), reason, sleeps_on is not None, served_at, searches_at)
        self.never_fits, self.checked_nodes = never_fits, checked_nodes


@_adds_to(backlog.Backlog)
class _OldLine:
    def wake_on(self: Any, change: str) -> None:
        needs = {NODE_ROOM: Need.ROOM, NODE_LIST: Need.OTHER_NODES}
        quotas = Need.RESOURCE_QUOTA, change.removeprefix(_QUOTAS_OF).removesuffix(">")
        _wake(self, needs.get(change, quotas if change.startswith(_QUOTAS_OF) else (Need.QUOTA, change)))

    def wake_attracted(self: Any) -> None:
        _wake(self, Need.NEIGHBOURS)

    def wake_all(self: Any) -> None:
        for lane in self.lanes.values():
            self.wake(lane)
        self._agenda.note(Change.TREE_CHANGED)


def _wake(line: Any, need: object) -> None:
    """A lane that a program put to sleep itself has named no need, so any change may be the one."""
    for lane in line.lanes.values():
        if need in line._agenda.lanes.waits.get(lane, (need,)):
            line.wake(lane)


class Line(backlog.Backlog):
    def __init__(self) -> None:
        super().__init__(Agenda())
