"""Keeps the rows of jobs up to date. A change to a pod costs its own row, and not a pass over all pods."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from muster.core.values.model import LONE
from muster.dialects import jobs, timing
from muster.kube import objects as k8s
from muster.kube.client import Api, Json, path
from muster.kube.watch import Mirror, Watch
from muster.reconciler.history import sightings
from muster.reconciler.history.record import RESOURCE, JobRecord, Page, Subject
from muster.reconciler.history.tracker import Namesakes, Tracker
from muster.views.preemptions import Event
from muster.views.records import Changed, gang_records, gangs_in
from muster.views.rights import unless_forbidden
from muster.views.work import Detail, Row, detail_of, row_of, row_of_gang, with_gang, with_refusal

_WAITING = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName="


class _Refusal(Event, frozen=True):
    """A controller's Event that it could not create a pod. A repeat changes only its time."""

    last_timestamp: datetime | None = None

    @property
    def at(self) -> float:
        return self.last_timestamp.timestamp() if self.last_timestamp else self.metadata.created


class WorkWatch:
    def __init__(self, api: Api, namespace: str, changed: Changed, *, running: bool) -> None:
        """With `running` false, only pods with no node are listed, and only jobs that have such pods get a row."""
        self.gangs = gang_records(api, namespace, changed)
        self.watches: list[Watch[Any]] = []
        self.hidden: dict[str, str] = {}  # What the viewer may not read, and the role that would show it.
        only = "" if running else _WAITING
        self._sources: dict[str, Watch[Any]] = {
            "pods": Watch(api, path("pods", namespace), k8s.Pod, self._put_pod, self._drop_pod, only=only),
            "jobs": Watch(api, path("jobs", namespace), k8s.Job, self._put_job, self._drop_job),
        }
        self._refusals = Mirror(api, path("events", namespace), _Refusal, changed, only="reason=FailedCreate")
        if running:
            pages = Watch(api, path(RESOURCE, namespace), Page, self._put_page, self._drop_page, may_be_absent=True)
            self._sources |= {"history": pages, "refusals": self._refusals}
        self._changed, self._shows_all = changed, running
        self._watched_kinds: set[str] = set()
        self._tracker = Tracker(self._watched_kinds)
        self._details: dict[str, Detail] = {}  # By the UID of each live pod.
        # Jobs with a pod whose detail has changed. The tracker reports only changes that matter to a job's record.
        self._outdated: set[Subject] = set()
        self._jobs: dict[str, k8s.Job] = {}  # Those that have not finished, by UID.
        self._pages: dict[str, tuple[str, set[JobRecord]]] = {}  # The namespace and the records, by the page's UID.
        self._rows: dict[Subject, list[Row]] = {}
        self._gangs_of: dict[Subject, dict[str, str]] = {}  # The ID of the row that has pods in each gang.

    async def read(self) -> None:
        """Lists gangs, pods, Jobs and history. `hidden` names whatever the viewer may not read, apart from gangs."""
        await self.gangs.list()
        self.watches.append(self.gangs)
        for name, watch in self._sources.items():
            if name == "jobs" and "pods" in self.hidden:  # Every Job would seem to have no pods.
                continue
            with unless_forbidden(self.hidden, name):
                await watch.list()
                self.watches.append(watch)
        if self._sources["jobs"] in self.watches:
            self._watched_kinds.add("job")

    def rows(self, reservations: Iterable[Json] = ()) -> list[Row]:
        """Returns a row for each waiting, running or ended job, with the one that has waited longest first."""
        changed = self._tracker.settle(time.time()) | self._outdated
        self._outdated = set()
        for subject in changed:
            self._rows.pop(subject, None)
            self._gangs_of.pop(subject, None)
            if found := self._tracker.jobs.get(subject):
                self._make_rows(subject, found)
        rows = {row.id: row for namesakes in self._rows.values() for row in namesakes}
        of_gang = self._add_gangs(rows)
        self._add_refusals(rows)
        for each in reservations:
            ids = of_gang.get((each["namespace"], each["gang"]), [])
            for holder in (*ids, self._id_of_pod(each["pod"] or each["gang"].removeprefix(LONE))):
                if holder in rows:
                    rows[holder] = replace(rows[holder], reserved=True)
        return sorted(rows.values(), key=lambda row: (row.since or 0, row.id))

    def _make_rows(self, subject: Subject, found: Namesakes) -> None:
        members, rows, gangs = found.members_by_job(), list[Row](), dict[str, str]()
        for record in sorted(found.records.values(), key=lambda each: (not each.ended, each.submitted), reverse=True):
            live = [each for each in members.get(record.uid, ()) if not each.ending and each.uid in self._details]
            if not (live or self._shows_all):
                continue
            row = row_of(subject, record, live, self._details)
            if rows:
                row = replace(row, id=f"{row.id}/{row.uid}")
            if job := self._jobs.get(record.uid):
                row = replace(row, gang=row.gang or jobs.gang_name(job), limit=row.limit or timing.of_job(job).limit)
                row = replace(row, aliases=f"{row.aliases} {job.metadata.controller.name}")
            if not record.ended:
                gangs |= dict.fromkeys({row.gang, *(self._details[each.uid].gang for each in live)} - {""}, row.id)
            rows.append(row)
        self._rows[subject] = rows
        if gangs:
            self._gangs_of[subject] = gangs

    def _add_gangs(self, rows: dict[str, Row]) -> dict[tuple[str, str], list[str]]:
        """Adds what the Gang records say. Returns the IDs of each gang's rows, by its namespace and name."""
        of_gang: dict[tuple[str, str], list[str]] = {}
        for subject, gangs in self._gangs_of.items():
            for name, row_id in gangs.items():
                of_gang.setdefault((subject.namespace, name), []).append(row_id)
        for gang in gangs_in(self.gangs):
            if gang["name"].startswith(LONE):
                if (row := rows.get(self._id_of_pod(gang["name"].removeprefix(LONE)))) and row.waits:
                    rows[row.id] = replace(row, phase="Preempting")
            elif gang["phase"] != "Finished":
                key = gang["namespace"], gang["name"]
                for row_id in of_gang.get(key) or of_gang.setdefault(key, self._rows_by_title(rows, gang)):
                    rows[row_id] = with_gang(rows[row_id], gang)
        return of_gang

    def _rows_by_title(self, rows: dict[str, Row], gang: Json) -> list[str]:
        """Finds or makes the row of a gang that has no pods in sight. A Gang record outlives its job for a moment."""
        kind, _, name = (gang.get("job") or f"gang/{gang['name']}").partition("/")
        subject = Subject(gang["namespace"], kind, name)
        if row := rows.get(str(subject)):
            return [] if row.ended else [row.id]
        if kind in self._watched_kinds:
            return []
        rows[str(subject)] = row_of_gang(subject, gang)
        return [str(subject)]

    def _add_refusals(self, rows: dict[str, Row]) -> None:
        """Says why a job has no pods, from the Events of its controller."""
        for event in sorted(self._refusals.everything(), key=lambda each: each.at):
            about, meta = event.involved_object, event.metadata
            titles = [f"{about.kind.lower()}/{about.name}"]
            if about.kind == "ReplicaSet":
                titles.append(f"deployment/{about.name.rpartition('-')[0]}")
            for row in filter(None, (rows.get(f"{meta.namespace}/{title}") for title in titles)):
                has_no_pods = row.phase in ("Queued", "Refused") and not self._has_pods(row)
                if has_no_pods and event.at + 1 >= (row.since or 0):
                    rows[row.id] = with_refusal(row, event.message.removeprefix("Error creating: "))

    def _has_pods(self, row: Row) -> bool:
        found = self._tracker.jobs.get(Subject(row.namespace, row.kind, row.name))
        return bool(found and any(not each.ending for each in found.members.values()))

    def _id_of_pod(self, uid: str) -> str:
        return str(self._tracker.subject_of(uid) or "")

    def _put_pod(self, pod: k8s.Pod) -> None:
        uid = pod.metadata.uid
        self._tracker.put_pod(pod, time.time())
        if subject := self._tracker.subject_of(uid):
            before = self._details.pop(uid, None)
            if not pod.has_ended:
                self._details[uid] = detail_of(pod)
            if self._details.get(uid) != before:
                self._outdated.add(subject)
            self._changed()

    def _drop_pod(self, uid: str, last: k8s.Pod | None) -> None:
        if last:
            self._put_pod(last)
        self._details.pop(uid, None)
        self._drop(uid)

    def _put_job(self, job: k8s.Job) -> None:
        self._jobs.pop(job.metadata.uid, None)
        if workload := sightings.of_job(job):
            if not workload.ending:
                self._jobs[workload.uid] = job
            self._tracker.put_workload(workload)
            self._changed()

    def _drop_job(self, uid: str, _: object) -> None:
        self._jobs.pop(uid, None)
        self._drop(uid)

    def _drop(self, uid: str) -> None:
        if self._tracker.subject_of(uid):
            self._tracker.drop(uid, time.time())
            self._changed()

    def _put_page(self, page: Page) -> None:
        meta, records = page.metadata, set(page.records())
        _, before = self._pages.get(meta.uid, ("", set[JobRecord]()))
        self._pages[meta.uid] = meta.namespace, records
        self._tracker.adopt(meta.namespace, records - before)
        self._changed()

    def _drop_page(self, uid: str, _: object) -> None:
        namespace, records = self._pages.pop(uid, ("", set[JobRecord]()))
        self._tracker.disown(namespace, records)
        self._changed()
