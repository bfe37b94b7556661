"""Counts the seats for one kind of pod that come free as claims end, without touching the ledger."""

from muster.core.room.ledger import Claim, Ledger
from muster.core.room.ranking import seats_in
from muster.core.values.constraints import Shape
from muster.core.values.resources import LARGEST, Amount, Resources, Tally, add


class Freed:
    def __init__(self, ledger: Ledger, shape: Shape, avoid: frozenset[str] = frozenset()) -> None:
        self.seats = ledger.seats_for(shape)
        self.on: dict[str, list[Resources]] = {}  # By node.
        self._rooms, self._request = ledger.matching(shape.nodes), tuple(shape.request.items())
        if avoid:
            self._rooms = {name: room for name, room in self._rooms.items() if name not in avoid}
            self.seats = sum(seats_in(room.free, shape.request) for room in self._rooms.values())
        self._free: dict[str, list[Amount]] = {}  # In the order of the request.

    def release(self, claim: Claim) -> bool:
        """Counts the claim's room as free. Returns whether the claim is on a node that such a pod may use."""
        node, freed = claim.node, claim.shape.request
        if (free := self._free.get(node)) is None:
            if not (room := self._rooms.get(node)):
                return False
            free = self._free[node] = [room.free.get(name, 0) for name, _ in self._request]
            self.on[node] = []
        self.on[node].append(freed)
        had: Amount = LARGEST
        has: Amount = LARGEST
        for index, (name, amount) in enumerate(self._request):
            if (seats := free[index] // amount) < had:
                had = seats
            free[index] += freed.get(name, 0)
            if (seats := free[index] // amount) < has:
                has = seats
        if has > 0:
            self.seats += int(has - had if had > 0 else has)
        return True


def free_after(ledger: Ledger, freed: dict[str, list[Resources]], node: str) -> Tally:
    free = ledger.rooms[node].free.copy()
    for each in freed.get(node, ()):
        add(free, each)
    return free
