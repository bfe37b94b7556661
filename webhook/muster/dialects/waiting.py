"""Reads why a gated pod waits, from what the reconciler has written on it."""

import msgspec

from muster import names
from muster.core.values.causes import Cause
from muster.kube.objects import Pod


def stored_cause(pod: Pod) -> Cause:
    """Returns the cause in the pod's annotation. Its code is empty if the annotation is missing or unreadable."""
    try:
        return msgspec.json.decode(pod.metadata.annotations.get(names.CAUSE, ""), type=Cause)
    except (msgspec.DecodeError, RecursionError):  # A user can create a pod with any text there.
        return Cause("")


def stored_message(pod: Pod) -> str:
    """Returns the pod's PodScheduled message, or "" while that is still the API server's default for a gated pod."""
    message = pod.status.condition("PodScheduled").message
    return "" if message.startswith("Scheduling is blocked") else message
