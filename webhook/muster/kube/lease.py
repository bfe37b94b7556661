"""Leader election on a Lease. Only this process's monotonic clock is trusted, never the times in the object."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from muster import names
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json, path
from muster.kube.side_thread import SideThread

log = logging.getLogger(__name__)
LEASE = path("leases", names.SYSTEM_NAMESPACE, names.LEASE)
DURATION = 15  # A standby takes over once the Lease has not changed for this long.
_VALID_FOR = 10.0  # The leader stops sooner, which leaves time for the writes that it has in flight.
_RENEW_EVERY = 2.0
_POLL_EVERY = 0.5
_REQUEST_TIMEOUT = 3.0


class Deposed(Exception):
    """Another process has taken the Lease."""


class Lease:
    def __init__(self, api: Api, identity: str, side: SideThread) -> None:
        """The requests are made on the side thread, so `api` must belong to that thread's event loop."""
        self._api, self._identity, self._side = api, identity, side
        self.annotations: Callable[[], dict[str, str]] = dict  # Called at each renewal.
        self.last_led = 0.0  # When the previous leader last renewed the Lease, by its own clock.
        self._valid_until = 0.0
        self._renewed = asyncio.Event()
        self._term: int | None = None
        self._seen_version, self._seen_at = "", 0.0  # The last change of the Lease that this process saw.

    def is_leading(self) -> bool:
        return time.monotonic() < self._valid_until

    async def until_leading(self) -> None:
        """Returns only while this process is certain to be the leader."""
        while not self.is_leading():
            await self._side.run(self._until_valid())

    async def run(self) -> None:
        """Campaigns and renews. Raises once someone else has led, since what was decided here is then out of date."""
        await self._side.run(self._campaign())

    async def release(self) -> None:
        """Gives the Lease up, so that a standby need not wait. Call this after all work has stopped."""
        await self._side.run(self._release())

    async def _until_valid(self) -> None:
        if not self.is_leading():
            self._renewed.clear()
            await self._renewed.wait()

    async def _campaign(self) -> None:
        while True:
            started, pause = time.monotonic(), _POLL_EVERY
            try:
                if not self._side.main_is_stuck() and await self._acquire_or_renew():
                    self._valid_until, pause = started + _VALID_FOR, _RENEW_EVERY
                    self._renewed.set()
            except (ApiError, *TRANSPORT_ERRORS) as error:
                log.warning("could not read or renew the Lease: %r", error)
            await asyncio.sleep(pause)

    async def _release(self) -> None:
        self._valid_until = 0
        try:
            lease = await self._read()
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                lease["spec"]["holderIdentity"] = ""
                await self._api.once("PUT", LEASE, lease, timeout=_REQUEST_TIMEOUT)
        except (ApiError, *TRANSPORT_ERRORS) as error:
            log.warning("could not release the Lease, which will expire instead: %r", error)

    async def _read(self) -> Json | None:
        try:
            return msgspec.json.decode(await self._api.once("GET", LEASE, timeout=_REQUEST_TIMEOUT), type=Json)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _acquire_or_renew(self) -> bool:
        found = await self._read()
        spec: Json = found["spec"] if found else {}
        holder, term = spec.get("holderIdentity", ""), spec.get("leaseTransitions", 0)
        if found and self._term is not None and (holder, term) != (self._identity, self._term):
            self._term, self._valid_until = None, 0
            raise Deposed(f"the Lease has gone to {holder!r}")
        # A Lease that was deleted may still have a leader, which puts it back at its next renewal.
        version = found["metadata"]["resourceVersion"] if found else self._seen_version and "deleted"
        if version != self._seen_version:
            self._seen_version, self._seen_at = version, time.monotonic()
        if not self.is_leading() and spec.get("renewTime"):
            self.last_led = datetime.fromisoformat(spec["renewTime"]).timestamp()
        taken = holder not in ("", self._identity) or (version == "deleted" and self._term is None)
        if taken and time.monotonic() < self._seen_at + DURATION:
            return False
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec |= {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if holder != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": term + 1}
        if found:
            meta = found["metadata"] | {"annotations": self.annotations()}
            await self._api.once("PUT", LEASE, found | {"metadata": meta, "spec": spec}, timeout=_REQUEST_TIMEOUT)
        else:
            body = {"metadata": {"name": names.LEASE, "annotations": self.annotations()}, "spec": spec}
            await self._api.once("POST", path("leases", names.SYSTEM_NAMESPACE), body, timeout=_REQUEST_TIMEOUT)
        self._term = spec.get("leaseTransitions", 0)
        return True
