"""Fills in an `Explanation` from the state that `decide` has left."""

from muster.core.explain.evidence import add_numbers
from muster.core.explain.preemption import prospects_of
from muster.core.incremental import forecasts
from muster.core.policy.expected_starts import waits_for_room
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.flavors import variant
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, REPAIR, Gang
from muster.core.state.whole import State
from muster.core.values.explanation import HOLDERS_SHOWN, Explanation
from muster.core.values.model import Phase
from muster.core.values.reasons import REPAIRING, BehindStarving
from muster.core.values.timing import Basis

_ASKS_AHEAD = 2000


def is_granted(gang: Gang, uid: str) -> bool:
    """Whether the pod or Job has its room, or has been promised it."""
    if member := gang.members.all.get(uid):
        return member.is_admitted or gang.seats.find(uid) is not None
    return gang.phase in (Phase.PREEMPTING, Phase.RESERVING, Phase.RUNNING)


def elaborate(explanation: Explanation, state: State, gang: Gang, uid: str) -> None:
    """Adds what only the whole cluster shows, for the pod or Job with that UID."""
    if told := gang.status.reported.get(uid):
        explanation.cause, explanation.code = explanation.cause or str(told), explanation.code or told.cause().code
    if refusal := next((each.refusal for each in gang.placeholders.seen.values() if each.refusal), ""):
        held = sum(seat.state.is_firm for seat in gang.seats)
        explanation.numbers = f"{held} of {len(gang.seats)} seats are held; {refusal}"
    asks = state.backlog.asks_of(gang)
    ask = asks.get(uid) or asks.get(MINIMUM) or asks.get(REPAIR)
    if ask is None or ask.lane.reason is None:
        return
    if ask.is_repair:
        explanation.cause = f"the gang lost a seat, and has no other yet: {ask.lane.reason}"
        explanation.code = REPAIRING.code
    reason, order = ask.lane.reason, FairOrder(state, state.backlog.turns)
    explanation.queue, explanation.cause = ask.owner.queue, explanation.cause or str(reason)
    explanation.place = _place(state, order, ask)
    _foresee(explanation, state, ask)
    answers = {" and ".join(filter(None, choice)) or "no flavor": why for choice, why in ask.lane.reasons.items()}
    explanation.flavors = [f"{name}: {why}" for name, why in answers.items() if len(answers) > 1]
    ask = variant(state, ask, ask.lane.choice)
    add_numbers(explanation, state, ask.gang, ask.seats, reason, ask.unborn)
    explanation.preemption, preempts_at = prospects_of(state, ask, reason)
    if preempts_at is not None and preempts_at < (explanation.expected_start or float("inf")):
        explanation.expected_start, explanation.expected_from = (
            preempts_at,
            "preemption.delay, and its victims' leaving",
        )
    if isinstance(reason, BehindStarving):
        explanation.limit_to_pass = reason.limit
    elif reason.may_preempt() and (lead := order.lead_over_rivals(state.ledger.accounts.leaf(ask.owner))):
        explanation.share = (
            f"{lead.queue} holds {lead.held:.0%} of the shared room against a fair share of {lead.fair:.0%}, "
            f"so freed room goes first to {', '.join(lead.behind[:HOLDERS_SHOWN])}"
        )


def _foresee(explanation: Explanation, state: State, ask: Ask) -> None:
    holder = ask.gang.key, ask.name
    start = state.backlog.expected.get(holder)
    forecast = None if start else forecasts.forecast(state, _ASKS_AHEAD)
    if start := forecast.starts.get(ask) if forecast else start:
        rests_on = "time limits" if start.basis is Basis.LIMITS else "estimates from earlier runs"
        has_one = holder in state.backlog.reservations.held
        explanation.expected_start = start.at
        explanation.expected_from = f"{rests_on}; {'it has a reservation' if has_one else 'it has no reservation yet'}"
    elif not waits_for_room(ask):
        explanation.expected_from = "the end of running work is not what it waits for"
    elif forecast and ask not in forecast.asks:
        explanation.expected_from = f"more than {_ASKS_AHEAD} others wait before it"
    else:
        explanation.expected_from = "work in its way has neither a time limit nor earlier runs to go by"


def _place(state: State, order: FairOrder, ask: Ask) -> str:
    if ask.is_repair:
        return "first: a lost seat goes ahead of all waiting work"
    leaf = state.ledger.accounts.leaf(ask.owner)
    others = [each for lane in state.backlog.lanes.values() if lane.queue == leaf.path for each in lane.asks]
    line = sorted(others, key=lambda each: (not each.is_repair, order.place_in_leaf(leaf, each)))
    return f"{line.index(ask) + 1} of {len(others)} in queue {leaf.path}; later work that fits may pass it"
