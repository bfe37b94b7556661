"""Flink's native mode. The client and the JobManager are real, and the TaskManagers are the pods that it creates."""

import shlex

import pytest

from muster.bundled import bundled
from muster.kube.client import path
from muster.sandbox.kubelet import sleeper
from muster.sandbox.processes import free_port
from tests.clients.installed import PATIENCE, package
from tests.cluster.checker import seats_of
from tests.cluster.objects import pods

EXAMPLE = bundled("examples") / "flink"


class Flink:
    def __init__(self, lab, folder):
        self.lab, self.plane, self.folder, self.home = lab, lab.box.plane, folder, package("flink", "pyflink")
        self.env = {
            "FLINK_HOME": str(self.home),
            "FLINK_LOG_DIR": str(folder),
            "FLINK_PID_DIR": str(folder),
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",  # It starts sooner.
        }
        lab.kubelets.runtime = self._run

    async def start_session(self, name):
        # The client looks up the session's address, and only a node's can be found from outside a cluster.
        command = EXAMPLE / "session.sh", "-Dkubernetes.rest-service.exposed.type=NodePort"
        client = self.plane.run(f"flink-{name}", command, NAME=name, KUBECONFIG=str(self.plane.kubeconfig), **self.env)
        assert await client.ended(PATIENCE) == 0, client.output()[-3000:]

    async def _run(self, pod):
        """Does what a kubelet and Flink's image would do for a JobManager."""
        meta, api = pod.metadata, self.lab.api
        if meta.namespace != "flink" or meta.labels.get("component") != "jobmanager":
            return await sleeper(pod)
        spec = (await api.get(path("pods", "flink", meta.name)))["spec"]
        config = await self.lab.until(
            lambda: api.find(path("configmaps", "flink", f"flink-config-{meta.labels['app']}"))
        )
        conf = self.folder / meta.name
        conf.mkdir()
        for name, text in config["data"].items():
            (conf / name).write_text(text)
        script, *arguments = shlex.split(spec["containers"][0]["args"][-1])
        local = dict.fromkeys(("jobmanager.rpc.address", "jobmanager.bind-host", "rest.bind-address"), "127.0.0.1")
        local |= {key: free_port() for key in ("jobmanager.rpc.port", "blob.server.port", "rest.bind-port")}
        local |= {"io.tmp.dirs": conf, "web.tmpdir": conf}
        flags = [part for key, value in local.items() for part in ("-D", f"{key}={value}")]
        kubeconfig = await self.lab.box.kubeconfig_of("flink", spec["serviceAccountName"])
        env = self.env | {"FLINK_CONF_DIR": str(conf), "KUBECONFIG": str(kubeconfig)}
        process = self.plane.run(meta.name, [self.home / "bin" / script, *arguments, *flags], **env)
        try:
            return await process.ended()
        finally:
            process.kill()


@pytest.fixture
async def flink(lab, tmp_path):
    await lab.box.kubectl("apply", "-f", EXAMPLE / "rbac.yaml")
    lab.namespaces.append("flink")
    return Flink(lab, tmp_path)


async def test_a_session_waits_whole_and_its_task_managers_take_the_seats_held_for_them(flink, lab):
    await lab.nodes(3)
    await lab.create(*pods("other", 1))
    await lab.until_running("other", 1)
    await flink.start_session("stream")
    await lab.until_reason("stream", "cpu")
    await lab.stays(lambda: len(lab.gated("stream")) == 1 and not lab.placeholders(), 2)

    await lab.finish("other")
    await lab.until_running("stream", 1)
    await lab.create(*pods("late", 1))  # It comes while the JobManager boots, and must not get their room.
    await lab.until_running("stream-taskmanager", 2, PATIENCE)
    await lab.until(lambda: not lab.placeholders())
    assert lab.gated("late")
    assert sum(map(seats_of, lab.checker.placeholders_made)) == 3
    assert not await lab.events("LargerThanSeat", "flink")

    await lab.box.kubectl("-n", "flink", "delete", "deployment", "stream")
    await lab.until_running("late", 1)
