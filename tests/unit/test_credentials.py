"""A kubeconfig's credential plugin, run as kubectl runs it."""

import asyncio
import json
import os
import pty
import sys

import pytest

from muster.kube.client import connect
from muster.kube.credentials import Login
from muster.kube.kubeconfig import NoCluster, Target, select
from muster.sandbox.processes import free_port

VERSION = "client.authentication.k8s.io/v1"


def answer(**status):
    return f"echo '{json.dumps({'apiVersion': VERSION, 'kind': 'ExecCredential', 'status': status})}'"


def kubeconfig(folder, script, cluster=None, **plugin):
    """Its user logs in by a shell script, which is bin/login beside it."""
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/login").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin/login").chmod(0o755)
    plugin = {"apiVersion": VERSION, "command": "./bin/login", "args": None, "env": None, **plugin}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster or {"server": f"https://127.0.0.1:{free_port()}"}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
    }
    (folder / "config").write_text(json.dumps(config))
    return str(folder / "config")


async def authorization(file=None):
    login = await Login.start(select(Target(file)))
    return dict((await login.credential()).headers)["Authorization"]


async def test_a_prompt_reaches_the_user_while_the_plugin_waits_for_the_answer(tmp_path):
    script = f'echo "Code? $KUBERNETES_EXEC_INFO" >&2; read code; echo "got $code" >&2; {answer(token="t")}'
    command = sys.executable, "-m", "muster", "queues", "-o", "json", f"--kubeconfig={kubeconfig(tmp_path, script)}"
    keyboard, terminal = pty.openpty()
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*command, stdin=terminal, stdout=pipe, stderr=pipe)
    try:
        prompt = await asyncio.wait_for(child.stderr.readline(), 30)
    finally:
        os.write(keyboard, b"1234\n")
        output, rest = await child.communicate()
        os.close(keyboard)
        os.close(terminal)
    assert json.loads(prompt.removeprefix(b"Code? "))["spec"] == {"interactive": True}
    assert not output and rest.startswith(b"got 1234\nmuster: cannot reach the cluster")


async def test_a_relative_path_starts_at_the_file_that_names_the_plugin(tmp_path, monkeypatch):
    kubeconfig(tmp_path / "beside", answer(token="right"))
    kubeconfig(tmp_path, answer(token="wrong"))
    (tmp_path / "first").write_text(json.dumps({"current-context": "c"}))
    monkeypatch.chdir(tmp_path)
    for files in ("beside/config", f"first:{tmp_path}/beside/config"):
        monkeypatch.setenv("KUBECONFIG", files)
        assert await authorization() == "Bearer right"


async def test_a_bare_name_is_found_on_the_path_and_gets_its_arguments_and_variables(tmp_path):
    plugin = {
        "command": "sh",
        "args": ["-c", 'eval "$ANSWER"'],
        "env": [{"name": "ANSWER", "value": answer(token="t")}],
    }
    assert await authorization(kubeconfig(tmp_path, "", **plugin)) == "Bearer t"


async def test_requests_that_are_refused_together_run_the_plugin_once(tmp_path):
    login = await Login.start(select(Target(kubeconfig(tmp_path, f"echo run >> {tmp_path}/runs; {answer(token='t')}"))))
    refused = await login.credential()
    await asyncio.gather(*(login.renew(refused) for _ in range(5)))
    assert (tmp_path / "runs").read_text().split() == ["run"] * 2


@pytest.mark.parametrize(
    ("script", "plugin", "cause"),
    [
        ("exit 3", {}, "login failed with exit code 3"),
        ("echo hello", {}, "login printed no ExecCredential"),
        (answer(), {}, "neither a token nor a certificate"),
        (answer(clientCertificateData="alone"), {}, "neither a token nor a certificate"),
        (answer(token="t"), {"apiVersion": f"{VERSION}beta1"}, f"answered in {VERSION}, not"),
        (answer(token="t"), {"interactiveMode": "Always"}, "needs a terminal"),
        ("", {"command": "absent-plugin", "installHint": "Install it."}, "absent-plugin cannot be run.*Install it"),
        ("", {"command": None}, "command"),
    ],
)
async def test_a_plugin_that_fails_gives_the_cause(tmp_path, monkeypatch, script, plugin, cause):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(NoCluster, match=cause):
        async with connect(kubeconfig(tmp_path, script, **plugin)):
            pass
