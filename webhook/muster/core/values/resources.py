"""Amounts of resources: millicores for CPU, else whole units.

Sums have to be undone exactly, so amounts are integers. The exception is a share of a device. It is a multiple of
2**-24, which floats add and subtract without error.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeVar, get_args

import msgspec

V = TypeVar("V")


class FrozenMap(dict[str, V]):
    """A mapping that is never changed after it is built, and so can be part of a key."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash


def decode_frozen(kind: Any, value: object) -> FrozenMap[Any]:
    """msgspec's `dec_hook` for a `FrozenMap`."""
    values: Any = get_args(kind)[0]
    try:
        return FrozenMap(msgspec.convert(value, dict[str, values]))
    except msgspec.ValidationError as error:  # msgspec adds the path only to Python's own errors.
        raise ValueError(str(error).partition(" - at ")[0]) from None


Amount = int | float
Resources = FrozenMap[Amount]
Amounts = Mapping[str, Amount]
Tally = defaultdict[str, Amount]

NOTHING: Resources = FrozenMap()
DEVICE_CLASS = "deviceclass/"
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"  # Kubernetes' own name for the devices of a class.
LARGEST = 2**63 - 1
_PARTS_OF_A_DEVICE = 2**24
_BEYOND_ANY_SUM = 10**30  # The API server takes quantities of any size.

_BINARY = {"Ei": 2**60, "Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BYTE_UNITS = sorted([*_BINARY.items(), *((s, 10 ** _DECIMAL[s]) for s in "MGTPE")], key=lambda unit: -unit[1])
_QUANTITY = re.compile(
    r"\+?(\d{1,400}(?:\.\d{0,400})?|\.\d{1,400}) *(?:[eE]([+-]?\d{1,10})|([KMGTPE]i|[numkMGTPE]?))", re.ASCII
)


def parse_amount(resource: str, quantity: str) -> int:
    """Reads a Kubernetes quantity, rounding up as kube-scheduler does."""
    return min(math.ceil(_exactly(quantity) * (1000 if unflavored(resource) == "cpu" else 1)), _BEYOND_ANY_SUM)


def parse_quota(resource: str, quantity: str) -> Amount:
    """Reads a limit, or an amount that counts against one. Unlike a pod's request, it can be part of a device."""
    if "/" in resource and (exact := _exactly(quantity)) < _PARTS_OF_A_DEVICE:
        return share(exact.numerator, exact.denominator)
    return parse_amount(resource, quantity)


def share(part: int, whole: int) -> Amount:
    """Returns the fraction of a device. It is rounded down, so that three thirds fit in one, but never to nothing."""
    if part % whole == 0:
        return part // whole
    return max(part * _PARTS_OF_A_DEVICE // whole, 1) / _PARTS_OF_A_DEVICE


def _exactly(quantity: str) -> Fraction:
    match = _QUANTITY.fullmatch(quantity.strip())
    if not match:
        raise ValueError(f"{quantity[:40]!r} is not a quantity such as 2, 1.5, 500m or 4Gi")
    number, exponent, suffix = match.groups()
    power = max(-500, min(int(exponent) if exponent else _DECIMAL.get(suffix, 0), 500))
    scale = _BINARY.get(suffix) or Fraction(10) ** power
    return Fraction(number) * scale


def show_amount(resource: str, amount: Amount) -> str:
    """Returns the amount as a quantity, in the largest unit that fits. Only a share of a device is rounded."""
    if isinstance(amount, float):
        return f"{amount:.4f}".rstrip("0").rstrip(".")
    if unflavored(resource) == "cpu":
        if amount % 1000 == 0:
            return str(amount // 1000)
        return f"{amount}m" if amount < 1000 else f"{amount // 1000}.{amount % 1000:03}".rstrip("0")
    if amount and is_in_bytes(resource):
        for suffix, size in _BYTE_UNITS:
            if amount % size == 0:
                return f"{amount // size}{suffix}"
    return str(amount)


def show_roughly(resource: str, amount: Amount) -> str:
    """Returns the amount rounded for display. A sum of decimal and binary amounts has no short exact form."""
    exact = show_amount(resource, amount)
    if not is_in_bytes(resource) or len(exact.rstrip("KMGTPEi")) <= 4:
        return exact
    suffix, size = next(((suffix, size) for suffix, size in _BINARY.items() if amount >= size), ("", 1))
    return f"{amount / size:.1f}{suffix}"


def is_in_bytes(resource: str) -> bool:
    return unflavored(resource) in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def unit_size(resource: str) -> int:
    """Returns how many stored units make the unit that hours are counted in: millicores a core, and bytes a GiB."""
    if unflavored(resource) == "cpu":
        return 1000
    return 2**30 if is_in_bytes(resource) else 1


@lru_cache(maxsize=4096)
def on_flavor(amounts: Resources, flavor: str) -> Resources:
    """Returns the amounts with each resource also under its name on the flavor, such as nvidia.com/gpu@h100."""
    return FrozenMap(amounts | {f"{name}@{flavor}": amount for name, amount in amounts.items()}) if flavor else amounts


def unflavored(name: str) -> str:
    return name.partition("@")[0]


def quantities(amounts: Amounts) -> dict[str, str]:
    return {name: show_amount(name, amount) for name, amount in sorted(amounts.items())}


def show(amounts: Amounts) -> str:
    """Returns the amounts as text for a message. The `pods` resource is left out, unless it is all there is."""
    wanted = {name: amount for name, amount in amounts.items() if name != "pods"} or amounts
    named = (f"{quantity} {name}" for name, quantity in quantities(wanted).items())
    return ", ".join("1 pod" if each == "1 pods" else each for each in named)


def tally() -> Tally:
    return defaultdict(int)


def add(into: Tally, amounts: Amounts, times: int = 1) -> None:
    for name, amount in amounts.items():
        into[name] += amount * times


def total(parts: Iterable[Amounts]) -> Resources:
    result = tally()
    for part in parts:
        add(result, part)
    return FrozenMap(result)


def covers(room: Amounts, request: Amounts) -> bool:
    return all(room.get(name, 0) >= amount for name, amount in request.items())
