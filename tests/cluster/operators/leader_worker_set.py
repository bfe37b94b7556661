"""LeaderWorkerSet 0.10. Leaders are one StatefulSet, and each leader pod owns a StatefulSet of its workers.

The StatefulSet controller rolls the leaders out. The real operator also waits for each group's workers.
"""

from muster.kube.client import url_of
from tests.cluster.operators.base import (
    Operator,
    child,
    conditions,
    digest,
    extended,
    is_leaving,
    is_ready,
    labels_of,
    name_of,
    notes_of,
)

LWS = "leaderworkerset.sigs.k8s.io/"
GROUP_INDEX, REVISION = f"{LWS}group-index", f"{LWS}template-revision-hash"
_NAME, _WORKER_INDEX, _GROUP_KEY, _SIZE = f"{LWS}name", f"{LWS}worker-index", f"{LWS}group-key", f"{LWS}size"


class LeaderWorkerSets(Operator):
    name = "lws"
    kinds = ("LeaderWorkerSet",)
    makes = ("Pod", "StatefulSet")

    def __init__(self, lab, ns):
        super().__init__(lab, ns)
        self._revisions = {}

    async def reconcile(self, lws):
        group, name, replicas = lws["spec"]["leaderWorkerTemplate"], name_of(lws), lws["spec"].get("replicas", 1)
        revision = digest(group)[:10]
        self._revisions[revision] = group
        selector, marks = {_NAME: name, _WORKER_INDEX: "0"}, {_NAME: name, REVISION: revision}
        template = group.get("leaderTemplate", group["workerTemplate"])
        template = extended(template, selector | marks, {_SIZE: str(group["size"])})
        notes = notes_of(lws) | {f"{LWS}replicas": str(replicas)}
        spec = _stateful_spec(name, replicas, selector, template)
        wanted = child(lws, "StatefulSet", name, labels_of(lws) | marks, notes, spec=spec)
        await self.api.apply(url_of(wanted, self.ns), wanted, fieldManager="lws")

        if leaders := self.owned(lws, "StatefulSet").get(name):
            ready = [await self._keep_group(lws, each) for each in self.owned(leaders, "Pod").values()]
            await self.set_status(lws, conditions=conditions(Available=sum(ready) == replicas))

    async def _keep_group(self, lws, leader):
        """Returns whether the group is ready."""
        workers = self.owned(leader, "StatefulSet").get(name_of(leader))
        if is_leaving(leader):
            return False
        if workers and self.lost(workers):  # The default policy makes the whole group anew.
            await self.delete(leader, policy="Foreground")
            return False
        if not workers and (is_ready(leader) or lws["spec"].get("startupPolicy") != "LeaderReady"):
            await self.create(self._workers(lws, leader))
        return is_ready(leader) and bool(workers) and workers["status"].get("readyReplicas", 0) == _count(lws)

    def _workers(self, lws, leader):
        own = labels_of(leader)
        selector = {key: own[key] for key in (_NAME, GROUP_INDEX, _GROUP_KEY)}
        marks = selector | {REVISION: own[REVISION]}
        notes = {_SIZE: str(_count(lws) + 1), f"{LWS}leader-name": name_of(leader)}
        template = extended(self._revisions[own[REVISION]]["workerTemplate"], marks, notes)
        spec = _stateful_spec(name_of(lws), _count(lws), selector, template) | {"ordinals": {"start": 1}}
        return child(leader, "StatefulSet", name_of(leader), labels_of(lws) | marks, notes_of(lws), spec=spec)

    async def review_pod(self, pod):
        """Only the webhook can number a pod, since all of a StatefulSet's pods have one template."""
        labels = labels_of(pod)
        if _NAME in labels:
            ordinal = name_of(pod).rpartition("-")[2]
            if labels.get(_WORKER_INDEX) == "0":
                labels |= {GROUP_INDEX: ordinal, _GROUP_KEY: digest([self.ns, name_of(pod)])}
            else:
                labels[_WORKER_INDEX] = ordinal


def _count(lws):
    return lws["spec"]["leaderWorkerTemplate"]["size"] - 1


def _stateful_spec(service, replicas, selector, template):
    return {
        "serviceName": service,
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector},
        "template": template,
    }
