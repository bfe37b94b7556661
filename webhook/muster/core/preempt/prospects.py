"""Whether waiting work will preempt, and if not, what keeps it from doing so. For `explain` alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from muster.core.preempt.preemption import Objection, plan_preemption
from muster.core.state.agenda import NEVER
from muster.core.state.backlog import Ask
from muster.core.state.whole import State
from muster.core.values.constraints import selects
from muster.core.values.reasons import (
    BehindStarving,
    OverMax,
    Reason,
    TooManyApplications,
    is_hopeless,
    may_be_preempted_for,
)
from muster.core.values.timing import show_duration


def prospects_of(state: State, ask: Ask, reason: Reason) -> tuple[str, float | None]:
    """In words, and when it preempts, if it will."""
    if isinstance(reason, BehindStarving) or not may_be_preempted_for(reason):
        return f"no: {_why_no_victim_helps(reason)}", None
    now, planned = state.now, plan_preemption(state, ask)
    due = planned.until if isinstance(planned, Objection) and planned.until < NEVER else now
    with _at(state, due):
        planned = plan_preemption(state, ask) if due > now else planned
        if isinstance(planned, Objection):
            return f"no: {_budgets_in_the_way(state, ask) or planned}", None
    pods = sum(len(victim.pods) for victim in planned[1])
    victims = "1 pod" if pods == 1 else f"{pods} pods" if pods else "unused seats"
    if due > now:
        return (
            f"not for another {show_duration(max(round(due - now), 1))} (preemption.delay); then it takes {victims}",
            due,
        )
    return "yes: it is about to preempt", due


def _why_no_victim_helps(reason: Reason) -> str:
    if isinstance(reason, BehindStarving):
        return "it fits, and only waits for a reservation"
    if is_hopeless(reason):
        return "it would not fit even if all other work left"
    if isinstance(reason, TooManyApplications):
        return "nothing is preempted for maxapplications"
    if isinstance(reason, OverMax):
        return "nothing is preempted for the limit of a user or group"
    return "it does not wait for room"


def _budgets_in_the_way(state: State, ask: Ask) -> str:
    budgets, state.cluster.budgets = state.cluster.budgets, {}
    try:
        planned = plan_preemption(state, ask) if budgets else Objection("")
    finally:
        state.cluster.budgets = budgets
    pods = [] if isinstance(planned, Objection) else [pod for victim in planned[1] for pod in victim.pods]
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
