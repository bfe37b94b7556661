"""Which members count as lost although they exist, and whether a replacement is to be expected."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from muster.core.gangs.holding import remove_seats
from muster.core.state.gang import Gang
from muster.core.state.seats import Seat
from muster.core.state.whole import State
from muster.core.values.model import membership

# A pod can still exist for this many seconds after its grace period.
EXIT_SLACK = 5.0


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
    own = membership(gang.job).workload if gang.job else ""
    return [own] if own else list(gang.members.workloads)


def pods_to_come(state: State, gang: Gang, *workloads: str) -> int:
    """Returns how many more pods these workloads want. Without any named, it counts all the gang's workloads."""
    wanted, present = state.cluster.workloads, gang.members.workloads
    return sum(max(wanted.get(name, 0) - present.get(name, 0), 0) for name in workloads or workloads_of(gang))


def drop_unwanted_seats(state: State, gang: Gang) -> None:
    """Removes the lost seats that no pod will come for, because their workload was scaled down or suspended."""
    if not gang.seats.minimum.lost:
        return
    kept: Counter[str] = Counter()
    unwanted: list[Seat] = []
    for seat in gang.touched_seats([each for ids in gang.seats.vacant.values() for each in ids]):
        if seat.workload:
            kept[seat.workload] += 1
            if kept[seat.workload] > pods_to_come(state, gang, seat.workload):
                unwanted.append(seat)
    remove_seats(gang, unwanted)
