"""Whether the data shown is current: the cluster answers, the reconciler runs, and its watches and ours work."""

import time
from collections.abc import Iterable
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from muster import names
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json
from muster.kube.lease import LEASE
from muster.kube.watch import Watch
from muster.views import times

CHECK_EVERY = 2.0
_TIMEOUT = 3.0
_LEADS_FOR = 10.0  # Seconds after its last renewal of the Lease at which a reconciler stops deciding.
_DOCTOR = "`muster doctor` says what to do"


class Stale(msgspec.Struct, frozen=True):
    code: str
    why: str
    since: float | None = None  # By this machine's clock. None if it is unknown.


def judge_lease(lease: Json | None, now: float, skew: float = 0) -> Stale | None:
    """Returns what the Lease shows to be wrong, if anything. `skew` is how far the cluster's clock is ahead."""
    spec = lease["spec"] if lease else {}
    if not (lease and spec.get("renewTime")):
        return Stale("reconciler", f"muster's reconciler has not started, so no work is admitted; {_DOCTOR}")
    renewed = times.parse(spec["renewTime"]) - skew
    if not spec.get("holderIdentity") or now > renewed + _LEADS_FOR:
        message = "muster's reconciler has stopped, so no work is admitted, and usage and reasons are not renewed"
        return Stale("reconciler", f"{message}; {_DOCTOR}", renewed)
    if why := lease["metadata"].get("annotations", {}).get(names.BLIND_TO):
        return Stale("blind", f"muster's reconciler cannot see the cluster, so usage and reasons may be old: {why}")
    return None


class Freshness:
    def __init__(self, api: Api, watches: Iterable[Watch[Any]] = ()) -> None:
        self._api, self._watches = api, list(watches)
        self._stale: Stale | None = None

    async def check(self) -> None:
        found, before = await self._ask(), self._stale
        # A lasting problem keeps the time at which it was first seen, except where the Lease gives that time.
        if found and before and found.code == before.code and found.code != "reconciler":
            found = msgspec.structs.replace(found, since=before.since)
        self._stale = found

    def problems(self) -> list[Stale]:
        if self._stale and self._stale.code == "cluster":  # The watches fail for the same cause.
            return [self._stale]
        failing = sorted(each.failing for each in self._watches if each.failing)
        own = (Stale("watch", f"changes are not arriving from {why}", since) for since, why in failing)
        return [*filter(None, [self._stale]), *own]

    async def _ask(self) -> Stale | None:
        asked = time.time()
        try:
            async with self._api.open("GET", LEASE, timeout=_TIMEOUT) as response:
                lease, date = msgspec.json.decode(await response.read()), response.headers.get("Date")
        except ApiError as error:
            if error.status == 404:
                return judge_lease(None, asked)
            if error.status == 403:
                message = "whether the reconciler runs is unknown; ask for the Role muster-status in muster-system"
                return Stale("unknown", message)
            return Stale("cluster", f"the cluster refuses to answer: {error.message}", asked)
        except TRANSPORT_ERRORS:
            return Stale("cluster", "the cluster does not answer", asked)
        # A laptop's clock can be minutes off. The Date header has whole seconds, so a small skew is ignored.
        skew = parsedate_to_datetime(date).timestamp() - time.time() if date else 0
        return judge_lease(lease, time.time(), skew if abs(skew) > _TIMEOUT else 0)
