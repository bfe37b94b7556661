"""List-and-watch. The library's `Watch` neither lists again after a 410 nor backs off."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Sequence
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


_decode_event = msgspec.json.Decoder(_Event).decode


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
        is_over: Callable[[T], bool] = lambda _: False,
        on_listed: Callable[[set[str]], None] = lambda _: None,
        only: str = "",
    ) -> None:
        """An object that `is_over` is not remembered, so its deletion can go unseen. `on_listed` gets all UIDs."""
        self.synced = asyncio.Event()
        self.is_served = self.is_listing = False
        self.version = ""
        self.versions: dict[str, str] = {}  # By UID.
        self._is_over, self._on_listed = is_over, on_listed
        self._api, self._url = api, url
        self._selectors = {"fieldSelector": only} if only else {}
        self._decoder = msgspec.json.Decoder(kind)
        self._on_change, self._on_delete = on_change, on_delete
        self._may_be_absent = may_be_absent

    async def run(self) -> None:
        failures = 0
        while True:
            version = self.version
            try:
                if not self.version:
                    await self.list()
                await (self._watch() if self.is_served else asyncio.sleep(_ABSENT_RECHECK))
            except (ApiError, *TRANSPORT_ERRORS) as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status in (404, 410, 504):  # 504 says that the version is ahead of this API server.
                    self.version = ""
                if status != 410:
                    log.warning("watching %s failed: %r", self._url, error)
            failures = failures + 1 if self.version == version and (self.is_served or not self.synced.is_set()) else 0
            await asyncio.sleep(back_off(failures) if failures else 0)

    async def list(self) -> None:
        seen: set[str] = set()
        self.is_listing = True
        try:
            async for version, items in self.pages(self._url):  # noqa: B007
                for item in items:
                    seen.add(item.metadata.uid)
                    if self.versions.get(item.metadata.uid) != item.metadata.resource_version:
                        self._put(item)
            self.version, self.is_served = version, True
        except ApiError as error:
            if error.status != 404 or not self._may_be_absent:  # A peer's CRD may not be installed, or not yet.
                raise
            self.is_served = False
        for uid in self.versions.keys() - seen:
            del self.versions[uid]
            self._on_delete(uid, None)
        self.is_listing = False
        self._on_listed(seen)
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
        page = msgspec.json.decode(body, type=_Page)
        return page.metadata, [*filter(None, map(self._decode, page.items or ()))]

    async def read_again(self, url: str) -> Sequence[T]:
        """Objects that were told of already, for when their meaning has changed. The rest have an event coming."""
        failures = 0
        while True:
            try:
                found = [item async for _, items in self.pages(url) for item in items]
                return [
                    item for item in found if self.versions.get(item.metadata.uid) == item.metadata.resource_version
                ]
            except (ApiError, *TRANSPORT_ERRORS) as error:
                log.warning("listing %s failed: %r", url, error)
                await asyncio.sleep(back_off(failures := failures + 1))

    async def _watch(self) -> None:
        seconds = random.randint(240, 300)
        params = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        params |= {**self._selectors, "resourceVersion": self.version}
        async with self._api.open("GET", self._url, params=params, timeout=seconds + 15) as stream:
            async for line in _lines(stream):
                self._handle(_decode_event(line))

    def _handle(self, event: _Event) -> None:
        item = self._decode(event.object) if event.type not in ("ERROR", "BOOKMARK") else None
        if item is None:
            other = msgspec.json.decode(event.object, type=_Versioned)
            if event.type == "ERROR":
                raise ApiError(other.code, bytes(event.object))
            self.version = other.metadata.resource_version
            return
        self.version = item.metadata.resource_version
        if event.type == "DELETED":
            self.versions.pop(item.metadata.uid, None)
            self._on_delete(item.metadata.uid, item)
        else:
            self._put(item)

    def _put(self, item: T) -> None:
        if self._is_over(item):
            self.versions.pop(item.metadata.uid, None)
        else:
            self.versions[item.metadata.uid] = item.metadata.resource_version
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
        only: str = "",
    ) -> None:
        super().__init__(api, url, kind, self._keep, self._remove, may_be_absent=may_be_absent, only=only)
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
