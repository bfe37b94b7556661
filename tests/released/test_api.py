"""Every public name of the release still imports, and takes the same arguments."""

import importlib
from types import SimpleNamespace

import pytest

from tests.released import api, goldens

MODULES = goldens.load("api")


@pytest.mark.parametrize("module", MODULES)
def test_a_module_keeps_its_names_and_their_parameters(module):
    if found := list(api.differences(importlib.import_module(module), MODULES[module])):
        pytest.fail("\n  ".join([f"{module} differs from the release:", *found]), pytrace=False)


@pytest.mark.parametrize(
    ("released", "current", "is_kept"),
    [
        ("(a, b=)", lambda a, b=1, c=2, *, d=3, **rest: 0, True),
        ("(a, *, k)", lambda a=1, b=2, *, k=3: 0, True),
        ("(a, /, *rest, k=, **more)", lambda a, /, *rest, k=1, j=2, **more: 0, True),
        ("(a, b)", lambda a, c: 0, False),
        ("(a, b)", lambda b, a: 0, False),
        ("(a, b)", lambda a, *, b: 0, False),
        ("(a, b=)", lambda a: 0, False),
        ("(a, b=)", lambda a, b: 0, False),
        ("(a, b=)", lambda a, c=1, b=2: 0, False),
        ("(a)", lambda a, b: 0, False),
        ("(a)", lambda a, *, b: 0, False),
        ("(a)", lambda a, /: 0, False),
        ("(a, *rest)", lambda a, b=1, *rest: 0, False),
    ],
)
def test_only_optional_parameters_after_the_old_ones_pass(released, current, is_kept):
    found = list(api.differences(SimpleNamespace(f=current), {"f": f"function{released}"}))
    assert (not found) == is_kept
