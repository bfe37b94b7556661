"""What a node-fit plan is asked to place, and the topology domains that it may use."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.core.room.ledger import Claim, Ledger, Room
from muster.core.room.ranking import slack
from muster.core.values.constraints import NO_LABELS, NODE_NAME, Labels, Shape, Volume
from muster.core.values.resources import Resources, total


class Want(NamedTuple):
    shape: Shape
    labels: Labels = NO_LABELS


class Part(NamedTuple):
    """Wants that must share a value of a node label: those of one task group, or those that use one unbound claim."""

    group: str
    indexes: tuple[int, ...]
    topology: str
    domain: str | None = None  # The value that the group already sits in.
    why: str = ""  # The rule in words, if it is not a task group's.


@dataclass(frozen=True, slots=True)
class Demand:
    namespace: str
    wants: Sequence[Want]
    topology: str = ""
    domain: str | None = None  # The value of `topology` that the gang already sits in.
    avoid: frozenset[str] = frozenset()
    prefer: str = ""
    preferred: tuple[str, ...] = ()
    near: tuple[str, ...] = field(default=(), compare=False)  # Some nodes that the gang has already.
    parts: tuple[Part, ...] = ()
    booked: frozenset[str] = frozenset()  # Nodes that are kept for its queue, which it uses first.

    @property
    def has_topology(self) -> bool:
        return bool(self.topology or self.parts)


Plan = dict[int, str]  # The node of each want, in an order in which kube-scheduler accepts them.
Stays = Callable[[Claim], bool]  # Whether a claim still has its room at the time that is planned for.
Domain = dict[str, Room] | None  # The nodes that a plan may use. None stands for all nodes.


def with_shared_claims(parts: tuple[Part, ...], wants: Sequence[Want]) -> tuple[Part, ...]:
    """Adds a part for each unbound claim that several wants use, so that the plan tries its domains one by one.

    No want can be in two parts. A claim that is left out for that reason is still checked for each seat.
    """
    users: dict[str, tuple[Volume, list[int]]] = {}
    for index, want in enumerate(wants):
        for volume in want.shape.volumes:
            if volume.tie:
                users.setdefault(volume.name, (volume, []))[1].append(index)
    found, taken = list(parts), {index for part in parts for index in part.indexes}
    for volume, indexes in sorted(users.values(), key=lambda each: each[0].tie != NODE_NAME):
        if len(indexes) > 1 and taken.isdisjoint(indexes):
            found.append(Part("", tuple(indexes), volume.tie, why=volume.why_tied))
            taken.update(indexes)
    return tuple(found)


def room_in(domain: Domain, stays: Stays | None) -> Resources:
    rooms = (domain or {}).values()
    if stays:
        return total(room.node.allocatable for room in rooms if room.node)
    return total({name: free for name, free in room.free.items() if free > 0} for room in rooms)


def domains(ledger: Ledger, demand: Demand) -> list[Domain]:
    """Returns the sets of nodes that the whole demand may go to, tightest first."""
    if not demand.topology:
        return [None]
    found: dict[str, dict[str, Room]] = defaultdict(dict)
    for node_filter in {want.shape.nodes for want in demand.wants}:
        for name, room in ledger.matching(node_filter).items():
            value = ledger.domain_of(room.node, demand.topology) if room.node else None
            if value is not None and demand.domain in (None, value):
                found[value][name] = room
    request = total(want.shape.request for want in demand.wants)

    def spare(value: str) -> tuple[bool, float, str]:
        rooms = found[value]
        return demand.booked.isdisjoint(rooms), slack(total(room.free for room in rooms.values()), request), value

    return [found[value] for value in sorted(found, key=spare)]


def domains_of_parts(ledger: Ledger, demand: Demand, within: Domain) -> dict[Part, list[Domain]]:
    """Returns the sets of nodes that each part may go to, tightest first."""
    known: dict[Hashable, list[Domain]] = {}  # A job can have hundreds of parts that are alike.
    found = {}
    for part in demand.parts:
        wants = [demand.wants[index] for index in part.indexes]
        kind = part.topology, part.domain, len(wants), frozenset((w.shape.nodes, w.shape.request) for w in wants)
        if kind not in known:
            known[kind] = domains(ledger, Demand(demand.namespace, wants, part.topology, part.domain))
            if within is not None:
                narrowed = ({name: within[name] for name in rooms or () if name in within} for rooms in known[kind])
                known[kind] = list(filter(None, narrowed))
        found[part] = known[kind]
    return found
