"""Fills in an `Explanation` from the state that `decide` has left."""

from collections import defaultdict
from collections.abc import Iterable

from muster.core.gangs.variants import variant
from muster.core.preempt.preemption import Objection, plan_preemption
from muster.core.quota.accounts import Account
from muster.core.room.ledger import Claim
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, Gang
from muster.core.state.whole import State
from muster.core.turns.fairness import FairOrder
from muster.core.turns.forecast import Forecast, waits_for_room
from muster.core.values.explanation import HOLDERS_SHOWN, Explanation, largest_holders
from muster.core.values.reasons import (
    BehindStarving,
    NoRoom,
    OverMax,
    OverResourceQuota,
    TooManyApplications,
    cause_of,
    may_be_preempted_for,
)
from muster.core.values.resources import Tally, add, on_flavor, show, show_amount, tally
from muster.core.values.timing import Basis

_ASKS_AHEAD = 2000


def elaborate(explanation: Explanation, state: State, gang: Gang, uid: str) -> None:
    """Adds what only the whole cluster shows, for the pod or Job with that UID."""
    if told := gang.told.get(uid):
        explanation.cause, explanation.code = explanation.cause or str(told), explanation.code or cause_of(told).code
    if refusal := next((each.refusal for each in gang.placeholders.seen.values() if each.refusal), ""):
        held = sum(seat.hold.is_firm for seat in gang.seats)
        explanation.numbers = f"{held} of {len(gang.seats)} seats are held; {refusal}"
    asks = state.backlog.asks_of(gang)
    ask = asks.get(uid) or asks.get(MINIMUM)
    if ask is None or ask.lane.reason is None:
        return
    reason, order = ask.lane.reason, FairOrder(state.ledger, state.backlog, state.past, state.now)
    explanation.queue, explanation.cause = ask.owner.queue, explanation.cause or str(reason)
    explanation.place = _place(state, order, ask)
    _foresee(explanation, state, ask)
    answers = {
        " and ".join(filter(None, choice)) or "no flavor": each.reason for choice, each in ask.lane.by_choice.items()
    }
    explanation.flavors = [f"{name}: {why}" for name, why in answers.items() if why and len(answers) > 1]
    _count(explanation, state, ask := variant(state, ask, ask.lane.choice))
    if isinstance(reason, BehindStarving):
        explanation.limit_to_pass = reason.limit
        explanation.preemption = "no: it fits, and only waits for a reservation"
        return
    if not may_be_preempted_for(reason):
        explanation.preemption = "no: it serves neither a limit of this kind nor work that can never fit"
        return
    if lead := order.lead_over_rivals(state.ledger.accounts.leaf(ask.owner)):
        explanation.share = (
            f"{lead.queue} holds {lead.held:.0%} of the shared room against a fair share of {lead.fair:.0%}, "
            f"so freed room goes first to {', '.join(lead.behind[:HOLDERS_SHOWN])}"
        )
    planned = plan_preemption(state, ask)
    explanation.preemption = f"no: {planned}" if isinstance(planned, Objection) else "yes: it is about to preempt"


def _foresee(explanation: Explanation, state: State, ask: Ask) -> None:
    holder = ask.gang.key, ask.name
    start = state.backlog.expected.get(holder)
    forecast = None if start else Forecast(state, _ASKS_AHEAD)
    if start := forecast.starts.get(ask) if forecast else start:
        rests_on = "time limits" if start.basis is Basis.LIMITS else "estimates from earlier runs"
        has_one = holder in state.backlog.reservations.held
        explanation.expected_start = start.at
        explanation.expected_from = f"{rests_on}; {'it has a reservation' if has_one else 'it has no reservation yet'}"
    elif not waits_for_room(ask):
        explanation.expected_from = "the end of running work is not what it waits for"
    elif forecast and ask not in forecast.considered:
        explanation.expected_from = f"more than {_ASKS_AHEAD} others wait before it"
    else:
        explanation.expected_from = "work in its way has neither a time limit nor earlier runs to go by"


def _place(state: State, order: FairOrder, ask: Ask) -> str:
    leaf = state.ledger.accounts.leaf(ask.owner)
    others = [each for lane in state.backlog.lanes.values() if lane.queue == leaf.path for each in lane.asks]
    own = order.place_in_leaf(leaf, ask)
    ahead = sum(order.place_in_leaf(leaf, each) < own for each in others)
    return f"{ahead + 1} of {len(others)} in queue {leaf.path}; later work that fits may pass it"


def _count(explanation: Explanation, state: State, ask: Ask) -> None:
    ledger, reason = state.ledger, ask.lane.reason
    claims: Iterable[Claim] = ()
    resources: Iterable[str] = ask.request
    if isinstance(reason, OverMax | TooManyApplications | BehindStarving) and reason.queue:
        holder = "" if isinstance(reason, BehindStarving) else reason.holder
        account = next(a for a in ledger.accounts.of(ask.owner) if (a.path, a.holder) == (reason.queue, holder))
        claims = [c for c in ledger.claims.values() if c.owner and account in ledger.accounts.of(c.owner)]
        resources = [reason.resource] if isinstance(reason, OverMax) else [n for n in account.max if n in ask.request]
        explanation.numbers = "; ".join(_left(account, name, ask.request[name]) for name in resources)
        resources = resources or ask.request
    elif isinstance(reason, NoRoom):
        filters = {want.shape.nodes for want in ask.demand.wants}
        rooms = {name: room for each in filters for name, room in ledger.matching(each).items()}
        claims, resources = (
            [each for room in rooms.values() for each in room.claims.values()],
            reason.lacking or resources,
        )
        free = {name: [max(room.free[name], 0) for room in rooms.values()] for name in resources}
        in_all, on_one = ({name: pick([0, *amounts]) for name, amounts in free.items()} for pick in (sum, max))
        needed = {name: amount for name, amount in ask.request.items() if "@" not in name}
        explanation.numbers = (
            f"needs {show(needed)}; {len(rooms)} matching nodes have {show(in_all)} free, "
            f"and at most {show(on_one)} on one"
        )
    elif isinstance(reason, OverResourceQuota):
        left = ledger.resource_quotas[ask.owner.namespace][reason.quota][reason.resource]
        needs, has = (show({reason.resource: amount}) for amount in (ask.unborn[reason.resource], max(left, 0)))
        explanation.numbers = f"needs {needs}; ResourceQuota {reason.quota} has {has} left, before other gangs' seats"
    held: dict[str, Tally] = defaultdict(tally)
    for claim in claims:
        add(held[_holder(state, claim)], on_flavor(claim.shape.plain_charge, claim.flavor))
    explanation.holders = largest_holders(held, resources)


def _left(account: Account, name: str, needs: int) -> str:
    left, most = (show_amount(name, max(n, 0)) for n in (account.max[name] - account.used[name], account.max[name]))
    whose = f"{account.holder} in {account.path}" if account.holder else account.path
    return f"needs {show({name: needs})}; {whose} has {left} left under its max of {most}"


def _holder(state: State, claim: Claim) -> str:
    gang = state.gangs.get(claim.gang) if claim.gang else None
    if gang is None:
        return f"work outside the queues in {claim.namespace}"
    pod = gang.members.founder() if gang.lone else None
    job = pod and state.cluster.jobs.get(pod.controller)
    return f"{claim.namespace}/{(job or pod or gang.key).name}"
