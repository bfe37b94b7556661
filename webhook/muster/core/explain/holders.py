"""The figures behind a reason for waiting, and the work that holds what the waiting work lacks."""

from collections import defaultdict
from collections.abc import Iterable

from muster.core.explain.naming import title_of
from muster.core.quota.accounts import Account
from muster.core.room.ledger import Claim, Room
from muster.core.state.backlog import Ask
from muster.core.state.seats import Seat
from muster.core.state.whole import State
from muster.core.values.constraints import is_out_of_service
from muster.core.values.explanation import Explanation, Viewer
from muster.core.values.reasons import (
    BehindStarving,
    Booked,
    NoRoom,
    OverBudget,
    OverMax,
    OverResourceQuota,
    Reason,
    TooManyApplications,
)
from muster.core.values.resources import Amount, Amounts, Tally, add, covers, on_flavor, show, tally, total

SHOWN = 5


def add_numbers(explanation: Explanation, state: State, ask: Ask, reason: Reason, viewer: Viewer) -> None:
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
        explanation.numbers += _free_out_of_service(state, seats, resources)
    elif isinstance(reason, OverBudget):
        spent = next(each for each in state.spending.records[reason.queue] if each.budget == reason.budget)
        hours = round(spent.spent_by(state.now), 1 if reason.budget.hours >= 10 else 4)
        explanation.numbers = f"{hours} of {reason.budget.hours:.15g} hours are spent"
    elif isinstance(reason, Booked):
        explanation.numbers = f"the booking has {len(state.calendar.nodes[reason.window.name])} nodes"
    elif isinstance(reason, OverResourceQuota):
        left = ledger.resource_quotas[gang.key.namespace][reason.quota][reason.resource]
        needs, has = (show({reason.resource: amount}) for amount in (ask.uncreated[reason.resource], max(left, 0)))
        explanation.numbers = f"needs {needs}; ResourceQuota {reason.quota} has {has} left, which other gangs share"
    held: dict[tuple[str, str], Tally] = defaultdict(tally)
    if not reason.is_hopeless():  # For a hopeless ask it would not help if the holders ended.
        for claim in claims:
            add(held[claim.namespace, _holder_of(state, claim)], on_flavor(claim.shape.plain_charge, claim.flavor))
    if isinstance(reason, TooManyApplications):
        resources = [name for name in resources if all(each[name] for each in held.values())] or ["pods"]
    explanation.holders = _largest_holders(held, resources, viewer)


def _holder_of(state: State, claim: Claim) -> str:
    if not (gang := state.gangs.get(claim.gang) if claim.gang else None):
        return f"work outside the queues in {claim.namespace}"
    return f"{claim.namespace}/{title_of(state, gang).removeprefix('gang/').removeprefix('pod/')}"


def _largest_holders(held: dict[tuple[str, str], Tally], resources: list[str], viewer: Viewer) -> list[str]:
    """`held` is by namespace and name. All that the viewer may not see is added up as one holder."""
    relevant = {who: {name: amounts[name] for name in resources if amounts[name]} for who, amounts in held.items()}
    ranked = sorted(filter(relevant.get, relevant), key=lambda who: ([-held[who][name] for name in resources], who))
    seen = [who for who in ranked if viewer.sees(who[0])]
    lines = [f"{who[1]} holds {show(relevant[who])}" for who in seen[:SHOWN]]
    if seen[SHOWN:]:
        lines.append(f"{len(seen) - SHOWN} more")
    if hidden := total(relevant[who] for who in ranked if not viewer.sees(who[0])):
        lines.append(f"work in other namespaces holds {show(hidden)}")
    return lines


def _free_out_of_service(state: State, seats: list[Seat], resources: list[str]) -> str:
    """Returns a clause on the room that looks free, and is on nodes that take no pods."""
    filters, free, nodes = {seat.shape.nodes for seat in seats}, tally(), 0
    for room in state.ledger.rooms.values():
        node = room.node
        if not (node and any(map(is_out_of_service, node.taints))):
            continue
        if any(each.selects(node) for each in filters) and not any(each.allows(node) for each in filters):
            add(free, {name: room.free[name] for name in resources if room.free[name] > 0})
            nodes += 1
    where = "a node that is" if nodes == 1 else f"{nodes} nodes that are"
    return f"; another {show(free)} cannot be used, on {where} cordoned or down" if free else ""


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


def _left(account: Account, name: str, needs: Amount) -> str:
    amounts = account.max[name] - account.used[name], account.max[name]
    left, most = (show({name: max(each, 0)}).partition(" ")[0] for each in amounts)
    return f"needs {show({name: needs})}; {_whose(account)} has {left} left under its max of {most}"
