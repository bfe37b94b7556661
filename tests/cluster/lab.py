"""One test's view of the sandbox: its own namespace, nodes and queues."""

import asyncio
import base64
import json
import os
import secrets
import ssl
import sys
import time
from collections import Counter

import pytest
from aiohttp import web

from muster import names
from muster.admission import issuing
from muster.core.values.queues import lineage
from muster.core.values.resources import parse_quota
from muster.kube.client import MERGE, path, url_of
from muster.kube.shapes import request_of
from muster.sandbox.kubelet import sleeper
from muster.sandbox.processes import free_port, until
from tests.cluster.checker import Checker, gang_of, is_gated, is_placeholder, seats_of
from tests.cluster.objects import PEERS, definition, pod_group_definition, pods, queue_file, resource_quota, thing

PLACEHOLDERS = "muster-placeholders"
_CLUSTER_WIDE = ("PriorityClass", "PersistentVolume", "StorageClass", "RuntimeClass", "CustomResourceDefinition")
_CLUSTER_WIDE += ("WorkloadPriorityClass", "CSINode", "CSIDriver", "DeviceClass", "ClusterTrainingRuntime")
_CONTROLLERS = ("cronjobs", "jobs", "deployments", "replicasets", "statefulsets", "daemonsets")


def collection_of(body, namespace):
    kind = body["kind"]
    is_global = kind in _CLUSTER_WIDE or kind.endswith(
        ("Configuration", "FlowSchema", "AdmissionPolicy", "PolicyBinding")
    )
    return url_of(body, "" if is_global else namespace, named=False)


class Lab:
    def __init__(self, box):
        self.box, self.api, self.kubelets = box, box.api, box.kubelets
        self.checker = Checker()
        self.namespaces, self.cleanups, self.expected_errors = [], [], []
        self._log_starts = {name: len(each.output()) for name, each in self._muster_processes()}

    async def open(self):
        self.kubelets.listeners.append(self.checker)
        self.ns = await self.namespace()
        self.opened_at = time.time()
        self.outside = await self.namespace(opted_in=False)

    # Acting

    async def namespace(self, **settings):
        self.namespaces.append(f"t{secrets.token_hex(4)}")
        await self.box.add_namespace(self.namespaces[-1], **settings)
        return self.namespaces[-1]

    async def nodes(self, *cpus, labels=None, **resources):
        for cpu in cpus:
            await self.kubelets.add_node(f"n{len(self.kubelets.nodes)}", {"cpu": cpu, **resources}, labels)

    async def queues(self, *queues, **settings):
        await self.box.set_queues(queue_file(*queues, **settings))

    async def create(self, *bodies, ns=None):
        """In order. Returns the last one as it was stored."""
        for body in bodies:
            url = collection_of(body, ns or self.ns)
            stored = await self.api.create(url, body)
            if "/namespaces/" not in url and body["kind"] != "CustomResourceDefinition":
                self.cleanups.append(lambda url=url, body=body: self.api.delete(f"{url}/{body['metadata']['name']}"))
        return stored

    async def kubectl(self, *arguments, stdin=""):
        stdin = stdin if isinstance(stdin, str) else json.dumps(stdin)
        return await self.box.kubectl("-n", self.ns, *arguments, stdin=stdin)

    async def create_as(self, user, body, *groups, verb="create"):
        """The user has every right in the namespace, and none outside it."""
        role = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
        await self.grant(user, role)
        flags = [f"--as={user}", *(f"--as-group={group}" for group in groups)]
        return await self.kubectl(*flags, verb, "--validate=false", "-f", "-", stdin=body)

    async def grant(self, user, rule, ns=None):
        ns = ns or self.ns
        rbac, meta = "rbac.authorization.k8s.io", {"name": user.replace(":", "-")}
        binding = {"roleRef": {"kind": "Role", **meta}, "subjects": [{"kind": "User", "name": user}]}
        await self.api.ensure(path(f"{rbac}/v1/roles", ns), {"metadata": meta, "rules": [rule]})
        await self.api.ensure(path(f"{rbac}/v1/rolebindings", ns), {"metadata": meta, **binding})
        asked = {"user": user, "resourceAttributes": {"namespace": ns, "verb": "get", "resource": "pods"}}

        async def is_granted():
            review = await self.api.create(path("authorization.k8s.io/v1/subjectaccessreviews"), {"spec": asked})
            return review["status"]["allowed"]

        await until(is_granted)

    async def viewer(self):
        """The kubeconfig of a user who can see this namespace and no other."""
        subject = {"kind": "ServiceAccount", "name": "default"}
        binding = {
            "metadata": {"name": "view"},
            "roleRef": {"kind": "ClusterRole", "name": "view"},
            "subjects": [subject],
        }
        await self.api.create(path("rbac.authorization.k8s.io/v1/rolebindings", self.ns), binding)
        return await self.box.kubeconfig_of(self.ns, "default")

    async def add_quota(self, cpu):
        await self.create(resource_quota(cpu))
        await self.kubectl("wait", "--for=jsonpath={.status.used.requests\\.cpu}=0", "resourcequota/team")

    async def forbid(self, resource, expression, message, ns=None, operation="CREATE"):
        """Someone else's admission policy, in force on return. Returns what lifts it."""
        group, name, ns = "admissionregistration.k8s.io/v1", f"t{secrets.token_hex(4)}", ns or self.ns
        rules = [
            {"apiGroups": ["*"], "apiVersions": ["*"], "operations": [verb], "resources": resources.split()}
            for verb, resources in ((operation, resource), ("CREATE", "configmaps"))
        ]
        match = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}}, "resourceRules": rules}
        expression = f"request.resource.resource == 'configmaps' ? request.name != 'probe' : {expression}"
        policy = {"matchConstraints": match, "validations": [{"expression": expression, "message": message}]}
        binding = {"policyName": name, "validationActions": ["Deny"]}
        await self.create(thing(group, "ValidatingAdmissionPolicy", name, spec=policy))
        await self.create(thing(group, "ValidatingAdmissionPolicyBinding", name, spec=binding))
        probe = "POST", path("configmaps", ns) + "?dryRun=All", thing("v1", "ConfigMap", "probe")
        await self.until_equal(lambda: self.api.unless({422}, *probe), False)
        return self.cleanups[-1]

    async def install_peers(self):
        for body in map(pod_group_definition, PEERS.values()):
            await self.api.ensure(collection_of(body, ""), body)
        for api_version in PEERS.values():
            await self.until(lambda api_version=api_version: self.api.find(path(f"{api_version}/podgroups")))

    async def install_kinds(self, api_version, *kinds, **settings):
        for body in (definition(api_version, kind, **settings) for kind in kinds):
            await self.api.ensure(collection_of(body, ""), body)
            await self.until(lambda body=body: self.api.find(path(f"{api_version}/{body['spec']['names']['plural']}")))

    async def mutate_pods(self, patch, before_answering=None):
        """Somebody else's webhook, which patches each new pod in the namespace once. It is in force on return."""

        async def decide(review):
            if before_answering:
                await before_answering(review)
            labels = review["object"]["metadata"].get("labels", {})
            marking = {"op": "add", "path": "/metadata/labels", "value": labels | {"patched": "true"}}
            return [marking] if "patched" in labels else [*patch, marking]

        await self.add_pod_webhook(self.ns, decide)

    async def add_pod_webhook(self, name, decide, ns=None, more=()):
        """`decide` returns a JSON patch, or the text of a refusal. Webhooks are called in the order of their names."""
        ns, reviewed = ns or self.ns, set()

        async def answer(request):
            review = (await request.json())["request"]
            reviewed.add(review.get("name"))
            decision = await decide(review)
            if isinstance(decision, str):
                response = {"allowed": False, "status": {"message": decision}}
            else:
                patch = base64.b64encode(json.dumps(decision).encode()).decode()
                response = {"allowed": True, "patchType": "JSONPatch", "patch": patch}
            response["uid"] = review["uid"]
            return web.json_response(
                {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
            )

        folder, port, app = self.box.plane.folder, free_port(), web.Application()
        app.router.add_post("/", answer)
        tls, runner = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.AppRunner(app, shutdown_timeout=0.1)
        tls.load_cert_chain(folder / issuing.LEAF, folder / issuing.KEY)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        self.cleanups.append(runner.cleanup)
        hook = {
            "name": "patch.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://127.0.0.1:{port}/",
                "caBundle": base64.b64encode((folder / issuing.BUNDLE).read_bytes()).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods", *more]}
            ],
        }
        await self.create(
            thing("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", name, webhooks=[hook])
        )

        async def is_in_force():
            # The queue file may have no place for the probe. That refusal comes after the webhooks that mutate.
            await self.api.unless({400, 403}, "POST", path("pods", ns) + "?dryRun=All", *pods("probe", 1))
            return "probe-0" in reviewed

        await self.until(is_in_force)

    async def remove_peers(self):
        await self.kubectl(
            "delete", "crd", "--ignore-not-found", *(f"podgroups.{v.split('/')[0]}" for v in PEERS.values())
        )

    async def muster(self, *arguments, kubeconfig=None):
        """Returns the exit code and all that the command printed."""
        source = {key: os.environ[key] for key in os.environ.keys() & {"PYTHONPATH"}}
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "muster", *map(str, arguments)),
            env={"KUBECONFIG": str(kubeconfig or self.box.plane.kubeconfig), "COLUMNS": "200", **source},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await child.communicate())[0].decode()
        return child.returncode, output

    async def finish(self, prefix, exit_code=0):
        await asyncio.gather(*(self.kubelets.end(pod, exit_code) for pod in self.running(prefix)))

    async def delete(self, pod, **options):
        await self.api.delete(path("pods", pod.metadata.namespace, pod.metadata.name), **options)

    async def evict(self, pod):
        meta = pod.metadata
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": meta.name}}
        await self.api.create(path("pods", meta.namespace, meta.name, "eviction"), body)

    async def cordon(self, node, cordoned=True):
        await self.api.patch(path("nodes", name=node), {"spec": {"unschedulable": cordoned}}, MERGE)

    async def restart_reconciler(self):
        self.box.reconciler.process.kill()
        await self.start_reconciler()

    async def start_reconciler(self):
        self.box.reconciler.process.start()
        await self.until(lambda: self.box.reconciler.metric("muster_leader"), 40)

    # Looking

    def pods(self, prefix=""):
        return [pod for ns in self.namespaces for pod in self.box.pods(ns, prefix)]

    def pod(self, name):
        return next((pod for pod in self.pods(name) if pod.metadata.name == name), None)

    def running(self, prefix=""):
        return [pod for pod in self.in_phase("Running", prefix) if not pod.metadata.deletion_timestamp]

    def in_phase(self, phase, prefix=""):
        return [pod for pod in self.pods(prefix) if pod.status.phase == phase]

    def gated(self, prefix=""):
        return [pod for pod in self.pods(prefix) if is_gated(pod)]

    def counts(self, *prefixes):
        return tuple(len(self.running(f"{prefix}-")) for prefix in prefixes)

    def placeholders(self, gang=None):
        found = filter(is_placeholder, self.box.pods(PLACEHOLDERS))
        return [pod for pod in found if gang in (None, gang_of(pod)[1])]

    def held(self, gang=None):
        return [pod for pod in self.placeholders(gang) if pod.status.phase == "Running"]

    def reason(self, prefix):
        return next((pod.status.condition("PodScheduled").message for pod in self.gated(prefix)), "")

    async def events(self, reason, ns=None):
        found = await self.api.get(path("events", ns or self.ns), fieldSelector=f"reason={reason},source=muster")
        return [f"{each['involvedObject']['name']}: {each['message']}" for each in found["items"]]

    async def record(self, name):
        return (await self.api.find(path("gangs", self.ns, name)) or {}).get("status", {})

    async def usage(self):
        found = (await self.api.get(path("queueusages")))["items"]
        return {
            each["spec"]["path"]: {n: parse_quota(n, a) for n, a in each["status"]["used"].items()}
            for each in found
            if each["status"]["used"]
        }

    async def used(self, queue="root", resource="cpu"):
        amount = (await self.usage()).get(queue, {}).get(resource, 0)
        return amount / 1000 if resource == "cpu" else amount

    # Waiting

    async def until(self, condition, timeout=25):
        try:
            return await until(condition, timeout, 0.05)
        except TimeoutError as error:
            pytest.fail(f"{error}\n{await self.describe()}")

    async def until_running(self, prefix, count, timeout=25):
        await self.until(lambda: len(self.running(prefix)) == count, timeout)
        return self.running(prefix)

    async def until_reason(self, prefix, text):
        await self.until(lambda: text in self.reason(prefix))

    async def until_equal(self, read, expected, timeout=25):
        async def is_equal():
            return await read() == expected

        await self.until(is_equal, timeout)

    async def until_phase(self, name, phase):
        async def read():
            return (await self.record(name)).get("phase")

        await self.until_equal(read, phase)

    async def stays(self, condition, seconds):
        """For what must not happen. Fails as soon as the condition stops holding."""
        end = time.monotonic() + seconds
        await until(lambda: not condition() or time.monotonic() > end, seconds + 10)
        assert condition(), await self.describe()

    async def describe(self):
        rows = [
            f"{pod.metadata.namespace}/{pod.metadata.name} {pod.status.phase} {pod.status.reason} "
            f"node={pod.spec.node_name} nominated={pod.status.nominated_node_name} "
            f"{pod.status.condition('PodScheduled').message}"
            for pod in sorted(self.kubelets.pods.values(), key=lambda pod: pod.has_ended)
        ]
        return "\n".join([*rows[:60], await self.box.kubectl("get", "gangs,queueusages", "-A"), *self.log()[-15:]])

    def log(self):
        outputs = (each.output()[self._log_starts.get(name, 0) :] for name, each in self._muster_processes())
        return [line for output in outputs for line in output.splitlines()]

    def _muster_processes(self):
        return [(name, each) for name, each in self.box.plane.processes.items() if name.startswith("muster")]

    # What every scenario ends with

    async def assert_usage_matches_pods(self):
        async def matches():
            actual = Counter()
            for pod in self.kubelets.pods.values():
                if pod.has_ended or is_gated(pod) or pod.spec.node_name not in ("", *self.kubelets.nodes):
                    continue
                is_daemon = pod.metadata.controller.kind == "DaemonSet"
                if is_placeholder(pod) or (pod.metadata.namespace in managed and not is_daemon):
                    actual.update(request_of(pod.spec) | {"pods": seats_of(pod)})
                    if queue := pod.metadata.annotations.get("muster.sh/assigned-queue"):
                        actual.update({step: request_of(pod.spec).get("cpu", 0) for step in lineage(queue)})
            usage = await self.usage()
            # Flavors and DRA's devices have tests of their own.
            usage = {
                q: {n: a for n, a in used.items() if "@" not in n and "deviceclass" not in n}
                for q, used in usage.items()
            }
            by_queue = all(usage.get(q, {}).get("cpu", 0) >= n for q, n in actual.items() if q.startswith("root"))
            return by_queue and usage.get("root", {}) == {k: n for k, n in actual.items() if not k.startswith("root")}

        found = await self.api.get(path("namespaces"), labelSelector="muster.sh/enabled=true")
        managed = {each["metadata"]["name"] for each in found["items"]}
        await self.until(matches)

    async def close(self):
        self.kubelets.listeners.clear()  # Members that are deleted during a hand-over would look like a broken P1.
        for cleanup in reversed(self.cleanups):
            await cleanup()
        for namespace in self.namespaces:
            for resource in _CONTROLLERS:
                await self.api.delete(path(resource, namespace), propagationPolicy="Background")

        async def is_empty():
            for namespace in self.namespaces:
                await self.api.delete(path("pods", namespace), gracePeriodSeconds=0)
            records = (await self.api.get(path("gangs")))["items"]
            return not (self.kubelets.pods or records or await self.usage())

        try:
            await self.until(is_empty)  # P7
        finally:
            self.kubelets.stop_seconds, self.kubelets.runtime = 0, sleeper
            turned_away, self.kubelets.turned_away = self.kubelets.turned_away, []
            self.kubelets.nodes.clear()
            await self.api.delete(path("nodes"))
            await self.box.set_queues(None)
            for namespace in self.namespaces:  # muster would go on writing each one's copy of the queues.
                opt_out = {"metadata": {"labels": {names.ENABLED: None}}}
                await self.api.unless({404}, "PATCH", path("namespaces", name=namespace), opt_out, content_type=MERGE)
        assert not turned_away and not self.checker.broken, (turned_away, self.checker.broken)
        errors = [line for line in self.log() if '"level": "error"' in line or not line.startswith("{")]
        unexpected = [line for line in errors if not any(text in line for text in self.expected_errors)]
        assert not unexpected, unexpected[:5]
