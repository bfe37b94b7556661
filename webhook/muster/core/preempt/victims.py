"""The possible victims of a preemption, their cost, and the guarantees and budgets that limit a choice of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, partial
from itertools import chain

from muster.core.gangs.clock import protected_until
from muster.core.gangs.eviction import job_to_suspend
from muster.core.quota.accounts import Queue
from muster.core.room.ledger import Ledger
from muster.core.state.cluster import Cluster
from muster.core.state.gang import Gang
from muster.core.state.seats import Promised, Seat
from muster.core.state.whole import View
from muster.core.values.constraints import selects
from muster.core.values.model import Phase, Pod, age, membership
from muster.core.values.resources import LARGEST, Tally, add, tally, total, unflavored
from muster.core.values.steps import Steps, finish

_SEVERAL = "", ""  # The Eviction API refuses a pod that more than one budget selects.


class Kind(IntEnum):
    """The kinds of victim, from the least harmful to the most."""

    UNUSED_SEAT = 0
    BEYOND_MINIMUM = 1
    EXECUTOR = 2
    WHOLE = 3


@dataclass(frozen=True, eq=False)
class Victim:
    """The smallest thing that can be preempted by itself: a seat, a pod, or whole gangs."""

    kind: Kind
    claims: tuple[str, ...]
    pods: tuple[Pod, ...] = ()
    seats: tuple[tuple[Gang, Seat], ...] = ()
    whole: tuple[Gang, ...] = ()
    priority: int = 0
    created: float = 0
    work: float = 0  # The work that would be lost: its dominant share of the cluster, times how long it has run.
    part_of: Gang | None = None  # For a seat or a pod: its gang, whose victim of kind WHOLE has the same claims.
    is_opportunistic: bool = False

    @cached_property
    def prefers_to_stay(self) -> bool:
        return any(pod.prefers_to_stay for pod in self.pods)

    @property
    def rank(self) -> tuple[bool, bool, Kind, int, float, int, float]:
        harm = not self.is_opportunistic, self.prefers_to_stay, self.kind, self.priority
        return *harm, self.work, len(self.pods), -self.created


Cost = tuple[float, ...]


def cost(victims: Iterable[Victim]) -> Cost:
    """Returns a sort key: the worst harm, the highest priority it hits, the work and the pods lost, and their age."""
    victims = list(victims)
    worst = max((victim.rank[:4] for victim in victims), default=(False, False, -1, 0))
    regular = round(sum(victim.work for victim in victims if not victim.is_opportunistic), 9)
    pods = sum(len(victim.pods) for victim in _without_overlap(victims))
    work = round(sum(victim.work for victim in victims), 9)
    oldest = min((victim.created for victim in victims), default=0)
    return *worst, regular, work, pods, len(victims), -oldest


def _without_overlap(victims: Iterable[Victim]) -> list[Victim]:
    """Returns the victims without the parts of gangs that go whole, so that no claim is counted twice."""
    distinct = dict.fromkeys(victims)
    whole = {gang for victim in distinct for gang in victim.whole}
    return [victim for victim in distinct if victim.part_of not in whole]


def candidates(
    state: View, gangs: Iterable[Gang], allowed: Callable[[Gang, int], bool], *, has_min_runtime: bool = True
) -> Iterator[Victim]:
    """Returns the possible victims, cheapest first. `allowed` says whether that gang and priority may be preempted."""
    return finish(finding_candidates(state, gangs, allowed, has_min_runtime=has_min_runtime))


def finding_candidates(
    state: View, gangs: Iterable[Gang], allowed: Callable[[Gang, int], bool], *, has_min_runtime: bool = True
) -> Steps[Iterator[Victim]]:
    def is_protected(gang: Gang) -> bool:
        return has_min_runtime and state.now < protected_until(state, gang)

    found: list[Victim] = []
    covered: set[Gang] = set()
    for gang in gangs:
        yield
        if gang.evicting or gang.phase not in (Phase.RESERVING, Phase.RUNNING) or not holds_room(gang):
            continue
        if not is_protected(gang):
            found += _parts(state, gang)
        elif not gang.disbanded:
            found += (each for each in _parts(state, gang) if each.kind is Kind.BEYOND_MINIMUM)
        if gang not in covered and _can_go_whole(state, gang):
            whole = _tied_together(state, gang)
            covered.update(whole)
            if not any(map(is_protected, whole)):
                found.append(_whole(state, whole))

    def may_go(victim: Victim) -> bool:
        return (
            bool(victim.claims)
            and all(allowed(gang, gang.priority) for gang in (*victim.whole, *(gang for gang, _ in victim.seats)))
            and all(_may_evict(state, pod) and allowed(state.gang_of[pod.uid], pod.priority) for pod in victim.pods)
        )

    return filter(may_go, sorted(found, key=lambda victim: victim.rank))


def holds_room(gang: Gang) -> bool:
    return bool(gang.members.running or gang.seats.all)


def _may_evict(state: View, pod: Pod) -> bool:
    member = state.member(pod.uid)
    return member is not None and not (membership(pod).adopted or pod.shares_devices) and member.spared_until is None


def _staying(gang: Gang) -> list[Pod]:
    return [m.pod for m in gang.members.all.values() if m.is_running and not m.pod.is_leaving and not m.eviction]


def _can_go_whole(state: View, gang: Gang) -> bool:
    """A disbanded gang goes pod by pod, unless evicting one pod would suspend its Job."""
    return gang.lone or not gang.disbanded or any(job_to_suspend(state, m.pod) for m in gang.members.all.values())


def _parts(state: View, gang: Gang) -> Iterator[Victim]:
    if gang.lone or gang.phase is not Phase.RUNNING:
        return
    if not gang.seats.all and not gang.spec.elastic and gang.members.running == sum(gang.minimum.values()):
        return
    part = partial(Victim, is_opportunistic=gang.is_opportunistic)
    for seat in gang.seats.all.values():
        # The seats of a job's own pods, or of a lost member, will be used. Without them the gang would be partial.
        if not seat.pod and (gang.spec.elastic or not (seat.lost or gang.job or gang.follows_an_object)):
            part_of = None if isinstance(seat.state, Promised) else gang
            yield part(Kind.UNUSED_SEAT, (seat.id,), seats=((gang, seat),), priority=gang.priority, part_of=part_of)
    needed = Counter(gang.minimum)
    for pod in sorted(_staying(gang), key=age):
        member = membership(pod)
        needed[member.group] -= 1
        if not member.leader and (needed[member.group] < 0 or gang.spec.elastic) and not job_to_suspend(state, pod):
            kind = Kind.BEYOND_MINIMUM if needed[member.group] < 0 else Kind.EXECUTOR
            work = _work(state, pod)
            yield part(kind, (pod.uid,), (pod,), priority=pod.priority, created=pod.created, work=work, part_of=gang)


def _tied_together(state: View, gang: Gang) -> list[Gang]:
    """Returns the gangs that must go with this one, because suspending a Job stops all its pods."""
    gangs, jobs = {gang: None}, set()
    pending = [gang]
    while pending:
        gang = pending.pop()
        for pod in _staying(gang):
            if (job := job_to_suspend(state, pod, with_its_gang=not gang.disbanded)) and job.uid not in jobs:
                jobs.add(job.uid)
                kin = dict.fromkeys(state.gang_of[uid] for uid in state.cluster.pods_of_job(job))
                others = [each for each in kin if each not in gangs and holds_room(each)]
                gangs.update(dict.fromkeys(others))
                pending += others
    return list(gangs)


def _whole(state: View, gangs: list[Gang]) -> Victim:
    pods = tuple(pod for gang in gangs for pod in _staying(gang))
    seats = [seat.id for gang in gangs for seat in gang.seats.all.values() if not isinstance(seat.state, Promised)]
    return Victim(
        Kind.WHOLE if pods else Kind.UNUSED_SEAT,
        (*(pod.uid for pod in pods), *seats),
        pods,
        whole=tuple(gangs),
        priority=max((pod.priority for pod in pods), default=gangs[0].priority),
        created=min((pod.created for pod in pods), default=0),
        work=round(sum(_work(state, pod) for pod in pods), 9),
        is_opportunistic=all(gang.is_opportunistic for gang in gangs),
    )


def _work(state: View, pod: Pod) -> float:
    run, capacity = state.gang_of[pod.uid].clock.run, state.ledger.capacity
    share = max([amount / (capacity.get(name) or LARGEST) for name, amount in pod.shape.request.items()])
    return share * max(state.now - max(run.started if run else 0, pod.created), 0) if pod.node else 0


class Crossing(IntEnum):
    """Which guarantees a choice of victims may take a queue below."""

    NONE = 0
    UNCONTESTED = 1  # Those on resources that the asker does not lack.
    ANY = 2  # Any, but only with the last victim from a queue that is over its guarantee.


class _Toll:
    """What a set of victims takes from budgets and from queues that have a guarantee."""

    def __init__(self) -> None:
        self.budgets: Counter[tuple[str, str]] = Counter()
        self.room: dict[Queue, Tally] = defaultdict(tally)
        self.shapes: dict[Queue, set[frozenset[str]]] = defaultdict(set)
        self.largest: dict[Queue, Counter[str]] = defaultdict(Counter)  # The most that any one victim takes.

    def add(self, more: "_Toll") -> None:
        self.budgets.update(more.budgets)
        for queue, amounts in more.room.items():
            add(self.room[queue], amounts)
            self.shapes[queue] |= more.shapes[queue]
        for queue, most in more.largest.items():
            self.largest[queue] |= most


class Bounds:
    """Judges a whole set of victims against guarantees and PodDisruptionBudgets."""

    def __init__(
        self,
        ledger: Ledger,
        cluster: Cluster,
        floors: Callable[[Queue], list[Queue]],
        wanted: Iterable[str],
        short: Iterable[str],
        crossing: Crossing = Crossing.NONE,
    ) -> None:
        """`floors` gives the queues that lose a victim's room. The asker uses `wanted`, and lacks `short`."""
        self._accounts, self._crossing = ledger.accounts, crossing
        self.start_over()
        self._floors = cache(lambda leaf: [queue for queue in floors(leaf) if queue.guaranteed])
        self._wanted, self._short = set(wanted), set(short)
        # A search can pause, and the cluster can change meanwhile.
        self._claims = ledger.claims.copy()
        self._pods = cluster.pods.copy() if cluster.budgets else {}
        self._budgets = {namespace: dict(named) for namespace, named in cluster.budgets.items()}
        self._verdicts: dict[tuple[object, ...], bool] = {}
        self._tolls: dict[Victim, _Toll] = {}  # A wide gang is weighed on each of its nodes, so it is added up once.
        self._usage: dict[Queue, Tally] = {}
        self._spent: Counter[tuple[str, str]] = Counter()
        for name, claim in ledger.leaving.items():
            pod = self._pods.get(name)
            if pod and pod.gone_by is None:  # The pod is not evicted yet, so its budget does not count it.
                self._spent.update(self._budgets_of(pod))
            if claim.owner and not claim.opportunistic:
                for queue in ledger.accounts.leaf(claim.owner).lineage():
                    add(self._usage.setdefault(queue, queue.regular.copy()), claim.charged, -1)
        for queue in ledger.accounts.queues.values():
            if queue.guaranteed and queue not in self._usage:
                self._usage[queue] = queue.regular.copy()

    def allow(self, victims: Iterable[Victim]) -> bool:
        """Whether these victims may go, in addition to those given to `take`."""
        more, base = self._toll_of(victims), self._taken
        return all(
            count + base.budgets[budget] + self._spent[budget] <= self._allowed(budget)
            for budget, count in more.budgets.items()
        ) and all(self._may_take_from(queue, more, base) for queue in more.room)

    def _may_take_from(self, queue: Queue, more: _Toll, base: _Toll) -> bool:
        taken = total([more.room[queue], base.room[queue]])
        if self._keeps_guarantee(queue, taken, more.shapes[queue] | base.shapes[queue]):
            return True
        if self._crossing < Crossing.ANY:
            return False
        used, last = self._usage.get(queue, queue.regular), more.largest[queue] | base.largest[queue]
        lacking = [name for name in queue.guaranteed if name in taken and _is_among(name, self._short)]
        return any(used[name] - taken[name] + last[name] > queue.guaranteed[name] for name in lacking)

    def might_allow_part_of(self, gang: Gang) -> bool:
        """Whether any one claim of the gang could go by itself. If none could, the gang yields no victim."""
        for name in chain(gang.members.all, gang.seats.all):
            if claim := self._claims.get(name):
                pod = claim.namespace in self._budgets and self._pods.get(name)
                kind = gang.owner.queue, claim.opportunistic, claim.charged, *(self._budgets_of(pod) if pod else ())
                if kind not in self._verdicts:
                    self._verdicts[kind] = self.allow([Victim(Kind.WHOLE, (name,))])
                if self._verdicts[kind]:
                    return True
        return False

    def take(self, victims: Iterable[Victim]) -> None:
        victims = list(victims)
        self._taken.add(self._toll_of(victims))
        for victim in victims:
            self._taken_claims.update(victim.claims)
            self._taken_from.update(victim.whole or [victim.part_of])

    def strictest_first(self) -> Iterator["Bounds"]:
        """Yields the stricter bounds that could give another choice of victims, and then these."""
        guaranteed = (name for queue in self._accounts.queues.values() for name in queue.guaranteed)
        stricter = [Crossing.NONE] if any(not _is_among(name, self._short) for name in guaranteed) else []
        for crossing in (*stricter, Crossing.UNCONTESTED):
            if crossing < self._crossing:
                bounds = copy(self)
                bounds._crossing, bounds._tolls, bounds._verdicts = crossing, {}, {}
                bounds.start_over()
                yield bounds
        yield self

    def start_over(self) -> None:
        self._taken, self._taken_claims, self._taken_from = _Toll(), set[str](), set[Gang | None]()

    def _allowed(self, budget: tuple[str, str]) -> int:
        return 0 if budget == _SEVERAL else self._budgets[budget[0]][budget[1]].allowed

    def _budgets_of(self, pod: Pod) -> list[tuple[str, str]]:
        budgets = self._budgets.get(pod.namespace, {}) if pod.node and pod.gone_by is None else {}
        found = [(pod.namespace, name) for name, budget in budgets.items() if selects(budget.selector, pod.labels)]
        return [_SEVERAL] if found[1:] else found

    def _toll_of(self, victims: Iterable[Victim]) -> _Toll:
        toll = _Toll()
        for victim in _without_overlap(victims):
            if len(victim.claims) > 1 and self._taken_from.isdisjoint(victim.whole):
                if victim not in self._tolls:
                    self._tolls[victim] = self._count(victim.claims)
                toll.add(self._tolls[victim])
            else:
                toll.add(self._count(name for name in victim.claims if name not in self._taken_claims))
        return toll

    def _count(self, claims: Iterable[str]) -> _Toll:
        """Returns the toll of one victim."""
        toll = _Toll()
        for name in claims:
            claim = self._claims.get(name)
            if not (claim and claim.owner):  # It came after the search began.
                continue
            if claim.namespace in self._budgets and (pod := self._pods.get(name)):
                toll.budgets.update(self._budgets_of(pod))
            for queue in () if claim.opportunistic else self._floors(self._accounts.leaf(claim.owner)):
                add(toll.room[queue], claim.charged)
                toll.shapes[queue].add(frozenset(claim.charged.keys() & queue.guaranteed.keys()))
        if self._crossing is Crossing.ANY:
            toll.largest.update((queue, Counter(amounts)) for queue, amounts in toll.room.items())
        return toll

    def _keeps_guarantee(self, queue: Queue, taken: Mapping[str, int], shapes: set[frozenset[str]]) -> bool:
        used = self._usage.get(queue, queue.regular)
        below = {name for name, floor in queue.guaranteed.items() if name in taken and used[name] - taken[name] < floor}
        if any(_is_among(name, self._short) for name in below):
            return False
        # A guarantee that was unmet anyway is not crossed. If the asker lacks no resource, any that is met protects.
        is_crossed = any(used[name] >= queue.guaranteed[name] for name in below)
        if is_crossed and (self._crossing is Crossing.NONE or not self._short):
            return False
        return all(not names or any(_is_among(name, self._wanted) for name in names - below) for names in shapes)


def _is_among(name: str, resources: set[str]) -> bool:
    """A resource on one flavor is also that resource on all of them."""
    return name in resources or unflavored(name) in resources
