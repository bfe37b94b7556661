"""What the stand-ins share: an identity with the real operator's rights, and a level-based loop."""

import asyncio
import copy
import hashlib
import json

import jsonpatch

from muster.kube import objects as k8s
from muster.kube.client import MERGE, ApiError, connect, path, url_of
from muster.kube.watch import Watch
from tests.cluster.objects import PEERS

VERSIONS = {
    "Pod": "v1",
    "Job": "batch/v1",
    "StatefulSet": "apps/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "PyTorchJob": "kubeflow.org/v1",
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), "ray.io/v1"),
    **dict.fromkeys(("SparkApplication", "ScheduledSparkApplication"), "sparkoperator.k8s.io/v1beta2"),
    **dict.fromkeys(("TrainJob", "ClusterTrainingRuntime"), "trainer.kubeflow.org/v1alpha1"),
}
RBAC = "rbac.authorization.k8s.io/v1"
_BATCH_SECONDS, _RETRY_SECONDS = 0.05, 0.3


class Operator:
    """Serves one namespace, as a ServiceAccount of a namespace that has not opted in.

    Every change wakes one pass, which lists afresh and then reconciles each object.
    """

    name = ""
    kinds = ()  # What it reconciles. A kind comes before the kinds that own it.
    makes = ()  # The kinds of its objects' children.
    rights = {}  # Its verbs on other resources.
    review_pod = None  # Its pod webhook, which changes the pod in place or returns a refusal.

    def __init__(self, lab, ns):
        self.lab, self.ns = lab, ns
        self.failures = set()  # What the real operator would count against a job, or repair.
        self.suspended = set()  # The names of the objects that it has ever seen suspended.
        self.refusals = set()  # Writes that the API server refused. The test fails if there are any.
        self.paused = asyncio.Lock()  # No pass runs while a test holds this.
        self._woken, self._departing, self._deleted = asyncio.Event(), {}, set()

    @classmethod
    async def start(cls, lab, ns=None, *, cluster_wide=True):
        """Installs its kinds and runs until the lab closes. Without `cluster_wide` it has rights in `ns` alone."""
        self = cls(lab, ns or lab.ns)
        await self.install()
        kubeconfig = await self.account(lab.outside, self.name, self._rules(), "" if cluster_wide else self.ns)
        lab.kubelets.listeners.append(self._pod_changed)
        self._task = lab.box.spawn(self._run(kubeconfig))
        lab.cleanups.append(self._stop)
        return self

    async def install(self):
        await asyncio.gather(*(self.lab.install_kinds(VERSIONS[kind], kind) for kind in self.kinds))
        if self.review_pod:
            await self.lab.add_pod_webhook(f"{self.name}-{self.ns}", self._review, self.ns)

    async def account(self, home, name, rules, scope):
        """Returns the kubeconfig of a new ServiceAccount, once it has the rules in `scope`, or everywhere."""
        api, meta = self.lab.api, {"name": f"{name}-{self.ns}"}
        subject = {"kind": "ServiceAccount", "namespace": home, "name": name}
        binding = {"metadata": meta, "roleRef": {"kind": "ClusterRole", **meta}, "subjects": [subject]}
        await api.create(path("serviceaccounts", home), {"metadata": {"name": name}})
        for url, body in (
            (path(f"{RBAC}/clusterroles"), {"metadata": meta, "rules": rules}),
            (path(f"{RBAC}/{'rolebindings' if scope else 'clusterrolebindings'}", scope), binding),
        ):
            await api.create(url, body)
            self.lab.cleanups.append(lambda url=url: api.delete(f"{url}/{meta['name']}"))
        right = {"verb": "list", "group": rules[0]["apiGroups"][0], "resource": rules[0]["resources"][0]}
        asked = {"user": f"system:serviceaccount:{home}:{name}", "resourceAttributes": {"namespace": self.ns, **right}}

        async def is_granted():
            review = await api.create(path("authorization.k8s.io/v1/subjectaccessreviews"), {"spec": asked})
            return review["status"]["allowed"]

        await self.lab.until(is_granted)
        return await self.lab.box.kubeconfig_of(home, name)

    def _rules(self):
        rules = []
        for kind in (*self.kinds, *self.makes):
            plural = f"{kind.lower()}s"
            resources = [plural, f"{plural}/status"] if kind in self.kinds else [plural]
            rules.append({"apiGroups": [VERSIONS[kind].rpartition("/")[0]], "resources": resources, "verbs": ["*"]})
        others = [{"apiGroups": ["*"], "resources": [name], "verbs": verbs} for name, verbs in self.rights.items()]
        return rules + others

    async def _review(self, review):
        changed = copy.deepcopy(review["object"])
        return await self.review_pod(changed) or jsonpatch.make_patch(review["object"], changed).patch

    # The loop

    async def reconcile(self, body):
        raise NotImplementedError

    def _wake(self, *_):
        self._woken.set()

    def _pod_changed(self, pod, is_last):
        meta = pod.metadata
        if meta.namespace == self.ns:
            if is_last or meta.deletion_timestamp or pod.status.phase == "Failed":
                self._departing[meta.uid] = pod
            self._wake()

    async def _run(self, kubeconfig):
        async with connect(str(kubeconfig)) as self.api, asyncio.TaskGroup() as tasks:
            for kind in {*self.kinds, *self.makes} - {"Pod"}:
                tasks.create_task(Watch(self.api, self._url(kind), k8s.Object, self._wake, self._wake).run())
            while await self._woken.wait():
                await asyncio.sleep(_BATCH_SECONDS)
                self._woken.clear()
                async with self.paused:
                    await self._pass()

    async def _pass(self):
        # Children are read before their owners. So a suspension or a deletion is never seen later than its effects.
        self._departed = list(self._departing.values())
        self._seen = {kind: await self._list(kind) for kind in (*self.makes, *self.kinds)}
        await self._collect_garbage()
        for body in (each for kind in self.kinds for each in self._seen[kind]):
            try:
                await self.reconcile(body)
            except ApiError as error:
                if error.status not in (404, 409):
                    self.refusals.add(error.message)
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._wake)

    async def _collect_garbage(self):
        """Kubernetes' own collector takes up to 30 s to learn of a new kind, which is too long for a test."""
        everything = [each for found in self._seen.values() for each in found]
        uids = {each["metadata"]["uid"] for each in everything}
        for each in everything:
            owners = each["metadata"].get("ownerReferences", ())
            if any(owner["kind"] in self.kinds and owner["uid"] not in uids for owner in owners):
                await self.delete(each)

    async def _stop(self):
        self._task.cancel()
        (ending,) = await asyncio.gather(self._task, return_exceptions=True)
        api = self.lab.api
        for kind in reversed(self.kinds):
            for each in (await api.get(self._url(kind)))["items"]:
                if each["metadata"].get("finalizers"):
                    freed = {"metadata": {"finalizers": None}}
                    await api.unless({404}, "PATCH", url_of(each), freed, content_type=MERGE)
                await api.delete(url_of(each))
        for version in PEERS.values():
            await api.delete(path(f"{version}/podgroups", self.ns))
        if isinstance(ending, Exception):
            self.lab.checker.broken.append(f"the stand-in {self.name} crashed: {ending!r}")
        self.lab.checker.broken += [f"P13: {self.name} was refused: {each}" for each in self.refusals]

    # Reading

    def _url(self, kind):
        return url_of({"apiVersion": VERSIONS[kind], "kind": kind, "metadata": {}}, self.ns, named=False)

    async def _list(self, kind):
        found = (await self.api.get(self._url(kind)))["items"]
        return [each | {"apiVersion": VERSIONS[kind], "kind": kind} for each in found]

    def owned(self, owner, kind):
        """Returns the owner's children of that kind, by name."""
        uid = owner["metadata"]["uid"]
        return {
            name_of(each): each
            for each in self._seen[kind]
            if any(reference["uid"] == uid for reference in each["metadata"].get("ownerReferences", ()))
        }

    def lost(self, owner):
        """Returns the owner's pods that have failed or that somebody else has deleted, even if they are gone."""
        found = (each for each in self._departed if each.metadata.controller.uid == owner["metadata"]["uid"])
        return [each for each in found if each.metadata.uid not in self._deleted]

    def note_suspension(self, body):
        """What a suspended object loses is no failure."""
        self.suspended.add(name_of(body))
        self._deleted.update(each.metadata.uid for each in self.lost(body))

    # Writing

    async def create(self, body):
        await self.api.ensure(url_of(body, self.ns, named=False), body)

    async def update(self, body):
        await self.api.call("PUT", url_of(body), body)

    async def delete(self, *bodies, policy="Background"):
        for body in bodies:
            if not is_leaving(body):
                uid = body["metadata"]["uid"]
                self._deleted.add(uid)
                options = {"propagationPolicy": policy, "preconditions": {"uid": uid}}
                await self.api.unless({404, 409}, "DELETE", url_of(body), options)

    async def set_suspend(self, job, suspend):
        if job["spec"].get("suspend", False) != suspend:
            await self.update(job | {"spec": job["spec"] | {"suspend": suspend}})

    async def set_status(self, body, **fields):
        if any(body.get("status", {}).get(key) != value for key, value in fields.items()):
            await self.api.patch(f"{url_of(body)}/status", {"status": fields}, MERGE)


def child(owner, kind, name, labels=None, notes=None, version=None, **fields):
    """A name that ends with a dash is a prefix, which the API server completes."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": name_of(owner), "uid": owner["metadata"]["uid"], "controller": True}
    meta = {
        "generateName" if name.endswith("-") else "name": name,
        "labels": labels or {},
        "annotations": notes or {},
        "ownerReferences": [reference | {"blockOwnerDeletion": True}],
    }
    return {"apiVersion": version or VERSIONS[kind], "kind": kind, "metadata": meta, **fields}


def extended(template, labels=None, notes=None, **spec):
    """Returns a copy of a template with more labels, annotations and fields."""
    meta = {"labels": labels_of(template) | (labels or {}), "annotations": notes_of(template) | (notes or {})}
    return {"metadata": meta, "spec": copy.deepcopy(template["spec"]) | spec}


def pod_from(owner, name, template):
    return child(owner, "Pod", name, labels_of(template), notes_of(template), spec=template["spec"])


def conditions(**states):
    return [{"type": kind, "status": str(bool(state))} for kind, state in states.items()]


def has_condition(body, *kinds):
    found = body.get("status", {}).get("conditions", ())
    return any(each["type"] in kinds and each["status"] == "True" for each in found)


def digest(value):
    return hashlib.sha1(json.dumps(value, sort_keys=True).encode()).hexdigest()


def name_of(body):
    return body["metadata"]["name"]


def labels_of(body):
    return body.get("metadata", {}).get("labels", {})


def notes_of(body):
    return body.get("metadata", {}).get("annotations", {})


def phase_of(pod):
    return pod["status"]["phase"]


def is_leaving(body):
    return "deletionTimestamp" in body["metadata"]


def is_ready(pod):
    return has_condition(pod, "Ready") and not is_leaving(pod)
