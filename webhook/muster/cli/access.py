"""What the commands that read a cluster share: kubectl's options, and one clear line for each way to fail."""

import asyncio
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, NoReturn, TypeVar

import msgspec
import typer

from muster.cli.options import fail

if TYPE_CHECKING:
    from muster.kube.client import Api

T = TypeVar("T")
_CLUSTER = "Cluster"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Namespace = Annotated[
    str | None, typer.Option("-n", "--namespace", help="Default: the context's.", rich_help_panel=_CLUSTER)
]
OnlyNamespace = Annotated[
    str | None, typer.Option("-n", "--namespace", help="Default: all that you may see.", rich_help_panel=_CLUSTER)
]
AllNamespaces = Annotated[
    bool, typer.Option("-A", "--all-namespaces", help="Look in every namespace.", rich_help_panel=_CLUSTER)
]
Kubeconfig = Annotated[str | None, typer.Option(metavar="FILE", help="Default: $KUBECONFIG.", rich_help_panel=_CLUSTER)]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: the current one.", rich_help_panel=_CLUSTER)
]
Output = Annotated[Format, typer.Option("-o", "--output")]


def print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)).decode())


def with_cluster(
    work: Callable[["Api"], Awaitable[T]], kubeconfig: str | None, context: str | None, namespace: str | None = None
) -> T:
    from muster import names
    from muster.kube.client import connect

    if namespace is not None and not names.is_object_name(namespace):
        raise typer.BadParameter(f"{namespace!r} is not the name of a namespace", param_hint="--namespace")

    async def run() -> T:
        async with connect(kubeconfig, context) as api:
            api.is_patient, api.namespace = False, namespace or api.namespace
            return await work(api)

    try:
        return asyncio.run(run())
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    except Exception as error:
        _report(error)


def _report(error: BaseException) -> NoReturn:
    from muster.kube.client import TRANSPORT_ERRORS, ApiError, NoCluster
    from muster.views.finding_work import NotFound
    from muster.views.rights import role_to_ask_for

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, NotFound):
        fail(error)
    if isinstance(error, NoCluster):
        fail(f"no cluster to talk to ({error}); set KUBECONFIG, or start one with `muster sandbox`")
    if isinstance(error, TRANSPORT_ERRORS):
        fail(f"cannot reach the cluster: {str(error) or 'it did not answer in time'}")
    if not isinstance(error, ApiError):
        raise error
    if error.status == 404:
        fail("muster is not installed in this cluster; `muster manifests` prints what installs it")
    advice = role_to_ask_for(error)
    if advice and "in the namespace" in error.message:  # RBAC says the same of one that does not exist.
        advice = f"check the namespace's name, or {advice}"
    causes = {401: "the cluster does not accept your credentials", 403: "you lack the right to do this"}
    fail(f"{causes.get(error.status, 'the cluster refused')}: {error.message}{'; ' * bool(advice)}{advice}")
