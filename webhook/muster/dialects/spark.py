"""The labels that Spark puts on its pods."""

from collections.abc import Sequence

from muster.kube.objects import Metadata

DRIVER, EXECUTOR = "driver", "executor"


def application(meta: Metadata) -> str:
    return meta.labels.get("spark-app-selector", "")


def app_name(meta: Metadata) -> str:
    """Returns the application's name, which unlike its id is the same from one run to the next."""
    return meta.labels.get("spark-app-name") or meta.labels.get("sparkoperator.k8s.io/app-name", "")


def role(meta: Metadata) -> str:
    found = meta.labels.get("spark-role", "")
    return found if found in (DRIVER, EXECUTOR) and application(meta) else ""


def group_of(meta: Metadata, declared: Sequence[str]) -> str:
    """Returns the declared task group that is named after the pod's role, such as `spark-executors`."""
    return next((name for name in declared if role(meta) and role(meta) in name.lower()), "")
