"""The plan and the real kube-scheduler get the same random nodes and pods, and must agree on where each pod fits.

kube-scheduler tries a pod's nominated node first, so a nomination asks it about that one node. MUSTER_SEEDS chooses
other runs.
"""

import asyncio
import os
import random
from collections import Counter

import msgspec
import pytest

from muster.core.room.demand import Demand, Want
from muster.core.room.fit import plan
from muster.dialects.templates import predicted_shape
from muster.kube import dra, edits
from muster.kube import objects as k8s
from muster.kube.client import MERGE, path
from muster.reconciler.read.facts import Facts
from muster.sandbox.kubelet import STOP_SECONDS
from muster.settings import Settings
from tests.cluster.conftest import MINOR
from tests.cluster.objects import GPU, container, pod, thing
from tests.cluster.test_devices import API, LARGE, behind_a_decoy, device_class, selectors
from tests.cluster.test_devices import DRIVER as GPU_DRIVER

pytestmark = pytest.mark.slow

SEEDS, PODS = os.environ.get("MUSTER_SEEDS", "1,2").split(","), 45
HOST, ZONE, DRIVER = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "disks.example.com"
REQUIRED, SELECTED = "requiredDuringSchedulingIgnoredDuringExecution", "volume.kubernetes.io/selected-node"
SIZE, STORAGE = {"storage": "1Gi"}, "storage.k8s.io/v1"


def among(key, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]}


class Trial:
    def __init__(self, lab, seed):
        self.lab, self.ns, self.random = lab, lab.outside, random.Random(seed)
        self.nodes, self.claims = [f"n{index}" for index in range(5)], []

    def maybe(self, chance):
        return self.random.random() < chance

    async def build(self):
        lab, pick = self.lab, self.random.choice
        for name in self.nodes:
            labels = {"size": pick("124")} | ({ZONE: pick("aab")} if self.maybe(0.85) else {})
            taints = [{"key": "pool", "value": "x", "effect": pick(["NoSchedule", "PreferNoSchedule"])}] * self.maybe(
                0.3
            )
            limit = {"allocatable": {"count": pick([1, 2])}} if self.maybe(0.8) else {}
            await lab.create(
                thing(STORAGE, "CSINode", name, spec={"drivers": [{"name": DRIVER, "nodeID": name, **limit}]})
            )
            await lab.kubelets.add_node(name, {"cpu": pick([4, 8, 12])}, labels, taints=taints)
        late, zone_a = {"volumeBindingMode": "WaitForFirstConsumer"}, [{"key": ZONE, "values": ["a"]}]
        await lab.create(
            thing(STORAGE, "StorageClass", f"{self.ns}-any", provisioner=DRIVER, **late),
            thing(
                STORAGE,
                "StorageClass",
                f"{self.ns}-a",
                provisioner=DRIVER,
                allowedTopologies=[{"matchLabelExpressions": zone_a}],
                **late,
            ),
            thing(STORAGE, "StorageClass", f"{self.ns}-local", provisioner="kubernetes.io/no-provisioner", **late),
        )
        for index in range(3):
            reach = {"required": among(HOST, pick(self.nodes))}
            await self.add_volume(
                f"local-{index}", storageClassName=f"{self.ns}-local", local={"path": "/d"}, nodeAffinity=reach
            )
        for name in (f"bound-{index}" for index in range(6)):
            mode = {"accessModes": [pick(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"])]}
            reach = {"nodeAffinity": {"required": among(ZONE, pick("ab"))}} if self.maybe(0.3) else {}
            await self.add_volume(name, {ZONE: pick(["a", "a__b"])} if self.maybe(0.3) else {}, **mode, **reach)
            await self.add_claim(name, volumeName=f"{self.ns}-{name}", storageClassName="", **mode)
            self.claims.append(name)
        await lab.until(lambda: self.are_bound(self.claims), 40)

    async def add_volume(self, name, labels=None, **spec):
        source = {} if "local" in spec else {"csi": {"driver": DRIVER, "volumeHandle": name}}
        spec = {"capacity": SIZE, "accessModes": ["ReadWriteOnce"], **source, **spec}
        await self.lab.create(thing("v1", "PersistentVolume", f"{self.ns}-{name}", labels, spec=spec))

    async def add_claim(self, name, **spec):
        await self.lab.create(thing("v1", "PersistentVolumeClaim", name, spec=claim_spec(**spec)), ns=self.ns)

    async def stored_claims(self):
        return (await self.lab.api.get(path("persistentvolumeclaims", self.ns)))["items"]

    async def are_bound(self, names):
        return {
            each["metadata"]["name"] for each in await self.stored_claims() if each["status"]["phase"] == "Bound"
        } >= set(names)

    def term(self):
        pick = self.random.choice
        selectors = [{"matchLabels": {"app": pick("xy")}}, {"matchLabels": {"tier": pick("12")}}]
        term = {"topologyKey": pick([HOST, ZONE]), "labelSelector": pick([*selectors * 4, {}])}
        return term | ({"matchLabelKeys": ["run"]} if self.maybe(0.25) else {})

    async def random_pod(self, name):
        pick, spec, affinity = self.random.choice, {}, {}
        if self.maybe(0.5):
            spec["tolerations"] = [pick([{"key": "pool", "operator": "Exists"}, {"key": "pool", "value": pick("xy")}])]
        if self.maybe(0.2):
            rule = pick([{"operator": "Gt", "values": ["1"]}, {"operator": "NotIn", "values": ["2"]}])
            affinity["nodeAffinity"] = {
                REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [{"key": "size", **rule}]}]}
            }
        if self.maybe(0.3):
            affinity["podAffinity"] = {REQUIRED: [self.term() for _ in range(pick([1, 2]))]}
        if self.maybe(0.15):
            apart = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": pick("xy"), "tier": pick("12")}}}
            affinity["podAntiAffinity"] = {REQUIRED: [apart | pick([{}, {"mismatchLabelKeys": ["run"]}])]}
        if self.maybe(0.35):
            options = [{}, {"minDomains": 3}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}]
            spec["topologySpreadConstraints"] = [
                self.term() | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | pick(options)
            ]
        ports = {"ports": [{"containerPort": 80, "hostPort": 80}]} if self.maybe(0.1) else {}
        spec |= {"containers": [container(pick(["250m", "500m", 1, 2]), **ports)], "volumes": await self.volumes(name)}
        labels = {"app": pick("xy"), "tier": pick("12"), "run": pick("pq")}
        return pod(name, labels=labels, notes={STOP_SECONDS: "999"}, affinity=affinity, **spec)

    async def volumes(self, pod_name):
        pick = self.random.choice
        kind, storage = (
            pick(["none", "none", "bound", "bound", "late", "own"]),
            f"{self.ns}-{pick(['any', 'a', 'local'])}",
        )
        if kind == "own":
            return [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(storageClassName=storage)}}}]
        if kind == "late":
            await self.add_claim(pod_name, storageClassName=storage)
        names = {"none": [], "bound": self.random.sample(self.claims, pick([1, 1, 2])), "late": [pod_name]}[kind]
        return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": name}} for n, name in enumerate(names)]

    async def where_it_fits(self, template, stored):
        """By the pod, and by its template. Both are read as the reconciler reads them."""
        stored = await self.lab.api.get(path("pods", self.ns, stored["metadata"]["name"]))
        async with asyncio.TaskGroup() as tasks:
            facts = Facts(self.lab.api, Settings(), tasks)
            await facts.read_once()
        ledger, around = facts.core._state.ledger, facts.pods.surroundings
        template, stored = (msgspec.convert(each, k8s.Pod) for each in (template, stored))
        labels = template.metadata.labels
        hold, real = facts.pods.reader.shapes(stored, [])[2], facts.pods.reader.read(stored, []).shape
        if len(stored.status.resource_claim_statuses) < len(stored.spec.resource_claims):
            return None
        predicted = around.with_volumes(
            predicted_shape(template.spec, labels, around.defaults(self.ns)), template.spec, self.ns, []
        )
        if not hold:
            predicted = around.devices.predicted(predicted, template.spec, self.ns, [])

        def nodes_for(shape):
            demands = (Demand(self.ns, [Want(shape, labels)], avoid=frozenset(self.nodes) - {n}) for n in self.nodes)
            return {found[0] for each in demands if isinstance(found := plan(ledger, each), dict)}

        return None if hold else (nodes_for(real), nodes_for(predicted))

    async def verdict(self, name, must_fit):
        """The node that kube-scheduler takes, once the pod runs there, or an empty string."""
        lab = self.lab

        async def is_judged():
            for each in await self.stored_claims() if lab.pod(name).spec.volumes else ():
                if SELECTED in each["metadata"].get("annotations", {}) and each["metadata"]["name"] not in provisioned:
                    provisioned.add((meta := each["metadata"])["name"])
                    reference = {key: meta[key] for key in ("namespace", "name", "uid")}
                    if not each["spec"].get("volumeName"):
                        await self.add_volume(
                            meta["name"], storageClassName=each["spec"]["storageClassName"], claimRef=reference
                        )
            return lab.pod(name).status.phase == "Running" or (not must_fit and lab.pod(name).unschedulable)

        provisioned = set()
        await lab.until(lambda: lab.pod(name))
        await lab.until(is_judged)
        return lab.pod(name).spec.node_name

    async def disturb(self, name):
        lab, url = self.lab, path("pods", self.ns, name)
        if self.maybe(0.2):
            await lab.api.delete(url, gracePeriodSeconds=999)
        elif self.maybe(0.1):  # It is being shrunk, and still has its former size.
            status = (await lab.api.get(url))["status"]["containerStatuses"][0] | {
                "resources": {"requests": {"cpu": "3"}}
            }
            await lab.api.patch(f"{url}/status", {"status": {"containerStatuses": [status]}}, MERGE)


class DeviceTrial(Trial):
    """Whole, shared, tainted and partitioned devices, and a device plugin, with every way to ask for them."""

    async def build(self):
        if not await self.lab.api.find(path(dra.SLICES)):
            pytest.skip("this Kubernetes has no resource.k8s.io/v1")
        self.lab.cleanups.append(lambda: self.lab.api.delete(path(dra.SLICES)))
        # The plan counts a limit as whole devices, even where a policy would give it a share.
        served = device_class("served", f'!device.attributes["{GPU_DRIVER}"].policy', extendedResourceName=GPU)
        await self.lab.create(device_class("gpu"), device_class("large", LARGE), served)
        for name in self.nodes:
            await self.lab.kubelets.add_node(name, {"cpu": 64} | ({GPU: 2} if self.maybe(0.3) else {}))
            await self.add_pool(name)

    async def add_pool(self, node):
        devices = [self.random_device(f"d{index}") for index in range(self.random.choice([2, 4, 6]))]
        counters = {"sharedCounters": [{"name": "chip", "counters": {"cores": {"value": "3"}}}]}
        listed = {"devices": behind_a_decoy(devices)}
        parts = [listed | counters] if MINOR == 34 else [listed, counters]
        pool = {"name": node, "generation": 1, "resourceSliceCount": len(parts)}
        for index, part in enumerate(parts):
            spec = {"driver": GPU_DRIVER, "nodeName": node, "pool": pool, **part}
            await self.lab.api.create(path(dra.SLICES), thing(API, "ResourceSlice", f"{node}-{index}", spec=spec))

    def random_device(self, name):
        pick = self.random.choice
        memory = {"value": pick(["40Gi", "80Gi"])}
        device = {"name": name, "capacity": {"memory": memory}}
        if self.maybe(0.5):
            device["allowMultipleAllocations"] = True
            steps, sizes = {"validRange": {"min": "10Gi", "step": "10Gi"}}, {"validValues": ["10Gi", "40Gi"]}
            memory |= pick([{}, {}, *({"requestPolicy": {"default": "10Gi", **each}} for each in (steps, sizes))])
        elif self.maybe(0.5):
            device["consumesCounters"] = [{"counterSet": "chip", "counters": {"cores": {"value": pick("123")}}}]
        if self.maybe(0.2):
            device["taints"] = [{"key": "example.com/sick", "effect": "NoSchedule"}]
        return device | {"attributes": {"policy": {"bool": "requestPolicy" in memory}}}

    def random_count(self):
        # Before 1.36 a request for two devices can get two shares of one, which the plan does not count on.
        return self.random.choice([1, 1, 1, 2]) if MINOR >= 36 else 1

    def random_request(self):
        pick = self.random.choice
        request = {"deviceClassName": pick(["gpu", "gpu", "large"]), "count": self.random_count()}
        if self.maybe(0.6):
            request["capacity"] = {"requests": {"memory": pick(["8Gi", "20Gi", "25Gi", "50Gi"])}}
        if self.maybe(0.2):
            request["selectors"] = selectors(f"!({LARGE})")
        if self.maybe(0.2):
            request["tolerations"] = [{"key": "example.com/sick", "operator": "Exists"}]
        return request

    async def random_pod(self, name):
        if self.maybe(0.2):
            return pod(name, gpu=self.random_count())
        requests = []
        for each in "ab"[: self.random.choice([1, 1, 1, 2])]:
            options = [{"name": option, **self.random_request()} for option in "xy"]
            wanted = {"firstAvailable": options} if self.maybe(0.25) else {"exactly": self.random_request()}
            requests.append({"name": each, **wanted})
        spec = {"spec": {"devices": {"requests": requests}}}
        await self.lab.create(thing(API, "ResourceClaimTemplate", name, spec=spec), ns=self.ns)
        return pod(name, resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": name}])

    async def disturb(self, name):
        """Deletes a pod now and then, so that gaps open, and waits until its claims are gone."""

        async def has_no_claim():
            claims = (await self.lab.api.get(path(dra.CLAIMS, self.ns)))["items"]
            return not any(each["metadata"]["name"].startswith(f"{leaving}-") for each in claims)

        if self.maybe(0.5):
            leaving = self.random.choice(sorted(each.metadata.name for each in self.lab.running()))
            await self.lab.api.delete(path("pods", self.ns, leaving), gracePeriodSeconds=0)
            await self.lab.until(has_no_claim)


def claim_spec(**spec):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": SIZE}, **spec}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [Trial, DeviceTrial])
async def test_the_plan_and_kube_scheduler_agree(lab, kind, seed):
    if int((await lab.api.get("/version"))["minor"].rstrip("+")) < 33:
        pytest.skip("resizing and matchLabelKeys are not both on in this Kubernetes")
    trial, asked = kind(lab, int(seed)), Counter()
    await trial.build()
    for name in (f"p{index}" for index in range(PODS)):
        template = await trial.random_pod(name)
        gated = template | {"spec": template["spec"] | {"schedulingGates": [{"name": "example.com/wait"}]}}
        stored, url = await lab.create(gated, ns=trial.ns), path("pods", trial.ns, name)
        fits, predicted = await lab.until(lambda both=(template, stored): trial.where_it_fits(*both))
        assert predicted == fits, template
        others = sorted(set(trial.nodes) - fits)
        wish = trial.random.choice(trial.random.choice([each for each in (sorted(fits), others) if each]))
        await edits.nominate(lab.api, trial.ns, name, stored["metadata"]["uid"], wish)
        await lab.api.patch(url, {"spec": {"schedulingGates": None}})
        node = await trial.verdict(name, must_fit=bool(fits))
        assert node == wish if wish in fits else node in (fits or {""}), (template, fits, wish)
        asked[wish in fits] += 1
        await (trial.disturb(name) if node else lab.api.delete(url, gracePeriodSeconds=0))
    assert min(asked[True], asked[False]) >= 3, asked
