"""Chooses the victims that make room for one ask. It changes the ledger as it goes, and can pause at any yield."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from muster.core.preempt.bounds import Bounds
from muster.core.preempt.victims import Cost, Victim, cost
from muster.core.room.demand import Demand, Domain, Plan, Want, domains, domains_of_parts
from muster.core.room.fit import plan, plan_within
from muster.core.room.ledger import Claim, Ledger, Room
from muster.core.state.backlog import Ask
from muster.core.values.constraints import Shape
from muster.core.values.reasons import NoRoom, OverMax, TooManyApplications
from muster.core.values.resources import Amount, add, covers
from muster.core.values.steps import Steps, finish

# Up to this many candidates, every choice that could be cheaper is tried.
EXHAUSTIVE_UP_TO = 10
_FIRST_LOOK = 1000
_REPLANNING_UP_TO = 5000  # Planning again without each victim in turn is quadratic.
_SEAT_BY_SEAT_UP_TO = 32  # Seats. With affinity or spread, each seat changes what every node would cost to clear.
_Site = list[Domain]  # For each want, the nodes that may be cleared for it.


class VictimSearch:
    def __init__(self, ledger: Ledger, ask: Ask, candidates: Iterable[Victim], bounds: Bounds) -> None:
        self._ledger, self._ask, self._bounds = ledger, ask, bounds
        self._unseen = iter(candidates)
        self._candidates: list[Victim] = []
        self._on_node: dict[str, dict[Victim, list[str]]] = defaultdict(dict)  # By node: each victim's claims there.

    def steps(self) -> Steps[tuple[list[Victim], Plan] | None]:
        best: list[Victim] | None = [] if (yield from self._plan_without([])) else None
        while best is None and (yield from self._look_further()):
            for site in self._sites():
                choice = yield from self._greedy(site)
                best = min((each for each in (best, choice) if each is not None), key=cost, default=None)
            if len(self._candidates) <= EXHAUSTIVE_UP_TO and (yield from self._plan_without(self._candidates)):
                best = yield from self._exhaustive([], self._candidates, best)
        return None if best is None else (best, (yield from self._plan_without(best)))

    def _sites(self) -> Iterator[_Site]:
        """Yields each domain. Parts go to the same domain or else to consecutive ones, as all choices are too many."""
        demand = self._ask.demand
        for whole in domains(self._ledger, demand):
            choices = domains_of_parts(self._ledger, demand, whole)
            if not all(choices.values()):
                continue
            for first in range(max(map(len, choices.values()), default=1)):
                for step in (0, 1) if len(choices) > 1 else (0,):
                    site = [whole] * len(demand.wants)
                    for number, (part, options) in enumerate(choices.items()):
                        for index in part.indexes:
                            site[index] = options[(first + step * number) % len(options)]
                    yield site

    def _look_further(self) -> Steps[bool]:
        """Takes in the next batch of candidates, and returns False if none is left. The first nearly always does."""
        before, claims = len(self._candidates), self._ledger.claims
        enough = before + max(_FIRST_LOOK, 4 * len(self._ask.seats), 8 * before)
        for victim in self._unseen:
            if all(name in claims for name in victim.claims) and self._bounds.allow([victim]):
                self._candidates.append(victim)
                for name in victim.claims:
                    self._on_node[claims[name].node].setdefault(victim, []).append(name)
                if len(self._candidates) >= enough:
                    break
            yield
        return len(self._candidates) > before

    def _release(self, victims: Iterable[Victim]) -> Steps[None]:
        for victim in victims:
            for name in victim.claims:
                self._ledger.put(name, None)
            yield

    def _plan_without(self, victims: Iterable[Victim]) -> Steps[Plan]:
        ask = self._ask
        with self._ledger.what_if() as undo:
            yield from self._release(victims)
            result = self._ledger.over_quota(ask.owner, ask.gang.app, ask.request) or plan(self._ledger, ask.demand)
            yield from undo
        return result if isinstance(result, dict) else {}

    def _exhaustive(
        self, chosen: list[Victim], rest: list[Victim], best: list[Victim] | None
    ) -> Steps[list[Victim] | None]:
        for index, victim in enumerate(rest):
            trial = [*chosen, victim]
            if (best is not None and cost(trial) >= cost(best)) or not self._bounds.allow(trial):
                continue
            fits = yield from self._plan_without(trial)
            best = trial if fits else (yield from self._exhaustive(trial, rest[index + 1 :], best))
        return best

    def _greedy(self, site: _Site) -> Steps[list[Victim] | None]:
        chosen: list[Victim] = []
        is_wholesale = len(self._ask.seats) > _SEAT_BY_SEAT_UP_TO and self._ask.by_labels
        with self._ledger.what_if() as undo:
            clear = self._clear_all if is_wholesale else self._clear_nodes
            found = (yield from clear(site, chosen)) and (yield from self._clear_quota(chosen))
            yield from undo
        self._bounds.start_over()
        where = (yield from self._plan_without(chosen)) if found else {}
        return (yield from self._spare(chosen, where)) if where else None

    def _choose(self, victims: list[Victim], chosen: list[Victim]) -> Steps[None]:
        chosen += victims
        self._bounds.take(victims)
        yield from self._release(victims)

    def _spare(self, chosen: list[Victim], where: Plan) -> Steps[list[Victim]]:
        if len(chosen) * (len(chosen) + len(self._ask.seats)) > _REPLANNING_UP_TO:
            needed = yield from self._in_the_way(chosen, where)
            return needed if len(needed) == len(chosen) or (yield from self._plan_without(needed)) else chosen
        for victim in sorted(chosen, key=lambda victim: victim.rank, reverse=True):
            others = [other for other in chosen if other is not victim]
            if (yield from self._plan_without(others)):
                chosen = others
        return chosen

    def _in_the_way(self, chosen: list[Victim], where: Plan) -> Steps[list[Victim]]:
        """Puts the victims back, the costliest first. Returns those beside which the ask would not fit `where`."""
        ask, ledger, needed = self._ask, self._ledger, []
        claims = {name: ledger.claims[name] for victim in chosen for name in victim.claims}
        seated = set(where.values())
        with ledger.what_if() as undo:
            yield from self._release(chosen)
            for index, node in where.items():
                ledger.put(f"<seat {index}>", Claim(ask.demand.wants[index].shape, ask.demand.namespace, node))
                yield
            for victim in sorted(chosen, key=lambda victim: victim.rank, reverse=True):
                for name in victim.claims:
                    ledger.put(name, claims[name])
                beside = [claims[name] for name in victim.claims if claims[name].node in seated]
                overfull = any(min(ledger.rooms[each.node].free.values()) < 0 for each in beside)
                clashes = overfull or any(map(self._may_clash, beside))
                if clashes or ledger.over_quota(ask.owner, ask.gang.app, ask.request):
                    needed.append(victim)
                    yield from self._release([victim])
                yield
            yield from undo
        return needed

    def _may_clash(self, claim: Claim) -> bool:
        """Whether the claim could keep the ask off its node by anti-affinity, a host port or a volume."""
        theirs, namespace = claim.shape, self._ask.demand.namespace
        return self._ask.by_labels and (
            any(self._ledger.term_covers(term, namespace) for term in theirs.anti_affinity)
            or any(
                (own.ports and theirs.ports)
                or (own.volumes and theirs.volumes)
                or any(self._ledger.in_term(term, claim.namespace, claim.labels) for term in own.anti_affinity)
                for own in self._ask.shapes
            )
        )

    def _clear_all(self, site: _Site, chosen: list[Victim]) -> Steps[bool]:
        """Takes every candidate that may go. Those that the plan does not need are spared afterwards."""
        distinct = {id(each): each for each in site}.values()
        domain = None if None in distinct else {name for each in distinct for name in each or ()}
        for victim in self._candidates:
            is_there = domain is None or any(
                name in self._ledger.claims and self._ledger.claims[name].node in domain for name in victim.claims
            )
            if is_there and self._bounds.allow([victim]):
                yield from self._choose([victim], chosen)
        return True

    def _clear_quota(self, chosen: list[Victim]) -> Steps[bool]:
        ask, ledger = self._ask, self._ledger
        pending = iter(self._candidates)
        skipped: list[Victim] = []
        while over := ledger.over_quota(ask.owner, ask.gang.app, ask.request):
            assert isinstance(over, OverMax | TooManyApplications)
            for victim in pending:
                if self._counts_against(victim, over) and self._bounds.allow([victim]):
                    yield from self._choose([victim], chosen)
                    break
                skipped.append(victim)
                yield
            else:
                return False
            if ledger.over_quota(ask.owner, ask.gang.app, ask.request) != over:
                pending, skipped = iter([*skipped, *pending]), []
        return True

    def _counts_against(self, victim: Victim, over: OverMax | TooManyApplications) -> bool:
        """Whether the victim frees some of that limit. Only opportunistic work goes for anything but a queue's max."""
        if not (over.may_preempt() or victim.is_opportunistic):
            return False
        for claim in filter(None, map(self._ledger.claims.get, victim.claims)):
            accounts = self._ledger.accounts.of(claim.owner) if claim.owner else ()
            uses_it = isinstance(over, TooManyApplications) or over.resource in claim.charged
            if uses_it and any((each.path, each.holder) == (over.queue, over.holder) for each in accounts):
                return True
        return False

    def _clear_nodes(self, site: _Site, chosen: list[Victim]) -> Steps[bool]:
        """Places each seat, largest first, on free room or else on the node that is cheapest to clear."""
        demand = replace(self._ask.demand, topology="", preferred=(), parts=())
        offers: dict[tuple[Shape, int], list[tuple[Cost, str]]] = {}  # By shape, and the id of the domain.
        capacity = self._ledger.capacity
        shares = [max(a / (capacity[n] or 1) for n, a in want.shape.request.items()) for want in demand.wants]
        for index in sorted(range(len(shares)), key=lambda index: -shares[index]):
            want, domain = demand.wants[index], site[index]
            single, kind = replace(demand, wants=[want]), (want.shape, id(domain))
            while isinstance(result := plan_within(self._ledger, single, domain), NoRoom):
                if kind not in offers or want.shape.minds_neighbours:
                    offers[kind] = yield from self._offers(single, domain)
                if not (yield from self._take_cheapest(offers[kind], single, chosen)):
                    return False
            self._ledger.put(f"<seat {index}>", Claim(want.shape, demand.namespace, result[0], want.labels))
            yield
        return True

    def _offers(self, single: Demand, domain: Domain) -> Steps[list[tuple[Cost, str]]]:
        matching = self._ledger.matching(single.wants[0].shape.nodes)
        nodes = (name for name in domain or self._on_node if name in matching and name not in single.avoid)
        offers = []
        for name in nodes:
            if name in self._on_node and (victims := self._to_clear(name, single)):
                offers.append((cost(victims), name))
            yield
        return sorted(offers)

    def _take_cheapest(self, offers: list[tuple[Cost, str]], single: Demand, chosen: list[Victim]) -> Steps[bool]:
        while offers:
            price, node = heapq.heappop(offers)
            if victims := self._to_clear(node, single):
                heapq.heappush(offers, (cost(victims), node))
                if cost(victims) <= price:
                    yield from self._choose(victims, chosen)
                    return True
        return False

    def _to_clear(self, node: str, single: Demand) -> list[Victim]:
        """Returns the cheapest victims after which the seat fits on this node, or an empty list."""
        room = self._ledger.rooms[node]
        present = [victim for victim, names in self._on_node[node].items() if not room.claims.keys().isdisjoint(names)]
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
        before, after = self._free_without(room, taken), self._free_without(room, [*taken, victim])
        short = [name for name, amount in want.shape.request.items() if before[name] < amount]
        return not short or any(after[name] > before[name] for name in short)

    def _fits(self, room: Room, single: Demand, victims: list[Victim]) -> bool:
        shape = single.wants[0].shape
        if not covers(self._free_without(room, victims), shape.request):
            return False
        if not shape.minds_neighbours and not self._ledger.repelling:
            return True
        with self._ledger.what_if():
            finish(self._release(victims))
            return isinstance(plan_within(self._ledger, single, {room.name: room}), dict)

    def _free_without(self, room: Room, victims: list[Victim]) -> dict[str, Amount]:
        free, here = room.free.copy(), self._on_node[room.name]
        for name in {name for victim in victims for name in here[victim]} & room.claims.keys():
            add(free, room.claims[name].shape.request)
        return free
