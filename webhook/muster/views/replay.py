"""The reconciler's view of a cluster, rebuilt with the caller's credentials. Nothing is written."""

import asyncio
import time
from collections.abc import Callable

from muster import names
from muster.catalog.queue_source import QueueSource
from muster.core.door import Core
from muster.core.values.model import Key
from muster.core.values.queues import Tree
from muster.kube.client import Api
from muster.kube.lease import LEASE
from muster.reconciler.read.facts import Facts
from muster.settings import Settings
from muster.views.rights import unless_forbidden

_IN_FORCE = Key(names.SYSTEM_NAMESPACE, names.LAST_GOOD_CONFIGMAP)


async def is_autoscaling(api: Api) -> bool:
    """Whether the reconciler runs with --autoscaling, as it says on its Lease."""
    lease = await api.find(LEASE) or {}
    return bool(lease.get("metadata", {}).get("annotations", {}).get(names.AUTOSCALING) == "true")


async def tree_in_force(api: Api) -> Tree:
    source = QueueSource(api, _IN_FORCE, lambda _: None)
    await source.read_once()
    return source.placer.tree


async def read_cluster(api: Api, add: Callable[[Facts], None] = lambda _: None) -> Core:
    """Returns a core that knows the cluster, and what `add` adds. The caller must be able to list all that it reads."""
    settings = Settings(_IN_FORCE, await is_autoscaling(api))
    async with asyncio.TaskGroup() as tasks:
        facts = Facts(api, settings, tasks)
        await facts.read_once()
        add(facts)
    await facts.recover()
    return facts.core


async def decide_if_allowed(api: Api, add: Callable[[Facts], None] = lambda _: None) -> Core | None:
    """Returns a core that has read the cluster and made one decision, or None if the caller may not read it all."""
    with unless_forbidden():
        core = await read_cluster(api, add)
        core.decide(time.time())
        return core
    return None
