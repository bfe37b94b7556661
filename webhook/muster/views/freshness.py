"""Whether the data shown is current: the cluster answers, the reconciler runs, and its watches and ours work."""

import time
from collections.abc import Iterable
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from muster import names
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json
from muster.kube.lease import LEASE
from muster.kube.watch import Watch
from muster.views import times
from muster.views.rights import role_to_ask_for

CHECK_EVERY = 2.0
_TIMEOUT = 3.0
_LEADS_FOR = 10.0  # Seconds after its last renewal of the Lease at which a reconciler stops deciding.
_NOT_KUBERNETES = "the cluster's answer cannot be read, so a proxy or a sign-in page may be in the way"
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
    annotations = lease["metadata"].get("annotations", {})
    if why := annotations.get(names.BLIND_TO):
        return Stale("blind", f"muster's reconciler cannot see the cluster, so usage and reasons may be old: {why}")
    if kinds := annotations.get(names.REFUSED_RECORDS):
        return Stale("records", f"muster's reconciler may not write its records ({kinds}), so they are old; {_DOCTOR}")
    return None


def judge_watches(watches: Iterable[Watch[Any]]) -> Stale | None:
    """Returns one sentence for all the watches that fail. They nearly always share their cause."""
    if not (since := {each: each.failing[0] for each in watches if each.failing}):
        return None
    first, kinds = min(since, key=since.__getitem__), ", ".join(sorted({each.resource for each in since}))
    return Stale("watch", f"changes to {kinds} are not arriving: {_cause_of(first.last_error)}", since[first])


def _cause_of(error: Exception | None) -> str:
    if isinstance(error, ApiError) and error.status == 403:
        return "; ".join(filter(None, ("the cluster refuses to let them be watched", role_to_ask_for(error))))
    if isinstance(error, msgspec.DecodeError):
        return _NOT_KUBERNETES
    return str(error) or "the cluster accepts the watch and then stays silent"


class Freshness:
    def __init__(self, api: Api, watches: Iterable[Watch[Any]] = ()) -> None:
        self._api, self._watches = api, list(watches)
        self._stale: Stale | None = None
        self._since: float | None = None  # The start of the earliest problem since the data was last current.

    async def check(self) -> None:
        self._stale = await self._ask()
        self.problems()

    def problems(self) -> list[Stale]:
        """A problem that follows another without a break gets the earlier one's time, since the data is that old."""
        found = [*filter(None, (self._stale, judge_watches(self._watches)))]
        if all(each.code == "unknown" for each in found):
            self._since = None
            return found
        self._since = min(filter(None, (self._since, *(each.since for each in found))), default=None)
        if found[0].code == "cluster":  # The watches fail for the same cause.
            del found[1:]
        return [each if each.code == "unknown" else replace(each, since=self._since) for each in found]

    async def _ask(self) -> Stale | None:
        asked = time.time()
        try:
            async with self._api.open("GET", LEASE, timeout=_TIMEOUT) as response:
                lease, date = msgspec.json.decode(await response.read(), type=Json), response.headers.get("Date")
            # A laptop's clock can be minutes off. The Date header has whole seconds, so a small skew is ignored.
            skew = parsedate_to_datetime(date).timestamp() - time.time() if date else 0
            return judge_lease(lease, time.time(), skew if abs(skew) > _TIMEOUT else 0)
        except (msgspec.DecodeError, ValueError, KeyError):
            return Stale("cluster", _NOT_KUBERNETES, asked)
        except ApiError as error:
            if error.status == 404:
                return judge_lease(None, asked)
            if error.status == 403:
                message = "whether the reconciler runs is unknown; ask for the Role muster-status in muster-system"
                return Stale("unknown", message)
            return Stale("cluster", f"the cluster refuses to answer: {error.message}", asked)
        except TRANSPORT_ERRORS:
            return Stale("cluster", "the cluster does not answer", asked)
