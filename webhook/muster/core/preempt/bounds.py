"""The guarantees and disruption budgets that limit a choice of victims."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from enum import IntEnum
from functools import cache
from itertools import chain

from muster.core.preempt.victims import Kind, Victim, without_overlap
from muster.core.quota.accounts import Queue
from muster.core.room.ledger import Ledger
from muster.core.state.cluster import Cluster
from muster.core.state.gang import Gang
from muster.core.values.constraints import selects
from muster.core.values.model import Pod
from muster.core.values.resources import Amount, Tally, add, tally, total, unflavored

_SEVERAL = "", ""  # The Eviction API refuses a pod that more than one budget selects.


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
        for victim in without_overlap(victims):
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
            if claim.opportunistic:  # It counts towards no guarantee.
                continue
            for queue in self._floors(self._accounts.leaf(claim.owner)):
                add(toll.room[queue], claim.charged)
                toll.shapes[queue].add(frozenset(claim.charged.keys() & queue.guaranteed.keys()))
        if self._crossing is Crossing.ANY:
            toll.largest.update((queue, Counter(amounts)) for queue, amounts in toll.room.items())
        return toll

    def _keeps_guarantee(self, queue: Queue, taken: Mapping[str, Amount], shapes: set[frozenset[str]]) -> bool:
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
