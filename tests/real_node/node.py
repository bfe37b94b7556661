"""One real node, with containerd and a kubelet, and the images that it needs."""

import json
import os
import resource
from pathlib import Path

from muster.kube.client import path
from muster.sandbox.processes import until
from tests.real_node.isolate import ADDRESS, run

IMAGE, PAUSE = "localhost/muster:test", "localhost/pause:test"
_SOCKET = "/run/containerd/containerd.sock"
_PAUSE_SOURCE = """
#include <signal.h>
#include <unistd.h>
static void end(int number) { _exit(0); }
int main(void) { signal(SIGTERM, end); for (;;) pause(); }
"""
_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/run/networks" }}
"""
_BRIDGE = {
    "type": "bridge",
    "isDefaultGateway": True,
    "ipMasq": False,
    "ipam": {"type": "host-local", "subnet": "10.201.0.0/24"},
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "healthzPort": 0,
    "protectKernelDefaults": True,
    "cgroupDriver": "cgroupfs",
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "volumePluginDir": "/var/lib/volume-plugins",
}


def build_images():
    """The shipped Dockerfile, on a base made of Debian's packages. Returns the archives."""
    folder = Path(os.environ["REAL_NODE"])
    (folder / "pause").mkdir()
    run("gcc", "-static", "-x", "c", "-o", folder / "pause/pause", "-", input=_PAUSE_SOURCE.encode())
    for name, tag in (("base", "localhost/base:test"), ("pause", PAUSE)):
        run("buildah", "from", "--name", name, "scratch")
        run("buildah", "add", "--quiet", name, folder / name, "/")
        run("buildah", "config", "--entrypoint", '["/pause"]' if name == "pause" else "[]", name)
        run("buildah", "commit", "--quiet", name, tag)
    offline = ("--pull-never", "--network=host", "--cni-config-dir=/run/buildah-networks")
    run("buildah", "build", *offline, "--build-arg=BASE=localhost/base:test", "-t", IMAGE, ".")
    archives = {tag: folder / f"{index}.tar" for index, tag in enumerate((IMAGE, PAUSE))}
    for tag, archive in archives.items():
        run("buildah", "push", "--quiet", tag, f"docker-archive:{archive}:{tag}")
    return archives.values()


async def start_node(box, archives):
    plane = box.plane
    Path("/run/networks").mkdir()
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [_BRIDGE]}
    Path("/run/networks/pods.conflist").write_text(json.dumps(network))
    (plane.folder / "containerd.toml").write_text(_CONTAINERD)
    (plane.folder / "kubelet.json").write_text(json.dumps(_KUBELET))
    plane.run("containerd", ["containerd", "--config=containerd.toml"])
    await until(Path(_SOCKET).exists)
    for archive in archives:
        run("ctr", "--namespace=k8s.io", "images", "import", archive)
    flags = ["--config=kubelet.json", f"--kubeconfig={plane.kubeconfig}", f"--node-ip={ADDRESS}"]
    plane.run("kubelet", [plane.programs / "kubelet", *flags, "--hostname-override=real"])

    async def is_registered():
        plane.check_alive("containerd", "kubelet")
        return await box.api.find(path("nodes", name="real"))

    await until(is_registered, 60, 0.2)
    await box.kubectl("wait", "--for=condition=Ready", "node/real", "--timeout=60s")
