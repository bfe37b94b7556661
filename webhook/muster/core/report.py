"""What users see: a reason on every waiting pod, and a record for every gang and queue."""

from collections import Counter, defaultdict

from muster.core import reasons
from muster.core.actions import Announce, Explain, Save
from muster.core.cluster import Cluster
from muster.core.gang import MINIMUM, Gang, Seat, membership
from muster.core.model import Outcome, Phase, Pod
from muster.core.queues import lineage
from muster.core.reasons import Reason
from muster.core.records import GangRecord, GroupRecord, PromiseRecord, QueueRecord
from muster.core.resources import FrozenMap, Tally, add, tally


def tell(cluster: Cluster, gang: Gang) -> None:
    seats = {seat.pod: seat for seat in gang.seats}
    overall = _gang_reason(gang)
    told, gang.told = gang.told, {}
    for pod in gang.waiting():
        if reason := _pod_reason(gang, pod, seats.get(pod.uid), overall):
            gang.told[pod.uid] = reason
            if told.get(pod.uid) != reason:
                cluster.actions.append(Explain(pod, reason))
    if gang.job and gang.job.held and overall and overall is not reasons.RESERVING:  # It has no pod to say it on.
        gang.told[gang.job.uid] = overall
        if told.get(gang.job.uid) != overall:
            cluster.actions.append(Announce(gang.job, "Waiting", str(overall)))
    keeps_record = gang.owner and (gang.promises if gang.lone else gang.pods or gang.finished or gang.job)
    record = record_of(gang) if keeps_record else None
    if record != gang.saved:
        gang.saved = record
        cluster.actions.append(Save(gang.key, record))
    if gang.is_gone:
        del cluster.gangs[gang.key]
    if not cluster.incomplete.get(gang.key.namespace):
        cluster.incomplete.pop(gang.key.namespace, None)


def _gang_reason(gang: Gang) -> Reason | None:
    if gang.evicting:
        return reasons.EVICTING
    match gang.phase:
        case Phase.QUEUED:
            return gang.asks[MINIMUM].lane.reason if MINIMUM in gang.asks else gang.reason
        case Phase.PREEMPTING:
            return reasons.PREEMPTING
        case Phase.RESERVING:
            return reasons.RESERVING if all(seat.node for seat in gang.seats) else reasons.SCALING_UP
        case Phase.RUNNING if gang.repair_deadline is not None:
            return gang.reason or reasons.REPAIRING
    return gang.reason


def _pod_reason(gang: Gang, pod: Pod, seat: Seat | None, overall: Reason | None) -> Reason | None:
    if hold := membership(pod).hold:
        return hold
    if ask := gang.asks.get(pod.uid):
        return ask.lane.reason
    if seat and seat.promised:
        return reasons.PREEMPTING
    if seat and not seat.pinned and not seat.node:
        return reasons.SCALING_UP
    if seat is None and gang.phase is Phase.RESERVING:
        return reasons.BEYOND_MINIMUM
    return overall or (reasons.HANDING_OVER if seat else reasons.NEXT_RUN)


def record_of(gang: Gang) -> GangRecord:
    assert gang.owner
    running, seats = gang.running(), gang.open_seats()
    opened, lost = Counter(seat.group for seat in seats), Counter(seat.group for seat in seats if seat.lost)
    failed = count_failed(gang)
    reason = _gang_reason(gang)
    return GangRecord(
        Phase.PREEMPTING if gang.lone else gang.phase,
        gang.owner.queue,
        gang.owner.user,
        gang.priority,
        gang.spec.timeout,
        gang.spec.on_timeout,
        tuple(GroupRecord(g, n, running[g], opened[g], lost[g], failed[g]) for g, n in gang.minimum.items()),
        held=sum(map(gang.holds, seats)),
        waiting=len(gang.waiting()),
        message=str(reason or ""),
        topology=gang.spec.topology,
        elastic=gang.spec.elastic,
        deadline=gang.deadline,
        repair_deadline=gang.repair_deadline,
        evicting=gang.doom if gang.evicting else "",
        promises=tuple(PromiseRecord(n, p.nodes, p.victims, p.whole, p.deadline) for n, p in gang.promises.items()),
    )


def count_failed(gang: Gang) -> Counter[str]:
    pods = gang.finished.values()
    return Counter(membership(pod).group for pod in pods if pod.disrupted or pod.outcome is Outcome.FAILED)


def take_queue_changes(cluster: Cluster) -> dict[str, QueueRecord | None]:
    """The queues that changed since the last call. One that the file does not name ends with its last work."""
    accounts = cluster.ledger.accounts
    paths = {step for path in cluster.changed_queues for step in lineage(path)}
    cluster.changed_queues.clear()
    changes: dict[str, QueueRecord | None] = dict.fromkeys(paths)
    promised: dict[str, Tally] = defaultdict(tally)  # The victims that are still in that room are counted instead.
    for claim in cluster.ledger.promised.values():
        for path in lineage(claim.owner.queue if claim.owner else ""):
            add(promised[path], claim.shape.request)
    for path in sorted(paths & accounts.queues.keys(), key=len, reverse=True):
        queue, configured = accounts.queues[path], path in accounts.tree.queues
        if not (configured or queue.applications or cluster.line.waiting[path] or queue.children):
            accounts.forget(queue)
            continue
        changes[path] = QueueRecord(
            path,
            FrozenMap({name: used for name, amount in queue.used.items() if (used := amount - promised[path][name])}),
            queue.max,
            queue.guaranteed,
            queue.max_applications,
            len(queue.applications),
            cluster.line.waiting[path],
            configured,
            draining=path in accounts.draining,
            over_max_since=cluster.over_max_since.get(path),
        )
    return changes
