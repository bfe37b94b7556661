"""Compares the ledger with what the API server held at the same instant, and with a recount of itself."""

from collections import defaultdict

from muster import names
from muster.core.ledger import Ledger
from muster.core.resources import Tally, add, tally
from muster.kube.client import path
from muster.reconciler.facts import Facts


def miscounted(ledger: Ledger) -> list[str]:
    used: dict[str, Tally] = defaultdict(tally)
    for claim in ledger.claims.values():
        if claim.owner:
            add(used[claim.owner.queue], claim.shape.request)
    for path_ in sorted(ledger.accounts.queues, key=len, reverse=True):
        add(used[path_.rpartition(".")[0]], used[path_])
    queues = ledger.accounts.queues.items()
    return [f"queue {name}" for name, queue in queues if _nonzero(queue.used) != _nonzero(used[name])]


async def drift(facts: Facts) -> list[str]:
    """To be called right after a decision, when the ledger has taken in every event."""
    watch, ledger = facts.pods.watch, facts.cluster.ledger
    found = miscounted(ledger)
    placed = {name: claim.node for name, claim in ledger.claims.items() if claim.node and not claim.planned}
    nodes = {name for name, room in ledger.rooms.items() if room.node}
    unseen = set(watch.versions)
    async for _, pods in watch.pages(path("pods"), resourceVersion=watch.version, resourceVersionMatch="Exact"):
        for pod in pods:
            meta, node = pod.metadata, pod.spec.node_name
            unseen.discard(meta.uid)
            takes_room = node in nodes and not pod.has_ended and names.SEAT not in meta.annotations
            if (takes_room and placed.get(meta.uid) != node) or (pod.has_ended and meta.uid in placed):
                found.append(f"pod {meta.namespace}/{meta.name}")
    return found + [f"deleted pod {uid}" for uid in unseen]


def _nonzero(amounts: Tally) -> dict[str, int]:
    return {name: amount for name, amount in amounts.items() if amount}
