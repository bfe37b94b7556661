"""Turns a gang's waiting members into asks in the backlog, and granted asks into seats."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain

from msgspec.structs import replace

from muster.core.gangs import budgets, pausing, prediction
from muster.core.gangs.clock import grant_run, has_started, timing_of
from muster.core.gangs.losses import pods_to_come
from muster.core.gangs.whereabouts import demand_for, domain_of
from muster.core.room.demand import Plan, Want
from muster.core.state.backlog import Ask
from muster.core.state.gang import MINIMUM, REPAIR, Gang
from muster.core.state.seats import Seat, seat_for
from muster.core.state.whole import State
from muster.core.values.bounds import gang_excess
from muster.core.values.causes import Code
from muster.core.values.constraints import kinds_of
from muster.core.values.model import Job, OnTimeout, Pod, age, membership
from muster.core.values.reasons import UNDECLARED, MissingMembers, Reason, Waiting
from muster.core.values.resources import NOTHING, FrozenMap, Resources, add, tally, total
from muster.core.values.timing import Timing, latest, shortest


def declared_minimum(gang: Gang) -> dict[str, int]:
    """Returns the minimum of each task group, less its pods that have succeeded and will not be made again."""
    minimum = {group.name: group.minimum for group in gang.spec.groups}
    if gang.members.finished and not gang.job:
        origins = {_origin(member.pod) for member in gang.members.all.values()} - {""}
        for pod in gang.members.finished.values():
            if pod.has_succeeded and _origin(pod) in origins and minimum.get(membership(pod).group):
                minimum[membership(pod).group] -= 1
    if gang.shrunk_to is not None and minimum:
        last = gang.spec.groups[-1].name
        minimum[last] = min(minimum[last], gang.shrunk_to)
    return minimum


def _origin(pod: Pod) -> str:
    return membership(pod).origin or pod.controller


def note_missing(gang: Gang, reason: Reason | None) -> None:
    gang.asking.waits_for = reason


def what_is_missing(state: State, gang: Gang) -> Reason | None:
    """Returns why the gang cannot ask for its minimum yet, or None if it can."""
    members = gang.members
    short = [group for group in gang.spec.groups if members.of(group.name).ready < gang.minimum[group.name]]
    groups = {group.name for group in short if members.of(group.name).blocked}
    if groups or not gang.spec.groups:
        blocked = (member for member in gang.touched_members(members.blocked) if member.group in groups or not groups)
        return next((member.blocker for member in blocked), UNDECLARED)
    if gang.job and gang.job.held:
        return membership(gang.job).hold
    due = prediction.predicts_at(gang)
    if due is not None and state.now >= due:
        return None
    for group in short:
        # A resumed Job or an operator is making its pods, so the gang waits for the real ones.
        if group.shape is None or gang.job or members.of(group.name).ready < group.made_at_once:
            missing = gang.minimum[group.name] - members.of(group.name).ready
            alike = (member for member in members.all.values() if member.group == group.name)
            some = chain(alike if members.of(group.name).ready else (), members.all.values())
            like = (group.shape or next(some).pod.shape).request
            quota = state.ledger.over_resource_quota(gang.key.namespace, {n: a * missing for n, a in like.items()})
            return MissingMembers(sum(gang.minimum.values()), quota)
    return None


def minimum_seats(state: State, gang: Gang) -> list[Seat] | Reason:
    if missing := what_is_missing(state, gang):
        return missing
    members: dict[str, list[Pod]] = defaultdict(list)
    for pod in sorted((member.pod for member in gang.touched_members(gang.unseated)), key=age):
        members[membership(pod).group].append(pod)
    seats: list[Seat] = []
    for group in gang.spec.groups:
        seats += map(seat_for, members[group.name][: gang.minimum[group.name]])
        seats += prediction.unborn_seats(gang, group, members)
    if len(seats) > 1 and (excess := gang_excess(kinds_of(seat.shape for seat in seats))):
        return Waiting(f"the gang is too intricate to plan: {excess}", Code.INVALID)
    return prediction.most_careful_that_fits(state, gang, seats) if prediction.may_be_wrong(gang) else seats


def ask_for_minimum(state: State, gang: Gang, touched: Iterable[str]) -> None:
    founder, ask = gang.founder(), state.backlog.asks_of(gang).get(MINIMUM)
    assert founder
    terms = (*_terms(state, gang), gang.minimum, founder.created, founder.may_preempt)
    if prediction.may_be_wrong(gang):
        terms += (state.cluster.version, gang.retry.failures, pods_to_come(state, gang))
    if not (ask and terms == gang.asking.terms and all(_is_as_asked(state, ask, name) for name in touched)):
        seats = minimum_seats(state, gang)
        ask_for_nothing(state, gang, but=MINIMUM if isinstance(seats, list) else None)
        if isinstance(seats, list):
            set_ask(state, gang, MINIMUM, seats)
        gang.asking.terms, gang.asking.waits_for = terms, None if isinstance(seats, list) else seats


def ask_for_extras(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Gives each waiting member beyond the minimum an ask of its own."""
    terms, asks = _terms(state, gang), state.backlog.asks_of(gang)
    changed = touched if terms == gang.asking.terms else [*asks, *gang.unseated]
    for name in changed:
        if name in gang.unseated:
            set_ask(state, gang, name, [seat_for(gang.members.all[name].pod, extra=True)])
        elif name in asks and name != REPAIR:
            state.backlog.remove(asks[name])
    gang.asking.terms = terms


def ask_for_nothing(state: State, gang: Gang, *, but: str | None = None) -> None:
    for ask in list(state.backlog.asks_of(gang).values()):
        if ask.name != but:
            state.backlog.remove(ask)
    gang.asking.terms = None


def _terms(state: State, gang: Gang) -> tuple[object, ...]:
    """Returns all that the gang's asks depend on, apart from their own pods. If it changes, they are made anew."""
    return gang.declared, gang.retry.avoid, state.ledger.accounts, state.spending.spent, domain_of(state, gang)


def _is_as_asked(state: State, ask: Ask, uid: str) -> bool:
    """Whether the ask for the minimum still stands after a change to that member. Copies new labels into the ask."""
    gang, place = ask.gang, (ask.places or {}).get(uid)
    if uid not in gang.unseated:
        return place is None
    pod, group = gang.members.all[uid].pod, gang.members.all[uid].group
    if place is None:
        end = 0
        for name, size in gang.minimum.items():
            end += size
            if name == group and size:
                youngest = gang.members.all.get(ask.seats[end - 1].pod)
                return youngest is not None and age(youngest.pod) < age(pod)
        return True
    seat, order = ask.seats[place], membership(pod).timing.ordered
    if (seat.shape, seat.group) != (pod.shape, group) or latest((ask.timing.ordered, order)) != ask.timing.ordered:
        return False
    if seat.labels != pod.labels:
        if ask.by_labels or state.ledger.repelling or ask.variants:
            return False
        assert isinstance(ask.demand.wants, list)
        ask.seats[place], ask.demand.wants[place] = seat_for(pod), Want(pod.shape, pod.labels)
    return True


def set_ask(state: State, gang: Gang, name: str, seats: list[Seat]) -> None:
    """Puts the gang's ask of that name in the backlog. An ask that has not changed keeps its place."""
    asker = gang.founder() if name in (MINIMUM, REPAIR) else gang.members.all[name].pod
    assert asker
    uncreated = [seat.shape.request for seat in seats if not seat.pod and name != REPAIR]
    ask = Ask(
        gang,
        name,
        gang.owner,
        seats,
        demand_for(state, gang, seats),
        request=quota_to_repair(state, seats) if name == REPAIR else quota_for(seats),
        uncreated=total(uncreated) if uncreated else NOTHING,
        priority=gang.priority if name == REPAIR else asker.priority,
        created=_arrival(state, gang, asker) if name == MINIMUM else asker.created,
        may_preempt=asker.may_preempt,
        timing=_timing(gang, seats),
    )
    if has_started(gang):
        ask.is_opportunistic = gang.is_opportunistic
    else:
        ask.is_opportunistic = budgets.is_opportunistic(state, gang.owner, ask.timing, ask.request)
    if before := state.backlog.asks_of(gang).get(name):
        ask.by_labels = before.by_labels
        if (before.seats, before.created, before.lane.likeness) == (seats, ask.created, _likeness(state, ask)):
            return
        state.backlog.remove(before)
    if name == MINIMUM:
        ask.places = {seat.pod: place for place, seat in enumerate(seats) if seat.pod}
    _enter(state, ask)


def _arrival(state: State, gang: Gang, founder: Pod | Job) -> float:
    """Returns since when the gang counts as waiting. A batch job keeps its age when its operator makes new pods."""
    job = None if gang.declared.timing.service else state.cluster.jobs.get(gang.declared.job)
    return min(founder.created, job.created) if job else founder.created


def quota_for(seats: list[Seat]) -> Resources:
    return total(seat.shape.charge for seat in seats) if seats[1:] else seats[0].shape.charge


def quota_to_repair(state: State, seats: list[Seat]) -> Resources:
    """Returns the quota that lost seats need beyond what they have kept. A lowered max does not take that away."""
    needed = tally()
    for seat in seats:
        if not seat.extra:  # An extra one stands for a member that is past the gate, and is charged itself.
            add(needed, seat.shape.charge)
            add(needed, state.ledger.claims[seat.id].charged, -1)
    return FrozenMap({name: amount for name, amount in needed.items() if amount > 0})


def _timing(gang: Gang, seats: list[Seat]) -> Timing:
    """Returns the gang's timing, with the latest order for a member on these seats, or else their shortest limit."""
    own = [membership(gang.members.all[seat.pod].pod).timing for seat in seats if seat.pod]
    timing = timing_of(gang, latest(each.ordered for each in own))
    least = shortest(timing.limit, *(each.limit for each in own))
    return timing if timing.ordered or least == timing.limit else dataclasses.replace(timing, limit=least)


def moves_to_another_lane(state: State, ask: Ask) -> bool:
    """If another pod's anti-affinity selects the ask's pods, moves it to a lane for its labels and returns True."""
    ledger, labels = state.ledger, (want.labels for want in ask.demand.wants)
    if ask.by_labels or not ledger.repelling or not ledger.repels(ask.owner.namespace, labels):
        return False
    state.backlog.remove(ask)
    _enter(state, ask, by_labels=True)
    return True


def _enter(state: State, ask: Ask, *, by_labels: bool = False) -> None:
    ask.by_labels = by_labels or any(shape.minds_neighbours for shape in ask.shapes)
    state.backlog.add(ask, _likeness(state, ask))
    head = ask.lane.head
    if ask.gang.lone and head.gang.lone and ask.demand == head.demand:  # Many like pods then need less memory.
        ask.demand, ask.shapes = head.demand, head.shapes


def take_seats(state: State, ask: Ask, plan: Plan) -> list[tuple[Seat, str]]:
    """Takes the ask out of the backlog. Returns its seats with their nodes, in the order of the plan."""
    gang = ask.gang
    grant_run(state, ask)
    if forecast := state.backlog.asks_of(gang)[ask.name].first_forecast:
        state.history.note_start(forecast[1], state.now - forecast[0])
    state.backlog.remove(ask)
    ask.lane.served_at = state.now
    gang.set_retry(replace(gang.retry, reason=None))
    order = [*plan, *(index for index in range(len(ask.seats)) if index not in plan)]
    seats = [seat if seat.id else gang.numbered(seat) for seat in ask.seats]
    return [(seats[index], plan.get(index, "")) for index in order]


def reacts_to_never_fitting(ask: Ask) -> bool:
    """Whether the gang acts if it can never fit, whatever else it is waiting for.

    It then shrinks, fails or disbands, or its Job is resumed to see the real pods.
    """
    gang, spec = ask.gang, ask.gang.spec
    is_suspended = gang.job is not None and gang.job.held
    return ask.name == MINIMUM and (spec.estimated or spec.on_timeout is not OnTimeout.REQUEUE or is_suspended)


def _likeness(state: State, ask: Ask) -> Hashable:
    """Returns the key of the ask's lane. It is equal for asks that would get the same verdict."""
    accounts, demand, gang = state.ledger.accounts, ask.demand, ask.gang
    if ask.is_repair:
        return gang.key, ask.request, ask.by_labels, demand.domain, demand.avoid, demand.parts
    properties = accounts.leaf(ask.owner).properties
    apps_matter = properties.fair or properties.preempt_within
    apps_matter = apps_matter or any(account.max_applications for account in accounts.of(ask.owner))
    shares_app = apps_matter and (gang.app != str(gang.key) or (ask.name != MINIMUM and not gang.lone))
    kinds = Counter((want.shape, FrozenMap(want.labels)) for want in demand.wants) if ask.by_labels else ask.shapes
    return (
        ask.owner,
        gang.app if shares_app else "",
        pausing.replaced_by(state, ask),
        (ask.is_opportunistic, budgets.spent_for(state, gang)),
        frozenset(kinds.items()),
        ask.timing if ask.name == MINIMUM or gang.lone else gang.key,  # An extra member ends with its gang.
        (demand.topology, demand.domain, demand.avoid, demand.preferred),
        tuple((part, demand.wants[part.indexes[0]].shape) for part in demand.parts),
        _groups(ask) if state.ledger.flavors.all else None,
        (ask.uncreated, ask.priority, ask.may_preempt, gang.spec.estimated, reacts_to_never_fitting(ask)),
    )


def _groups(ask: Ask) -> Hashable:
    """Returns the part of a lane's key that decides flavors. Each task group gets one, which its extras share."""
    sizes = tuple(Counter(seat.group for seat in ask.seats).values())
    return ask.gang.spec.flavors, sizes if ask.name == MINIMUM else ask.seats[0].group
