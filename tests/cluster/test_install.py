"""Manifests, the chart, `muster doctor` and `muster uninstall`."""

import asyncio
import json
import os
import pty
import ssl
import sys
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from ruamel.yaml import YAML

from muster.admission.serving import SECRET, host_of
from muster.bundled import bundled
from muster.core.values.model import Key
from muster.core.values.timing import HistoryRecord
from muster.kube.client import connect, path
from muster.reconciler.records import HISTORY_URL, history_object
from muster.sandbox import binaries
from muster.sandbox.binaries import SandboxError
from muster.sandbox.cluster import sandbox
from muster.settings import Settings
from muster.setup.install import as_yaml
from tests.cluster.balancer import refusal
from tests.cluster.conftest import VERSION
from tests.cluster.objects import driver, job, pod, pods, priority_class, queue, thing
from tests.unit.test_credentials import answer, kubeconfig

pytestmark = pytest.mark.slow

CHART = bundled("manifests")
IMAGE = YAML(typ="safe").load(CHART / "values.yaml")["image"]
USAGE_CRDS = ("usagereports.muster.sh", "queueusages.muster.sh", "jobhistories.muster.sh")


async def helm(box, *arguments, exit_code=0):
    programs = await binaries.fetch("helm-4", ["kubernetes-helm=4"])
    command = [programs / "helm", *arguments]
    process = box.plane.run(f"helm-{len(box.plane.processes)}", command, KUBECONFIG=str(box.plane.kubeconfig))
    assert await process.ended(90) == exit_code, process.output()
    return "\n".join(line for line in process.output().splitlines() if not line.startswith("WARNING"))


def by_name(text):
    found = filter(None, YAML(typ="safe").load_all(text))
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in found}


async def test_kustomize_renders_what_muster_manifests_prints(lab):
    _, printed = await lab.muster("manifests", f"--image={IMAGE}")
    assert by_name(await lab.box.kubectl("kustomize", CHART)) == by_name(printed)


@pytest.mark.parametrize(
    "settings",
    [
        {"image": ("--image", IMAGE)},
        {"url": ("--url", "https://127.0.0.1:8443/")},
        {
            "image": ("--image", "own/muster:2"),
            "queuesFrom": ("--queues-from", "yunikorn/yunikorn-configs"),
            "placeholderImage": ("--placeholder-image", "own/pause"),
            "replaceSchedulers[0]": ("--replace-scheduler", "volcano"),
            "trustedControllers[0]": ("--trusted-controller", "system:serviceaccount:a:b"),
            "autoscaling": ("--autoscaling", True),
            "webhookPort": ("--webhook-port", 10250),
            "hostedDashboard": ("--hosted-dashboard", True),
        },
        {"image": ("--image", "muster"), "webhookPort": ("--webhook-port", 443)},
        {"image": ("--image", "muster"), "webhookPort": ("--webhook-port", 8443)},
    ],
    ids=["defaults", "outside the cluster", "every setting", "a privileged port", "the default port"],
)
async def test_the_chart_renders_what_muster_manifests_prints(lab, settings):
    values = [f"--set={key}={str(value).lower()}" for key, (_, value) in settings.items()]
    flags = [flag if value is True else f"{flag}={value}" for flag, value in settings.values()]
    _, printed = await lab.muster("manifests", *flags)
    assert by_name(await helm(lab.box, "template", "muster", CHART, "--no-hooks", *values)) == by_name(printed)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("webhookPort=8080", "webhookPort"),
        ("webhookPort=65536", "webhookPort"),
        ("webhookPort=10250,url=https://127.0.0.1", "give the port in the URL"),
        ("podMonitor.enabled=true,url=https://127.0.0.1", "no pods to monitor"),
        ("imagePullSecrets[0]=bare", "imagePullSecrets"),
        ("resources.limits.cpu=1", "limits"),
        ("nodeSelector.gpu=true", "nodeSelector"),
        ("tolerations[0].efect=NoSchedule", "efect"),
    ],
)
async def test_the_chart_refuses_a_bad_value(box, values, cause):
    assert cause in await helm(box, "template", "muster", CHART, f"--set={values}", exit_code=1)


@pytest.mark.parametrize("flags", ["8080", "0", "10250 --url=https://127.0.0.1"])
async def test_manifests_refuses_a_bad_port(lab, flags):
    code, output = await lab.muster("manifests", "--webhook-port", *flags.split())
    assert code == 2 and "--webhook-port" in output


async def test_the_deployments_pass_restricted_pod_security(lab):
    _, printed = await lab.muster("manifests", "--image=muster", "--webhook-port=443")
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


async def record_usage(lab):
    """Returns the CPU-hours that `muster usage` shows for a pod that has run and ended."""
    await lab.create_as("ann", pod("earlier"))
    await lab.until_running("earlier", 1)
    await lab.until(lambda: hours_of_ann(lab))
    await lab.finish("earlier")

    async def has_stopped():
        first = await hours_of_ann(lab)
        return first == await hours_of_ann(lab) and first

    return await lab.until(has_stopped)


async def hours_of_ann(lab):
    code, output = await lab.muster("usage", "--by=user", "-o", "json")
    assert code == 0, output
    return sum(row["hours"] for row in json.loads(output)["usage"] if (row["user"], row["resource"]) == ("ann", "cpu"))


async def assert_nothing_is_left(lab, but=()):
    """`but` has the CRDs that may stay."""
    await lab.until(lambda: len(lab.running()) == 4 and not lab.placeholders())
    kinds = "crd,clusterroles,clusterrolebindings,priorityclasses,validatingadmissionpolicies"
    kinds += ",validatingadmissionpolicybindings,mutatingwebhookconfigurations,validatingwebhookconfigurations"

    async def left():
        found = (await lab.kubectl("get", kinds, "-o", "name")).split()
        return [name for name in found if "muster" in name and name.partition("/")[2] not in but]

    await lab.until_equal(left, [])
    assert not await refusal(lab)


async def test_uninstall_leaves_nothing_behind_while_muster_is_down(bare):
    await bare.box.start_muster()
    _, printed = await bare.muster("manifests", "--image=muster", "--hosted-dashboard")
    hosted = [each for (_, _, name), each in by_name(printed).items() if name == "muster-dashboard"]
    applied = await bare.box.kubectl("apply", "-f", "-", stdin=as_yaml(hosted))
    assert applied.count("created") == 5 and "Warning" not in applied  # Pod Security would warn of the Deployment.
    await strand_work(bare)
    await bare.api.apply(HISTORY_URL, history_object(HistoryRecord()))
    code, output = await bare.muster("uninstall", "--yes", "--delete-queue-file", "--delete-usage-history")
    assert code == 0 and "released 2 waiting pods and Jobs" in output, output
    assert "Kept" not in output
    for name in ("muster-system", "muster-placeholders"):
        assert not await bare.api.find(path("namespaces", name=name))
    await assert_nothing_is_left(bare)
    assert await bare.muster("queues") == (
        1,
        "muster: muster is not installed in this cluster; `muster manifests` prints what installs it\n",
    )


async def test_a_reinstall_finds_the_queue_file_and_the_usage_history(bare):
    lab, box = bare, bare.box
    await box.start_muster(Settings(Key("muster-system", "other")))
    await lab.nodes(4)
    await lab.queues(queue("default", max=3), properties={"fairshare.half-life": "7d"})
    hours = await record_usage(lab)
    await lab.api.apply(HISTORY_URL, history_object(HistoryRecord({"job": (60.0,)})))
    await asyncio.gather(box.webhook.process.stop(), box.reconciler.process.stop())

    code, output = await lab.muster("uninstall", "--yes")
    assert code == 0 and output.startswith(f"Cluster: {box.plane.url} (context sandbox)\n"), output
    for kept in ("the queue file, in ConfigMap muster-system/other", "the usage history", "the past usage"):
        assert f"Kept {kept}" in output
    # Nothing points to the queue file any more.
    assert "Kept ConfigMap muster-system/other" in (await lab.muster("uninstall", "--yes"))[1]

    await box.start_muster()
    await lab.create(*pods("p", 4))
    await lab.until_reason("p", "max of 3")
    assert await hours_of_ann(lab) == pytest.approx(hours, rel=0.02)
    assert "job" in (await lab.api.get(HISTORY_URL))["data"]["history.json"]


async def test_uninstall_deletes_only_the_queue_file_in_force_and_keeps_a_foreign_certificate(bare):
    lab, box = bare, bare.box
    for namespace in ("a-former", "current"):
        await box.add_namespace(namespace, opted_in=False)
        await lab.create(thing("v1", "ConfigMap", "queues"), ns=namespace)
    for namespace in ("a-former", "current"):
        await box.install(Settings(Key(namespace, "queues")))
    _, leaf, key = certificate_as_of_old_eks("muster")
    secret = thing("v1", "Secret", "muster-webhook-tls", stringData={"tls.crt": leaf.decode(), "tls.key": key.decode()})
    await lab.create(secret, ns="muster-system")
    code, output = await lab.muster("uninstall", "--yes", "--delete-queue-file")
    assert code == 0 and "Deleted the queue file, ConfigMap current/queues" in output, output
    found = [await lab.api.find(path("configmaps", namespace, "queues")) for namespace in ("a-former", "current")]
    assert found[0] and not found[1] and await lab.api.find(SECRET)


async def test_uninstall_names_the_cluster_before_it_asks_and_no_changes_nothing(bare):
    await bare.box.install()
    keyboard, terminal = pty.openpty()
    command = sys.executable, "-m", "muster", "uninstall", f"--kubeconfig={bare.box.plane.kubeconfig}"
    child = await asyncio.create_subprocess_exec(*command, stdin=terminal, stdout=asyncio.subprocess.PIPE)
    try:
        shown = await asyncio.wait_for(child.stdout.readuntil(b"Uninstall muster?"), 60)
    finally:
        os.write(keyboard, b"n\n")
        await child.communicate()
        os.close(keyboard)
        os.close(terminal)
    assert f"{bare.box.plane.url} (context sandbox)" in shown.decode() and child.returncode == 1
    assert await bare.api.find(path("mutatingwebhookconfigurations", name="muster"))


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


def certificate_as_of_old_eks(name):
    """A CA and a leaf without key identifiers, and the leaf's key."""
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def issue(subject, own_key, extension, critical):
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("kubernetes", subject))
        dates = now - timedelta(hours=1), now + timedelta(hours=1)
        builder = x509.CertificateBuilder(*names, own_key.public_key(), x509.random_serial_number(), *dates)
        return builder.add_extension(extension, critical).sign(ca_key, hashes.SHA256()).public_bytes(pem)

    return (
        issue("kubernetes", ca_key, x509.BasicConstraints(True, None), True),
        issue("kube-apiserver", key, x509.SubjectAlternativeName([x509.DNSName(name)]), False),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


async def test_a_plugin_logs_in_to_a_cluster_whose_ca_has_no_key_identifiers(tmp_path, monkeypatch):
    ca, leaf, key, other_ca = (tmp_path / name for name in ("ca", "leaf", "key", "other-ca"))
    for file, content in zip((ca, leaf, key), certificate_as_of_old_eks("eks.test"), strict=True):
        file.write_bytes(content)
    other_ca.write_bytes(certificate_as_of_old_eks("eks.test")[0])

    def as_in_python_3_13(*arguments, create=ssl.create_default_context, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    async with sandbox(VERSION, [f"--tls-sni-cert-key={leaf},{key}:eks.test,misnamed.test"]) as box:
        if sys.version_info < (3, 13):
            monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
        token = json.loads(box.plane.kubeconfig.read_text())["users"][0]["user"]["token"]

        async def ask(trusted, name):
            cluster = {"server": box.plane.url, "certificate-authority": str(trusted), "tls-server-name": name}
            async with connect(kubeconfig(tmp_path / f"{trusted.name}-{name}", answer(token=token), cluster)) as api:
                return await api.once("GET", path("namespaces"))

        assert await ask(ca, "eks.test")
        for trusted, name in ((other_ca, "eks.test"), (ca, "misnamed.test")):
            with pytest.raises(aiohttp.ClientConnectorCertificateError):
                await ask(trusted, name)
