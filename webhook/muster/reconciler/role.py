"""The reconciler role. After any error it does what it would after a crash: it rebuilds from the API server."""

import asyncio
import logging
import time
from dataclasses import dataclass

from muster import metrics, names
from muster.kube.client import Api, back_off
from muster.kube.lease import Deposed, Lease
from muster.reconciler.leader import Leader
from muster.reconciler.read.facts import Facts
from muster.reconciler.usage.meter import EVERY_WRITE_WITHIN
from muster.reconciler.write.refused_records import RefusedRecords
from muster.settings import Settings

log = logging.getLogger(__name__)
_TIDY_EVERY = 60


@dataclass
class Term:
    """Connects the status port, where questions arrive, with whichever leader this process has at the moment."""

    address: str = ""  # Of that port, as HOST:PORT.
    leader: Leader | None = None

    def leaders_facts(self) -> Facts | None:
        return self.leader.facts if self.leader else None


async def run_reconciler(
    api: Api, lease: Lease, settings: Settings, audit_every: float, ready: asyncio.Event, term: Term
) -> None:
    failures = 0
    try:
        while True:
            started = time.monotonic()
            try:
                await _one_term(api, lease, settings, audit_every, ready, term)
            except* Deposed as errors:
                log.warning("no longer the leader: %s", errors.exceptions[0])
            except* Exception:
                metrics.RESTARTS.inc()
                log.exception("rebuilding the reconciler's state")
            term.leader = None
            metrics.LEADER.set(0)
            metrics.SET_ASIDE.labels("gangs").set(0)
            failures = failures + 1 if time.monotonic() - started < _TIDY_EVERY else 0
            await asyncio.sleep(back_off(failures))
    finally:
        await lease.release()


async def _one_term(
    api: Api, lease: Lease, settings: Settings, audit_every: float, ready: asyncio.Event, term: Term
) -> None:
    async with asyncio.TaskGroup() as tasks:
        facts = Facts(api, settings, tasks)
        refused = RefusedRecords()
        api.on_write = refused.note
        lease.annotations = lambda: {
            names.AUTOSCALING: str(settings.autoscaling).lower(),
            names.LEADER_ADDRESS: term.address,
            names.BLIND_TO: facts.failing_watch(),
            names.REFUSED_RECORDS: refused.lasting(),
        }
        await facts.start()
        tasks.create_task(lease.run())
        ready.set()
        elected = tasks.create_task(lease.until_leading())
        while not (await asyncio.wait([elected], timeout=_TIDY_EVERY))[0]:
            facts.core.tidy()
            facts.history.tracker.settle(time.time())
            facts.pods.pending.announcements.clear()
            facts.pods.ended.forget_before(lease.last_led - EVERY_WRITE_WITHIN)
            facts.unopened = set(filter(facts.unopened_pod_group, facts.unopened))
        term.leader = Leader(api, lease, facts, settings, tasks)
        await term.leader.run(audit_every)
