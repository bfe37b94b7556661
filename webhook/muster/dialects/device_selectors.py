"""Evaluates DRA's CEL selectors. A quantity is represented as a double, and a version as a list."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

import msgspec

from muster.core.values.resources import parse_amount
from muster.kube.dra import Device

_TEXTS = re.compile(r"""["']([\w.-]+)["']""")


class Undecided(ValueError):
    """The expression fails, or uses a function that only Kubernetes has, or the CEL library is not installed."""


def selects(expression: str, driver: str, device: Device) -> bool:
    """Whether the expression selects the device."""
    # Only the attributes that it mentions are passed, so that devices which differ in their UUID share one answer.
    mentioned = [
        {name: value for name, value in fields.items() if name.rpartition("/")[2] in expression}
        for fields in (device.attributes, device.capacity)
    ]
    return _evaluate(expression, driver, msgspec.json.encode([*mentioned, device.allow_multiple_allocations]))


@lru_cache(maxsize=4096)
def _evaluate(expression: str, driver: str, described: bytes) -> bool:
    attributes, capacity, is_shared = msgspec.json.decode(described)
    device = {"driver": driver, "allowMultipleAllocations": is_shared}
    try:
        for key, fields, read in (("attributes", attributes, _attribute), ("capacity", capacity, _capacity)):
            device[key] = {domain: {} for domain in _TEXTS.findall(expression)}  # An unknown domain is empty.
            for name, value in fields.items():
                domain, _, field = name.rpartition("/")
                device[key].setdefault(domain or driver, {})[field] = read(value)
        result = _compiled(expression).eval(data={"device": device}).plain_value()
    except (RuntimeError, ValueError, KeyError, ImportError) as error:
        raise Undecided(str(error)) from None
    if not isinstance(result, bool):
        raise Undecided(str(result))
    return result


def _attribute(value: dict[str, Any]) -> object:
    return _version(value["version"]) if "version" in value else next(iter(value.values()), None)


def _capacity(value: dict[str, Any]) -> float:
    return _quantity(str(value["value"]))


def _quantity(text: str) -> float:
    return parse_amount("cpu", text) / 1000


def _version(text: str) -> list[int]:
    """Returns a list that sorts as the version does, with a pre-release before its release."""
    release, dash, _ = text.partition("+")[0].partition("-")
    return [*map(int, release.split(".")), -len(dash)]


@lru_cache(maxsize=256)
def _compiled(expression: str) -> Any:
    return _environment().compile(expression)


@cache
def _environment() -> Any:
    # The library is large, and a cluster without DRA never needs it.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    kind = cel.Type
    number, version = kind.DOUBLE, kind.List(kind.INT)

    def declared(name: str, work: Callable[..., object], result: Any, *takes: list[Any], member: bool = True) -> Any:
        overloads = [
            cel.Overload(f"{name}{n}", result, each, is_member=member, impl=work) for n, each in enumerate(takes)
        ]
        return cel.FunctionDecl(name, overloads)

    pairs = [number, number], [version, version]
    functions = [
        declared("quantity", _quantity, number, [kind.STRING], member=False),
        declared("semver", _version, version, [kind.STRING], member=False),
        declared("compareTo", lambda a, b: (a > b) - (a < b), kind.INT, *pairs),
        declared("isGreaterThan", lambda a, b: a > b, kind.BOOL, *pairs),
        declared("isLessThan", lambda a, b: a < b, kind.BOOL, *pairs),
        declared("asInteger", int, kind.INT, [number]),
        declared("asApproximateFloat", float, number, [number]),
        *(declared(name, itemgetter(n), kind.INT, [version]) for n, name in enumerate(("major", "minor", "patch"))),
    ]
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables={"device": kind.DYN}, functions=functions, extensions=extensions)
