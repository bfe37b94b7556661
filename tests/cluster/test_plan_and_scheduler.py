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
from muster.kube import edits
from muster.kube import objects as k8s
from muster.kube.client import MERGE, path
from muster.reconciler.read.facts import Facts
from muster.sandbox.kubelet import STOP_SECONDS
from muster.settings import Settings
from tests.cluster.objects import container, pod, thing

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
        async with asyncio.TaskGroup() as tasks:
            facts = Facts(self.lab.api, Settings(), tasks)
            await facts.read_once()
        ledger, around = facts.core._state.ledger, facts.pods.surroundings
        template, stored = (msgspec.convert(each, k8s.Pod) for each in (template, stored))
        labels = template.metadata.labels
        _, real, hold = facts.pods.reader.shapes(stored, [])
        predicted = around.with_volumes(
            predicted_shape(template.spec, labels, around.defaults(self.ns)), template.spec, self.ns, []
        )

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


def claim_spec(**spec):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": SIZE}, **spec}


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_plan_and_kube_scheduler_agree(lab, seed):
    if int((await lab.api.get("/version"))["minor"].rstrip("+")) < 33:
        pytest.skip("resizing and matchLabelKeys are not both on in this Kubernetes")
    trial, asked = Trial(lab, int(seed)), Counter()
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
