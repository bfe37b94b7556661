"""Writes the tracker's records to each namespace's JobHistory objects, which are called pages here.

A job stays on one page from its first write until it is forgotten, so a crash between two writes cannot double it.
"""

import asyncio
import itertools
import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from muster.core.values.actions import Preemption
from muster.core.values.events import EventReason
from muster.core.values.model import Job, Pod
from muster.kube.client import Api, path
from muster.kube.watch import list_all
from muster.reconciler.history.record import JOBS_ON_A_PAGE, RESOURCE, JobRecord, Page, Subject, page_object
from muster.reconciler.history.tracker import KINDS_WITH_OBJECTS, Tracker
from muster.reconciler.write.ordering import Outbox, refusal_of

log = logging.getLogger(__name__)
_MOST_PAGES = 21  # Enough for the ended jobs, and for as many live ones.
_MOST_LIVE = 1000  # One more page is kept for live jobs that have been preempted.
_TICK, _PAGES_IN_A_TICK, _JOBS_AT_ONCE = 0.5, 5, 200
_NAMESPACE_PAUSE, _PAUSE_AFTER_REFUSAL, _TRIM_EVERY = 3.0, 15.0, 3600.0


@dataclass
class _Book:
    """The pages of one namespace."""

    pages: dict[str, dict[tuple[Subject, str], JobRecord]] = field(default_factory=dict)  # By name, and by job.
    places: dict[Subject, dict[str, str]] = field(default_factory=dict)  # The name of each job's page, by its UID.
    live: set[tuple[Subject, str]] = field(default_factory=set)
    unwritten: dict[str, None] = field(default_factory=dict)  # The names of changed pages, oldest change first.
    due: float = 0

    def put(self, subject: Subject, record: JobRecord, page: str = "") -> None:
        key = subject, record.uid
        page = self.places.get(subject, {}).get(record.uid) or page or self._page_with_room()
        if page and self.pages.setdefault(page, {}).get(key) != record:
            self.pages[page][key] = record
            self.places.setdefault(subject, {})[record.uid] = page
            self.unwritten[page] = None
            if record.ended:
                self.live.discard(key)
            else:
                self.live.add(key)

    def remove(self, subject: Subject, uid: str) -> None:
        page = self.places[subject].pop(uid)
        if not self.places[subject]:
            del self.places[subject]
        del self.pages[page][subject, uid]
        self.live.discard((subject, uid))
        self.unwritten[page] = None

    def _page_with_room(self) -> str:
        """Prefers a page that has to be written anyway."""
        numbered = (f"jobs-{number}" for number in range(_MOST_PAGES))
        candidates = itertools.chain(self.unwritten, numbered)
        return next((name for name in candidates if len(self.pages.get(name, ())) < JOBS_ON_A_PAGE), "")


class HistoryWriter:
    def __init__(self, api: Api, tracker: Tracker, outbox: Outbox) -> None:
        self._api, self._tracker, self._outbox = api, tracker, outbox
        self._books: dict[str, _Book] = defaultdict(_Book)
        self._queued: set[tuple[str, str]] = set()
        self._is_loaded = False
        self._early: list[partial[None]] = []  # Interruptions from before the stored records were read.

    def note_event(self, about: Pod | Job, reason: str, message: str, preemption: Preemption | None) -> None:
        """Takes each Event that the leader writes, and adds preemptions and evictions to their job's story."""
        note = partial(self._tracker.note_interruption, about.uid, now=time.time())
        if preemption and not preemption.seat:
            note = partial(note, text=_describe(preemption), preempted_at=preemption.at)
        elif reason == EventReason.EVICTED:
            note = partial(note, text=message)
        else:
            return
        if self._is_loaded:
            note()
            self._books[about.namespace].due = 0  # Nothing else in the cluster remembers it.
        else:
            self._early.append(note)

    async def run(self) -> None:
        await self._load()
        trimmed = time.monotonic()
        changed = set(self._tracker.jobs)  # A standby has settled these, and written none.
        while True:
            changed |= self._tracker.settle(time.time(), most=_JOBS_AT_ONCE)
            if not self._tracker.is_settled and len(changed) < 50 * _JOBS_AT_ONCE:
                await asyncio.sleep(0.005)  # Admissions share this thread.
                continue
            self._file(changed)
            changed = set()
            self._queue_writes()
            if time.monotonic() > trimmed + _TRIM_EVERY:
                trimmed = time.monotonic()
                for namespace in self._books:
                    self._tracker.trim(namespace, time.time())
            await asyncio.sleep(_TICK)

    async def _load(self) -> None:
        """Reads the stored records. Until that succeeds nothing is written, and admissions go on."""
        while (message := await refusal_of(self._read_pages)) is not None or not self._is_loaded:
            log.error("the history of jobs cannot be read, so it is not kept: %s", message or "its CRD is missing")
            self._tracker.settle(time.time())
            self._early.clear()
            await asyncio.sleep(_PAUSE_AFTER_REFUSAL)
        for note in self._early:
            note()

    async def _read_pages(self) -> None:
        for page in await list_all(self._api, path(RESOURCE), Page):
            namespace, records = page.metadata.namespace, page.records()
            book = self._books[namespace]
            for record in records:
                book.put(Subject(namespace, record.kind, record.name), record, page.metadata.name)
            book.unwritten.pop(page.metadata.name, None)
            self._tracker.adopt(namespace, records, close_unseen=True)
            await asyncio.sleep(0)
        self._is_loaded = True

    def _file(self, changed: set[Subject]) -> None:
        """Puts the changed records on their pages. Removals go first, since they make room."""
        for subject in changed:
            found, book = self._tracker.jobs.get(subject), self._books.get(subject.namespace)
            if book and subject in book.places:
                for uid in book.places[subject].keys() - (found.records if found else ()):
                    book.remove(subject, uid)
        for subject in changed:
            if found := self._tracker.jobs.get(subject):
                for record in found.records.values():
                    if self._is_worth_storing(subject, record, has_pods=bool(found.members)):
                        self._books[subject.namespace].put(subject, record)

    def _is_worth_storing(self, subject: Subject, record: JobRecord, *, has_pods: bool) -> bool:
        book = self._books.get(subject.namespace) or _Book()
        if record.ended or record.uid in book.places.get(subject, ()):
            return True
        if len(book.live) >= _MOST_LIVE + (JOBS_ON_A_PAGE if record.preemptions else 0):
            return False
        # Until a job starts, its pods show all that there is to know.
        return bool(record.started or record.moments) or (record.kind in KINDS_WITH_OBJECTS and not has_pods)

    def _queue_writes(self) -> None:
        now, room = time.monotonic(), _PAGES_IN_A_TICK
        waiting = [(namespace, book) for namespace, book in self._books.items() if book.unwritten and book.due <= now]
        for namespace, book in sorted(waiting, key=lambda item: item[1].due):
            pages = [page for page in book.unwritten if (namespace, page) not in self._queued]
            for page in pages[:room]:
                room -= 1
                self._queued.add((namespace, page))
                self._outbox.put("jobs", (namespace, page), partial(self._write, namespace, page), namespace)
                book.due = now + _NAMESPACE_PAUSE

    async def _write(self, namespace: str, page: str) -> None:
        self._queued.discard((namespace, page))
        if not (book := self._books.get(namespace)):
            return
        book.unwritten.pop(page, None)
        url, records = path(RESOURCE, namespace, page), list(book.pages[page].values())
        if not (book.places or book.unwritten):
            del self._books[namespace]
        write = partial(self._api.apply, url, page_object(records)) if records else partial(self._api.delete, url)
        if (message := await refusal_of(write)) is not None:
            log.warning("the history of jobs in namespace %s could not be written: %s", namespace, message)
            book.unwritten[page] = None
            book.due = time.monotonic() + _PAUSE_AFTER_REFUSAL


def _describe(preemption: Preemption) -> str:
    """Says what the room was taken for. It names nothing of another namespace, not even a queue."""
    asker = preemption.asker
    if preemption.booking:
        return f"preempted for booking {preemption.booking}"
    if not asker:
        return "preempted because the max of its queue was lowered"
    if asker.namespace != preemption.victim.namespace:
        return "preempted for work in another namespace"
    return f"preempted for {asker.job or asker.name} in queue {asker.queue}"
