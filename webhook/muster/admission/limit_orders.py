"""Judges a change of time limit, by `muster extend` or by an edit of the annotation. The leader knows what fits."""

import math
import time

from muster import names
from muster.admission.context import Context
from muster.admission.review import Request
from muster.core.values.overview import LimitView
from muster.core.values.timing import OrderedLimit, show_duration
from muster.dialects import time_limits
from muster.dialects.durations import LONGEST_LIMIT
from muster.dialects.marks import Invalid
from muster.dialects.orders import orders_of
from muster.dialects.questions import NO_LEADER, Answer, Limit
from muster.kube import objects as k8s


def is_edited(old: k8s.Metadata, new: k8s.Metadata) -> bool:
    """Whether the object's own markers declare another limit than they did. Raises `Invalid` for a malformed one."""
    if time_limits.markers(old) == time_limits.markers(new):
        return False
    declared = time_limits.declared(new, stamped=False)
    return (declared and declared.seconds) != time_limits.readable(old, stamped=False)


async def current_limit(context: Context, request: Request, uid: str) -> LimitView | None:
    """Returns what the leader knows of the work's limit, or None if it has no work that waits or runs."""
    answer = await context.leader.answer(request, Limit(uid)) if context.leader else Answer(NO_LEADER)
    if answer.problem:
        raise Invalid(f"its time limit cannot change now, because {answer.problem}")
    return answer.limit


def judge(
    context: Context, old: k8s.Metadata, new: k8s.Metadata, view: LimitView, *, is_administrator: bool
) -> OrderedLimit | None:
    """Returns the new limit, or None if the work is to take its queue's again. Raises `Invalid` with a refusal."""
    earlier = orders_of(old).limit
    current = earlier.seconds if earlier else view.limit  # The leader may not have seen the last order yet.
    wanted = _extended(current, by) if (by := orders_of(new).extend_by) is not None else _edited(old, new, current)
    if wanted is None:
        if view.has_run_for is not None:
            raise Invalid(f"it has started, so {names.TIME_LIMIT} cannot be removed; set a longer one instead")
        return None
    if view.has_run_for is not None and view.has_run_for >= min(wanted, current or wanted):
        run = f"it has run for {show_duration(math.floor(view.has_run_for))}"
        if current and view.has_run_for >= current:
            raise Invalid(f"{run}, which is past its time limit of {show_duration(current)}, and is being stopped")
        raise Invalid(f"{run}, so a time limit of {show_duration(wanted)} would stop it at once; delete it to stop it")
    if current is None or wanted > current:
        _check_raise(context, view, current, wanted, is_administrator=is_administrator)
    return OrderedLimit(wanted, time.time(), view.reservations)


def _extended(current: float | None, by: float) -> float:
    if current is None:
        raise Invalid("it has no time limit to extend")
    if not 0 < by <= LONGEST_LIMIT - current:
        raise Invalid(f"an extension must be above zero, and no time limit is over {show_duration(LONGEST_LIMIT)}")
    return current + by


def _edited(old: k8s.Metadata, new: k8s.Metadata, current: float | None) -> float | None:
    before, after = (time_limits.readable(each, stamped=False) for each in (old, new))
    if before and after and current and after < before:  # A template may have a limit that is shorter still.
        return min(after, current)
    return after


def _check_raise(
    context: Context, view: LimitView, current: float | None, wanted: float, *, is_administrator: bool
) -> None:
    """Work that had no limit may get any that its queue allows, since it then ends no later than it might have."""
    bounds: list[tuple[float, str]] = []
    most = context.directory.tree.spec(view.queue).properties.max_time_limit
    if most and not (view.is_service or is_administrator):
        bounds.append((most, f"pass the time.limit.max of queue {view.queue}, which is {show_duration(most)}"))
    if current and view.longest is not None and not is_administrator:
        bounds.append((view.longest, view.obstacle))
    if current and view.deadline:
        bounds.append((view.deadline, "outlast its activeDeadlineSeconds, at which Kubernetes stops it"))
    if not bounds or wanted <= min(bounds)[0]:
        return
    longest, obstacle = min(bounds)
    refusal = f"a time limit of {show_duration(wanted)} would {obstacle}"
    if current is None:
        raise Invalid(refusal)
    more = _rounded_down(longest - current)
    possible = f"at most {show_duration(more)} more is possible, for a limit of {show_duration(current + more)}"
    advice = "raise that first" if longest == view.deadline else "an administrator of its queue may allow more"
    raise Invalid(f"{refusal}; {possible if more > 0 else 'no extension is possible'}, and {advice}")


def _rounded_down(seconds: float) -> int:
    whole = max(math.floor(seconds), 0)
    return whole if whole < 600 else whole // 60 * 60
