"""Keeps the rows of work up to date. A change to a pod costs its own row, and not a pass over all pods."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from muster.core.values.model import LONE
from muster.dialects import jobs
from muster.kube import objects as k8s
from muster.kube.client import Api, Json, path
from muster.kube.watch import Mirror, Watch
from muster.reconciler.history.record import Subject
from muster.views.records import Changed, gang_records, gangs_in
from muster.views.rights import unless_forbidden
from muster.views.work import Member, Row, member_of, row_of_pods, row_without_pods, with_record

_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


class WorkWatch:
    def __init__(self, api: Api, namespace: str, changed: Changed, *, running: bool) -> None:
        """With `running` false, pods that have a node are not listed at all."""
        self.gangs = gang_records(api, namespace, changed)
        self.watches: list[Watch[Any]] = []
        self.hidden: dict[str, str] = {}  # What the viewer may not read, and the role that would show it.
        only = _NOT_ENDED if running else f"{_NOT_ENDED},spec.nodeName="
        self._pods = Watch(api, path("pods", namespace), k8s.Pod, self._put, self._drop, only=only)
        self._jobs = Mirror(api, path("jobs", namespace), k8s.Job, changed)
        self._changed = changed
        self._subjects: dict[str, Subject] = {}  # By the pod's UID.
        self._members: dict[Subject, dict[str, Member]] = {}
        self._rows: dict[Subject, Row] = {}

    async def read(self) -> None:
        """Lists gangs, pods and Jobs. If the viewer may not read pods or Jobs, `hidden` says so."""
        await self.gangs.list()
        self.watches.append(self.gangs)
        watches: dict[str, Watch[Any]] = {"pods": self._pods, "jobs": self._jobs}
        for name, watch in watches.items():
            with unless_forbidden(self.hidden, name):
                await watch.list()
                self.watches.append(watch)

    def rows(self, reservations: Iterable[Json] = ()) -> list[Row]:
        """Returns a row for each piece of work, with the one that has waited longest first."""
        for subject in self._members.keys() - self._rows.keys():
            self._rows[subject] = row_of_pods(subject, self._members[subject].values())
        rows = {row.id: row for row in self._rows.values()}
        of_gang = {(row.namespace, row.gang): row.id for row in rows.values() if row.gang}
        job_of = {(job.metadata.namespace, jobs.gang_name(job)): job for job in self._jobs.everything()}
        for gang in gangs_in(self.gangs):
            key = gang["namespace"], gang["name"]
            if gang["name"].startswith(LONE):
                if (row := rows.get(self._id_of(gang["name"].removeprefix(LONE)))) and row.waits:
                    rows[row.id] = replace(row, phase="Preempting")
            elif gang["phase"] != "Finished":
                row = rows[of_gang[key]] if key in of_gang else row_without_pods(gang, job_of.get(key))
                rows[row.id], of_gang[key] = with_record(row, gang), row.id
        for each in reservations:
            holder = self._id_of(each["pod"]) if each["pod"] else of_gang.get((each["namespace"], each["gang"]), "")
            if row := rows.get(holder or self._id_of(each["gang"].removeprefix(LONE))):
                rows[row.id] = replace(row, reserved=True)
        return sorted(rows.values(), key=lambda row: (row.since or 0, row.id))

    def _id_of(self, uid: str) -> str:
        return str(self._subjects.get(uid, ""))

    def _put(self, pod: k8s.Pod) -> None:
        self._drop(uid := pod.metadata.uid)
        if member := member_of(pod):
            self._subjects[uid] = member.subject
            self._members.setdefault(member.subject, {})[uid] = member
            self._touch(member.subject)

    def _drop(self, uid: str, _: k8s.Pod | None = None) -> None:
        if subject := self._subjects.pop(uid, None):
            del self._members[subject][uid]
            if not self._members[subject]:
                del self._members[subject]
            self._touch(subject)

    def _touch(self, subject: Subject) -> None:
        self._rows.pop(subject, None)
        self._changed()
