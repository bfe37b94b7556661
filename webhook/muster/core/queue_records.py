"""Keeps a record for every queue. A queue that the queue file does not name is forgotten when its last work ends."""

from collections import defaultdict
from itertools import islice

from muster.core.quota.accounts import Queue
from muster.core.state.whole import State
from muster.core.values.actions import SaveQueue
from muster.core.values.bounds import MAX_RESOURCES
from muster.core.values.queues import lineage
from muster.core.values.records import PastUsage, QueueRecord
from muster.core.values.resources import NOTHING, Amounts, FrozenMap, Resources, Tally, add, tally
from muster.core.values.timing import NEVER

_CONTROLLERS_STORED = 10_000  # Keeps a record under the size limit of an object. A restart recounts the rest.


def save_queues(state: State) -> None:
    if not (due := state.agenda.queues.take()):
        return
    accounts = state.ledger.accounts
    promised: dict[str, Tally] = defaultdict(tally)  # Left out of usage, which still counts the victims.
    for claim in state.ledger.promised.values():
        for path in lineage(claim.owner.queue if claim.owner else ""):
            add(promised[path], claim.charged)
    paths = {step: None for path in due for step in lineage(path)}
    # Work that waits for a volume or for more members has no ask yet, and still needs its queue's limits.
    busy = state.shared.busy_queues() if not accounts.draining.keys().isdisjoint(paths) else set()
    for path in sorted(paths, key=len, reverse=True):
        queue, record = accounts.queues.get(path), None
        past, again = state.past_usage.to_store(queue, state.now) if queue else ((), None)
        state.agenda.queues.sleep(path, until=NEVER if again is None else again)
        stays = (
            path in accounts.tree.queues
            or path in state.observed.shown
            or (past and path not in accounts.draining)
            or path in state.backlog.waiting
            or (path in busy and path in accounts.draining)
        )
        if queue and (stays or queue.applications or queue.children):
            record = _record_of(state, queue, promised.get(path, NOTHING), past)
        elif queue:
            accounts.forget(queue)
            state.running_at_pause.pop(path, None)
        if record and record != state.saved_queues.get(path):
            state.saved_queues[path] = record
            state.do(SaveQueue(path, record))
        elif not record and path in state.saved_queues:
            del state.saved_queues[path]
            state.do(SaveQueue(path, None))


def _record_of(state: State, queue: Queue, promised: Amounts, past: tuple[PastUsage, ...]) -> QueueRecord:
    accounts, path = state.ledger.accounts, queue.path
    draining = accounts.draining.get(path)
    used = {name: left for name, amount in queue.used.items() if (left := amount - promised.get(name, 0))}
    return QueueRecord(
        path,
        _worth_storing(state, queue, used),
        queue.max,
        queue.guaranteed,
        queue.max_applications,
        len(queue.applications),
        state.backlog.waiting.get(path, 0),
        configured=path in accounts.tree.queues,
        draining=draining is not None,
        over_max_since=state.over_max_since.get(path),
        reservations=state.backlog.reservations.records_of(path),
        drains_under=queue.limits if draining or path in accounts.tree.queues else None,
        paused=queue.properties.paused,
        observed=_worth_storing(state, queue, _real(state.observed.shown.get(path, NOTHING))),
        past=past,
        capacity=NOTHING if queue.parent else _real(state.ledger.capacity),
        running_at_pause=FrozenMap(islice(state.running_at_pause.get(path, {}).items(), _CONTROLLERS_STORED)),
        opportunistic=_worth_storing(state, queue, queue.opportunistic),
        budgets=state.spending.records.get(path, ()),
        bookings=() if queue.parent else state.calendar.records,
    )


def _worth_storing(state: State, queue: Queue, used: Amounts) -> Resources:
    """Returns the usage with few made-up resources. Pods can name any number, and all tenants share a parent."""
    if len(used) <= MAX_RESOURCES:
        return FrozenMap(used) if used else NOTHING
    real = {name for name in used if state.ledger.capacity.get(name) or name in queue.max or name in queue.guaranteed}
    return FrozenMap({name: used[name] for name in (*sorted(real), *sorted(used.keys() - real)[:MAX_RESOURCES])})


def _real(amounts: Amounts) -> Resources:
    return FrozenMap({name: amount for name, amount in amounts.items() if amount})
