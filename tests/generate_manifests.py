"""Writes the rules in the manifests that follow from the table of kinds. `make manifests` runs it."""

import re
from collections import defaultdict
from pathlib import Path

from muster.dialects.workloads.kinds import OPERATORS_KINDS

MANIFESTS = Path(__file__).parents[1] / "manifests"
FILES = [MANIFESTS / name for name in ("base/rbac.yaml", "base/webhooks.yaml", "templates/removal.yaml")]
_BLOCK = re.compile(r"^( *)(# BEGIN (\w+),.*\n)(?:.*\n)*? *# END$", re.MULTILINE)


def _rules(kinds, **fields):
    """One rule for each API group."""
    by_group = defaultdict(list)
    for kind in kinds:
        by_group[kind.group].append(kind)
    for group, alike in by_group.items():
        lists = {"apiGroups": [group]}
        if "operations" in fields:
            lists["apiVersions"] = sorted({version for kind in alike for version in kind.versions})
        lists |= {"resources": [kind.plural for kind in alike], **fields}
        yield f"- {{{', '.join(f'{key}: {_flow(values)}' for key, values in lists.items())}}}"


def _flow(values):
    return f"[{', '.join(values)}]"


def _blocks():
    with_pods = [kind for kind in OPERATORS_KINDS if not kind.is_schedule]
    suspended = [kind for kind in with_pods if kind.policy_at is not None]
    return {
        "submitted": list(_rules(OPERATORS_KINDS, operations=["CREATE", "UPDATE"])),
        "ordered": list(_rules(with_pods, operations=["UPDATE"])),
        "webhook": list(_rules(OPERATORS_KINDS, verbs=["list", "watch"])),
        "removal": list(_rules(suspended, verbs=["get", "list", "patch"])),
        "reconciler": [
            *_rules(suspended, verbs=["get", "list", "watch", "patch"]),
            *_rules((kind for kind in with_pods if kind not in suspended), verbs=["list", "watch"]),
        ],
    }


def generated(text):
    def fill(block):
        indent, begin, name = block.groups()
        return indent + begin + "".join(f"{indent}{line}\n" for line in _blocks()[name]) + f"{indent}# END"

    return _BLOCK.sub(fill, text)


if __name__ == "__main__":
    for file in FILES:
        file.write_text(generated(file.read_text()))
