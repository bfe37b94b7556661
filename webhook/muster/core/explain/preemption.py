"""Whether waiting work will preempt, and if not, what keeps it from doing so. For `explain` alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from muster.core.policy.planner import Planner
from muster.core.preempt.rights import Objection, rights_of
from muster.core.preempt.search import Found
from muster.core.state.backlog import Ask
from muster.core.state.whole import State
from muster.core.values.constraints import selects
from muster.core.values.reasons import (
    BehindStarving,
    OverMax,
    Reason,
    TooManyApplications,
)
from muster.core.values.timing import NEVER, show_duration


def prospects_of(state: State, ask: Ask, reason: Reason) -> tuple[str, float | None]:
    """Returns a sentence on whether the ask will preempt, and the time at which it will, if any."""
    if isinstance(reason, BehindStarving) or not reason.may_preempt():
        return f"no: {_why_no_victim_helps(reason)}", None
    now, planned = state.now, _plan_preemption(state, ask)
    due = planned.until if isinstance(planned, Objection) and planned.until < NEVER else now
    with _at(state, due):
        planned = _plan_preemption(state, ask) if due > now else planned
        if isinstance(planned, Objection):
            return f"no: {_budgets_in_the_way(state, ask) or planned.message}", None
    pods = sum(len(victim.pods) for victim in planned.victims)
    victims = "1 pod" if pods == 1 else f"{pods} pods" if pods else "unused seats"
    if due > now:
        return (
            f"not for another {show_duration(max(round(due - now), 1))} (preemption.delay); then it takes {victims}",
            due,
        )
    return "yes: it is about to preempt", due


def _plan_preemption(state: State, ask: Ask) -> Found | Objection:
    rights = rights_of(state, ask)
    return rights if isinstance(rights, Objection) else Planner(state).find_victims(ask, rights)


def _why_no_victim_helps(reason: Reason) -> str:
    if isinstance(reason, BehindStarving):
        return "it fits, and only waits for a reservation"
    if reason.is_hopeless():
        return "it would not fit even if all other work left"
    if isinstance(reason, TooManyApplications):
        return "nothing is preempted for maxapplications"
    if isinstance(reason, OverMax):
        return "nothing is preempted for the limit of a user or group"
    return "it does not wait for room"


def _budgets_in_the_way(state: State, ask: Ask) -> str:
    budgets, state.cluster.budgets = state.cluster.budgets, {}
    try:
        planned = _plan_preemption(state, ask) if budgets else Objection("")
    finally:
        state.cluster.budgets = budgets
    pods = [] if isinstance(planned, Objection) else [pod for victim in planned.victims for pod in victim.pods]
    found = [
        f"PodDisruptionBudget {namespace}/{name} allows {budget.allowed} of the {count} evictions that it needs"
        for namespace, named in budgets.items()
        for name, budget in named.items()
        if (count := sum(pod.namespace == namespace and selects(budget.selector, pod.labels) for pod in pods))
        > budget.allowed
    ]
    return "; ".join(found) or ("several PodDisruptionBudgets select one of its victims" if pods else "")


@contextmanager
def _at(state: State, moment: float) -> Iterator[None]:
    now, state.now = state.now, moment
    try:
        yield
    finally:
        state.now = now
