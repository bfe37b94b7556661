"""The figures behind a reason for waiting, and who holds the room that it is about."""

from collections import defaultdict
from collections.abc import Iterable

from muster.core.quota.accounts import Account
from muster.core.room.ledger import Claim, Room
from muster.core.state.gang import Gang
from muster.core.state.seats import Seat
from muster.core.state.whole import State
from muster.core.values.explanation import Explanation, largest_holders
from muster.core.values.reasons import (
    BehindStarving,
    NoRoom,
    OverMax,
    OverResourceQuota,
    Reason,
    TooManyApplications,
)
from muster.core.values.resources import NOTHING, Amounts, Tally, add, covers, on_flavor, show, tally, total


def add_numbers(
    explanation: Explanation, state: State, gang: Gang, seats: list[Seat], reason: Reason, unborn: Amounts = NOTHING
) -> None:
    ledger, request = state.ledger, total(seat.shape.charge for seat in seats)
    claims: Iterable[Claim] = ()
    resources = [name for name in request if "@" not in name and name != "pods"] or ["pods"]
    if isinstance(reason, OverMax | TooManyApplications | BehindStarving) and reason.queue:
        holder = "" if isinstance(reason, BehindStarving) else reason.holder
        account = next(a for a in ledger.accounts.of(gang.owner) if (a.path, a.holder) == (reason.queue, holder))
        claims = [c for c in ledger.claims.values() if c.owner and account in ledger.accounts.of(c.owner)]
        if isinstance(reason, TooManyApplications):
            explanation.numbers = (
                f"{_whose(account)} runs {len(account.applications)} of its {reason.limit} applications"
            )
        else:
            resources = [reason.resource] if isinstance(reason, OverMax) else [n for n in account.max if n in request]
            explanation.numbers = "; ".join(_left(account, name, request[name]) for name in resources)
    elif isinstance(reason, NoRoom | BehindStarving):
        matching, large_enough = _rooms(state, seats)
        claims = [each for room in large_enough for each in room.claims.values() if each.gang != gang.key]
        resources = list(getattr(reason, "lacking", ()) or resources)
        explanation.numbers = _free_on(large_enough or matching, request, resources)
    elif isinstance(reason, OverResourceQuota):
        left = ledger.resource_quotas[gang.key.namespace][reason.quota][reason.resource]
        needs, has = (show({reason.resource: amount}) for amount in (unborn[reason.resource], max(left, 0)))
        explanation.numbers = f"needs {needs}; ResourceQuota {reason.quota} has {has} left, before other gangs' seats"
    held: dict[str, Tally] = defaultdict(tally)
    for claim in () if reason.is_hopeless() else claims:  # Then it would not help if they ended.
        add(held[_holder(state, claim)], on_flavor(claim.shape.plain_charge, claim.flavor))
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


def _holder(state: State, claim: Claim) -> str:
    gang = state.gangs.get(claim.gang) if claim.gang else None
    if gang is None:
        return f"work outside the queues in {claim.namespace}"
    pod = gang.members.founder() if gang.lone else None
    job = pod and state.cluster.jobs.get(pod.controller)
    return f"{claim.namespace}/{(job or pod or gang.key).name}"
