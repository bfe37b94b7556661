from unittest import mock

import pytest
from hypothesis.internal.constants_ast import Constants


@pytest.fixture(autouse=True, scope="session")
def a_seed_gives_the_same_run():
    """Hypothesis also draws the literals of all imported code, so a run would depend on which tests came before."""
    with mock.patch("hypothesis.internal.conjecture.providers._get_local_constants", Constants):
        yield
