"""Who really submitted something."""

from collections.abc import Container

from muster import names
from muster.admission.review import Caller
from muster.dialects import pods, yunikorn
from muster.dialects.marks import Invalid, quoted
from muster.kube.objects import Metadata

_CONTROLLER_MANAGER = "system:kube-controller-manager"
_SYSTEM = "system:serviceaccount:kube-system:"
# Each copies a template that the webhook stamped.
_BUILT_IN = {
    _CONTROLLER_MANAGER,
    *(
        f"{_SYSTEM}{name}-controller"
        for name in ("job", "cronjob", "deployment", "replicaset", "statefulset", "replication")
    ),
}


def is_trusted(caller: Caller, listed: Container[str]) -> bool:
    return caller.username in _BUILT_IN or caller.username in listed


def is_node_pod(caller: Caller, meta: Metadata) -> bool:
    """A mirror pod, or a DaemonSet's. Anyone can name a DaemonSet as an owner, so the caller decides."""
    return caller.username.startswith("system:node:") or (
        caller.username in (_CONTROLLER_MANAGER, f"{_SYSTEM}daemon-set-controller")
        and meta.controller.kind == "DaemonSet"
    )


def submitter(caller: Caller, meta: Metadata, listed: Container[str]) -> Caller:
    info, stamp = yunikorn.user_info(meta), meta.annotations.get(names.USER)
    if is_trusted(caller, listed):
        if stamp:
            return Caller(stamp, pods.stamped_groups(meta))
        return Caller(info.user, info.groups or ()) if info and info.user else caller
    for key, claimed in ((names.USER, stamp), (yunikorn.USER_INFO, info and info.user)):
        if claimed and claimed != caller.username:
            raise Invalid(
                f"the annotation {key} names the user {quoted(claimed)}, but the request comes from "
                f"{quoted(caller.username)}, who is not a trusted controller; remove the annotation"
            )
    return caller


def stamps(who: Caller) -> dict[str, str]:
    return pods.stamps(who.username, who.groups)
