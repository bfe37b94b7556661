"""Growth of a pod in place. It is charged from the moment that it is allowed, so two cannot pass a max together."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.state.gang import Gang
from muster.core.state.members import Growth, larger_of
from muster.core.state.whole import State
from muster.core.values.reasons import OverMax
from muster.core.values.resources import Amounts, FrozenMap, covers, on_flavor

_LONGEST_REQUEST = 35.0  # The API server gives up on a write after 34 seconds.


def ask_to_grow(state: State, uid: str, request: Amounts, now: float, *, is_dry_run: bool) -> OverMax | None:
    """Returns the max that forbids the new request. A pod that still waits is simply planned with its new size."""
    member, claim = state.member(uid), state.ledger.claims.get(uid)
    if not (member and claim and claim.owner):
        return None
    has = member.charge or member.pod.shape.plain_charge
    more = FrozenMap({name: amount - has.get(name, 0) for name, amount in request.items() if amount > has.get(name, 0)})
    for account in state.ledger.accounts.of(claim.owner):
        if isinstance(over := account.over_quota(on_flavor(more, claim.flavor), claim.app), OverMax):
            return over
    if not is_dry_run:
        growth = Growth(larger_of(request, member.growth.request if member.growth else {}), now + _LONGEST_REQUEST)
        state.gang_of[uid].put_member(replace(member, growth=growth))
    return None


def follow_growth(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Forgets a growth once the pod shows it, or once it can no longer come."""
    for member in gang.touched_members(touched):
        if not (growth := member.growth):
            continue
        if state.now >= growth.until or covers(member.pod.shape.plain_charge, growth.request):
            gang.put_member(replace(member, growth=None))
        else:
            state.look_again(gang, growth.until)
