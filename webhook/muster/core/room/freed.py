"""Counts the seats for one kind of pod that come free as claims end, without touching the ledger."""

from muster.core.room.ledger import Claim, Ledger
from muster.core.values.constraints import Shape
from muster.core.values.resources import LARGEST, NOTHING, Resources, Tally, add, total


class Freed:
    def __init__(self, ledger: Ledger, shape: Shape) -> None:
        self.on: dict[str, Resources] = {}  # By node.
        self.seats = ledger.seats_for(shape)
        self._rooms, self._request = ledger.matching(shape.nodes), tuple(shape.request.items())

    def release(self, claim: Claim) -> bool:
        """Returns whether it is on a node that such a pod may use."""
        if not (room := self._rooms.get(claim.node)):
            return False
        before = self.on.get(claim.node, NOTHING)
        after = self.on[claim.node] = total((before, claim.shape.request)) if before else claim.shape.request
        had = has = LARGEST
        for name, amount in self._request:
            free = room.free.get(name, 0)
            if (seats := (free + before.get(name, 0)) // amount) < had:
                had = seats
            if (seats := (free + after.get(name, 0)) // amount) < has:
                has = seats
        if has > 0:
            self.seats += has - had if had > 0 else has
        return True


def free_after(ledger: Ledger, freed: dict[str, Resources], node: str) -> Tally:
    add(free := ledger.rooms[node].free.copy(), freed.get(node, NOTHING))
    return free
