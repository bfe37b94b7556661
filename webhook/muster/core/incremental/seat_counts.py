"""Upper bounds on how many pods of a size could start now. One size that fails rules out every larger one."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence

from muster.core.policy.backfill import Ahead
from muster.core.policy.look_ahead import plain_shape
from muster.core.room.freed import free_after
from muster.core.room.ledger import Ledger
from muster.core.room.ranking import seats_in
from muster.core.state.size_index import Figures, SizeIndex
from muster.core.values.columns import Rows
from muster.core.values.constraints import Shape
from muster.core.values.resources import FrozenMap

Vector = Sequence[int]  # In the order of `Pool.on_nodes`.
SeatCount = Callable[[Vector, int], int]  # Takes a pod's request, and a number of seats at which it may stop counting.
_HALVINGS = 5


def smallest_pod(index: SizeIndex) -> list[int]:
    return [index.first(column.least(index.rows)).figures.pod[place] for place, column in enumerate(index.pod)]


def nodes_with_room(ledger: Ledger, index: SizeIndex, smallest: Vector) -> list[str]:
    """The request is rounded down to powers of two, so that the ledger can go on using one ranking."""
    request = {name: 1 << (amount.bit_length() - 1) for name, amount in zip(index.pool.on_nodes, smallest, strict=True)}
    return [node for _, node in ledger.ranking(Shape(FrozenMap(request), index.pool.nodes)).with_room]


def in_free_room(ledger: Ledger, names: tuple[str, ...], nodes: list[str]) -> SeatCount:
    alike = Counter(tuple([int(ledger.rooms[node].free[name]) for name in names]) for node in nodes)

    def count(pod: Vector, enough: int) -> int:
        seats = 0
        for free, times in alike.items():
            seats += times * _fits(free, pod)
            if seats >= enough:
                break
        return seats

    return count


def beside_a_reservation(ledger: Ledger, names: tuple[str, ...], nodes: list[str], ahead: Ahead) -> SeatCount | None:
    """Counts the seats that leave the holder enough of its own. Returns None if only a plan could tell."""
    reserved, shape = ahead.plan, plain_shape(ahead.holder)
    if shape is None or reserved.spare_seats is None or not reserved.shortage.nodes:
        return None
    spare, usable = reserved.spare_seats, ledger.matching(shape.nodes)
    holders_pod = [int(shape.request.get(name, 0)) for name in names]
    alike: Counter[tuple[tuple[int, ...], tuple[int, ...], int]] = Counter()
    for node in nodes:
        then = free_after(ledger, reserved.freed, node)
        seats = seats_in(then, shape.request) if node in usable and node not in reserved.avoid else 0
        now = tuple([int(ledger.rooms[node].free[name]) for name in names])
        alike[now, tuple([int(then[name]) for name in names]), seats] += 1

    def count(pod: Vector, enough: int) -> int:
        harmless, gains = 0, list[int]()  # A gain is how many more pods fit if the holder loses one more seat.
        for (now, then, seats), times in alike.items():
            most, before = _fits(now, pod), 0
            for lost in range(min(seats, spare) + 1) if most else ():
                left = [has - (seats - lost) * each for has, each in zip(then, holders_pod, strict=True)]
                pods = min(most, _fits(left, pod))
                if lost:
                    gains += [pods - before] * min(times, spare)
                else:
                    harmless += pods * times
                before = pods
                if pods == most:
                    break
            if harmless >= enough:
                return harmless
        return harmless + sum(heapq.nlargest(spare, gains))

    return count


def ruled_out_with(index: SizeIndex, failed: Figures, count: SeatCount, smallest: Vector) -> Rows:
    """Returns the rows that lack seats for the same cause as the one that failed.

    The request is first made as small as it can be while it still fails, since that rules out more.
    """
    pod, wanted = list(failed.pod), failed.pods

    def fails_with(place: int, amount: int) -> bool:
        return count([*pod[:place], amount, *pod[place + 1 :]], wanted) < wanted

    for place, low in enumerate(smallest):
        if low < pod[place] and fails_with(place, low):
            pod[place] = low
        for _ in range(_HALVINGS):
            if (middle := (low + pod[place]) // 2) == low:
                break
            if fails_with(place, middle):
                pod[place] = middle
            else:
                low = middle
    return index.at_least_as_large(pod, count(pod, wanted) + 1, index.rows)


def _fits(free: Vector, pod: Vector) -> int:
    return min(map(int.__floordiv__, free, pod))
