"""Reads a kubeconfig, and runs its credential plugin as kubectl does. The library's way hides the plugin's prompts."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from typing import Any

import msgspec
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import kube_config


class PluginError(Exception):
    pass


class _Variable(msgspec.Struct):
    name: str
    value: str


class _Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    interactive_mode: str | None = None
    install_hint: str | None = None


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None


class _Credential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


async def load(kubeconfig: str | None, context: str | None, configuration: Configuration) -> str:
    """Returns the context's namespace."""
    files = kube_config.KubeConfigMerger(kubeconfig or kube_config.KUBE_CONFIG_DEFAULT_LOCATION)
    loader = _Loader(files.config, active_context=context, config_base_path=None)
    await loader.load_and_set(configuration)
    return str((loader.current_context or {})["context"].get("namespace") or "")


class _Loader(kube_config.KubeConfigLoader):
    cert_file: str | None
    key_file: str | None

    async def load_from_exec_plugin(self) -> bool:
        user: Any = self._user
        status = await _run(msgspec.convert(user["exec"].value, _Plugin), os.path.dirname(user.path))
        if status.token:
            self.token = f"Bearer {status.token}"
        if status.client_certificate_data and status.client_key_data:
            self.cert_file, self.key_file = _file_of(status.client_certificate_data), _file_of(status.client_key_data)
        elif not status.token:
            raise PluginError("its credential plugin gave neither a token nor a certificate with its key")
        return True


def _file_of(pem: str) -> str | None:
    """Only its owner can read it, and it is removed at exit."""
    return kube_config.FileOrData({"pem-data": pem}, "pem", base64_file_content=False).as_file()


async def _run(plugin: _Plugin, folder: str) -> _Status:
    """`folder` has the kubeconfig that names the plugin. A bare name is looked up on the PATH instead."""
    command = os.path.abspath(os.path.join(folder, plugin.command)) if os.sep in plugin.command else plugin.command
    name = f"its credential plugin {os.path.basename(command)}"
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise PluginError(f"{name} needs a terminal on standard input")
    asked = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}}
    env = os.environ | {each.name: each.value for each in plugin.env or ()}
    try:
        child = await asyncio.create_subprocess_exec(
            command,
            *plugin.args or (),
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(asked)},
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = f". {plugin.install_hint}" if plugin.install_hint else ""
        raise PluginError(f"its credential plugin {command} cannot be run: {error.strerror}{hint}") from None
    try:
        output, _ = await child.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            child.kill()
        raise
    if child.returncode:
        raise PluginError(f"{name} failed with exit code {child.returncode}")
    try:
        answer = msgspec.json.decode(output, type=_Credential)
    except msgspec.DecodeError as error:
        raise PluginError(f"{name} printed no ExecCredential: {error}") from None
    if answer.api_version != plugin.api_version:
        raise PluginError(f"{name} answered in {answer.api_version}, not {plugin.api_version}")
    return answer.status
