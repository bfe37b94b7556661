"""A preemptor's victims while they have notice: they are evicted when it ends, and spared if the promise goes first."""

from collections import defaultdict

from msgspec.structs import replace

from muster.core.gangs.eviction import action_for, patience_for
from muster.core.gangs.status import note_saved, record_of
from muster.core.state.gang import Gang
from muster.core.state.members import Eviction, Member
from muster.core.state.whole import State
from muster.core.values.actions import Preempt
from muster.core.values.model import Pod
from muster.core.values.timing import NEVER


def evict_those_due(state: State, asker: Gang, name: str, victims: list[Member]) -> None:
    """Evicts the victims whose notice has ended. Those that get none run on until the others are leaving."""
    waiting = [(each.pod, each.eviction) for each in victims if each.eviction and each.eviction.awaits_notice]
    ends = (eviction.stops_at for pod, eviction in waiting if not pod.is_leaving)
    next_end = min((end for end in ends if end is not None and end > state.now), default=NEVER)
    state.look_again(asker, next_end)
    due: dict[tuple[Gang, Eviction], list[Pod]] = defaultdict(list)
    for pod, eviction in waiting:
        if next_end == NEVER or (eviction.stops_at or NEVER) <= state.now:
            due[state.gang_of[pod.uid], eviction].append(pod)
    if not due:
        return
    evictions = []
    for (holder, before), pods in due.items():
        eviction = replace(before, awaits_notice=False)
        if holder.evicting == before:
            holder.set_evicting(eviction)
            pods = [member.pod for member in holder.members if member.eviction == before]
        for pod in pods:
            holder.put_member(replace(holder.members.all[pod.uid], eviction=eviction))
        evictions.append(action_for(state, pods, eviction))
    room = asker.promised[name]
    asker.promised[name] = room._replace(deadline=max(room.deadline, state.now + patience_for(len(victims))))
    note_saved(asker, record := record_of(state, asker))
    state.do(Preempt(asker.key, name, record, tuple(evictions)))


def spare_if_called_off(state: State, asker: Gang) -> None:
    """Spares the victims that still wait for the end of a notice, for each promise that the asker no longer has."""
    promises = state.giving_notice.get(asker)
    if promises is None:
        return
    for name, (victims, _) in list(promises.items()):
        if name in asker.promised and asker.promised[name].victims is victims:
            continue
        del promises[name]
        for member in filter(None, map(state.member, victims)):
            if member.eviction and member.eviction.awaits_notice:
                holder = state.gang_of[member.pod.uid]
                if holder.evicting == member.eviction:
                    holder.spare()
                else:
                    holder.put_member(replace(member, eviction=None))
    if not promises:
        del state.giving_notice[asker]
