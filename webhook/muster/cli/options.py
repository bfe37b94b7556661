"""The options that commands share, and how a command prints a line, warns and fails."""

import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Annotated, Any, NoReturn

import typer

from muster import names
from muster.core.values.model import Key
from muster.settings import DEFAULT_PLACEHOLDER_IMAGE, DEFAULT_QUEUES, DEFAULT_REPLACED, Address, Settings
from muster.text import printable

_QUEUES = str(DEFAULT_QUEUES)


def say(line: str) -> None:
    typer.echo(printable(line))


def warn(message: object) -> None:
    typer.echo(f"muster: {printable(message)}", err=True)


def fail(message: object) -> NoReturn:
    warn(message)
    raise typer.Exit(1)


def require_posix(what: str) -> None:
    if not find_spec("fcntl"):
        fail(f"{what} needs Linux or macOS; on Windows, run it in WSL")


def first_error(error: BaseException) -> BaseException:
    """Returns the first error inside a task group's exception, however deeply that is nested."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _setting(*flags: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="Settings")


def settings_of(
    *,
    queues_from: Annotated[
        str, _setting(metavar="NAMESPACE/CONFIGMAP", help="The ConfigMap that has the queue file.")
    ] = _QUEUES,
    autoscaling: Annotated[
        bool, _setting("--autoscaling", help="Let a node autoscaler add nodes for work that is within its quota.")
    ] = False,
    placeholder_image: Annotated[
        str, _setting(metavar="IMAGE", help="The image of placeholder pods, which must do nothing.")
    ] = DEFAULT_PLACEHOLDER_IMAGE,
    replace_scheduler: Annotated[
        list[str] | None,
        _setting(
            metavar="NAME",
            help="Send pods that name this scheduler to the default one. Repeatable. "
            f"Default: {', '.join(DEFAULT_REPLACED)}",
        ),
    ] = None,
    trusted_controller: Annotated[
        list[str] | None, _setting(metavar="USER", help="A user who may submit work in others' names. Repeatable.")
    ] = None,
) -> Settings:
    namespace, _, name = queues_from.partition("/")
    if not (names.is_object_name(namespace) and names.is_object_name(name)):
        raise typer.BadParameter(f"{queues_from!r} is not NAMESPACE/CONFIGMAP", param_hint="--queues-from")
    replaced, trusted = tuple(replace_scheduler or DEFAULT_REPLACED), tuple(trusted_controller or ())
    return Settings(Key(namespace, name), autoscaling, placeholder_image, replaced, trusted)


def address_of(text: str, option: str) -> Address:
    match = re.fullmatch(r"\[?(.*?)\]?:(\d{1,5})", text, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT", param_hint=option)
    return Address(match[1], int(match[2]))


def seconds_of(text: str, option: str, parse: Callable[[str], float] | None = None) -> float:
    from muster.dialects.durations import parse_duration
    from muster.dialects.marks import Invalid

    try:
        seconds = (parse or parse_duration)(text)
    except Invalid as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
    if not seconds:
        raise typer.BadParameter("it must be longer than 0s", param_hint=option)
    return seconds
