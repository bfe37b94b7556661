"""`muster`, which is also `kubectl muster`. Commands import what they need, so that each starts quickly."""

import io
import sys
from typing import Annotated, Any

import typer

from muster.cli import (
    access,
    dashboard,
    explain,
    files,
    inspect,
    jobs,
    nodes,
    operate,
    orders,
    sandbox,
    simulate,
    usage,
)
from muster.cli.help import Command, Group

app = typer.Typer(
    cls=Group,
    rich_markup_mode=None,
    help="Gangs, hierarchical queues and preemption for the stock kube-scheduler.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
importers = typer.Typer(cls=Group, help="Turn another scheduler's queues into a queues.yaml.", no_args_is_help=True)
importers.command("volcano", cls=Command)(files.import_volcano)
importers.command("kueue", cls=Command)(files.import_kueue)

_PANELS: dict[str, list[Any]] = {
    "Try": [sandbox.demo, sandbox.sandbox],
    "Look": [jobs.jobs, explain.explain, inspect.queues, inspect.gangs, nodes.nodes, usage.usage, dashboard.dashboard],
    "Change work": [orders.hold, orders.release, orders.move, orders.priority, orders.extend],
    "Operate": [operate.manifests, operate.serve, operate.doctor, operate.uninstall],
    "Queue files": [files.check, simulate.simulate],
}
for panel, commands in _PANELS.items():
    for command in commands:
        # Without this setting, a negative priority would be taken for an option.
        settings = {"ignore_unknown_options": command is orders.priority}
        app.command(cls=Command, rich_help_panel=panel, context_settings=settings)(access.with_shared_options(command))
app.add_typer(importers, name="import", rich_help_panel="Queue files")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"muster {version('kube-muster')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    # On Windows a pipe has a code page that lacks most characters. kubectl writes and reads UTF-8 there too.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def complete_for_kubectl() -> None:
    """kubectl passes the words so far, and reads one choice a line, then a directive: 4 is "no file names"."""
    *words, partial = sys.argv[1:] or [""]
    command: Any = typer.main.get_command(app)
    for word in words:
        command = getattr(command, "commands", {}).get(word, command)
    options = [option for parameter in command.params for option in parameter.opts if option.startswith("-")]
    choices = options if partial.startswith("-") else getattr(command, "commands", ())
    found = [choice for choice in choices if choice.startswith(partial)]
    print(*found, ":4" if found else ":0", sep="\n")
