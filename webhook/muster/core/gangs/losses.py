"""Which members count as lost although they exist, and whether a replacement is to be expected."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.gangs.holding import remove_seats
from muster.core.state.gang import Gang
from muster.core.state.seats import Seat
from muster.core.state.whole import State
from muster.core.values.model import membership

# A pod can still exist for this many seconds after its grace period.
EXIT_SLACK = 5.0
_OPERATORS_PATIENCE = 20.0


def note_stranded(state: State, gang: Gang, touched: Iterable[str]) -> None:
    for member in gang.touched_members(touched):
        pod = member.pod
        if not pod.node or not (gang.spec.groups or pod.gone_by is not None):
            continue
        node = state.ledger.node(pod.node)
        is_cut_off, is_overdue = not (node and node.answers), False
        if pod.gone_by is not None and gang.spec.groups:
            state.look_again(gang, pod.gone_by + EXIT_SLACK)
            # A terminating member stays lost when its node returns, or it would stand in the way of the next run.
            is_overdue = not is_cut_off and (member.stranded or state.now >= pod.gone_by + EXIT_SLACK)
        if (member.stranded, member.overdue) != (is_cut_off or is_overdue, is_overdue):
            gang.put_member(now := replace(member, stranded=is_cut_off or is_overdue, overdue=is_overdue))
            if not member.stranded:
                gang.note_lost(now)


def workloads_of(gang: Gang) -> list[str]:
    if gang.follows_an_object:
        return [group.workload for group in gang.spec.groups if group.workload]
    own = membership(gang.job).workload if gang.job else ""
    return [own] if own else list(gang.members.workloads)


def pods_to_come(state: State, gang: Gang, *workloads: str) -> int:
    """Returns how many more pods these workloads want. Without any named, it counts all the gang's workloads."""
    wanted, present = state.cluster.workloads, gang.members.workloads
    # A pod set's size includes its pods that have succeeded.
    done = {group.workload: gang.members.of(group.name).succeeded for group in gang.spec.groups if group.workload}
    names = workloads or workloads_of(gang)
    return sum(max(wanted.get(name, 0) - present.get(name, 0) - done.get(name, 0), 0) for name in names)


def waits_to_be_made_anew(state: State, gang: Gang) -> bool:
    """Whether a gang that has lost all its pods keeps its room, since its operator is about to make them again.

    LeaderWorkerSet and JobSet do so when a single pod is lost.
    """
    is_whole = all(gang.minimum.get(group.name) == group.minimum for group in gang.spec.groups)
    if not (gang.follows_an_object and is_whole and (gang.lost or gang.seats.minimum.lost)):
        return False
    until = gang.deadlines.return_of_pods or state.now + _OPERATORS_PATIENCE
    gang.deadlines.move_for_return_of_pods(until)
    return state.now < until and any(state.cluster.workloads.get(name) for name in workloads_of(gang))


def drop_unwanted_seats(state: State, gang: Gang) -> None:
    """Removes the vacant seats that no pod will come for, because their workload was scaled down or suspended."""
    if not (gang.seats.minimum.lost or gang.follows_an_object):
        return
    room_left: dict[str, int] = {}  # How many more seats each workload has a use for.
    unwanted: list[Seat] = []
    for seat in gang.touched_seats([each for ids in gang.seats.vacant.values() for each in ids]):
        if workload := seat.workload or gang.group_named(seat.group).workload:
            if workload not in room_left:
                room_left[workload] = pods_to_come(state, gang, workload)
            room_left[workload] -= 1
            if room_left[workload] < 0:
                unwanted.append(seat)
    remove_seats(gang, unwanted)
