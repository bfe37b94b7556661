"""Follows the bookings as time passes, and tells and then preempts the work that is still on a booking's nodes."""

from collections.abc import Collection, Iterable
from functools import cache, partial
from itertools import islice

from muster.core.gangs.clock import note_booked_from
from muster.core.gangs.notice import preemption_time, told_from
from muster.core.preempt.bounds import Bounds
from muster.core.preempt.carrying_out import add_stops, evict_victim
from muster.core.preempt.picking_nodes import nodes_of_bookings
from muster.core.preempt.victims import Victim, candidates
from muster.core.state.agenda import Change
from muster.core.state.gang import Gang
from muster.core.state.members import Eviction
from muster.core.state.stops import Stop, booked_node
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.bookings import Window
from muster.core.values.dates import rfc3339
from muster.core.values.events import EventReason
from muster.core.values.model import membership
from muster.core.values.needs import Need
from muster.core.values.queues import ROOT
from muster.core.values.timing import NEVER

_NODES_AT_ONCE = 200  # So that a booking of a large cluster can be cleared over several decisions.


def follow_calendar(state: State) -> None:
    """Opens and closes bookings, and keeps their nodes up to date. In between it needs only one timer."""
    calendar, agenda = state.calendar, state.agenda
    if not agenda.calendar.take() and calendar.source is state.ledger.accounts.tree.bookings:
        return
    records, nodes, before = calendar.records, calendar.nodes, _standing(state, calendar.as_of)
    calendar.advance(state.now)
    calendar.set_nodes(nodes_of_bookings(state))
    agenda.calendar.sleep(None, until=calendar.next_change(state.now))
    after, changed = _standing(state, state.now), set[str]()
    for name in before.keys() | after.keys():
        old, new = nodes.get(name, frozenset()), calendar.nodes.get(name, frozenset())
        if before.get(name) != after.get(name):
            changed |= old | new
        elif old is not new:
            changed |= old ^ new
    _find_when_work_is_preempted(state, changed)
    if before != after:
        agenda.note(Change.RULES_CHANGED)
    if calendar.records != records:
        agenda.note(Change.QUEUE_CHANGED, ROOT)


def _standing(state: State, now: float) -> dict[str, object]:
    calendar = state.calendar
    return {each.name: (calendar.bookings[each.name], each, each.start <= now) for each in calendar.windows}


def _find_when_work_is_preempted(state: State, nodes: Iterable[str]) -> None:
    """After the bookings of these nodes have changed, looks again at each gang on them."""
    claims, all_nodes = state.ledger.claims, set[str]()
    for gang in _gangs_on(state, sorted(nodes)):
        own = {claims[name].node for name in (*gang.members.all, *gang.seats.all) if name in claims}
        window = _first_on(state, own, gang)
        note_booked_from(gang, window.start if window else NEVER)
        all_nodes |= own
    state.agenda.booked_nodes.due.update(dict.fromkeys(sorted(all_nodes)))


def _gangs_on(state: State, nodes: Iterable[str]) -> list[Gang]:
    rooms = filter(None, map(state.ledger.rooms.get, nodes))
    keys = {claim.gang: None for room in rooms for claim in room.claims.values() if claim.gang}
    return [state.gangs[key] for key in keys]


def _first_on(state: State, nodes: Collection[str], gang: Gang) -> Window | None:
    return state.calendar.first_for_others(nodes, gang.owner.queue, is_opportunistic=gang.is_opportunistic)


def clear_booked_nodes(state: State) -> None:
    """Looks at the nodes that have new pods or other bookings, whose work is due a notice or a stop, or is stuck."""
    work, choices = state.agenda.booked_nodes, cache(partial(_possible_victims, state))
    overdue: dict[Gang, tuple[Window, set[str]]] = {}  # Each with the nodes that it has to leave now.
    for node in list(islice(work.due, _NODES_AT_ONCE)):
        del work.due[node]
        stops: dict[Gang, list[Stop]] = {}
        moments = [NEVER]
        for gang in _gangs_on(state, [node]):
            if not (window := _first_on(state, [node], gang)):
                continue
            if window.start < gang.clock.booked_from:
                note_booked_from(gang, window.start)
                _warn(state, gang, window)
            if state.now < (told_at := told_from(gang, window.start)):
                moments.append(told_at)
                continue
            if not _staying_on(state, gang, [node]):
                continue
            victims = _choose(state, gang, {node}, choices(gang))
            # Work that asks for notice gets that of a preemption, even if the booking was made too late for it.
            stops_at = max([window.start, *(choices(gang)[victim] for victim in victims)])
            for victim in victims:
                add_stops(stops, state, victim, stops_at, _message(window))
            if stops_at <= state.now:
                overdue.setdefault(gang, (window, set()))[1].add(node)
            else:
                moments.append(stops_at)
        state.stops.set(booked_node(node), stops)
        work.sleep(node, until=min(moments))
    if not overdue:
        return
    disruption_budgets = Bounds(state.ledger, state.cluster, lambda _: [], (), ())
    for gang, (window, nodes) in overdue.items():
        _preempt(state, gang, window, nodes, disruption_budgets)
        for node in nodes:
            if _staying_on(state, gang, [node]):  # A disruption budget has spared its pods, for now.
                work.sleep(node, (Need.VICTIMS,), work.times.get(node, NEVER))


def _staying_on(state: State, gang: Gang, nodes: Iterable[str]) -> set[str]:
    """Returns the gang's claims on those nodes, without pods that are leaving or that muster never stops."""
    found = set()
    for room in filter(None, map(state.ledger.rooms.get, nodes)):
        for name, claim in room.claims.items():
            member = gang.members.all.get(name)
            if claim.gang == gang.key and claim.leaves_by is None and not (member and membership(member.pod).adopted):
                found.add(name)
    return found


def _warn(state: State, gang: Gang, window: Window) -> None:
    run, founder = gang.clock.run, gang.founder()
    if (
        run
        and founder
        and not (run.longest or run.opportunistic or membership(founder).adopted)
        and window.start > state.now
    ):
        message = f"it has no time limit, and booking {window.name} preempts it if it still runs at "
        state.do(Announce(founder, EventReason.BOOKING_AHEAD, message + rfc3339(window.start)))


def _possible_victims(state: State, gang: Gang) -> dict[Victim, float]:
    """Returns the ways to take room from the gang, each with the end of its notice, or 0 if it asks for none."""
    found = candidates(state, [gang], lambda *_: True, has_min_runtime=False)
    return {victim: preemption_time(state, victim.pods) or 0 for victim in found}


def _choose(state: State, gang: Gang, nodes: set[str], found: Collection[Victim]) -> list[Victim]:
    """Returns the gang's pods on those nodes one by one if it can do without them, and otherwise the whole gang."""
    claims = state.ledger.claims
    chosen = [each for each in found if each.part_of and claims[each.claims[0]].node in nodes]
    if _staying_on(state, gang, nodes).issubset(name for victim in chosen for name in victim.claims):
        return chosen
    return [each for each in found if each.whole] or chosen


def _message(window: Window) -> str:
    return f"preempted because booking {window.name} has its node from {rfc3339(window.start)}"


def _preempt(state: State, gang: Gang, window: Window, nodes: set[str], bounds: Bounds) -> None:
    if not _staying_on(state, gang, nodes):  # It has gone with another gang of its job.
        return
    for victim in _choose(state, gang, nodes, _possible_victims(state, gang)):
        if bounds.allow([victim]):
            bounds.take([victim])
            eviction = Eviction(_message(window), state.now, preempted=True, decided=state.now, booking=window.name)
            evict_victim(state, victim, eviction)
