"""Worlds in which a gang has a reservation. The world's clock starts at 1000."""

from tests.unit.builders import queue, tree
from tests.unit.world import World

HOUR, DAY, DELAY = 3600, 86400, 10


def leaf(path="q", **settings):
    return queue(path, starvation_delay=DELAY - 0.5, **settings)


def holders(world):
    return sorted(each.pod or each.gang for record in world.queue_records.values() for each in record.reservations)


def reserved(size=4, queues=None, **fields):
    """Two of four nodes are busy for an hour, and a gang has a reservation for then."""
    world = World([1] * 4, queues or tree(leaf()))
    world.add_gang("busy", 2, limit=HOUR, user="first")
    world.run().add_gang("wide", size, limit=HOUR, user="second", **fields)
    assert holders(world.run(DELAY)) == ["wide"]
    return world


def teach(world, user, seconds, series=""):
    world.add(name := f"lesson-{world.now}", user=user, limit=seconds + 1, series=series)
    world.run().run(seconds).finish(name)
    return world.run()
