"""Runs every check. One that the caller has no right to make is reported, and the others go on."""

from collections.abc import AsyncIterator

from muster.doctor import bookings, capacity, installation, limits, opting_in, probes
from muster.doctor.finding import Finding, Level
from muster.kube.client import Api, ApiError
from muster.setup.install import installed_settings

_CHECKS = {
    "version": installation.version,
    "tested": installation.checked_versions,
    "install": installation.objects,
    "rbac": installation.rights,
    "certificate": installation.certificates,
    "webhook": installation.webhook,
    "reconciler": installation.reconciler,
    "queues": installation.queue_file,
    "capacity": capacity.queues_against_nodes,
    "bookings": bookings.bookings,
    "hand-over": probes.hand_over,
    "job-retries": probes.uncounted_eviction,
    "limits": limits.known_limits,
    "autoscaler": limits.unseen_autoscaler,
}


async def examine(api: Api, *, namespace_too: bool) -> AsyncIterator[tuple[str, Finding]]:
    settings = await installed_settings(api)
    checks = _CHECKS | {"opting-in": opting_in.what_would_change} if namespace_too else _CHECKS
    for name, check in checks.items():
        try:
            async for finding in check(api, settings):
                yield name, finding
        except ApiError as error:
            if error.status != 403:
                raise
            yield name, Finding(Level.WARNING, f"not checked: {error.message}", "run this as a cluster administrator")
