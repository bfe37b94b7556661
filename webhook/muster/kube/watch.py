"""Lists and watches one kind of object. The client library's `Watch` neither relists after a 410 nor backs off."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import aiohttp
import msgspec

from muster import metrics
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, pause_after
from muster.kube.decoding import decode, decode_object
from muster.kube.objects import Metadata, Object

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Object)
RETRY_AFTER = 10.0  # For an object that is set aside.
_ABSENT_RECHECK = 5
_WATCH_SECONDS, _WATCH_SLACK = (20, 30), 5  # A watch that dies in silence is only noticed at its end.
_TRIAL_SECONDS = 2  # The length of a watch after a failure. It has to show soon that watches work again.
_SHORTEST_WATCH = 1.0
_FAILURES = (ApiError, msgspec.DecodeError, *TRANSPORT_ERRORS)


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, rename="camel"):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None
    api_version: str = ""
    kind: str = ""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Versioned(msgspec.Struct):
    metadata: _ListMeta = msgspec.field(default_factory=_ListMeta)
    code: int = 0
    details: dict[str, object] = {}


class _Identity(msgspec.Struct, rename="camel"):
    uid: str = ""
    namespace: str = ""
    name: str = ""
    resource_version: str = ""


class _Unreadable(msgspec.Struct):
    metadata: _Identity


_EVENTS, _PAGES = msgspec.json.Decoder(_Event), msgspec.json.Decoder(_Page)
_UNREADABLE = msgspec.json.Decoder(_Unreadable)


def aside_message(error: Exception) -> str:
    return f"muster could not read it, and has set it aside to try again later: {error!r:.200}"


@dataclass(frozen=True)
class Follower(Generic[T]):
    """A second reader of a watch. It gets each version of an object once, and must raise no error."""

    put: Callable[[T], None]
    drop: Callable[[str], None]
    listed: Callable[[set[str]], None]


class Watch(Generic[T]):
    """Calls `on_change` with every object, and `on_delete` with its UID and its last state, if that was seen.

    An object that cannot be decoded, or at which `on_change` fails, is set aside. It is reported again when it changes,
    and after a failure of `on_change` also on a timer.
    """

    def __init__(
        self,
        api: Api,
        url: str,
        kind: type[T],
        on_change: Callable[[T], None],
        on_delete: Callable[[str, T | None], None],
        *,
        may_be_absent: bool = False,
        is_over: Callable[[T], bool] = lambda _: False,
        on_listed: Callable[[set[str]], None] = lambda _: None,
        only: str = "",
        recheck_after: float = _ABSENT_RECHECK,
    ) -> None:
        """An object that `is_over` is not remembered, so its deletion can go unseen. `on_listed` gets all UIDs."""
        self.synced = asyncio.Event()
        self.is_served = self.is_listing = False
        self.version = ""
        self.versions: dict[str, str] = {}  # By UID.
        self.failing: tuple[float, str] | None = None  # Since when, and why.
        self.last_error: Exception | None = None
        self._heard_at = time.time()  # When the objects were last known to be current.
        self.aside: dict[str, str] = {}  # The cause, by UID.
        self._retries: dict[str, asyncio.TimerHandle] = {}
        self.on_aside: Callable[[Metadata, str], None] = lambda *_: None
        self.follower: Follower[T] | None = None
        self.resource = url.rpartition("/")[2]
        self._aside_gauge = metrics.SET_ASIDE.labels(self.resource)
        self._aside_gauge.set(0)
        self.kind = "", ""  # Its objects' apiVersion and kind, once they have been listed.
        self._is_over, self._on_listed = is_over, on_listed
        self._api, self._url = api, url
        self._selectors = {"fieldSelector": only} if only else {}
        self._decoder = msgspec.json.Decoder(kind)
        self._on_change, self._on_delete = on_change, on_delete
        self._may_be_absent, self._recheck_after = may_be_absent, recheck_after
        self.may_have_come = asyncio.Event()  # Setting it makes an absent resource be looked for at once.
        self.times_absent = 0  # How often the resource was looked for in vain.

    async def run(self) -> None:
        failures = 0
        while True:
            version, started, error = self.version, time.monotonic(), None
            try:
                if not self.version:
                    await self.list()
                if self.is_served:
                    await self._watch()
                else:
                    self.times_absent += 1
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.may_have_come.wait(), self._recheck_after)
                    self.may_have_come.clear()
            except _FAILURES as failure:
                error = failure
                self._note_failure(failure)
            has_worked = self.version not in ("", version) or time.monotonic() - started >= _ABSENT_RECHECK
            failures = 0 if has_worked else failures + 1
            await asyncio.sleep(pause_after(error, failures) if failures or error else 0)

    def _note_failure(self, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else 0
        # These need a new list. A 504 says that our version is ahead of this API server, and a garbled line may recur.
        if status in (404, 410, 504) or isinstance(error, msgspec.DecodeError):
            self.version = ""
        if status != 410:
            log.warning("watching %s failed: %r", self._url, error)
            began = self._heard_at if isinstance(error, TimeoutError) else time.time()
            since = self.failing[0] if self.failing else began
            self.failing, self.last_error = (since, f"{self._url}: {str(error) or 'no answer'}"), error

    def _cancel_retry(self, uid: str) -> None:
        if retry := self._retries.pop(uid, None):
            retry.cancel()

    def _set_aside(self, meta: Metadata, error: Exception) -> None:
        self._cancel_retry(meta.uid)
        message = aside_message(error)
        if self.aside.get(meta.uid) != message:
            self.aside[meta.uid] = message
            self._aside_gauge.set(len(self.aside))
            log.error("%r of %s is set aside", f"{meta.namespace}/{meta.name}", self._url, exc_info=error)
            self.on_aside(meta, message)

    def _clear_aside(self, uid: str) -> None:
        self._cancel_retry(uid)
        if uid in self.aside:
            del self.aside[uid]
            self._aside_gauge.set(len(self.aside))

    def report(self, item: T) -> None:
        """Passes an object to `on_change`. Callers use this to have an unchanged object interpreted again."""
        try:
            self._on_change(item)
        except Exception as error:
            self._set_aside(item.metadata, error)
            self._retries[item.metadata.uid] = asyncio.get_running_loop().call_later(RETRY_AFTER, self._retry, item)
        else:
            self._clear_aside(item.metadata.uid)

    def _retry(self, item: T) -> None:
        # An object that is over is not followed, so it may be gone by now.
        if self._is_current(item):
            self.report(item)

    def _is_current(self, item: T) -> bool:
        return self.versions.get(item.metadata.uid) == item.metadata.resource_version

    async def list(self) -> None:
        seen: set[str] = set()
        self.is_listing = True
        for uid in self.aside.keys() - self.versions.keys():  # Those that are still there fail again.
            self._clear_aside(uid)
        try:
            async for version, items in self.pages(self._url):  # noqa: B007
                for item in items:
                    seen.add(item.metadata.uid)
                    if not self._is_current(item):
                        self._put(item)
            self.version, self.is_served = version, True
        except ApiError as error:
            if error.status != 404 or not self._may_be_absent:  # A peer's CRD may not be installed, or not yet.
                raise
            self.is_served, self.failing = False, None
        for uid in self.versions.keys() - seen:
            self._gone(uid, None)
        self.is_listing, self._heard_at = False, time.time()
        self._on_listed(seen)
        if self.follower:
            self.follower.listed(seen)
        self.synced.set()

    async def pages(self, url: str, **first: str) -> AsyncIterator[tuple[str, Sequence[T]]]:
        params = {**self._selectors, "limit": "500"}
        while True:
            meta, items = self.items_of(await self._api.once("GET", url, params=params | first, timeout=120))
            yield meta.resource_version, items
            if not meta.continue_:
                return
            first = {"continue": meta.continue_}

    def items_of(self, body: bytes) -> tuple[_ListMeta, Sequence[T]]:
        page = decode(_PAGES, body)
        self.kind = page.api_version, page.kind.removesuffix("List")
        return page.metadata, [*filter(None, map(self._decode, page.items or ()))]

    async def read_again(self, url: str) -> Sequence[T]:
        """Lists the objects that are unchanged since they were reported. For the others, an event is on its way."""
        failures = 0
        while True:
            try:
                found = [item async for _, items in self.pages(url) for item in items]
                return [item for item in found if self._is_current(item)]
            except _FAILURES as error:
                log.warning("listing %s failed: %r", url, error)
                await asyncio.sleep(pause_after(error, failures := failures + 1))

    async def _watch(self) -> None:
        """Only an event or an orderly end shows that a watch works. A proxy can accept one and pass nothing on."""
        seconds = _TRIAL_SECONDS if self.failing else random.randint(*_WATCH_SECONDS)
        began, has_events = time.monotonic(), False
        params = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        params |= {**self._selectors, "resourceVersion": self.version}
        async with self._api.open("GET", self._url, params=params, timeout=seconds + _WATCH_SLACK) as stream:
            async for line in _lines(stream):
                self._handle(decode(_EVENTS, line))
                self.failing, self._heard_at, has_events = None, time.time(), True
        if not has_events and time.monotonic() - began < _SHORTEST_WATCH:
            raise aiohttp.ServerDisconnectedError("the watch is closed as soon as it is opened")
        self.failing, self._heard_at = None, time.time()

    def _handle(self, event: _Event) -> None:
        if event.type in ("ERROR", "BOOKMARK"):
            other = msgspec.json.decode(event.object, type=_Versioned)
            if event.type == "ERROR":
                raise ApiError(other.code, bytes(event.object), str(other.details.get("retryAfterSeconds", "")))
            self.version = other.metadata.resource_version
            return
        item = self._decode(event.object)
        meta = item.metadata if item else decode(_UNREADABLE, event.object).metadata
        self.version = meta.resource_version
        if event.type == "DELETED":
            self._gone(meta.uid, item)
        elif item:
            self._put(item)

    def _put(self, item: T) -> None:
        if self.follower:
            self.follower.put(item)
        if self._is_over(item):
            self.versions.pop(item.metadata.uid, None)
        else:
            self.versions[item.metadata.uid] = item.metadata.resource_version
        self.report(item)

    def _gone(self, uid: str, last: T | None) -> None:
        if self.follower:
            if last:
                self.follower.put(last)
            self.follower.drop(uid)
        self.versions.pop(uid, None)
        self._clear_aside(uid)
        try:
            self._on_delete(uid, last)
        except Exception:
            if last is None:
                raise
            log.exception("the last state of %s in %s cannot be read", uid, self._url)
            self._on_delete(uid, None)

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return decode_object(self._decoder, raw)
        except msgspec.ValidationError as error:
            meta = decode(_UNREADABLE, raw).metadata
            self._set_aside(Metadata(meta.name, meta.namespace, meta.uid), error)
            return None


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    # aiohttp's own line reader refuses lines that a large object can reach.
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line


class Mirror(Watch[T]):
    """A watch that keeps its objects, and calls `changed` with the namespace, name and new state of each."""

    def __init__(
        self,
        api: Api,
        url: str,
        kind: type[T],
        changed: Callable[[str, str, T | None], None] = lambda *_: None,
        *,
        may_be_absent: bool = False,
        only: str = "",
        recheck_after: float = _ABSENT_RECHECK,
    ) -> None:
        super().__init__(
            api,
            url,
            kind,
            self._keep,
            self._remove,
            may_be_absent=may_be_absent,
            only=only,
            recheck_after=recheck_after,
        )
        self.by_namespace: dict[str, dict[str, T]] = {}
        self._names: dict[str, tuple[str, str]] = {}
        self._changed = changed

    def get(self, name: str, namespace: str = "") -> T | None:
        return self.by_namespace.get(namespace, {}).get(name)

    def all(self, namespace: str = "") -> list[T]:
        return list(self.by_namespace.get(namespace, {}).values())

    def everything(self) -> list[T]:
        return [item for items in self.by_namespace.values() for item in items.values()]

    def _keep(self, item: T) -> None:
        meta = item.metadata
        self._names[meta.uid] = meta.namespace, meta.name
        self.by_namespace.setdefault(meta.namespace, {})[meta.name] = item
        self._changed(meta.namespace, meta.name, item)

    def _remove(self, uid: str, _: T | None) -> None:
        namespace, name = self._names.pop(uid, ("", ""))
        item = self.get(name, namespace)
        if item and item.metadata.uid == uid:  # After a new list, the name may belong to a successor.
            del self.by_namespace[namespace][name]
            self._changed(namespace, name, None)


async def list_all(api: Api, url: str, kind: type[T]) -> list[T]:
    """Lists a collection once, page by page, and returns the objects that can be decoded."""
    mirror = Mirror(api, url, kind)
    await mirror.list()
    return mirror.everything()
