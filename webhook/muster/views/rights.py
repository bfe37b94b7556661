"""What to do when the API server refuses the caller: go without, or name the role that would give the right."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from muster.dialects.workloads.kinds import BUILT_IN_KINDS, OPERATORS_KINDS
from muster.kube.client import ApiError

# The API server names the missing right only in this sentence, and in no field.
_REFUSAL = re.compile(r'cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)")?')
_READING = ("get", "list", "watch")
_WORKLOADS = ("pods", *(kind.plural for kind in BUILT_IN_KINDS))
_IN_VIEW = (*_WORKLOADS, "events", "configmaps", "namespaces", "resourcequotas", "limitranges", "poddisruptionbudgets")


def role_to_ask_for(error: ApiError) -> str:
    """Returns advice that names the role to ask for, or "" if no role would help, as when a policy refuses."""
    if error.status != 403 or not (match := _REFUSAL.search(error.message)):
        return ""
    verb, resource, group, namespace = match.groups()
    if namespace and any(kind.group == group for kind in OPERATORS_KINDS):  # Few operators add theirs to view or edit.
        return f"ask for a Role that may {verb} {resource}.{group} in namespace {namespace}"
    if group == "muster.sh" and (verb in _READING or resource == "questions"):
        role = "view" if namespace else "muster-viewer"  # view includes muster-viewer, and shows the pods too.
    elif verb in _READING and resource in _IN_VIEW:
        role = "view"
    elif namespace and resource in _WORKLOADS and not namespace.startswith("muster-"):
        role = "edit"
    else:
        role, namespace = "cluster-admin", None
    where = f" in namespace {namespace}" if namespace else ", bound cluster-wide"
    return f"ask for the ClusterRole {role}{where}"


@contextmanager
def unless_forbidden(hidden: dict[str, str] | None = None, name: str = "") -> Iterator[None]:
    """Skips the rest of the block if the API server answers 403 Forbidden. Every other error is raised.

    `hidden` then gets the role to ask for, under that name.
    """
    try:
        yield
    except Exception as error:
        if not _is_forbidden(error):
            raise
        if hidden is not None and isinstance(error, ApiError):
            hidden[name] = role_to_ask_for(error)


def _is_forbidden(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):
        return all(map(_is_forbidden, error.exceptions))
    return isinstance(error, ApiError) and error.status == 403
