"""Who gets a reservation: of those that compete for the same room, the first in fair order that has waited long enough.

A reservation floats. It is a time and an amount, planned again as things change, and no set of nodes. It stays with
its holder until that starts, unless work of a higher priority has waited long enough too.
"""

from collections.abc import Iterable, Iterator

from muster.core.gangs.pausing import is_held_by_pause
from muster.core.gangs.variants import variant
from muster.core.preempt.rights import outranks
from muster.core.room.fit import plan
from muster.core.room.ledger import Ledger
from muster.core.state.agenda import NEVER, Need, Wait
from muster.core.state.backlog import Ask, Lane
from muster.core.state.gang import REPAIR
from muster.core.state.reservations import Contest, Holder, Line, Outlook, Reservation
from muster.core.state.whole import State
from muster.core.turns import crowds
from muster.core.turns.fairness import FairOrder
from muster.core.turns.outlook import contest_of, look_ahead, still_lacks_seats
from muster.core.values.constraints import NodeFilter
from muster.core.values.queues import ROOT
from muster.core.values.reasons import NoRoom, Reason

_ALL_LEAVES = ""  # In a line, for the crowd of all lines with its contest.
_IN_A_LEAF_AT_ONCE, _BARS_HANDED_ON = 16, 100  # They are stored in its record.


def ask_of(state: State, holder: Holder) -> Ask | None:
    """On the flavors that its reservation is for."""
    gang, reservation = state.gangs.get(holder[0]), state.backlog.reservations.held.get(holder)
    ask = state.backlog.asks_of(gang).get(holder[1]) if gang else None
    return variant(state, ask, reservation.choice) if ask and reservation and reservation.choice else ask


def starves_at(state: State, ask: Ask) -> float:
    """A lane of single pods that is being served is not starving, however old its backlog."""
    if ask.is_repair:
        return 0
    since = max(ask.created, ask.lane.served_at) if len(ask.seats) == 1 else ask.created
    return since + state.ledger.accounts.leaf(ask.owner).properties.starvation_delay


def takes_over(state: State, ask: Ask, holder: Ask) -> bool:
    if ask.is_repair != holder.is_repair:
        return ask.is_repair
    return outranks(state.ledger.accounts, ask, holder) and state.now >= starves_at(state, ask)


def offer_reservation(
    state: State, order: FairOrder, lacking: list[tuple[Ask, Reason]]
) -> tuple[tuple[Wait, ...], float]:
    """For the variants of an ask that lack room. Returns what it waits for, and until when, before it can have one."""
    reservations, ask = state.backlog.reservations, lacking[0][0]
    if ask.lane in reservations.of_lane:
        return (), NEVER
    if state.now < (due := starves_at(state, ask)):
        return (), due
    lines = {each: (each.owner.queue, contest_of(state.ledger, each, reason)) for each, reason in lacking}
    if not (next_in := [each for each, line in lines.items() if _is_next(state, order, each, line)]):
        for line in dict.fromkeys(lines.values()):
            reservations.stand_in_line(ask.lane, line, (not ask.is_repair, -ask.priority, ask.created))
        return (), NEVER
    outlooks = {each: found for each in next_in if (found := look_ahead(state, each, lines[each][1]))}
    if not outlooks:
        return ((Need.USAGE, ROOT),), NEVER  # A pod in its way has outstayed its grace period.
    ask, outlook = min(outlooks.items(), key=lambda pair: pair[1].at)
    line = lines[ask]
    for rival in list(rivals(state, line[1])):
        _displace(state, rival)
    reservation = reservations.add((ask.gang.key, ask.name), ask.owner.queue, int(state.now * 1000))
    earlier = (each for each, contest in reservations.just_ended.items() if _compete(state.ledger, line[1], contest))
    barred = {user: None for each in earlier for user in (*each.inherited, *each.barred)}
    reservation.inherited, reservation.choice = tuple(barred)[-_BARS_HANDED_ON:], ask.choice
    _keep(state, reservation, ask, outlook)
    return (), NEVER


def call_next(state: State, order: FairOrder, line: Line) -> None:
    """Wakes only the first lane of those that wait for a reservation on the same room."""
    (leaf, contest), backlog, work = line, state.backlog, state.agenda.lines
    if leaf == _ALL_LEAVES:
        work.sleep(line, (Need.TURN_TO_RESERVE,) if contest in backlog.crowds else ())
        _call_the_crowd(state, order, contest)
        return
    lane = _first_in(state, line)
    is_crowded = crowds.is_crowded(state) and not (lane and lane.is_repair)
    if lane and is_crowded:
        backlog.join_crowd(contest, lane)
    if contest in backlog.crowds or (_ALL_LEAVES, contest) in work.waits:
        work.due[_ALL_LEAVES, contest] = None
    work.sleep(line, (*[Need.TURN_TO_RESERVE] * (not is_crowded), (Need.QUOTA, leaf)) if lane else ())
    if lane and _is_next(state, order, lane.head, line):
        backlog.wake(lane)


def _first_in(state: State, line: Line) -> Lane | None:
    waiting = state.backlog.reservations.lines.get(line)
    return waiting[0][-1] if waiting else None


def _call_the_crowd(state: State, order: FairOrder, contest: Contest) -> None:
    """While the room is reserved only a higher priority can take it over, and that is first in fair order."""
    if not (crowd := state.backlog.crowds.get(contest)):
        return
    among, root = crowds.order_of(state, crowd), state.ledger.accounts.queues[ROOT]
    if any(rivals(state, contest)):
        leaves: Iterable[str] = [lane.queue for lane in filter(None, [among.next_lane()])]
    else:
        leaves = (each.path for each in among.leaves_without_a_lead(root))
    for leaf in leaves:
        if (lane := _first_in(state, (leaf, contest))) and _is_next(state, order, lane.head, (leaf, contest)):
            state.backlog.wake(lane)
            return


def _is_next(state: State, order: FairOrder, ask: Ask, line: Line) -> bool:
    holders = (ask_of(state, rival.holder) for rival in rivals(state, line[1]))
    return all(holder is None or takes_over(state, ask, holder) for holder in holders) and (
        ask.is_repair or _may_reserve_in_leaf(state, order, ask)
    )


def _may_reserve_in_leaf(state: State, order: FairOrder, ask: Ask) -> bool:
    if state.backlog.reservations.count_in(ask.owner.queue) >= _IN_A_LEAF_AT_ONCE:
        return False
    # Rivals that have not waited so long yet would lose their share to it.
    return not order.lead_over_rivals(state.ledger.accounts.leaf(ask.owner))


def _displace(state: State, reservation: Reservation) -> None:
    """Ends a reservation for a rival's sake. Its holder gets a turn, in which it lines up for the next one."""
    if holder := ask_of(state, reservation.holder):
        state.agenda.lanes.due[holder.lane] = None
    state.backlog.reservations.remove(reservation)


def _precedence(reservation: Reservation) -> tuple[bool, int]:
    return reservation.holder[1] != REPAIR, reservation.number


def rivals(state: State, contest: Contest) -> Iterator[Reservation]:
    reservations = state.backlog.reservations
    in_quota = {each: None for account in sorted(contest.accounts) for each in reservations.in_account.get(account, ())}
    for each in reservations.on_nodes if contest.nodes else in_quota:
        assert each.outlook
        if _compete(state.ledger, contest, each.outlook.contest):
            yield each


def _compete(ledger: Ledger, one: Contest, other: Contest) -> bool:
    return not one.resources.isdisjoint(other.resources) and (
        share_a_node(ledger, one.nodes, other.nodes) or not one.accounts.isdisjoint(other.accounts)
    )


def share_a_node(ledger: Ledger, some: frozenset[NodeFilter], others: frozenset[NodeFilter]) -> bool:
    return any(a == b or not ledger.matching(a).keys().isdisjoint(ledger.matching(b)) for a in some for b in others)


def review(state: State, holder: Holder) -> None:
    """Plans a reservation again, or ends it."""
    reservations, ledger = state.backlog.reservations, state.ledger
    if not (reservation := reservations.held.get(holder)):
        return
    ask, outlook = ask_of(state, holder), None
    if ask and _may_keep(state, ask, reservation):
        contest = contest_of(ledger, ask, None)
        if contest.nodes and isinstance(result := still_lacks_seats(state, ask) or plan(ledger, ask.demand), NoRoom):
            outlook = look_ahead(state, ask, contest_of(ledger, ask, result))
        elif contest.accounts or not ledger.blocker(ask.owner, ask.gang.app, ask.request):
            outlook = look_ahead(state, ask, contest)
    others = [each for each in rivals(state, outlook.contest) if each is not reservation] if outlook else []
    if outlook and outlook.at <= state.now:  # It fits now. That is no contest, and its turn is about to come.
        others = []
    if not (ask and outlook):
        reservations.remove(reservation)
        return
    if any(_precedence(each) < _precedence(reservation) for each in others):
        _displace(state, reservation)
        return
    for each in others:
        _displace(state, each)
    _bar_those_who_delay(state, reservation, outlook)
    _keep(state, reservation, ask, outlook)


def _may_keep(state: State, ask: Ask, reservation: Reservation) -> bool:
    ledger = state.ledger
    return (
        (ask.owner.queue, ask.choice) == (reservation.queue, reservation.choice)
        and (ask.is_repair or bool(ask.choice) == bool(ledger.flavors.all))
        and state.backlog.reservations.of_lane.get(ask.lane) in (None, reservation)
        and not is_held_by_pause(state, ask)
        and not ledger.resource_quota_blocker(ask.owner.namespace, ask.unborn)
    )


def _bar_those_who_delay(state: State, reservation: Reservation, outlook: Outlook) -> None:
    running = []
    for gang in filter(None, map(state.gangs.get, reservation.passers)):
        if (end := state.timeline.end_of(gang)) and (due := dict(end.run.passed).get(reservation.number)) is not None:
            running.append(gang.key)
            if state.now < due:
                outlook.review_at = min(outlook.review_at, due)
            elif due < outlook.at <= end.at:
                state.backlog.reservations.bar(reservation, gang.owner.user)
    reservation.passers = running


def _keep(state: State, reservation: Reservation, ask: Ask, outlook: Outlook) -> None:
    state.backlog.reservations.set_outlook(reservation, ask.lane, outlook)
    top = min((path for path, _ in outlook.contest.accounts), key=len, default=ROOT)
    waits: list[Wait] = [(Need.USAGE, top), Need.OTHER_NODES]
    waits += [Need.NEIGHBOURS] if ask.by_labels else []
    waits += [(Need.RESOURCE_QUOTA, ask.owner.namespace)] if ask.unborn else []
    state.agenda.reservations.sleep(reservation.holder, tuple(waits), outlook.review_at)
