"""A pod's growth in place is charged from the moment that it is allowed."""

import msgspec
import pytest

from muster.kube import objects as k8s
from muster.kube.shapes import as_counted, request_of
from tests.unit.builders import amounts, queue, shape, tree
from tests.unit.world import World


@pytest.fixture
def world():
    world = World([8], tree(queue("q", max=4)))
    world.add("a")
    world.add("b")
    world.run().check_quota = False
    return world


def grow(world, uid, cpu, **options):
    return world.core.ask_to_grow(uid, amounts(cpu), world.now, **options)


def test_the_first_of_two_growths_gets_the_quota_and_a_repeat_of_it_costs_nothing(world):
    assert grow(world, "b", 3, is_dry_run=True) is None
    assert grow(world, "a", 3) is None and grow(world, "a", 3) is None
    assert grow(world, "b", 2).limit == 4000


def test_quota_comes_back_if_the_resize_is_never_stored(world):
    grow(world, "a", 3)
    world.add("late")
    world.decide()
    assert world.gated() == ["late"]
    assert "late" in world.run(40).running()


def test_a_growth_counts_once_when_the_pod_shows_it_and_not_at_all_after_a_shrink(world):
    grow(world, "a", 2)
    world.edit("a", shape=shape(2))
    world.add("c")
    assert len(world.run().running()) == 3
    world.edit("a", shape=shape(1))
    world.add("d")
    assert len(world.run().running()) == 4


@pytest.mark.parametrize(("asked", "applied", "counted"), [(1, 4, 4), (4, 1, 4), (2, 2, 2)])
def test_a_pod_level_resize_counts_the_larger_of_asked_and_applied(asked, applied, counted):
    spec = {"containers": [{"name": "main"}], "resources": {"requests": {"cpu": str(asked)}}}
    status = {"resources": {"requests": {"cpu": str(applied), "memory": "1Gi"}}}
    pod = msgspec.convert({"metadata": {}, "spec": spec, "status": status}, k8s.Pod)
    assert request_of(as_counted(pod)) == {"cpu": counted * 1000, "pods": 1}
