"""Kubernetes' own programs, fetched from conda-forge once and then cached."""

import fcntl
import os
import shutil
from pathlib import Path

DEFAULT_VERSION = "1.34"


class SandboxError(Exception):
    pass


async def kubernetes(version: str) -> Path:
    packages = [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"]
    return await fetch(f"kubernetes-{version}", packages)


async def fetch(name: str, packages: list[str]) -> Path:
    """Returns the directory that holds the packages' programs."""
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
