"""List-and-watch. The library's `Watch` neither lists again after a 410 nor backs off."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

import aiohttp
import msgspec

from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, back_off
from muster.kube.objects import Object

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Object)
_ABSENT_RECHECK = 5


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Versioned(msgspec.Struct):
    metadata: _ListMeta = msgspec.field(default_factory=_ListMeta)
    code: int = 0


class Watch(Generic[T]):
    """Tells `on_change` of every object, and `on_delete` of its UID and, if that was seen, its last state."""

    def __init__(
        self,
        api: Api,
        url: str,
        kind: type[T],
        on_change: Callable[[T], None],
        on_delete: Callable[[str, T | None], None],
        *,
        may_be_absent: bool = False,
        **selectors: str,
    ) -> None:
        self.synced = asyncio.Event()
        self._api, self._url, self._selectors = api, url, selectors
        self._decoder = msgspec.json.Decoder(kind)
        self._on_change, self._on_delete = on_change, on_delete
        self._may_be_absent = may_be_absent
        self._known: set[str] = set()
        self._version = ""
        self._stream: aiohttp.ClientResponse | None = None
        self._stale = False

    def list_again(self) -> None:
        """For when the objects are the same but their meaning has changed."""
        self._stale = True
        if self._stream:
            self._stream.close()

    async def run(self) -> None:
        failures = 0
        while True:
            version = self._version
            try:
                while self._stale or not self._version:
                    self._stale, self._version = False, ""
                    await self._list()
                await self._watch()
            except (ApiError, *TRANSPORT_ERRORS) as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status in (404, 410, 504):  # 504 says that the version is ahead of this API server.
                    self._version = ""
                if status == 404 and self._may_be_absent:  # A peer's CRD that is not installed, or not yet.
                    self._forget_all_but(set())
                    await asyncio.sleep(_ABSENT_RECHECK)
                elif not self._stale and status != 410:
                    log.warning("watching %s failed: %r", self._url, error)
            failures = failures + 1 if self._version == version and not self._stale else 0
            await asyncio.sleep(back_off(failures) if failures else 0)

    async def _list(self) -> None:
        seen: set[str] = set()
        params = {**self._selectors, "limit": "500"}
        while True:
            page = msgspec.json.decode(await self._api.once("GET", self._url, params=params, timeout=120), type=_Page)
            for item in filter(None, map(self._decode, page.items or ())):
                seen.add(item.metadata.uid)
                self._known.add(item.metadata.uid)
                self._on_change(item)
            if not page.metadata.continue_:
                break
            params["continue"] = page.metadata.continue_
        self._version = page.metadata.resource_version
        self._forget_all_but(seen)

    def _forget_all_but(self, seen: set[str]) -> None:
        for uid in self._known - seen:
            self._on_delete(uid, None)
        self._known = seen
        self.synced.set()

    async def _watch(self) -> None:
        seconds = random.randint(240, 300)
        params = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        params |= {**self._selectors, "resourceVersion": self._version}
        async with self._api.open("GET", self._url, params=params, timeout=seconds + 15) as self._stream:
            if not self._stale:
                async for line in _lines(self._stream):
                    self._handle(msgspec.json.decode(line, type=_Event))

    def _handle(self, event: _Event) -> None:
        item = self._decode(event.object) if event.type not in ("ERROR", "BOOKMARK") else None
        if item is None:
            other = msgspec.json.decode(event.object, type=_Versioned)
            if event.type == "ERROR":
                raise ApiError(other.code, bytes(event.object))
            self._version = other.metadata.resource_version
            return
        self._version = item.metadata.resource_version
        if event.type == "DELETED":
            self._known.discard(item.metadata.uid)
            self._on_delete(item.metadata.uid, item)
        else:
            self._known.add(item.metadata.uid)
            self._on_change(item)

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decoder.decode(raw)
        except msgspec.ValidationError as error:  # One odd custom object must not hide all the others.
            log.error("skipping an object of %s: %r", self._url, error)
            return None


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    # aiohttp's own line reader refuses lines that a large object can reach.
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line


class Mirror(Watch[T]):
    """Keeps the objects, by namespace and name, and says which one changed."""

    def __init__(
        self,
        api: Api,
        url: str,
        kind: type[T],
        changed: Callable[[str, str, T | None], None] = lambda *_: None,
        *,
        may_be_absent: bool = False,
        **selectors: str,
    ) -> None:
        super().__init__(api, url, kind, self._put, self._remove, may_be_absent=may_be_absent, **selectors)
        self.by_namespace: dict[str, dict[str, T]] = {}
        self._names: dict[str, tuple[str, str]] = {}
        self._changed = changed

    def get(self, name: str, namespace: str = "") -> T | None:
        return self.by_namespace.get(namespace, {}).get(name)

    def all(self, namespace: str = "") -> list[T]:
        return list(self.by_namespace.get(namespace, {}).values())

    def _put(self, item: T) -> None:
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
