"""Who holds which room, on nodes and in quota. Everything that takes room is one `Claim`."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from muster.core.quota.accounts import Accounts, over_any_max
from muster.core.room.flavoring import Flavors
from muster.core.room.ranking import Ranking
from muster.core.values.allocator import Requests, devices_needed
from muster.core.values.causes import Code
from muster.core.values.constraints import NO_LABELS, Labels, Node, NodeFilter, PodTerm, Shape, selects
from muster.core.values.devices import Allocation
from muster.core.values.indexes import add_under, count, discard_under
from muster.core.values.model import Key, Namespace, Owner
from muster.core.values.queues import QUEUE_PER_NAMESPACE, QueueSpec, Tree
from muster.core.values.reasons import OverMax, OverResourceQuota, Reason
from muster.core.values.resources import (
    NOTHING,
    Amount,
    Amounts,
    FrozenMap,
    Resources,
    Tally,
    add,
    covers,
    on_flavor,
    tally,
)

_FILTERS_REMEMBERED = 512
_RANKINGS_REMEMBERED = 256
_FEW_NODES = 4


@dataclass(frozen=True, slots=True)
class Claim:
    shape: Shape
    namespace: str
    node: str = ""  # Empty while it holds quota only.
    labels: Labels = NO_LABELS
    owner: Owner | None = None  # None for a pod that muster does not manage.
    app: str = ""
    gang: Key | None = None
    planned: bool = False  # No real pod is bound there yet.
    uncreated: bool = False  # Its pod does not exist yet, so no ResourceQuota counts it.
    promised: bool = False  # It waits for victims to leave.
    leaves_by: float | None = None
    daemon: bool = False
    charge: Resources | None = None  # What it costs in quota, if that differs from its request on the node.
    service: bool = False  # It is a service with no time limit.
    flavor: str = ""  # The flavor of its node, if that is known.
    opportunistic: bool = False
    devices: tuple[Allocation, ...] = ()  # Empty until its pod is bound.

    @property
    def is_lasting(self) -> bool:
        return self.leaves_by is None and (self.service or self.owner is None)

    @property
    def charged(self) -> Resources:
        plain = self.shape.plain_charge if self.charge is None else self.charge
        return on_flavor(plain, self.flavor) if self.flavor else plain


@dataclass(eq=False, slots=True)
class Room:
    """A node and what is claimed on it. Claims can name a node that is not known, or no longer."""

    name: str
    node: Node | None = None
    free: Tally = field(default_factory=tally)
    claims: dict[str, Claim] = field(default_factory=dict)
    flavor: str = ""

    def devices_needed(self, stays: Callable[[Claim], bool], more: Iterable[Requests] = ()) -> int | None:
        """Returns how many DRA devices the claims that stay and these further pods use, or None if they do not fit."""
        claims = [each for each in self.claims.values() if (each.devices or each.shape.devices) and stays(each)]
        allocated = [device for each in claims for device in each.devices]
        coming = [each.shape.devices for each in claims if not each.devices]
        return devices_needed(self.node, allocated, [*coming, *more]) if self.node else None


class Ledger:
    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}
        self.rooms: dict[str, Room] = {}
        self.capacity = tally()
        self.free = tally()
        self.namespaces: dict[str, Namespace] = {}
        self.resource_quotas: dict[str, dict[str, Amounts]] = {}  # What each has left, by namespace and name.
        self.accounts = Accounts(QUEUE_PER_NAMESPACE, {}, self.namespaces)
        self.flavors = Flavors(QUEUE_PER_NAMESPACE)
        self.reflavored = 0  # How often claims have changed their flavor without moving.
        self.leaving: dict[str, Claim] = {}
        self.promised: dict[str, Claim] = {}
        self.opportunistic: dict[str, Claim] = {}
        self.sharing: dict[str, Claim] = {}  # Those with part of a device.
        self.lasting = 0  # How many claims are not expected to end.
        self.by_namespace: dict[str, dict[str, Claim]] = {}
        self.repelling: dict[PodTerm, Counter[str]] = {}  # Anti-affinity of pods in place, with the nodes they are on.
        self.volume_users: dict[str, dict[str, Claim]] = {}  # By each key of `Volume.contested`.
        self.app_usage: dict[str, Tally] = {}
        self.obstacles: dict[NodeFilter, tuple[str, Code | None]] = {}  # Forgotten when a node changes.
        self.journal: dict[str, Claim | None] = {}  # Each changed claim as it was before, for `note_claims`.
        self._uncreated: dict[str, Tally] = {}
        self._labelled: dict[str, dict[str, list[Room]]] = {}  # By the key and the value of a label.
        self._matching: dict[NodeFilter, dict[str, Room]] = {}
        self._rankings: dict[tuple[NodeFilter, Resources], Ranking] = {}
        self.version = 0  # Rises whenever the free room on a node changes.
        self._changed_at: dict[str, int] = {}  # The version at each node's last change, the latest last.
        self._undo: dict[str, Claim | None] | None = None

    def configure(self, tree: Tree, draining: Mapping[str, QueueSpec]) -> None:
        self.accounts = Accounts(tree, draining, self.namespaces)
        self.app_usage.clear()
        for claim in self.claims.values():
            self._charge(claim, 1)
        if tree.flavors or self.flavors.all:
            self.flavors = Flavors(tree)
            for room in self.rooms.values():
                if room.node:
                    self._count_node(room, room.node, -1)
                    room.flavor = self.flavors.of(room.node)
                    self._count_node(room, room.node, 1)
            self._follow_flavors(self.claims)

    def set_node(self, name: str, node: Node | None) -> None:
        room = self.rooms.setdefault(name, Room(name))
        if (room.node and room.node.labels) != (node and node.labels):
            self._labelled.clear()
        if room.node:
            self._count_node(room, room.node, -1)
            add(room.free, room.node.allocatable, -1)
        room.node = node
        if node:
            add(room.free, node.allocatable)
            room.flavor = self.flavors.of(node) if self.flavors.all else ""
            self._count_node(room, node, 1)
        elif not room.claims:
            del self.rooms[name]
        for node_filter, rooms in self._matching.items():
            if node and node_filter.allows(node):
                rooms[name] = room
            else:
                rooms.pop(name, None)
        self.obstacles.clear()
        self._touch(name)
        if len(self._changed_at) > 2 * len(self.rooms):  # Most of its entries are for nodes that are gone.
            self._changed_at.clear()
            self._rankings.clear()
        if self.flavors.all:
            self._follow_flavors(room.claims)

    def flavor_at(self, node: str, otherwise: str | None = "") -> str:
        room = self.rooms.get(node) if self.flavors.all else None
        if room and room.node:
            return room.flavor
        return otherwise if otherwise and otherwise in self.flavors.all else ""

    def flavors_for(self, shape: Shape, *, even_without_nodes: bool = False) -> list[str]:
        """Returns the flavors to try, in order: those that the pod names, or else those that have a node for it."""
        flavors = self.flavors
        if shape.flavors:
            return [name for name in shape.flavors if name in flavors.all]

        def may_serve(name: str) -> bool:
            if not self._capacity_of("pods", name):
                return even_without_nodes
            has_all = all(self._capacity_of(resource, name) for resource in shape.request)
            return has_all and (even_without_nodes or bool(self.matching(flavors.apply(shape, name).nodes)))

        return sorted(filter(may_serve, (*flavors.all, "")), key=lambda name: flavors.is_last_resort(shape, name))

    def _capacity_of(self, resource: str, flavor: str) -> Amount:
        if flavor:
            return self.capacity.get(f"{resource}@{flavor}", 0)
        return self.capacity.get(resource, 0) - sum(self._capacity_of(resource, each) for each in self.flavors.all)

    def _follow_flavors(self, claims: dict[str, Claim]) -> None:
        for name, claim in list(claims.items()):
            if claim.owner and claim.flavor != (flavor := self.flavor_at(claim.node, claim.flavor)):
                self.put(name, replace(claim, flavor=flavor))
                self.reflavored += 1

    def _count_node(self, room: Room, node: Node, sign: int) -> None:
        add(self.capacity, on_flavor(node.allocatable, room.flavor), sign)
        add(self.free, on_flavor(FrozenMap(room.free), room.flavor) if room.flavor else room.free, sign)

    def domain_of(self, node: Node, key: str) -> str | None:
        """Returns the node's domain for a label. Rack names repeat between blocks, so wider levels are included."""
        if key not in node.labels:
            return node.place(key)
        levels = self.accounts.tree.topology
        wider = levels[levels.index(key) + 1 :] if key in levels else ()
        return "/".join([*(node.labels.get(each, "") for each in reversed(wider)), node.labels[key]])

    def node(self, name: str) -> Node | None:
        room = self.rooms.get(name)
        return room.node if room else None

    def matching(self, node_filter: NodeFilter) -> dict[str, Room]:
        rooms = self._matching.get(node_filter)
        if rooms is None:
            if len(self._matching) >= _FILTERS_REMEMBERED:
                del self._matching[next(iter(self._matching))]
            rooms = {r.name: r for r in self._may_match(node_filter) if r.node and node_filter.allows(r.node)}
            self._matching[node_filter] = rooms
        return rooms

    def _may_match(self, node_filter: NodeFilter) -> Iterable[Room]:
        """Returns the rooms worth testing. For a filter with `In` requirements, an index of labels narrows them."""
        named = [next((each for each in term.labels if each.operator == "In"), None) for term in node_filter.terms]
        if None in named or len(self.rooms) < _FEW_NODES:
            return self.rooms.values()
        found: dict[Room, None] = {}
        for each in filter(None, named):
            if each.key not in self._labelled:
                if len(self._labelled) >= _RANKINGS_REMEMBERED:
                    self._labelled.clear()
                by_value = self._labelled[each.key] = {}
                for room in self.rooms.values():
                    if room.node and each.key in room.node.labels:
                        by_value.setdefault(room.node.labels[each.key], []).append(room)
            found.update((room, None) for value in each.values for room in self._labelled[each.key].get(value, ()))
        return found

    def ranking(self, shape: Shape) -> Ranking:
        """Returns the ranking for such pods. It is cached, and updated only for the nodes that have changed."""
        key, rooms = (shape.nodes, shape.request), self.matching(shape.nodes)
        if ranking := self._rankings.pop(key, None):
            for name, version in reversed(self._changed_at.items()):
                if version <= ranking.version:
                    break
                ranking.update(name, rooms[name].free if name in rooms else None)
        else:
            if len(self._rankings) >= _RANKINGS_REMEMBERED:
                del self._rankings[next(iter(self._rankings))]
            ranking = Ranking(shape.request)
            for name, room in rooms.items():
                ranking.update(name, room.free)
        ranking.version, self._rankings[key] = self.version, ranking
        return ranking

    def seats_for(self, shape: Shape) -> int:
        """Returns how many such pods the free room would take, by their size, selectors and taints alone."""
        return self.ranking(shape).seats

    def put(self, name: str, claim: Claim | None) -> None:
        """Sets, replaces or, with None, releases the claim of that name."""
        before = self.claims.pop(name, None)
        (self.journal if self._undo is None else self._undo).setdefault(name, before)
        if before:
            self._index(name, before, -1)
        if claim:
            self.claims[name] = claim
            self._index(name, claim, 1)

    @contextmanager
    def what_if(self) -> Iterator[Iterator[None]]:
        """Undoes every `put` on exit. The caller may undo them earlier, in steps, with the iterator that it gets."""
        outer, log = self._undo, dict[str, Claim | None]()

        def undo() -> Iterator[None]:
            self._undo = {}
            while log:
                self.put(*log.popitem())
                yield

        self._undo = log
        try:
            yield undo()
        finally:
            for _ in undo():
                pass
            self._undo = outer

    def copying(self) -> Generator[None, None, "Ledger"]:
        """Builds a copy of the ledger in steps, for a search that outlasts one decision."""
        copy, claims = Ledger(), self.claims.copy()
        copy.namespaces.update(self.namespaces)
        copy.configure(self.accounts.tree, self.accounts.draining)
        for name, node in [(name, room.node) for name, room in self.rooms.items()]:
            copy.set_node(name, node)
            yield
        for name, claim in claims.items():
            copy.put(name, claim)
            yield
        return copy

    def over_quota(self, owner: Owner, app: str, request: Amounts) -> Reason | None:
        """Returns the limit that forbids the request now, if one does."""
        accounts = self.accounts.of(owner)
        found = next(filter(None, (account.over_quota(request, app) for account in accounts)), None)
        return found and (over_any_max(accounts, request) or found)

    def exceeded(self, owner: Owner, request: Amounts) -> OverMax | None:
        """Returns the max that usage is already past, in a resource that the request uses."""
        nothing_more = dict.fromkeys(request, 0)
        found = (account.over_quota(nothing_more, "") for account in self.accounts.of(owner))
        return next((reason for reason in found if isinstance(reason, OverMax)), None)

    def over_resource_quota(self, namespace: str, request: Amounts, *, seats: bool = True) -> OverResourceQuota | None:
        """Returns the ResourceQuota that is too small. With `seats`, seats that have no pod yet count as used."""
        for quota, left in self.resource_quotas.get(namespace, {}).items():
            used = self._uncreated.get(namespace, NOTHING) if seats else NOTHING
            for name, amount in request.items():
                if name in left and used.get(name, 0) + amount > left[name]:
                    return OverResourceQuota(quota, name)
        return None

    def can_keep(self, node: str, shape: Shape) -> bool:
        """Whether a claim that is planned on the node, and charged to it already, still fits there."""
        room = self.matching(shape.nodes).get(node)
        if room is None:
            return False
        promises = [claim.shape.request for claim in room.claims.values() if claim.promised] if self.promised else []
        shortfall = {name: -sum(promise.get(name, 0) for promise in promises) for name in shape.request}
        if shape.minds_devices and room.devices_needed(lambda claim: not claim.promised) is None:
            return False
        return covers(room.free, shortfall)

    def in_term(self, term: PodTerm, namespace: str, labels: Labels) -> bool:
        return self.term_covers(term, namespace) and selects(term.selector, labels)

    def repels(self, namespace: str, labels: Iterable[Labels]) -> bool:
        """Whether the anti-affinity of a placed pod matches a pod with any of these sets of labels."""
        selectors = [term.selector for term in self.repelling if self.term_covers(term, namespace)]
        return bool(selectors) and any(selects(selector, each) for each in labels for selector in selectors)

    def term_covers(self, term: PodTerm, namespace: str) -> bool:
        return namespace in term.namespaces or (
            term.namespace_selector is not None
            and selects(term.namespace_selector, self.namespaces.get(namespace, Namespace()).labels)
        )

    def _touch(self, node: str) -> None:
        self.version += 1
        self._changed_at.pop(node, None)
        self._changed_at[node] = self.version

    def _index(self, name: str, claim: Claim, sign: int) -> None:
        self._charge(claim, sign)
        request = claim.shape.request
        indexes = []
        self.lasting += sign * claim.is_lasting
        if claim.leaves_by is not None:
            indexes.append(self.leaving)
        if claim.promised:
            indexes.append(self.promised)
        if claim.opportunistic:
            indexes.append(self.opportunistic)
        if claim.shape.devices and claim.shape.takes_a_share:
            indexes.append(self.sharing)
        if claim.uncreated:
            add_under(self._uncreated, claim.namespace, request, sign)
        if claim.node:
            room = self.rooms.get(claim.node) or self.rooms.setdefault(claim.node, Room(claim.node))
            indexes += [room.claims, self.by_namespace.setdefault(claim.namespace, {})]
            add(room.free, request, -sign)
            if room.node:
                add(self.free, on_flavor(request, room.flavor) if room.flavor else request, -sign)
                self._touch(claim.node)
            for term in claim.shape.anti_affinity:
                count(self.repelling.setdefault(term, Counter()), claim.node, sign)
                if not self.repelling[term]:
                    del self.repelling[term]
        for index in indexes:
            if sign > 0:
                index[name] = claim
            else:
                del index[name]
        if claim.shape.volumes:
            for volume in {key for each in claim.shape.volumes for key in each.contested}:
                if sign > 0:
                    self.volume_users.setdefault(volume, {})[name] = claim
                else:
                    discard_under(self.volume_users, volume, name)
        if claim.node and not room.node and not room.claims:
            del self.rooms[claim.node]
        if claim.node and not self.by_namespace[claim.namespace]:
            del self.by_namespace[claim.namespace]

    def _charge(self, claim: Claim, sign: int) -> None:
        if claim.owner is None:
            return
        charged = claim.charged
        for account in self.accounts.of(claim.owner):
            add(account.used, charged, sign)
            if claim.service:
                add(account.lasting, charged, sign * claim.is_lasting)
            if claim.opportunistic:
                for name, amount in charged.items():
                    count(account.opportunistic, name, sign * amount)
            count(account.applications, claim.app, sign)
        if self.accounts.queues[claim.owner.queue].properties.fair and not claim.opportunistic:
            add_under(self.app_usage, claim.app, charged, sign)
