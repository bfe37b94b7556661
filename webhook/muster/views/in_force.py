"""The settings and the queue file that the reconciler has in force."""

from muster import names
from muster.catalog.queue_source import QueueSource
from muster.core.values.model import Key
from muster.core.values.queues import Tree
from muster.kube.client import Api
from muster.kube.lease import LEASE

IN_FORCE = Key(names.SYSTEM_NAMESPACE, names.LAST_GOOD_CONFIGMAP)


async def is_autoscaling(api: Api) -> bool:
    """Whether the reconciler runs with --autoscaling, as it says on its Lease."""
    lease = await api.find(LEASE) or {}
    return bool(lease.get("metadata", {}).get("annotations", {}).get(names.AUTOSCALING) == "true")


async def tree_in_force(api: Api) -> Tree:
    source = QueueSource(api, IN_FORCE, lambda _: None)
    await source.read_once()
    return source.placer.tree
