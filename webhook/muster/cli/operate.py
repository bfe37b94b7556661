"""The commands that install and run muster."""

import logging
import sys
from dataclasses import asdict
from datetime import timedelta
from enum import StrEnum
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from muster.cli import access, options
from muster.cli.options import say
from muster.kube.kubeconfig import NoCluster
from muster.settings import Settings
from muster.text import printable

if TYPE_CHECKING:
    from muster.kube.client import Api

_WITHOUT = {
    "cel_expr_python": "DRA selectors are left to kube-scheduler, and a gang that needs such devices can start in part",
    "re2": "placement rules can use only the patterns that Python reads as RE2 does",
}


class Role(StrEnum):
    ALL = "all"
    WEBHOOK = "webhook"
    RECONCILER = "reconciler"


def manifests(
    settings: Settings,
    image: Annotated[str | None, typer.Option(help="The image that you built from the Dockerfile.")] = None,
    url: Annotated[
        str | None, typer.Option(metavar="https://HOST:PORT", help="Where muster runs, outside the cluster.")
    ] = None,
    webhook_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT",
            min=1,
            max=65535,
            help="The port of the webhook's pods. Private GKE needs 10250. Default: 8443",
        ),
    ] = None,
    hosted_dashboard: Annotated[
        bool, typer.Option("--hosted-dashboard", help="Also run the dashboard, for use behind your OIDC proxy.")
    ] = False,
) -> None:
    """Print the YAML that installs muster, for `kubectl apply -f -`."""
    from muster.setup import install

    if url is not None and not (url.startswith("https://") and urlsplit(url).hostname):
        raise typer.BadParameter(f"{url!r} is not https://HOST:PORT", param_hint="--url")
    if webhook_port == 8080:
        raise typer.BadParameter("8080 serves the probes and the metrics", param_hint="--webhook-port")
    if webhook_port and url:
        raise typer.BadParameter("with --url, give the port in the URL", param_hint="--webhook-port")
    if not image and not url:
        options.warn("no image is published; build one from the Dockerfile and pass it as --image")
    objects = install.manifests(settings, image, url, webhook_port, hosted_dashboard=hosted_dashboard)
    typer.echo(install.as_yaml(objects), nl=False)


def serve(
    settings: Settings,
    role: Annotated[Role, typer.Option(help="Which part of muster to run.")] = Role.ALL,
    webhook_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the webhook listens for HTTPS.")
    ] = ":8443",
    status_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where /healthz, /readyz and /metrics are served, in plain HTTP.")
    ] = ":8080",
    certificate_lifetime: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long muster's own certificates last. They are renewed half-way."),
    ] = "2160h",
    audit_every: Annotated[
        str, typer.Option(metavar="DURATION", help="How often muster checks its own accounts against the cluster.")
    ] = "10m",
) -> None:
    """Run the webhook, the reconciler or both. It finds its cluster and credentials as kubectl does."""
    options.require_posix("muster serve")
    import uvloop

    from muster import server

    process = server.Process(
        role is not Role.RECONCILER,
        role is not Role.WEBHOOK,
        options.address_of(webhook_address, "--webhook-address"),
        options.address_of(status_address, "--status-address"),
        timedelta(seconds=options.seconds_of(certificate_lifetime, "--certificate-lifetime")),
        options.seconds_of(audit_every, "--audit-every"),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(server.JsonLines())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    for module, effect in _WITHOUT.items():
        if not find_spec(module):
            logging.warning("%s is not installed, so %s; install muster with its extra, [server]", module, effect)
    try:
        uvloop.run(server.serve(settings, process))
    except* (NoCluster, OSError) as errors:
        logging.critical("cannot serve: %s", options.first_error(errors))
        raise SystemExit(1) from None


def doctor(
    target: access.Target,
    output: access.Output = access.Format.TEXT,
    namespace: access.Namespace = None,
) -> None:
    """Check the installation, and exit 1 for a fault. With -n, also say what opting that namespace in would change."""
    from muster.doctor.checks import examine
    from muster.doctor.finding import Level

    colours = {Level.OK: "green", Level.WARNING: "yellow", Level.FAULT: "red"}
    findings = []

    async def work(api: "Api") -> None:
        async for check, finding in examine(api, namespace_too=namespace is not None):
            findings.append({"check": check, **asdict(finding)})
            if output is access.Format.TEXT:
                fix = f"\n{'':21}fix: {printable(finding.fix)}" if finding.fix else ""
                level = typer.style(f"{finding.level:8}", colours[finding.level])
                typer.echo(f"{level}{check:13}{printable(finding.message)}{fix}")

    access.with_cluster(work, target, namespace)
    if output is access.Format.JSON:
        access.print_json({"findings": findings})
    raise typer.Exit(any(each["level"] is Level.FAULT for each in findings))


def uninstall(
    target: access.Target,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask, even at a terminal.")] = False,
    release_only: Annotated[
        bool,
        typer.Option(
            "--release-only", help="Stop muster and release all work, but leave its objects for Helm to delete."
        ),
    ] = False,
    delete_queue_file: Annotated[
        bool, typer.Option("--delete-queue-file", help="Delete the queue file's ConfigMap too, wherever it is.")
    ] = False,
    delete_usage_history: Annotated[
        bool, typer.Option("--delete-usage-history", help="Delete the recorded usage and run times too.")
    ] = False,
) -> None:
    """Remove muster, and release every waiting pod to kube-scheduler. The queue file and the usage history stay."""
    from muster.setup.install import installed_settings
    from muster.setup.uninstall import Removal
    from muster.setup.uninstall import uninstall as remove

    selection = access.selection_of(target)  # Chosen once, so that the user confirms the cluster that is changed.
    say(f"Cluster: {selection}")
    settings = access.with_cluster(installed_settings, selection)
    fate = {True: "deleted for good", False: "kept"}
    say(f"The queue file, ConfigMap {settings.queues_from}, will be {fate[delete_queue_file]}.")
    say(f"The usage history will be {fate[delete_usage_history]}.")
    if not yes and sys.stdin.isatty():
        typer.confirm("Every waiting pod will be released at once, whatever its quota. Uninstall muster?", abort=True)
    removal = Removal(release_only, delete_queue_file, delete_usage_history)
    access.with_cluster(lambda api: remove(api, settings, removal, say), selection)
