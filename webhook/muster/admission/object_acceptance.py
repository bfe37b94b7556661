"""Judges an operator's object against the queue file, once, for all the pods that it will make."""

from contextlib import suppress
from dataclasses import dataclass

from muster import names
from muster.admission import terms
from muster.admission.context import Context
from muster.admission.review import Caller, Verdict
from muster.admission.workload_acceptance import REFUSED
from muster.catalog import priority
from muster.core.quota.acceptance import LimitTooLong, NotAccepted, Terms, TimeLimit
from muster.core.quota.placement import Placed, Unplaced
from muster.dialects import gpu_fractions, kueue, notice, opportunistic, time_limits, unhonoured
from muster.dialects.marks import Invalid
from muster.dialects.orders import orders_of
from muster.dialects.pods import accepted_earlier
from muster.dialects.templates import Defaults
from muster.dialects.workloads import gangs
from muster.dialects.workloads.job_object import JobObject
from muster.kube.shapes import TooIntricate


@dataclass(frozen=True)
class ObjectReview:
    context: Context
    job: JobObject
    submitter: Caller
    verdict: Verdict

    def accept(self) -> dict[str, str]:
        """Returns the stamp by which the job's pods will be accepted. Raises the cause if they cannot be."""
        placed = self._place()
        self.check_in(placed.queue)
        if placed.warning:
            self.verdict.warnings.append(placed.warning)
        return {names.ACCEPTED_QUEUE: placed.queue}

    def accept_or_warn(self) -> dict[str, str]:
        """Like `accept`, but most causes only give a warning. The operator may yet give its pods another queue."""
        self._limit()  # This raises for a malformed limit, which is always refused.
        try:
            return self.accept()
        except LimitTooLong:
            raise
        except ValueError as error:
            self.verdict.warnings.append(f"{REFUSED}{error}")
            return {}

    def accept_anew(self, old: JobObject) -> dict[str, str]:
        """Judges a job whose queue or submitter an edit changes."""
        try:
            placed = self._place()
        except Unplaced as error:
            raise Invalid(f"whoever changes its queue or its pods becomes their submitter, and then {error}") from None
        before = accepted_earlier(old.metadata)
        if before and before.queue == placed.queue:
            self.check_edit(old)
            self.verdict.warnings += filter(None, [placed.warning])
            return {}
        if moved_to := orders_of(self.job.metadata).queue:
            self.verdict.warnings.append(f"it stays in queue {moved_to}, where `muster move` has put it")
        elif self.job.queue != old.queue and self.context.is_running(self.job):
            self.verdict.warnings.append("it runs on in its old queue, and goes to the new one when it next waits")
        return self.accept() if self.job.asks_to_be_a_gang else self.accept_or_warn()

    def check_edit(self, old: JobObject) -> None:
        """Refuses a new limit that is too long. Warns of a new size that can never start, and of idle edits."""
        job, queue = self.job, orders_of(self.job.metadata).queue
        with suppress(Unplaced):  # Its pods will be refused for having no queue.
            earlier = accepted_earlier(job.metadata)
            queue = queue or (earlier.queue if earlier else self._place().queue)
        if not queue:
            return
        # The webhook for orders judges an edit of the limit on a job itself.
        is_judged = not job.kind.is_schedule and _limits_on_templates(job) == _limits_on_templates(old)
        if job.limit() != _readable_limit(old) and not is_judged:
            self.context.directory.check(job.metadata.namespace, queue, Terms(self._limit()))
            if orders_of(job.metadata).limit:
                self.verdict.warnings.append(
                    "its templates' limits have no effect, since one was set on the job itself"
                )
            elif self.context.is_running(job):
                self.verdict.warnings.append(
                    "the new time limit is for its next run; a run keeps the one it began with"
                )
        if _is_opportunistic(job) != _is_opportunistic(old) and self.context.is_running(job):
            self.verdict.warnings.append(
                f"the new {names.OPPORTUNISTIC} is for its next run; a run keeps the one it began with"
            )
        if notice.asked(job.metadata, *job.templates) != notice.asked(old.metadata, *old.templates):
            self.verdict.warnings += terms.notice_warnings(self.context.directory, queue, job.metadata, *job.templates)
            if self.context.is_running(job):
                self.verdict.warnings.append(f"the new {names.NOTICE} applies to pods that have not started yet")
        if _sizes_of(job) != _sizes_of(old):
            try:
                self._check_size(queue)
            except NotAccepted as error:
                self.verdict.warnings.append(f"it will not be able to start at this size: {error}")
        part = self.context.job_objects.follow(job).part if self.context.job_objects else None
        if part and job.layout != old.layout and not old.is_suspended:
            self.verdict.warnings.append(
                f"its {part.title} exists and stays as it is; edit that, or suspend and resume the job"
            )
        for key in (names.FLAVOR, kueue.PRIORITY_CLASS):
            if job.metadata.marker(key) != old.metadata.marker(key) and not old.is_suspended:
                self.verdict.warnings.append(f"the new {key} applies only to pods that are made from now on")

    def check_in(self, queue: str) -> None:
        """Raises the cause if that queue does not allow the job's limit or size."""
        job, limit = self.job, self._limit()
        self.context.check(job.metadata.namespace, queue, self.submitter, Terms(limit))
        self._check_size(queue)
        for each in job.layout.sets if job.layout else ():
            gpu_fractions.check(each.template, self.context.settings.replaced_schedulers)
        self.verdict.warnings += terms.opportunistic_queue_warnings(
            self.context.directory, queue, job.metadata, *job.templates
        )
        self.verdict.warnings += terms.notice_warnings(self.context.directory, queue, job.metadata, *job.templates)
        if not (limit or job.kind.is_service):
            self.verdict.warnings += terms.queue_max_warnings(self.context.directory, queue, job.deadline)

    def _check_size(self, queue: str) -> None:
        job, layout, namespace = self.job, self.job.layout, self.job.metadata.namespace
        if not (job.asks_to_be_a_gang or job.kind.pods_declare_the_gang or (layout and layout.minimum)):
            return
        if job.problem:
            self.verdict.warnings.append(f"its size is not checked, and it may not run as a gang: {job.problem}")
        if not layout:
            return
        for stage in gangs.stages_of(layout):
            try:
                spec = gangs.gang_spec(job, layout, stage, job.metadata.name, Defaults(namespace))
            except (Invalid, TooIntricate):
                raise
            except ValueError as error:
                raise Invalid(f"a resource request cannot be read: {error}") from None
            asked = terms.of_gang(job.title, spec, None)
            self.verdict.warnings += self.context.check(namespace, queue, self.submitter, asked)

    def marker_warnings(self) -> list[str]:
        job, meta = self.job, self.job.metadata
        found = unhonoured.warnings(meta, *job.templates) + priority.label_warnings(self.context.directory, meta)
        found += unhonoured.misplaced_on_object(meta, is_gang=job.asks_to_be_a_gang or job.kind.pods_declare_the_gang)
        with suppress(Invalid):
            if job.layout and not job.kind.pods_declare_the_gang:
                sets = (
                    pair for stage in gangs.stages_of(job.layout) for pair in gangs.minimums(job, job.layout, stage)
                )
                found += (
                    f"its operator would fail it for one evicted {each.name} pod, so it is preempted only as a whole"
                    for each, minimum in sets
                    if each.is_vital and minimum < each.size
                )
        return found

    def _place(self) -> Placed:
        return self.context.directory.place(
            self.job.metadata.namespace, self.job.queue, self.submitter.username, self.submitter.groups
        )

    def _limit(self) -> TimeLimit | None:
        """Returns the limit that the queue's max applies to. A service may declare any."""
        limit = self.job.limit()
        return None if self.job.kind.is_service else limit


def _is_opportunistic(job: JobObject) -> bool:
    return opportunistic.is_set(job.metadata, *job.templates, stamped=False)


def _sizes_of(job: JobObject) -> object:
    return job.layout, job.metadata.marker(names.GANG_SIZE), job.metadata.marker(names.FLAVOR)


def _limits_on_templates(job: JobObject) -> object:
    return [time_limits.markers(each) for each in job.templates]


def _readable_limit(job: JobObject) -> TimeLimit | None:
    try:
        return job.limit()
    except Invalid:  # The object is older than the opt-in, so nobody checked its limit.
        return None
