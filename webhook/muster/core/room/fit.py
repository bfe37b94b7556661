"""The node-fit plan: a node for every seat, packed tightly so that large holes stay large."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from muster.core.room.closeness import Closeness
from muster.core.room.ledger import Claim, Ledger, Room
from muster.core.room.neighbours import Bar, Neighbours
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
    preferred: tuple[str, ...] = ()
    near: tuple[str, ...] = field(default=(), compare=False)  # Some nodes that the gang has already.


Plan = dict[int, str]  # The node of each want, in an order in which kube-scheduler accepts them.
Stays = Callable[[Claim], bool]  # Whether a claim still has its room at the time that is planned for.
Domain = dict[str, Room] | None  # The nodes that a plan may use. None stands for all nodes.


def plan(ledger: Ledger, demand: Demand, stays: Stays | None = None) -> Plan | NoRoom:
    """Returns a node for every want, or why there is none. With `stays`, plans as if all other claims had ended."""
    failure, found = None, domains(ledger, demand)
    if demand.preferred and not stays and (close := _plan_close_together(ledger, demand, found)):
        return close
    if len(found) > 1:  # A try costs every seat, so a domain that is plainly too small gets none.
        request = total(want.shape.request for want in demand.wants)
        found = [rooms for rooms in found[:-1] if covers(_room_in(rooms, stays), request)] + found[-1:]
    for rooms in found:
        result = _Packer(ledger, demand, rooms, stays).pack()
        if not isinstance(result, NoRoom):
            return result
        failure = result
    if demand.topology:
        where = f"all members must share one value of node label {demand.topology}"
        failure = failure or NoRoom(len(demand.wants), demand.wants[0].shape.request)
        return replace(failure, obstacle="; ".join(filter(None, (failure.obstacle, where))))
    assert failure
    return failure


def _plan_close_together(ledger: Ledger, demand: Demand, found: list[Domain]) -> Plan | None:
    """Returns a plan that spans few preferred domains, or None if the ordinary plan is to be used.

    Room is counted in pods of the commonest kind. Kinds that can use none of that kind's nodes go wherever they fit.
    """
    kinds = kinds_of(want.shape for want in demand.wants)
    main = max(kinds, key=kinds.__getitem__)
    usable, ranking = ledger.matching(main.nodes), ledger.ranking(main)
    if ranking.seats < kinds[main] or (demand.prefer in usable and covers(usable[demand.prefer].free, main.request)):
        return None
    apart = [kind for kind in kinds if usable.keys().isdisjoint(ledger.matching(kind.nodes))]
    elsewhere = {name: room for kind in apart for name, room in ledger.matching(kind.nodes).items()}
    needed = _in_pods_of(main, {kind: count for kind, count in kinds.items() if kind not in apart})
    seats = {name: int(place[1]) for place, name in ranking.with_room if name not in demand.avoid}
    best: tuple[list[int], Plan] | None = None
    for rooms in found:
        within = seats if rooms is None else {name: seats[name] for name in rooms if name in seats}
        others = elsewhere if rooms is None else {name: room for name, room in elsewhere.items() if name in rooms}
        closeness = Closeness(ledger, demand.preferred, within)
        node_sets = (others | {name: usable[name] for name in names} for names in closeness.tries(needed, demand.near))
        if (result := _first_plan(ledger, demand, node_sets)) is not None:
            spans = closeness.spans(name for name in result.values() if name in usable)
            if best is None or spans < best[0]:
                best = spans, result
            if best[0][-1] == 1:  # No plan is closer than one that stays in one narrowest domain.
                break
    return best[1] if best else None


def _in_pods_of(main: Shape, kinds: dict[Shape, int]) -> int:
    """Returns how many pods of the main shape would take as much room as these pods, by a low estimate."""
    sizes = {name: amount for name, amount in main.request.items() if name != "pods"} or main.request
    shares = {kind: min(kind.request.get(name, 0) / size for name, size in sizes.items()) for kind in kinds}
    return math.ceil(sum(count * shares[kind] for kind, count in kinds.items()))


def _first_plan(ledger: Ledger, demand: Demand, node_sets: Iterator[Domain]) -> Plan | None:
    results = (plan_within(ledger, demand, rooms) for rooms in node_sets)
    return next((result for result in results if not isinstance(result, NoRoom)), None)


def _room_in(domain: Domain, stays: Stays | None) -> Resources:
    rooms = (domain or {}).values()
    if stays:
        return total(room.node.allocatable for room in rooms if room.node)
    return total({name: free for name, free in room.free.items() if free > 0} for room in rooms)


def plan_within(ledger: Ledger, demand: Demand, domain: Domain) -> Plan | NoRoom:
    return _Packer(ledger, demand, domain, None).pack()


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

    def spare(value: str) -> tuple[float, str]:
        return slack(total(room.free for room in found[value].values()), request), value

    return [found[value] for value in sorted(found, key=spare)]


class _Candidates:
    """The nodes for one kind of pod, best first. A barred domain is parked whole, so no seat costs a pass over it."""

    def __init__(self, best_first: Iterator[str]) -> None:
        self._unseen = enumerate(best_first)
        self._heap: list[tuple[int, str, Bar | None]] = []  # Each with the bar that it was parked under.
        self._parked: dict[Bar, list[tuple[int, str]]] = defaultdict(list)
        self._barred: dict[Hashable, dict[Bar, None]] = defaultdict(dict)  # By rule.

    def best(self) -> str | None:
        if not self._heap and (entry := next(self._unseen, None)):
            self._heap.append((*entry, None))
        return self._heap[0][1] if self._heap else None

    def drop_best(self, until_lifted: Bar | None = None) -> None:
        place, name, source = heapq.heappop(self._heap)
        if until_lifted:
            heapq.heappush(self._parked[until_lifted], (place, name))
            self._barred[until_lifted[0]][until_lifted] = None
        if source and source != until_lifted:
            self._let_one_in(source)

    def lift(self, rule: Hashable) -> None:
        for bar in self._barred.pop(rule, ()):
            self._let_one_in(bar)

    def _let_one_in(self, bar: Bar) -> None:
        if parked := self._parked[bar]:
            heapq.heappush(self._heap, (*heapq.heappop(parked), bar))


class _Packer:
    def __init__(self, ledger: Ledger, demand: Demand, domain: Domain, stays: Stays | None) -> None:
        self.ledger, self.demand, self.domain, self.stays = ledger, demand, domain, stays
        self.placed: Plan = {}
        self.free: dict[str, Tally] = {}
        self.obstacle = ""
        self.steps = 0
        grouped: dict[Shape, list[int]] = defaultdict(list)
        last, alike = None, list[int]()
        for index, want in enumerate(demand.wants):
            if want.shape is not last:  # A gang's pods mostly share one `Shape` object, which saves hashing it.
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
                return self.placed if self._search() else failure
        return self.placed

    def fill(self, shape: Shape, indexes: list[int]) -> bool:
        nodes, neighbours = _Candidates(self._best_first(shape)), self.neighbours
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
        """Yields the nodes with room, best first. It is lazy, so a plan costs only the nodes that it uses."""
        request, prefer, avoid = shape.request, self.demand.prefer, self.demand.avoid
        if self.stays:
            return (room.name for room in self._rooms(shape) if self._has_room(room, shape))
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

    def _search(self) -> bool:
        """Starts over and backtracks, for a small demand that the greedy pass could not place."""
        wants = self.demand.wants
        if not 1 < len(wants) <= _SEARCH_SEATS:
            return False
        if len({want.shape for want in wants}) == 1 and not wants[0].shape.order_matters:
            return False
        for index, name in list(self.placed.items()):
            self._take(index, name, -1)
        options = {kind: [r for r in self._rooms(kind) if self._has_room(r, kind)] for kind, _ in self.by_shape}
        usable = {room.name: self._free(room) for rooms in options.values() for room in rooms}
        if not covers(total(usable.values()), total(want.shape.request for want in wants)):
            return False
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
        """Returns how many nodes the pod may use, and how many of them lack each resource."""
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
        names = ", ".join(keys[:5])
        return f"no node matches its node selector, node affinity or volumes ({names})", Code.NO_NODE_MATCHES
    return (f"it does not tolerate the taint {taints[0]}", Code.TAINTED) if taints else ("", None)
