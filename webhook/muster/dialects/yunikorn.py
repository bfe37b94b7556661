"""YuniKorn's labels and annotations, on pods and on namespaces."""

import msgspec

from muster.core.values.model import DEFAULT_TIMEOUT, GangSpec, NamespaceQuota, OnTimeout
from muster.core.values.resources import NOTHING, Resources
from muster.dialects.marks import LONGEST_TIMEOUT, Invalid, Marks, json_annotation, quoted
from muster.dialects.task_groups import parse_task_groups
from muster.kube.objects import Metadata, Quantities
from muster.kube.shapes import amounts

PREFIX = "yunikorn.apache.org/"
ALLOW_PREEMPTION = PREFIX + "allow-preemption"
USER_INFO = PREFIX + "user.info"
_TASK_GROUPS = PREFIX + "task-groups"
_PARAMETERS = PREFIX + "schedulingPolicyParameters"


class UserInfo(msgspec.Struct, frozen=True):
    user: str
    groups: tuple[str, ...] | None = None


def application(meta: Metadata) -> str:
    labels = meta.labels
    return meta.marker(PREFIX + "app-id") or labels.get("applicationId") or labels.get("spark-app-selector", "")


def group(meta: Metadata) -> str:
    return meta.annotations.get(PREFIX + "task-group-name", "")


def declares(meta: Metadata) -> bool:
    return _TASK_GROUPS in meta.annotations


def read(meta: Metadata) -> Marks | None:
    text = meta.annotations.get(_TASK_GROUPS)
    if not text:
        return None
    groups = parse_task_groups(_TASK_GROUPS, text, meta.namespace)
    timeout, on_timeout, warnings = _parameters(meta.annotations.get(_PARAMETERS, ""))
    # Without an id, YuniKorn makes one application of all such pods in the namespace.
    gang = application(meta) or f"yunikorn-{meta.namespace}-autogen"
    return Marks(gang, group(meta), GangSpec(groups, timeout, on_timeout), warnings=warnings)


def read_undeclared(meta: Metadata) -> Marks | None:
    return Marks(application(meta), group(meta), optional=True) if application(meta) else None


def _parameters(text: str) -> tuple[float, OnTimeout, tuple[str, ...]]:
    """Returns the timeout, what happens at it, and a warning for each pair that is skipped, as YuniKorn skips it."""
    timeout, on_timeout, skipped = DEFAULT_TIMEOUT, OnTimeout.DISBAND, []
    for pair in text.split()[:20]:
        key, _, value = pair.partition("=")
        if key == "placeholderTimeoutInSeconds" and value.isascii() and value.isdigit() and len(value) < 19:
            timeout = min(int(value), LONGEST_TIMEOUT) or DEFAULT_TIMEOUT
        elif key == "gangSchedulingStyle" and value in ("Soft", "Hard"):
            on_timeout = OnTimeout.FAIL if value == "Hard" else OnTimeout.DISBAND
        else:
            skipped.append(
                f"{_PARAMETERS}: ignoring {quoted(pair)}; "
                "expected placeholderTimeoutInSeconds=N or gangSchedulingStyle=Soft|Hard, separated by spaces"
            )
    return timeout, on_timeout, tuple(skipped)


def user_info(meta: Metadata) -> UserInfo | None:
    return json_annotation(meta, USER_INFO, UserInfo, USER_INFO + ": {}")


def namespace_tags(namespace: Metadata) -> dict[str, str]:
    return {"namespace": namespace.name, "namespace.parentqueue": namespace.annotations.get(PREFIX + "parentqueue", "")}


def namespace_quota(namespace: Metadata) -> NamespaceQuota | None:
    annotations = {key.removeprefix(PREFIX + "namespace."): value for key, value in namespace.annotations.items()}
    older = {name: annotations[f"max.{name}"] for name in ("cpu", "memory") if f"max.{name}" in annotations}
    applications = annotations.get("maxApps", "0").strip()
    if not (applications.isascii() and applications.isdigit() and len(applications) < 10):
        raise Invalid(f"{PREFIX}namespace.maxApps must be a whole number, not {quoted(applications)}")
    quota = NamespaceQuota(
        _resources("quota", annotations.get("quota") or msgspec.json.encode(older).decode()),
        _resources("guaranteed", annotations.get("guaranteed") or "{}"),
        int(applications),
    )
    return quota if quota != NamespaceQuota() else None


def _resources(key: str, text: str) -> Resources:
    try:
        found = amounts(msgspec.json.decode(text, type=Quantities))
    except (msgspec.DecodeError, ValueError) as error:
        raise Invalid(f'{PREFIX}namespace.{key} must be like {{"cpu": "4", "memory": "8Gi"}}: {error}') from None
    return found if any(found.values()) else NOTHING
