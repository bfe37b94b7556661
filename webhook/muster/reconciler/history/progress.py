"""Brings one job's record up to date with its pods and its object."""

from msgspec.structs import replace

from muster.core.values.dates import rfc3339
from muster.core.values.timing import show_duration
from muster.reconciler.history.record import JobRecord, State, clipped
from muster.reconciler.history.sightings import Ending, Member, Workload, size_of_pods

INTERRUPTIONS = ("Preempted", "Evicted")
VANISHED = Ending(State.DELETED, "it was deleted while muster was not running, so how it ended is unknown")
_SERVICES = ("deployment", "statefulset", "replicaset")
_WORST_FIRST = (State.TIMED_OUT, State.FAILED, State.DELETED, State.SUCCEEDED)


def advance(
    record: JobRecord, members: list[Member], workload: Workload | None, ending: Ending | None, now: float
) -> JobRecord:
    """Returns the record as it is now. `ending` says how the job ends, once that is known."""
    live = [each for each in members if not each.ending]
    if ending and ending.state in (State.SUCCEEDED, State.FAILED):  # A RayJob's cluster can outlive the job.
        live = [each for each in live if each.leaving]
    running = [each for each in live if each.started]
    record = _with_size(record, live or members, workload)
    record = _with_notices(record, running, now)
    failures = [each.ending for each in members if each.ending and each.ending.state in _WORST_FIRST[:2]]
    if failures:
        record = replace(record, failure=clipped(max(failures, key=lambda each: each.at or 0).reason))
    record = _with_run_time(record, members, now, is_running=bool(running))
    if ending and not running:
        return _ended(record, members, ending, now)
    reason = ending.reason if ending else workload.idle if workload and not live else ""
    return replace(record, state=State.RUNNING if running else State.WAITING, reason=clipped(reason), ended=None)


def ending_of_pods(members: list[Member], record: JobRecord) -> Ending | None:
    """Returns how a job that is nothing but its pods has ended, or None while one of them is left."""
    if not all(each.ending for each in members):
        return None
    endings = [each.ending for each in members if each.ending and not each.is_executor]
    if record.failure and not endings:
        return Ending(State.FAILED, record.failure)
    return min(endings, key=_precedence, default=VANISHED)._replace(at=None)


def _precedence(ending: Ending) -> tuple[int, float]:
    """The first failure says why a job failed, and the last deletion says why it was deleted."""
    at = ending.at or 0
    return _WORST_FIRST.index(ending.state), -at if ending.state is State.DELETED else at


def last_interruption(record: JobRecord, since: float = 0) -> str:
    """Returns why muster last took pods from the job, unless that was before `since` or the job has started again."""
    for moment in reversed(record.moments):
        if moment.what in (*INTERRUPTIONS, "Started"):
            return "" if moment.what == "Started" or moment.at < since else moment.text
    return ""


def _with_size(record: JobRecord, members: list[Member], workload: Workload | None) -> JobRecord:
    """The size is the object's own, or that of a service's present pods, or else that of the most pods at once."""
    staying = [each for each in members if not (each.leaving or each.ending)]
    if workload and workload.pods:
        record = replace(record, pods=workload.pods, size=clipped(workload.size))
    elif record.kind in _SERVICES and staying and not (workload and workload.ending):
        record = replace(record, pods=len(staying), size=clipped(size_of_pods(staying)))
    elif len(members) > record.pods:
        record = replace(record, pods=len(members), size=clipped(size_of_pods(members)))
    queue, user = (workload.queue, workload.user) if workload else ("", "")
    if members:
        newest = members[-1]  # A waiting pod does not show that its job has been moved.
        queue, user = newest.queue if newest.started or not queue else queue, user or newest.user
    return replace(record, queue=clipped(queue) or record.queue, user=record.user or clipped(user))


def _with_notices(record: JobRecord, running: list[Member], now: float) -> JobRecord:
    if stops_at := min((each.stops_at for each in running if each.stops_at), default=None):
        text = f"given notice that it will be stopped at {rfc3339(stops_at)}"
        if all(each.text != text for each in record.moments):
            record = record.with_moment(now, "Notice", text)
    limit = max((each.run.limit for each in running if each.run and each.run.limit), default=None)
    if limit and record.limit and limit > record.limit:
        record = record.with_moment(now, "Extended", f"its time limit was extended to {show_duration(limit)}")
    return replace(record, limit=limit) if limit else record


def _with_run_time(record: JobRecord, members: list[Member], now: float, *, is_running: bool) -> JobRecord:
    """Adds the time in which a pod has run since the last count. Its pods may have come and gone between two calls."""
    spans = sorted((each.started, (each.ending and each.ending.at) or now) for each in members if each.started)
    ran, until, since = record.ran, record.ran_until, record.running_since
    if not (spans or since):
        return record
    end = since or until
    for start, stop in spans:
        stop = max(stop, start)  # Kubernetes rounds the end down to a second.
        if stop <= until:
            continue
        if since and start > end:  # No pod ran in between.
            ran, until, since = ran + end - since, end, None
        since, end = since or max(start, until), max(end, stop)
    if since and not is_running:
        end = end if spans else now
        ran, until, since = ran + end - since, end, None
    if since and last_interruption(record) and since > record.moments[-1].at:
        record = record.with_moment(since, "Started", "started again")
    started = record.started or (spans[0][0] if spans else None)
    return replace(record, started=started, ran=ran, ran_until=until, running_since=since)


def _ended(record: JobRecord, members: list[Member], ending: Ending, now: float) -> JobRecord:
    state, reason = ending.state, ending.reason
    if state is State.FAILED and record.failure and record.failure != clipped(reason):
        reason = f"{record.failure} ({reason})"
    last_pod = max((each.ending.at or 0 for each in members if each.ending), default=0)
    at = max(ending.at or last_pod or now, record.started or record.submitted)
    return replace(record, state=state, reason=clipped(reason), ended=at)
