"""One row for each gang, Job or other workload, made from its pods, its Job and its Gang record."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from muster import names
from muster.core.values.causes import Code
from muster.core.values.resources import Resources, show_roughly, total
from muster.core.values.timing import Run
from muster.dialects import jobs, spark, timing
from muster.dialects.pods import assigned_gang, stored_cause, stored_message, submitted
from muster.dialects.workload_gangs import deployment_of
from muster.dialects.workloads.stamp import job_stamp
from muster.kube import objects as k8s
from muster.kube.client import Json
from muster.kube.shapes import request_of
from muster.reconciler.history.record import Moment, State, Subject
from muster.views import times
from muster.views.titles import title_of

_BEFORE_RUNNING = ("Queued", "Preempting", "Reserving")


class Member(NamedTuple):
    """The little that a row needs to know of a pod."""

    subject: Subject
    gang: str
    queue: str
    user: str
    aliases: str
    submitted: float
    request: Resources
    gated: bool
    bound: bool
    message: str
    code: str
    limit: float | None
    run: Run | None
    job: str


class Row(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """One job. Times are in seconds since the epoch."""

    id: str  # NAMESPACE/KIND/NAME. An earlier job with the same name has /UID after that.
    namespace: str
    kind: str
    name: str
    gang: str = ""
    queue: str = ""
    user: str = ""
    # Queued, On hold, Suspended, Refused, Preempting, Reserving, Starting, Running, Repairing, Stopping or Ended.
    phase: str = "Running"
    waiting: int = 0  # Counts pods, including those that a suspended Job will make.
    running: int = 0
    minimum: int = 0
    held: int = 0
    asks: str = ""
    uses: str = ""
    message: str = ""
    code: str = ""
    since: float | None = None  # When it began to wait.
    reserved: bool = False
    expected_start: float | None = None
    expected_from: str = ""
    limit: float | None = None  # The time limit that waiting work declares.
    started: float | None = None
    limit_ends: float | None = None
    estimate_ends: float | None = None
    job: str = ""  # What its user submitted, as KIND/NAME. A gang or pod that was submitted by itself has none.
    aliases: str = ""  # The names of its pods and their owners, for a search.
    uid: str = ""  # Stays the same from the job's submission to its end.
    state: State = State.RUNNING  # A job with any running pod is Running, even if others wait.
    reason: str = ""  # Why it waits, is being stopped or has ended.
    pods: int = 0  # How many it has at once.
    size: str = ""  # What those pods ask for together.
    submitted: float | None = None
    ended: float | None = None
    ran: float = 0  # The seconds that it has run, before `running_since`.
    running_since: float | None = None
    preemptions: int = 0
    stops_at: float | None = None  # When muster will stop it, once it has been given notice.
    story: tuple[Moment, ...] = ()

    @property
    def waits(self) -> bool:
        return self.phase not in ("Running", "Stopping", "Ended")

    def run_time(self, now: float) -> float:
        """Returns for how many seconds the job has had a running pod."""
        return self.ran + (max(now - self.running_since, 0) if self.running_since else 0)

    def wait_time(self, now: float) -> float:
        """Returns the rest of the time since its submission, which includes waits after a preemption."""
        return max((self.ended or now) - (self.submitted or now) - self.run_time(now), 0)


def member_of(pod: k8s.Pod) -> Member | None:
    """Returns None for a pod that muster does not manage, and for one that has ended or is being deleted."""
    meta, annotations, gated = pod.metadata, pod.metadata.annotations, pod.is_gated_by(names.GATE)
    is_managed = (gated or names.ASSIGNED_QUEUE in annotations) and meta.namespace != names.PLACEHOLDER_NAMESPACE
    if not is_managed or pod.has_ended or meta.deletion_timestamp:
        return None
    return Member(
        subject_of(meta),
        assigned_gang(meta),
        annotations.get(names.ASSIGNED_QUEUE, ""),
        annotations.get(names.USER, ""),
        f"{meta.name} {meta.controller.name} {spark.app_name(meta)}",
        submitted(meta),
        request_of(pod.spec),
        gated,
        bool(pod.spec.node_name),
        stored_message(pod) if gated else pod.unschedulable,
        stored_cause(pod).code if gated else "",
        timing.of_pod(pod).limit if gated else None,
        timing.run_of(pod),
        title_of(meta),
    )


def subject_of(meta: k8s.Metadata) -> Subject:
    owner = meta.controller
    if (gang := assigned_gang(meta)) and not (owner.kind == "Job" and names.JOB_GANG in meta.annotations):
        return Subject(meta.namespace, "gang", gang)
    if stamp := job_stamp(meta):
        return Subject(meta.namespace, stamp.kind, stamp.name)
    if deployment := deployment_of(meta):
        return Subject(meta.namespace, "deployment", deployment)
    return Subject(meta.namespace, owner.kind.lower() or "pod", owner.name or meta.name)


def row_of_pods(subject: Subject, members: Collection[Member]) -> Row:
    waiting, running = [each for each in members if not each.bound], [each for each in members if each.bound]
    first = min(waiting or running, key=lambda each: (not each.gated, not each.message, each.submitted))
    row = Row(str(subject), *subject, first.gang, first.queue, first.user, waiting=len(waiting), running=len(running))
    row = replace(row, job=first.job, aliases=" ".join(each.aliases for each in members))
    if running:
        runs = [each.run or Run(each.submitted) for each in running]
        row = replace(
            row,
            uses=_amounts(total(each.request for each in running)),
            started=min(run.started for run in runs),
            limit_ends=_last_end([(run.started, run.limit) for run in runs]),
            estimate_ends=_last_end([(run.started, run.estimate) for run in runs]),
        )
    if not waiting:
        return row
    phase, message = "Starting", "admitted; waiting for kube-scheduler to bind it"
    if first.gated:
        phase, message = "On hold" if first.code == Code.ON_HOLD else "Queued", "muster has given no reason yet"
    return replace(
        row,
        phase=phase,
        asks=_amounts(total(each.request for each in waiting)),
        message=first.message or message,
        code=first.code,
        since=min(each.submitted for each in waiting),
        limit=first.limit,
    )


def row_without_pods(gang: Json, job: k8s.Job | None) -> Row:
    """Returns the row of a Job that waits suspended, or of a gang whose pods the viewer may not read."""
    subject = Subject(gang["namespace"], *(("job", job.metadata.name) if job else ("gang", gang["name"])))
    started, limit = _seconds(gang.get("started")), gang.get("timeLimitSeconds")
    waiting = gang["waiting"] or (gang["minimum"] if gang["phase"] in _BEFORE_RUNNING else 0)
    row = Row(str(subject), *subject, gang["name"], gang["queue"], gang["user"], "Queued" if waiting else "Running")
    row = replace(row, waiting=waiting, running=gang["running"], since=gang["created"].timestamp())
    row = replace(row, started=started, limit_ends=started + limit if started and limit else None)
    if not job:
        return row
    suspended = job.status.condition("Suspended")
    suspended_at = _seconds(suspended.last_transition_time) if suspended.status == "True" else None
    request = request_of(job.spec.template.spec)
    return replace(
        row,
        asks=_amounts({name: amount * jobs.size(job) for name, amount in request.items()}),
        since=suspended_at or job.metadata.created,
        limit=timing.of_job(job).limit,
        aliases=job.metadata.controller.name,
    )


def with_record(row: Row, gang: Json) -> Row:
    code, phase = gang.get("cause", {}).get("code", ""), row.phase
    if gang["phase"] in _BEFORE_RUNNING:
        phase = "On hold" if code == Code.ON_HOLD else gang["phase"]
    elif gang.get("evicting") or gang.get("repairDeadline"):
        phase = "Evicting" if gang.get("evicting") else "Repairing"
    return replace(
        row,
        phase=phase,
        job=gang.get("job") or row.job,
        minimum=gang["minimum"],
        held=gang["held"],
        message=gang["message"] or row.message,
        code=code or row.code,
        expected_start=_seconds(gang.get("expectedStart")),
        expected_from=gang.get("expectedFrom", ""),
    )


def as_json(row: Row) -> Json:
    fields: Json = msgspec.to_builtins(row)
    del fields["aliases"]
    return fields


def _amounts(amounts: dict[str, int]) -> str:
    return ", ".join(f"{show_roughly(name, n)} {name}" for name, n in sorted(amounts.items()) if name != "pods")


def _last_end(runs: list[tuple[float, float | None]]) -> float | None:
    """Takes each run's start and length. Returns when the last one ends, or None if a length is unknown."""
    ends = [start + length for start, length in runs if length]
    return max(ends) if len(ends) == len(runs) else None


def _seconds(time: str | None) -> float | None:
    return times.parse(time) if time else None
