"""Looks up one job in the history of the caller's namespace."""

from muster.dialects.workloads.kinds import KINDS
from muster.kube.client import Api, path
from muster.kube.watch import Mirror
from muster.reconciler.history.record import RESOURCE, JobRecord, Page


async def last_ended(api: Api, work: str) -> JobRecord | None:
    """Returns the latest ended job that is called `work`, which is KIND/NAME or a bare NAME."""
    ended = (each for each in await _called(api, work) if each.ended)
    return max(ended, key=lambda each: each.ended or 0, default=None)


async def live(api: Api, work: str) -> JobRecord | None:
    return next((each for each in await _called(api, work) if not each.ended), None)


async def _called(api: Api, work: str) -> list[JobRecord]:
    written, _, name = work.rpartition("/")
    kind = next((each.name for each in KINDS.values() if written.lower() in each.spellings), written.lower())
    kind = {"po": "pod", "pods": "pod", "gangs": "gang"}.get(kind, kind)
    pages = Mirror(api, path(RESOURCE, api.namespace), Page, may_be_absent=True)
    await pages.list()
    records = (record for page in pages.everything() for record in page.records())
    return [each for each in records if each.name == name and kind in ("", each.kind)]
