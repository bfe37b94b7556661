"""Help as plain text. typer's tables name Python's types, and cut off what is too long for a column."""

import shutil
import textwrap
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from typer.core import TyperCommand, TyperGroup

_WIDEST, _NAMES_UP_TO = 110, 28


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.get_params(ctx) if _is_argument(each))
        return ["[OPTIONS]", *(_value(each) if each.required else f"[{_value(each)}]" for each in arguments)]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write("\n".join(_help(self, ctx)))


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write("\n".join(_help(self, ctx)))


def _help(command: Any, ctx: Any) -> Iterator[str]:
    sections: dict[str, list[tuple[str, str]]] = {}
    for name, each in getattr(command, "commands", {}).items():
        sections.setdefault(_panel(each, "Commands"), []).append((name, each.help or ""))
    for each in sorted(command.get_params(ctx), key=lambda each: not _is_argument(each)):
        if not each.hidden:
            panel = _panel(each, "Arguments" if _is_argument(each) else "Options")
            sections.setdefault(panel, []).append((name_of(each), description_of(each)))
    yield f"Usage: {ctx.command_path} {' '.join(command.collect_usage_pieces(ctx))}\n"
    yield from _wrapped(command.help or "", 0)
    for heading, rows in sections.items():
        yield f"\n{heading}:"
        indent = 4 + max((len(name) for name, _ in rows if len(name) <= _NAMES_UP_TO), default=4)
        for name, description in rows:
            lines = _wrapped(description, indent)
            is_on_same_line = lines and len(name) + 4 <= indent
            yield f"  {name}" + (lines.pop(0)[len(name) + 2 :] if is_on_same_line else "")
            yield from lines


def _wrapped(text: str, indent: int) -> list[str]:
    width, margin = min(shutil.get_terminal_size().columns, _WIDEST), " " * indent
    lines = textwrap.wrap(text, max(width - indent, 20), break_long_words=False, break_on_hyphens=False)
    return [margin + line for line in lines]


def _panel(item: Any, default: str) -> str:
    return item.rich_help_panel if isinstance(item.rich_help_panel, str) else default


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _value(parameter: Any) -> str:
    choices = "|".join(type(parameter.default)) if isinstance(parameter.default, StrEnum) else ""
    return str(parameter.metavar or choices or parameter.name.upper())


def name_of(parameter: Any) -> str:
    if _is_argument(parameter):
        return _value(parameter)
    return ", ".join(sorted(parameter.opts, key=len)) + ("" if parameter.is_flag else f" {_value(parameter)}")


def description_of(parameter: Any) -> str:
    default = parameter.default
    if parameter.required or default is None or isinstance(default, bool):
        return parameter.help or ""
    return f"{parameter.help or ''} Default: {default}".lstrip()
