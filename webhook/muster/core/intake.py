"""Takes in facts: stores each in the state, and adds each pod to its gang. Nothing is decided here."""

import dataclasses
from collections.abc import Container, Iterable

from msgspec.structs import replace

from muster.core.gangs import clock, pausing
from muster.core.gangs.aside import try_again
from muster.core.gangs.eviction import preemption_of
from muster.core.gangs.life import end_run
from muster.core.room.ledger import Claim
from muster.core.state.agenda import Change
from muster.core.state.gang import NOBODY, Gang
from muster.core.state.journal import touch_claimants
from muster.core.state.members import Member
from muster.core.state.seats import Held
from muster.core.state.whole import State
from muster.core.values.actions import Announce, Charge
from muster.core.values.constraints import Node
from muster.core.values.events import EventReason
from muster.core.values.model import LONE, Job, Key, Namespace, Outcome, Phase, Placeholder, Pod, membership
from muster.core.values.queues import QueueSpec, Tree


def set_tree(state: State, tree: Tree, draining: Iterable[QueueSpec] = ()) -> None:
    """Installs a queue tree. A configured queue that the new tree lacks keeps its limits while it has work."""
    old, busy = state.ledger.accounts, state.shared.busy_queues()
    known = {**{spec.path: spec for spec in draining}, **old.draining, **old.tree.queues}
    removed = {path: spec for path, spec in known.items() if path in busy and path not in tree.queues}
    state.ledger.configure(tree, removed)
    for path in removed:
        state.ledger.accounts.queue(path)
    for owner in {*(lane.head.owner for lane in state.backlog.lanes.values()), *state.observed.owners()}:
        state.ledger.accounts.of(owner)
    state.cluster.lasting_work_changed()  # A new max changes how much quota services leave to other work.
    state.cluster.version += (tree.flavors, tree.topology) != (old.tree.flavors, old.tree.topology)
    state.agenda.note(Change.TREE_CHANGED)


def set_namespace(state: State, name: str, namespace: Namespace | None) -> None:
    before = state.cluster.set_namespace(name, namespace)
    if namespace and namespace.quota != before.quota and state.ledger.accounts.has_read_quota_of(name):
        set_tree(state, state.ledger.accounts.tree)


def set_node(state: State, name: str, node: Node | None) -> bool:
    if (before := state.ledger.node(name)) == node:
        return False
    touch_claimants(state, name, everyone=not (before and node and before.answers == node.answers))
    state.cluster.set_node(name, node)
    state.calendar.note_node(name)
    return True


def set_job(state: State, uid: str, job: Job | None) -> bool:
    if (before := state.cluster.jobs.get(uid)) == job:
        return False
    state.cluster.set_job(uid, job)
    if job and job.ordered_limit != (before and before.ordered_limit):
        for each in filter(None, map(state.gang_of.get, state.cluster.pods_of_job(job))):
            each.touch()
    if gang := state.gang_of.pop(uid, None):
        if not (job and job.member):
            gang.status.reported.pop(uid, None)
        gang.set_job(None)
        try_again(state, gang)
    if job and job.member:
        state.gang_of[uid] = gang = state.gang(Key(job.namespace, job.member.gang))
        if gang.owner is NOBODY:
            gang.declare(job.member, job.priority)
        gang.set_job(job)
    return True


def remove_placeholder(state: State, placeholder: Placeholder) -> None:
    gang = state.gang(placeholder.gang)
    gang.forget_placeholder(placeholder.name)
    if (seat := gang.seats.find(placeholder.name)) and isinstance(seat.state, Held):
        gang.put_seat(replace(seat, state=replace(seat.state, seen=True)))


def put_pod(state: State, pod: Pod) -> bool:
    if (known := state.cluster.pods.get(pod.uid)) == pod:
        return False
    seen, gang = pod, state.gang_of.get(pod.uid)
    if gang and not (known and (known.shape, known.labels, known.member) == (pod.shape, pod.labels, pod.member)):
        try_again(state, gang)  # Its owner has changed the pod, which may have mended a gang that was set aside.
    before = gang.members.all.get(pod.uid) if gang else None
    if before and pod.member and (before.is_admitted or membership(before.pod).orphan):
        pod = pod if pod.member == before.pod.member else dataclasses.replace(pod, member=before.pod.member)
    elif gang and (not pod.member or (before and _key(state, pod) != gang.key)):
        forget_pod(state, pod.uid)
    if pod.member is None:
        node = "" if pod.outcome else pod.node or pod.nominated
        leaves_by = pod.gone_by if pod.is_leaving else None
        claim = Claim(
            pod.shape, pod.namespace, node, pod.labels, leaves_by=leaves_by, daemon=pod.daemon, devices=pod.devices
        )
        is_news = state.observed.put(pod.uid, pod if pod.observed and not pod.outcome else None)
        return _put_unmanaged(state, pod.uid, claim if node else None) or is_news or gang is not None
    state.observed.put(pod.uid, None)
    state.cluster.set_pod(pod.uid, None if pod.outcome else seen)
    if started := state.gangs.get(Key(pod.namespace, pod.member.started_gang)):
        started.touch()
    _join(state, pod)
    return True


def remove_pod(state: State, uid: str, last: Pod | None) -> None:
    if last and (gang := state.gang_of.get(uid)):
        _depart(state, gang, last)
    forget_pod(state, uid)


def forget_pod(state: State, uid: str) -> None:
    state.cluster.set_pod(uid, None)
    state.observed.put(uid, None)
    if not (gang := state.gang_of.pop(uid, None)):
        _put_unmanaged(state, uid, None)
    elif member := gang.members.all.get(uid):
        _depart(state, gang, member.pod)
    else:
        gang.set_finished(uid, None)


def forget_unlisted(state: State, uids: Container[str]) -> None:
    for uid in [uid for gang in state.gangs.values() for uid in gang.members.finished if uid not in uids]:
        forget_pod(state, uid)


def _join(state: State, pod: Pod) -> None:
    gang, declared = state.gang_of.get(pod.uid), membership(pod)
    if gang is None:
        _put_unmanaged(state, pod.uid, None)
        if pod.outcome and not declared.gang:
            return
        gang = state.gang_of[pod.uid] = state.gang(_key(state, pod))
        try_again(state, gang)
        if gang.owner is NOBODY:
            gang.declare(declared, pod.priority)
    if pod.outcome is None:
        before = gang.members.all.get(pod.uid)
        if before and pod.gone_by is not None:
            _count_if_preempted(state, gang, before)
        if pod.uid in gang.members.finished:
            gang.set_finished(pod.uid, None)
        if before:
            gang.put_member(replace(before, pod=pod, release=None if pod.node else before.release))
        else:  # After a restart, an error is taken to be as old as the pod's wait.
            gang.put_member(Member(pod, failing_since=pod.pending_since if pod.start_error else None))
        return
    _depart(state, gang, pod)
    if gang.lone:
        del state.gang_of[pod.uid]
    else:
        gang.set_finished(pod.uid, pod)


def _key(state: State, pod: Pod) -> Key:
    """Returns the key of the pod's gang. An optional member is a lone pod unless its gang exists already."""
    declared, own = membership(pod), state.gang_of.get(pod.uid)
    key = Key(pod.namespace, declared.gang)
    if declared.gang and not declared.optional:
        return key
    gang = state.gangs.get(key) if declared.gang and not (own and own.lone) else None
    return key if gang and (gang.members.all or gang.job) else Key(pod.namespace, LONE + pod.uid)


def _depart(state: State, gang: Gang, last: Pod) -> None:
    member = gang.members.all.get(last.uid)
    if member is None:
        return
    is_deleted = last.outcome is None or (last.gone_by is not None and not last.has_succeeded)
    # A Spark driver deletes the executors that it has no more use for.
    is_replaced = bool(last.controller) and not gang.spec.elastic
    is_lost = last.disrupted or (is_replaced if is_deleted else last.outcome is Outcome.FAILED)
    told = member.eviction if member.eviction and member.eviction.awaits_notice else None
    may_be_spared = told is not None and told == gang.evicting  # Then the gang has to be made whole again.
    if told and told.stops_at and last.outcome:
        is_lost = True
        state.do(Announce(last, EventReason.PREEMPTED, told.message, preemption_of(gang, told)))
    if is_lost and member.is_admitted and (may_be_spared or not member.eviction) and not member.stranded:
        gang.note_lost(replace(member, pod=dataclasses.replace(member.pod, disrupted=last.disrupted)))
    if last.node:
        clock.note_has_run(gang)
    if last.outcome and last.gone_by is None and not (last.disrupted or member.eviction):
        clock.note_ended_itself(gang)
    if member.is_admitted and (last.has_succeeded or member.eviction):
        pausing.expect_no_replacement(state, gang, last)
    if member.release:
        gang.charge_until_gone(member.release.placeholder, member.pod.shape, member.release.node)
    _count_if_preempted(state, gang, member)
    gang.remove_member(last.uid)
    try_again(state, gang)
    if membership(member.pod).leader and not gang.lone:
        _orphan_members(state, gang)


def _count_if_preempted(state: State, gang: Gang, member: Member) -> None:
    """Counts a victim once, as it begins to stop, because the leader may change during its grace period."""
    cause, claim = member.eviction or gang.evicting, state.ledger.claims.get(member.pod.uid)
    if cause and cause.preempted and claim and member.pod.node and member.pod.gone_by is None:
        state.decision.preempted.append(Charge(gang.owner, claim.charged, member.pod.counted_since))


def _orphan_members(state: State, gang: Gang) -> None:
    """Ends a gang whose leader has gone. Each other member becomes a lone pod, and stays charged if it runs."""
    for member in gang.members:
        pod = member.pod
        if not membership(pod).leader:
            declared = dataclasses.replace(
                membership(pod), owner=gang.owner, gang="", spec=None, orphan=True, slipped=False
            )
            gang.remove_member(pod.uid)
            alone = state.gang_of[pod.uid] = state.gang(Key(pod.namespace, LONE + pod.uid))
            alone.declare(declared, pod.priority)
            eviction = member.eviction
            if eviction and not eviction.awaits_notice:
                eviction = replace(eviction, ask_at=state.now)
            eviction = None if eviction and eviction.expired else eviction  # The lone pod has the same time limit.
            alone.put_member(Member(dataclasses.replace(pod, member=declared), member.release, eviction))
    if gang.phase not in (Phase.RUNNING, Phase.FINISHED):
        end_run(state, gang)


def _put_unmanaged(state: State, uid: str, claim: Claim | None) -> bool:
    if is_new := state.ledger.claims.get(uid) != claim:
        state.ledger.put(uid, claim)
    return is_new
