"""Rebuilds the gangs after a restart.

Pods and placeholders are the truth, and a record, which may lag behind them, only fills in what they cannot show.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from muster.core.asks import declared_minimum, minimum_seats, set_asks
from muster.core.cluster import Cluster
from muster.core.eviction import doom, doom_whole, eviction
from muster.core.gang import MINIMUM, Gang, Seat, membership, seat_for
from muster.core.model import GangSpec, Key, Outcome, Phase, TaskGroup
from muster.core.preemption import promise
from muster.core.queues import QueueSpec
from muster.core.records import GangRecord, GroupRecord, PromiseRecord, QueueRecord
from muster.core.report import count_failed
from muster.core.retention import note_ended, retire


def recover(cluster: Cluster, gangs: Mapping[Key, GangRecord], queues: Iterable[QueueRecord], now: float) -> None:
    """To be called once, after every fact has been given and before the first `decide`."""
    cluster.advance(now)
    queues = list(queues)
    cluster.over_max_since = {q.path: q.over_max_since for q in queues if q.over_max_since is not None}
    cluster.changed_queues.update(queue.path for queue in queues)
    cluster.set_tree(
        cluster.ledger.accounts.tree,
        (
            QueueSpec(q.path, max=q.max, guaranteed=q.guaranteed, max_applications=q.max_applications)
            for q in queues
            if q.configured or q.draining
        ),
    )
    for key, record in gangs.items():
        cluster.gang(key).saved = record
    for gang in sorted(cluster.gangs.values(), key=lambda gang: gang.saved is not None):
        cluster.ended.pop(gang, None)
        note_ended(cluster, gang)
    retire(cluster)
    live = [gang for gang in cluster.gangs.values() if _adopt(gang)]
    for gang in live:
        _restore_held(gang, now)
        cluster.charge(gang)
    # Room that only a record or a nomination speaks for is taken after all room that is really held.
    for gang in live:
        for saved in gang.saved.promises if gang.saved else ():
            _restore_promise(cluster, gang, saved)
    for gang in live:
        _restore_unheld(cluster, gang)
        if gang.saved and gang.saved.evicting and gang.admitted():
            doom_whole(cluster, gang, gang.saved.evicting, now)


def _adopt(gang: Gang) -> bool:
    """Finds the gang's declaration. Returns whether it has anything left to run."""
    founder, record = gang.founder(), gang.saved
    member = membership(founder) if founder else next(map(membership, gang.finished.values()), None)
    if member is None:
        return False
    declarations = (membership(pod).spec for pod in gang.finished.values() if gang.admitted())
    gang.adopt(member, founder.priority if founder else 0)
    gang.spec = member.spec or next(filter(None, declarations), gang.spec)
    gang.minimum = declared_minimum(gang)
    if record and not gang.lone and record.phase is Phase.RUNNING and (gang.admitted() or not founder):
        declared = {group.name: group for group in gang.spec.groups}
        groups = tuple(declared.get(each.name, TaskGroup(each.name, each.minimum)) for each in record.groups)
        gang.spec = GangSpec(groups, record.timeout, record.on_timeout, record.topology, record.elastic)
        gang.owner, gang.priority = replace(member.owner, queue=record.queue), record.priority
    return founder is not None


def _restore_held(gang: Gang, now: float) -> None:
    record, founder = gang.saved, gang.founder()
    assert founder
    was_running = record is not None and record.phase is Phase.RUNNING
    disbanded = record is not None and was_running and not any(group.minimum for group in record.groups)
    resumed = gang.job is not None and not gang.job.held and was_running
    carries_on = record is not None and was_running and record.waiting > 0 and not record.evicting
    if gang.lone or gang.admitted() or resumed or (carries_on and (disbanded or gang.finished)):
        gang.phase, gang.disbanded = Phase.RUNNING, gang.lone or disbanded
    elif gang.holders or any(pod.nominated for pod in gang.waiting()):
        gang.phase = Phase.RESERVING
    if record and gang.phase is Phase.RUNNING and was_running:
        gang.minimum = {group.name: group.minimum for group in record.groups}
        gang.deadline, gang.repair_deadline = record.deadline, record.repair_deadline
    elif (
        record and record.deadline is not None and not was_running and founder.created <= record.deadline - gang.timeout
    ):
        gang.deadline = record.deadline
    if gang.phase is Phase.QUEUED:
        return
    lost = Counter({group.name: group.lost for group in record.groups} if record and was_running else {})
    have = gang.running()
    declared = {group.name: group for group in gang.spec.groups}
    for holder in sorted(gang.holders.values(), key=lambda holder: (not holder.bound, holder.name)):
        if holder.ended:
            continue
        if gang.phase is Phase.RUNNING and gang.spec.estimated:  # Its size was not worked out again.
            gang.minimum[holder.group] = max(gang.minimum.get(holder.group, 0), have[holder.group] + 1)
        if have[holder.group] < gang.minimum.get(holder.group, 0):
            have[holder.group] += 1
            lost[holder.group] -= 1
            seat = Seat(holder.group, holder.shape, node=holder.node, holder=holder.name, pinned=bool(holder.node))
            seat.labels = declared[holder.group].labels if holder.group in declared else seat.labels
            seat.lost = lost[holder.group] >= 0
            gang.add_seat(seat)
            gang.deadline = gang.deadline or (None if seat.lost else holder.deadline)
    if gang.phase is Phase.RESERVING:
        gang.deadline = gang.deadline or now + gang.timeout


def _restore_unheld(cluster: Cluster, gang: Gang) -> None:
    if gang.phase not in (Phase.RESERVING, Phase.RUNNING) or not gang.owner:
        return
    gaps = [seat for group in gang.spec.groups for seat in _gap(gang, group)]
    nominated = {pod.uid: pod for pod in gang.waiting() if pod.nominated and not membership(pod).hold}
    with_holder = {seat.node for seat in gang.seats}
    for seat in gaps:  # Caught between the placeholder's deletion and the lifting of the gate.
        members = (pod for pod in nominated.values() if membership(pod).group == seat.group)
        if pod := min(members, key=lambda pod: pod.nominated in with_holder, default=None):
            del nominated[pod.uid]
            seat.pod, seat.home, seat.shape = pod.uid, pod.nominated, pod.shape
    for seat in gang.open_seats():  # Caught between the nomination and the placeholder's deletion.
        if uid := next((u for u, p in nominated.items() if (p.nominated, membership(p).group) == _place(seat)), None):
            seat.pod = nominated.pop(uid).uid
    promised = {seat.pod for seat in gang.seats}
    extras = [seat_for(pod, extra=True) for pod in nominated.values() if pod.uid not in promised]
    for seat in extras:
        seat.home = nominated[seat.pod].nominated
    for seat in gaps + (extras if gang.phase is Phase.RUNNING else []):
        if not cluster.ledger.blocker(gang.owner, gang.app, seat.shape.request):
            gang.add_seat(seat)
            if seat.home in cluster.ledger.matching(seat.shape.nodes):
                seat.node = seat.home
            cluster.charge_one(gang, seat.id, gang.seat_claim(seat))
    if gang.phase is Phase.RESERVING and not 0 < len(gang.seats) == sum(gang.minimum.values()):
        gang.remove_seats(gang.seats)
        gang.phase = Phase.QUEUED
    elif any(not seat.lost for seat in gang.open_seats()):
        gang.deadline = gang.deadline or cluster.now + gang.timeout


def _place(seat: Seat) -> tuple[str, str]:
    return seat.node, seat.group


def _gap(gang: Gang, group: TaskGroup) -> list[Seat]:
    """Seats of the minimum that have neither a member nor a placeholder."""
    held = [seat for seat in gang.open_seats() if seat.group == group.name]
    running = gang.running()[group.name]
    missing = gang.minimum.get(group.name, 0) - running - len(held)
    pods = [pod for pod in (*gang.pods.values(), *gang.finished.values()) if membership(pod).group == group.name]
    shape = group.shape or next(iter([pod.shape for pod in pods] + [seat.shape for seat in held]), None)
    lost = 0
    if gang.phase is Phase.RUNNING:
        # A pod that vanished unseen may have been lost or plainly deleted. Its seat stays only on evidence.
        saved = gang.saved.groups if gang.saved and gang.saved.phase is Phase.RUNNING else ()
        record = next((each for each in saved if each.name == group.name), GroupRecord(group.name, 0, open=missing))
        succeeded = sum(pod.outcome is Outcome.SUCCEEDED and not pod.disrupted for pod in pods)
        lost = record.lost + max(count_failed(gang)[group.name] - record.failed, 0) - sum(seat.lost for seat in held)
        unused = min(record.open - record.lost, group.minimum - running - succeeded) if group.shape else 0
        waiting = sum(not gang.is_admitted(pod) for pod in gang.pods.values() if membership(pod).group == group.name)
        unplaced = max(lost, 0) + max(unused - sum(not seat.lost for seat in held), 0)
        nominated = sum(pod.gated and bool(pod.nominated) for pod in pods)
        missing = min(missing, max(unplaced, waiting - len(held), nominated))
    return [Seat(group.name, shape, group.labels, lost=index < lost) for index in range(missing) if shape]


def _restore_promise(cluster: Cluster, gang: Gang, saved: PromiseRecord) -> None:
    pod = gang.pods.get(saved.pod)
    if saved.pod == MINIMUM:
        seats = minimum_seats(cluster, gang) if gang.phase is Phase.QUEUED else []
    else:
        seats = [seat_for(pod, extra=True)] if pod and pod.gated and gang.phase is Phase.RUNNING else []
    if not isinstance(seats, list) or len(seats) != len(saved.nodes):
        return
    name = pod.name if pod and gang.lone else gang.key.name
    message = f"preempted for {gang.key.namespace}/{name}, as was planned before muster restarted"
    evictions = []
    victims = [victim for uid in saved.victims if (victim := cluster.pod(uid))]
    for holder in dict.fromkeys(cluster.gang_of[victim.uid] for victim in victims):
        pods = [victim for victim in victims if victim.uid in holder.pods]
        if not holder.pods.keys().isdisjoint(saved.whole):
            doom_whole(cluster, holder, message, float("inf"))
        doom(cluster, holder, pods, message, float("inf"))
        cluster.charge(holder)
        evictions.append(eviction(cluster, pods, message))
    set_asks(cluster, gang, {saved.pod: seats})
    promise(
        cluster, gang.asks[saved.pod], dict(enumerate(saved.nodes)), evictions, max(saved.deadline, cluster.now + 5)
    )
