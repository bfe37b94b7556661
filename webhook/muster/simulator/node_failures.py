"""Takes nodes away and brings them back, as a workload file says."""

from collections import Counter

from muster.core.values.constraints import Node
from muster.simulator.controllers import ControlledWorld


class NodeFailures:
    def __init__(self, world: ControlledWorld) -> None:
        self._world = world
        self._failures: Counter[str] = Counter()  # How many failures keep each node down.

    def fail(self, nodes: list[Node]) -> None:
        names = {node.name for node in nodes}
        for node in nodes:
            self._failures[node.name] += 1
            self._world.set_node(node.name, None)
        for name in [name for name, each in self._world.placeholders.items() if each.node in names]:
            self._world.delete_placeholder(name)
        lost = [pod for pod in self._world.pods.values() if pod.node in names and not pod.outcome]
        for pod in lost:
            self._world.result.queue(self._world.queue_of(pod)).lost += 1
            self._world.terminate(pod, disrupted=True)
        self._world.make_again(lost)

    def bring_back(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._failures[node.name] -= 1
            if not self._failures[node.name]:
                self._world.set_node(node.name, node)
