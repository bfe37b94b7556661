"""The queue tree in force: the ConfigMap's, or the last good one while that is invalid."""

import asyncio
import logging
from collections.abc import Callable
from functools import lru_cache

from muster import metrics, names
from muster.catalog import python_patterns
from muster.core.quota.placement import Placer
from muster.core.values.model import Key
from muster.core.values.queues import QUEUE_PER_NAMESPACE, Tree
from muster.dialects.queue_file.parse import QueueFile, parse_queues
from muster.kube.client import Api, path
from muster.kube.objects import ConfigMap
from muster.kube.watch import Mirror

log = logging.getLogger(__name__)
_LAST_GOOD = path("configmaps", names.SYSTEM_NAMESPACE, names.LAST_GOOD_CONFIGMAP)
_parse = lru_cache(maxsize=2)(parse_queues)


async def parse(text: str, *, is_stored: bool = False) -> QueueFile:
    """Parses a queue file in a thread. A large file takes seconds, which pods must not wait for."""
    return await asyncio.to_thread(_parse, text, is_stored=is_stored)


class QueueSource:
    def __init__(self, api: Api, source: Key, changed: Callable[[Tree], None]) -> None:
        self.placer = Placer(QUEUE_PER_NAMESPACE)
        self.settled = asyncio.Event()  # Clear while a new text is being read.
        self._api, self._source, self._changed = api, source, changed
        self._text: str | None = None
        self._stale = asyncio.Event()
        only = f"metadata.name={source.name}"
        self._mirror = Mirror(api, path("configmaps", source.namespace), ConfigMap, self._mark_stale, only=only)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._mirror.run())
            await self._mirror.synced.wait()
            while True:
                self._stale.clear()
                await self._load()
                if not self._stale.is_set():
                    self.settled.set()
                await self._stale.wait()

    async def read_once(self) -> None:
        await self._mirror.list()
        await self._load()

    async def remember(self, api: Api) -> None:
        """Stores the text in force, for replicas that start while the file is invalid."""
        if self._text is None:
            await api.delete(_LAST_GOOD)
        else:
            body = {"apiVersion": "v1", "kind": "ConfigMap", "data": {names.QUEUES_KEY: self._text}}
            await api.apply(_LAST_GOOD, body)

    def _mark_stale(self, *_: object) -> None:
        self.settled.clear()
        self._stale.set()

    async def _load(self) -> None:
        found = self._mirror.get(self._source.name, self._source.namespace)
        text = found.data.get(names.QUEUES_KEY) if found else None
        errors = (await parse(text, is_stored=True)).errors if text is not None else []
        metrics.QUEUE_FILE_VALID.set(not errors)
        if errors:
            log.error("%s is invalid, so the last good queue tree stays in force: %s", self._source, errors[0])
            text = self._text or (await self._api.find(_LAST_GOOD) or {}).get("data", {}).get(names.QUEUES_KEY)
        if text != self._text:
            tree = (await parse(text, is_stored=True)).tree if text else None
            self._text, self.placer = text, Placer(tree or QUEUE_PER_NAMESPACE, python_patterns.search)
            log.info("the queue tree now has %d queues", len(self.placer.tree.queues))
            self._changed(self.placer.tree)
