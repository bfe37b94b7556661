"""One step in a gang's life.

A step looks at the gang as it is and not at what just happened, so it does the same after a restart. It looks only at
the parts that were touched. What it changes is touched in turn, so steps follow each other until nothing changes.
"""

from collections.abc import Collection

from msgspec.structs import replace

from muster.core.gangs import asks, breaking_up, clock, handover, losses, promised_room, repair, scaling, seating
from muster.core.gangs.eviction import evict, follow_evictions, is_stopping
from muster.core.gangs.growth import follow_growth
from muster.core.gangs.holding import give_back, remove_seats, write_placeholders
from muster.core.gangs.jobs import follow_resource_quota, start_job
from muster.core.gangs.notice import told_from
from muster.core.gangs.prediction import may_be_wrong, may_come_in_stages, predicts_at
from muster.core.gangs.retention import note_ended
from muster.core.gangs.told_victims import spare_if_called_off
from muster.core.state.gang import MINIMUM, REPAIR, Gang, Retry
from muster.core.state.members import Eviction
from muster.core.state.phases import Step
from muster.core.state.whole import State
from muster.core.values.actions import Announce
from muster.core.values.events import EventReason
from muster.core.values.model import OnTimeout, Phase, membership
from muster.core.values.needs import Awaited, Need
from muster.core.values.queues import lineage
from muster.core.values.reasons import TIMED_OUT, MissingMembers, Refused, Waiter
from muster.core.values.timing import NEVER


def step(state: State, gang: Gang) -> None:
    touched = gang.take_touched()
    losses.note_stranded(state, gang, touched)
    _end_or_begin_run(state, gang)
    if gang.phase is Phase.RUNNING:
        clock.follow_clock(state, gang, touched)
        clock.follow_protection(state, gang)
    _follow_granted_room(state, gang, touched)
    if gang.phase is Phase.QUEUED and _stands_in_line(state, gang):
        asks.ask_for_minimum(state, gang, touched)
        _follow_answer(state, gang)  # The lane that the gang has joined may have its verdict already.
    else:
        _follow_running(state, gang, touched)
    handover.follow_released(state, gang, touched)
    repair.ask_for_repair(state, gang)
    _clean_up(state, gang, touched)
    if gang.job and not gang.touched:
        start_job(state, gang)
    if not gang.touched:
        _rest(state, gang)


def _end_or_begin_run(state: State, gang: Gang) -> None:
    if gang.phase is not Phase.FINISHED and _has_ended(state, gang):
        end_run(state, gang)
    if gang.phase is Phase.FINISHED and (gang.job or gang.members.waiting):
        gang.move(Step.CAME_BACK)
    if gang.lone and gang.members.all:
        _stand_alone(state, gang)


def _follow_granted_room(state: State, gang: Gang, touched: Collection[str]) -> None:
    """Follows room that the gang was promised or granted, and has not started on."""
    if gang.phase in (Phase.PREEMPTING, Phase.RESERVING) and _was_moved_or_put_on_hold(gang):
        give_back(gang)
    if gang.promised:
        promised_room.follow(state, gang, touched)
    if gang.phase is Phase.RESERVING:
        _follow_reserving(state, gang, touched)


def _follow_running(state: State, gang: Gang, touched: Collection[str]) -> None:
    """Keeps a running gang whole, and lets its extras ask for room. A gang in any other state asks for none."""
    is_running = gang.phase is Phase.RUNNING and not gang.evicting
    if is_running:
        repair.keep_whole(state, gang, touched)
        follow_resource_quota(state, gang)
        handover.follow_sharers(state, gang)
    if is_running and gang.unseated and _takes_extras(state, gang):
        asks.ask_for_extras(state, gang, touched)
    elif gang.asking.terms:
        asks.ask_for_nothing(state, gang, but=REPAIR)


def _clean_up(state: State, gang: Gang, touched: dict[str, None]) -> None:
    if gang.phase is not Phase.RUNNING:
        gang.take_lost()
    if gang.members.in_transition or gang.evicting:
        follow_evictions(state, gang, touched)
        follow_growth(state, gang, touched)
    if gang.placeholders.seen:
        seating.drop_strays(gang, touched)
    if gang.members.waiting:
        seating.clear_stale_nominations(state, gang, touched)
    spare_if_called_off(state, gang)
    gang.status.stale.update(touched)


def _was_moved_or_put_on_hold(gang: Gang) -> bool:
    if not (founder := gang.founder()) or not (declared := membership(founder)).is_ordered:
        return False
    is_held = gang.job is not None and gang.job.held and declared.hold is not None
    return is_held or declared.owner.queue != gang.owner.queue


def _has_ended(state: State, gang: Gang) -> bool:
    members = gang.members
    if members.running and not gang.evicting:
        gang.deadlines.move_for_return_of_pods(None)
        return False
    if gang.phase is not Phase.RUNNING:
        return not (gang.job or members.waiting or members.running or (gang.lone and members.all))
    if gang.evicting:
        awaits_suspension = gang.job and not (gang.job.held or gang.clock.has_run) and members.in_transition
        return not (members.running or awaits_suspension or (gang.evicting.expired and (gang.job or members.waiting)))
    is_starting = gang.job and (not gang.clock.has_run or gang.seats.minimum.open > gang.seats.minimum.lost)
    is_cut_off = members.stranded and any(each.pod.gone_by is None or gang.lone for each in members.all.values())
    if is_cut_off or is_starting or (gang.disbanded and members.all):
        return False
    return not losses.waits_to_be_made_anew(state, gang)


def end_run(state: State, gang: Gang) -> None:
    """Ends the gang's run and frees its seats. Members that still wait begin a new run at the next step."""
    has_succeeded = any(count.succeeded for count in gang.members.groups.values())
    gang.left_over = gang.phase is Phase.RUNNING and has_succeeded and not gang.evicting and bool(gang.members.waiting)
    clock.stop_clock(state, gang)
    gang.promised.clear()
    remove_seats(gang, gang.seats)
    gang.end_run()
    gang.set_evicting(None)
    asks.note_missing(gang, None)
    retry = gang.retry
    gang.set_retry(Retry(retry.at, reason=retry.reason) if seating.is_backing_off(state, gang) else Retry())


def _stand_alone(state: State, gang: Gang) -> None:
    (member,) = gang.members.all.values()
    pod, declared = member.pod, membership(member.pod)
    if gang.owner != declared.owner:
        give_back(gang)
    gang.declare(declared, pod.priority)
    if gang.phase is Phase.QUEUED:
        _disband(gang)
    if declared.orphan and not member.is_admitted:
        evict(gang, [pod], Eviction("the job that this pod belongs to has ended", state.now))


def _stands_in_line(state: State, gang: Gang) -> bool:
    """Brings a queued gang up to date with its founder. Returns whether it may ask for its minimum now."""
    founder = gang.founder()
    assert founder
    clock.forget_run(gang)
    gang.declare(membership(founder), founder.priority)
    gang.set_minimum(asks.declared_minimum(gang))
    asks.note_missing(gang, asks.what_is_missing(state, gang))
    # Extras of a run that has succeeded go one by one, if they are too few for another run and no more will come.
    are_left_over = gang.left_over and any(gang.members.of(g).ready < size for g, size in gang.minimum.items())
    are_left_over = are_left_over and not losses.pods_to_come(state, gang)
    gang.left_over = False
    started_before_the_opt_in = gang.key in state.cluster.adopted
    if are_left_over or started_before_the_opt_in or not (gang.asking.waits_for or any(gang.minimum.values())):
        _disband(gang)
        return False
    breaking_up.pause_if_it_broke_up(state, gang)
    if gang.asking.waits_for:
        gang.deadlines.move_for_seats(None)
        return False
    _follow_answer(state, gang)
    if _is_out_of_time(state, gang):
        _time_out(state, gang)
        return False
    return not seating.is_backing_off(state, gang)


def _follow_answer(state: State, gang: Gang) -> None:
    """Runs the gang's timeout only while the gang could not fit even the empty cluster, and not in ordinary waiting."""
    ask = state.backlog.asks_of(gang).get(MINIMUM)
    reason = ask.lane.reason if ask else None
    if reason and reason.is_hopeless() and gang.spec.on_timeout is not OnTimeout.REQUEUE:
        gang.deadlines.start_for_seats(state.now + gang.timeout)
    elif reason:
        gang.deadlines.move_for_seats(None)


def _follow_reserving(state: State, gang: Gang, touched: Collection[str]) -> None:
    seating.match_members(state, gang, touched)
    seating.check_seats(state, gang, touched)
    lacks_a_pod = any(group.shape is None and group.name in gang.seats.vacant for group in gang.spec.groups)
    if (lacks_a_pod and not may_come_in_stages(gang)) or _was_edited(gang) or handover.awaits_blocked_member(gang):
        give_back(gang)
    elif seating.replan(state, gang, touched):
        # Holding a part while waiting for the rest is how gangs deadlock.
        give_back(gang)
        seating.note_no_room(state, gang)
    elif _is_out_of_time(state, gang) and not gang.touched and not _can_start(gang):
        if state.autoscaling and gang.seats.nodeless:
            scaling.no_node_came(state, gang, gang.seats)
        _time_out(state, gang)


def _was_edited(gang: Gang) -> bool:
    """Whether the job now needs other seats than those that the gang was granted."""
    founder = gang.founder()
    if not (founder and (spec := membership(founder).spec)):
        return False
    if gang.job:
        return gang.minimum != {group.name: group.minimum for group in spec.groups}
    return gang.follows_an_object and spec.groups != gang.spec.groups


def _is_out_of_time(state: State, gang: Gang) -> bool:
    return gang.deadlines.seats is not None and state.now >= gang.deadlines.seats


def _can_start(gang: Gang) -> bool:
    resumes = gang.job is not None and not isinstance(gang.retry.reason, Refused)
    return handover.is_whole(gang) and (resumes or bool(gang.seats.ready))


def _time_out(state: State, gang: Gang) -> None:
    ask = state.backlog.asks_of(gang).get(MINIMUM)
    cause = (ask and ask.lane.reason) or gang.retry.reason or "its placeholders were not all scheduled"
    message = f"the gang could not hold its seats within {gang.timeout:g}s: {cause}"
    give_back(gang)
    gang.deadlines.move_for_seats(None)
    gang.set_retry(replace(gang.retry, avoid=frozenset()))
    if founder := gang.founder():
        state.do(Announce(founder, EventReason.GANG_TIMED_OUT, message))
    match gang.spec.on_timeout:
        case OnTimeout.REQUEUE:
            gang.back_off(TIMED_OUT, state.now)
        case OnTimeout.DISBAND:
            _disband(gang)
        case OnTimeout.FAIL:
            waiting = (member.pod for member in gang.members if member.is_waiting)
            evict(gang, waiting, Eviction(message, state.now, by_failing=True))
            end_run(state, gang)


def _disband(gang: Gang) -> None:
    asks.note_missing(gang, None)
    gang.set_retry(Retry())
    gang.disband()


def _takes_extras(state: State, gang: Gang) -> bool:
    members = gang.members
    if gang.evicting or seating.is_backing_off(state, gang):
        return False
    if members.running and not members.staying:  # Pods that arrive while the last ones terminate are the next run's.
        return False
    minimum_goes_first = gang.seats.minimum.filled and handover.is_whole(gang)
    asks_already = any(name != REPAIR for name in state.backlog.asks_of(gang))
    return asks_already or not minimum_goes_first


def _rest(state: State, gang: Gang) -> None:
    """Ends the gang's steps: writes its placeholders, and puts it to sleep until something could give it work."""
    agenda = state.agenda
    write_placeholders(state, gang)
    agenda.gangs.sleep(gang, _needs(state, gang), _next_timer(state, gang))
    if gang.deadlines.repair is not None and breaking_up.is_overdue(state, gang):
        agenda.overdue_repairs.due[gang] = None
    if gang in agenda.overdue_repairs.times:
        agenda.overdue_repairs.sleep(gang)
    if handover.may_hand_over(state, gang):
        agenda.hand_overs.due[gang] = None
    else:
        agenda.hand_overs.sleep(gang)
    clock.put_on_timeline(state, gang)
    state.backlog.set_scaling(gang, scaling.is_scaling(gang))
    note_ended(state, gang)
    agenda.stale_status.due[gang] = None


def _needs(state: State, gang: Gang) -> tuple[Awaited, ...]:
    needs: list[Awaited] = []
    if gang.seats.unplaced or gang.members.nodeless:
        needs += [Need.ROOM, Need.NEIGHBOURS, *((Need.QUOTA, path) for path in lineage(gang.owner.queue))]
    if gang.promised:
        needs.append(Need.VICTIMS)
    if gang.start_is_overdue and gang.members.in_transition:
        needs.append(Need.WAITING_WORK)
    if gang.job and gang.phase is Phase.RUNNING and handover.awaits_pods_under_quota(state, gang):
        needs.append((Need.RESOURCE_QUOTA, gang.key.namespace))
    if missing := gang.asking.waits_for:
        needs += missing.needs_of(Waiter(gang.key.namespace, gang.app))
    is_in_doubt = gang.phase is Phase.QUEUED and not missing and may_be_wrong(gang)
    if is_in_doubt:
        needs.append(Need.OTHER_NODES)
    if is_in_doubt or gang.seats.minimum.lost or (gang.follows_an_object and gang.seats.vacant):
        needs += ((Need.OTHER_SIZE, name) for name in losses.workloads_of(gang))
    return tuple(needs)


def _next_timer(state: State, gang: Gang) -> float:
    if not (gang.seats.all or gang.members.in_transition) or gang.look_at <= state.now:
        gang.wake_at(NEVER)
    if not (gang.members.all or gang.job or gang.seats.all):
        return gang.look_at
    moments = [gang.deadlines.seats, gang.deadlines.repair, gang.deadlines.return_of_pods, gang.retry.at]
    if gang.evicting:
        moments.append(gang.evicting.ask_at)
    if not is_stopping(gang.evicting):
        moments += [clock.limit_ends_at(gang), told_from(gang, clock.limit_ends_at(gang))]
    if isinstance(gang.asking.waits_for, MissingMembers):
        moments.append(predicts_at(gang))
    if gang.clock.is_protected:
        moments.append(clock.protected_until(state, gang))
    until = gang.look_at
    for when in moments:
        if when is not None and state.now < when < until:
            until = when
    return until
