"""Devices that a workload file's nodes share between pods, as a DRA driver with consumable capacity does."""

from collections.abc import Collection
from dataclasses import replace

from muster.core.values.constraints import Node, Shape
from muster.core.values.devices import Capacity, Choice, Device, DeviceRequest
from muster.core.values.resources import FrozenMap, parse_quota

_WHOLE = 2**24  # A device's capacity, so that every share of it is a whole number.
_MOST_DEVICES = 128


def with_shared_devices(node: Node, resources: Collection[str]) -> Node:
    capacity, devices = FrozenMap(size=Capacity(_WHOLE)), list[Device]()
    for name in dict.fromkeys(resources):
        if "/" not in name or not 0 < (count := int(node.allocatable.get(name, 0))) <= _MOST_DEVICES:
            raise ValueError(
                f"`shared` names {name[:80]!r}, and needs a device of which the node has 1 to {_MOST_DEVICES}"
            )
        devices += (Device(f"{name}/{number}", (name,), capacity, is_shared=True) for number in range(count))
    return replace(node, devices=tuple(devices))


def with_shares(shape: Shape, written: dict[str, str], shared: Collection[str]) -> Shape:
    """Returns the shape with device requests for the resources that some nodes share."""
    request, devices = dict(shape.request), []
    for name in (name for name in shape.request if name in shared):
        amount = request[name] = parse_quota(name, written[name])
        if isinstance(amount, int):
            devices.append(DeviceRequest((Choice(name, amount),), is_extended=True))
        elif amount < 1:
            devices.append(DeviceRequest((Choice(name, 1, FrozenMap(size=int(amount * _WHOLE))),)))
        else:
            raise ValueError(f"{written[name][:40]} {name} is neither whole devices nor a share of one")
    return replace(shape, request=FrozenMap(request), devices=tuple(devices)) if devices else shape
