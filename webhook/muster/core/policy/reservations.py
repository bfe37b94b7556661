"""Who gets a reservation: of the work that competes for the same room, the first in fair order that has waited long.

A reservation floats. It is a time and an amount, planned again as things change, and not a set of nodes. Its holder
keeps it until it starts, unless a repair, or work of a higher priority that has waited long too, takes it over.
"""

from collections.abc import Iterator
from typing import NamedTuple

from muster.core.gangs import budgets
from muster.core.gangs.clock import estimate_needs
from muster.core.gangs.pausing import is_stopped_by_pause
from muster.core.policy.fair_order import FairOrder, counts_from
from muster.core.policy.flavors import variant
from muster.core.policy.look_ahead import look_ahead, shortage_of
from muster.core.policy.planner import Planner
from muster.core.preempt.rights import outranks
from muster.core.room.ledger import Ledger
from muster.core.state.backlog import Ask
from muster.core.state.gang import REPAIR
from muster.core.state.reservations import Holder, Line, Reservation, ReservationPlan, Shortage
from muster.core.state.whole import View
from muster.core.values.constraints import NodeFilter
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import ROOT
from muster.core.values.reasons import NoRoom, Reason
from muster.core.values.timing import NEVER

# Reservations and their barred users are stored in the leaf's record, which has to stay small.
_IN_A_LEAF_AT_ONCE, _BARS_HANDED_ON = 16, 100


class Keep(NamedTuple):
    """The ask has a reservation with this plan."""

    ask: Ask
    plan: ReservationPlan
    displaced: list[Reservation]  # The rival reservations that end for its sake.
    inherited_bars: tuple[str, ...] = ()  # Users who delayed the reservations that this new one waited behind.


class NotYet(NamedTuple):
    """The ask gets no reservation now. It waits in these lines for one, or else for these needs or until this time."""

    lines: tuple[Line, ...] = ()
    place: tuple[float, ...] = ()
    needs: tuple[Awaited, ...] = ()
    until: float = NEVER


class End(NamedTuple):
    """A reservation ends. If a rival has displaced it, its holder lines up for the next one."""

    is_displaced: bool = False


def offer_reservation(
    state: View, planner: Planner, order: FairOrder, lacking: list[tuple[Ask, Reason]]
) -> Keep | NotYet:
    """Decides about an ask that has no reservation. `lacking` has each choice of flavors on which it lacks room."""
    due = starves_at(state, lacking[0][0])
    if state.now < due:
        return NotYet(until=due)
    lines = {ask: (ask.owner.queue, shortage_of(state.ledger, ask, reason)) for ask, reason in lacking}
    first = lacking[0][0]
    place, reservations = place_in_line(state, first), state.backlog.reservations
    next_in_line = [
        ask for ask, line in lines.items() if reservations.would_lead(line, place) and is_next(state, order, ask, line)
    ]
    if not next_in_line:
        return NotYet(tuple(dict.fromkeys(lines.values())), place, tuple(estimate_needs(state, first)))
    plans = {ask: found for ask in next_in_line if (found := look_ahead(state, planner, ask, lines[ask][1]))}
    if not plans:  # A pod in the ask's way has outstayed its grace period, or no gap between bookings is long enough.
        return NotYet(needs=((Need.USAGE, ROOT),))
    ask, reserved = min(plans.items(), key=lambda pair: pair[1].at)
    displaced, just_ended = list(rivals(state, reserved.shortage)), state.backlog.reservations.just_ended
    earlier = [each for each, shortage in just_ended.items() if _compete(state.ledger, reserved.shortage, shortage)]
    barred = {user: None for each in (*earlier, *displaced) for user in (*each.inherited, *each.barred)}
    return Keep(ask, reserved, displaced, tuple(barred)[-_BARS_HANDED_ON:])


def place_in_line(state: View, ask: Ask) -> tuple[float, ...]:
    """Returns a sort key among the asks of one leaf that wait for a reservation."""
    return not ask.is_repair, -ask.priority, counts_from(state, ask), ask.created


def review(state: View, planner: Planner, reservation: Reservation) -> Keep | End:
    """Plans a reservation again after a change. Where two have come to compete, a repair or else the older one wins."""
    ask = ask_of(state, reservation.holder)
    reserved = _plan_again(state, planner, ask) if ask and _may_keep(state, ask, reservation) else None
    if not (ask and reserved):
        return End()
    if reserved.at <= state.now:  # The ask fits, and its turn is about to come.
        return Keep(ask, reserved, [])
    others = [each for each in rivals(state, reserved.shortage) if each is not reservation]
    if any(_precedence(each) < _precedence(reservation) for each in others):
        return End(is_displaced=True)
    return Keep(ask, reserved, others)


def _may_keep(state: View, ask: Ask, reservation: Reservation) -> bool:
    ledger = state.ledger
    return (
        (ask.owner.queue, ask.choice) == (reservation.queue, reservation.choice)
        and (ask.is_repair or bool(ask.choice) == bool(ledger.flavors.all))
        and state.backlog.reservations.of_lane.get(ask.lane) in (None, reservation)
        and not (is_stopped_by_pause(state, ask) or ask.is_opportunistic or budgets.why_it_waits(state, ask))
        and not ledger.over_resource_quota(ask.owner.namespace, ask.uncreated)
    )


def _plan_again(state: View, planner: Planner, ask: Ask) -> ReservationPlan | None:
    shortage = shortage_of(state.ledger, ask, None)
    if shortage.nodes:
        result = planner.find_nodes(ask)
        if isinstance(result, NoRoom):
            shortage = shortage_of(state.ledger, ask, result)
        elif state.ledger.over_quota(ask.owner, ask.gang.app, ask.request):
            return None  # It waits for maxapplications, which no reservation helps with.
    return look_ahead(state, planner, ask, shortage)


def _precedence(reservation: Reservation) -> tuple[bool, int]:
    return reservation.holder[1] != REPAIR, reservation.number


def starves_at(state: View, ask: Ask) -> float:
    """Returns when the ask will have waited long enough for a reservation."""
    if ask.is_repair:
        return 0
    # A lane of single pods that is being served is not starving, however old its backlog.
    since = max(ask.created, ask.lane.served_at) if len(ask.seats) == 1 else ask.created
    return since + state.ledger.accounts.leaf(ask.owner).properties.starvation_delay


def takes_over(state: View, ask: Ask, holder: Ask) -> bool:
    """Whether the ask comes before the holder of a reservation."""
    if ask.is_repair != holder.is_repair:
        return ask.is_repair
    return outranks(state.ledger.accounts, ask, holder) and state.now >= starves_at(state, ask)


def is_next(state: View, order: FairOrder, ask: Ask, line: Line) -> bool:
    """Whether an ask that has waited long enough may have the reservation for that shortage now."""
    holders = (ask_of(state, rival.holder) for rival in rivals(state, line[1]))
    if not all(holder is None or takes_over(state, ask, holder) for holder in holders):
        return False
    if ask.is_repair:
        return True
    if state.backlog.reservations.count_in(ask.owner.queue) >= _IN_A_LEAF_AT_ONCE:
        return False
    # A queue that has more than its share would take the room from rivals that have not yet waited long enough.
    return not order.lead_over_rivals(state.ledger.accounts.leaf(ask.owner))


def ask_of(state: View, holder: Holder) -> Ask | None:
    """Returns the ask that holds a reservation, on the flavors that the reservation is for."""
    gang, reservation = state.gangs.get(holder[0]), state.backlog.reservations.held.get(holder)
    ask = state.backlog.asks_of(gang).get(holder[1]) if gang else None
    return variant(state, ask, reservation.choice) if ask and reservation and reservation.choice else ask


def rivals(state: View, shortage: Shortage) -> Iterator[Reservation]:
    """Yields the reservations that compete for the same room."""
    reservations = state.backlog.reservations
    near = reservations.on_nodes
    if not shortage.nodes:
        near = {each: None for key in sorted(shortage.accounts) for each in reservations.in_account.get(key, ())}
    for each in near:
        assert each.plan
        if _compete(state.ledger, shortage, each.plan.shortage):
            yield each


def _compete(ledger: Ledger, one: Shortage, other: Shortage) -> bool:
    if one.resources.isdisjoint(other.resources):
        return False
    return share_a_node(ledger, one.nodes, other.nodes) or not one.accounts.isdisjoint(other.accounts)


def share_a_node(ledger: Ledger, some: frozenset[NodeFilter], others: frozenset[NodeFilter]) -> bool:
    return any(a == b or not ledger.matching(a).keys().isdisjoint(ledger.matching(b)) for a in some for b in others)
