"""A stand-in for a CSI driver's provisioner: it makes a volume where kube-scheduler has selected a node."""

import asyncio
from contextlib import suppress

from muster.kube.client import MERGE, ApiError, path, url_of
from tests.cluster.objects import thing

DRIVER, STORAGE = "late.example.com", "storage.k8s.io/v1"
HOST, ZONE = "kubernetes.io/hostname", "late.example.com/zone"
_SELECTED = "volume.kubernetes.io/selected-node"


def claim_spec(gibibytes=1, mode="ReadWriteOnce"):
    return {"accessModes": [mode], "storageClassName": "late", "resources": {"requests": {"storage": f"{gibibytes}Gi"}}}


def scratch(gibibytes):
    return [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(gibibytes)}}}]


class Provisioner:
    """Its volumes reach the nodes that share a value of the label `key`."""

    def __init__(self, lab, key):
        self.lab, self.key, self.free, self.refusals = lab, key, {}, 0

    async def start(self, *, tracks_capacity):
        self.tracks_capacity = tracks_capacity
        await self.lab.create(
            thing(STORAGE, "CSIDriver", DRIVER, spec={"storageCapacity": tracks_capacity}),
            thing(STORAGE, "StorageClass", "late", provisioner=DRIVER, volumeBindingMode="WaitForFirstConsumer"),
        )
        task = self.lab.box.spawn(self._run())

        async def stop():
            task.cancel()
            for place in self.free:  # They apply to the whole cluster for as long as the namespace lingers.
                await self.lab.api.delete(path("csistoragecapacities", self.lab.ns, place))

        self.lab.cleanups.append(stop)
        return self

    async def set_free(self, place, gibibytes):
        self.free[place] = gibibytes
        fields = {"storageClassName": "late", "nodeTopology": {"matchLabels": {self.key: place}}}
        body = thing(STORAGE, "CSIStorageCapacity", place, capacity=f"{gibibytes}Gi", **fields)
        await self.lab.api.apply(path("csistoragecapacities", self.lab.ns, place), body)

    async def _run(self):
        done = set()
        while True:
            for claim in (await self.lab.api.get(path("persistentvolumeclaims", self.lab.ns)))["items"]:
                meta = claim["metadata"]
                if _SELECTED in meta.get("annotations", {}) and meta["uid"] not in done:
                    with suppress(ApiError):
                        if await self._provision(claim):
                            done.add(meta["uid"])
            await asyncio.sleep(0.1)

    async def _provision(self, claim):
        meta, spec = claim["metadata"], claim["spec"]
        node = await self.lab.api.get(path("nodes", name=meta["annotations"][_SELECTED]))
        place, size = node["metadata"]["labels"][self.key], spec["resources"]["requests"]["storage"]
        if self.tracks_capacity:
            left = self.free[place] - int(size.removesuffix("Gi"))
            if left < 0:  # A provisioner gives the claim back to kube-scheduler in this way.
                self.refusals += 1
                url = url_of({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": meta})
                await self.lab.api.patch(url, {"metadata": {"annotations": {_SELECTED: None}}}, MERGE)
                return False
            await self.set_free(place, left)
        term = {"matchExpressions": [{"key": self.key, "operator": "In", "values": [place]}]}
        volume = {
            "accessModes": spec["accessModes"],
            "storageClassName": "late",
            "capacity": {"storage": size},
            "csi": {"driver": DRIVER, "volumeHandle": meta["uid"]},
            "claimRef": {key: meta[key] for key in ("namespace", "name", "uid")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        await self.lab.create(thing("v1", "PersistentVolume", f"for-{meta['uid']}", spec=volume))
        return True
