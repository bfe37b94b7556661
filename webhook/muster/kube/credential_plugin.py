"""Runs a kubeconfig's credential plugin as kubectl does, with its prompts on the user's terminal."""

import asyncio
import os
import shutil
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from muster.kube.kubeconfig import Cluster, NoCluster, Plugin

_EXTENSION = "client.authentication.k8s.io/exec"


class Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Status


async def run(plugin: Plugin, cluster: Cluster, authority: bytes) -> Status:
    """`authority` is the cluster's CA bundle, whether the kubeconfig holds it or names its file."""
    name = f"the credential plugin {os.path.basename(plugin.command)}"
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise NoCluster(f"{name} needs a terminal on standard input")
    spec: dict[str, Any] = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    env = os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": request.decode()}
    try:
        child = await asyncio.create_subprocess_exec(
            shutil.which(plugin.command) or plugin.command,  # Windows would not find az.cmd by the name az.
            *plugin.args,
            env=env,
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = f". {' '.join(plugin.install_hint.split())}" if plugin.install_hint else ""
        raise NoCluster(f"the credential plugin {plugin.command} cannot be run: {error.strerror}{hint}") from None
    try:
        output, _ = await child.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            child.kill()
        raise
    if child.returncode:
        raise NoCluster(f"{name} failed with exit code {child.returncode}")
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise NoCluster(f"{name} printed no ExecCredential: {error}") from None
    if answer.api_version != plugin.api_version:
        raise NoCluster(f"{name} answered in {answer.api_version}, not {plugin.api_version}")
    status = answer.status
    if not (status.token or (status.client_certificate_data and status.client_key_data)):
        raise NoCluster(f"{name} gave neither a token nor a certificate with its key")
    return status


def _cluster_info(cluster: Cluster, authority: bytes) -> dict[str, Any]:
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
    return {"server": cluster.server, "config": config} | {key: value for key, value in optional.items() if value}
