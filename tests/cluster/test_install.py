"""Manifests, the chart, `muster doctor` and `muster uninstall`."""

import asyncio
import json
import sys

import pytest
from ruamel.yaml import YAML

from muster.admission.serving import SECRET, host_of
from muster.bundled import bundled
from muster.core.values.model import Key
from muster.core.values.timing import HistoryRecord
from muster.kube.client import path
from muster.reconciler.records import HISTORY_URL, history_object
from muster.sandbox import binaries
from muster.sandbox.binaries import SandboxError
from muster.sandbox.kubelet import sleeper
from muster.settings import Settings
from tests.cluster.balancer import refusal
from tests.cluster.objects import driver, job, pod, pods, priority_class, queue, thing

CHART = bundled("manifests")


async def helm(box, *arguments):
    programs = await binaries.fetch("helm", ["kubernetes-helm"])
    command = [programs / "helm", *arguments]
    process = box.plane.run(f"helm-{len(box.plane.processes)}", command, KUBECONFIG=str(box.plane.kubeconfig))
    assert await process.ended(90) == 0, process.output()
    return "\n".join(line for line in process.output().splitlines() if not line.startswith("WARNING"))


def by_name(text):
    found = filter(None, YAML(typ="safe").load_all(text))
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in found}


async def test_kustomize_renders_what_muster_manifests_prints(lab):
    _, printed = await lab.muster("manifests", "--image=muster:0.1.0")
    assert by_name(await lab.box.kubectl("kustomize", CHART)) == by_name(printed)


@pytest.mark.parametrize(
    "settings",
    [
        {"image": ("--image", "muster:0.1.0")},
        {"url": ("--url", "https://127.0.0.1:8443/")},
        {
            "image": ("--image", "own/muster:2"),
            "queuesFrom": ("--queues-from", "yunikorn/yunikorn-configs"),
            "placeholderImage": ("--placeholder-image", "own/pause"),
            "replaceSchedulers[0]": ("--replace-scheduler", "volcano"),
            "trustedControllers[0]": ("--trusted-controller", "system:serviceaccount:a:b"),
            "autoscaling": ("--autoscaling", True),
        },
    ],
    ids=["defaults", "outside the cluster", "every setting"],
)
async def test_the_chart_renders_what_muster_manifests_prints(lab, settings):
    values = [f"--set={key}={str(value).lower()}" for key, (_, value) in settings.items()]
    flags = [flag if value is True else f"{flag}={value}" for flag, value in settings.values()]
    _, printed = await lab.muster("manifests", *flags)
    assert by_name(await helm(lab.box, "template", "muster", CHART, "--no-hooks", *values)) == by_name(printed)


async def test_the_deployments_pass_restricted_pod_security(lab):
    _, printed = await lab.muster("manifests", "--image=muster")
    deployments = [each for (kind, _, _), each in by_name(printed).items() if kind == "Deployment"]
    assert len(deployments) == 2
    for each in deployments:
        body = {"metadata": {"name": "probe"}, "spec": each["spec"]["template"]["spec"]}
        await lab.api.create(path("pods", "muster-system") + "?dryRun=All", body)


async def test_the_cert_manager_overlay_asks_for_the_secret_and_the_name_that_muster_serves(lab):
    objects = by_name(await lab.box.kubectl("kustomize", bundled("certs") / "cert-manager"))
    asked = objects["Certificate", "muster-system", "muster-webhook"]["spec"]
    hooks = objects["MutatingWebhookConfiguration", None, "muster"]["webhooks"]
    assert (path("secrets", "muster-system", asked["secretName"]), set(asked["dnsNames"])) == (
        SECRET,
        set(map(host_of, hooks)),
    )


async def strand_work(lab):
    """Leaves a gated pod, placeholders and a held Job, with muster down."""
    await lab.nodes(16)
    await lab.queues(queue("default", max=3))
    await lab.create(driver("app", (2, 1)), pod("waiting"), job("held", 2, as_gang=True))
    await lab.until(lambda: lab.running("app") and len(lab.held()) == 2 and "max of 3" in lab.reason("waiting"))
    for replica in (lab.box.webhook, lab.box.reconciler):
        replica.process.kill()


async def assert_nothing_is_left(lab):
    await lab.until(lambda: len(lab.running()) == 4 and not lab.placeholders())
    kinds = "crd,clusterroles,clusterrolebindings,priorityclasses,validatingadmissionpolicies"
    kinds += ",validatingadmissionpolicybindings,mutatingwebhookconfigurations,validatingwebhookconfigurations"

    async def left():
        return [name for name in (await lab.kubectl("get", kinds, "-o", "name")).split() if "muster" in name]

    await lab.until_equal(left, [])
    assert not await refusal(lab)


async def test_uninstall_leaves_nothing_behind_while_muster_is_down(bare):
    await bare.box.start_muster()
    await strand_work(bare)
    await bare.api.apply(HISTORY_URL, history_object(HistoryRecord()))
    code, output = await bare.muster("uninstall", "--yes")
    assert code == 0 and "released 2 waiting pods and Jobs" in output, output
    await assert_nothing_is_left(bare)
    assert await bare.api.find(path("configmaps", "muster-system", "muster-queues"))
    assert not await bare.api.find(HISTORY_URL)
    assert await bare.muster("queues") == (
        1,
        "muster: muster is not installed in this cluster; `muster manifests` prints what installs it\n",
    )


async def test_removing_the_chart_leaves_nothing_behind_while_muster_is_down(bare):
    lab, box = bare, bare.box

    async def run_hook(hook):
        meta = hook.metadata
        if meta.namespace != "muster-system":
            return await sleeper(hook)
        spec = (await box.api.get(path("pods", meta.namespace, meta.name)))["spec"]
        kubeconfig = await box.kubeconfig_of(meta.namespace, spec["serviceAccountName"])
        command = [sys.executable, "-m", "muster", *spec["containers"][0]["args"]]
        return await box.plane.run(meta.name, command, KUBECONFIG=str(kubeconfig)).ended()

    box.kubelets.runtime = run_hook
    release = ("muster", "--namespace=muster-system")
    await helm(box, "install", *release, CHART, "--create-namespace", f"--set=url=https://127.0.0.1:{box.webhook_port}")
    await box.start_roles()
    await helm(box, "upgrade", *release, CHART, "--reuse-values")
    assert not await refusal(lab)
    await strand_work(lab)
    await helm(box, "uninstall", *release)
    await assert_nothing_is_left(lab)


async def test_queues_can_come_from_yunikorns_config_map(bare):
    lab = bare
    await lab.box.add_namespace("yunikorn", opted_in=False)
    await lab.box.start_muster(Settings(Key("yunikorn", "yunikorn-configs")))
    await lab.nodes(4)
    await lab.queues(queue("default", max=1))
    await lab.create(*pods("p", 2))
    await lab.until_reason("p", "max of 1 cpu")
    with pytest.raises(SandboxError, match="line 1"):
        broken = thing("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": "partition: []"})
        await lab.box.kubectl("apply", "-n", "yunikorn", "-f", "-", stdin=json.dumps(broken))


async def findings(lab):
    code, output = await lab.muster("doctor", "-o", "json")
    found = [each for each in json.loads(output)["findings"] if each["level"] != "ok"]
    assert all(each["fix"] for each in found)
    return code, found


async def test_doctor_passes_a_sound_installation_and_warns_of_the_known_limits(lab):
    await lab.nodes(4)
    await lab.add_quota(4)
    await lab.create(pod("managed"), priority_class(1000))
    await lab.create(pod("urgent", priorityClassName="priority-1000"), ns=lab.outside)
    code, found = await findings(lab)
    assert (code, {(each["check"], each["level"]) for each in found}) == (0, {("limits", "warning")}), found
    assert all(any(text in each["message"] for each in found) for text in ("priority-1000", f"{lab.ns}/team"))
    await lab.until(lambda: not lab.box.pods("muster-placeholders"))


async def test_doctor_finds_each_fault(bare):
    lab, box = bare, bare.box
    await box.start_muster()
    await lab.nodes(4)
    await asyncio.gather(box.webhook.process.stop(), box.reconciler.process.stop())
    await lab.forbid("pods", "false", "no pods here", ns="muster-placeholders")
    await box.kubectl("delete", "clusterrolebinding/muster-reconciler")
    await box.kubectl("-n", "muster-system", "delete", "secret/muster-webhook-tls")
    await lab.create(thing("v1", "ConfigMap", "muster-queues", data={"queues.yaml": "["}), ns="muster-system")
    code, found = await findings(lab)
    faults = [each["check"] for each in found if each["level"] == "fault"]
    assert (code, faults) == (1, ["install", "rbac", "certificate", "webhook", "reconciler", "queues", "hand-over"])
