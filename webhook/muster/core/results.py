"""Takes in the result of an action. After a refusal, muster backs off, says why on the user's object, and goes on."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping

from msgspec.structs import replace

from muster.core.gangs import promised_room
from muster.core.gangs.eviction import RETRY_AFTER
from muster.core.gangs.handover import BIND_PATIENCE
from muster.core.gangs.holding import give_back, let_go
from muster.core.gangs.jobs import forget_resuming
from muster.core.gangs.status import note_saved
from muster.core.state.agenda import Change
from muster.core.state.gang import Gang
from muster.core.state.seats import Nominated
from muster.core.state.whole import State
from muster.core.values import actions
from muster.core.values.events import EventReason
from muster.core.values.model import Job, OnTimeout, Phase, Pod
from muster.core.values.reasons import Refused
from muster.core.values.records import GangRecord

REFUSAL_MEMORY = 30.0
_UNKNOWN = GangRecord(Phase.QUEUED, "", "", 0, 0, OnTimeout.REQUEUE)  # Equal to no gang's record.


def take_result(state: State, result: actions.Result, now: float) -> None:
    action, refused, state.now = result.action, result.refused, now
    message = next(iter(refused.values()), None)
    match action:
        case actions.Reserve():
            _reserved(state, action, refused)
        case actions.HandOver():
            _handed_over(state, action, refused)
        case actions.Nominate():
            _nominated(state, action, message)
        case actions.Preempt():
            _preempted(state, action, result)
        case actions.Evict(pods, suspend):
            _suspended(state, suspend, refused)
            for pod in pods:
                _asked_to_leave(state, pod, "evict it", refused.get(pod.uid))
        case actions.Fail(pod):
            _asked_to_leave(state, pod, "fail it", message)
        case actions.Expire(pods, jobs):
            asked: list[Pod | Job] = [*jobs, *pods]
            for each in asked:  # The gang asks again by itself.
                if each.uid in refused:
                    refusal = Refused(refused[each.uid], "stop it at its time limit")
                    _back_off(state, (actions.Expire.__name__, each.uid), each, refusal)
        case actions.Notify(pod) | actions.RewriteRun(pod):
            _repeat_if_refused(state, action, pod.uid, pod, "record when it will be stopped", message)
        case actions.SaveHistory():
            _repeat_if_refused(state, action, "", None, "write the history", message)
        case actions.Resume(job):
            reason = _repeat_if_refused(state, action, job.uid, job, "resume the Job", message)
            if (gang := state.gang_of.get(job.uid)) and (reason or isinstance(gang.retry.reason, Refused)):
                gang.set_retry(replace(gang.retry, reason=reason))
        case actions.Explain(pod, why):
            more = f"; it waits because: {why}"
            _repeat_if_refused(state, action, pod.uid, pod, "record why it waits", message, more)
        case actions.Save(key):
            founder = state.gangs[key].founder() if key in state.gangs else None
            _repeat_if_refused(state, action, key, founder, "write its Gang record", message)
        case actions.SaveQueue(path):
            _repeat_if_refused(state, action, path, None, "write the QueueUsage record", message)
        case actions.Announce():
            pass  # A refused Event is not repeated. Only the log has it.


def ask_again(state: State, key: Hashable) -> None:
    """Ends a refused write's back-off by forgetting that it was asked for. Its source asks again if it still must."""
    match state.refused.pop(key, None):
        case actions.Reserve(gang_key) if gang := state.gangs.get(gang_key):
            for name in gang.placeholders.stuck:
                gang.drop_placeholder(name)
        case actions.Nominate(pod) if (member := state.member(pod.uid)) and member.is_waiting:
            seen = dataclasses.replace(member.pod, nominated=state.cluster.pods[pod.uid].nominated)
            state.gang_of[pod.uid].put_member(replace(member, pod=seen))
        case actions.Resume(job):
            forget_resuming(state, job.uid)
        case actions.Explain(pod) if gang := state.gang_of.get(pod.uid):
            gang.status.reported.pop(pod.uid, None)
            gang.touch(pod.uid)
        case actions.Notify(pod) if (gang := state.gang_of.get(pod.uid)) and pod.uid in gang.status.marks:
            state.do(gang.status.marks[pod.uid])
        case actions.RewriteRun(pod) if (gang := state.gang_of.get(pod.uid)) and gang.clock.run:
            state.do(actions.RewriteRun(pod, gang.clock.run))
        case actions.Save(gang_key):
            gang = state.gang(gang_key)
            note_saved(gang, _UNKNOWN)
            gang.touch()
        case actions.SaveHistory():
            state.agenda.note(Change.HISTORY_CHANGED)
        case actions.SaveQueue(path):
            state.saved_queues[path] = None
            state.agenda.note(Change.QUEUE_CHANGED, path)


def _back_off(state: State, key: Hashable, about: Pod | Job | None, reason: Refused, more: str = "") -> float:
    """Returns when to try again. An Event reports the refusal once, and again only if the message changes."""
    message = f"{reason}{more}"
    if about and state.back_offs.is_news(key, message, state.now):
        state.do(actions.Announce(about, EventReason.WRITE_REFUSED, message))
    return state.back_offs.fail(key, state.now, message)


def _repeat_if_refused(
    state: State,
    action: actions.Action,
    subject: Hashable,
    about: Pod | Job | None,
    attempt: str,
    message: str | None,
    more: str = "",
) -> Refused | None:
    key = type(action).__name__, subject
    if message is None:
        if state.back_offs:
            state.back_offs.succeed(key, state.now)
            state.refused.pop(key, None)
            state.agenda.retries.sleep(key)
        return None
    state.refused[key], reason = action, Refused(message, attempt)
    state.agenda.retries.sleep(key, until=_back_off(state, key, about, reason, more))
    return reason


def _stop_asking(
    state: State, gang: Gang, kind: type[actions.Action], about: Pod | Job | None, reason: Refused
) -> None:
    """Keeps the whole gang from asking for room during a back-off, because it could not use that room."""
    until = _back_off(state, (kind.__name__, gang.key), about, reason)
    gang.set_retry(replace(gang.retry, at=max(until, gang.retry.at), reason=reason))


def _dropped(state: State, gang: Gang, names: Iterable[str], refused: Mapping[str, str]) -> None:
    message, placeholders = None, gang.placeholders
    for name in [name for name in names if name in placeholders.leaving]:
        if name not in refused:
            gang.placeholder_is_deleted(name)
            continue
        message, placeholders.stuck[name] = refused[name], None
        if found := placeholders.seen.get(name):
            gang.charge_until_gone(name, found.shape, found.node)
    if message is not None or not placeholders.stuck:
        again = actions.Reserve(gang.key, (), ())
        if reason := _repeat_if_refused(state, again, gang.key, gang.founder(), "delete a placeholder", message):
            gang.set_retry(replace(gang.retry, reason=reason))
            gang.touch()


def _reserved(state: State, action: actions.Reserve, refused: Mapping[str, str]) -> None:
    """If any placeholder was refused, lets go of all the seats that this action was to hold."""
    if not (gang := state.gangs.get(action.gang)):
        return
    if action.drop:
        _dropped(state, gang, action.drop, refused)
    if refused and (seats := list(gang.touched_seats(new.name for new in action.create))):
        for seat in seats:
            let_go(gang, seat)
        gang.back_off(Refused(next(iter(refused.values()))), state.now)


def _handed_over(state: State, action: actions.HandOver, refused: Mapping[str, str]) -> None:
    if action.placeholders:
        for gang in filter(None, map(state.gangs.get, action.gangs)):
            _dropped(state, gang, action.placeholders, refused)
    released = {pod.uid for pod in action.released(refused)}
    for pod in action.pods:
        member = state.member(pod.uid)
        if member is None:
            continue
        gang, release, stayed = state.gang_of[pod.uid], member.release, pod.uid not in released
        if release and member.pod.gated and (stayed or pod.uid in refused):
            gang.put_member(replace(member, release=None))
            gang.note_lost(replace(member, pod=dataclasses.replace(pod, node=action.node)))
            if not stayed:
                _stop_asking(state, gang, actions.HandOver, pod, Refused(refused[pod.uid], "lift its scheduling gate"))
            continue
        if state.back_offs:
            state.back_offs.succeed((actions.HandOver.__name__, gang.key), state.now)
        if release and release.awaited_until is not None:
            until = None if pod.other_gates else state.now + BIND_PATIENCE
            gang.put_member(replace(member, release=replace(release, awaited_until=until)))


def _nominated(state: State, action: actions.Nominate, message: str | None) -> None:
    """Ignores the result for a member that is past the gate, because its nomination was only a hint."""
    pod, member = action.pod, state.member(action.pod.uid)
    if not (member and member.is_waiting):
        return
    gang = state.gang_of[pod.uid]
    seat = gang.seats.find(pod.uid)
    if not action.node:
        _repeat_if_refused(state, action, pod.uid, pod, "clear its nominated node", message)
    elif message is not None and seat and seat.state == Nominated(action.node, is_firm=False):
        give_back(gang)
        gang.set_retry(replace(gang.retry, without_nomination=True))
        _stop_asking(state, gang, actions.Nominate, pod, Refused(message, "nominate it to a node"))


def _asked_to_leave(state: State, pod: Pod, attempt: str, message: str | None) -> None:
    member = state.member(pod.uid)
    if message is not None and member and member.eviction:
        until = _back_off(state, (actions.Evict.__name__, pod.uid), pod, Refused(message, attempt))
        eviction = replace(member.eviction, ask_at=max(until, state.now + RETRY_AFTER))
        state.gang_of[pod.uid].put_member(replace(member, eviction=eviction))


def _suspended(state: State, jobs: Iterable[Job], refused: Mapping[str, str]) -> None:
    """Forgets that muster resumed these Jobs. The watch may skip that state, and they would never be resumed again."""
    for job in jobs:
        if job.uid in state.resuming and job.uid not in refused:
            forget_resuming(state, job.uid)


def _preempted(state: State, action: actions.Preempt, result: actions.Result) -> None:
    """After a refusal the remaining victims are spared, except in a gang that has lost members already."""
    gone, refused = set(result.evicted), result.refused
    broken: set[Gang] = set()
    for each in action.evictions:
        _suspended(state, each.suspend, refused)
        if not gone.isdisjoint(pod.uid for pod in each.pods):
            broken.update(state.gang_of[pod.uid] for pod in each.pods if pod.uid in state.gang_of)
    for pod in (pod for each in action.evictions for pod in each.pods):
        if not (member := state.member(pod.uid)):
            continue
        gang = state.gang_of[pod.uid]
        if gang.evicting and gang in broken:
            gang.set_evicting(replace(gang.evicting, ask_at=state.now))
        if pod.uid in gone or (gang.evicting and gang in broken) or not refused:
            if member.eviction:
                member = replace(member, eviction=replace(member.eviction, ask_at=state.now + RETRY_AFTER))
        else:
            member = replace(member, eviction=None)
            gang.spare()
        gang.put_member(replace(member, spared_until=state.now + REFUSAL_MEMORY) if pod.uid in refused else member)
    if asker := state.gangs.get(action.gang):
        asker.touch()
    if actions.RECORD not in refused and state.back_offs:
        state.back_offs.succeed((actions.Preempt.__name__, action.gang), state.now)
    if not (refused and asker and action.promise in asker.promised):
        return
    if actions.RECORD in refused:
        promised_room.cancel(state, asker, action.promise)
        refusal = Refused(refused[actions.RECORD], "save its plan to preempt")
        _stop_asking(state, asker, actions.Preempt, asker.founder(), refusal)
    else:
        promised_room.cancel(state, asker, action.promise, f"an eviction was refused: {next(iter(refused.values()))}")
