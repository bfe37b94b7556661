"""Runs a command in namespaces and cgroups of its own, so that a real kubelet cannot touch the machine.

What needs the network or a package mirror is fetched first, into a directory that the command finds in $REAL_NODE.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from muster.sandbox import binaries
from tests.cluster.conftest import VERSION

ADDRESS = "10.200.0.1"
_CGROUPS = Path("/sys/fs/cgroup")
_PROGRAMS = ("buildah", "containerd", "ctr", "runc", "debootstrap", "gcc", "ip", "unshare")
# A kubelet sets these for the whole machine unless it finds them set, so it is shown files that hold them.
_SYSCTLS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1}


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def hierarchies():
    """The controllers of each cgroup v1 hierarchy, and this process's cgroup in it."""
    rows = (line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controllers: own for controllers, own in rows if controllers}


def _fetch(folder):
    asyncio.run(binaries.kubernetes(VERSION))
    base = folder / "base"
    run("debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", base, stdout=subprocess.DEVNULL)
    wheels = ("download", "--quiet", "--python-version=3.11", "--only-binary=:all:", f"--dest={base / 'wheels'}")
    for lock in ("build", "image"):
        run(sys.executable, "-m", "pip", *wheels, f"--requirement=requirements/{lock}.txt")
    (base / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")


def outside(command):
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        sys.exit(f"make real-node needs {', '.join(missing)}; docs/testing.md lists the packages")
    if os.geteuid() or "memory" not in hierarchies():
        sys.exit("make real-node needs root and cgroup v1")
    children = [
        _CGROUPS / controllers.removeprefix("name=") / own.lstrip("/") / f"muster-{os.getpid()}"
        for controllers, own in hierarchies().items()
    ]

    def enter():
        for child in children:
            (child / "cgroup.procs").write_text(str(os.getpid()))

    with tempfile.TemporaryDirectory(prefix="muster-node-") as folder:
        _fetch(Path(folder))
        try:
            for child in children:
                child.mkdir()
                for name in ("cpuset.cpus", "cpuset.mems"):
                    if (child / name).exists():
                        (child / name).write_text((child.parent / name).read_text())
            unshare = ["unshare", "--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child"]
            again = [*unshare, "--mount-proc", sys.executable, "-m", __spec__.name, *command]
            return subprocess.run(again, env=os.environ | {"REAL_NODE": folder}, preexec_fn=enter).returncode
        finally:
            for child in children:
                for directory, _, _ in os.walk(child, topdown=False):
                    os.rmdir(directory)


def inside(folder, command):
    mounted = list(hierarchies())
    run("mount", "-t", "sysfs", "none", "/sys")
    for directory in (_CGROUPS, "/run", "/var/lib", "/var/log", "/var/tmp"):
        run("mount", "-t", "tmpfs", "none", directory)
    for controllers in mounted:
        (target := _CGROUPS / controllers.removeprefix("name=")).mkdir()
        run("mount", "-t", "cgroup", "-o", f"none,{controllers}" if "=" in controllers else controllers, "none", target)
    for name, value in _SYSCTLS.items():
        (file := folder / name.replace("/", ".")).write_text(f"{value}\n")
        run("mount", "--bind", file, f"/proc/sys/{name}")
    run("mount", "--make-rshared", "/")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
    return subprocess.run(command).returncode


if __name__ == "__main__":
    is_inside = os.getpid() == 1 and "REAL_NODE" in os.environ
    sys.exit(inside(Path(os.environ["REAL_NODE"]), sys.argv[1:]) if is_inside else outside(sys.argv[1:]))
