"""Placement rules: which leaf takes a submission."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any

from muster.core.values.queues import ROOT, Filter, Rule, Tree, lineage

try:
    import re2
except ImportError:  # It is in the extra `server`, because it has no wheels for Alpine.
    re2 = None

QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
MAX_DEPTH = 16
QUEUE_PATH = re.compile(rf"root(\.{QUEUE_NAME.pattern}){{0,{MAX_DEPTH}}}")
_FALLBACK = "root.default"
_REPEAT_WITHOUT_MINIMUM = re.compile(r"(?<!\\)\{,\d+\}")
# Escapes are matched whole, so that an escaped character starts nothing.
_SYNTAX = re.compile(
    r"(?P<re2_only>\\[pPQCz]|\\x\{|\[:\^?[a-z]+:\]|\(\?<\w|\(\?[ims]*U|(?<=.)\(\?[ims-]+\))"
    r"|(?P<python_only>\\[1-9ZuUN]|\(\?(?:[=!>#(]|<[=!]|P=|[ims]*[aLux])|[*+?]\+)"
    r"|\\."
)
# Says whether a pattern in Python's syntax is found in any of the names, or None if it cannot tell.
PythonSearch = Callable[[str, tuple[str, ...]], bool | None]


@dataclass(frozen=True, slots=True)
class Submission:
    user: str  # Empty for a pod that never passed the webhook. It runs already, so no ACL can keep it out.
    groups: tuple[str, ...] = ()
    queue: str = ""  # The queue that the pod names.
    tags: Mapping[str, str] = field(default_factory=dict)
    is_exempt: bool = False  # ACLs do not apply, as for a workload that is older than the opt-in.

    @property
    def namespace(self) -> str:
        return self.tags.get("namespace", "")


@dataclass(frozen=True, slots=True)
class Placed:
    queue: str
    warning: str = ""


class Unplaced(ValueError):
    """No leaf takes the submission. The text says why."""


def is_pattern(entries: tuple[str, ...]) -> bool:
    return len(entries) == 1 and not set(entries[0]).isdisjoint("^$*+?()[{}|")


def pattern_problem(pattern: str) -> str:
    """Returns why the pattern is not in RE2's syntax, which is YuniKorn's too and is matched in linear time."""
    if re2 is None:
        if problem := _problem_without_re2(pattern):
            return problem
    else:
        try:
            _compiled(pattern)
        except re2.error as error:
            return str(error.args[0].decode(errors="replace"))[:200]
    if found := _REPEAT_WITHOUT_MINIMUM.search(pattern):
        return f"RE2 would take {found[0][:20]} for plain text; write the 0 before the comma"
    return ""


def _problem_without_re2(pattern: str) -> str:
    """Accepts only the syntax that RE2 and Python's `re` have in common."""
    if problem := _need_of_re2(pattern):
        return problem
    for found in _SYNTAX.finditer(pattern):
        if found["python_only"]:
            return f"RE2 does not have {found[0]}"
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return str(error)[:200]
    return ""


def _need_of_re2(pattern: str) -> str:
    for found in _SYNTAX.finditer(pattern):
        if found["re2_only"]:
            return f"{found[0]} cannot be read without google-re2; install muster with its extra, [server]"
    return ""


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


@lru_cache(maxsize=1024)
def _re2_search(pattern: str) -> Callable[[str], object] | None:
    """Returns None for a pattern that is not in RE2's syntax, and for all if RE2 is not installed."""
    return None if re2 is None or pattern_problem(pattern) else _compiled(pattern).search


class Placer:
    def __init__(self, tree: Tree, python_search: PythonSearch = lambda *_: None) -> None:
        """`python_search` serves the patterns that only the first release accepted, and all if RE2 is missing."""
        self._python_search = python_search
        self.tree = tree
        self._leaves: dict[str, list[str]] = defaultdict(list)
        for path, spec in tree.queues.items():
            if not spec.is_parent:
                self._leaves[path.rpartition(".")[2]].append(path)

    def place(self, job: Submission) -> Placed:
        misses: list[str] = []
        by_rules = (self._path(rule, job, misses) for rule in self.tree.rules)
        for path in filter(None, chain(by_rules, [_FALLBACK] if _FALLBACK in self.tree.queues else [])):
            if not (objection := self._objection(path, job)):
                return Placed(path, self._warning(job, path, misses))
            misses.append(objection)
        if job.queue and not misses:
            misses.append(f"the placement rules do not use the requested queue {job.queue[:200]!r}")
        cause = "; ".join(misses) or "it names no queue (set the label muster.sh/queue), and no placement rule matches"
        raise Unplaced(f"no queue takes this pod: {cause}")

    def takes(self, path: str, job: Submission) -> bool:
        return path.startswith("root.") and not self._objection(path, job)

    def _warning(self, job: Submission, path: str, misses: list[str]) -> str:
        asked = job.queue.lower()
        if not asked or path == asked or path.endswith("." + asked.replace(".", "_dot_")):
            return ""
        return f"placed in queue {path}, not {job.queue[:200]!r}: {'; '.join(misses) or 'the placement rules say so'}"

    def _path(self, rule: Rule, job: Submission, misses: list[str], *, as_parent: bool = False) -> str | None:
        names = {"provided": job.queue, "user": job.user, "fixed": rule.value}
        name = names.get(rule.name, job.tags.get(rule.value.lower(), "")).lower()
        if not name or not self._passes(rule.filter, job):
            return None
        if rule.name != "user" and (name.startswith("root.") or (name == ROOT and rule.name != "tag")):
            path = name
        else:
            parent = self._path(rule.parent, job, misses, as_parent=True) if rule.parent else ROOT
            if parent is None:
                return None
            step = name if rule.name == "fixed" else name.replace(".", "_dot_")
            path = f"{parent}.{step}"
            if rule.name == "provided" and not rule.parent and not as_parent:
                path = self._only_leaf(step, path, job)
        nearest = self.tree.nearest(path)
        if nearest.path != path and not rule.create:
            misses.append(f"queue {path[:200]!r} does not exist{self._suggestion(name)}")
            return None
        if not nearest.is_parent and (as_parent or nearest.path != path):
            raise Unplaced(f"queue {nearest.path} is a leaf, so no queue can be created below it")
        if path.count(".") >= MAX_DEPTH or not all(map(QUEUE_NAME.fullmatch, path.split("."))):
            raise Unplaced(
                f"{path[:200]!r} is not a valid queue path: at most {MAX_DEPTH} names, "
                "each of 1 to 64 letters, digits or _ : # / @ -"
            )
        return path

    def _passes(self, rule_filter: Filter, job: Submission) -> bool:
        users, groups = rule_filter.users, rule_filter.groups
        is_matched = not (users or groups) or self._lists(users, (job.user,)) or self._lists(groups, job.groups)
        return is_matched != rule_filter.deny

    def _lists(self, entries: tuple[str, ...], names: tuple[str, ...]) -> bool:
        if not is_pattern(entries):
            return any(name in entries for name in names)
        if search := _re2_search(entries[0]):
            return any(map(search, names))
        if re2 is None and (problem := _need_of_re2(entries[0])):  # Python would give it another meaning.
            raise Unplaced(f"in a placement rule's pattern, {problem}")
        as_in_re2 = "" if pattern_problem(entries[0]) else "(?a)"  # RE2's \w, \d and \b know only ASCII.
        found = self._python_search(as_in_re2 + entries[0], names)
        if found is None:  # Either guess could send the pod to a queue that the rules keep it out of.
            raise Unplaced(
                f"the pattern {entries[0][:200]!r} in a placement rule takes too long to match this user; "
                "an administrator has to rewrite it in RE2's syntax"
            )
        return found

    def _only_leaf(self, name: str, under_root: str, job: Submission) -> str:
        leaves = self._leaves.get(name, [])
        if len(leaves) > 1:  # As with Kueue's LocalQueues, one name can mean another queue in each namespace.
            leaves = [path for path in leaves if self.tree.queues[path].properties.serves(job.namespace)] or leaves
        if not leaves or under_root in leaves:
            return under_root
        if len(leaves) > 1:
            raise Unplaced(f"queue name {name!r} is ambiguous; give the full path: {', '.join(leaves[:5])}")
        return leaves[0]

    def _objection(self, path: str, job: Submission) -> str:
        queues = self.tree.queues
        if path in queues and queues[path].is_parent:
            leaf = next((p for p, spec in queues.items() if p.startswith(path + ".") and not spec.is_parent), None)
            return f"queue {path} is a parent, and only leaves take work" + (f" (such as {leaf})" if leaf else "")
        if (properties := self.tree.spec(path).properties).submit_namespaces:
            if properties.serves(job.namespace):
                return ""
            return f"namespace {job.namespace!r} may not submit to queue {path}: its submit.namespaces does not list it"
        acls = (queues[step].acl for step in lineage(path) if step in queues)
        if job.user and not job.is_exempt and not any(acl.grants(job.user, job.groups) for acl in acls):
            return f"user {job.user!r} may not submit to queue {path}: no submitacl or adminacl on its path grants it"
        return ""

    def _suggestion(self, name: str) -> str:
        name = name[:200]
        near = difflib.get_close_matches(name.rpartition(".")[2], self._leaves, n=5, cutoff=0.5)
        paths = [path for leaf in near for path in self._leaves[leaf]]
        if "." in name:
            paths = difflib.get_close_matches(name, paths, n=1, cutoff=0)
        return f" (did you mean {paths[0]}?)" if paths else ""
