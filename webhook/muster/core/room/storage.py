"""The volumes that pods compete for or share, while one plan adds its seats."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from muster.core.room.ledger import Claim, Ledger
from muster.core.values.constraints import Node, Shape, Volume


class Storage:
    def __init__(self, ledger: Ledger, stays: Callable[[Claim], bool]) -> None:
        self._ledger, self._stays = ledger, stays
        self._planned: dict[str, list[Volume]] = defaultdict(list)  # By node.
        self._exclusive: Counter[str] = Counter()
        # The next two are filled from the ledger when they are first needed.
        self._places: dict[str, Counter[str | None]] = {}  # For each unbound claim, where its pods are.
        self._coming: dict[tuple[str, str], dict[str, _Coming]] = {}  # By StorageClass and label, then by its value.

    def objection(self, volumes: tuple[Volume, ...], node: Node) -> str:
        """Returns what keeps a pod with these volumes off the node, or an empty string."""
        for each in volumes:
            if each.exclusive and (self._exclusive[each.name] or any(self._users(each.name))):
                return f"another pod uses the ReadWriteOncePod claim {each.name}"
            if each.tie and (+self._places_of(each)).keys() - {node.place(each.tie)}:
                return each.why_tied
            if each.stock and each.size:
                alike = [v for v in volumes if v.stock and v.stock.storage_class == each.stock.storage_class]
                if self._coming_to(each, node).size_with(alike) > each.stock.at(node):
                    return _too_little_space(each.stock.storage_class)
        claims = filter(self._stays, self._ledger.rooms[node.name].claims.values())
        there = [*(each for claim in claims for each in claim.shape.volumes), *self._planned.get(node.name, ())]
        for driver in sorted({each.driver for each in volumes} & node.attach_limits.keys()):
            before = _count_volumes(each for each in there if each.driver == driver)
            after = _count_volumes(each for each in (*there, *volumes) if each.driver == driver)
            if after > max(before, node.attach_limits[driver]):
                return f"nodes are at their attach limit for {driver}"
        for stock in filter(None, (each.stock for each in volumes if not each.size)):
            alike = [v for v in (*there, *volumes) if v.stock and v.stock.storage_class == stock.storage_class]
            if _count_volumes(alike) > stock.at(node):
                return f"nodes have too few free volumes of StorageClass {stock.storage_class}"
        return ""

    def note(self, volumes: tuple[Volume, ...], node: Node, sign: int) -> None:
        """Adds the volumes of a planned seat, or takes them back."""
        for each in volumes:
            if sign > 0:
                self._planned[node.name].append(each)
            else:
                self._planned[node.name].remove(each)
            if each.exclusive:
                self._exclusive[each.name] += sign
            if each.tie:
                self._places_of(each)[node.place(each.tie)] += sign
            if each.size:
                self._coming_to(each, node).add(each, sign)

    def _users(self, key: str) -> Iterator[Claim]:
        return filter(self._stays, self._ledger.volume_users.get(key, {}).values())

    def _places_of(self, volume: Volume) -> Counter[str | None]:
        if volume.name not in self._places:
            names = (volume.selected_node, *(claim.node for claim in self._users(volume.name)))
            nodes = filter(None, map(self._ledger.node, names))
            self._places[volume.name] = Counter(node.place(volume.tie) for node in nodes)
        return self._places[volume.name]

    def _coming_to(self, volume: Volume, node: Node) -> "_Coming":
        """Returns the volumes that are still to be made from the pool that would serve this one on the node."""
        assert volume.stock
        storage_class, key = pools = volume.stock.storage_class, volume.stock.key
        if pools not in self._coming:
            found = self._coming[pools] = defaultdict(_Coming)
            for claim in self._users(storage_class):
                host = self._ledger.node(claim.node)
                for each in claim.shape.volumes:
                    if host and each.stock and each.stock.storage_class == storage_class:
                        found[host.labels.get(key, "")].add(each, 1)
        return self._coming[pools][node.labels.get(key, "")]


class _Coming:
    """The bytes that volumes will take from one pool. A volume that several pods share counts once."""

    def __init__(self) -> None:
        self._size = 0
        self._users: Counter[str] = Counter()

    def size_with(self, volumes: Iterable[Volume]) -> int:
        return self._size + sum(each.size for each in volumes if not self._users[each.name])

    def add(self, volume: Volume, sign: int) -> None:
        had_users = self._users[volume.name] > 0
        if volume.name:
            self._users[volume.name] += sign
        if not (had_users and self._users[volume.name]):
            self._size += sign * volume.size


def lack_of_space(shape: Shape) -> str:
    """Returns a reason if the shape's node filter leaves out pools that are too full, or else an empty string."""
    left_out = {each.key for term in shape.nodes.terms for each in term.labels if each.operator == "NotIn"}
    for each in shape.volumes:
        if each.size and each.stock and each.stock.key in left_out:
            return _too_little_space(each.stock.storage_class)
    return ""


def _too_little_space(storage_class: str) -> str:
    return f"nodes have too little free space in StorageClass {storage_class}"


def _count_volumes(volumes: Iterable[Volume]) -> int:
    """Counts the volumes. One that several pods share counts once, and each unnamed one counts by itself."""
    names = [each.name for each in volumes]
    return names.count("") + len(set(names) - {""})
