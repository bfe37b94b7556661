"""Foretells which DRA devices kube-scheduler will give to pods on one node.

muster chooses the node, but kube-scheduler chooses the devices: for each request, the first in the node's list that
has room. So this looks for the same devices, and not for the best ones.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

from muster.core.values.constraints import Node
from muster.core.values.devices import ALL, Allocation, Choice, Device, DeviceRequest

Requests = tuple[DeviceRequest, ...]  # Those of one pod.
_MOST_STEPS = 5000  # For one pod. A pod whose search takes longer counts as not fitting.
_MOST_DEVICES = 32  # Kubernetes gives no claim more.
_KINDS_IN_EVERY_ORDER = 3


class Allocator:
    def __init__(self, node: Node, allocated: Iterable[Allocation]) -> None:
        self._node, self._steps = node, 0
        self._users: Counter[str] = Counter()  # By device.
        self._capacity_used: Counter[tuple[str, str]] = Counter()  # By device and capacity.
        self._counters_used: Counter[str] = Counter()
        by_name = {device.name: device for device in node.devices}
        for each in allocated:
            if each.device in by_name:
                self._use(by_name[each.device], each, 1)

    @property
    def devices_in_use(self) -> int:
        return len(+self._users)

    def allocate(self, requests: Requests) -> list[Allocation] | None:
        """Takes the devices for one pod and returns them. Returns None, and takes nothing, if it does not fit."""
        self._steps = 0
        return next(self._serve([each for each in requests if not self._is_left_to_a_plugin(each)]), None)

    def _is_left_to_a_plugin(self, request: DeviceRequest) -> bool:
        name = request.choices[0].selection
        return request.is_extended and not any(name in device.selections for device in self._node.devices)

    def _serve(self, requests: Sequence[DeviceRequest]) -> Iterator[list[Allocation]]:
        """Yields each way to serve the requests. Its devices stay taken until the next way is asked for."""
        if not requests:
            yield []
            return
        for choice in requests[0].choices:
            usable = [
                (device, Allocation(device.name, taken))
                for device in self._node.devices
                if (taken := device.taken_by(choice)) is not None
            ]
            if 0 < (count := _count(choice, len(usable))) <= _MOST_DEVICES:
                for first in self._pick(usable, count):
                    for rest in self._serve(requests[1:]):
                        yield first + rest

    def _pick(self, usable: list[tuple[Device, Allocation]], count: int) -> Iterator[list[Allocation]]:
        if not count:
            yield []
            return
        self._steps += 1
        free = [each for each in usable if self._has_room(*each)]
        for index, (device, allocation) in enumerate(free):
            if len(free) - index < count or self._steps > _MOST_STEPS:
                return
            self._use(device, allocation, 1)
            for rest in self._pick(free[index + 1 :], count - 1):
                yield [allocation, *rest]
            self._use(device, allocation, -1)

    def _has_room(self, device: Device, allocation: Allocation) -> bool:
        if not self._users[device.name]:
            limits = self._node.device_counters
            return all(self._counters_used[name] + n <= limits.get(name, 0) for name, n in device.counters.items())
        return device.is_shared and all(
            self._capacity_used[device.name, name] + amount <= device.capacity[name].total
            for name, amount in allocation.capacity.items()
        )

    def _use(self, device: Device, allocation: Allocation, sign: int) -> None:
        was_used = bool(self._users[device.name])
        self._users[device.name] += sign
        if was_used != bool(self._users[device.name]):
            for name, amount in device.counters.items():
                self._counters_used[name] += sign * amount
        for name, amount in allocation.capacity.items():
            self._capacity_used[device.name, name] += sign * amount


def _count(choice: Choice, usable: int) -> int:
    return usable if choice.count == ALL else choice.count


def devices_needed(node: Node, allocated: Sequence[Allocation], coming: Iterable[Requests]) -> int | None:
    """Returns how many of the node's devices are in use once the coming pods have theirs, or None if one may get none.

    kube-scheduler takes the pods in an order of its own, so unlike pods have to fit whichever kind goes first.
    """
    counts, most = Counter(coming), 0
    kinds = sorted(counts, key=repr) if len(counts) > _KINDS_IN_EVERY_ORDER else list(counts)
    for order in (kinds, kinds[::-1]) if len(kinds) > _KINDS_IN_EVERY_ORDER else permutations(kinds):
        allocator = Allocator(node, allocated)
        if any(allocator.allocate(kind) is None for kind in order for _ in range(counts[kind])):
            return None
        most = max(most, allocator.devices_in_use)
    return most
