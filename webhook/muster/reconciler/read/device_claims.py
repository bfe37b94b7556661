"""What a pod's DRA claims add to its shape. Of the pods that share a claim, one carries its devices."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from muster.core.values.causes import Code
from muster.core.values.constraints import Shape
from muster.core.values.devices import Allocation
from muster.core.values.facts import Fact, PodGone
from muster.core.values.indexes import discard_under
from muster.core.values.model import GangSpec, Key, Pod
from muster.core.values.reasons import Waiting
from muster.core.values.resources import FrozenMap
from muster.kube import dra
from muster.kube import objects as k8s
from muster.kube.client import Api
from muster.kube.dra_mirror import DraMirror
from muster.kube.shapes import node_terms
from muster.reconciler.read import device_costs
from muster.reconciler.read.dependencies import DEVICE_RULES, Dependencies, Dependency
from muster.reconciler.read.device_costs import Cost
from muster.reconciler.read.inventory import Inventory, Kind, Pool, selection_of

_FREED_WITHIN = 30.0
_TIDY_EVERY = 60.0
_USED_UP: Dependency = "kinds of device that are used up", "", ""


class _User(NamedTuple):
    created: float
    uid: str
    gang: str  # For a pod without a gang, its UID.
    is_gated: bool


class Claimed(NamedTuple):
    shape: Shape
    own: Shape  # Without the claims that it shares, as its siblings will be.
    blocker: Waiting | None
    shared_with_others: bool = False
    sharers: int = 0  # The most members of its gang that share devices on one node.
    allocations: tuple[Allocation, ...] = ()


class DeviceClaims:
    def __init__(self, api: Api, report: Callable[[Dependency], None]) -> None:
        self.node_changed: Callable[[str], None] = lambda _: None
        self.observe: Callable[[Fact], object] = lambda _: None
        self.inventory = Inventory(api, lambda node: self.node_changed(node), self._pool_changed, self._rules_changed)
        self.claims = DraMirror(api, dra.CLAIMS, dra.Claim, self._claim_changed)
        self.templates = DraMirror(api, dra.TEMPLATES, dra.Template, self._template_changed)
        self._report, self._tidied_at = report, 0.0
        self._users: dict[Key, dict[str, _User]] = {}
        self._claims_of: dict[str, list[Key]] = {}
        self._unused_since: dict[Key, float] = {}
        self._stale: dict[Dependency, None] = {}
        self._allocated: dict[Key, list[tuple[Pool, Kind | None]]] = {}  # With the kind, if the claim has it whole.
        self._claims_in: dict[Pool, dict[Key, None]] = {}
        self._taken: Counter[Kind | None] = Counter()
        self._used_up: set[Kind] = set()
        self._with_extended_resources = lru_cache(1024)(partial(device_costs.with_extended_resources, self.inventory))

    def of_pod(self, pod: k8s.Pod, fact: Pod, depends_on: Dependencies) -> Claimed:
        shape, gang = fact.shape, fact.member.gang if fact.member else ""
        meta, made = pod.metadata, {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        named = {each.name: each.resource_claim_name or made.get(each.name) for each in pod.spec.resource_claims}
        extended = (status := pod.status.extended_resource_claim_status) and status.resource_claim_name
        keys = [Key(meta.namespace, name) for name in {*named.values(), extended} if name]
        in_use = [] if pod.has_ended else keys
        self._use(meta.uid, in_use, _User(meta.created, meta.uid, gang or meta.uid, fact.gated))
        depends_on += [DEVICE_RULES, *((dra.CLAIMS, *key) for key in keys)]
        claims = {key: claim for key in sorted(in_use) if (claim := self.claims.get(key.name, key.namespace))}
        missing = [each for each, name in named.items() if name is None]
        missing += (key.name for key in sorted(in_use) if key not in claims and key.name != extended)
        carried, for_extended = Cost(), claims.pop(Key(meta.namespace, extended or ""), None)
        if for_extended and for_extended.status.allocation:
            carried = self._cost(for_extended, meta.namespace, depends_on)
            shape = device_costs.in_place_of_extended_resources(carried, shape)
        elif extended or not pod.spec.node_name:  # Otherwise a device plugin has served it.
            shape = self.with_extended_resources(shape, depends_on)
        own, is_shared, sharers = shape, False, 0
        is_allocated = not missing and (not extended or bool(carried.allocations))
        for key, claim in claims.items():
            users, cost = self._users[key], self._cost(claim, meta.namespace, depends_on)
            carrier, allocation = _carrier(users.values()), claim.status.allocation
            is_allocated &= allocation is not None
            if allocation:  # A seat for the pod, or for its successor, is planned from the requests.
                cost.requests = self._requested(claim.spec, meta.namespace, []).requests
            if allocation and allocation.node_selector and not pod.spec.node_name:
                shape = replace(shape, nodes=shape.nodes.restricted_to(node_terms(allocation.node_selector)))
            if carrier.uid == meta.uid:
                shape = cost.added_to(shape)
                carried.add(cost)
                is_shared |= any(user.gang != carrier.gang for user in users.values())
            elif not allocation and carrier.gang != users[meta.uid].gang:
                return Claimed(shape, own, _waits_for(key.name, "allocated to another pod that shares it"))
            if key.name in made.values():
                own = cost.added_to(own)
            elif cost.requests:
                sharers = max(sharers, sum(each.gang == gang for each in users.values()))
        blocker = _waits_for(missing[0], "created") if missing else None
        allocations = tuple(carried.allocations) if is_allocated and pod.spec.node_name else ()
        return Claimed(shape, own, blocker, is_shared, sharers, allocations)

    def with_extended_resources(self, shape: Shape, depends_on: Dependencies) -> Shape:
        """Adds the devices behind those of the shape's extended resources that a DeviceClass serves."""
        if not any("/" in name for name in shape.request):
            return shape
        depends_on.append(DEVICE_RULES)
        return self._with_extended_resources(shape)

    def for_gang(self, spec: GangSpec, depends_on: Dependencies) -> GangSpec:
        shapes = [each.shape and self.with_extended_resources(each.shape, depends_on) for each in spec.groups]
        if shapes == [each.shape for each in spec.groups]:
            return spec
        return replace(spec, groups=tuple(replace(g, shape=s) for g, s in zip(spec.groups, shapes, strict=True)))

    def predicted(self, shape: Shape, spec: k8s.PodSpec, namespace: str, depends_on: Dependencies) -> Shape | Waiting:
        """Adds the devices of a pod that does not exist yet. Shared claims are left to the real pods."""
        shape = self.with_extended_resources(shape, depends_on)
        for name in filter(None, (each.resource_claim_template_name for each in spec.resource_claims)):
            depends_on += [DEVICE_RULES, (dra.TEMPLATES, namespace, name)]
            if not (template := self.templates.get(name, namespace)):
                return Waiting(f"waiting for ResourceClaimTemplate {name} to be created", Code.NO_DEVICE_CLAIM)
            shape = self._requested(template.spec.spec, namespace, depends_on).added_to(shape)
        return shape

    def forget(self, uid: str) -> None:
        if uid in self._claims_of:
            self._use(uid, [], None)

    def flush(self) -> None:
        """Has the pods read again whose shared claims changed. It is deferred so that no read interrupts another."""
        while self._stale:
            self._report(self._stale.popitem()[0])

    def _use(self, uid: str, keys: list[Key], user: _User | None) -> None:
        before = self._claims_of.pop(uid, [])
        if keys:
            self._claims_of[uid] = keys
        for key in {*before, *keys}:
            users = self._users.pop(key, {})
            was, was_unused = _summary(users.values()), not users
            users.pop(uid, None)
            if user and key in keys:
                users[uid] = user
            if users:
                self._users[key] = users
            if was != _summary(users.values()) and users.keys() - {uid}:
                self._stale[dra.CLAIMS, *key] = None
            if was_unused or not users:
                self._keep_if_unused(key)

    def _keep_if_unused(self, key: Key) -> None:
        """Counts an unused claim's devices as a leaving pod, until the claim controller frees them."""
        claim, uid = self.claims.get(key.name, key.namespace), f"devices of {key}"
        cost = Cost()
        if claim and claim.status.allocation and key not in self._users:
            cost = self._cost(claim, key.namespace, [])
        if +cost.on_node:
            since, shape = self._unused_since.setdefault(key, time.time()), cost.added_to(Shape(FrozenMap()))
            pod = Pod(uid, key.namespace, key.name, shape, node=cost.node, gone_by=since + _FREED_WITHIN)
            self.observe(replace(pod, devices=tuple(cost.allocations)))
        elif self._unused_since.pop(key, None):
            self.observe(PodGone(uid))

    def _cost(self, claim: dra.Claim, namespace: str, depends_on: Dependencies) -> Cost:
        if claim.status.allocation:
            return device_costs.of_allocation(self.inventory, claim.spec, claim.status.allocation)
        return self._requested(claim.spec, namespace, depends_on)

    def _requested(self, spec: dra.ClaimSpec, namespace: str, depends_on: Dependencies) -> Cost:
        cost = Cost()
        for request in spec.devices.requests or ():
            if request.first_available:
                depends_on.append(_USED_UP)
            cost.add(device_costs.of_request(self.inventory, request, namespace, self._used_up))
        return cost

    def _count_allocated(self, key: Key) -> None:
        before = self._allocated.pop(key, [])
        self._taken.subtract(kind for _, kind in before)
        for pool in {pool for pool, _ in before}:
            discard_under(self._claims_in, pool, key)
        claim = self.claims.get(key.name, key.namespace)
        for given in claim.status.allocation.devices.results if claim and claim.status.allocation else ():
            pool, found = (given.driver, given.pool), self.inventory.find(given)
            kind = found.kind if found and not (found.device.is_shared or given.admin_access) else None
            self._allocated.setdefault(key, []).append((pool, kind))
            self._claims_in.setdefault(pool, {})[key] = None
            self._taken[kind] += 1

    def _note_used_up(self) -> None:
        self._taken = +self._taken
        used_up = {kind for kind, count in self.inventory.kinds.items() if self._taken[kind] >= count}
        if used_up != self._used_up:
            self._used_up, self._stale[_USED_UP] = used_up, None

    def _pool_changed(self, pool: Pool) -> None:
        """Reads the claims on the pool again, since their devices may have come, gone or got a taint."""
        for key in list(self._claims_in.get(pool, ())):
            self._stale[dra.CLAIMS, *key] = None
            self._count_allocated(key)
            self._keep_if_unused(key)
        self._note_used_up()
        asyncio.get_running_loop().call_soon(self.flush)

    def _claim_changed(self, namespace: str, name: str, found: dra.Claim | None) -> None:
        self._stale[dra.CLAIMS, namespace, name] = None
        self._count_allocated(Key(namespace, name))
        self._note_used_up()
        self.flush()
        self._keep_if_unused(Key(namespace, name))
        if not found and time.monotonic() > self._tidied_at + _TIDY_EVERY:
            self._tidied_at = time.monotonic()
            claims = [*self.claims.everything(), *(each.spec for each in self.templates.everything())]
            requests = [request for claim in claims for request in claim.spec.devices.requests or ()]
            self.inventory.forget_all_but({selection_of(each) for r in requests for each in r.alternatives})

    def _template_changed(self, namespace: str, name: str, _: object) -> None:
        self._report((dra.TEMPLATES, namespace, name))

    def _rules_changed(self) -> None:
        self._stale[DEVICE_RULES] = None
        self._with_extended_resources.cache_clear()
        asyncio.get_running_loop().call_soon(self.flush)


def _carrier(users: Iterable[_User]) -> _User:
    """Returns the pod that is charged for a claim. A started gang goes first, so a release does not change it."""
    users = list(users)
    started = {each.gang for each in users if not each.is_gated}
    return min(users, key=lambda each: (each.gang not in started, each))


def _summary(users: Iterable[_User]) -> object:
    users = list(users)
    return users and (_carrier(users).uid, Counter(each.gang for each in users))


def _waits_for(claim: str, what: str) -> Waiting:
    return Waiting(f"waiting for ResourceClaim {claim} to be {what}", Code.NO_DEVICE_CLAIM)
