"""Each sets up two queues: `open`, which has all the room, and `full`, which has one CPU."""

from functools import partial

from tests.cluster.objects import booking, queue, queue_file

PLAIN = "kube-scheduler"


async def plain(rig):
    """Nothing is installed, so there are no queues."""


def marks(name, size, leaf):
    if size == 1:
        return {"muster.sh/queue": leaf}, {}
    return {"muster.sh/queue": leaf, "muster.sh/gang": name}, {"muster.sh/gang-size": str(size)}


async def set_queues(rig, *leaves, properties):
    """Adds a budget and a daily booking, so that their cost is counted. Neither holds any work back."""
    budgets = [{"resource": "vcore", "hours": 10**6}]
    firmware = booking("firmware", 12 * 3600, every="24h", nodeSelector={"kubernetes.io/hostname": "node-0"})
    leaves = (leaf | {"budgets": budgets} for leaf in leaves)
    await rig.box.set_queues(queue_file(*leaves, properties=properties, bookings=[firmware]))


async def muster(rig, reservation="placeholders"):
    await rig.box.start_muster()
    properties = {"gang.reservation": reservation, "starvation.delay": "20s"}
    await set_queues(rig, queue("open"), queue("full", max=1), properties=properties)
    rig.processes, rig.marks = [rig.box.webhook.process, rig.box.reconciler.process], marks
    rig.job_labels = lambda name: {"muster.sh/queue": "open", "muster.sh/gang": name}


MUSTER = {
    PLAIN: plain,
    "muster, placeholders": muster,
    "muster, nomination": partial(muster, reservation="nomination"),
}
