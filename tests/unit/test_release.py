"""What makes a release repeatable: one version, and an image whose every input is pinned."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]


@pytest.mark.parametrize(
    ("file", "pattern"),
    [
        ("manifests/Chart.yaml", r"(?m)^version: (.*)"),
        ("manifests/Chart.yaml", r"(?m)^appVersion: (.*)"),
        ("manifests/values.yaml", r"image: muster:(\S+)"),
        ("manifests/base/workloads.yaml", r"image: muster:(\S+)"),
        ("CHANGELOG.md", r"\A# Changelog\s+## (\S+)"),
    ],
)
def test_there_is_one_version(file, pattern):
    assert set(re.findall(pattern, (ROOT / file).read_text())) == {PROJECT["version"]}


@pytest.mark.parametrize(
    ("lock", "wanted"),
    [
        ("image.txt", PROJECT["dependencies"] + PROJECT["optional-dependencies"]["server"]),
        ("build.txt", PYPROJECT["build-system"]["requires"]),
    ],
)
def test_a_lock_agrees_with_pyproject_and_has_nothing_but_pins_with_hashes(lock, wanted):
    pins = {}
    for line in (ROOT / "requirements" / lock).read_text().replace("\\\n", "").splitlines():
        found = re.fullmatch(r"([\w.-]+)==(\S+)( ; [^/]*?)?( +--hash=sha256:[0-9a-f]{64})+", line)
        assert found, line[:200]
        pins[found[1]] = found[2]
    for requirement in map(Requirement, wanted):
        pinned = pins.get(canonicalize_name(requirement.name))
        assert pinned and pinned in requirement.specifier, f"run `make lock` for {requirement}"


def test_the_base_image_is_pinned():
    assert re.search(r"(?m)^ARG BASE=\S+@sha256:[0-9a-f]{64}$", (ROOT / "Dockerfile").read_text())
