"""Describes the public names of the `muster` package, and compares a module with such a description.

As a script it prints the description of whichever muster it imports. An entry is `constant`, `property`, or one of
`function`, `class` and `method` with its parameters, written as in Python, with `=` for any default.
"""

import ast
import enum
import functools
import importlib
import inspect
import json
import pkgutil
from inspect import Parameter

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_PROPERTIES = (property, functools.cached_property)


def describe():
    package = importlib.import_module("muster")
    found = (each.name for each in pkgutil.walk_packages(package.__path__, "muster."))
    names = sorted({"muster", *found} - {"muster.__main__"})
    return {name: dict(_entries(importlib.import_module(name))) for name in names}


def _entries(module):
    for name, is_definition in _defined(ast.parse(inspect.getsource(module))):
        if name.startswith("_"):
            continue
        value = getattr(module, name)
        if not is_definition:
            yield name, "constant"
        elif inspect.isclass(value):
            yield name, "class" + _written(_parameters(value))
            yield from ((f"{name}.{member}", entry) for member, entry in _members(value))
        else:
            yield name, "function" + _written(_parameters(value))


def _defined(node):
    """The names that a module binds itself, and whether by `def` or `class`. Imports and loop variables are not."""
    for each in ast.iter_child_nodes(node):
        if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield each.name, True
        elif isinstance(each, ast.Assign | ast.AnnAssign):
            targets = each.targets if isinstance(each, ast.Assign) else [each.target]
            names = (part for target in targets for part in ast.walk(target) if isinstance(part, ast.Name))
            yield from ((name.id, False) for name in names if isinstance(name.ctx, ast.Store))
        elif isinstance(each, ast.If | ast.Try):
            yield from _defined(each)


def _members(owner):
    if issubclass(owner, enum.Enum):
        yield from ((name, "constant") for name in owner.__members__)
    own = (base for base in reversed(owner.__mro__) if base.__module__.startswith("muster"))
    for name, value in {name: value for base in own for name, value in vars(base).items()}.items():
        if name.startswith("_"):
            continue
        if isinstance(value, _PROPERTIES):
            yield name, "property"
        elif inspect.isroutine(value):
            yield name, "method" + _written(_method_parameters(owner, name))


def _parameters(value):
    """None where they are Python's and not muster's, and so differ between its versions."""
    if isinstance(value, enum.EnumType):
        return None
    try:
        return list(inspect.signature(value).parameters.values())
    except ValueError:
        return None


def _method_parameters(owner, name):
    found = _parameters(getattr(owner, name))
    takes_self = not isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)
    return found and found[takes_self:]


def _written(parameters):
    if parameters is None:
        return ""
    bare = [Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else ...) for p in parameters]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def _parsed(written):
    found, kind = [], Parameter.POSITIONAL_OR_KEYWORD
    for word in filter(None, written.strip("()").split(", ")):
        name = word.strip("*=")
        if word == "/":
            found = [each.replace(kind=Parameter.POSITIONAL_ONLY) for each in found]
        elif word.startswith("**"):
            found.append(Parameter(name, Parameter.VAR_KEYWORD))
        elif word.startswith("*"):
            found += [Parameter(name, Parameter.VAR_POSITIONAL)] if name else []
            kind = Parameter.KEYWORD_ONLY
        else:
            found.append(Parameter(name, kind, default=... if word.endswith("=") else Parameter.empty))
    return found


def differences(module, entries):
    """Each way in which the module has broken with its description."""
    for name, entry in entries.items():
        kind, bracket, rest = entry.partition("(")
        outer, _, member = name.rpartition(".")
        owner = getattr(module, outer, None) if outer else module
        if owner is None:  # The class has an entry of its own.
            continue
        if not hasattr(owner, member):
            if not (kind == "property" and member in getattr(owner, "__dataclass_fields__", ())):
                yield f"{name} is gone"
            continue
        value = getattr(owner, member)
        is_kind = {"class": inspect.isclass(value), "property": not callable(value), "constant": True}
        if not is_kind.get(kind, callable(value)):
            yield f"{name} is no longer a {kind}"
        elif bracket:
            now = _method_parameters(owner, member) if outer else _parameters(value)
            if now is None or not _takes_the_same(_parsed(rest), now):
                yield f"{name} took ({rest}, and takes {_written(now) or 'unknown parameters'}"


def _takes_the_same(old, new):
    """A positional parameter cannot follow a keyword-only one, so each sort may grow at its own end."""
    has_rest = any(each.kind is Parameter.VAR_POSITIONAL for each in old)
    for kinds in (_POSITIONAL, [Parameter.VAR_POSITIONAL], [Parameter.KEYWORD_ONLY], [Parameter.VAR_KEYWORD]):
        before, now = ([each for each in side if each.kind in kinds] for side in (old, new))
        kept, added = now[: len(before)], now[len(before) :]
        if [(each.name, each.kind) for each in before] != [(each.name, each.kind) for each in kept]:
            return False
        if any(_is_optional(a) and not _is_optional(b) for a, b in zip(before, kept, strict=True)):
            return False
        if not all(map(_is_optional, added)) or (added and has_rest and kinds is _POSITIONAL):
            return False
    return True


def _is_optional(parameter):
    return parameter.default is not parameter.empty or parameter.kind in _VARIADIC


if __name__ == "__main__":
    print(json.dumps(describe(), indent=1))
