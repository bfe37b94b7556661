"""Preferred topology."""

import random
from itertools import accumulate

import pytest

from tests.unit.builders import node, queue, roles, sized, tree
from tests.unit.world import World

LEVELS = "rack", "block"


def cluster(blocks, **settings):
    """Each block lists how many nodes its racks have. Every block has a rack r0."""
    nodes = [
        node(f"b{block}-r{rack}-{number}", 1, block=f"b{block}", rack=f"r{rack}")
        for block, racks in enumerate(blocks)
        for rack, count in enumerate(racks)
        for number in range(count)
    ]
    return World(nodes, tree(queue("q"), **settings))


def racks(world, prefix="g"):
    return sorted({pod.node.rpartition("-")[0] for pod in world.live(prefix) if pod.node})


@pytest.mark.parametrize(
    ("blocks", "size", "expected"),
    [
        ([[8, 3], [4]], 4, ["b1-r0"]),
        ([[2], [2], [1, 3]], 4, ["b2-r0", "b2-r1"]),
        ([[2, 2, 2], [1, 3, 3, 4]], 6, ["b1-r1", "b1-r3"]),
        ([[1, 1], [3, 2], [1, 2]], 7, ["b1-r0", "b1-r1", "b2-r1"]),
    ],
    ids=["the tightest rack", "one block, though names repeat", "the block with fewest racks", "as few as can be"],
)
def test_a_gang_spans_the_fewest_domains(blocks, size, expected):
    world = cluster(blocks)
    world.add_gang("g", size, spec=sized(size, preferred=LEVELS))
    assert racks(world.run()) == expected


def test_within_one_level_it_always_finds_the_least():
    for seed in range(40):
        rng = random.Random(seed)
        sizes = [rng.randint(1, 6) for _ in range(rng.randint(1, 8))]
        world, size = cluster([sizes]), rng.randint(1, sum(sizes))
        world.add_gang("g", size, spec=sized(size, preferred=("rack",)))
        assert len(racks(world.run())) == 1 + sum(seats < size for seats in accumulate(sorted(sizes, reverse=True)))


def test_a_wish_applies_inside_a_required_domain():
    world = cluster([[2, 2, 2], [3, 3, 1], [4]])
    world.add_gang("g", 5, spec=sized(5, topology="block", preferred=("rack",)))
    assert racks(world.run()) == ["b1-r0", "b1-r1"]


def test_the_queue_files_levels_tell_racks_of_one_name_apart():
    world = cluster([[2], [2]], topology=LEVELS)
    world.add_gang("g", 4, spec=sized(4, topology="rack"))
    assert not world.run().running()


def test_a_leader_counts_and_a_later_member_goes_beside_the_others():
    world = cluster([[3, 5, 1]])
    world.join("g", "g-leader", "leader", roles(("leader", 1, 1), ("workers", 3, 1), preferred=LEVELS))
    world.run()
    for number in range(4):
        world.join("g", f"g-{number}", "workers")
    assert world.run().counts("g") == (5,) and racks(world) == ["b0-r1"]
