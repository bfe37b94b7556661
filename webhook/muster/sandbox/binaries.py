"""Kubernetes' own programs, from a directory of the user's, or fetched from conda-forge once and then cached."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from muster.versions import OLDEST

DEFAULT_VERSION = "1.34"
_SERVERS = ("kube-apiserver", "kube-scheduler", "kube-controller-manager")
_PROGRAMS = ("etcd", *_SERVERS, "kubectl")


class SandboxError(Exception):
    pass


async def kubernetes(version: str) -> Path:
    """Returns the directory of the programs. `version` is one on conda-forge, or the absolute path of a directory."""
    if os.path.isabs(version):
        minor_version(Path(version))
        return Path(version)
    packages = [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"]
    try:
        return await fetch(f"kubernetes-{version}", packages)
    except SandboxError as error:
        raise SandboxError(
            f"{str(error).strip()}\n--binaries DIRECTORY runs Kubernetes that you have already."
        ) from None


def minor_version(directory: Path) -> int:
    """Returns the version of the directory's Kubernetes. Raises SandboxError if its programs cannot make a cluster."""
    if not os.path.isdir(directory):
        raise SandboxError(f"{directory} is not a directory")
    if missing := [name for name in _PROGRAMS if not os.path.isfile(directory / name)]:
        raise SandboxError(f"{directory} lacks {', '.join(missing)}. It must hold {', '.join(_PROGRAMS)}")
    _output_of(directory / "etcd", "--version")
    _output_of(directory / "kubectl", "version", "--client")
    minors = {}
    for name in _SERVERS:
        said = _output_of(directory / name, "--version")
        found = re.match(r"Kubernetes v1\.(\d+)", said)
        if not found:
            raise SandboxError(f"{directory / name} reports no version of Kubernetes, but {said[:80]!r}")
        minors[name] = int(found[1])
    minor = minors["kube-apiserver"]
    if minor < OLDEST:
        raise SandboxError(f"{directory} holds Kubernetes 1.{minor}, and muster needs 1.{OLDEST} or later")
    if len(set(minors.values())) > 1:
        listed = ", ".join(f"{name} is 1.{each}" for name, each in minors.items())
        raise SandboxError(f"the programs in {directory} must be of one version, but {listed}")
    return minor


def feature_gates(program: Path) -> set[str]:
    """Returns the gates that can be set in this program. It would refuse to start with any other."""
    return set(re.findall(r"(\w+)=true\|false", _output_of(program, "--help")))


def _output_of(program: Path, *arguments: str) -> str:
    command = [str(program.absolute()), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False)
    except OSError as error:
        raise SandboxError(f"{program} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SandboxError(f"{program} did not answer {arguments[0]} within a minute") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace")[-2000:].strip()
        raise SandboxError(f"{program} cannot be run: it ended with status {done.returncode}\n{said}".strip())
    return done.stdout.decode(errors="replace").strip()


async def fetch(name: str, packages: list[str]) -> Path:
    """Returns the directory that holds the packages' programs."""
    import fcntl  # Every command imports this module, also on Windows.

    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "muster", name)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            await _install(prefix, packages)
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(prefix: Path, packages: list[str]) -> None:
    try:
        import rattler
    except ImportError:
        raise SandboxError("the sandbox needs py-rattler: install muster with its extra, [sandbox]") from None
    try:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors have no common base class.
        raise SandboxError(f"could not fetch {', '.join(packages)} from conda-forge: {error}") from None
