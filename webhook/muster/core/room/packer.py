"""Packs a demand's pods onto a set of nodes, and says why if they do not fit."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from muster.core.room.demand import Demand, Domain, Plan, Stays, domains_of_parts, room_in
from muster.core.room.ledger import Ledger, Room
from muster.core.room.neighbours import NO_DEVICE, Bar, Neighbours
from muster.core.room.ranking import lacking, rank, seats_in
from muster.core.room.storage import lack_of_space
from muster.core.values.causes import Code
from muster.core.values.constraints import Node, NodeFilter, Shape, is_out_of_service
from muster.core.values.reasons import NoRoom
from muster.core.values.resources import Tally, add, covers, total

# Packing unlike pods is NP-hard. Past these bounds the greedy answer stands.
_SEARCH_SEATS = 32
_SEARCH_STEPS = 2000
_COUNTED_ABOVE = 256
_OBSTACLES_REMEMBERED = 512
_NODES_TO_SHARE_ON = 32  # The most that are looked at for a device that is in use and has room.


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


class Packer:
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
        if any(shape.minds_neighbours or shape.devices for shape in grouped) or (
            ledger.repelling and ledger.repels(demand.namespace, (want.labels for want in demand.wants))
        ):
            self.neighbours = Neighbours(ledger, demand.namespace, grouped, stays or (lambda _: True))

    def pack(self) -> Plan | NoRoom:
        if self.demand.parts:
            return self._pack_part_by_part()
        for shape, indexes in self.by_shape:
            if self._outnumbers_the_room(shape, len(indexes)):
                return self._explain(shape, len(indexes))
            if not self.fill(shape, indexes):
                failure = self._explain(shape, len(indexes))
                return self.placed if self._search() else failure
        return self.placed

    def _outnumbers_the_room(self, shape: Shape, count: int) -> bool:
        """Whether a count shows that so many pods do not fit. If so, it leaves the nodes full, for `_explain`.

        It counts only for a gang that has more pods than there are nodes, where that is cheaper than placing them.
        """
        if count <= max(_COUNTED_ABOVE, len(self.ledger.rooms)):
            return False
        usable = {room.name: self._free(room) for room in self._rooms(shape) if self._has_room(room, shape)}
        seats = {node: seats_in(free, shape.request) for node, free in usable.items()}
        if sum(seats.values()) >= count:
            return False
        for node, free in usable.items():
            self.free[node] = free.copy()
            add(self.free[node], shape.request, -seats[node])
        return True

    def _pack_part_by_part(self) -> Plan | NoRoom:
        """Puts each part in one of its domains, and then the other wants anywhere. It backtracks within a bound."""
        choices = domains_of_parts(self.ledger, self.demand, self.domain)
        parts = sorted(choices, key=lambda part: (len(choices[part]), -len(part.indexes)))
        others = set(range(len(self.demand.wants))).difference(*(part.indexes for part in parts))
        pieces = [*((set(part.indexes), choices[part]) for part in parts), (others, [self.domain])]
        steps_left = _SEARCH_STEPS + sum(len(indexes) * len(options) for indexes, options in pieces)
        untried, furthest, failure = [list(reversed(pieces[0][1]))], 0, None
        while untried and steps_left > 0:
            position = len(untried) - 1
            indexes = pieces[position][0]
            for index in indexes & self.placed.keys():
                self._take(index, self.placed[index], -1)
            if not untried[position]:
                untried.pop()
                continue
            self.domain, steps_left = untried[position].pop(), steps_left - len(indexes)
            problem = self._fill_with(indexes, is_last_choice=not untried[position])
            if problem is None and position == len(parts):
                return self.placed
            if problem is None:
                untried.append(list(reversed(pieces[position + 1][1])))
                if position + 1 > furthest:
                    furthest, failure = position + 1, None
            elif position == furthest:
                failure = problem
        if furthest == len(parts) and failure:
            return failure
        part = parts[min(furthest, len(parts) - 1)]
        failure = failure or NoRoom(len(part.indexes), self.demand.wants[part.indexes[0]].shape.request)
        where = f"the members of task group {part.group} must share one value of node label {part.topology}"
        obstacles = dict.fromkeys(filter(None, (failure.obstacle, part.why or where)))
        return replace(failure, obstacle="; ".join(obstacles))

    def _fill_with(self, indexes: set[int], *, is_last_choice: bool) -> NoRoom | None:
        """Places these wants in the current domain. Returns why it cannot."""
        request = total(self.demand.wants[index].shape.request for index in indexes)
        if not is_last_choice and not covers(room_in(self.domain, self.stays), request):
            return NoRoom(len(indexes), request)
        for shape, alike in self.by_shape:
            own = [index for index in alike if index in indexes]
            if own and not self.fill(shape, own):
                return self._explain(shape, len(own))
        return None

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
        matching, booked = self.ledger.matching(shape.nodes), self.demand.booked
        in_use = self._nodes_to_share_on(shape)
        apart = (
            {prefer, *booked, *in_use, *(self.free.keys() & matching.keys())}
            if self.domain is None
            else self.domain.keys()
        )
        usable = (matching[name] for name in apart if name in matching and name not in avoid)
        own = [
            (
                room.name != prefer and room.name not in booked,
                room.name not in in_use,
                rank(self._free(room), request),
                room.name,
            )
            for room in usable
            if self._has_room(room, shape)
        ]
        ranked = self.ledger.ranking(shape).with_room if self.domain is None else ()
        rest = ((True, True, place, name) for place, name in ranked if name not in apart and name not in avoid)
        return (name for *_, name in (heapq.merge(sorted(own), rest) if own else rest))

    def _nodes_to_share_on(self, shape: Shape) -> set[str]:
        """Returns some nodes where a share of a device would leave all idle devices whole."""
        if not (self.neighbours and shape.devices and shape.takes_a_share):
            return set()
        rooms = self.ledger.matching(shape.nodes)
        nodes = {claim.node for claim in self.ledger.sharing.values()}.union(self.free) & rooms.keys()
        with_room = [name for name in nodes if self._has_room(rooms[name], shape)]

        def spare_parts(name: str) -> tuple[float, str]:
            free = self._free(rooms[name])
            return sum(free[resource] % 1 for resource in shape.request), name

        likely = heapq.nlargest(_NODES_TO_SHARE_ON, with_room, key=spare_parts)
        return {name for name in likely if self.neighbours.joins_others(shape, name)}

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
        causes = [name for name, some in short.items() if some == nodes] or list(short)
        if self.obstacle == NO_DEVICE:
            causes = list({*causes, *(name for name in shape.plain_charge if "/" in name)})
        obstacle, code = (self.obstacle, None) if self.obstacle else _node_obstacle(self.ledger, shape.nodes)
        if not self.obstacle and (space := lack_of_space(shape)):
            obstacle, code = "; ".join(filter(None, (space, obstacle))), None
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
    tainted = [node for node in selected if node_filter.untolerated(node)]
    in_service = [node for node in tainted if not any(map(is_out_of_service, node.taints))]
    taints = sorted({taint.key for taint in map(node_filter.untolerated, in_service) if taint})
    if not nodes:
        return "the cluster has no nodes", None
    if not selected:
        keys = sorted({r.key for term in node_filter.terms for r in term.labels + term.fields})
        names = ", ".join(keys[:5])
        return f"no node matches its node selector, node affinity or volumes ({names})", Code.NO_NODE_MATCHES
    if all(features := [node_filter.lacking_feature(node) for node in selected]):
        return f"no node that it may use declares the feature {features[0]}", None
    if taints:
        return f"it does not tolerate the taint {taints[0]}", Code.TAINTED
    if len(tainted) == len(selected):
        return "all nodes that it may use are cordoned or down", Code.OUT_OF_SERVICE
    return ("some nodes that it may use are cordoned or down" if tainted else ""), None
