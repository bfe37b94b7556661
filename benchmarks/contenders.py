"""Each sets up two queues: `open`, which has all the room, and `full`, which has one CPU."""

from functools import partial

from tests.cluster.objects import queue, queue_file

PLAIN = "kube-scheduler"


async def plain(rig):
    """Nothing is installed, so there are no queues."""


def marks(name, size, leaf):
    if size == 1:
        return {"muster.sh/queue": leaf}, {}
    return {"muster.sh/queue": leaf, "muster.sh/gang": name}, {"muster.sh/gang-size": str(size)}


async def muster(rig, reservation="placeholders"):
    await rig.box.start_muster()
    properties = {"gang.reservation": reservation, "starvation.delay": "20s"}
    await rig.box.set_queues(queue_file(queue("open"), queue("full", max=1), properties=properties))
    rig.processes, rig.marks = [rig.box.webhook.process, rig.box.reconciler.process], marks


MUSTER = {
    PLAIN: plain,
    "muster, placeholders": muster,
    "muster, nomination": partial(muster, reservation="nomination"),
}
