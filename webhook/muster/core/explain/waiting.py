"""The long answer to why work waits: its place in line, its expected start, and whether it will preempt."""

from collections.abc import Iterator
from contextlib import contextmanager

from muster.core.explain.holders import SHOWN, add_numbers
from muster.core.explain.naming import full_name
from muster.core.explain.plans import keeping_back
from muster.core.gangs.status import gang_reason
from muster.core.incremental import forecasts
from muster.core.policy import bookings
from muster.core.policy.backfill import Ahead
from muster.core.policy.expected_starts import waits_for_room
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.flavors import variant
from muster.core.policy.planner import Planner
from muster.core.policy.turn import Wait, decide_turn
from muster.core.preempt.rights import Objection, Rights, rights_of
from muster.core.preempt.search import Found, protected_borrower
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, REPAIR, Gang
from muster.core.state.whole import State
from muster.core.values.causes import Code, remedy
from muster.core.values.constraints import selects
from muster.core.values.dates import rfc3339
from muster.core.values.explanation import Explanation, Viewer
from muster.core.values.model import Pod, membership
from muster.core.values.reasons import (
    BehindStarving,
    Booked,
    OverMax,
    Reason,
    TooManyApplications,
)
from muster.core.values.timing import NEVER, Basis, show_duration

_ASKS_AHEAD = 10_000
_SHORT_OF_ROOM = (Code.AT_MAX, Code.NO_ROOM, Code.BEHIND_SERVICE, Code.AT_RESOURCE_QUOTA)


def elaborate(explanation: Explanation, state: State, gang: Gang, uid: str, viewer: Viewer) -> None:
    """Adds why the pod or Job with that UID waits, and what would let it start."""
    member = gang.members.all.get(uid)
    explanation.queue = gang.owner.queue
    if waiter := member.pod if member else gang.job:
        explanation.since = waiter.created
    if reason := gang.status.reported.get(uid) or gang_reason(state, gang):
        explanation.cause, explanation.code = str(reason), reason.cause().code
    if refusal := next((each.refusal for each in gang.placeholders.seen.values() if each.refusal), ""):
        held = sum(seat.state.is_firm for seat in gang.seats)
        explanation.numbers = f"{held} of {len(gang.seats)} seats are held; {refusal}"
    asks = state.backlog.asks_of(gang)
    ask = asks.get(uid) or asks.get(MINIMUM) or asks.get(REPAIR)
    if ask and ask.lane.reason:
        reason = _fresh_reason(state, ask) if ask.lane.rows else ask.lane.reason
        if not (member and member.blocker):
            explanation.cause, explanation.code = str(reason), reason.cause().code
        _add_ask(explanation, state, ask, reason, viewer)
    if member and explanation.code in _SHORT_OF_ROOM:
        _add_rollout(explanation, state, member.pod)
    if explanation.code == Code.BROKEN and (due := gang.deadlines.repair):
        explanation.note = f"unless it is whole by {rfc3339(due)}, it gives up its lost seats or is evicted"
    explanation.remedy = remedy(explanation.code)


def _fresh_reason(state: State, ask: Ask) -> Reason:
    """Asks the policy, since a lane in a size index keeps its last reason until it may start."""
    assert ask.lane.reason
    with _pretending(ask.lane, "backfills_for", NEVER):
        verdict = decide_turn(state, Planner(state), ask)
    return verdict.shown.reason if isinstance(verdict, Wait) else ask.lane.reason


def _add_ask(explanation: Explanation, state: State, ask: Ask, reason: Reason, viewer: Viewer) -> None:
    if ask.is_repair:
        explanation.cause, explanation.code = f"the gang lost a seat, and has no other yet: {reason}", Code.BROKEN
    order = FairOrder(state, state.backlog.turns)
    explanation.place = _place(state, order, ask)
    _add_expected_start(explanation, state, ask)
    answers = {" and ".join(filter(None, choice)) or "no flavor": why for choice, why in ask.lane.reasons.items()}
    explanation.flavors = [f"{name}: {why}" for name, why in answers.items() if len(answers) > 1]
    ask = variant(state, ask, ask.lane.choice)
    add_numbers(explanation, state, ask, reason, viewer)
    explanation.preemption, preempts_at = _prospects_of(state, ask, reason, viewer)
    if preempts_at is not None and preempts_at < (explanation.expected_start or NEVER):
        explanation.expected_start = preempts_at
        explanation.expected_from = "preemption.delay, and the time that preempted pods take to leave"
    if isinstance(reason, BehindStarving):
        explanation.kept_for = [_describe(state, each, viewer) for each in keeping_back(state, ask)[:SHOWN]]
    if isinstance(reason, BehindStarving | Booked):
        explanation.limit_to_pass = reason.limit
    elif reason.may_preempt() and (lead := order.lead_over_rivals(state.ledger.accounts.leaf(ask.owner))):
        # A queue often has the name of a namespace.
        rivals = ", ".join(lead.behind[:SHOWN]) if viewer.sees_all else "other queues"
        explanation.share = (
            f"{lead.queue} holds {lead.held:.0%} of the shared room against a fair share of {lead.fair:.0%}, "
            f"so freed room goes first to {rivals}"
        )


def _describe(state: State, ahead: Ahead, viewer: Viewer) -> str:
    gang = ahead.holder.gang
    who = full_name(state, gang) if viewer.sees(gang.key.namespace) else "work in another namespace"
    return f"{who}, which should start at {rfc3339(ahead.plan.at)}" if ahead.plan.at < NEVER else who


def _add_rollout(explanation: Explanation, state: State, pod: Pod) -> None:
    """Mentions a Deployment's old pods, which stay until new ones are ready and may take the room for those."""
    title = membership(pod).title
    if not title.startswith("deployment/"):
        return
    siblings = (each for each in state.cluster.pods.values() if each.namespace == pod.namespace)
    old = [each for each in siblings if membership(each).title == title and each.controller != pod.controller]
    if staying := sum(bool(each.node) and each.gone_by is None for each in old):
        pods = "1 old pod" if staying == 1 else f"{staying} old pods"
        explanation.code = Code.OWN_OLD_PODS
        explanation.cause += f"; its rollout keeps {pods} running until new ones are ready"


def _add_expected_start(explanation: Explanation, state: State, ask: Ask) -> None:
    holder = ask.gang.key, ask.name
    start = state.backlog.expected.get(holder)
    forecast = None if start or not waits_for_room(ask) else forecasts.forecast(state, _ASKS_AHEAD, up_to=ask)
    if start := forecast.starts.get(ask) if forecast else start:
        rests_on = "time limits" if start.basis is Basis.LIMITS else "estimated run times"
        has_one = holder in state.backlog.reservations.held
        explanation.expected_start = start.at
        explanation.expected_from = f"{rests_on}; {'it has a reservation' if has_one else 'it has no reservation yet'}"
    elif ask.is_opportunistic:
        explanation.expected_from = "it is opportunistic, and starts when there is room that no other work wants"
    elif not waits_for_room(ask):
        explanation.expected_from = "it waits for something other than the end of running work"
    elif forecast and ask not in forecast.asks:
        explanation.expected_from = f"more than {_ASKS_AHEAD} others wait before it"
    else:
        explanation.expected_from = "no running work or booking is expected to end and leave it enough room"


def _place(state: State, order: FairOrder, ask: Ask) -> str:
    if ask.is_repair:
        return "first: a gang that has lost a seat goes ahead of all waiting work"
    if ask.is_opportunistic:
        return "after all work that is not opportunistic"
    leaf = state.ledger.accounts.leaf(ask.owner)
    others = [each for lane in state.backlog.lanes.values() if lane.queue == leaf.path for each in lane.asks]
    line = sorted(others, key=lambda each: (each.is_opportunistic, not each.is_repair, order.place_in_leaf(leaf, each)))
    return f"{line.index(ask) + 1} of {len(others)} in queue {leaf.path}; later work that fits may pass it"


def _prospects_of(state: State, ask: Ask, reason: Reason, viewer: Viewer) -> tuple[str, float | None]:
    """Returns a sentence on whether the ask will preempt, and the time at which it will, if any."""
    if isinstance(reason, BehindStarving) or not reason.may_preempt():
        return f"no: {_why_no_victim_helps(reason)}", None
    now, planned = state.now, _plan_preemption(state, ask)
    due = planned.until if isinstance(planned, Objection) and planned.until < NEVER else now
    with _pretending(state, "now", due):
        planned = _plan_preemption(state, ask) if due > now else planned
        if isinstance(planned, Objection):
            why = _budgets_in_the_way(state, ask, viewer) or planned.message
            return f"no: {why}{_borrower_by_name(state, ask, viewer) if planned.borrower else ''}", None
    pods = sum(len(victim.pods) for victim in planned.victims)
    victims = {0: "unused seats", 1: "1 pod"}.get(pods, f"{pods} pods")
    if due > now:
        delay = show_duration(max(round(due - now), 1))
        return f"not for another {delay} (preemption.delay); then it takes {victims}", due
    return "yes: it is about to preempt", due


def _plan_preemption(state: State, ask: Ask) -> Found | Objection:
    ask = bookings.as_of_now(state, ask)
    rights = rights_of(state, ask)
    return rights if isinstance(rights, Objection) else Planner(state).find_victims(ask, rights)


def _why_no_victim_helps(reason: Reason) -> str:
    if isinstance(reason, BehindStarving):
        return "it fits, and only waits for a reservation"
    if isinstance(reason, Booked):
        return "the nodes that are not booked would be too few even if all other work left"
    if reason.is_hopeless():
        return "it would not fit even if all other work left"
    if isinstance(reason, TooManyApplications):
        return "nothing is preempted for maxapplications"
    if isinstance(reason, OverMax):
        return "nothing is preempted for the limit of a user or group"
    return "it does not wait for room"


def _borrower_by_name(state: State, ask: Ask, viewer: Viewer) -> str:
    """The reason on a pod cannot name the work of another namespace, so this does for a viewer who may see it."""
    rights = rights_of(state, ask)
    gang = protected_borrower(state, ask, rights) if isinstance(rights, Rights) else None
    return f"; {full_name(state, gang)} is protected" if gang and viewer.sees(gang.key.namespace) else ""


def _budgets_in_the_way(state: State, ask: Ask, viewer: Viewer) -> str:
    budgets = state.cluster.budgets
    with _pretending(state.cluster, "budgets", {}):
        planned = _plan_preemption(state, ask) if budgets else Objection("")
    pods = [] if isinstance(planned, Objection) else [pod for victim in planned.victims for pod in victim.pods]
    found = []
    for namespace, named in budgets.items():
        for name, budget in named.items():
            count = sum(pod.namespace == namespace and selects(budget.selector, pod.labels) for pod in pods)
            if count > budget.allowed:
                which = f"{namespace}/{name}" if viewer.sees(namespace) else "in another namespace"
                found.append(
                    f"PodDisruptionBudget {which} allows {budget.allowed} of the {count} evictions that it needs"
                )
    return "; ".join(found) or ("several PodDisruptionBudgets select one of its victims" if pods else "")


@contextmanager
def _pretending(owner: object, field: str, value: object) -> Iterator[None]:
    real = getattr(owner, field)
    setattr(owner, field, value)
    try:
        yield
    finally:
        setattr(owner, field, real)
