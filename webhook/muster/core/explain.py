"""The long answer to why work waits: its place in line, the figures, and whether it will preempt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from muster.core.incremental import forecasts
from muster.core.policy import bookings
from muster.core.policy.expected_starts import waits_for_room
from muster.core.policy.fair_order import FairOrder
from muster.core.policy.flavors import variant
from muster.core.policy.planner import Planner
from muster.core.preempt.rights import Objection, rights_of
from muster.core.preempt.search import Found
from muster.core.quota.accounts import Account
from muster.core.room.ledger import Claim, Room
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, REPAIR, Gang
from muster.core.state.seats import Seat
from muster.core.state.whole import State
from muster.core.values.constraints import selects
from muster.core.values.explanation import HOLDERS_SHOWN, Explanation, largest_holders
from muster.core.values.reasons import (
    REPAIRING,
    BehindStarving,
    Booked,
    NoRoom,
    OverBudget,
    OverMax,
    OverResourceQuota,
    Reason,
    TooManyApplications,
)
from muster.core.values.resources import Amounts, Tally, add, covers, on_flavor, show, tally, total
from muster.core.values.timing import NEVER, Basis, show_duration

_ASKS_AHEAD = 2000


def elaborate(explanation: Explanation, state: State, gang: Gang, uid: str) -> None:
    """Adds what only the whole cluster shows, for the pod or Job with that UID."""
    if reported := gang.status.reported.get(uid):
        explanation.cause = explanation.cause or str(reported)
        explanation.code = explanation.code or reported.cause().code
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
    _add_expected_start(explanation, state, ask)
    answers = {" and ".join(filter(None, choice)) or "no flavor": why for choice, why in ask.lane.reasons.items()}
    explanation.flavors = [f"{name}: {why}" for name, why in answers.items() if len(answers) > 1]
    ask = variant(state, ask, ask.lane.choice)
    _add_numbers(explanation, state, ask, reason)
    explanation.preemption, preempts_at = _prospects_of(state, ask, reason)
    if preempts_at is not None and preempts_at < (explanation.expected_start or float("inf")):
        explanation.expected_start = preempts_at
        explanation.expected_from = "preemption.delay, and its victims' leaving"
    if isinstance(reason, BehindStarving | Booked):
        explanation.limit_to_pass = reason.limit
    elif reason.may_preempt() and (lead := order.lead_over_rivals(state.ledger.accounts.leaf(ask.owner))):
        explanation.share = (
            f"{lead.queue} holds {lead.held:.0%} of the shared room against a fair share of {lead.fair:.0%}, "
            f"so freed room goes first to {', '.join(lead.behind[:HOLDERS_SHOWN])}"
        )


def _add_expected_start(explanation: Explanation, state: State, ask: Ask) -> None:
    holder = ask.gang.key, ask.name
    start = state.backlog.expected.get(holder)
    forecast = None if start else forecasts.forecast(state, _ASKS_AHEAD)
    if start := forecast.starts.get(ask) if forecast else start:
        rests_on = "time limits" if start.basis is Basis.LIMITS else "estimated run times"
        has_one = holder in state.backlog.reservations.held
        explanation.expected_start = start.at
        explanation.expected_from = f"{rests_on}; {'it has a reservation' if has_one else 'it has no reservation yet'}"
    elif ask.is_opportunistic:
        explanation.expected_from = "it is opportunistic, and starts when there is room that no other work wants"
    elif not waits_for_room(ask):
        explanation.expected_from = "the end of running work is not what it waits for"
    elif forecast and ask not in forecast.asks:
        explanation.expected_from = f"more than {_ASKS_AHEAD} others wait before it"
    else:
        explanation.expected_from = "no end of running work or of a booking that is in sight leaves it room"


def _place(state: State, order: FairOrder, ask: Ask) -> str:
    if ask.is_repair:
        return "first: a lost seat goes ahead of all waiting work"
    if ask.is_opportunistic:
        return "after all work that is not opportunistic"
    leaf = state.ledger.accounts.leaf(ask.owner)
    others = [each for lane in state.backlog.lanes.values() if lane.queue == leaf.path for each in lane.asks]
    line = sorted(others, key=lambda each: (each.is_opportunistic, not each.is_repair, order.place_in_leaf(leaf, each)))
    return f"{line.index(ask) + 1} of {len(others)} in queue {leaf.path}; later work that fits may pass it"


def _add_numbers(explanation: Explanation, state: State, ask: Ask, reason: Reason) -> None:
    """Adds the figures behind the reason, and the work that holds the room which the ask lacks."""
    gang, seats = ask.gang, ask.seats
    ledger, request = state.ledger, total(seat.shape.charge for seat in seats)
    claims: Iterable[Claim] = ()
    resources = [name for name in request if "@" not in name and name != "pods"] or ["pods"]
    if isinstance(reason, OverMax | TooManyApplications | BehindStarving) and reason.queue:
        holder = "" if isinstance(reason, BehindStarving) else reason.holder
        account = next(a for a in ledger.accounts.of(gang.owner) if (a.path, a.holder) == (reason.queue, holder))
        claims = [c for c in ledger.claims.values() if c.owner and account in ledger.accounts.of(c.owner)]
        if isinstance(reason, TooManyApplications):
            running = len(account.applications)
            explanation.numbers = f"{_whose(account)} runs {running} of its {reason.limit} applications"
        else:
            resources = [reason.resource] if isinstance(reason, OverMax) else [n for n in account.max if n in request]
            explanation.numbers = "; ".join(_left(account, name, request[name]) for name in resources)
    elif isinstance(reason, NoRoom | BehindStarving):
        matching, large_enough = _rooms(state, seats)
        claims = [each for room in large_enough for each in room.claims.values() if each.gang != gang.key]
        resources = list(getattr(reason, "lacking", ()) or resources)
        explanation.numbers = _free_on(large_enough or matching, request, resources)
    elif isinstance(reason, OverBudget):
        spent = next(each for each in state.spending.records[reason.queue] if each.budget == reason.budget)
        explanation.numbers = f"{spent.spent_by(state.now):.1f} of {reason.budget.hours:.15g} hours are spent"
    elif isinstance(reason, Booked):
        explanation.numbers = f"the booking has {len(state.calendar.nodes[reason.window.name])} nodes"
    elif isinstance(reason, OverResourceQuota):
        left = ledger.resource_quotas[gang.key.namespace][reason.quota][reason.resource]
        needs, has = (show({reason.resource: amount}) for amount in (ask.uncreated[reason.resource], max(left, 0)))
        explanation.numbers = f"needs {needs}; ResourceQuota {reason.quota} has {has} left, before other gangs' seats"
    held: dict[str, Tally] = defaultdict(tally)
    if not reason.is_hopeless():  # For a hopeless ask it would not help if the holders ended.
        for claim in claims:
            add(held[holder_of(state, claim)], on_flavor(claim.shape.plain_charge, claim.flavor))
    if isinstance(reason, TooManyApplications):
        resources = [name for name in resources if all(each[name] for each in held.values())] or ["pods"]
    explanation.holders = largest_holders(held, resources)


def _rooms(state: State, seats: list[Seat]) -> tuple[list[Room], list[Room]]:
    """Returns the nodes that the seats' constraints allow, and those of them that are large enough for a seat."""
    matching, large_enough = {}, {}
    for shape in dict.fromkeys(seat.shape for seat in seats):
        for name, room in state.ledger.matching(shape.nodes).items():
            matching[name] = room
            if room.node and covers(room.node.allocatable, shape.request):
                large_enough[name] = room
    return list(matching.values()), list(large_enough.values())


def _free_on(rooms: list[Room], request: Amounts, resources: list[str]) -> str:
    needs = f"needs {show({name: amount for name, amount in request.items() if '@' not in name})}"
    free = {name: [max(room.free[name], 0) for room in rooms] for name in resources}
    in_all, on_one = ({name: pick([0, *amounts]) for name, amounts in free.items()} for pick in (sum, max))
    if len(rooms) < 2:
        return f"{needs}; {f'the one matching node has {show(in_all)} free' if rooms else 'no node matches'}"
    return f"{needs}; {len(rooms)} matching nodes have {show(in_all)} free, and at most {show(on_one)} on one"


def _whose(account: Account) -> str:
    return f"{account.holder} in {account.path}" if account.holder else account.path


def _left(account: Account, name: str, needs: int) -> str:
    amounts = account.max[name] - account.used[name], account.max[name]
    left, most = (show({name: max(each, 0)}).partition(" ")[0] for each in amounts)
    return f"needs {show({name: needs})}; {_whose(account)} has {left} left under its max of {most}"


def holder_of(state: State, claim: Claim) -> str:
    gang = state.gangs.get(claim.gang) if claim.gang else None
    if gang is None:
        return f"work outside the queues in {claim.namespace}"
    pod = gang.members.founder() if gang.lone else None
    job = pod and state.cluster.jobs.get(pod.controller)
    title = gang.declared.title or (f"{job.kind}/{job.name}" if job else (pod or gang.key).name)
    return f"{claim.namespace}/{title}"


def _prospects_of(state: State, ask: Ask, reason: Reason) -> tuple[str, float | None]:
    """Returns a sentence on whether the ask will preempt, and the time at which it will, if any."""
    if isinstance(reason, BehindStarving) or not reason.may_preempt():
        return f"no: {_why_no_victim_helps(reason)}", None
    now, planned = state.now, _plan_preemption(state, ask)
    due = planned.until if isinstance(planned, Objection) and planned.until < NEVER else now
    with _pretending(state, "now", due):
        planned = _plan_preemption(state, ask) if due > now else planned
        if isinstance(planned, Objection):
            return f"no: {_budgets_in_the_way(state, ask) or planned.message}", None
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


def _budgets_in_the_way(state: State, ask: Ask) -> str:
    budgets = state.cluster.budgets
    with _pretending(state.cluster, "budgets", {}):
        planned = _plan_preemption(state, ask) if budgets else Objection("")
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
def _pretending(owner: object, field: str, value: object) -> Iterator[None]:
    real = getattr(owner, field)
    setattr(owner, field, value)
    try:
        yield
    finally:
        setattr(owner, field, real)
