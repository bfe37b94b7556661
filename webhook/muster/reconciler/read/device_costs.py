"""What DRA devices cost a pod, on its node and in quota.

Until kube-scheduler has chosen the devices, a request counts on the node for the least that it can take, and in quota
for the most. So the counts rule out no node that could serve it, and no choice of devices takes a queue past a max.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_, or_

from muster.core.values.constraints import Shape
from muster.core.values.devices import ALL, Allocation, Choice, DeviceRequest
from muster.core.values.resources import DEVICE_CLASS, IMPLICIT_RESOURCE, Amount, FrozenMap, total
from muster.kube import dra
from muster.reconciler.read.inventory import Inventory, Kind, thousandths

_MOST_COUNTED = 10**6  # A far larger amount would make sums of fractions inexact.


@dataclass
class Cost:
    on_node: Counter[str] = field(default_factory=Counter)
    in_quota: Counter[str] = field(default_factory=Counter)  # It includes `on_node`.
    requests: list[DeviceRequest] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    node: str = ""

    def add(self, other: "Cost") -> None:
        self.on_node.update(other.on_node)
        self.in_quota.update(other.in_quota)
        self.requests += other.requests
        self.allocations += other.allocations

    def added_to(self, shape: Shape) -> Shape:
        return replace(
            shape,
            request=total((shape.request, +self.on_node)),
            beyond_nodes=total((shape.beyond_nodes, self.in_quota - self.on_node)),
            devices=(*shape.devices, *self.requests),
        )


def of_request(inventory: Inventory, request: dra.Request, namespace: str, used_up: set[Kind]) -> Cost:
    """Returns the cost of a request that is not allocated yet. No device of the kinds in `used_up` is free."""
    wanted = [each for each in request.alternatives if not each.admin_access]
    options = [_Option(inventory, each, inventory.selection(each, namespace).name) for each in wanted]
    if not options:
        return Cost()
    options = [each for each in options if each.can_be_served] or options[:1]
    likely = [each for each in options if not used_up.issuperset(each.parts)] or options
    cost = Cost(in_quota=reduce(or_, (each.most() for each in likely)))
    if all(each.is_planned for each in options):
        cost.on_node = reduce(and_, (each.least() for each in options))
        is_counted = len(options) == 1 and options[0].is_counted()
        cost.requests.append(DeviceRequest(tuple(each.choice for each in options), is_counted))
    return cost


def of_allocation(inventory: Inventory, spec: dra.ClaimSpec, allocation: dra.Allocation) -> Cost:
    cost, requests = Cost(), spec.devices.requests or ()
    classes = {f"{r.name}/{each.name}": each.device_class_name for r in requests for each in r.first_available}
    classes |= {each.name: each.alternatives[0].device_class_name for each in requests}
    for given in (each for each in allocation.devices.results if not each.admin_access):
        names = inventory.names_of(classes.get(given.request, ""))
        if not (found := inventory.find(given)):
            cost.in_quota.update(names)
            continue
        taken = thousandths(given.consumed_capacity)
        if not taken:  # It was allocated whole, perhaps before its driver began to share it.
            taken = FrozenMap({name: each.total for name, each in found.device.capacity.items()})
        part = found.device.part_taken(taken)
        cost.in_quota.update(_each(names | found.kind.charged_as, part or 1))
        if found.node:
            cost.node = found.node
            cost.on_node.update(_each(found.kind.counted_as, part))
            cost.allocations.append(Allocation(found.device.name, taken))
    return cost


def in_place_of_extended_resources(allocated: Cost, shape: Shape) -> Shape:
    """Returns the shape with the devices that kube-scheduler has allocated for its extended resources."""
    served = {name for name in shape.request if name in allocated.in_quota or name.startswith(IMPLICIT_RESOURCE)}
    return allocated.added_to(_without(served, shape))


def _without(resources: Container[str], shape: Shape) -> Shape:
    return replace(shape, request=FrozenMap({name: n for name, n in shape.request.items() if name not in resources}))


def with_extended_resources(inventory: Inventory, shape: Shape) -> Shape:
    """Returns the shape with device requests for the extended resources that a DeviceClass serves."""
    served = {
        name: int(n)
        for name, n in shape.request.items()
        if name in inventory.serving or name.startswith(IMPLICIT_RESOURCE)
    }
    if not served or shape.devices:  # With device requests, it has been through here already.
        return shape
    shape = _without(served, shape)
    for name, count in served.items():
        device_class = inventory.serving.get(name) or name.removeprefix(IMPLICIT_RESOURCE)
        request = dra.Request(device_class_name=device_class, count=count)
        cost = of_request(inventory, request, "", set())
        if name in inventory.serving:
            # A device plugin may serve it instead, so only its own name is sure to count on the node.
            option = _Option(inventory, request, name)
            own = Counter({name: option.choice.count})
            if not (option.parts and option.can_be_served):
                cost = Cost(own, own)
            elif not option.is_planned:
                cost = Cost(in_quota=cost.in_quota | own)
            else:
                cost = Cost(own, cost.in_quota | own, [DeviceRequest((option.choice,), option.is_counted(), True)])
        shape = cost.added_to(shape)
    return shape


class _Option:
    """One alternative of a request, with the kinds of device that could serve it."""

    def __init__(self, inventory: Inventory, wanted: dra.Wanted, selection: str) -> None:
        count = ALL if wanted.allocation_mode == "All" else min(max(wanted.count, 1), _MOST_COUNTED)
        self.choice = Choice(selection, count, thousandths(wanted.capacity.requests))
        self.parts: dict[Kind, Amount] = {}  # How much of one device it would take.
        for kind in inventory.kinds:
            if (taken := kind.device.taken_by(self.choice)) is not None:
                self.parts[kind] = kind.device.part_taken(taken)
        self._inventory, self._class = inventory, wanted.device_class_name
        self._most_on_a_node = inventory.most_on_a_node(self.parts)
        self.is_planned = all(kind.is_local for kind in self.parts) and not inventory.is_undecided(self._class)
        self.can_be_served = self._most_on_a_node >= max(count, 1) or not self.is_planned

    def least(self) -> Counter[str]:
        count = self.choice.count or 1
        if not self.parts:
            return _each({DEVICE_CLASS + self._class}, count)
        return reduce(and_, (_each(kind.counted_as, count * part) for kind, part in self.parts.items()))

    def most(self) -> Counter[str]:
        count = self.choice.count or max(self._most_on_a_node, 1)
        if not self.parts:
            return _each(self._inventory.names_of(self._class), count)
        # A share that takes no capacity costs a whole device, or no limit would apply to it.
        return reduce(or_, (_each(kind.charged_as, count * (part or 1)) for kind, part in self.parts.items()))

    def is_counted(self) -> bool:
        """Whether it takes whole devices, and any device of its class will do as well as any other."""
        of_class = {kind for kind in self._inventory.kinds if DEVICE_CLASS + self._class in kind.counted_as}
        are_whole = not any(kind.device.is_shared or kind.is_partition for kind in of_class)
        are_alike = len({kind.counted_as for kind in of_class}) <= 1
        return self.choice.count != ALL and self.parts.keys() == of_class and are_whole and are_alike


def _each(names: frozenset[str] | set[str], amount: Amount) -> Counter[str]:
    return Counter(dict.fromkeys(names, amount))
