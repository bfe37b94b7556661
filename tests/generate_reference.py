"""Fills the marked blocks of the pages in docs/reference from the code's own tables. `make reference` runs it."""

import json
import re
from functools import cache
from pathlib import Path

import typer.main
import yaml
from prometheus_client.metrics import MetricWrapperBase

from muster import metrics
from muster.cli import help as cli_help
from muster.cli.main import app
from muster.core.values.causes import Code
from muster.core.values.events import EventReason
from muster.core.values.queues import Properties
from muster.dialects.queue_file.properties import PROPERTIES
from muster.dialects.queue_file.property_help import HELP

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs/reference").glob("*.md"))
_BLOCK = re.compile(r"^(<!-- BEGIN (\w+) ?([\w ]*),.*\n)(?:.*\n)*?<!-- END -->$", re.MULTILINE)


def _link(match):
    page, anchor = match[1], match[2] or ""
    words = (anchor or Path(page).stem).lstrip("#0123456789-").replace("-", " ").capitalize()
    title = words.replace("Dra ", "DRA ").replace("Podgroups", "PodGroups")
    return f"[{title}](../{page}{anchor})".replace("../reference/", "")


def _prose(text):
    """Turns a text from the code into Markdown. Pages become links, and options and variables become code."""
    text = re.sub(r"docs/([\w/-]+\.md)(#[\w-]+)?", _link, text)
    return re.sub(
        r"(`[^`]*`)|(?<!\S)(--?[a-z][a-z-]*|\$[A-Z]+|~/[\w./]*\w)", lambda match: match[1] or f"`{match[2]}`", text
    )


def _table(headings, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _codes(words):
    return ", ".join(f"`{word}`" for word in words)


def _reasons():
    rows = [(f"`{code}`", _prose(code.meaning), f"{code.remedy[0].upper()}{code.remedy[1:]}.") for code in Code]
    return _table(("Code", "Meaning", "What to do"), sorted(rows))


def _events():
    return _table(("Reason", "Type", "When"), [(f"`{each}`", each.type, _prose(each.meaning)) for each in EventReason])


def _properties():
    return _table(
        ("Property", "Values", "Inherited", "Meaning"),
        [(f"`{key}`", each.values, _inherited(key), _prose(each.meaning)) for key, each in HELP.items()],
    )


def _inherited(key):
    fields = [row.field for row in PROPERTIES if row.key == key]
    child = Properties(**dict.fromkeys(fields, "set")).inherited()
    kept = [field for field in fields if getattr(child, field) == "set"]
    if kept == ["shielded"]:
        return "only `disabled`"
    return "yes" if kept else "no"


def _metrics():
    rows = []
    for family in metrics.QUEUES.collect():
        rows.append((family.name, family.type, family._labelnames, family.documentation))
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            (family,) = metric.describe()
            name = f"{family.name}_total" if family.type == "counter" else family.name
            rows.append((name, family.type, metric._labelnames, family.documentation))
    rows = [(f"`{name}`", kind, _codes(labels), meaning) for name, kind, labels, meaning in rows]
    return _table(("Metric", "Type", "Labels", "Meaning"), rows)


def _alerts():
    (group,) = yaml.safe_load((ROOT / "manifests/monitoring/alerts.yaml").read_text())["groups"]
    rows = []
    for rule in group["rules"]:
        summary = re.sub(
            r"{{ \$labels\.(\w+) }}", lambda match: f"`{match[1].upper()}`", rule["annotations"]["summary"]
        )
        rows.append((f"`{rule['alert']}`", rule["labels"]["severity"], _prose(summary)))
    return _table(("Alert", "Severity", "Message"), rows)


def _chart_values(schema, defaults, prefix=""):
    """Yields the name, the default and the description of each value."""
    for key, default in defaults.items():
        described = schema["properties"][key]
        if "description" in described:
            yield prefix + key, default, described["description"]
        else:
            yield from _chart_values(described, default, f"{prefix}{key}.")


def _flag_of(value):
    """Returns the option of `muster manifests` that has a chart value's name, in the singular, or an empty string."""
    flag = "--" + re.sub("([A-Z])", r"-\1", value).lower().removesuffix("s")
    return flag if any(flag in each.opts for each in commands()["manifests"].params) else ""


def _values():
    schema = json.loads((ROOT / "manifests/values.schema.json").read_text())
    defaults = yaml.safe_load((ROOT / "manifests/values.yaml").read_text())
    rows = []
    for name, default, meaning in _chart_values(schema, defaults):
        shown = "Empty" if default in ("", [], {}) else f"`{str(default).lower()}`"
        rows.append((f"`{name}`", _codes(filter(None, [_flag_of(name)])), shown, _prose(meaning)))
    return _table(("Value", "Flag", "Default", "Meaning"), rows)


@cache
def commands():
    """Returns each command by its words after `muster`."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        below = getattr(command, "commands", None)
        found |= {f"{name} {word}": each for word, each in below.items()} if below else {name: command}
    return found


def _commands():
    groups = {}
    for name, command in typer.main.get_command(app).commands.items():
        for each in (each for each in commands() if each.split()[0] == name):
            groups.setdefault(command.rich_help_panel, []).append(f"[{each}](#muster-{each.replace(' ', '-')})")
    return _table(("To", "Commands"), [(group, ", ".join(links)) for group, links in groups.items()])


def _is_about_identity(parameter):
    return parameter.rich_help_panel == "Cluster" and "namespace" not in " ".join(parameter.opts)


def _parameters(parameters):
    rows = [(f"`{cli_help.name_of(each)}`", _prose(cli_help.description_of(each))) for each in parameters]
    return _table(("Argument or option", "Meaning"), rows)


def _cluster():
    return _parameters(filter(_is_about_identity, commands()["jobs"].params))


def _command(name):
    command = commands()[name]
    own = [each for each in command.params if not _is_about_identity(each)]
    settings = {_flag_of(value) for value in yaml.safe_load((ROOT / "manifests/values.yaml").read_text())}
    shared = [each.opts[0] for each in own if each.opts[0] in settings]
    parts = [_prose(command.help)]
    if others := [each for each in own if each.opts[0] not in settings]:
        parts.append(_parameters(sorted(others, key=lambda each: each.param_type_name != "argument")))
    if shared:
        parts.append(f"[Settings](settings.md) explains its options {_codes(shared)}.")
    return "\n\n".join(parts)


_MAKERS = {
    "reasons": _reasons,
    "events": _events,
    "properties": _properties,
    "metrics": _metrics,
    "alerts": _alerts,
    "values": _values,
    "commands": _commands,
    "cluster": _cluster,
}


def generated(page):
    """Returns the page's text with each block made anew."""

    def fill(match):
        block = _command(match[3]) if match[2] == "command" else _MAKERS[match[2]]()
        return f"{match[1]}\n{block}\n\n<!-- END -->"

    return _BLOCK.sub(fill, page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(generated(page))
