"""The kustomize base, with settings applied."""

import io
from typing import Any

from ruamel.yaml import YAML

from muster import names
from muster.bundled import bundled
from muster.core.values.model import Key
from muster.kube.client import Api, Json, path
from muster.settings import DEFAULT_PLACEHOLDER_IMAGE, DEFAULT_QUEUES, Settings

_IN_CLUSTER_ONLY = ("Deployment", "Service", "PodDisruptionBudget", "ResourceQuota")
_FIRST_UNPRIVILEGED_PORT = 1024
_QUEUES_HOOK = "queues.muster.sh"
_NAME_LABEL = "kubernetes.io/metadata.name"


def manifests(
    settings: Settings,
    image: str | None = None,
    url: str | None = None,
    webhook_port: int | None = None,
    *,
    hosted_dashboard: bool = False,
) -> list[Json]:
    folder, yaml = bundled("manifests"), YAML(typ="safe")
    files = yaml.load(folder / "kustomization.yaml")["resources"]
    if hosted_dashboard:
        files.append("optional/dashboard.yaml")
    objects: list[Json] = [each for name in files for each in yaml.load_all(folder / name)]
    for each in objects:
        if each["kind"] == "Deployment":
            (container,) = each["spec"]["template"]["spec"]["containers"]
            container["image"] = image or container["image"]
            if container["args"][0] == "serve":
                container["args"] += settings.flags()
            if webhook_port:
                _listen_on(each["spec"]["template"]["spec"], webhook_port)
        if each["metadata"]["name"] == names.QUEUES_CONFIGMAP:
            each["metadata"]["namespace"] = settings.queues_from.namespace
            for rule in each.get("rules", ()):
                rule["resourceNames"] = [settings.queues_from.name]
        for hook in each.get("webhooks", ()):
            _configure_hook(hook, settings, url)
    return [each for each in objects if not (url and each["kind"] in _IN_CLUSTER_ONLY)]


async def installed_settings(api: Api) -> Settings:
    """Returns the installation's queue file and placeholder image. The other settings have their defaults."""
    deployment = await api.find(path("deployments", names.SYSTEM_NAMESPACE, names.RECONCILER_ACCOUNT))
    flags = deployment["spec"]["template"]["spec"]["containers"][0].get("args", ()) if deployment else ()
    images = (flag.partition("=")[2] for flag in flags if flag.startswith("--placeholder-image="))
    return Settings(await _queue_file(api), placeholder_image=next(images, DEFAULT_PLACEHOLDER_IMAGE))


async def _queue_file(api: Api) -> Key:
    """Finds the queue file by the Role that lets muster read it. The webhook's selector breaks a tie."""
    roles = await api.get(
        path("rbac.authorization.k8s.io/v1/roles"), fieldSelector=f"metadata.name={names.QUEUES_CONFIGMAP}"
    )
    sources = [
        Key(role["metadata"]["namespace"], rule["resourceNames"][0])
        for role in roles["items"]
        for rule in role.get("rules") or ()
        if rule.get("resourceNames")
    ]
    if len(sources) > 1:  # An earlier install has left its Role behind.
        found = await api.find(path("validatingwebhookconfigurations", name=names.WEBHOOK_CONFIGURATION)) or {}
        selectors = [hook["namespaceSelector"] for hook in found.get("webhooks", ()) if hook["name"] == _QUEUES_HOOK]
        sources = [each for each in sources if {"matchLabels": {_NAME_LABEL: each.namespace}} in selectors]
    return sources[0] if sources else DEFAULT_QUEUES


def _listen_on(pod: Json, number: int) -> None:
    """Changes the webhook's port. The Service finds it by name, so old and new pods both serve in a rollout."""
    (container,) = pod["containers"]
    for port in container["ports"]:
        if port["name"] == "webhook" and port["containerPort"] != number:
            port["containerPort"] = number
            container["args"].append(f"--webhook-address=:{number}")
            if number < _FIRST_UNPRIVILEGED_PORT:
                sysctl = {"name": "net.ipv4.ip_unprivileged_port_start", "value": str(number)}
                pod["securityContext"]["sysctls"] = [sysctl]


def _configure_hook(hook: Json, settings: Settings, url: str | None) -> None:
    if url:
        hook["clientConfig"] = {"url": url.rstrip("/") + hook["clientConfig"]["service"]["path"]}
    if hook["name"] == _QUEUES_HOOK:
        hook["namespaceSelector"]["matchLabels"][_NAME_LABEL] = settings.queues_from.namespace
        hook["matchConditions"][0]["expression"] = f"object.metadata.name == '{settings.queues_from.name}'"


def as_yaml(objects: list[Any]) -> str:
    out, yaml = io.StringIO(), YAML()
    yaml.width = 4096
    yaml.dump_all(objects, out)
    return out.getvalue()
