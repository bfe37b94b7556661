"""Gives today's functions and classes the parameters that they had in 0.1.0."""

import functools
import inspect
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from muster.compat import shims

# What a parameter of each type was called.
_WAS_CALLED = {"State": "cluster", "Core": "cluster", "Backlog": "line", "Outbox": "backlog", "WriteOrder": "lanes"}


def fill(module: ModuleType, new: str, more: str) -> None:
    found = vars(import_module(f"muster.{new}")) | {name: getattr(shims, name) for name in more.split()}
    for name, value in found.items():
        if not name.startswith("__"):
            is_ours = callable(value) and getattr(value, "__module__", "").startswith("muster.")
            setattr(module, name, _as_before(value) if is_ours else value)


@functools.cache
def _as_before(value: Any) -> Any:
    if inspect.isfunction(value):
        return _with_old_parameters(value)
    if inspect.isclass(value) and inspect.isfunction(init := value.__init__):
        adapted = _with_old_parameters(init)
        return value if adapted is init else type(value.__name__, (value,), {"__init__": adapted})
    return value


def _with_old_parameters(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where it took the whole `Cluster` and looked at a whole gang, it takes a `State` and the parts to look at."""
    new = inspect.signature(function)
    names = {name: _WAS_CALLED.get(getattr(p.annotation, "__name__", ""), name) for name, p in new.parameters.items()}
    old = new.replace(parameters=[p.replace(name=names[n]) for n, p in new.parameters.items() if n != "touched"])
    if old == new:
        return function

    @functools.wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        given = old.bind(*args, **kwargs).arguments
        arguments = {name: given[was] for name, was in names.items() if was in given}
        if "state" in arguments:
            arguments["state"] = arguments["state"]._state
        if "touched" in names:
            gang = arguments["gang"]
            arguments["touched"] = ["", *gang.members.all, *gang.seats.all, *gang.placeholders.seen]
        return function(**arguments)

    adapted.__signature__ = old  # type: ignore[attr-defined]
    return adapted
