"""What keeps a takeover, and a queue for each job, from costing a pass over everything."""

import itertools
import random

import pytest

from muster.core import intake, loop
from muster.core.gangs import life
from muster.core.incremental import kept_order
from muster.core.policy.fair_order import FairOrder
from muster.core.values.actions import HandOver
from muster.core.values.indexes import EMPTY
from muster.core.values.model import Namespace, NamespaceQuota
from muster.simulator import world as model
from tests.unit.builders import amounts
from tests.unit.world import World


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(given), original(*given))[1])
    return calls


def test_a_new_leader_admits_work_before_it_has_looked_at_all_that_runs_and_still_keeps_their_limits(monkeypatch):
    world = World([31])
    world.add_many("lone", 20, limit=100)
    for number in range(5):
        world.add_gang(f"g{number}", 2, limit=100)
    world.run().add("new")
    monkeypatch.setattr(loop, "_STEADY_GANGS_AT_ONCE", 1)
    steps, ticks = calls_of(monkeypatch, life, "step"), itertools.count()
    model.World.restart(world)
    world.watches.clear()
    decision = world.core.decide(world.now, lambda: next(ticks) / 500)
    assert [pod.name for each in decision.actions if isinstance(each, HandOver) for pod in each.pods] == ["new"]
    assert len({gang for _, gang in steps}) < 10 and world.core.next_timer() == world.now
    assert world.restart().run(101).running() == ["new"] and not EMPTY


def order_of_starts(seed):
    world, rng, starts = World([3, 3], seed=seed), random.Random(seed), []
    for number in range(40):
        world.add(f"p{number}", rng.randint(1, 2), queue=f"q{rng.randrange(16)}", priority=rng.randrange(2))
    while running := sorted(world.run(60).running()):
        starts.append(running)
        world.finish(running[0])
    return starts


@pytest.mark.parametrize("seed", range(2))
def test_many_sibling_queues_go_in_the_same_order_whether_or_not_their_ranking_is_kept(seed, monkeypatch):
    kept = order_of_starts(seed)
    monkeypatch.setattr(kept_order, "_RANKING_KEPT_ABOVE", 1000)
    assert len(kept) == 40 and order_of_starts(seed) == kept


def test_a_turn_among_many_queues_does_not_rank_them_all_again(monkeypatch):
    world = World([1])
    for number in range(80):
        world.add(f"p{number}", queue=f"q{number}")
    rankings = calls_of(monkeypatch, FairOrder, "_place_among_siblings")
    assert len(world.restart().run().running()) == 1 and len(rankings) < 6 * 80


def test_the_quota_of_a_namespace_without_work_needs_no_recount_and_binds_its_later_work(monkeypatch):
    world, recounts = World([4]), calls_of(monkeypatch, intake, "set_tree")
    world.run()
    recounts.clear()
    world.set_namespace("ns", Namespace(quota=NamespaceQuota(amounts(2))))
    world.run().add_many("p", 4)
    assert len(world.run().running()) == 2 and not recounts
    world.set_namespace("ns", Namespace(quota=NamespaceQuota(amounts(3))))
    assert len(world.run().running()) == 3
