"""DRA devices as the plan sees them. Selectors and taints are already worked out, and capacities are in thousandths."""

from dataclasses import dataclass

from muster.core.values.resources import Amount, FrozenMap, share

NO_CAPACITY: FrozenMap[int] = FrozenMap()
ALL = 0  # The count of a request for every device of a node that it selects.


@dataclass(frozen=True, slots=True)
class Capacity:
    """One capacity of a device, such as its memory, with the driver's policy for shares of it."""

    total: int
    default: int | None = None  # What a request takes that does not name this capacity. None stands for all of it.
    least: int = 0
    step: int = 0
    most: int | None = None
    sizes: tuple[int, ...] = ()  # The only amounts that are allowed, smallest first.

    def taken_by(self, asked: int | None) -> int | None:
        """Returns the amount rounded up as the policy says, or None if the device cannot give that much."""
        if asked is None:
            return self.total if self.default is None else self.default
        amount = max(asked, self.least)
        if self.step:
            amount += (self.least - amount) % self.step
        if amount > (self.total if self.most is None else self.most):
            return None
        if self.sizes:
            return next((size for size in self.sizes if size >= amount), None)
        return amount


@dataclass(frozen=True, slots=True)
class Choice:
    """So many devices of one selection, each with at least this capacity."""

    selection: str
    count: int = 1
    capacity: FrozenMap[int] = NO_CAPACITY


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    choices: tuple[Choice, ...]  # The first that a node can serve is taken.
    is_counted: bool = False  # The amounts in the pod's request are enough to tell where it fits.
    is_extended: bool = False  # It is for an extended resource, which some nodes may serve with a device plugin.


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    selections: tuple[str, ...]  # Those that may take it.
    capacity: FrozenMap[Capacity] = FrozenMap()  # noqa: RUF009
    is_shared: bool = False
    counters: FrozenMap[int] = NO_CAPACITY  # For a partition: what it takes of the node's `device_counters`.

    def taken_by(self, choice: Choice) -> FrozenMap[int] | None:
        """Returns the capacity that the choice would take, or None if this device cannot serve it even when idle."""
        if choice.selection not in self.selections or not choice.capacity.keys() <= self.capacity.keys():
            return None
        taken = {}
        for name, capacity in self.capacity.items():
            if (amount := capacity.taken_by(choice.capacity.get(name))) is None:
                return None
            taken[name] = amount
        return FrozenMap(taken)

    def part_taken(self, taken: FrozenMap[int]) -> Amount:
        """Returns the largest fraction of any capacity. It is 0 for a share that leaves the device as it was."""
        if not self.is_shared:
            return 1
        return max((share(taken.get(name, 0), c.total) for name, c in self.capacity.items() if c.total), default=0)


@dataclass(frozen=True, slots=True)
class Allocation:
    """A device that a pod has, with the capacity that it takes if the device is shared."""

    device: str
    capacity: FrozenMap[int] = NO_CAPACITY
