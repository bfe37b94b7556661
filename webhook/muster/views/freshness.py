"""Whether what is shown is still true: the cluster answers, the reconciler runs and sees, and our own watches work."""

import time
from collections.abc import Iterable
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from muster import names
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json
from muster.kube.lease import LEASE
from muster.kube.watch import Watch

CHECK_EVERY = 2.0
_PATIENCE = 3.0
_LEADS_FOR = 10.0  # After its last renewal. It then decides nothing more.
_DOCTOR = "`muster doctor` says what to do"


class Stale(msgspec.Struct, frozen=True):
    code: str
    why: str
    since: float | None = None  # By this machine's clock. None where nobody knows.


def judge_lease(lease: Json | None, now: float, skew: float = 0) -> Stale | None:
    """`skew` is how far the cluster's clock is ahead of ours."""
    spec = lease["spec"] if lease else {}
    if not (lease and spec.get("renewTime")):
        return Stale("reconciler", f"muster's reconciler has not started, so no work is admitted; {_DOCTOR}")
    renewed = datetime.fromisoformat(spec["renewTime"]).timestamp() - skew
    if not spec.get("holderIdentity") or now > renewed + _LEADS_FOR:
        words = "muster's reconciler has stopped, so no work is admitted, and usage and reasons are not renewed"
        return Stale("reconciler", f"{words}; {_DOCTOR}", renewed)
    if why := lease["metadata"].get("annotations", {}).get(names.BLIND_TO):
        return Stale("blind", f"muster's reconciler cannot see the cluster, so usage and reasons may be old: {why}")
    return None


class Freshness:
    def __init__(self, api: Api, watches: Iterable[Watch[Any]] = ()) -> None:
        self._api, self._watches = api, list(watches)
        self._found: Stale | None = None

    async def check(self) -> None:
        found, before = await self._ask(), self._found
        if found and before and found.code == before.code and found.code != "reconciler":
            found = msgspec.structs.replace(found, since=before.since)
        self._found = found

    def problems(self) -> list[Stale]:
        if self._found and self._found.code == "cluster":  # That is why the watches fail, too.
            return [self._found]
        failing = sorted(each.failing for each in self._watches if each.failing)
        own = (Stale("watch", f"changes are not arriving from {why}", since) for since, why in failing)
        return [*filter(None, [self._found]), *own]

    async def _ask(self) -> Stale | None:
        asked = time.time()
        try:
            async with self._api.open("GET", LEASE, timeout=_PATIENCE) as response:
                lease, date = msgspec.json.decode(await response.read()), response.headers.get("Date")
        except ApiError as error:
            if error.status == 404:
                return judge_lease(None, asked)
            if error.status == 403:
                words = "whether the reconciler runs is unknown; ask for the Role muster-status in muster-system"
                return Stale("unknown", words)
            return Stale("cluster", f"the cluster refuses to answer: {error.message}", asked)
        except TRANSPORT_ERRORS:
            return Stale("cluster", "the cluster does not answer", asked)
        # A laptop's clock can be minutes off. The header has whole seconds, so a small difference means none.
        skew = parsedate_to_datetime(date).timestamp() - time.time() if date else 0
        return judge_lease(lease, time.time(), skew if abs(skew) > _PATIENCE else 0)
