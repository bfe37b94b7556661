"""Install, upgrade, rollback and uninstall, with real Helm."""

import re

import pytest

from muster.core.values.model import Key
from muster.kube.client import MERGE, ApiError, path
from muster.settings import Settings
from tests.cluster.balancer import refusal
from tests.cluster.objects import definition, driver, job, pod, pods, queue, thing
from tests.cluster.test_install import (
    CHART,
    USAGE_CRDS,
    assert_nothing_is_left,
    hours_of_ann,
    record_usage,
    strand_work,
)
from tests.helm.gke import PRIVATE_PORTS, RELEASED_IMAGE, SYSTEM, HelmError
from tests.released.release import FIRST

QUEUE_FILE = path("configmaps", SYSTEM, "muster-queues")
MONITOR = path("monitoring.coreos.com/v1/podmonitors", SYSTEM, "muster")
AT_HOME = ("muster", f"--namespace={SYSTEM}")
ELSEWHERE = ("muster", "--namespace=default")
TAINT = {"key": "pool", "value": "system", "effect": "NoSchedule"}
VALUES = {
    "placeholderImage": "own/pause",
    "imagePullSecrets": [{"name": "pull"}],
    "nodeSelector": {"pool": "system"},
    "tolerations": [TAINT],
    "resources": {
        "webhook": {"limits": {"memory": "300Mi"}},
        "reconciler": {"requests": {"memory": "1Gi"}},
        "uninstall": {"requests": {"cpu": "50m"}},
    },
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}, "interval": "15s"},
}


async def serving(cluster):
    """Returns once the rollout is over, and a new pod has gone through the webhook and the reconciler."""
    lab, name = cluster.lab, f"canary-{len(cluster.box.plane.processes)}"
    for role in ("webhook", "reconciler"):
        await cluster.box.kubectl("-n", SYSTEM, "rollout", "status", f"deployment/muster-{role}", "--timeout=90s")
    await lab.until(lambda: len(cluster.box.pods(SYSTEM)) == 4)
    await lab.until(cluster.has_settled, 90)

    async def is_admitted():
        try:
            stored = await lab.api.once("POST", path("pods", lab.ns) + "?dryRun=All", pod(name, 0))
        except ApiError:
            return False
        return b"schedulingGates" in stored

    await lab.until(is_admitted, 90)
    await lab.create(pod(name, 0))
    await lab.delete(*await lab.until_running(name, 1, timeout=90))
    await lab.until(lambda: not lab.pod(name))


async def fill_the_queue(lab):
    """One running pod, two placeholders, a gated pod and a held Job."""
    await lab.create(driver("app", (2, 1)), pod("waiting"), job("held", 2, as_gang=True))
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 2 and "max of 3" in lab.reason("waiting"))


def work_of(lab):
    return [{each.metadata.uid for each in group} for group in (lab.running(), lab.held(), lab.gated())]


async def test_every_value_on_a_private_cluster_from_install_to_the_next_install(cluster):
    lab, box = cluster.lab, cluster.box
    cluster.open_ports = PRIVATE_PORTS
    await lab.nodes(16)
    await box.kubelets.add_node("system", {"cpu": 4}, {"pool": "system"}, taints=[TAINT])
    with pytest.raises(ApiError, match="insufficient quota to match these scopes"):
        await lab.api.once("POST", path("pods", lab.outside), pod("p", priorityClassName="system-cluster-critical"))
    await lab.create(definition("monitoring.coreos.com/v1", "PodMonitor"))
    await box.kubectl("wait", "--for=condition=Established", "crd/podmonitors.monitoring.coreos.com")

    await cluster.helm("install", *ELSEWHERE, CHART, "--wait", values=VALUES | {"webhookPort": 10250})
    await serving(cluster)
    await lab.queues(queue("default", max=3))
    await fill_the_queue(lab)
    placeholders = (await lab.api.get(path("pods", "muster-placeholders")))["items"]
    assert [each["spec"]["imagePullSecrets"] for each in placeholders] == [[{"name": "pull"}]] * 2
    monitor = await lab.api.get(MONITOR)
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    (endpoint,), selector = monitor["spec"]["podMetricsEndpoints"], monitor["spec"]["selector"]["matchLabels"]
    secret = await lab.api.get(path("secrets", SYSTEM, endpoint["authorization"]["credentials"]["name"]))
    token = await box.token_of(SYSTEM, secret["metadata"]["annotations"]["kubernetes.io/service-account.name"])
    assert await cluster.scrape(token) == [True] * 4 and await cluster.scrape("") == [False] * 4
    for each in box.pods(SYSTEM):
        assert selector.items() <= each.metadata.labels.items()
        assert {"name": endpoint["port"], "containerPort": 8080, "protocol": "TCP"} in (
            cluster.ran[each.metadata.name]["containers"][0]["ports"]
        )

    work = work_of(lab)
    cluster.open_ports = {443}
    await cluster.helm("upgrade", *ELSEWHERE, CHART, "--reuse-values", "--set=webhookPort=443,podMonitor.enabled=false")
    await serving(cluster)
    assert work_of(lab) == work and not await lab.api.find(MONITOR)
    cluster.open_ports = {10250}
    await cluster.helm("rollback", *ELSEWHERE)
    await serving(cluster)
    assert work_of(lab) == work and await lab.api.find(MONITOR)

    await cluster.helm("uninstall", *ELSEWHERE)
    await cluster.helm("install", *ELSEWHERE, CHART, values=VALUES | {"webhookPort": 10250})
    await lab.until(lambda: len(lab.running()) == 4 and not lab.placeholders())
    await serving(cluster)
    await lab.create(pod("late"))
    await lab.until_reason("late", "max of 3")  # The queue file has stayed.

    specs = cluster.ran.values()
    assert all((each["nodeName"], each["imagePullSecrets"]) == ("system", [{"name": "pull"}]) for each in specs)
    assert {each["serviceAccountName"]: each["containers"][0]["resources"] for each in specs} == {
        "muster-webhook": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "300Mi"}},
        "muster-reconciler": {"requests": {"cpu": "250m", "memory": "1Gi"}},
        "muster-uninstall": {"requests": {"cpu": "50m"}},
    }


async def test_the_releases_chart_upgrades_and_rolls_back(cluster):
    lab, box = cluster.lab, cluster.box
    await lab.nodes(16)
    await cluster.helm("install", *ELSEWHERE, FIRST.folder / "manifests", f"--set=image={RELEASED_IMAGE}")

    async def is_refused():
        return "insufficient quota to match these scopes" in await box.kubectl("-n", SYSTEM, "get", "events")

    await lab.until(is_refused)
    assert not box.pods(SYSTEM)
    # As its users on GKE must.
    quota = ("-n", SYSTEM, "quota", "by-hand")
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]}
    by_hand = thing("v1", "ResourceQuota", "by-hand", spec={"scopeSelector": {"matchExpressions": [scope]}})
    await lab.create(by_hand, ns=SYSTEM)
    await serving(cluster)
    await lab.queues(queue("default", max=3))
    await fill_the_queue(lab)
    work = work_of(lab)

    upgrade = ("upgrade", *ELSEWHERE, CHART, "--reuse-values", "--set=image=muster:new")
    for command in (upgrade, ("rollback", *ELSEWHERE, "1"), upgrade):
        await cluster.helm(*command)
        await serving(cluster)
        images = {cluster.ran[each.metadata.name]["containers"][0]["image"] for each in box.pods(SYSTEM)}
        assert (images, work_of(lab)) == ({"muster:new" if command is upgrade else RELEASED_IMAGE}, work)

    await box.kubectl("delete", *quota)
    await cluster.helm("uninstall", *ELSEWHERE)
    await assert_nothing_is_left(lab, but=USAGE_CRDS)
    assert await lab.api.find(QUEUE_FILE)
    assert (await lab.api.get(path("namespaces", name=SYSTEM)))["status"]["phase"] == "Active"


async def test_removing_the_chart_leaves_nothing_behind_while_muster_is_down(cluster):
    lab, box = cluster.lab, cluster.box
    url = f"--set=url=https://127.0.0.1:{box.webhook_port}"
    await cluster.helm("install", *AT_HOME, CHART, "--create-namespace", url)
    await box.start_roles()
    await cluster.helm("upgrade", *AT_HOME, CHART, "--reuse-values")
    assert not await refusal(lab)
    await strand_work(lab)
    await cluster.helm("uninstall", *AT_HOME)
    await assert_nothing_is_left(lab, but=USAGE_CRDS)
    assert not (await lab.api.get(path("resourcequotas", SYSTEM)))["items"]

    # The namespaces that it left do not stand in the way of a release of another name.
    await cluster.helm("install", "other", "--namespace=default", CHART, url)


async def test_the_queue_file_and_the_usage_history_stay_until_values_delete_them(cluster):
    lab, box = cluster.lab, cluster.box
    box.settings = Settings(Key(SYSTEM, "other"))
    values = {"url": f"https://127.0.0.1:{box.webhook_port}", "queuesFrom": f"{SYSTEM}/other"}
    await cluster.helm("install", *ELSEWHERE, CHART, values=values)
    await box.start_roles()
    await lab.nodes(4)
    await lab.queues(queue("default", max=3))
    hours = await record_usage(lab)
    await cluster.helm("uninstall", *ELSEWHERE)
    for replica in (box.webhook, box.reconciler):
        await replica.process.stop()

    # A release of another name does not own the CRDs that were kept.
    release = ("second", "--namespace=default")
    await cluster.helm("install", *release, CHART, values=values)
    await box.start_roles()
    await lab.create(*pods("p", 4))
    await lab.until_reason("p", "max of 3")
    assert await hours_of_ann(lab) == pytest.approx(hours, rel=0.02)

    deleting = "--set=uninstall.deleteQueueFile=true,uninstall.deleteUsageHistory=true"
    await cluster.helm("upgrade", *release, CHART, "--reuse-values", deleting)
    await cluster.helm("uninstall", *release)
    await assert_nothing_is_left(lab)
    left = (await lab.api.get(path("configmaps", SYSTEM)))["items"]
    assert [each["metadata"]["name"] for each in left] == ["kube-root-ca.crt"]


async def test_a_kept_crd_of_another_version_is_upgraded_after_the_commands_that_the_chart_prints(cluster, request):
    older = definition("muster.sh/v1alpha1", "UsageReport")
    await cluster.lab.create(older)
    with pytest.raises(HelmError, match="another version of muster") as refused:
        await cluster.helm("install", *ELSEWHERE, CHART)
    for command in re.findall(r"`kubectl (.*?)`", str(refused.value)):
        await cluster.box.kubectl(*command.split())
    flags = ["--force-conflicts"] if request.node.callspec.params["cluster"] == "helm-4" else []
    await cluster.helm("install", *ELSEWHERE, CHART, *flags)
    assert "What `muster usage` reads" in await cluster.box.kubectl("get", "crd", USAGE_CRDS[0], "-o", "json")


async def test_namespaces_that_are_there_already(cluster):
    lab, box = cluster.lab, cluster.box
    install, placeholders = ("install", *ELSEWHERE, CHART), path("namespaces", name="muster-placeholders")
    for name in (SYSTEM, "muster-placeholders"):
        await box.kubectl("create", "namespace", name)
    label = "label --overwrite namespace muster-placeholders pod-security.kubernetes.io/enforce=restricted"
    with pytest.raises(HelmError, match=f"kubectl {label}"):
        await cluster.helm(*install)
    await box.kubectl(*label.split())

    await lab.api.patch(placeholders, {"metadata": {"finalizers": ["example.com/slow"]}}, MERGE)
    await lab.api.delete(placeholders)
    with pytest.raises(HelmError, match="kubectl wait --for=delete namespace/muster-placeholders"):
        await cluster.helm(*install)
    await lab.api.patch(placeholders, {"metadata": {"finalizers": None}}, MERGE)
    await box.kubectl("wait", "--for=delete", "namespace/muster-placeholders", "--timeout=60s")
    await cluster.helm(*install)

    await cluster.helm("upgrade", *ELSEWHERE, CHART)
    assert (await lab.api.get(placeholders))["status"]["phase"] == "Active"


async def test_the_chart_installs_straight_after_muster_uninstall(cluster):
    await cluster.box.start_muster()
    await cluster.lab.nodes(4)
    hours = await record_usage(cluster.lab)
    code, output = await cluster.lab.muster("uninstall", "--yes")
    assert code == 0 and "terminating" not in output, output
    await cluster.helm("install", *AT_HOME, CHART, "--create-namespace")
    assert await hours_of_ann(cluster.lab) == pytest.approx(hours, rel=0.02)
