"""Chooses the victims that make room for one ask. Runs inside `Ledger.what_if`."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from muster.core.preempt.victims import Bounds, Cost, Victim, cost
from muster.core.room.fit import Demand, Plan, Want, domains, plan, plan_within
from muster.core.room.ledger import Claim, Ledger, Room
from muster.core.state.backlog import Ask
from muster.core.values.constraints import Shape
from muster.core.values.reasons import NoRoom, OverMax
from muster.core.values.resources import add, covers

# Up to this many candidates, every choice that could be cheaper is tried.
EXHAUSTIVE_UP_TO = 10
_FIRST_LOOK = 1000
_REPLANNING_UP_TO = 5000  # Planning again without each victim in turn is quadratic.


class VictimSearch:
    def __init__(self, ledger: Ledger, ask: Ask, candidates: Iterable[Victim], bounds: Bounds) -> None:
        self._ledger, self._ask, self._bounds = ledger, ask, bounds
        self._unseen = (victim for victim in candidates if bounds.allow([victim]))
        self._candidates: list[Victim] = []
        self._on_node: dict[str, list[Victim]] = defaultdict(list)

    def cheapest(self) -> tuple[list[Victim], Plan] | None:
        best: list[Victim] | None = [] if self._plan_without([]) else None
        while best is None and self._look_further():
            choices = (self._greedy(domain) for domain in domains(self._ledger, self._ask.demand))
            best = min((choice for choice in choices if choice is not None), key=cost, default=None)
            if len(self._candidates) <= EXHAUSTIVE_UP_TO and self._plan_without(self._candidates):
                best = self._exhaustive([], self._candidates, best)
        return None if best is None else (best, self._plan_without(best))

    def _look_further(self) -> bool:
        """In a large cluster the cheapest candidates nearly always do, so the others are not even looked at."""
        more = list(islice(self._unseen, max(_FIRST_LOOK, 4 * len(self._ask.seats), 8 * len(self._candidates))))
        self._candidates += more
        for victim in more:
            for node in {self._ledger.claims[name].node for name in victim.claims}:
                self._on_node[node].append(victim)
        return bool(more)

    @contextmanager
    def _without(self, victims: Iterable[Victim]) -> Iterator[None]:
        with self._ledger.what_if():
            self._release(victims)
            yield

    def _release(self, victims: Iterable[Victim]) -> None:
        for victim in victims:
            for name in victim.claims:
                self._ledger.put(name, None)

    def _plan_without(self, victims: Iterable[Victim]) -> Plan:
        ask = self._ask
        with self._without(victims):
            result = self._ledger.blocker(ask.owner, ask.gang.app, ask.request) or plan(self._ledger, ask.demand)
        return result if isinstance(result, dict) else {}

    def _exhaustive(self, chosen: list[Victim], rest: list[Victim], best: list[Victim] | None) -> list[Victim] | None:
        for index, victim in enumerate(rest):
            trial = [*chosen, victim]
            if (best is not None and cost(trial) >= cost(best)) or not self._bounds.allow(trial):
                continue
            best = trial if self._plan_without(trial) else self._exhaustive(trial, rest[index + 1 :], best)
        return best

    def _greedy(self, domain: dict[str, Room] | None) -> list[Victim] | None:
        chosen: list[Victim] = []
        with self._ledger.what_if():
            found = self._clear_nodes(domain, chosen) and self._clear_quota(chosen)
        self._bounds.start_over()
        where = self._plan_without(chosen) if found else {}
        return self._spare(chosen, where) if where else None

    def _choose(self, victims: list[Victim], chosen: list[Victim]) -> None:
        chosen += victims
        self._bounds.take(victims)
        self._release(victims)

    def _spare(self, chosen: list[Victim], where: Plan) -> list[Victim]:
        if len(chosen) * (len(chosen) + len(self._ask.seats)) > _REPLANNING_UP_TO:
            needed = self._in_the_way(chosen, where)
            return needed if self._plan_without(needed) else chosen
        for victim in sorted(chosen, key=lambda victim: victim.rank, reverse=True):
            others = [other for other in chosen if other is not victim]
            if self._plan_without(others):
                chosen = others
        return chosen

    def _in_the_way(self, chosen: list[Victim], where: Plan) -> list[Victim]:
        """Puts each victim back, the dearest first, and keeps those beside which the plan as it is would not fit."""
        ask, ledger, needed = self._ask, self._ledger, []
        claims = {name: ledger.claims[name] for victim in chosen for name in victim.claims}
        with self._without(chosen):
            for index, node in where.items():
                ledger.put(f"<seat {index}>", Claim(ask.demand.wants[index].shape, ask.demand.namespace, node))
            for victim in sorted(chosen, key=lambda victim: victim.rank, reverse=True):
                for name in victim.claims:
                    ledger.put(name, claims[name])
                rooms = (ledger.rooms[claims[name].node] for name in victim.claims if claims[name].node)
                overfull = any(min(room.free.values()) < 0 for room in rooms)
                if overfull or ledger.blocker(ask.owner, ask.gang.app, ask.request):
                    needed.append(victim)
                    self._release([victim])
        return needed

    def _clear_quota(self, chosen: list[Victim]) -> bool:
        ask, ledger = self._ask, self._ledger
        pending = iter(self._candidates)
        skipped: list[Victim] = []
        while over := ledger.blocker(ask.owner, ask.gang.app, ask.request):
            if not isinstance(over, OverMax):
                return False
            for victim in pending:
                if self._counts_against(victim, over) and self._bounds.allow([victim]):
                    self._choose([victim], chosen)
                    break
                skipped.append(victim)
            else:
                return False
            if ledger.blocker(ask.owner, ask.gang.app, ask.request) != over:
                pending, skipped = iter([*skipped, *pending]), []
        return True

    def _counts_against(self, victim: Victim, over: OverMax) -> bool:
        claims = (self._ledger.claims[name] for name in victim.claims if name in self._ledger.claims)
        return any(
            claim.owner and over.resource in claim.charged and f"{claim.owner.queue}.".startswith(f"{over.queue}.")
            for claim in claims
        )

    def _clear_nodes(self, domain: dict[str, Room] | None, chosen: list[Victim]) -> bool:
        """Seat by seat, largest first, on free room or else on the node that is cheapest to clear."""
        demand = replace(self._ask.demand, topology="")
        offers: dict[Shape, list[tuple[Cost, str]]] = {}
        capacity = self._ledger.capacity
        wants = sorted(demand.wants, key=lambda w: -max(a / (capacity[n] or 1) for n, a in w.shape.request.items()))
        for index, want in enumerate(wants):
            single = replace(demand, wants=[want])
            while isinstance(result := plan_within(self._ledger, single, domain), NoRoom):
                if want.shape not in offers or want.shape.minds_neighbours:
                    offers[want.shape] = self._offers(single, domain)
                if not self._take_cheapest(offers[want.shape], single, chosen):
                    return False
            self._ledger.put(f"<seat {index}>", Claim(want.shape, demand.namespace, result[0], want.labels))
        return True

    def _offers(self, single: Demand, domain: dict[str, Room] | None) -> list[tuple[Cost, str]]:
        matching = self._ledger.matching(single.wants[0].shape.nodes)
        nodes = (name for name in domain or self._on_node if name in matching and name not in single.avoid)
        priced = ((self._to_clear(name, single), name) for name in nodes if name in self._on_node)
        return sorted((cost(victims), name) for victims, name in priced if victims)

    def _take_cheapest(self, offers: list[tuple[Cost, str]], single: Demand, chosen: list[Victim]) -> bool:
        while offers:
            price, node = heapq.heappop(offers)
            if victims := self._to_clear(node, single):
                heapq.heappush(offers, (cost(victims), node))
                if cost(victims) <= price:
                    self._choose(victims, chosen)
                    return True
        return False

    def _to_clear(self, node: str, single: Demand) -> list[Victim]:
        """The cheapest victims after which the seat fits on this node, or none."""
        room = self._ledger.rooms[node]
        present = [victim for victim in self._on_node[node] if any(name in room.claims for name in victim.claims)]
        taken: list[Victim] = []
        for victim in present:
            if self._helps(room, single.wants[0], taken, victim) and self._bounds.allow([*taken, victim]):
                taken.append(victim)
                if self._fits(room, single, taken):
                    break
        else:
            taken = []
        for victim in reversed(taken[:-1]):
            if self._fits(room, single, others := [other for other in taken if other is not victim]):
                taken = others
        alone = next((v for v in present if self._fits(room, single, [v]) and self._bounds.allow([v])), None)
        return min(filter(None, (taken, [alone] if alone else [])), key=cost, default=[])

    def _helps(self, room: Room, want: Want, taken: list[Victim], victim: Victim) -> bool:
        before, after = _free_without(room, taken), _free_without(room, [*taken, victim])
        short = [name for name, amount in want.shape.request.items() if before[name] < amount]
        return not short or any(after[name] > before[name] for name in short)

    def _fits(self, room: Room, single: Demand, victims: list[Victim]) -> bool:
        shape = single.wants[0].shape
        if not covers(_free_without(room, victims), shape.request):
            return False
        if not shape.minds_neighbours and not self._ledger.repelling:
            return True
        with self._without(victims):
            return plan(self._ledger, replace(single, prefer=room.name)) == {0: room.name}


def _free_without(room: Room, victims: list[Victim]) -> dict[str, int]:
    free = room.free.copy()
    for name in {name for victim in victims for name in victim.claims} & room.claims.keys():
        add(free, room.claims[name].shape.request)
    return free
