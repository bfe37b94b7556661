"""The node-fit plan: a node for every seat, packed tightly so that large holes stay large."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from muster.core.room.candidates import Candidates
from muster.core.room.closeness import Closeness
from muster.core.room.ledger import Claim, Ledger, Room
from muster.core.room.neighbours import Neighbours
from muster.core.room.ranking import lacking, rank, slack
from muster.core.values.causes import Code
from muster.core.values.constraints import NO_LABELS, Labels, Node, NodeFilter, Shape, kinds_of
from muster.core.values.reasons import NoRoom
from muster.core.values.resources import Resources, Tally, add, covers, total

# Packing unlike pods is NP-hard. Past these bounds the greedy answer stands.
_SEARCH_SEATS = 32
_SEARCH_STEPS = 2000
_OBSTACLES_REMEMBERED = 512


class Want(NamedTuple):
    shape: Shape
    labels: Labels = NO_LABELS


@dataclass(frozen=True, slots=True)
class Demand:
    namespace: str
    wants: Sequence[Want]
    topology: str = ""
    domain: str | None = None  # The value of `topology` that the gang already sits in.
    avoid: frozenset[str] = frozenset()
    prefer: str = ""
    emptiest_first: bool = False  # For a plan with `stays`.
    preferred: tuple[str, ...] = ()
    near: tuple[str, ...] = field(default=(), compare=False)  # Some nodes that the gang has already.


Plan = dict[int, str]  # The node of each want, in an order in which kube-scheduler accepts them.
Stays = Callable[[Claim], bool]


def plan(ledger: Ledger, demand: Demand, stays: Stays | None = None) -> Plan | NoRoom:
    """With `stays`, plans as if all other claims had ended."""
    failure, found = None, domains(ledger, demand)
    if demand.preferred and not stays and (close := _plan_close_together(ledger, demand, found)):
        return close
    if len(found) > 1:  # A try costs every seat, so a domain that is plainly too small gets none.
        request = total(want.shape.request for want in demand.wants)
        found = [rooms for rooms in found[:-1] if covers(_room_in(rooms, stays), request)] + found[-1:]
    for rooms in found:
        result = plan_within(ledger, demand, rooms, stays)
        if not isinstance(result, NoRoom):
            return result
        failure = result
    if demand.topology:
        where = f"all members must share one value of node label {demand.topology}"
        failure = failure or NoRoom(len(demand.wants), demand.wants[0].shape.request)
        return replace(failure, obstacle="; ".join(filter(None, (failure.obstacle, where))))
    assert failure
    return failure


def _plan_close_together(ledger: Ledger, demand: Demand, found: list[dict[str, Room] | None]) -> Plan | None:
    """It counts in pods of the commonest kind. Kinds that can use none of those nodes go where they fit."""
    kinds = kinds_of(want.shape for want in demand.wants)
    main = max(kinds, key=kinds.__getitem__)
    usable, ranking = ledger.matching(main.nodes), ledger.ranking(main)
    if ranking.seats < kinds[main] or (demand.prefer in usable and covers(usable[demand.prefer].free, main.request)):
        return None
    apart = [kind for kind in kinds if usable.keys().isdisjoint(ledger.matching(kind.nodes))]
    elsewhere = {name: room for kind in apart for name, room in ledger.matching(kind.nodes).items()}
    sizes = {name: amount for name, amount in main.request.items() if name != "pods"} or main.request
    shares = (n * min(k.request.get(r, 0) / a for r, a in sizes.items()) for k, n in kinds.items() if k not in apart)
    need, best = math.ceil(sum(shares)), None
    seats = {name: int(place[1]) for place, name in ranking.with_room if name not in demand.avoid}
    for rooms in found:
        within = seats if rooms is None else {name: seats[name] for name in rooms if name in seats}
        closeness = Closeness(ledger, demand.preferred, within)
        others = elsewhere if rooms is None else {name: room for name, room in elsewhere.items() if name in rooms}
        # Other kinds of member, and rules about neighbours, can take more room than the count says.
        wanted = (each for each in (need, need + 1, 2 * need, 8 * need) if each <= sum(within.values()))
        for names in (names for each in wanted for names in closeness.candidates(each, demand.near)):
            result = plan_within(ledger, demand, others | {name: usable[name] for name in names})
            if isinstance(result, dict):
                paths = {closeness.path_of(name) for name in result.values() if name in usable}
                spans = [len({path[:depth] for path in paths}) for depth in range(1, len(min(paths)) + 1)]
                best = (spans, result) if best is None or spans < best[0] else best
                break
        if best and best[0][-1] == 1:
            break
    return best[1] if best else None


def _room_in(domain: dict[str, Room] | None, stays: Stays | None) -> Resources:
    rooms = (domain or {}).values()
    if stays:
        return total(room.node.allocatable for room in rooms if room.node)
    return total({name: free for name, free in room.free.items() if free > 0} for room in rooms)


def plan_within(
    ledger: Ledger, demand: Demand, domain: dict[str, Room] | None, stays: Stays | None = None
) -> Plan | NoRoom:
    return _Packer(ledger, demand, domain, stays).pack()


def plan_what_fits(ledger: Ledger, demand: Demand) -> Plan:
    packer = _Packer(ledger, demand, None, None)
    for shape, indexes in packer.by_shape:
        packer.fill(shape, indexes)
    return packer.placed


def plan_on_empty_cluster(ledger: Ledger, demand: Demand) -> Plan | NoRoom:
    attractors = [term for shape in {want.shape for want in demand.wants} for term in shape.affinity]

    def stays(claim: Claim) -> bool:
        return claim.daemon or any(ledger.in_term(term, claim.namespace, claim.labels) for term in attractors)

    return plan(ledger, replace(demand, avoid=frozenset()), stays)


def domains(ledger: Ledger, demand: Demand) -> list[dict[str, Room] | None]:
    """The sets of nodes that the whole demand may go to, tightest first. None stands for all nodes."""
    if not demand.topology:
        return [None]
    found: dict[str, dict[str, Room]] = defaultdict(dict)
    for node_filter in {want.shape.nodes for want in demand.wants}:
        for name, room in ledger.matching(node_filter).items():
            value = ledger.domain_of(room.node, demand.topology) if room.node else None
            if value is not None and demand.domain in (None, value):
                found[value][name] = room
    request = total(want.shape.request for want in demand.wants)

    def spare(value: str) -> tuple[float, str]:
        return slack(total(room.free for room in found[value].values()), request), value

    return [found[value] for value in sorted(found, key=spare)]


class _Packer:
    def __init__(self, ledger: Ledger, demand: Demand, domain: dict[str, Room] | None, stays: Stays | None) -> None:
        self.ledger, self.demand, self.domain, self.stays = ledger, demand, domain, stays
        self.placed: Plan = {}
        self.free: dict[str, Tally] = {}
        self.obstacle = ""
        self.steps = 0
        grouped: dict[Shape, list[int]] = defaultdict(list)
        last, alike = None, list[int]()
        for index, want in enumerate(demand.wants):
            if want.shape is not last:  # A gang's pods mostly share one.
                last, alike = want.shape, grouped[want.shape.kind]
            alike.append(index)
        self.by_shape = sorted(grouped.items(), key=lambda item: self._difficulty(item[0]))
        self.neighbours = None
        if any(shape.minds_neighbours for shape in grouped) or (
            ledger.repelling and ledger.repels(demand.namespace, (want.labels for want in demand.wants))
        ):
            self.neighbours = Neighbours(ledger, demand.namespace, grouped, stays or (lambda _: True))

    def pack(self) -> Plan | NoRoom:
        for shape, indexes in self.by_shape:
            if not self.fill(shape, indexes):
                failure = self._explain(shape, len(indexes))
                return self.placed if self._worth_searching() and self._search() else failure
        return self.placed

    def fill(self, shape: Shape, indexes: list[int]) -> bool:
        nodes, neighbours = Candidates(self._best_first(shape)), self.neighbours
        for index in indexes:
            while (name := nodes.best()) is not None and neighbours and not self._accepts(index, name):
                nodes.drop_best(neighbours.bar)
            if name is None:
                return False
            self._take(index, name, 1)
            if not covers(self.free[name], shape.request):
                nodes.drop_best()
            while neighbours and neighbours.relaxed:
                nodes.lift(neighbours.relaxed.pop())
        return True

    def _difficulty(self, shape: Shape) -> tuple[bool, int, float]:
        capacity = self.ledger.capacity
        share = max([amount / (capacity[name] or 1) for name, amount in shape.request.items()], default=0)
        return bool(shape.affinity), len(self.ledger.matching(shape.nodes)), -share

    def _rooms(self, shape: Shape) -> Iterator[Room]:
        rooms = self.ledger.matching(shape.nodes)
        names = rooms if self.domain is None else (name for name in self.domain if name in rooms)
        return (rooms[name] for name in names if name not in self.demand.avoid)

    def _with_room(self, shape: Shape) -> list[Room]:
        return [room for room in self._rooms(shape) if self._has_room(room, shape)]

    def _has_room(self, room: Room, shape: Shape) -> bool:
        is_too_small = self.stays and room.node and not covers(room.node.allocatable, shape.request)
        return not is_too_small and covers(self._free(room), shape.request)

    def _free(self, room: Room) -> Tally:
        if room.name not in self.free and self.stays:
            free = self.free[room.name] = room.free.copy()
            for claim in room.claims.values():
                if not self.stays(claim):
                    add(free, claim.shape.request)
        return self.free.get(room.name, room.free)

    def _best_first(self, shape: Shape) -> Iterator[str]:
        """The nodes with room. It is lazy, so a plan costs only the nodes that it uses."""
        request, prefer, avoid = shape.request, self.demand.prefer, self.demand.avoid
        if self.stays:
            rooms = self._rooms(shape)
            if self.demand.emptiest_first:
                rooms = iter(sorted(rooms, key=lambda room: (-slack(room.free, request), room.name)))
            return (room.name for room in rooms if self._has_room(room, shape))
        matching = self.ledger.matching(shape.nodes)
        apart = {prefer, *(self.free.keys() & matching.keys())} if self.domain is None else self.domain.keys()
        usable = (matching[name] for name in apart if name in matching and name not in avoid)
        own = [
            (room.name != prefer, rank(self._free(room), request), room.name)
            for room in usable
            if self._has_room(room, shape)
        ]
        ranked = self.ledger.ranking(shape).with_room if self.domain is None else ()
        rest = ((True, place, name) for place, name in ranked if name not in apart and name not in avoid)
        return (name for _, _, name in (heapq.merge(sorted(own), rest) if own else rest))

    def _accepts(self, index: int, name: str) -> bool:
        node = self.ledger.node(name)
        objection = self.neighbours and node and self.neighbours.objection(*self.demand.wants[index], node)
        self.obstacle = objection or self.obstacle
        return not objection

    def _take(self, index: int, name: str, sign: int) -> None:
        room, want = self.ledger.rooms[name], self.demand.wants[index]
        if name not in self.free:
            self.free[name] = room.free.copy()
        add(self.free[name], want.shape.request, -sign)
        if self.neighbours and room.node:
            self.neighbours.note(*want, room.node, sign)
        if sign > 0:
            self.placed[index] = name
        else:
            del self.placed[index]

    def _worth_searching(self) -> bool:
        wants = self.demand.wants
        if not 1 < len(wants) <= _SEARCH_SEATS or (
            len({w.shape for w in wants}) == 1 and not wants[0].shape.order_matters
        ):
            return False
        for index, name in list(self.placed.items()):
            self._take(index, name, -1)
        usable = {room.name: self._free(room) for shape, _ in self.by_shape for room in self._with_room(shape)}
        return covers(total(usable.values()), total(want.shape.request for want in wants))

    def _search(self) -> bool:
        options = {shape: self._with_room(shape) for shape, _ in self.by_shape}
        order = [index for _, indexes in self.by_shape for index in indexes]
        likeness = {name: tuple(name in self.ledger.matching(s.nodes) for s in options) for name in self.ledger.rooms}

        def place_from(position: int) -> bool:
            if position == len(order):
                return True
            index = order[position]
            shape, tried = self.demand.wants[index].shape, set()
            for room in options[shape.kind]:
                self.steps += 1
                free = self._free(room)
                if self.steps > _SEARCH_STEPS + len(self.ledger.rooms):
                    return False
                if not covers(free, shape.request) or not self._accepts(index, room.name):
                    continue
                twin = room.name if self.neighbours else (likeness[room.name], frozenset(free.items()))
                if twin not in tried:
                    tried.add(twin)
                    self._take(index, room.name, 1)
                    if place_from(position + 1):
                        return True
                    self._take(index, room.name, -1)
            return False

        return place_from(0)

    def _explain(self, shape: Shape, count: int) -> NoRoom:
        nodes, short = self._shortages(shape)
        # What every node lacks is the cause. Otherwise each node lacks something else, and all of them count.
        causes = [name for name, some in short.items() if some == nodes] or short
        obstacle, code = (self.obstacle, None) if self.obstacle else _node_obstacle(self.ledger, shape.nodes)
        if not (obstacle or nodes):
            obstacle = "the matching nodes have refused it"
        return NoRoom(count, shape.request, tuple(sorted(causes)), obstacle, code=code)

    def _shortages(self, shape: Shape) -> tuple[int, Counter[str]]:
        """How many nodes the pod may use, and how many of them lack each resource."""
        request, avoid = shape.request, self.demand.avoid
        if self.stays or self.domain is not None:
            rooms = list(self._rooms(shape))
            return len(rooms), Counter(name for room in rooms for name in lacking(self._free(room), request))
        matching, short = self.ledger.matching(shape.nodes), self.ledger.ranking(shape).short.copy()
        for node in filter(matching.__contains__, avoid.union(self.free)):
            short.subtract(lacking(matching[node].free, request))
            short.update(() if node in avoid else lacking(self.free[node], request))
        return len(matching) - sum(node in matching for node in avoid), +short


def _node_obstacle(ledger: Ledger, node_filter: NodeFilter) -> tuple[str, Code | None]:
    if node_filter not in ledger.obstacles:
        if len(ledger.obstacles) >= _OBSTACLES_REMEMBERED:
            ledger.obstacles.clear()
        ledger.obstacles[node_filter] = _obstacle([r.node for r in ledger.rooms.values() if r.node], node_filter)
    return ledger.obstacles[node_filter]


def _obstacle(nodes: list[Node], node_filter: NodeFilter) -> tuple[str, Code | None]:
    selected = [node for node in nodes if node_filter.selects(node)]
    taints = sorted({taint.key for node in selected if (taint := node_filter.untolerated(node))})
    if not nodes:
        return "the cluster has no nodes", None
    if not selected:
        keys = sorted({r.key for term in node_filter.terms for r in term.labels + term.fields})
        return (
            f"no node matches its node selector, node affinity or volumes ({', '.join(keys[:5])})",
            Code.NO_NODE_MATCHES,
        )
    return (f"it does not tolerate the taint {taints[0]}", Code.TAINTED) if taints else ("", None)
