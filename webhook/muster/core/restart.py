"""Rebuilds the gangs after a restart.

Pods and placeholders are the truth, and a record, which may lag behind them, only fills in what they cannot show.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from muster.core.gangs import clock
from muster.core.gangs.aside import guarded
from muster.core.gangs.asks import declared_minimum, minimum_seats, set_ask
from muster.core.gangs.breaking_up import restore_breaks
from muster.core.gangs.budgets import follow_budgets
from muster.core.gangs.eviction import AFTER_THE_RECORD, action_for, evict, evict_whole, job_to_suspend, party_of
from muster.core.gangs.holding import give_back, nominate
from muster.core.gangs.losses import note_stranded, pods_to_come, workloads_of
from muster.core.gangs.notice import keep_marks_for_now, preemption_time
from muster.core.gangs.repair import lacks_wanted_pods, open_lost_seats, seats_to_repair
from muster.core.gangs.retention import note_ended, retire
from muster.core.gangs.status import note_saved
from muster.core.intake import set_tree
from muster.core.observing import judge_observed
from muster.core.preempt.booked_nodes import follow_calendar
from muster.core.preempt.carrying_out import end_of_notice, promise
from muster.core.state.agenda import Change
from muster.core.state.gang import MINIMUM, NO_SPEC, REPAIR, Declaration, Gang
from muster.core.state.members import Eviction
from muster.core.state.phases import Step
from muster.core.state.seats import Held, NoNode, Seat, seat_for
from muster.core.state.whole import State
from muster.core.values.model import GangSpec, Key, Owner, Phase, Placeholder, Pod, TaskGroup, age, membership
from muster.core.values.queues import QueueSpec
from muster.core.values.reasons import OverMax, Reason
from muster.core.values.records import GangRecord, GroupRecord, PromiseRecord, QueueRecord


def recover(
    state: State, gangs: Mapping[Key, GangRecord], queues: Iterable[QueueRecord], now: float, last_led: float
) -> None:
    """Call it once, after every fact has been observed and before the first decision."""
    state.now, queues = now, list(queues)
    live = _find_live_gangs(state, gangs)
    _restore_queues(state, queues)
    steady = dict.fromkeys(filter(_simply_runs, live))
    for gang in steady:
        _restore_steady(gang)
    live = [gang for gang in live if gang not in steady]
    # Room that placeholders hold is restored first, then promised room, and last room that only nominations hold.
    for restore in (_restore_held, _restore_promises, _restore_unheld):
        for gang in live:
            if gang not in state.aside:
                guarded(state, gang, restore, gang)
    for gang in live:
        if gang not in state.aside and gang.status.saved and gang.phase is Phase.RUNNING:
            guarded(state, gang, _restore_repair_or_eviction, gang, gang.status.saved, now - last_led)
    follow_budgets(state)
    for gang in state.gangs.values():
        clock.restore_clock(state, gang, last_led)
    follow_calendar(state)
    for gang in state.gangs.values():
        clock.put_on_timeline(state, gang)  # Reservations may be planned before this gang has had a step.
        if gang in steady and now < clock.limit_ends_at(gang):
            state.steady[gang] = None
            state.agenda.changed.due.pop(gang, None)
        else:
            gang.touched.update(dict.fromkeys((*gang.members.all, *gang.placeholders.seen)))
    keep_marks_for_now(state)
    state.backlog.expected.update(((key, MINIMUM), r.expected_start) for key, r in gangs.items() if r.expected_start)
    state.ledger.journal.clear()  # TREE_CHANGED, below, wakes all work anyway.
    state.decision.charges.clear()
    state.decision.preempted.clear()
    state.past_usage.restore(queues)
    judge_observed(state, quietly=True)
    state.agenda.note(Change.TREE_CHANGED)


def _find_live_gangs(state: State, records: Mapping[Key, GangRecord]) -> list[Gang]:
    """Gives each gang its record and its declaration. Returns those that have anything left to run."""
    for key, record in records.items():
        note_saved(state.gang(key), record)
        restore_breaks(state, state.gangs[key], record)
    state.ended.clear()
    with_finished_pods = (gang for gang in state.gangs.values() if gang.members.finished)
    for gang in sorted(with_finished_pods, key=lambda gang: gang.status.saved is not None):
        note_ended(state, gang)
    retire(state)
    silent = (room for room in state.ledger.rooms.values() if not (room.node and room.node.answers))
    cut_off = {claim.gang for room in silent for claim in room.claims.values()}
    for gang in state.gangs.values():
        if gang.key in cut_off or gang.members.staying < len(gang.members.all):
            note_stranded(state, gang, list(gang.members.all))
    return [gang for gang in state.gangs.values() if _declare(gang)]


def _simply_runs(gang: Gang) -> bool:
    """Whether the gang's step could neither free room nor ask for any. Nearly all of a large cluster is like that."""
    members, record = gang.members, gang.status.saved
    if not 0 < members.staying == len(members.all) or any(count.starting for count in members.groups.values()):
        return False
    if members.in_transition or gang.lost or gang.placeholders.seen or (gang.job and gang.job.held):
        return False
    if any(membership(member.pod).slipped for member in members.all.values()):
        return False
    if gang.lone:
        return record is None
    if record is None or record.phase is not Phase.RUNNING or record.elastic or record.evicting or record.promises:
        return False
    if record.deadline is not None or record.repair_deadline is not None:
        return False
    return bool(record.groups) and all(0 < each.minimum <= members.of(each.name).running for each in record.groups)


def _restore_steady(gang: Gang) -> None:
    record = gang.status.saved
    _restore_phase(gang, record)
    if record:
        gang.set_minimum({group.name: group.minimum for group in record.groups})


def _restore_queues(state: State, queues: list[QueueRecord]) -> None:
    tree = state.ledger.accounts.tree
    state.calendar.restore(queues)
    state.spending.restore(queues)
    state.saved_queues = {queue.path: queue for queue in queues}
    state.over_max_since = {q.path: q.over_max_since for q in queues if q.over_max_since is not None}
    state.running_at_pause = {q.path: dict(q.running_at_pause) for q in queues if q.running_at_pause}
    state.backlog.reservations.restore((queue.path, each) for queue in queues for each in queue.reservations)
    removed = [
        q.drains_under or QueueSpec(q.path, max=q.max, guaranteed=q.guaranteed, max_applications=q.max_applications)
        for q in queues
        if (q.configured or q.draining) and q.path not in tree.queues
    ]
    if removed:
        set_tree(state, tree, removed)


def _declare(gang: Gang) -> bool:
    """Finds the gang's declaration. Returns whether it has anything left to run."""
    founder, record, members = gang.founder(), gang.status.saved, gang.members
    member = membership(founder) if founder else next(map(membership, members.finished.values()), None)
    if member is None:
        return False
    has_started = members.running or members.stranded
    owner, priority, spec = member.owner, founder.priority if founder else 0, member.spec
    if spec is None and has_started and members.finished:
        spec = next(filter(None, (membership(pod).spec for pod in members.finished.values())), None)
    spec = spec or NO_SPEC
    if record and not gang.lone and record.phase is Phase.RUNNING and (has_started or not founder):
        declared = {group.name: group for group in spec.groups}
        groups = tuple(declared.get(each.name) or TaskGroup(each.name, each.minimum) for each in record.groups)
        settings = record.timeout, record.on_timeout, record.topology, record.elastic
        spec = GangSpec(groups, *settings, preferred=spec.preferred, flavors=spec.flavors)
        owner, priority = _in_queue(owner, record.queue), record.priority
    elif record and member.is_ordered and gang.placeholders.seen:  # After a move, its next step frees the seats.
        owner = _in_queue(owner, record.queue)
    app = member.app or str(gang.key)
    gang.set_declaration(Declaration(owner, app, spec, priority, member.timing, member.job, member.title))
    gang.set_minimum(declared_minimum(gang))
    return founder is not None


def _in_queue(owner: Owner, queue: str) -> Owner:
    return owner if owner.queue == queue else dataclasses.replace(owner, queue=queue)


def _waiting(gang: Gang) -> list[Pod]:
    return sorted((member.pod for member in gang.touched_members(gang.unseated)), key=age)


def _restore_held(state: State, gang: Gang) -> None:
    """Restores the gang's phase and deadlines, and the seats that placeholders hold."""
    record = gang.status.saved
    running_record = record if record and record.phase is Phase.RUNNING else None
    _restore_phase(gang, running_record)
    if running_record and gang.phase is Phase.RUNNING:
        gang.set_minimum({group.name: group.minimum for group in running_record.groups})
        gang.deadlines.move_for_seats(running_record.deadline)
        gang.deadlines.move_for_repair(running_record.repair_deadline)
    elif record and record.deadline is not None and not running_record:
        founder = gang.founder()
        if founder and founder.created <= record.deadline - gang.timeout:  # A newer founder means a new run.
            gang.deadlines.move_for_seats(record.deadline)
    if gang.phase is not Phase.QUEUED and gang.placeholders.seen:
        _restore_placeholders(state, gang, running_record.groups if running_record else ())
    if gang.phase is Phase.RESERVING:
        gang.deadlines.start_for_seats(state.now + gang.timeout)


def _restore_phase(gang: Gang, running_record: GangRecord | None) -> None:
    members = gang.members
    if gang.phase is Phase.FINISHED:
        gang.move(Step.CAME_BACK)
    runs, was_disbanded = bool(gang.lone or members.running or members.stranded), False
    if running_record:
        was_disbanded = not any(group.minimum for group in running_record.groups)
        is_resumed = gang.job is not None and not gang.job.held
        had_members_to_come = running_record.waiting > 0 and not running_record.evicting
        runs = runs or is_resumed or (had_members_to_come and (was_disbanded or bool(members.finished)))
    if gang.lone or (was_disbanded and runs):
        gang.disband()
    elif runs or gang.placeholders.seen or any(pod.nominated for pod in _waiting(gang)):
        gang.move(Step.GRANTED)
        if runs:
            gang.move(Step.STARTED)
    if runs and not gang.lone and (members.running or (members.finished and running_record)):
        clock.note_has_run(gang)


def _restore_promises(state: State, gang: Gang) -> None:
    """Restores the gang's promised room. That of a repair is restored later, once the lost seats are known."""
    if record := gang.status.saved:
        for saved in record.promises:
            if saved.pod != REPAIR:
                _restore_promise(state, gang, saved)


def _restore_placeholders(state: State, gang: Gang, saved: Iterable[GroupRecord]) -> None:
    lost = Counter({group.name: group.lost for group in saved})
    declared = {group.name: group for group in gang.spec.groups}
    spare: list[Placeholder] = []
    for found in sorted(gang.placeholders.seen.values(), key=lambda found: (not found.bound, found.name)):
        if found.ended:
            continue
        have = gang.members.of(found.group).running + gang.seats.of(found.group).open
        if gang.phase is Phase.RUNNING and gang.spec.estimated:  # A guessed size is taken from the placeholders.
            gang.minimum[found.group] = max(gang.minimum.get(found.group, 0), have + 1)
        if have >= gang.minimum.get(found.group, 0):
            spare.append(found)
            continue
        lost[found.group] -= 1
        seat = Seat(found.group, found.shape, state=_state_of(found))
        seat = _as_lost(gang, seat) if lost[found.group] >= 0 else seat
        gang.add_seat(replace(seat, labels=declared[found.group].labels) if found.group in declared else seat)
        gang.deadlines.start_for_seats(None if seat.lost else found.deadline)
    # A member beyond the minimum has a placeholder while it waits for an autoscaler.
    extras = _waiting(gang)[gang.seats.minimum.open :] if gang.phase is Phase.RUNNING and state.autoscaling else []
    for found in spare:
        flavor = found.shape.flavor or ""
        alike = (pod for pod in extras if state.ledger.flavors.apply(pod.shape, flavor) == found.shape)
        if pod := next((pod for pod in alike if pod.uid in gang.unseated), None):
            gang.add_seat(replace(seat_for(pod, extra=True), shape=found.shape, state=_state_of(found)))


def _state_of(found: Placeholder) -> Held:
    return Held(found.name, found.node, pinned=bool(found.node), seen=True, is_firm=found.bound)


def _restore_unheld(state: State, gang: Gang) -> None:
    if gang.phase not in (Phase.RESERVING, Phase.RUNNING):
        return
    gaps = [seat for group in gang.spec.groups for seat in _gap(state, gang, group)]
    nominated: dict[str, list[Pod]] = defaultdict(list)
    with_placeholder = {seat.node for seat in gang.seats}
    for pod in sorted(_waiting(gang), key=lambda pod: pod.nominated in with_placeholder):
        if pod.nominated:
            nominated[membership(pod).group].append(pod)
    for index, seat in enumerate(gaps):  # muster stopped after deleting the placeholder, before lifting the gate.
        if nominated[seat.group]:
            pod = nominated[seat.group].pop(0)
            gaps[index] = replace(seat, pod=pod.uid, shape=pod.shape, state=NoNode(pod.nominated))
    for seat in gang.seats:  # muster stopped after nominating the member, before deleting the placeholder.
        if not seat.pod and (found := next((p for p in nominated[seat.group] if p.nominated == seat.node), None)):
            nominated[seat.group].remove(found)
            gang.put_seat(replace(seat, pod=found.uid))
    rest = [pod for pods in nominated.values() for pod in pods] if gang.phase is Phase.RUNNING else []
    for seat in gaps + [replace(seat_for(pod, extra=True), state=NoNode(pod.nominated)) for pod in rest]:
        seat = gang.on_its_flavor(seat, seat.home)
        if _has_quota(state, gang, seat):
            seat = gang.add_seat(seat)
            if seat.home in state.ledger.matching(seat.shape.nodes):
                nominate(state, gang, seat, seat.home)
    if gang.phase is Phase.RESERVING and not 0 < len(gang.seats) == sum(gang.minimum.values()):
        give_back(gang)
    elif gang.seats.minimum.open > gang.seats.minimum.lost:
        gang.deadlines.start_for_seats(state.now + gang.timeout)


def _has_quota(state: State, gang: Gang, seat: Seat) -> bool:
    """Whether the seat fits its quota. A lost seat may pass a lowered max, up to the usage in the queue's record."""
    blocker = state.ledger.over_quota(gang.owner, gang.app, seat.shape.charge)
    if not (seat.lost and isinstance(blocker, OverMax) and not blocker.holder):
        return blocker is None
    record, name = state.saved_queues.get(blocker.queue), blocker.resource
    used = state.ledger.accounts.queues[blocker.queue].used[name]
    return record is not None and used + seat.shape.charge[name] <= record.used.get(name, 0)


def _restore_repair_or_eviction(state: State, gang: Gang, record: GangRecord, time_without_leader: float) -> None:
    if record.evicting:
        evict_whole(gang, Eviction(record.evicting, state.now, record.preempted))
    if gang.evicting:
        return
    deadlines = gang.deadlines
    deadlines.add_repair_credit(record.repair_credit + time_without_leader)
    if deadlines.seats is not None and deadlines.seats == record.deadline and lacks_wanted_pods(state, gang):
        deadlines.move_for_seats(deadlines.seats + time_without_leader)
    for saved in record.promises:
        if saved.pod == REPAIR:
            open_lost_seats(state, gang)
            _restore_promise(state, gang, saved)


def _gap(state: State, gang: Gang, group: TaskGroup) -> list[Seat]:
    """Returns new seats for the part of the group's minimum that has neither a member nor a placeholder."""
    count, held = gang.members.of(group.name), gang.seats.of(group.name)
    missing = gang.minimum.get(group.name, 0) - count.running - held.open
    if missing <= 0:
        return []
    pods = [member.pod for member in gang.members] + list(gang.members.finished.values())
    pods = [pod for pod in pods if membership(pod).group == group.name]
    shapes = [pod.shape for pod in pods] + [seat.shape for seat in gang.seats if seat.group == group.name]
    shape, lost = group.shape or next(iter(shapes), None), 0
    if gang.phase is Phase.RUNNING:
        # A pod that vanished while muster was down may have been deleted on purpose. Its seat stays only on evidence.
        saved = gang.status.saved.groups if gang.status.saved and gang.status.saved.phase is Phase.RUNNING else ()
        record = next((each for each in saved if each.name == group.name), GroupRecord(group.name, 0, open=missing))
        lost = record.lost + max(count.failed - record.failed, 0) - held.lost
        unused = min(record.open - record.lost, group.minimum - count.running - count.succeeded) if group.shape else 0
        to_come = pods_to_come(state, gang, *filter(None, [group.workload]))
        lost = max(lost, to_come - held.open - max(unused, 0))
        unplaced = max(lost, 0) + max(unused - (held.open - held.lost), 0)
        nominated = sum(pod.gated and bool(pod.nominated) for pod in pods)
        missing -= sum(member.stranded and member.group == group.name for member in gang.lost)  # Repair opens those.
        missing = min(missing, max(unplaced, count.ready + count.blocked - held.open, nominated))
    seats = [Seat(group.name, shape, group.labels) for _ in range(missing) if shape]
    return [_as_lost(gang, seat) if index < lost else seat for index, seat in enumerate(seats)]


def _as_lost(gang: Gang, seat: Seat) -> Seat:
    workloads = workloads_of(gang)
    only = workloads[0] if len(workloads) == 1 else ""
    return replace(seat, lost=True, workload=gang.group_named(seat.group).workload or only)


def _restore_promise(state: State, gang: Gang, saved: PromiseRecord) -> None:
    pod = gang.members.all[saved.pod].pod if saved.pod in gang.unseated else None
    if saved.pod == REPAIR:
        seats: list[Seat] | Reason = seats_to_repair(gang)
    elif saved.pod == MINIMUM:
        seats = minimum_seats(state, gang) if gang.phase is Phase.QUEUED else []
    else:
        seats = [seat_for(pod, extra=True)] if pod and gang.phase is Phase.RUNNING and not gang.evicting else []
    if not (isinstance(seats, list) and seats and len(seats) == len(saved.nodes)):
        return
    message = f"preempted for {party_of(gang)}, as was planned before muster restarted"
    eviction, whole = Eviction(message, AFTER_THE_RECORD, preempted=True, asker=party_of(gang)), set(saved.whole)
    victims: dict[Gang, list[Pod]] = defaultdict(list)
    for member in filter(None, map(state.member, saved.victims)):
        victims[state.gang_of[member.pod.uid]].append(member.pod)
    stop_times = _stop_times(state, victims)
    notice_ends, evictions = end_of_notice(state, list(stop_times.values())), []
    for holder, pods in victims.items():
        if notice_ends:
            eviction = replace(eviction, awaits_notice=True, stops_at=stop_times[holder])
        if any(each.uid in whole for each in pods):
            evict_whole(holder, eviction)
            pods[:] = (member.pod for member in holder.members if member.is_admitted)  # The record may list only some.
        evict(holder, pods, eviction)
        evictions.append(action_for(state, pods, eviction))
    set_ask(state, gang, saved.pod, seats)
    ask = state.backlog.asks_of(gang)[saved.pod]
    promise(state, ask, dict(enumerate(saved.nodes)), evictions, max(saved.deadline, state.now + 5), notice_ends)


def _stop_times(state: State, victims: Mapping[Gang, list[Pod]]) -> dict[Gang, float | None]:
    """Returns when the notice of each gang's victims ends. Gangs that stop by one job's suspension share theirs."""
    units: dict[Gang | str, list[Gang]] = defaultdict(list)
    for holder, pods in victims.items():
        job = job_to_suspend(state, pods[0])
        units[job.uid if job else holder].append(holder)
    times: dict[Gang, float | None] = {}
    for gangs in units.values():
        staying = [pod for gang in gangs for pod in victims[gang] if pod.gone_by is None]
        times |= dict.fromkeys(gangs, preemption_time(state, staying))
    return times
