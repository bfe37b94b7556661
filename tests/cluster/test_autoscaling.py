import asyncio

import pytest

from tests.cluster.checker import cpu_of
from tests.cluster.objects import driver, executor, gang, queue


class Autoscaler:
    """Adds a node of 4 CPUs for each Unschedulable pod, and removes those of its nodes that no pod keeps."""

    def __init__(self, lab):
        self.lab, self.added, self.removed, self.largest_demand = lab, [], [], 0

    def unschedulable(self):
        return [pod for pod in self.lab.kubelets.pods.values() if pod.unschedulable and cpu_of(pod) <= 4]

    async def run(self):
        while True:
            await self.lab.until(self.unschedulable, float("inf"))
            await asyncio.sleep(1)  # Machines take time.
            demand = self.unschedulable()
            self.largest_demand = max(self.largest_demand, len(demand))
            assert not any(pod.spec.affinity and pod.spec.affinity.node_affinity for pod in demand)
            for _ in demand:
                self.added.append(f"new{len(self.added)}")
                await self.lab.kubelets.add_node(self.added[-1], {"cpu": 4})
            await self.lab.until(lambda: not self.unschedulable())

    def note_idle_nodes(self, *_):
        pods = self.lab.kubelets.pods.values()
        used = {pod.spec.node_name or pod.status.nominated_node_name for pod in pods} & set(self.added)
        self.removed += self.in_use - used
        self.in_use = used

    in_use = frozenset()


@pytest.fixture
async def autoscaler(lab, reconciler_with):
    await reconciler_with("--autoscaling")
    autoscaler = Autoscaler(lab)
    lab.kubelets.listeners.append(autoscaler.note_idle_nodes)
    task = asyncio.create_task(autoscaler.run())
    yield autoscaler
    assert task.cancel(), task.exception()


async def test_work_outside_its_quota_adds_no_node(lab, autoscaler):
    await lab.nodes(1)
    await lab.queues(queue("default", max=5))
    await lab.create(driver("app", (1, 4)))
    await lab.until_running("app", 1)
    await lab.create(*(executor("app", n, 4) for n in range(5)))
    await lab.until(lambda: len(lab.running()) == 2 and len(lab.gated()) == 4)
    await lab.stays(lambda: len(lab.gated()) == 4 and len(autoscaler.added) == 1, 2)


async def test_all_missing_seats_show_together_and_no_node_looks_idle_in_the_hand_over(lab, autoscaler):
    await lab.nodes(4)
    await lab.create(*gang("g", 4, 4))
    await lab.until_running("g", 4)
    assert (autoscaler.largest_demand, len(autoscaler.added), autoscaler.removed) == (3, 3, [])
    assert all(each.metadata.annotations["karpenter.sh/do-not-disrupt"] for each in lab.checker.placeholders_made)
