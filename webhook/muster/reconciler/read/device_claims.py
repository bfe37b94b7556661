"""What a pod's DRA claims add to its shape. Of the pods that share a claim, one carries its devices."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from muster.core.values.causes import Code
from muster.core.values.constraints import Shape
from muster.core.values.facts import Fact, PodGone
from muster.core.values.model import Key, Pod
from muster.core.values.reasons import Waiting
from muster.core.values.resources import FrozenMap, is_for_fit_alone, total
from muster.kube import dra
from muster.kube import objects as k8s
from muster.kube.client import Api, path
from muster.kube.shapes import node_terms
from muster.kube.watch import Mirror
from muster.reconciler.read.dependencies import DEVICE_RULES, Dependencies, Dependency
from muster.reconciler.read.inventory import Inventory, selection_of

_FREED_WITHIN = 30.0
_TIDY_EVERY = 60.0


class _User(NamedTuple):
    created: float
    uid: str
    gang: str  # For a pod without a gang, its UID.
    is_gated: bool


@dataclass
class _Devices:
    on_node: Counter[str] = field(default_factory=Counter)
    quota_only: Counter[str] = field(default_factory=Counter)
    node: str = ""

    def added_to(self, shape: Shape) -> Shape:
        request = total((shape.request, +self.on_node))
        uncharged = tuple(sorted(filter(is_for_fit_alone, request)))
        return replace(
            shape, request=request, beyond_nodes=total((shape.beyond_nodes, self.quota_only)), uncharged=uncharged
        )


class Claimed(NamedTuple):
    shape: Shape
    own: Shape  # Without the claims that it shares, as its siblings will be.
    blocker: Waiting | None
    shared_with_others: bool
    sharers: int  # The most members of its gang that share devices on one node.


class DeviceClaims:
    def __init__(self, api: Api, report: Callable[[Dependency], None]) -> None:
        self.node_changed: Callable[[str], None] = lambda _: None
        self.observe: Callable[[Fact], object] = lambda _: None
        self.inventory = Inventory(api, lambda node: self.node_changed(node), self._rules_changed)
        self.claims = Mirror(api, path(dra.CLAIMS), dra.Claim, self._claim_changed, may_be_absent=True)
        self.templates = Mirror(api, path(dra.TEMPLATES), dra.Template, self._template_changed, may_be_absent=True)
        self._report, self._tidied_at = report, 0.0
        self._users: dict[Key, dict[str, _User]] = {}
        self._claims_of: dict[str, list[Key]] = {}
        self._unused_since: dict[Key, float] = {}
        self._stale: dict[Dependency, None] = {}

    def of_pod(self, pod: k8s.Pod, fact: Pod, depends_on: Dependencies) -> Claimed:
        shape, gang = fact.shape, fact.member.gang if fact.member else ""
        meta, made = pod.metadata, {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        named = {each.name: each.resource_claim_name or made.get(each.name) for each in pod.spec.resource_claims}
        extended = pod.status.extended_resource_claim_status
        claim_names = {*named.values(), extended and extended.resource_claim_name}
        keys = [Key(meta.namespace, name) for name in claim_names if name]
        in_use = [] if pod.has_ended else keys
        self._use(meta.uid, in_use, _User(meta.created, meta.uid, gang or meta.uid, fact.gated))
        depends_on += [DEVICE_RULES, *((dra.CLAIMS, *key) for key in keys)]
        own, missing, is_shared, sharers = shape, [each for each, name in named.items() if name is None], False, 0
        for key in sorted(in_use):
            if not (claim := self.claims.get(key.name, key.namespace)):
                missing.append(key.name)
                continue
            users, devices = self._users[key], self._devices(claim, meta.namespace)
            carrier, allocation = _carrier(users.values()), claim.status.allocation
            if extended and key.name == extended.resource_claim_name:  # Its request counts them already.
                devices = _Devices(Counter({n: a for n, a in devices.on_node.items() if is_for_fit_alone(n)}))
            if allocation and allocation.node_selector and not pod.spec.node_name:
                shape = replace(shape, nodes=shape.nodes.restricted_to(node_terms(allocation.node_selector)))
            if carrier.uid == meta.uid:
                shape = devices.added_to(shape)
                is_shared |= any(user.gang != carrier.gang for user in users.values())
            elif not allocation and carrier.gang != users[meta.uid].gang:
                return Claimed(shape, own, _waits_for(key.name, "allocated to another pod that shares it"), False, 0)
            if key.name in made.values():
                own = devices.added_to(own)
            elif devices.on_node:
                sharers = max(sharers, sum(each.gang == gang for each in users.values()))
        blocker = _waits_for(missing[0], "created") if missing else None
        return Claimed(shape, own, blocker, is_shared, sharers)

    def predicted(self, shape: Shape, spec: k8s.PodSpec, namespace: str, depends_on: Dependencies) -> Shape | Waiting:
        """Adds the claim templates of a pod that does not exist yet. Shared claims are left to the real pods."""
        for name in filter(None, (each.resource_claim_template_name for each in spec.resource_claims)):
            depends_on += [DEVICE_RULES, (dra.TEMPLATES, namespace, name)]
            if not (template := self.templates.get(name, namespace)):
                return Waiting(f"waiting for ResourceClaimTemplate {name} to be created", Code.NO_DEVICE_CLAIM)
            shape = self._devices(template.spec, namespace).added_to(shape)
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
        devices = _Devices()
        if claim and claim.status.allocation and key not in self._users:
            devices = self._devices(claim, key.namespace)
        if devices.node and devices.on_node:
            since, shape = self._unused_since.setdefault(key, time.time()), devices.added_to(Shape(FrozenMap()))
            self.observe(Pod(uid, key.namespace, key.name, shape, node=devices.node, gone_by=since + _FREED_WITHIN))
        elif self._unused_since.pop(key, None):
            self.observe(PodGone(uid))

    def _devices(self, claim: dra.Claim, namespace: str) -> _Devices:
        if claim.status.allocation:
            return self._allocated(claim.spec, claim.status.allocation)
        return self._requested(claim.spec, namespace)

    def _allocated(self, spec: dra.ClaimSpec, allocation: dra.Allocation) -> _Devices:
        found, inventory, requests = _Devices(), self.inventory, spec.devices.requests or ()
        classes = {f"{r.name}/{each.name}": each.device_class_name for r in requests for each in r.first_available}
        classes |= {each.name: each.exactly.device_class_name for each in requests if each.exactly}
        for given in (each for each in allocation.devices.results if not each.admin_access):
            device = inventory.devices.get((given.driver, given.pool), {}).get(given.device)
            name = inventory.quota_name(classes.get(given.request, ""))
            if device and device.is_plain:
                found.on_node.update({name, *inventory.taken_by(device)})
                found.node = device.node
            else:
                found.quota_only[name] += 1
        return found

    def _requested(self, spec: dra.ClaimSpec, namespace: str) -> _Devices:
        found, inventory = _Devices(), self.inventory
        for request in spec.devices.requests or ():
            either: Counter[str] = Counter()
            for wanted in (each for each in _alternatives(request) if not each.admin_access):
                selection, name = inventory.selection(wanted, namespace), inventory.quota_name(wanted.device_class_name)
                count = inventory.most_on_a_node(selection) if wanted.allocation_mode == "All" else max(wanted.count, 1)
                if request.exactly and wanted.allocation_mode != "All" and inventory.is_plain(selection):
                    found.on_node.update(dict.fromkeys({name, *inventory.containing(selection)}, count))
                else:
                    either[name] = max(either[name], count)
            found.quota_only += either
        return found

    def _claim_changed(self, namespace: str, name: str, found: dra.Claim | None) -> None:
        self._stale[dra.CLAIMS, namespace, name] = None
        self.flush()
        self._keep_if_unused(Key(namespace, name))
        if not found and time.monotonic() > self._tidied_at + _TIDY_EVERY:
            self._tidied_at = time.monotonic()
            claims = [*self.claims.everything(), *(each.spec for each in self.templates.everything())]
            requests = [request for claim in claims for request in claim.spec.devices.requests or ()]
            self.inventory.forget_all_but({selection_of(each) for r in requests for each in _alternatives(r)})

    def _template_changed(self, namespace: str, name: str, _: object) -> None:
        self._report((dra.TEMPLATES, namespace, name))

    def _rules_changed(self) -> None:
        self._stale[DEVICE_RULES] = None
        for key in list(self._unused_since):
            self._keep_if_unused(key)
        asyncio.get_running_loop().call_soon(self.flush)


def _alternatives(request: dra.Request) -> Iterable[dra.Wanted]:
    return filter(None, (request.exactly, *request.first_available))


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
