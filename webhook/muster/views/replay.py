"""The reconciler's view of a cluster, rebuilt with the caller's credentials. Nothing is written."""

import asyncio
import time
from collections.abc import Callable

from muster import names
from muster.core.door import Core
from muster.core.values.model import Key
from muster.kube.client import Api, path
from muster.reconciler.read.facts import Facts
from muster.settings import Settings


async def read_cluster(api: Api, add: Callable[[Facts], None] = lambda _: None) -> Core:
    """Needs the reconciler's rights to list. The stored copy of the queue file is the one that is in force."""
    lease = await api.find(path("leases", names.SYSTEM_NAMESPACE, names.LEASE)) or {}
    autoscaling = lease.get("metadata", {}).get("annotations", {}).get(names.AUTOSCALING) == "true"
    async with asyncio.TaskGroup() as tasks:
        facts = Facts(api, Settings(Key(names.SYSTEM_NAMESPACE, names.LAST_GOOD_CONFIGMAP), autoscaling), tasks)
        await facts.read_once()
        add(facts)
    await facts.recover(time.time)
    return facts.core
