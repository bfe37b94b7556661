"""Looks up one ended job in the history of the caller's namespace."""

from muster.dialects.workloads.kinds import KINDS
from muster.kube.client import Api, path
from muster.kube.watch import Mirror
from muster.reconciler.history.record import RESOURCE, JobRecord, Page


async def last_ended(api: Api, work: str) -> JobRecord | None:
    """Returns the latest ended job that is called `work`, which is KIND/NAME or a bare NAME."""
    written, _, name = work.rpartition("/")
    kind = next((each.name for each in KINDS.values() if written.lower() in each.spellings), written.lower())
    kind = {"po": "pod", "pods": "pod", "gangs": "gang"}.get(kind, kind)
    pages = Mirror(api, path(RESOURCE, api.namespace), Page, may_be_absent=True)
    await pages.list()
    records = (record for page in pages.everything() for record in page.records())
    found = [each for each in records if each.ended and each.name == name and kind in ("", each.kind)]
    return max(found, key=lambda each: each.ended or 0, default=None)
