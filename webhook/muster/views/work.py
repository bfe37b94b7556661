"""One row for each job, made from its record, its live pods and its Gang records."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from muster import names
from muster.core.values.causes import Code
from muster.core.values.dates import rfc3339
from muster.core.values.timing import Run
from muster.dialects import spark, timing
from muster.dialects.pods import assigned_gang, stored_cause, stored_message
from muster.kube import objects as k8s
from muster.kube.client import Json
from muster.reconciler.history.progress import last_interruption
from muster.reconciler.history.record import JobRecord, Moment, State, Subject
from muster.reconciler.history.sightings import SUSPENDED, Member, size_of_pods
from muster.text import counted
from muster.views import times

_BEFORE_RUNNING = ("Queued", "Preempting", "Reserving")
_ON_THE_WAY = ("", "ContainerCreating", "PodInitializing")
_EVICTION_TAKES = 60.0  # At most, from the order to stop a job to the deletion of its pods.
_NO_REASON_YET = "muster has given no reason yet"


class Detail(NamedTuple):
    """What a row shows of a live pod, beyond what its job's record is made from."""

    gang: str
    aliases: str
    phase: str = "Running"
    message: str = ""
    code: str = ""
    limit: float | None = None
    rank: int = 0  # A row gives the reason of its waiting pod with the lowest rank.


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


def detail_of(pod: k8s.Pod) -> Detail:
    meta = pod.metadata
    gang, aliases = assigned_gang(meta), f"{meta.name} {meta.controller.name} {spark.app_name(meta)}"
    if pod.is_gated_by(names.GATE):
        message, code = stored_message(pod), stored_cause(pod).code
        phase = "On hold" if code == Code.ON_HOLD else "Queued"
        return Detail(gang, aliases, phase, message or _NO_REASON_YET, code, timing.of_pod(pod).limit, int(not message))
    if pod.spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates)
        message = f"it waits behind another controller's scheduling gate: {gates}"
        return Detail(gang, aliases, "Queued", message, Code.OTHER_GATE, rank=2)
    if not pod.spec.node_name:
        message = pod.unschedulable or "admitted; waiting for kube-scheduler to bind it"
        return Detail(gang, aliases, "Starting", message, rank=3 if pod.unschedulable else 4)
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if (waiting := status.state.waiting) and waiting.reason not in _ON_THE_WAY:
            cause = ": ".join(filter(None, (waiting.reason, waiting.message)))
            return Detail(gang, aliases, "Starting", f"container {status.name} cannot start: {cause}", rank=2)
    return Detail(gang, aliases, "Starting", "it has a node, and its containers are being created", rank=5)


def row_of(subject: Subject, record: JobRecord, live: list[Member], details: dict[str, Detail]) -> Row:
    """Returns the row of a job. `live` has its pods that have not ended, and `details` has them by UID."""
    row = Row(
        str(subject),
        *subject,
        job="" if subject.kind in ("pod", "gang") else record.title,
        **{name: getattr(record, name) for name in _FROM_THE_RECORD},
    )
    if record.ended:
        return replace(row, phase="Ended", message=record.reason)
    if not live:
        return _without_pods(row, record)
    running = [each for each in live if each.started]
    waiting = [each for each in live if not (each.started or each.leaving)]
    row = replace(
        row,
        gang=details[live[0].uid].gang,
        aliases=" ".join([details[each.uid].aliases for each in live]),
        waiting=len(waiting),
        running=len(running),
    )
    if waiting:
        row = _with_waiting(row, waiting, details)
    if running:
        row = _with_running(row, running)
    return _with_stopping(row, record, running or live)


_FROM_THE_RECORD = (
    *("uid", "queue", "user", "state", "reason", "pods", "size", "preemptions", "story"),
    *("submitted", "started", "ended", "ran", "running_since"),
)


def _without_pods(row: Row, record: JobRecord) -> Row:
    if record.state is State.RUNNING:  # The viewer may not read its pods.
        return replace(row, running=record.pods, uses=record.size)
    no_pods = "its pods have ended, and its controller has yet to make more or to end it"
    message = record.reason or (no_pods if record.started else "its controller has not made its pods yet")
    return replace(
        row,
        phase="Suspended" if record.reason == SUSPENDED else "Queued",
        waiting=record.pods,
        asks=record.size,
        message=message,
        reason=message,
        since=record.ran_until or record.submitted,
    )


def _with_waiting(row: Row, waiting: list[Member], details: dict[str, Detail]) -> Row:
    first = details[min(waiting, key=lambda each: (details[each.uid].rank, each.submitted)).uid]
    return replace(
        row,
        gang=first.gang,
        phase=first.phase,
        asks=size_of_pods(waiting),
        message=first.message,
        reason=first.message,
        code=first.code,
        since=min(each.submitted for each in waiting),
        limit=first.limit,
    )


def _with_running(row: Row, running: list[Member]) -> Row:
    runs = [each.run or Run(each.submitted) for each in running]
    return replace(
        row,
        uses=size_of_pods(running),
        limit_ends=_last_end([(run.started, run.limit) for run in runs]),
        estimate_ends=_last_end([(run.started, run.estimate) for run in runs]),
        stops_at=min((each.stops_at for each in running if each.stops_at), default=None),
    )


def _with_stopping(row: Row, record: JobRecord, members: list[Member]) -> Row:
    """Says so if the job, or a part of it, is in its grace period or has been given notice."""
    stopping = [each for each in members if each.leaving or each.stops_at]
    is_ending = record.state is State.RUNNING and bool(record.reason)
    when = f" at {rfc3339(row.stops_at)}" if row.stops_at else ""
    if not is_ending and len(stopping) < len(members):
        if stopping and not row.waits:
            return replace(row, reason=f"it is losing {counted(len(stopping), 'pod')}{when}")
        return row
    own = next((each.leaving for each in stopping if each.leaving), None)
    why = record.reason
    if own and not why:
        why = (last_interruption(record, since=own.at - _EVICTION_TAKES) if own.at else "") or own.reason
    message = f"it is being stopped{when}: {why}" if why else f"it is being stopped{when}"
    return replace(row, phase="Stopping", message=message, reason=message, code="")


def row_of_gang(subject: Subject, gang: Json) -> Row:
    """Returns the row of a gang of which the viewer sees nothing but its Gang record."""
    started, limit, created = _seconds(gang.get("started")), gang.get("timeLimitSeconds"), gang["created"].timestamp()
    state = State.RUNNING if gang["running"] else State.WAITING
    record = JobRecord("", subject.kind, subject.name, created, state, queue=gang["queue"], user=gang["user"])
    record = replace(record, pods=gang["minimum"], started=started, running_since=started)
    row = replace(row_of(subject, record, [], {}), running=gang["running"])
    return replace(row, limit_ends=started + limit if started and limit else None)


def with_gang(row: Row, gang: Json) -> Row:
    """Adds one of the job's Gang records. Of several, the first that has a reason gives it."""
    row = replace(row, minimum=row.minimum + gang["minimum"], held=row.held + gang["held"])
    code, phase = gang.get("cause", {}).get("code", ""), row.phase
    if row.phase == "Stopping" or row.minimum > gang["minimum"]:
        return row
    if gang.get("evicting"):
        return replace(row, phase="Stopping", message=gang["message"], reason=gang["message"])
    if gang["phase"] in _BEFORE_RUNNING:
        phase = "On hold" if code == Code.ON_HOLD else gang["phase"]
        row = replace(row, waiting=row.waiting or gang["minimum"], since=row.since or gang["created"].timestamp())
    elif gang.get("repairDeadline"):
        phase = "Repairing"
    return replace(
        row,
        gang=gang["name"],
        phase=phase,
        message=gang["message"] or row.message,
        reason=gang["message"] or row.reason,
        code=code or row.code,
        expected_start=_seconds(gang.get("expectedStart")),
        expected_from=gang.get("expectedFrom", ""),
    )


def with_refusal(row: Row, refusal: str) -> Row:
    message = f"its pods are refused: {refusal}"
    return replace(row, phase="Refused", message=message, reason=message, code=Code.PODS_REFUSED)


def as_json(row: Row) -> Json:
    fields: Json = msgspec.to_builtins(row)
    del fields["aliases"]
    return fields


def _last_end(runs: list[tuple[float, float | None]]) -> float | None:
    """Takes each run's start and length. Returns when the last one ends, or None if a length is unknown."""
    ends = [start + length for start, length in runs if length]
    return max(ends) if len(ends) == len(runs) else None


def _seconds(time: str | None) -> float | None:
    return times.parse(time) if time else None
