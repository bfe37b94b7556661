"""The webhook role."""

import asyncio
from datetime import timedelta

from aiohttp import ClientSession, TCPConnector, web

from muster.admission.app import Routes
from muster.admission.context import Context, OptIns
from muster.admission.hook_keeper import HookKeeper
from muster.admission.leader_link import LeaderLink
from muster.admission.rights import Rights
from muster.admission.serving import Certificates
from muster.catalog.directory import Directory
from muster.catalog.job_objects import RECHECK_AFTER, JobObjects
from muster.dialects.pod_groups import POD_GROUP_RESOURCES
from muster.dialects.workloads.job_object import Stored
from muster.dialects.workloads.job_set import RUNTIMES
from muster.dialects.workloads.kinds import OPERATORS_KINDS
from muster.kube.client import Api, path
from muster.kube.objects import Gang, PodGroup
from muster.kube.watch import Mirror
from muster.settings import Address, Settings

_DRAIN_SECONDS = 1.0


async def run_webhook(
    api: Api, settings: Settings, address: Address, lifetime: timedelta, ready: asyncio.Event
) -> None:
    opt_ins, session = OptIns(), ClientSession(connector=TCPConnector(limit=0))
    directory = Directory(api, settings.queues_from, namespace_changed=opt_ins.namespace_changed)
    hooks = HookKeeper(api, directory)
    certificates, leader = Certificates(api, lifetime, hooks.keep), LeaderLink(api, session, hooks)
    gangs = Mirror(api, path("gangs"), Gang, may_be_absent=True)
    pod_groups = {each: Mirror(api, path(each), PodGroup, may_be_absent=True) for each in POD_GROUP_RESOURCES}
    job_objects = JobObjects(api, OPERATORS_KINDS)
    runtimes = {
        kind: Mirror(api, path(resource), Stored, may_be_absent=True, recheck_after=RECHECK_AFTER)
        for kind, resource in RUNTIMES.items()
    }
    rights = Rights(api, settings, directory)
    context = Context(settings, directory, pod_groups, gangs, opt_ins, job_objects, rights, runtimes, leader)
    routes = Routes(context, lambda: hooks.key)
    runner = web.AppRunner(routes.app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    site = web.TCPSite(runner, *address, ssl_context=certificates.context, backlog=1024)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(certificates.run())
            tasks.create_task(routes.observer.run(api))
            tasks.create_task(gangs.run())
            for mirror in pod_groups.values():
                tasks.create_task(mirror.run())
            for runtime in runtimes.values():
                tasks.create_task(runtime.run())
            await directory.start(tasks)
            await job_objects.start(tasks)
            await certificates.ready.wait()
            await site.start()
            ready.set()
    finally:
        if ready.is_set():
            ready.clear()
            routes.draining = True
            await site.stop()
            await asyncio.sleep(_DRAIN_SECONDS)
        await runner.cleanup()
        await session.close()
