"""Volumes that pods compete for: attach limits, ReadWriteOncePod claims, and local disks that are not bound yet."""

from collections import Counter
from collections.abc import Callable, Iterable

from muster.core.room.ledger import Claim, Ledger
from muster.core.values.constraints import Node, Volume


class Storage:
    """Counts the volumes in use, as one plan adds its seats."""

    def __init__(self, ledger: Ledger, stays: Callable[[Claim], bool]) -> None:
        self._ledger, self._stays = ledger, stays
        self._planned: dict[str, list[Volume]] = {}
        self._exclusive: Counter[str] = Counter()

    def objection(self, volumes: tuple[Volume, ...], node: Node) -> str:
        for name in (each.name for each in volumes if each.exclusive):
            if self._exclusive[name] or any(map(self._stays, self._ledger.exclusive.get(name, {}).values())):
                return f"another pod uses the ReadWriteOncePod claim {name}"
        claims = filter(self._stays, self._ledger.rooms[node.name].claims.values())
        there = [*(each for claim in claims for each in claim.shape.volumes), *self._planned.get(node.name, ())]
        for driver in sorted({each.driver for each in volumes} & node.attach_limits.keys()):
            before, after = (_count(v for v in some if v.driver == driver) for some in (there, (*there, *volumes)))
            if after > max(before, node.attach_limits[driver]):
                return f"nodes are at their attach limit for {driver}"
        for stock in filter(None, (each.stock for each in volumes)):
            alike = (v for v in (*there, *volumes) if v.stock and v.stock.storage_class == stock.storage_class)
            if _count(alike) > stock.counts.get(node.labels.get(stock.key, ""), 0):
                return f"nodes have too few free volumes of StorageClass {stock.storage_class}"
        return ""

    def note(self, volumes: tuple[Volume, ...], node: Node, sign: int) -> None:
        planned = self._planned.setdefault(node.name, [])
        for each in volumes:
            if sign > 0:
                planned.append(each)
            else:
                planned.remove(each)
            self._exclusive[each.name] += sign * each.exclusive


def _count(volumes: Iterable[Volume]) -> int:
    """Counts the volumes. One that several pods share counts once, and each unnamed one counts by itself."""
    names = [each.name for each in volumes]
    return names.count("") + len(set(names) - {""})
