"""Judges a workload against the queue file, once, for all the pods that it will make."""

from contextlib import suppress

from muster import names
from muster.admission import terms
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.admission.workload_objects import Workload, submitter_of
from muster.core.quota.acceptance import Accepted, LimitTooLong, Terms, TimeLimit
from muster.core.quota.placement import Unplaced
from muster.core.values.model import GangSpec
from muster.dialects import timing
from muster.dialects.orders import orders_of
from muster.dialects.pods import read_marks
from muster.dialects.templates import Defaults, predicted_shape
from muster.kube import objects as k8s

REFUSED = "its pods will be refused: "


def accept(
    context: Context,
    request: Request,
    workload: Workload,
    meta: k8s.Metadata,
    verdict: Verdict,
    gang: tuple[str, GangSpec] | None = None,
    earlier: Accepted | None = None,
) -> dict[str, str]:
    """Returns the stamp by which the workload's pods will be accepted. Raises the cause if they cannot be."""
    who, limit, spec = submitter_of(meta), _bounded_limit(workload), workload.pod.spec
    placed = context.place(meta, who, earlier)
    context.check(request.namespace, placed.queue, who, Terms(limit), earlier)
    if gang:
        asked = terms.of_gang(*gang, limit)
    else:
        marks = read_marks(meta)
        one = predicted_shape(spec, meta.labels, Defaults(request.namespace)).request if marks.spec else {}
        asked = terms.of_pod(meta, marks, one, limit)
    verdict.warnings += context.check(request.namespace, placed.queue, who, asked, earlier)
    verdict.warnings += filter(None, [placed.warning])
    if not (limit or timing.is_service(spec)):
        deadlines = workload.maker.spec.active_deadline_seconds, spec.active_deadline_seconds
        verdict.warnings += terms.queue_max_warnings(context.directory, placed.queue, *deadlines)
    return {} if workload.spec.job_template else {names.ACCEPTED_QUEUE: placed.queue}  # Each Job is judged anew.


def accept_or_warn(
    context: Context,
    request: Request,
    workload: Workload,
    meta: k8s.Metadata,
    verdict: Verdict,
    earlier: Accepted | None = None,
) -> dict[str, str]:
    """A workload may be applied before its queue, so most causes only get a warning. Its pods are judged one by one."""
    workload.limit()  # A malformed one is refused.
    try:
        return accept(context, request, workload, meta, verdict, earlier=earlier)
    except LimitTooLong:
        raise
    except ValueError as error:
        verdict.warnings.append(f"{REFUSED}{error}")
        return {}


def check_new_limit(
    context: Context,
    request: Request,
    workload: Workload,
    meta: k8s.Metadata,
    earlier: Accepted | None,
    verdict: Verdict,
) -> None:
    with suppress(Unplaced):  # Its pods are refused for that.
        queue = orders_of(workload.metadata).queue or context.place(meta, submitter_of(meta), earlier).queue
        context.directory.check(request.namespace, queue, Terms(_bounded_limit(workload)))
    if request.kind.kind == "Job" and not request.read(k8s.Job).spec.suspend:
        verdict.warnings.append("the new time limit applies to pods that still wait; a run keeps the one it began with")


def _bounded_limit(workload: Workload) -> TimeLimit | None:
    """Returns the limit that its queue's max applies to. A service may declare any."""
    limit = workload.limit()
    return None if timing.is_service(workload.pod.spec) else limit
