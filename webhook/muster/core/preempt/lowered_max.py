"""Opt-in preemption for a queue that stays above its max, after `quota.preemption.delay`."""

from collections import Counter

from muster.core.gangs.notice import has_been_told, preemption_time
from muster.core.preempt.bounds import Bounds
from muster.core.preempt.carrying_out import add_stops, evict_victim
from muster.core.preempt.victims import Victim, candidates
from muster.core.quota.accounts import Queue
from muster.core.room.ledger import Ledger
from muster.core.state.agenda import Change
from muster.core.state.gang import NOBODY, Gang
from muster.core.state.members import Eviction
from muster.core.state.stops import Stop
from muster.core.state.whole import State
from muster.core.values.needs import Need
from muster.core.values.queues import lineage
from muster.core.values.resources import add
from muster.core.values.timing import NEVER


def enforce_maxima(state: State) -> None:
    accounts, work = state.ledger.accounts, state.agenda.maxima
    due = work.take()
    if not (accounts.tree.quota_preemption or state.over_max_since):
        return
    for path in sorted({step for path in due for step in lineage(path)}, key=lambda path: (-len(path), path)):
        queue = accounts.queues[path] if accounts.tree.quota_preemption and path in accounts.tree.queues else None
        delay, since = queue.properties.quota_preemption_delay if queue else 0, state.over_max_since.pop(path, None)
        work.sleep(path)
        stops: dict[Gang, list[Stop]] = {}
        if queue and delay and _Excess(state.ledger, queue).resources():
            state.over_max_since[path] = state.now if since is None else since
            if state.now < state.over_max_since[path] + delay:
                work.sleep(path, until=state.over_max_since[path] + delay)
            else:
                stops = _evict_down_to_max(state, queue)
                next_stop = min((stop.at for own in stops.values() for stop in own), default=NEVER)
                work.sleep(path, (Need.VICTIMS,), next_stop)
        state.stops.set(("max", path), stops)
        if state.over_max_since.get(path) != since:
            state.agenda.note(Change.QUEUE_CHANGED, path)


class _Excess:
    """A queue's usage once the pods that are leaving, and the victims counted so far, have gone."""

    def __init__(self, ledger: Ledger, queue: Queue) -> None:
        self._ledger, self._queue, self._used = ledger, queue, queue.used.copy()
        self._counted: Counter[str] = Counter()  # Victims can overlap.
        if self.resources():
            self.count(tuple(ledger.leaving), 1)

    def resources(self) -> set[str]:
        return {name for name, limit in self._queue.max.items() if self._used[name] > limit}

    def count(self, claims: tuple[str, ...], sign: int) -> None:
        for name in claims:
            claim, was_counted = self._ledger.claims[name], self._counted[name] > 0
            self._counted[name] += sign
            is_in_queue = claim.owner and self._queue.path in lineage(claim.owner.queue)
            if is_in_queue and was_counted != (self._counted[name] > 0):
                add(self._used, claim.charged, -sign)


def _evict_down_to_max(state: State, queue: Queue) -> dict[Gang, list[Stop]]:
    """Evicts the victims that get no notice, or have had it. Returns the stops of the others."""
    ledger = state.ledger

    def allowed(gang: Gang, _priority: int) -> bool:
        leaf = None if gang.owner is NOBODY else ledger.accounts.leaf(gang.owner)
        return leaf is not None and queue in leaf.lineage() and not leaf.properties.shielded

    def floors(leaf: Queue) -> list[Queue]:
        return [each for each in leaf.lineage() if queue in each.lineage()]

    excess = _Excess(ledger, queue)
    bounds = Bounds(ledger, state.cluster, floors, excess.resources(), excess.resources())
    chosen: dict[Victim, None] = {}
    found = candidates(state, state.gangs.values(), allowed)
    for victim in sorted(found, key=lambda victim: not has_been_told(state, victim.pods)):
        if not (over := excess.resources()):
            break
        if any(not over.isdisjoint(ledger.claims[name].charged) for name in victim.claims) and bounds.allow([victim]):
            bounds.take([victim])
            excess.count(victim.claims, 1)
            chosen[victim] = None
    if not excess.resources():  # Spares the victims that later choices have made unnecessary.
        for victim in list(reversed(chosen)):
            excess.count(victim.claims, -1)
            if excess.resources():
                excess.count(victim.claims, 1)
            else:
                del chosen[victim]
    message = f"preempted because queue {queue.path} has stayed above its max past quota.preemption.delay"
    stops: dict[Gang, list[Stop]] = {}
    for victim in chosen:
        stops_at = preemption_time(state, victim.pods)
        if stops_at and stops_at > state.now:
            add_stops(stops, state, victim, stops_at, message)
        else:
            evict_victim(state, victim, Eviction(message, state.now, preempted=True, decided=state.now))
    return stops
