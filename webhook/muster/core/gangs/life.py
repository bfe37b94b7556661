"""One step in a gang's life.

A step looks at the gang as it is and not at what just happened, so it does the same after a restart. It looks only at
the parts that were touched. What it changes is touched in turn, so steps follow each other until nothing changes.
"""

from collections.abc import Collection

from msgspec.structs import replace

from muster.core.gangs import (
    asks,
    breaking_up,
    clock,
    handover,
    losses,
    prediction,
    promised_room,
    repair,
    scaling,
    seating,
)
from muster.core.gangs.eviction import evict, follow_evictions
from muster.core.gangs.holding import give_back, remove_seats, write_placeholders
from muster.core.gangs.jobs import follow_resource_quota, start_job
from muster.core.gangs.retention import note_ended
from muster.core.state.agenda import NEVER, Need, Wait
from muster.core.state.gang import MINIMUM, REPAIR, Gang, Retry
from muster.core.state.members import Eviction
from muster.core.state.phases import Step
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.model import OnTimeout, Phase, membership
from muster.core.values.queues import lineage
from muster.core.values.reasons import TIMED_OUT, MissingMembers, Reason, Refused, is_hopeless


def wake(gang: Gang) -> None:
    """For a timer or a need: has the next step look at all that is under way."""
    gang.look_at, gang.outstays = NEVER, False
    gang.touched.update(dict.fromkeys(gang.seats.all))
    gang.touched.update(gang.members.under_way)
    gang.touch()


def step(state: State, gang: Gang) -> None:
    touched, gang.touched = gang.touched, {}
    losses.note_stranded(state, gang, touched)
    if gang.phase is not Phase.FINISHED and _has_ended(gang):
        end_run(state, gang)
    if gang.phase is Phase.FINISHED and (gang.job or gang.members.waiting):
        gang.move(Step.CAME_BACK)
    if gang.lone and gang.members.all:
        _stand_alone(state, gang)
    if gang.phase is Phase.RUNNING:
        clock.follow_clock(state, gang)
        clock.follow_protection(state, gang)
    if gang.phase in (Phase.PREEMPTING, Phase.RESERVING) and _was_moved_or_held(gang):
        give_back(gang)
    if gang.promised:
        promised_room.follow(state, gang, touched)
    if gang.phase is Phase.RESERVING:
        _reserve(state, gang, touched)
    if gang.phase is Phase.QUEUED and _queue(state, gang):
        asks.ask_for_minimum(state, gang, touched)
        _follow_answer(state, gang)  # The lane that it has joined may have had one for long.
    else:
        if is_running := gang.phase is Phase.RUNNING and not gang.evicting:
            repair.keep_whole(state, gang, touched)
            follow_resource_quota(state, gang)
        if is_running and gang.unseated and _takes_extras(state, gang):
            asks.ask_for_extras(state, gang, touched)
        elif gang.asks_under:
            asks.ask_for_nothing(state, gang, but_repair=True)
    if gang.phase is not Phase.RUNNING:
        gang.lost = ()
    handover.follow_released(state, gang, touched)
    repair.ask_for_repair(state, gang)
    if gang.members.under_way or gang.evicting:
        follow_evictions(state, gang, touched)
    if gang.placeholders.seen:
        seating.drop_strays(gang, touched)
    if gang.members.waiting:
        seating.clear_stale_nominations(state, gang, touched)
    if gang.members.waiting or gang.told:
        gang.untold.update(touched)
    if gang.job and not gang.touched:
        start_job(state, gang)
    if not gang.touched:
        _rest(state, gang)


def _was_moved_or_held(gang: Gang) -> bool:
    if not (founder := gang.founder()) or not (declared := membership(founder)).is_ordered:
        return False
    is_held = gang.job is not None and gang.job.held and declared.hold is not None
    return is_held or declared.owner.queue != gang.owner.queue


def _has_ended(gang: Gang) -> bool:
    members = gang.members
    if members.running and not gang.evicting:
        return False
    if gang.phase is not Phase.RUNNING:
        return not (gang.job or members.waiting or members.running or (gang.lone and members.all))
    if gang.evicting:
        awaits_suspension = gang.job and not (gang.job.held or gang.has_run) and members.under_way
        return not (members.running or awaits_suspension or (gang.evicting.expired and (gang.job or members.waiting)))
    is_starting = gang.job and (not gang.has_run or gang.seats.minimum.open > gang.seats.minimum.lost)
    is_cut_off = members.stranded and any(each.pod.gone_by is None or gang.lone for each in members.all.values())
    return not (is_cut_off or is_starting or (gang.disbanded and members.all))


def end_run(state: State, gang: Gang) -> None:
    """Members that still wait make a new run."""
    succeeded = any(count.succeeded for count in gang.members.groups.values())
    gang.left_over = gang.phase is Phase.RUNNING and succeeded and not gang.evicting and bool(gang.members.waiting)
    clock.stop_clock(state, gang)
    gang.promised.clear()
    remove_seats(gang, gang.seats)
    gang.move(Step.ENDED)
    gang.set_evicting(None)
    gang.disbanded, gang.minimum = False, {group.name: group.minimum for group in gang.spec.groups}
    gang.deadline = gang.repair_deadline = gang.waits_for = gang.shrunk_to = None
    retry = gang.retry
    gang.set_retry(Retry(retry.at, reason=retry.reason) if seating.is_paused(state, gang) else Retry())


def _stand_alone(state: State, gang: Gang) -> None:
    (member,) = gang.members.all.values()
    pod, declared = member.pod, membership(member.pod)
    if gang.owner != declared.owner:
        give_back(gang)
    gang.declare(declared, pod.priority)
    if gang.phase is Phase.QUEUED:
        disband(gang)
    if declared.orphan and not member.is_admitted:
        evict(gang, [pod], Eviction("its driver has ended", state.now))


def _queue(state: State, gang: Gang) -> bool:
    """Returns whether the gang stands in line."""
    founder = gang.founder()
    assert founder
    gang.run, gang.has_run = None, False
    gang.declare(membership(founder), founder.priority)
    gang.minimum = asks.declared_minimum(gang)
    gang.waits_for = asks.what_is_missing(state, gang)
    # Too few for another run, and no more will come.
    are_left_over = gang.left_over and any(gang.members.of(g).ready < size for g, size in gang.minimum.items())
    are_left_over = are_left_over and not losses.pods_to_come(state, gang)
    gang.left_over = False
    started_before_the_opt_in = gang.key in state.cluster.adopted
    if are_left_over or started_before_the_opt_in or not (gang.waits_for or any(gang.minimum.values())):
        disband(gang)
        return False
    breaking_up.pause_if_it_broke_up(state, gang)
    if gang.waits_for:
        gang.deadline = None
        return False
    _follow_answer(state, gang)
    if gang.deadline is not None and state.now >= gang.deadline:
        _time_out(state, gang)
        return False
    return not seating.is_paused(state, gang)


def _follow_answer(state: State, gang: Gang) -> None:
    if ask := state.backlog.asks_of(gang).get(MINIMUM):
        time_the_wait(state, gang, ask.lane.reason)


def time_the_wait(state: State, gang: Gang, reason: Reason | None) -> None:
    """The timeout does not run during ordinary waiting. It does for a gang that could not fit the empty cluster."""
    if reason and is_hopeless(reason) and gang.spec.on_timeout is not OnTimeout.REQUEUE:
        gang.deadline = gang.deadline or state.now + gang.timeout
    elif reason:
        gang.deadline = None


def _reserve(state: State, gang: Gang, touched: Collection[str]) -> None:
    seating.match_members(state, gang, touched)
    seating.check_holds(state, gang, touched)
    lacks_a_pod = any(group.shape is None and group.name in gang.seats.vacant for group in gang.spec.groups)
    job_spec = gang.job and membership(gang.job).spec
    is_resized = job_spec and gang.minimum != {group.name: group.minimum for group in job_spec.groups}
    if (lacks_a_pod and not prediction.may_come_in_stages(gang)) or is_resized or handover.awaits_member_on_hold(gang):
        give_back(gang)
    elif seating.replan(state, gang, touched):
        # Holding a part while waiting for the rest is how gangs deadlock.
        give_back(gang)
        if isinstance(gang.retry.reason, Refused) and state.now >= gang.retry.at:
            gang.back_off(gang.retry.reason, state.now)
        gang.set_retry(replace(gang.retry, avoid=frozenset()))
    elif gang.deadline is not None and state.now >= gang.deadline and not gang.touched and not _can_start(gang):
        if state.autoscaling and gang.seats.nodeless:
            scaling.no_node_came(state, gang, gang.seats)
        _time_out(state, gang)


def _can_start(gang: Gang) -> bool:
    resumes = gang.job is not None and not isinstance(gang.retry.reason, Refused)
    return handover.is_whole(gang) and (resumes or bool(gang.seats.ready))


def _time_out(state: State, gang: Gang) -> None:
    ask = state.backlog.asks_of(gang).get(MINIMUM)
    cause = (ask and ask.lane.reason) or gang.retry.reason or "its placeholders were not all scheduled"
    message = f"the gang could not hold its seats within {gang.timeout:g}s: {cause}"
    give_back(gang)
    gang.deadline = None
    gang.set_retry(replace(gang.retry, avoid=frozenset()))
    if founder := gang.founder():
        state.do(Announce(founder, "GangTimedOut", message))
    match gang.spec.on_timeout:
        case OnTimeout.REQUEUE:
            gang.back_off(TIMED_OUT, state.now)
        case OnTimeout.DISBAND:
            disband(gang)
        case OnTimeout.FAIL:
            waiting = (member.pod for member in gang.members if member.is_waiting)
            evict(gang, waiting, Eviction(message, state.now, by_failing=True))
            end_run(state, gang)


def disband(gang: Gang) -> None:
    gang.disbanded, gang.waits_for, gang.minimum = True, None, dict.fromkeys(gang.minimum, 0)
    gang.set_retry(Retry())
    gang.move(Step.DISBANDED)


def _takes_extras(state: State, gang: Gang) -> bool:
    members = gang.members
    if gang.evicting or seating.is_paused(state, gang):
        return False
    if members.running and not members.staying:  # Pods that arrive while the last ones terminate are the next run's.
        return False
    minimum_goes_first = gang.seats.minimum.filled and handover.is_whole(gang)
    asks_already = any(name != REPAIR for name in state.backlog.asks_of(gang))
    return asks_already or not minimum_goes_first


def _rest(state: State, gang: Gang) -> None:
    """Tells the agenda all that could give the gang something to do."""
    agenda, waits = state.agenda, list[Wait]()
    write_placeholders(state, gang)
    if gang.seats.unplaced or gang.members.nodeless:
        waits += [Need.ROOM, Need.NEIGHBOURS, *((Need.QUOTA, path) for path in lineage(gang.owner.queue))]
    if gang.promised:
        waits.append(Need.VICTIMS)
    if gang.outstays and gang.members.under_way:
        waits.append(Need.WAITING_WORK)
    if gang.phase is Phase.RUNNING and handover.awaits_pods_under_quota(state, gang):
        waits.append((Need.RESOURCE_QUOTA, gang.key.namespace))
    predicts_at = None
    if isinstance(gang.waits_for, MissingMembers):
        waits.append((Need.RESOURCE_QUOTA, gang.key.namespace))
        predicts_at = prediction.predicts_at(gang)
    is_in_doubt = gang.phase is Phase.QUEUED and not gang.waits_for and prediction.is_open_to_doubt(gang)
    if is_in_doubt:
        waits.append(Need.OTHER_NODES)
    if is_in_doubt or gang.seats.minimum.lost:
        waits += ((Need.OTHER_SIZE, name) for name in losses.workloads_of(gang))
    if not (gang.seats.all or gang.members.under_way) or gang.look_at <= state.now:
        gang.look_at = NEVER
    until = gang.look_at
    stop_at = gang.evicting.ask_at if gang.evicting else clock.limit_ends_at(gang)
    moments: tuple[float | None, ...] = gang.deadline, gang.repair_deadline, gang.retry.at, stop_at, predicts_at
    moments += (clock.protected_until(state, gang),) if gang.is_protected else ()
    for when in moments if gang.members.all or gang.job else ():
        if when is not None and state.now < when < until:
            until = when
    agenda.gangs.sleep(gang, tuple(waits), until)
    agenda.overdue_repairs.sleep(gang)
    if breaking_up.is_overdue(state, gang):
        agenda.overdue_repairs.due[gang] = None
    if handover.may_hand_over(state, gang):
        agenda.hand_overs.due[gang] = None
    else:
        agenda.hand_overs.sleep(gang)
    holds_room = gang.members.running or gang.members.stranded or gang.seats.all
    state.timeline.set(gang, gang.run if holds_room and not gang.declared.is_lasting else None, state.now)
    state.backlog.set_scaling(gang, scaling.is_scaling(gang))
    note_ended(state, gang)
    agenda.untold.due[gang] = None
