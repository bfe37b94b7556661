"""What saves writes, turns and memory must change no outcome."""

import random
from dataclasses import replace

import pytest

from muster.core import loop
from muster.core.gangs.prediction import STAGE_PATIENCE
from muster.core.incremental import screening
from muster.core.room import packer
from muster.core.values.actions import pod_of
from muster.core.values.constraints import HostPort
from muster.core.values.queues import ROOT, Properties
from tests.unit.builders import node, queue, roles, shape, tree
from tests.unit.world import World


def pods_made(world):
    return len(set(map(pod_of, world.made)))


@pytest.mark.parametrize(
    ("fields", "placeholders"),
    [
        ({}, 2),
        ({"spec": roles(("members", 6, 1)), "pods": 4}, 3),
        ({"shape": shape(1, ports=(HostPort(80, "TCP", ""),))}, 6),
    ],
    ids=["all exist", "two are to come", "they mind their neighbours"],
)
def test_like_members_that_exist_share_a_placeholder_on_each_node(fields, placeholders):
    world = World([4] * 6)
    world.add_gang("g", 6, **fields)
    assert not world.run().gated() and (len(world.made), pods_made(world)) == (6, placeholders)


@pytest.mark.parametrize("seed", range(10))
def test_when_one_member_goes_before_the_hand_over_the_seats_that_it_shared_are_held_again(seed):
    world = World([4], seed=seed)
    world.add_gang("g", 4, spec=roles(("members", 4, 1)))
    while not world.placeholders:
        world.tick()
    world.delete(world.gated()[0])
    (world.restart() if seed % 2 else world).run()
    assert len(world.running()) == 3 and [each.bound for each in world.placeholders.values()] == [True]
    world.assert_ledger_matches()


def job_with_some_pods(seed, count):
    world = World([4, 4], seed=seed)
    world.add_job("j", 6)
    for number in range(count):
        world.run().join("j", f"j-{number}", controller="j")
    return world.run().restart() if seed % 2 else world


def bound_seats(world):
    return sum(each.bound for each in world.placeholders.values())


@pytest.mark.parametrize("seed", range(4))
def test_a_jobs_pods_share_placeholders_and_start_when_the_last_one_exists(seed):
    world = job_with_some_pods(seed, 5)
    assert (world.run().running(), bound_seats(world)) == ([], 6)
    world.play_job("j")
    assert (len(world.run().running()), pods_made(world)) == (6, 2)
    world.assert_clean()


@pytest.mark.parametrize("seed", range(4))
def test_a_job_that_stops_making_pods_starts_those_that_it_has_and_keeps_the_other_seats(seed):
    world = job_with_some_pods(seed, 3)
    assert (len(world.run(STAGE_PATIENCE + 1).running()), bound_seats(world)) == (3, 3)
    world.play_job("j")
    assert len(world.run().running()) == 6
    world.assert_clean()


@pytest.mark.parametrize("seed", range(10))
def test_a_job_that_is_scaled_down_starts_only_when_the_seats_that_lost_their_placeholder_are_held_again(seed):
    world = job_with_some_pods(seed, 5)
    job = world.run().jobs["j"]
    world.set_job(replace(job, member=replace(job.member, spec=roles(("members", 5, 1)))))
    while not world.running():
        world.tick()
    held = {name for name, pod in world.pods.items() if pod.nominated or pod.node}
    assert len(held) + bound_seats(world) >= 5 and len(world.run().running()) == 5
    world.assert_clean()


@pytest.mark.parametrize("size", [300, 301])
def test_a_count_rules_a_large_gang_out_exactly_when_placing_it_would(size, monkeypatch):
    def outcome():
        world = World([200, node("n1", 101.5)])
        world.add_outsider("other", 1, node="n0")
        world.add_gang("g", size, pods=1, spec=roles(("members", size, 1)))
        return world.run().running("g") or world.reason("g")

    counted = outcome()
    monkeypatch.setattr(packer, "_COUNTED_ABOVE", size)
    assert counted == outcome() and isinstance(counted, list) == (size == 300)


def order_of_starts(seed, half_life=0, starvation_delay=10**6):
    """Also returns the turns that it took, once everything waited."""
    rng, leaves = random.Random(seed), [f"o{org}.t{team}" for org in range(4) for team in range(5)]
    settings = {"half_life": half_life, "starvation_delay": starvation_delay}
    queues = tree(*(queue(path, weight=rng.randint(1, 3), **settings) for path in ["o0", "o1", "o2", "o3", *leaves]))
    root = replace(queues.queues[ROOT], properties=Properties(half_life=half_life))
    world, started, turns = World([4, 4], replace(queues, queues=queues.queues | {ROOT: root})), [], []
    world.check_quota = False
    for number in range(68):
        world.add(f"p{number}", queue=rng.choice(leaves), user=f"u{number}", priority=rng.choice([0, 0, 0, 1]))
    world.run(5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "give_turn", lambda *given, original=loop.give_turn: (turns.append(1), original(*given)))
        while running := sorted(world.run(60).running()):
            started += (each for each in running if each not in started)
            world.finish(running[rng.randrange(len(running))])
    return started, len(turns)


@pytest.mark.parametrize("half_life", [0, 600])
@pytest.mark.parametrize("seed", range(2))
def test_a_crowd_starts_in_the_order_of_lanes_that_are_all_woken_and_in_fewer_turns(seed, half_life, monkeypatch):
    monkeypatch.setattr(screening, "LONG_BACKLOG", 0)
    one_by_one, few = order_of_starts(seed, half_life)
    monkeypatch.setattr(screening, "LONG_BACKLOG", 1000)
    together, many = order_of_starts(seed, half_life)
    assert one_by_one == together and len(together) == 68 and few < 200 < 1000 < many


def test_reservations_pass_through_a_starving_crowd_in_few_turns(monkeypatch):
    monkeypatch.setattr(screening, "LONG_BACKLOG", 0)
    started, turns = order_of_starts(1, starvation_delay=1)
    assert len(started) == 68 and turns < 500
