"""Which role gives a right that the API server has refused."""

import re

from muster.kube.client import ApiError

# RBAC's verdict has no other form than this sentence.
_REFUSAL = re.compile(r'cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)")?')
_READING = ("get", "list", "watch")
_WORKLOADS = ("pods", "jobs", "cronjobs", "deployments", "replicasets", "statefulsets")
_IN_VIEW = (*_WORKLOADS, "events", "configmaps", "namespaces", "resourcequotas", "limitranges", "poddisruptionbudgets")


def role_to_ask_for(error: ApiError) -> str:
    """Empty for a refusal that no role would lift, such as a policy's."""
    if error.status != 403 or not (match := _REFUSAL.search(error.message)):
        return ""
    verb, resource, group, namespace = match.groups()
    if verb in _READING and group == "muster.sh":
        role = "view" if namespace else "muster-viewer"  # The first includes the second, and shows the pods too.
    elif verb in _READING and resource in _IN_VIEW:
        role = "view"
    else:
        role = "edit" if namespace and resource in _WORKLOADS and not namespace.startswith("muster-") else ""
    if role and namespace:
        return f"ask for the ClusterRole {role} in namespace {namespace}"
    return f"ask for the ClusterRole {role or 'cluster-admin'}, bound cluster-wide"
