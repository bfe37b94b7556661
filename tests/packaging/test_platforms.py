"""Every platform and Python has wheels of all that muster needs there. These tests ask the package index."""

import subprocess
import sys

import pytest

PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]
PROCESSORS = ["x86_64", "aarch64"]
GLIBC, MACOS, ALPINE, WINDOWS = "manylinux_2_28", "apple-darwin", "unknown-linux-musl", "pc-windows-msvc"


def uv_pip(*arguments, platform, python):
    command = [sys.executable, "-m", "uv", "pip", *arguments, "--no-python-downloads", "--only-binary=:all:"]
    command += [f"--python={sys.executable}", f"--python-platform={platform}", f"--python-version={python}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("system", [GLIBC, MACOS, ALPINE, WINDOWS])
def test_the_command_resolves(system, processor, python):
    resolved = uv_pip("compile", "pyproject.toml", platform=f"{processor}-{system}", python=python)
    assert "typer==" in resolved and ("uvloop==" in resolved) == (system != WINDOWS)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("system", [GLIBC, MACOS])
def test_the_server_and_the_sandbox_resolve(system, processor, python, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "15.0")  # google-re2 has no wheel for Python 3.15 before it.
    resolved = uv_pip("compile", "pyproject.toml", "--extra=sandbox", platform=f"{processor}-{system}", python=python)
    assert "google-re2==" in resolved and ("cel-expr-python==" in resolved) == (python != "3.15")


@pytest.mark.parametrize("python", ["3.11", "3.12"], ids=["make real-node", "the image"])
@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("lock", ["image", "build"])
def test_a_lock_is_complete_and_has_wheels(lock, processor, python, tmp_path):
    install = "install", "--dry-run", "--require-hashes", f"--target={tmp_path}", f"-rrequirements/{lock}.txt"
    assert "Would install" in uv_pip(*install, platform=f"{processor}-{GLIBC}", python=python)
