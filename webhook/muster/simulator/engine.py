"""Plays a workload or a snapshot in the model of the world, as its users and their controllers would."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from muster.core.values.actions import SaveQueue
from muster.core.values.flavors import flavor_of
from muster.core.values.model import Key
from muster.core.values.queues import Tree
from muster.core.values.resources import on_flavor, total
from muster.simulator.controllers import ControlledWorld
from muster.simulator.ending import Ending, NodeChange
from muster.simulator.horizon import Horizon
from muster.simulator.node_failures import NodeFailures
from muster.simulator.result import Result
from muster.simulator.snapshot import Snapshot
from muster.simulator.workload import Workload

Progress = Callable[[float], None]


class Simulation(ControlledWorld):
    """Every write succeeds at once, and a pod that is evicted or loses its node is made again."""

    def __init__(self, tree: Tree, start: Workload | Snapshot, runs: float | None = None) -> None:
        """`runs` is how long a pod runs if its job does not say. Without it, such a pod never ends."""
        result = Result()
        date = start.time if isinstance(start, Snapshot) else start.start
        if date is None:
            tree = _without_dates(tree, result)
        super().__init__(tree, date or 0.0, result, runs)
        self._ending = Ending(self)
        if isinstance(start, Snapshot):
            self._restore(start)
        else:
            self._plan_arrivals(start)
        nodes = self.nodes.values()
        self.result.capacity = total(on_flavor(n.allocatable, flavor_of(tree.flavors, n.labels)) for n in nodes)
        self.restart()

    def run(self, until: float | None, progress: Progress = lambda _: None) -> Result:
        while True:
            self.settle_with_controllers()
            self.record_moment()
            self._ending.drop_lapsed_events()
            upcoming = self.next_moment()
            end = self._ending.moment(upcoming) if until is None else self.began + until
            if end is not None and upcoming >= end:
                if until is None:
                    self._ending.warn_of_endless_work()
                self.count_unfinished(end)
                return self.result
            if self.advance(upcoming):
                self.last_event = upcoming
            progress(self.elapsed)

    def _plan_arrivals(self, workload: Workload) -> None:
        for node in workload.nodes:
            self.set_node(node.name, node)
        for arrival in workload.arrivals:
            self._journal.job(Key(arrival.job.namespace, arrival.name))
            self.at(self.began + arrival.at, partial(self.arrive, arrival))
        failures = NodeFailures(self)
        for nodes, at, lasts in workload.failures:
            self.at(self.began + at, NodeChange(nodes, failures.fail))
            if lasts is not None:
                self.at(self.began + at + lasts, NodeChange(nodes, failures.bring_back))

    def _restore(self, snapshot: Snapshot) -> None:
        snapshot.restore(self)
        # The core saves a queue's record only when it changes, so the report starts from these.
        self._usage = {path: SaveQueue(path, record) for path, record in self.queue_records.items()}
        self._started.update((placeholder.gang, None) for placeholder in snapshot.placeholders)
        for pod in snapshot.pods:
            if pod.member and pod.gone_by is not None:
                self.at(max(pod.gone_by, self.now), partial(self.remove, pod.uid))


def _without_dates(tree: Tree, result: Result) -> Tree:
    """Returns the tree for a workload that has no start, and warns of what that means."""
    remedy = "give the workload file the date of its time 0, as in `start: 2027-01-04T00:00:00Z`"
    if tree.bookings:
        result.warnings[f"the bookings are left out, since the run has no date; {remedy}"] = ""
    if Horizon(tree).periods:
        result.warnings[f"budgets count as if the run began on Thursday, 1 January; {remedy}"] = ""
    return replace(tree, bookings=())
