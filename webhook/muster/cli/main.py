"""`muster`, which is also `kubectl muster`. Commands import what they need, so that each starts quickly."""

import typer

from muster.cli import files, operate

app = typer.Typer(
    help="Gangs, hierarchical queues and preemption for the stock kube-scheduler.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
importers = typer.Typer(help="Turn another scheduler's queues into a queues.yaml.", no_args_is_help=True)
importers.command("volcano")(files.import_volcano)

for command in (operate.manifests, operate.serve):
    app.command(rich_help_panel="Operate")(command)
app.command(rich_help_panel="Queue files")(files.check)
app.add_typer(importers, name="import", rich_help_panel="Queue files")
