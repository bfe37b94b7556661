"""Who goes next: priority, then unmet guarantees, then hierarchical dominant resource fairness."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from muster.core.gangs.clock import next_run
from muster.core.quota.accounts import Queue
from muster.core.state.backlog import Ask, Lane, LaneTree
from muster.core.state.whole import View
from muster.core.values.queues import ROOT
from muster.core.values.resources import NOTHING, Amounts
from muster.core.values.timing import NEVER

_ESTIMATES_ADDED, _MOST_ADDED = 8, 2 * 86400


class _Standing(NamedTuple):
    usage: Mapping[str, float]
    priority: int  # The highest among its waiting work, as the queue's parent sees it.
    oldest: float


class Lead(NamedTuple):
    queue: str
    held: float  # The queue's part of what it and its rivals use together.
    fair: float
    behind: list[str]


class FairOrder:
    """The order of some lanes at one moment. Each figure is worked out once, so make a new one after any change."""

    def __init__(self, state: View, among: LaneTree) -> None:
        self._state, self._among = state, among
        self._ledger, self._backlog, self._past = state.ledger, state.backlog, state.past_usage
        self._pools: dict[Queue, Amounts] = {}
        self._weights: dict[Queue, float] = {}
        self._standings: dict[Queue, _Standing] = {}
        self._shares: dict[Queue, float] = {}
        self._places: dict[Queue, tuple[float, ...]] = {}
        self._ignored: dict[Queue, set[str]] = {}

    def next_lane(self) -> Lane | None:
        """Returns the lane whose turn it is: a repair, or else the first lane of the first leaf."""
        if not self._among.lanes:
            return None
        if self._backlog.repairs and self._among is self._backlog.turns:
            return min(self._backlog.repairs, key=lambda lane: (-lane.head.priority, lane.head.created))
        queue = self._ledger.accounts.queues[ROOT]
        while queue.path not in self._among.by_leaf:
            queue = next(self._ranked(queue))
        return self._first_in(queue)

    def _first_in(self, leaf: Queue) -> Lane:
        return min(self._among.by_leaf[leaf.path], key=lambda lane: self.place_in_leaf(leaf, lane.head))

    def leaves(self, queue: Queue) -> Iterator[Queue]:
        """Yields the leaves in fair order."""
        if queue.path in self._among.by_leaf:
            yield queue
        for child in self._ranked(queue):
            yield from self.leaves(child)

    def leaves_without_a_lead(self, queue: Queue) -> Iterator[Queue]:
        """Yields the leaves in fair order, but for those in a branch that has more than its fair share."""
        if queue.path in self._among.by_leaf:
            yield queue
        for child in self._ranked(queue):
            if not self._lead(child):
                yield from self.leaves_without_a_lead(child)

    def lead_over_rivals(self, leaf: Queue) -> Lead | None:
        """Returns the lowest queue, from the leaf up, that has more than its share among competing siblings."""
        return next(filter(None, map(self._lead, leaf.lineage())), None)

    def _lead(self, queue: Queue) -> Lead | None:
        if not queue.parent or not self._used_share(queue):
            return None
        awake, contending = self._backlog.turns.branches.get(queue.parent.path, ()), self._backlog.contending
        rivals = [
            sibling
            for path, sibling in queue.parent.children.items()
            if sibling is queue or (sibling.applications and (path in contending or path in awake))
        ]
        shares = list(map(self._used_share, rivals))
        together, weights = sum(shares) or 1, sum(map(self._weight, rivals))
        held, fair = self._used_share(queue) / together, self._weight(queue) / weights
        if round(held - fair, 9) <= 0:
            return None
        owed = (self._weight(each) / weights - share / together for each, share in zip(rivals, shares, strict=True))
        return Lead(queue.path, held, fair, [q.path for q, gap in zip(rivals, owed, strict=True) if round(gap, 9) > 0])

    def _used_share(self, queue: Queue) -> float:
        assert queue.parent
        if queue.parent.properties.half_life:
            return self._past.share(queue, self._pool(queue.parent), self._state.now)
        return _share(queue.regular, self._pool(queue.parent))

    def _ranked(self, queue: Queue) -> Iterator[Queue]:
        """Returns the queue's children that have a lane, in fair order."""
        children = self._active(queue)
        return iter(sorted(children, key=self._place_among_siblings) if children[1:] else children)

    def _active(self, queue: Queue) -> list[Queue]:
        return [queue.children[path] for path in self._among.branches.get(queue.path, ())]

    def place_in_leaf(self, leaf: Queue, ask: Ask, backfills_for: float | None = None) -> tuple[float, ...]:
        """`backfills_for` stands in for that of a lane that is asleep."""
        share = earlier = 0.0
        if leaf.properties.fair:
            share = _share(self._ledger.app_usage.get(ask.gang.app, NOTHING), self._pool(leaf))
            if leaf.properties.half_life and ask.owner.user:
                earlier = round(_share(self._past.of(leaf, ask.owner.user, self._state.now), self._pool(leaf)), 9)
        # Work that can only go ahead of a reservation comes after the rest, and the shortest of it first.
        length = backfills_for or ask.lane.backfills_for or -1
        # Work that has waited long enough for a reservation goes in the order in which it would get one.
        is_new = self._state.now < ask.created + leaf.properties.starvation_delay
        age = is_new, ask.created if is_new else counts_from(self._state, ask), ask.created
        if leaf.properties.sort_by_priority:
            return -ask.priority, earlier, share, length, *age
        if leaf.properties.fair:
            return earlier, share, -ask.priority, length, *age
        return length, *age, -ask.priority

    def _place_among_siblings(self, queue: Queue) -> tuple[float, ...]:
        if queue not in self._places:
            assert queue.parent
            standing, is_owed = self._standing(queue), _is_below_guarantee(queue)
            share = round(self._weighted_share(queue), 9)
            if queue.parent.properties.sort_by_priority:
                self._places[queue] = -standing.priority, not is_owed, share, standing.oldest
            else:
                self._places[queue] = not is_owed, share, -standing.priority, standing.oldest
        return self._places[queue]

    def _weighted_share(self, queue: Queue) -> float:
        assert queue.parent
        if queue not in self._shares and queue.parent.properties.half_life:
            self._shares[queue] = self._used_share(queue) / self._weight(queue)
        if queue not in self._shares:
            for above in (each for each in queue.parent.lineage() if each not in self._ignored):
                self._ignored[above] = self._exhausted(above)
            # A resource that has run out must not count against a parent, or its other children would starve.
            ignored = self._ignored[queue.parent] if queue.children else ()
            share = _share(self._standing(queue).usage, self._pool(queue.parent), ignored)
            self._shares[queue] = share / self._weight(queue)
        return self._shares[queue]

    def _standing(self, queue: Queue) -> _Standing:
        if queue not in self._standings:
            children = self._active(queue)
            heads = [lane.head for lane in self._among.by_leaf.get(queue.path, ())]
            below = [self._standing(child) for child in children]
            is_read = not (queue.parent and queue.parent.properties.half_life)
            self._standings[queue] = _Standing(
                self._rescaled_usage(queue, children) if children and is_read else queue.regular,
                queue.properties.seen_from_parent(max([s.priority for s in below] + [ask.priority for ask in heads])),
                min([s.oldest for s in below] + [ask.created for ask in heads]),
            )
        return self._standings[queue]

    def _rescaled_usage(self, queue: Queue, active: list[Queue]) -> Mapping[str, float]:
        """Returns the queue's usage, with each waiting child scaled down to the share of the one that has least."""
        shares = [self._weighted_share(child) for child in active]
        least = min(shares)
        usage: dict[str, float] = defaultdict(float, queue.regular)
        for child, share in zip(active, shares, strict=True):
            for name, amount in child.regular.items():
                usage[name] -= amount
            for name, scaled in self._standing(child).usage.items():
                usage[name] += scaled * (least / share if share else 1)
        return usage

    def _exhausted(self, queue: Queue) -> set[str]:
        lent = self._ledger.accounts.queues[ROOT].opportunistic
        names = {name for name, free in self._ledger.free.items() if free + lent.get(name, 0) <= 0}
        names.update(self._backlog.lacking.keys() - self._among.wanted.keys())
        names.update(
            name for above in queue.lineage() for name, most in above.max.items() if above.regular[name] >= most
        )
        return names

    def _pool(self, queue: Queue) -> Amounts:
        """Returns what the queue's children share: the cluster's capacity, capped by each max above them."""
        if queue not in self._pools:
            above = self._pool(queue.parent) if queue.parent else self._ledger.capacity
            self._pools[queue] = {name: min(amount, queue.max.get(name, amount)) for name, amount in above.items()}
        return self._pools[queue]

    def _weight(self, queue: Queue) -> float:
        if queue.properties.weight or not queue.guaranteed:
            return queue.properties.weight or 1
        if queue not in self._weights:
            assert queue.parent
            pool = self._pool(queue.parent)
            guarantees = {child: _share(child.guaranteed, pool) for child in queue.parent.children.values()}
            # The smallest guarantee weighs 1, as does none at all.
            unit = min(filter(None, guarantees.values()), default=1)
            for child, guarantee in guarantees.items():
                self._weights[child] = child.properties.weight or guarantee / unit or 1
        return self._weights[queue]


def counts_from(state: View, ask: Ask) -> float:
    """Returns the arrival that counts for a reservation. Short work gets one before long work that is a bit older."""
    if state.ledger.accounts.leaf(ask.owner).properties.by_arrival:
        return ask.created
    return ask.created + min(_ESTIMATES_ADDED * (next_run(state, ask).estimate or NEVER), _MOST_ADDED)


def _is_below_guarantee(queue: Queue) -> bool:
    """Whether the queue uses less than its guarantee of every resource, on at least one flavor."""
    met = {name.partition("@")[2] for name, amount in queue.guaranteed.items() if queue.regular[name] >= amount}
    if not met:
        return bool(queue.guaranteed)
    return "" not in met and any(name.partition("@")[2] not in met for name in queue.guaranteed if "@" in name)


def _share(usage: Mapping[str, float], pool: Amounts, ignored: Container[str] = ()) -> float:
    return max((used / pool[name] for name, used in usage.items() if pool.get(name) and name not in ignored), default=0)
