"""Which versions of Kubernetes muster claims, and how it checks a directory of binaries."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from muster.cli.main import app
from muster.doctor.installation import about_version
from muster.sandbox.binaries import SandboxError, minor_version
from muster.versions import NEWEST, OLDEST, by_evidence


def test_the_manual_has_the_table_of_versions():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    for evidence, versions in by_evidence().items():
        assert f"| {versions} | {evidence.capitalize()}. |" in manual


@pytest.mark.parametrize(
    ("minor", "level", "words"),
    [
        (OLDEST - 1, "fault", "too old"),
        (34, "ok", "is supported"),
        (37, "warning", "has not been tested"),
        (NEWEST + 1, "warning", "newer than"),
    ],
)
def test_doctor_says_how_a_version_was_checked(minor, level, words):
    finding = about_version(minor, f"v1.{minor}.0")
    assert finding.level == level
    assert words in finding.message


def says(text):
    return f"#!/bin/sh\necho '{text}'"


@pytest.fixture
def programs(tmp_path):
    for name in ("etcd", "kubectl", "kube-apiserver", "kube-scheduler", "kube-controller-manager"):
        (tmp_path / name).write_text(says("Kubernetes v1.36.3-eks-1"))
        (tmp_path / name).chmod(0o755)
    return tmp_path


def test_the_version_is_the_one_that_the_binaries_report(programs, monkeypatch):
    monkeypatch.chdir(programs)
    assert minor_version(Path()) == 36


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("etcd", "a program for another machine", "etcd cannot be run: Exec format error"),
        (
            "kubectl",
            "#!/bin/sh\necho no libc >&2; exit 127",
            "kubectl cannot be run: it ended with status 127\nno libc",
        ),
        ("kube-scheduler", says("Kubernetes v1.34.0"), "kube-apiserver is 1.36, kube-scheduler is 1.34"),
        ("kube-apiserver", says("Kubernetes v1.29.1"), "needs 1.30 or later"),
        ("kube-apiserver", says("Kubernetes v0.0.0-master"), "reports no version of Kubernetes"),
    ],
)
def test_a_program_that_will_not_do_is_named(programs, name, content, error):
    (programs / name).write_text(content)
    with pytest.raises(SandboxError, match=error):
        minor_version(programs)


def test_the_command_names_a_missing_program(programs):
    (programs / "etcd").unlink()
    result = CliRunner().invoke(app, ["sandbox", "--binaries", str(programs)])
    assert result.exit_code == 1
    assert "lacks etcd." in result.output
