"""Leader election on a Lease. Only this process's monotonic clock is trusted, never the times in the object."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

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
    pass


class Lease:
    def __init__(self, api: Api, identity: str, side: SideThread | None = None) -> None:
        """With `side`, the requests are made there, and `api` has to be of that loop."""
        self._api, self._identity, self._side = api, identity, side
        self.notes: Callable[[], dict[str, str]] = dict  # For the Lease's annotations.
        self.last_led = 0.0  # When the leader before this term last renewed it, by that one's clock.
        self._valid_until = 0.0
        self._renewed = asyncio.Event()
        self._term: int | None = None
        self._seen = ("", 0.0)

    def is_held(self) -> bool:
        return time.monotonic() < self._valid_until

    async def held(self) -> None:
        """Returns only while this process is certain to be the leader."""
        while time.monotonic() >= self._valid_until:
            await self._on_its_loop(self._until_valid())

    async def run(self) -> None:
        """Campaigns and renews. Raises once someone else has led, since what was decided here is then out of date."""
        await self._on_its_loop(self._campaign())

    async def release(self) -> None:
        """To be called after all work has stopped."""
        await self._on_its_loop(self._release())

    async def _on_its_loop(self, work: Coroutine[Any, Any, None]) -> None:
        await (self._side.run(work) if self._side else work)

    async def _until_valid(self) -> None:
        if time.monotonic() >= self._valid_until:
            self._renewed.clear()
            await self._renewed.wait()

    async def _campaign(self) -> None:
        while True:
            started, pause = time.monotonic(), _POLL_EVERY
            try:
                if not (self._side and self._side.main_is_stuck()) and await self._try():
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

    async def _try(self) -> bool:
        found = await self._read()
        spec: Json = found["spec"] if found else {}
        holder, term = spec.get("holderIdentity", ""), spec.get("leaseTransitions", 0)
        if found and self._term is not None and (holder, term) != (self._identity, self._term):
            self._term, self._valid_until = None, 0
            raise Deposed(f"the Lease has gone to {holder!r}")
        # A Lease that was deleted may still have a leader, which puts it back at its next renewal.
        version = found["metadata"]["resourceVersion"] if found else self._seen[0] and "deleted"
        if version != self._seen[0]:
            self._seen = version, time.monotonic()
        if time.monotonic() >= self._valid_until and spec.get("renewTime"):
            self.last_led = datetime.fromisoformat(spec["renewTime"]).timestamp()
        taken = holder not in ("", self._identity) or (version == "deleted" and self._term is None)
        if taken and time.monotonic() < self._seen[1] + DURATION:
            return False
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec |= {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if holder != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": term + 1}
        if found:
            meta = found["metadata"] | {"annotations": self.notes()}
            await self._api.once("PUT", LEASE, found | {"metadata": meta, "spec": spec}, timeout=_REQUEST_TIMEOUT)
        else:
            body = {"metadata": {"name": names.LEASE}, "spec": spec}
            await self._api.once("POST", path("leases", names.SYSTEM_NAMESPACE), body, timeout=_REQUEST_TIMEOUT)
        self._term = spec.get("leaseTransitions", 0)
        return True
