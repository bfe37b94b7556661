"""Sums up warnings that differ only in the names that they mention."""

import re
from collections.abc import Iterable

from muster.dialects.queue_file.reader import Finding

# A quoted name, a queue's path, or the key of a queue's resources.
_NAME = re.compile(r"""(?<!\w)'(?:[^'\\]|\\.)*'|\broot(?:\.[\w#/@-]+)+|(?<=\bin )(?:the )?(?:guaranteed|max)\b""")
_SMALLEST_GROUP, _NAMES_SHOWN, _LINES_SHOWN = 3, 50, 5


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    """Returns the findings in order, with one warning for each group of like ones. Errors stay as they are."""
    groups: dict[tuple[bool, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.is_error, _NAME.sub("", finding.message)), []).append(finding)
    result = []
    for (is_error, _), group in groups.items():
        if is_error or len(group) < _SMALLEST_GROUP:
            result += group
        else:
            result.append(_summary(*group))
    return sorted(result)


def _summary(first: Finding, *others: Finding) -> Finding:
    said = set(_NAME.findall(first.message))
    names = [name for each in others for name in _NAME.findall(each.message) if name not in said]
    names = [name for name in names if name.startswith(("'", "root."))]
    lines = [str(each.line) for each in others]
    more = f"{len(others)} more like it, on {'lines' if len(set(lines)) > 1 else 'line'} {_listed(lines, _LINES_SHOWN)}"
    if names:
        more += f", for {_listed(names, _NAMES_SHOWN)}"
    return first._replace(message=f"{first.message} ({more})")


def _listed(items: list[str], most: int) -> str:
    distinct = list(dict.fromkeys(items))
    return ", ".join(distinct[:most]) + (" and others" if len(distinct) > most else "")
