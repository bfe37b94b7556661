"""What can be preempted, in which pieces, and the floors and budgets that limit a choice of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

from muster.core.accounts import Queue
from muster.core.cluster import Cluster
from muster.core.constraints import selects
from muster.core.eviction import job_to_suspend
from muster.core.gang import Gang, Seat, age, membership
from muster.core.model import Phase, Pod
from muster.core.resources import Tally, add, tally


class Kind(IntEnum):
    """In order of harm."""

    UNUSED_SEAT = 0
    BEYOND_MINIMUM = 1
    EXECUTOR = 2
    WHOLE = 3


@dataclass(frozen=True, slots=True, eq=False)
class Victim:
    """The smallest thing that can go by itself."""

    kind: Kind
    claims: tuple[str, ...]
    pods: tuple[Pod, ...] = ()
    seats: tuple[tuple[Gang, Seat], ...] = ()
    whole: tuple[Gang, ...] = ()
    priority: int = 0
    created: float = 0

    @property
    def prefers_to_stay(self) -> bool:
        return any(pod.prefers_to_stay for pod in self.pods)

    @property
    def rank(self) -> tuple[bool, Kind, int, int, float]:
        return self.prefers_to_stay, self.kind, self.priority, len(self.pods), -self.created


Cost = tuple[float, ...]


def cost(victims: Iterable[Victim]) -> Cost:
    """Compared in order: the worst harm done, the highest priority hit by it, the pods lost, and then their age."""
    victims = list(victims)
    worst = max((victim.rank[:3] for victim in victims), default=(False, -1, 0))
    pods = len({pod.uid for victim in victims for pod in victim.pods})
    return (*worst, pods, len(victims), -min((victim.created for victim in victims), default=0))


def candidates(cluster: Cluster, gangs: Iterable[Gang], allowed: Callable[[Gang, int], bool]) -> list[Victim]:
    """Cheapest first. `allowed` says whether work of that gang and priority may be preempted."""
    found: list[Victim] = []
    covered: set[Gang] = set()
    for gang in gangs:
        if gang.evicting or gang.phase not in (Phase.RESERVING, Phase.RUNNING):
            continue
        found += _parts(cluster, gang)
        if gang not in covered and not (gang.disbanded and not gang.lone and not _has_rigid_job(cluster, gang)):
            whole = _tied_together(cluster, gang)
            covered.update(whole)
            found.append(_whole(whole))

    def may_go(victim: Victim) -> bool:
        return (
            bool(victim.claims)
            and all(allowed(gang, gang.priority) for gang in (*victim.whole, *(gang for gang, _ in victim.seats)))
            and all(_may_evict(cluster, pod) and allowed(cluster.gang_of[pod.uid], pod.priority) for pod in victim.pods)
        )

    return sorted(filter(may_go, found), key=lambda victim: victim.rank)


def _may_evict(cluster: Cluster, pod: Pod) -> bool:
    return not membership(pod).adopted and cluster.unevictable.get(pod.uid, 0) <= cluster.now


def _staying(gang: Gang) -> list[Pod]:
    return [pod for pod in gang.admitted() if pod.gone_by is None and pod.uid not in gang.doomed]


def _has_rigid_job(cluster: Cluster, gang: Gang) -> bool:
    return any(job_to_suspend(cluster, pod) for pod in gang.pods.values())


def _parts(cluster: Cluster, gang: Gang) -> Iterator[Victim]:
    if gang.lone or gang.phase is not Phase.RUNNING:
        return
    for seat in gang.open_seats():
        # The seats of a Job, or of a lost member, are about to be used. Without them the gang would be partial.
        if not seat.pod and (gang.spec.elastic or not (seat.lost or gang.job)):
            yield Victim(Kind.UNUSED_SEAT, (seat.id,), seats=((gang, seat),), priority=gang.priority)
    needed = Counter(gang.minimum)
    for pod in sorted(_staying(gang), key=age):
        member = membership(pod)
        needed[member.group] -= 1
        if not member.leader and (needed[member.group] < 0 or gang.spec.elastic) and not job_to_suspend(cluster, pod):
            kind = Kind.BEYOND_MINIMUM if needed[member.group] < 0 else Kind.EXECUTOR
            yield Victim(kind, (pod.uid,), (pod,), priority=pod.priority, created=pod.created)


def _tied_together(cluster: Cluster, gang: Gang) -> list[Gang]:
    """Suspending a Job takes all its pods, and with them their gangs."""
    gangs, jobs = {gang: None}, set()
    pending = [gang]
    while pending:
        for pod in _staying(pending.pop()):
            if (job := job_to_suspend(cluster, pod)) and job.uid not in jobs:
                jobs.add(job.uid)
                others = [g for g in dict.fromkeys(cluster.pods_of[job.uid].values()) if g not in gangs and g.claims]
                gangs.update(dict.fromkeys(others))
                pending += others
    return list(gangs)


def _whole(gangs: list[Gang]) -> Victim:
    pods = tuple(pod for gang in gangs for pod in _staying(gang))
    seats = [seat.id for gang in gangs for seat in gang.seats if not seat.promised]
    return Victim(
        Kind.WHOLE if pods else Kind.UNUSED_SEAT,
        (*(pod.uid for pod in pods), *seats),
        pods,
        whole=tuple(gangs),
        priority=max((pod.priority for pod in pods), default=gangs[0].priority),
        created=min((pod.created for pod in pods), default=0),
    )


class Bounds:
    """Judges a whole set of victims against guarantees and PodDisruptionBudgets."""

    def __init__(
        self, cluster: Cluster, floors: Callable[[Queue], list[Queue]], wanted: Iterable[str], short: Iterable[str]
    ) -> None:
        self._cluster, self._floors = cluster, floors
        self._wanted, self._short = set(wanted), set(short)
        self._claims = dict(cluster.ledger.claims)
        self._usage: dict[Queue, Tally] = {}
        self._spent: Counter[tuple[str, str]] = Counter()
        for name, claim in cluster.ledger.leaving.items():
            pod = cluster.pod(name)
            if pod and pod.gone_by is None:  # Its budget has not heard of it yet.
                self._spent.update(self._budgets_of(pod))
            if claim.owner:
                for queue in cluster.ledger.accounts.leaf(claim.owner).lineage():
                    add(self._usage.setdefault(queue, queue.used.copy()), claim.shape.request, -1)
        for queue in cluster.ledger.accounts.queues.values():
            if queue.guaranteed and queue not in self._usage:
                self._usage[queue] = queue.used.copy()

    def allow(self, victims: Iterable[Victim]) -> bool:
        victims = list(victims)
        pods = {pod.uid: pod for victim in victims for pod in victim.pods}.values()
        return self._within_budgets(pods) and self._above_floors({name for v in victims for name in v.claims})

    def _budgets_of(self, pod: Pod) -> list[tuple[str, str]]:
        budgets = self._cluster.budgets.get(pod.namespace, {}) if pod.node else {}
        return [(pod.namespace, name) for name, budget in budgets.items() if selects(budget.selector, pod.labels)]

    def _within_budgets(self, pods: Iterable[Pod]) -> bool:
        needed: Counter[tuple[str, str]] = Counter()
        for pod in pods:
            budgets = self._budgets_of(pod)
            if len(budgets) > 1:  # The Eviction API refuses such a pod.
                return False
            needed.update(budgets)
        budgets_by_namespace = self._cluster.budgets
        return all(
            count + self._spent[namespace, name] <= budgets_by_namespace[namespace][name].allowed
            for (namespace, name), count in needed.items()
        )

    def _above_floors(self, names: set[str]) -> bool:
        taken: dict[Queue, Tally] = defaultdict(tally)
        shapes: dict[Queue, set[frozenset[str]]] = defaultdict(set)
        for claim in map(self._claims.__getitem__, names):
            assert claim.owner
            for queue in self._floors(self._cluster.ledger.accounts.leaf(claim.owner)):
                if queue.guaranteed:
                    add(taken[queue], claim.shape.request)
                    shapes[queue].add(frozenset(claim.shape.request.keys() & queue.guaranteed.keys()))
        return all(self._keeps_guarantee(queue, taken[queue], shapes[queue]) for queue in taken)

    def _keeps_guarantee(self, queue: Queue, taken: Mapping[str, int], shapes: set[frozenset[str]]) -> bool:
        used = self._usage[queue]
        below = {name for name, floor in queue.guaranteed.items() if taken[name] and used[name] - taken[name] < floor}
        # Few queues fill their guarantee in every resource. One that was unmet anyway, and is not what the asker
        # lacks, does not shield pods that are over the guarantee in something that the asker does use.
        if any(used[name] >= queue.guaranteed[name] or name in self._short for name in below):
            return False
        return all(not guaranteed or (guaranteed - below) & self._wanted for guaranteed in shapes)
