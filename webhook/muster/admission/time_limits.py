"""Refuses a time limit that is malformed or that the queue does not allow, and hands a workload's on to its pods."""

from msgspec.structs import replace

from muster import names
from muster.admission.context import Context
from muster.core.values.timing import show_duration
from muster.dialects import time_limits
from muster.dialects.marks import Invalid
from muster.dialects.timing import is_service
from muster.kube import objects as k8s


def check(context: Context, queue: str, spec: k8s.PodSpec, *declared: time_limits.Declared | None) -> None:
    limit = min(filter(None, declared), key=lambda each: each.seconds, default=None)
    most = context.directory.tree.spec(queue).properties.max_time_limit
    if limit and most and limit.seconds > most and not is_service(spec):
        raise Invalid(
            f"the time limit of {show_duration(limit.seconds)} ({limit.source}) is longer than the time.limit.max of "
            f"queue {queue}, which is {show_duration(most)}; ask for less, or submit to another queue"
        )


def of_pod(pod: k8s.Pod) -> time_limits.Declared | None:
    return time_limits.declared(pod.metadata, pod.spec.active_deadline_seconds)


def without_stamp(meta: k8s.Metadata) -> k8s.Metadata:
    return replace(meta, annotations=stamped(meta.annotations, None))


def stamped(notes: dict[str, str], limit: time_limits.Declared | None) -> dict[str, str]:
    """The copy has a key of its own. Under the user's, it would pass for the template's word and outlive an edit."""
    others = {key: value for key, value in notes.items() if key != names.WORKLOAD_TIME_LIMIT}
    return others | ({names.WORKLOAD_TIME_LIMIT: show_duration(limit.seconds)} if limit else {})
