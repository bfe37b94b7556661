"""The nodes in the order in which they suit one kind of pod, kept sorted so that a plan need not look at all."""

from bisect import bisect_left, insort
from collections import Counter

from muster.core.values.resources import LARGEST, Amount, Amounts

Rank = tuple[bool, float]


def slack(free: Amounts, request: Amounts) -> float:
    """Returns how many times the request fits, as a fraction."""
    return min([free.get(name, 0) / amount for name, amount in request.items()], default=0)


def seats_in(free: Amounts, request: Amounts) -> int:
    fewest: Amount = LARGEST
    for name, amount in request.items():
        if (seats := free.get(name, 0) // amount) < fewest:
            fewest = seats
    return int(fewest) if fewest > 0 else 0


def rank(free: Amounts, request: Amounts) -> Rank:
    # Work that needs no GPU should not take the CPUs that a free GPU needs.
    strands_devices = any(amount > 0 and "/" in name and name not in request for name, amount in free.items())
    return strands_devices, slack(free, request)


def lacking(free: Amounts, request: Amounts) -> tuple[str, ...]:
    return tuple([name for name, amount in request.items() if free.get(name, 0) < amount])


class Ranking:
    def __init__(self, request: Amounts) -> None:
        self.with_room: list[tuple[Rank, str]] = []  # Best first.
        self.short: Counter[str] = Counter()  # By resource: how many nodes have too little of it.
        self.seats = 0  # How many such pods fit on all the nodes together.
        self.version = 0  # The ledger's version at the last update.
        self._request = request
        self._ranks: dict[str, Rank] = {}
        self._lacks: dict[str, tuple[str, ...]] = {}

    def update(self, node: str, free: Amounts | None) -> None:
        """Ranks the node again. `free` is None if the node is gone or no longer matches."""
        if before := self._ranks.pop(node, None):
            del self.with_room[bisect_left(self.with_room, (before, node))]
            self.seats -= int(before[1])
        for name in self._lacks.pop(node, ()):
            self.short[name] -= 1
        if free is None:
            return
        if lacks := lacking(free, self._request):
            self._lacks[node] = lacks
            for name in lacks:
                self.short[name] += 1
        else:
            self._ranks[node] = rank(free, self._request)
            self.seats += int(self._ranks[node][1])
            insort(self.with_room, (self._ranks[node], node))
