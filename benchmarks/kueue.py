"""Kueue as a contender, from a binary and CRDs that the caller supplies."""

import base64
import json
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.rig import NAMESPACE
from muster.admission import issuing
from muster.sandbox.processes import free_port, until
from tests.cluster.objects import thing

_VERSION, _PREFIX = "kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/"
_HOST = "kubernetes.io/hostname"
_AS_IT_SHIPS = {"Job.batch": 5, "Pod": 5} | {
    f"{kind}.kueue.x-k8s.io": workers for kind, workers in (("Workload", 10), ("LocalQueue", 5), ("ClusterQueue", 5))
}
# It reads a certificate for its metrics from a fixed path, so it gets an /etc of its own.
_PRIVATE_ETC = (
    'mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs && exec "$@"'
)


def contenders(binary, crds):
    return {
        "Kueue": partial(_start, binary, crds, False),
        "Kueue, topology-aware": partial(_start, binary, crds, True),
    }


async def _start(binary, crds, by_topology, rig):
    box, port = rig.box, free_port()
    folder, files = box.plane.folder / "kueue", issuing.renew({}, ["127.0.0.1"], datetime.now(UTC), timedelta(days=1))
    folder.mkdir()
    for name, content in (files | {"config": json.dumps(_configuration(folder, port)).encode()}).items():
        (folder / name).write_bytes(content)
    await box.kubectl("create", "-f", crds)
    await box.kubectl("wait", "--for=condition=Established", "-f", crds)
    await box.add_namespace("kueue-system", opted_in=False)
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", _PRIVATE_ETC, folder, binary]
    flags = [f"--config={folder / 'config'}", "--zap-log-level=error"]
    rig.processes = [box.plane.run("kueue", [*command, *flags], KUBECONFIG=str(box.plane.kubeconfig))]
    objects = [*_queues(rig.nodes * rig.cpus, by_topology), *_webhooks(port, files[issuing.BUNDLE])]
    await box.kubectl("-n", NAMESPACE, "create", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    async def is_active():
        box.plane.check_alive("kueue")
        return "True" in await box.kubectl("get", "clusterqueue/open", "-o=jsonpath={.status.conditions[0].status}")

    await until(is_active, 60, 0.5)
    rig.marks = partial(_marks, by_topology)
    rig.job_labels = lambda _: {f"{_PREFIX}queue-name": "open"}
    rig.holds_quota.append(f"{_VERSION}/workloads")  # That of a deleted group waits for new pods.


def _marks(by_topology, name, size, queue):
    labels = {f"{_PREFIX}queue-name": queue}
    notes = {f"{_PREFIX}podset-unconstrained-topology": "true"} if by_topology else {}
    if size == 1:
        return labels, notes
    return labels | {f"{_PREFIX}pod-group-name": name}, notes | {f"{_PREFIX}pod-group-total-count": str(size)}


def _configuration(folder, port):
    return {
        "apiVersion": f"config.{_VERSION}",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(folder)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "controller": {"groupKindConcurrency": _AS_IT_SHIPS},
        "clientConnection": {"qps": 2000, "burst": 2000},
        "integrations": {"frameworks": ["batch/job", "pod"]},
        "featureGates": {"VisibilityOnDemand": False},
    }


def _queues(cpus, by_topology):
    flavor = {"nodeLabels": {"pool": "bench"}, "topologyName": "hosts"} if by_topology else {}
    yield thing(_VERSION, "Topology", "hosts", spec={"levels": [{"nodeLabel": _HOST}]})
    yield thing(_VERSION, "ResourceFlavor", "nodes", spec=flavor)
    for name, quota in (("open", cpus), ("full", 1)):
        flavors = [{"name": "nodes", "resources": [{"name": "cpu", "nominalQuota": quota}]}]
        spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}
        yield thing(_VERSION, "ClusterQueue", name, spec=spec)
        yield thing(_VERSION, "LocalQueue", name, spec={"clusterQueue": name})


def _webhooks(port, bundle):
    """Those of its shipped webhooks that pods, Jobs and Workloads pass through."""
    targets = {
        "-v1-pod": ("", "v1", ["pods"]),
        "batch-v1-job": ("batch", "v1", ["jobs"]),
        "kueue-x-k8s-io-v1beta2-workload": (*_VERSION.split("/"), ["workloads", "workloads/status"]),
    }
    for kind, route, operations in (
        ("Mutating", "mutate", ["CREATE"]),
        ("Validating", "validate", ["CREATE", "UPDATE"]),
    ):
        hooks = [
            {
                "name": f"{resources[0]}.kueue.x-k8s.io",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {
                    "url": f"https://127.0.0.1:{port}/{route}-{suffix}",
                    "caBundle": base64.b64encode(bundle).decode(),
                },
                "rules": [
                    {"apiGroups": [group], "apiVersions": [version], "operations": operations, "resources": resources}
                ],
            }
            for suffix, (group, version, resources) in targets.items()
        ]
        yield thing("admissionregistration.k8s.io/v1", f"{kind}WebhookConfiguration", "kueue", webhooks=hooks)
