"""Judges a workload against the queue file, once, for all the pods that it will make."""

from contextlib import suppress
from dataclasses import dataclass

from muster import names
from muster.admission import terms
from muster.admission.context import Context
from muster.admission.review import Request, Verdict
from muster.admission.workload_objects import Workload, submitter_of
from muster.core.quota.acceptance import Accepted, LimitTooLong, Terms, TimeLimit
from muster.core.quota.placement import Unplaced
from muster.core.values.model import GangSpec
from muster.dialects import gpu_fractions, timing
from muster.dialects.orders import orders_of
from muster.dialects.pods import read_marks
from muster.dialects.templates import Defaults, predicted_shape
from muster.kube import objects as k8s

REFUSED = "its pods will be refused: "


@dataclass(frozen=True)
class WorkloadReview:
    """One review of a workload. In its methods, `meta` is the pod template's metadata with muster's stamps."""

    context: Context
    request: Request
    workload: Workload
    verdict: Verdict

    def accept(self, meta: k8s.Metadata, gang: tuple[str, GangSpec] | None, earlier: Accepted | None) -> dict[str, str]:
        """Returns the stamp by which the workload's pods will be accepted. Raises the cause if they cannot be."""
        context, namespace, workload = self.context, self.request.namespace, self.workload
        submitter, limit, spec = submitter_of(meta), self._bounded_limit(), workload.pod.spec
        gpu_fractions.check(workload.pod, context.settings.replaced_schedulers)
        placed = context.place(meta, submitter, earlier)
        context.check(namespace, placed.queue, submitter, Terms(limit), earlier)
        if gang:
            asked = terms.of_gang(*gang, limit)
        else:
            marks = read_marks(meta)
            one = predicted_shape(spec, meta.labels, Defaults(namespace)).request if marks.spec else {}
            asked = terms.of_pod(meta, marks, one, limit)
        self.verdict.warnings += context.check(namespace, placed.queue, submitter, asked, earlier)
        if placed.warning:
            self.verdict.warnings.append(placed.warning)
        self.verdict.warnings += terms.opportunistic_queue_warnings(
            context.directory, placed.queue, *workload.written()
        )
        self.verdict.warnings += terms.notice_warnings(context.directory, placed.queue, *workload.written())
        if not (limit or timing.is_service(spec)):
            deadlines = workload.maker.spec.active_deadline_seconds, spec.active_deadline_seconds
            self.verdict.warnings += terms.queue_max_warnings(context.directory, placed.queue, *deadlines)
        return {} if workload.spec.job_template else {names.ACCEPTED_QUEUE: placed.queue}  # Each Job is judged anew.

    def accept_or_warn(self, meta: k8s.Metadata, earlier: Accepted | None) -> dict[str, str]:
        """Like `accept`, but most causes only give a warning, since a workload may be applied before its queue."""
        self.workload.limit()  # This raises for a malformed limit, which is always refused.
        try:
            return self.accept(meta, None, earlier)
        except LimitTooLong:
            raise
        except ValueError as error:
            self.verdict.warnings.append(f"{REFUSED}{error}")
            return {}

    def check_new_limit(self, meta: k8s.Metadata, earlier: Accepted | None) -> None:
        with suppress(Unplaced):  # The pods will be refused for having no queue.
            moved_to = orders_of(self.workload.metadata).queue
            queue = moved_to or self.context.place(meta, submitter_of(meta), earlier).queue
            self.context.directory.check(self.request.namespace, queue, Terms(self._bounded_limit()))
        self.warn_of_running_pods("time limit")

    def warn_of_running_pods(self, what: str) -> None:
        """Warns that an edit does not reach the pods that run. A Deployment or a StatefulSet replaces its pods."""
        kind = self.request.kind.kind
        if kind == "Job" and not self.request.read(k8s.Job).spec.suspend:
            warning = f"the new {what} applies to pods that still wait; a run keeps the one it began with"
            self.verdict.warnings.append(warning)
        elif kind in ("ReplicaSet", "ReplicationController") or self.workload.spec.update_strategy.type == "OnDelete":
            self.verdict.warnings.append(f"the new {what} applies only to pods that are made from now on")

    def _bounded_limit(self) -> TimeLimit | None:
        """Returns the limit that the queue's max applies to. A service may declare any."""
        limit = self.workload.limit()
        return None if timing.is_service(self.workload.pod.spec) else limit
