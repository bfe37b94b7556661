"""One copy of a case's workload in one namespace, and the steps that can be taken on it."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import msgspec

from muster.kube import objects as k8s
from muster.kube.client import APPLY, MERGE, ApiError, path, url_of
from muster.kube.watch import Mirror
from muster.sandbox.processes import until
from tests.differential import outcomes
from tests.differential.cases import CASE, schedule

PATIENCE = 150  # Only a case that fails waits for this long.
_KINDS = ("Job", "CronJob", "Deployment", "StatefulSet")
_AS_USER = {"fieldManager": "user"}


async def eventually(condition):
    await until(condition, PATIENCE, 0.2)


class _Metadata(k8s.Metadata, frozen=True):
    generation: int = 0


class Workload(k8s.Object, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: dict = {}
    status: dict = {}


class Cluster:
    """Follows every workload and pod. A Job's pod that is deleted or past its deadline stops only when it is let."""

    def __init__(self, box):
        self.api, self.kubelets = box.api, box.kubelets
        self.workloads = {kind: Mirror(box.api, path(f"{kind.lower()}s"), Workload) for kind in _KINDS}
        self.pods = defaultdict(dict)  # By namespace and case, and then by UID.
        self.started = defaultdict(set)  # By namespace and case, the UIDs of all pods that ever ran.
        self.stopping = set()
        self.may_stop = defaultdict(asyncio.Event)
        self._usual_shutdown, self.kubelets.shutdown = self.kubelets.shutdown, self._shutdown
        self.kubelets.listeners.append(self._see_pod)
        for mirror in self.workloads.values():
            box.spawn(mirror.run())

    def _see_pod(self, pod, is_last):
        meta = pod.metadata
        key = meta.namespace, meta.labels.get(CASE)
        self.pods[key][meta.uid] = pod
        if pod.status.phase == "Running":
            self.started[key].add(meta.uid)
        if is_last:
            del self.pods[key][meta.uid]

    async def _shutdown(self, pod, grace):
        if pod.metadata.controller.kind == "Job":
            self.stopping.add(pod.metadata.uid)
            await self.may_stop[pod.metadata.uid].wait()
        else:
            await self._usual_shutdown(pod, grace)


def merged(document, change):
    """A JSON merge patch."""
    if not isinstance(change, dict):
        return change
    result = document | {key: merged(document.get(key, {}), value) for key, value in change.items()}
    return {key: value for key, value in result.items() if value is not None}


class Twin:
    def __init__(self, cluster, namespace, case):
        self.cluster, self.api, self.namespace = cluster, cluster.api, namespace
        self.manifest, self.tool = case.manifest, case.tool
        self.kind, self.name = case.manifest["kind"], case.manifest["metadata"]["name"]
        self.url = url_of(case.manifest, namespace)
        self.nodes, self.refusals = [], []
        self.must_end = self.pods_linger = False
        self._generation = self._runs = 0

    # Looking

    def pods(self):
        return list(self.cluster.pods[self.namespace, self.name].values())

    def _workload(self):
        return self.cluster.workloads[self.kind].get(self.name, self.namespace)

    def _jobs_made(self):
        jobs = self.cluster.workloads["Job"].all(self.namespace) if self.kind == "CronJob" else []
        return [job for job in jobs if job.metadata.controller.name == self.name]

    def is_at_rest(self):
        workload, pods = self._workload(), self.pods()
        if not workload or workload.metadata.generation < self._generation:
            return False
        if any(pod.status.phase == "Pending" for pod in pods):
            return False
        if self.kind == "Job":
            is_overdue = self.must_end and any(map(outcomes.is_running, pods))
            return not is_overdue and outcomes.is_job_at_rest(workload, pods)
        if self.kind == "CronJob":
            return outcomes.is_cron_job_at_rest(workload, self._jobs_made(), pods)
        return outcomes.is_service_at_rest(workload, pods)

    def outcome(self):
        workloads = filter(None, [self._workload(), *self._jobs_made()])
        return {
            "refused edits": self.refusals,
            "pods that ever ran": len(self.cluster.started[self.namespace, self.name]),
            "pods": sorted(outcomes.describe_pod(pod) for pod in self.pods() if not pod.has_ended),
            **{each.metadata.name: outcomes.outcome_of(each) for each in workloads},
        }

    def _chosen(self, pods):
        def position(pod):
            return pod.metadata.controller.name, outcomes.index_of(pod)

        running = sorted(filter(outcomes.is_running, self.pods()), key=position)
        return running if pods == "all" or not running else [running[pods % len(running)]]

    async def _until_none(self, pods, condition):
        """So that the next look at the workload is not from before the step."""
        uids = {pod.metadata.uid for pod in pods}
        await eventually(lambda: not any(condition(pod) for pod in self.pods() if pod.metadata.uid in uids))

    # Beginning and ending

    async def create(self):
        await self._add_node()
        if self.tool == "apply":
            await self.edit({})
        else:
            await self.api.call("POST", self.url.rpartition("/")[0], self.manifest, params=_AS_USER)
        if self.kind == "CronJob":  # It has now missed one run, which its controller starts at once.
            long_ago = f"{datetime.now(UTC) - timedelta(days=365):%Y-%m-%dT%H:%M:%SZ}"
            await self.api.patch(f"{self.url}/status", {"status": {"lastScheduleTime": long_ago}}, MERGE)

    async def _add_node(self):
        """Both twins' pods may run on it, and no other case's."""
        self.nodes.append(f"{self.name}-{self.namespace}-{len(self.nodes)}")
        await self.cluster.kubelets.add_node(self.nodes[-1], {"cpu": 128}, {CASE: self.name})

    async def let_pods_stop(self):
        terminating = list(filter(outcomes.is_terminating, self.pods()))
        for pod in terminating:
            self.cluster.may_stop[pod.metadata.uid].set()
        await self._until_none(terminating, outcomes.is_terminating)
        # While a failed pod is left, Kubernetes can miss that a Recreate rollout's old pods are gone, and then stalls.
        for pod in self.pods():
            if self.kind == "Deployment" and pod.has_ended:
                await self.api.delete(path("pods", self.namespace, pod.metadata.name))

    async def remove(self):
        await self.api.delete(self.url, propagationPolicy="Background")

        async def is_gone():
            await self.let_pods_stop()
            return not self.pods()

        await eventually(is_gone)

    # Steps

    async def edit(self, change, pods_linger=False, ends=False):
        """With `pods_linger`, the pods that the edit deletes are still terminating during the next step."""
        self.manifest, self.pods_linger, self.must_end = merged(self.manifest, change), pods_linger, ends
        method, body, options = {
            "patch": ("PATCH", change, {"content_type": MERGE, "params": _AS_USER}),
            "apply": ("PATCH", self.manifest, {"content_type": APPLY, "params": _AS_USER | {"force": "true"}}),
            "replace": ("PUT", self.manifest, {"params": _AS_USER}),
        }[self.tool]
        try:
            answer = await self.api.call(method, self.url, body, **options)
        except ApiError as error:
            self.refusals.append(error.message)
        else:
            self._generation = msgspec.json.decode(answer, type=Workload).metadata.generation

    async def next_run(self):
        """The CronJob's controller does not look for a missed run when the schedule changes, but at any other edit."""
        self._runs += 1
        await self.edit({"spec": {"schedule": schedule(self._runs)}})
        await self.edit({"metadata": {"annotations": {"example.com/run": str(self._runs)}}})

    async def await_end(self):
        self.must_end = True

    async def run_on(self, seconds):
        """Lets a deadline pass that no longer applies. A longer wait would change nothing."""
        await asyncio.sleep(seconds)

    async def succeed(self, pods):
        await self.fail(pods, exit_code=0)

    async def fail(self, pods, exit_code):
        chosen = self._chosen(pods)
        await asyncio.gather(*(self.cluster.kubelets.end(pod, exit_code) for pod in chosen))
        await self._until_none(chosen, outcomes.is_running)

    async def hang(self, pods):
        """The pods run until their own deadline, at which the kubelet fails them."""
        chosen = self._chosen(pods)
        await self._until_none(chosen, lambda pod: pod.metadata.uid not in self.cluster.stopping)
        for pod in chosen:
            self.cluster.may_stop[pod.metadata.uid].set()
        await self._until_none(chosen, outcomes.is_running)

    async def delete(self, pods):
        chosen = self._chosen(pods)
        await asyncio.gather(*(self.api.delete(path("pods", self.namespace, pod.metadata.name)) for pod in chosen))
        await self._until_none(chosen, outcomes.is_running)

    async def drain(self, pods):
        """As in a node upgrade: a new node comes, the old ones are cordoned, and the pods are evicted."""
        chosen = self._chosen(pods)
        await self._add_node()
        for node in self.nodes[:-1]:
            await self.api.patch(path("nodes", name=node), {"spec": {"unschedulable": True}}, MERGE)
        for name in (pod.metadata.name for pod in chosen):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            await self.api.create(path("pods", self.namespace, name, "eviction"), eviction)
        await self._until_none(chosen, outcomes.is_running)
