"""Preferred topology: sets of nodes on which a gang would span few domains, best first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate

from muster.core.room.ledger import Ledger

_CANDIDATES_PER_LEVEL = 3
Path = tuple[str, ...]  # The labels of a narrowest domain, which is called a rack here, widest level first.


class Closeness:
    def __init__(self, ledger: Ledger, preferred: Sequence[str], seats: Mapping[str, int]) -> None:
        """`seats` has the nodes with room, and how many members each would take."""
        known = ledger.accounts.tree.topology
        wider = known[known.index(preferred[-1]) + 1 :] if preferred[-1] in known else ()
        self._ledger, self._levels = ledger, list(dict.fromkeys((*preferred, *wider)))[::-1]
        self._racks: dict[Path, list[str]] = defaultdict(list)
        for name in seats:
            self._racks[self._path_of(name)].append(name)
        self._seats = {path: sum(seats[name] for name in names) for path, names in self._racks.items()}

    def _path_of(self, name: str) -> Path:
        """Returns the node's rack. A node that lacks a level's label is a domain by itself."""
        node = self._ledger.node(name)
        return tuple([(node.labels.get(key) if node else None) or f" {name}" for key in self._levels])

    def spans(self, nodes: Iterable[str]) -> list[int]:
        """Returns how many domains the nodes are in at each level, widest level first."""
        paths = set(map(self._path_of, nodes))
        return [len({path[:depth] for path in paths}) for depth in range(1, len(self._levels) + 1)]

    def tries(self, count: int, near: Sequence[str]) -> Iterator[list[str]]:
        """Yields sets of nodes for `count` members, and then for more, since other rules can make them need more."""
        for wanted in (count, count + 1, 2 * count, 8 * count):
            if wanted <= sum(self._seats.values()):
                yield from self._candidates(wanted, near)

    def _candidates(self, count: int, near: Sequence[str]) -> Iterator[list[str]]:
        """Yields sets of nodes with `count` seats, first around `near`, which are nodes that the gang has already."""
        own = set(map(self._path_of, near))
        for depth in range(len(self._levels), 0, -1):
            around = {path[:depth] for path in own}
            if own and (racks := self._fewest([path for path in self._racks if path[:depth] in around], count, depth)):
                yield self._nodes(racks)
        for depth in range(len(self._levels), -1, -1):
            domains = self._grouped(list(self._racks), depth).values()
            choices = ((self._fewest(paths, count, depth), paths) for paths in domains)
            ranked = [(len(racks), self._sum(paths), racks) for racks, paths in choices if racks]
            yield from (self._nodes(racks) for *_, racks in sorted(ranked)[:_CANDIDATES_PER_LEVEL])

    def _fewest(self, paths: list[Path], count: int, depth: int) -> list[Path]:
        """Returns few racks with `count` seats: at each level the roomiest domains, then a tight one for the rest."""
        if self._sum(paths) < count:
            return []
        for level in range(depth + 1, len(self._levels) + 1):
            domains = sorted((self._sum(each), each) for each in self._grouped(paths, level).values())
            paths, left = [], count
            while domains[-1][0] < left:
                seats, taken = domains.pop()
                paths, left = paths + taken, left - seats
            enough = [each for seats, each in domains if seats >= left]
            paths += min(enough, key=partial(self._racks_for, left))
        return paths

    def _racks_for(self, count: int, paths: list[Path]) -> int:
        return sum(seats < count for seats in accumulate(sorted(map(self._seats.__getitem__, paths), reverse=True)))

    def _sum(self, paths: list[Path]) -> int:
        return sum(map(self._seats.__getitem__, paths))

    def _nodes(self, racks: list[Path]) -> list[str]:
        return [name for path in racks for name in self._racks[path]]

    @staticmethod
    def _grouped(paths: list[Path], depth: int) -> dict[Path, list[Path]]:
        found = defaultdict(list)
        for path in paths:
            found[path[:depth]].append(path)
        return found
