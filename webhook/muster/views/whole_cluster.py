"""Reads a whole cluster with the caller's credentials, for a snapshot."""

import asyncio

from muster.core.door import Core
from muster.kube.client import Api
from muster.reconciler.read.facts import Facts
from muster.settings import Settings
from muster.views.in_force import IN_FORCE, is_autoscaling


async def read_cluster(api: Api) -> Core:
    """Returns a core that knows the cluster. The caller must be able to list all that the reconciler does."""
    settings = Settings(IN_FORCE, await is_autoscaling(api))
    async with asyncio.TaskGroup() as tasks:
        facts = Facts(api, settings, tasks)
        await facts.read_once()
    await facts.recover()
    return facts.core
