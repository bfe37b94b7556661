"""Compares the ledger with what the API server held at the same instant, and with a recount of itself."""

from muster import names
from muster.kube.client import path
from muster.reconciler.read.facts import Facts


async def drift(facts: Facts) -> list[str]:
    """Returns the differences. Call this right after a decision, when the ledger has taken in every event."""
    watch, (found, placed, nodes) = facts.pods.watch, facts.core.audit()
    unseen = set(watch.versions)
    async for _, pods in watch.pages(path("pods"), resourceVersion=watch.version, resourceVersionMatch="Exact"):
        for pod in pods:
            meta, node = pod.metadata, pod.spec.node_name
            unseen.discard(meta.uid)
            takes_room = node in nodes and not pod.has_ended and names.SEAT not in meta.annotations
            if meta.uid in watch.aside:
                continue
            if (takes_room and placed.get(meta.uid) != node) or (pod.has_ended and meta.uid in placed):
                found.append(f"pod {meta.namespace}/{meta.name}")
    return found + [f"deleted pod {uid}" for uid in unseen]
