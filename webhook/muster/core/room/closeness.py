"""Preferred topology: sets of nodes on which a gang would span few domains, best first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate

from muster.core.room.ledger import Ledger

_CANDIDATES_PER_LEVEL = 3
Path = tuple[str, ...]  # Of a narrowest domain, which is called a rack here, from the widest level.


class Closeness:
    def __init__(self, ledger: Ledger, preferred: Sequence[str], seats: Mapping[str, int]) -> None:
        """`seats` has the nodes with room, and how many members each would take."""
        known = ledger.accounts.tree.topology
        wider = known[known.index(preferred[-1]) + 1 :] if preferred[-1] in known else ()
        self._ledger, self._levels = ledger, list(dict.fromkeys((*preferred, *wider)))[::-1]
        self._racks: dict[Path, list[str]] = defaultdict(list)
        for name in seats:
            self._racks[self.path_of(name)].append(name)
        self._seats = {path: sum(seats[name] for name in names) for path, names in self._racks.items()}

    def path_of(self, name: str) -> Path:
        """A node without a level's label is a domain by itself."""
        node = self._ledger.node(name)
        return tuple([(node.labels.get(key) if node else None) or f" {name}" for key in self._levels])

    def candidates(self, need: int, near: Sequence[str]) -> Iterator[list[str]]:
        """`near` are nodes that the gang has already."""
        own = set(map(self.path_of, near))
        for depth in range(len(self._levels), 0, -1) if own else ():
            around = {path[:depth] for path in own}
            if racks := self._fewest([path for path in self._racks if path[:depth] in around], need, depth):
                yield self._nodes(racks)
        for depth in range(len(self._levels), -1, -1):
            domains = self._grouped(list(self._racks), depth).values()
            ranked = [
                (len(racks), self._sum(paths), racks)
                for paths in domains
                if (racks := self._fewest(paths, need, depth))
            ]
            yield from (self._nodes(racks) for *_, racks in sorted(ranked)[:_CANDIDATES_PER_LEVEL])

    def _fewest(self, paths: list[Path], need: int, depth: int) -> list[Path]:
        """Level by level: the roomiest domains, and for the rest the tightest, which leaves the roomy ones whole."""
        if self._sum(paths) < need:
            return []
        for level in range(depth + 1, len(self._levels) + 1):
            domains = sorted((self._sum(each), each) for each in self._grouped(paths, level).values())
            paths, left = [], need
            while domains[-1][0] < left:
                seats, taken = domains.pop()
                paths, left = paths + taken, left - seats
            enough = [each for seats, each in domains if seats >= left]
            paths += min(enough, key=partial(self._racks_for, left))
        return paths

    def _racks_for(self, need: int, paths: list[Path]) -> int:
        return sum(seats < need for seats in accumulate(sorted(map(self._seats.__getitem__, paths), reverse=True)))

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
