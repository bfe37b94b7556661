"""Reads the state for the audit and for a snapshot. It changes nothing."""

from collections import Counter, defaultdict

from muster.core.gangs.status import record_of
from muster.core.room.ledger import Ledger
from muster.core.state.gang import NOBODY
from muster.core.state.whole import State
from muster.core.values.model import Pod
from muster.core.values.queues import parent_of
from muster.core.values.resources import FrozenMap, Tally, add, tally
from muster.core.values.views import Contents


def miscounted(ledger: Ledger) -> list[str]:
    """Returns the queues whose usage differs from a recount of the claims."""
    used: dict[str, Tally] = defaultdict(tally)
    for claim in ledger.claims.values():
        if claim.owner:
            add(used[claim.owner.queue], claim.charged)
    for path in sorted(ledger.accounts.queues, key=len, reverse=True):
        add(used[parent_of(path)], used[path])
    queues = ledger.accounts.queues.items()
    return [f"queue {name}" for name, queue in queues if Counter(queue.used) != Counter(used[name])]


def contents(state: State) -> Contents:
    """Returns the facts and records from which another core would decide the same."""
    ledger = state.ledger
    gangs = [gang for gang in state.gangs.values() if gang.owner is not NOBODY and (gang.members.all or gang.job)]
    pods = [member.pod for gang in gangs for member in gang.members]
    for name, claim in ledger.claims.items():
        if claim.owner is None and claim.node:
            labels = FrozenMap(claim.labels)
            pods.append(Pod(name, claim.namespace, "", claim.shape, labels, node=claim.node, daemon=claim.daemon))
    tree = ledger.accounts.tree
    selectors = [each.selector for each in tree.flavors] + [each.selector for each in tree.bookings]
    return Contents(
        state.now,
        [room.node for room in ledger.rooms.values() if room.node],
        ledger.namespaces,
        state.cluster.budgets,
        list(state.cluster.jobs.values()),
        pods,
        [found for gang in gangs for found in gang.placeholders.seen.values()],
        [(gang.key, record_of(state, gang)) for gang in gangs if not gang.lone],
        state.history.record(),
        state.cluster.workloads,
        (*tree.topology, *(key for selector in selectors for key in selector)),
        tuple(filter(None, state.saved_queues.values())),
        ledger.resource_quotas,
    )
