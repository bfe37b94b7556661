"""Notice: how long before a stop work is told, and the mark `muster.sh/stops-at` that tells each pod.

A mark follows from the stops that are coming, so it moves or goes with them. Nothing waits for it to be written.
"""

import math
from collections.abc import Collection, Iterable

from muster.core.gangs.clock import limit_ends_at
from muster.core.state.gang import Gang
from muster.core.state.members import Member
from muster.core.state.stops import BEFORE_THE_RESTART, Stop
from muster.core.state.whole import State, View
from muster.core.values.actions import Announce, Notify
from muster.core.values.dates import rfc3339
from muster.core.values.events import EventReason
from muster.core.values.model import Pod, membership
from muster.core.values.timing import DEFAULT_NOTICE, NEVER, show_duration


def asked_notice(gang: Gang) -> float:
    """Returns the longest notice that the gang or a member asks for, or 0."""
    return max(gang.declared.timing.notice or 0, gang.members.notice)


def told_from(gang: Gang, moment: float) -> float:
    """Returns when the gang is told that its time limit or a booking stops it at that moment."""
    return moment - (asked_notice(gang) or DEFAULT_NOTICE)


def preemption_notice(state: View, gangs: Iterable[Gang]) -> float:
    """Returns how long before a preemption these gangs, which stop together, are told."""
    longest = 0.0
    for gang in filter(asked_notice, gangs):
        allowed = state.ledger.accounts.leaf(gang.owner).properties.preemption_notice
        longest = max(longest, min(asked_notice(gang), allowed))
    return longest


def preemption_time(state: View, pods: Collection[Pod]) -> float | None:
    """Returns when a preemption that is decided now stops these pods, or None if they get no notice.

    Pods that have been told an earlier time keep it, so neither a restart nor a new plan begins a notice anew.
    """
    notice = preemption_notice(state, {state.gang_of[pod.uid] for pod in pods})
    if not notice or not any(pod.node for pod in pods):
        return None
    told = (_told(state.gang_of[pod.uid], pod) or NEVER for pod in pods)
    return min(math.ceil(state.now + notice), *told)


def has_been_told(state: View, pods: Iterable[Pod]) -> bool:
    return any(_told(state.gang_of[pod.uid], pod) for pod in pods)


def _told(gang: Gang, pod: Pod) -> float | None:
    mark = gang.status.marks.get(pod.uid)
    return mark.at if mark else pod.stops_at


def keep_marks_for_now(state: State) -> None:
    """After a restart, keeps the pods' marks until the first full decision has found which stops are still coming."""
    stops: dict[Gang, list[Stop]] = {}
    for pod in state.cluster.pods.values():
        if pod.stops_at is not None:
            stops.setdefault(state.gang_of[pod.uid], []).append(Stop(pod.stops_at, "", pod.uid))
    state.stops.set(BEFORE_THE_RESTART, stops)


def give_notice(state: State, gang: Gang, touched: Iterable[str]) -> None:
    """Brings the marks of the touched members up to date, or of all members if other stops are coming than before."""
    coming, status = _coming_stops(state, gang), gang.status
    if coming != (status.stops or {}):
        status.stops, touched = coming, [*touched, *gang.members.all]
    news: Stop | None = None
    for uid in touched:
        if not (member := gang.members.all.get(uid)):
            status.marks.pop(uid, None)
        elif _can_be_told(member):
            news = _mark(state, gang, member.pod, _first_stop(gang, member, coming)) or news
    job = gang.job or state.cluster.jobs.get(gang.declared.job)
    if news and job and not (news.pod or gang.lone):
        state.do(Announce(job, EventReason.STOPPING, _message(news)))


def _coming_stops(state: State, gang: Gang) -> dict[str, Stop]:
    """Returns the first stop of each member that stops by itself, and under "" that of the whole gang."""
    stops, run, ends_at = list(state.stops.of(gang)), gang.clock.run, limit_ends_at(gang)
    if run and run.limit and state.now >= told_from(gang, ends_at):
        stops.append(Stop(ends_at, f"it reaches its time limit of {show_duration(run.limit)}", is_preemption=False))
    return {stop.pod: stop for stop in sorted(stops, reverse=True)}


def _can_be_told(member: Member) -> bool:
    """Whether the member runs and is not being stopped yet. One that is being stopped keeps the mark that it has."""
    pod, eviction = member.pod, member.eviction
    if pod.gated or pod.gone_by is not None or membership(pod).adopted:
        return False
    return eviction is None or eviction.awaits_notice


def _first_stop(gang: Gang, member: Member, coming: dict[str, Stop]) -> Stop | None:
    stops, eviction = [coming.get(""), coming.get(member.pod.uid)], member.eviction
    if eviction and eviction.stops_at is not None:
        stops.append(Stop(eviction.stops_at, f"it is {eviction.message}", "" if gang.evicting else member.pod.uid))
    return min(filter(None, stops), key=lambda stop: (math.floor(stop.at), not stop.why), default=None)


def _mark(state: State, gang: Gang, pod: Pod, stop: Stop | None) -> Stop | None:
    """Asks for the pod's mark if it differs from the last one. Returns the stop if that is news to the pod."""
    before, told = gang.status.marks.get(pod.uid), _told(gang, pod)
    if (stop is None and told is None) or (stop and not stop.why):
        return None
    mark = Notify(pod, None)
    if stop:
        # Work that asks for notice may exit on it, and its Job must then run it again.
        is_uncounted = stop.is_preemption and pod.tracked and asked_notice(gang) > 0
        mark = Notify(pod, math.floor(stop.at), is_uncounted)
    if before and (before.at, before.is_uncounted) == (mark.at, mark.is_uncounted):
        return None
    gang.status.marks = gang.status.marks or {}
    gang.status.marks[pod.uid] = mark
    state.do(mark)
    if mark.at == told:
        return None
    if stop:
        state.do(Announce(pod, EventReason.STOPPING, _message(stop)))
    elif told is not None:
        state.do(Announce(pod, EventReason.STOP_CALLED_OFF, f"it no longer stops at {rfc3339(told)}"))
    return stop


def _message(stop: Stop) -> str:
    return f"it stops at {rfc3339(math.floor(stop.at))}: {stop.why}"
