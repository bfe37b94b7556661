"""The core by itself, in a cluster that does at once what it is told."""

import time
from dataclasses import replace

from muster.core.door import Core
from muster.core.values.actions import HandOver, Nominate, Result
from muster.core.values.facts import PodGone
from muster.core.values.model import Membership, Owner, Pod
from tests.unit.builders import queue, tree

_OWNER = Owner("root.batch", "ns")


class BareCore:
    def __init__(self, nodes, **settings):
        self.core, self.now, self.seconds = Core(), 0.0, 0.0
        self.core.observe(tree(queue("batch", by_nomination=True), **settings))
        for node in nodes:
            self.core.observe(node)
        self.core.recover({}, (), self.now)

    def offer(self, name, shape, spec=None):
        """Returns the pods as they run, or none if they had no room and were withdrawn. Sets `seconds`, of CPU."""
        member = Membership(_OWNER, name, *((name, "members", spec) if spec else ()))
        size = spec.groups[0].minimum if spec else 1
        pods = [Pod(f"{name}-{n}", "ns", name, shape, member=member, created=self.now, gated=True) for n in range(size)]
        began = time.process_time()
        for pod in pods:
            self.core.observe(pod)
        running = self._settle()
        self.seconds = time.process_time() - began
        assert len(running) in (0, size)
        if not running:
            self.remove(pods)
        return running

    def remove(self, pods):
        for pod in pods:
            self.core.observe(PodGone(pod.uid))
        self._settle()

    def _settle(self):
        running = []
        while True:
            self.now += 0.001
            actions = self.core.decide(self.now).actions
            for action in actions:
                if isinstance(action, Nominate):
                    self.core.observe(replace(action.pod, nominated=action.node))
                for pod in action.pods if isinstance(action, HandOver) else ():
                    running.append(replace(pod, gated=False, node=action.node))
                    self.core.observe(running[-1])
                self.core.report(Result(action), self.now)
            if not actions:
                return running
