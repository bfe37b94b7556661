"""What the commands that read a cluster share: kubectl's options, and one clear line for each way to fail."""

import asyncio
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import msgspec
import typer

from muster import names
from muster.cli.options import fail, first_error, settings_of, warn
from muster.kube.kubeconfig import NoCluster, Selection, select
from muster.kube.kubeconfig import Target as Target
from muster.text import printable_json

if TYPE_CHECKING:
    from muster.kube.client import Api

T = TypeVar("T")
_CLUSTER = "Cluster"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Namespace = Annotated[
    str | None,
    typer.Option("-n", "--namespace", help="The namespace. Default: that of the context.", rich_help_panel=_CLUSTER),
]
OnlyNamespace = Annotated[
    str | None,
    typer.Option(
        "-n", "--namespace", help="Only this namespace. Default: all that you may see.", rich_help_panel=_CLUSTER
    ),
]
AllNamespaces = Annotated[
    bool, typer.Option("-A", "--all-namespaces", help="Look in every namespace.", rich_help_panel=_CLUSTER)
]
Output = Annotated[Format, typer.Option("-o", "--output", help="The format.")]


def _cluster_option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=_CLUSTER)


def _target_of(
    *,
    kubeconfig: Annotated[
        str | None,
        _cluster_option("--kubeconfig", "FILE", "The kubeconfig. Default: $KUBECONFIG, or else ~/.kube/config."),
    ] = None,
    context: Annotated[
        str | None, _cluster_option("--context", "NAME", "The kubeconfig's context. Default: the current one.")
    ] = None,
    as_user: Annotated[str | None, _cluster_option("--as", "USER", "Act as this user.")] = None,
    as_groups: Annotated[
        list[str] | None, _cluster_option("--as-group", "GROUP", "With --as, a group of that user. Repeatable.")
    ] = None,
    as_uid: Annotated[str | None, _cluster_option("--as-uid", "UID", "With --as, the UID of that user.")] = None,
) -> Target:
    return Target(kubeconfig, context, as_user, tuple(as_groups or ()), as_uid)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's parameter `target` with kubectl's options, and its `settings` with muster's own."""
    signature = inspect.signature(command)
    builders: dict[str, Callable[..., object]] = {"target": _target_of, "settings": settings_of}
    if not (shared := next((name for name in builders if name in signature.parameters), "")):
        return command
    options = inspect.signature(builders[shared]).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        arguments[shared] = builders[shared](**{name: arguments.pop(name) for name in options})
        command(**arguments)

    parameters = [each for each in signature.parameters.values() if each.name != shared] + [*options.values()]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(run)["__signature__"] = signature.replace(parameters=parameters)
    return run


def selection_of(target: Target) -> Selection:
    try:
        return select(target)
    except NoCluster as error:
        _report(error)


def print_json(value: object) -> None:
    typer.echo(printable_json(msgspec.json.format(msgspec.json.encode(value)).decode()))


class _Warnings(logging.Handler):
    """Prints log records as warnings. They are escaped, because the API server can quote a user's text."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record))


def with_cluster(work: Callable[["Api"], Awaitable[T]], target: Target | Selection, namespace: str | None = None) -> T:
    """Runs `work` with a connection to the cluster, and returns its result. A known error ends the command."""
    from muster.kube.client import connect_to

    if namespace is not None and not names.is_object_name(namespace):
        raise typer.BadParameter(f"{namespace!r} is not the name of a namespace", param_hint="--namespace")
    selection = selection_of(target) if isinstance(target, Target) else target
    logging.basicConfig(handlers=[_Warnings()], format="%(message)s")

    async def run() -> T:
        async with connect_to(selection) as api:
            api.is_patient, api.namespace = False, namespace or api.namespace
            return await work(api)

    try:
        return asyncio.run(run())
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    except Exception as error:
        _report(error)


def _report(error: BaseException) -> NoReturn:
    from muster.kube.client import TRANSPORT_ERRORS, ApiError
    from muster.views.lookup import CannotDo
    from muster.views.rights import role_to_ask_for

    error = first_error(error)
    if isinstance(error, CannotDo):
        fail(error)
    if isinstance(error, NoCluster):
        fail(f"no cluster to talk to ({error}); set KUBECONFIG, or start one with `muster sandbox`")
    if isinstance(error, TRANSPORT_ERRORS):
        fail(f"cannot reach the cluster: {str(error) or 'it did not answer in time'}")
    if isinstance(error, msgspec.DecodeError):
        fail(f"the cluster's answer cannot be read, so a proxy or a sign-in page may be in the way: {error}")
    if not isinstance(error, ApiError):
        raise error
    if error.status == 404:
        fail("muster is not installed in this cluster; `muster manifests` prints what installs it")
    causes = {401: "the cluster does not accept your credentials", 403: "you lack the right to do this"}
    message, advice = f"{causes.get(error.status, 'the cluster refused')}: {error.message}", role_to_ask_for(error)
    if advice and "in the namespace" in error.message:  # RBAC says the same of a namespace that does not exist.
        advice = f"check the namespace's name, or {advice}"
    fail(f"{message}; {advice}" if advice else message)
