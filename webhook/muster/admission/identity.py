"""Who really submitted something."""

from collections.abc import Container

from muster import names
from muster.admission.review import Caller
from muster.catalog.directory import BUILT_IN_CONTROLLERS
from muster.dialects import pods, yunikorn
from muster.dialects.marks import Invalid, quoted
from muster.kube.objects import Metadata

_CONTROLLER_MANAGER = "system:kube-controller-manager"
_SYSTEM = "system:serviceaccount:kube-system:"


def is_trusted(caller: Caller, listed: Container[str]) -> bool:
    return caller.username in BUILT_IN_CONTROLLERS or caller.username in listed


def is_node_pod(caller: Caller, meta: Metadata) -> bool:
    """A mirror pod, or a DaemonSet's. Anyone can name a DaemonSet as an owner, so the caller decides."""
    return caller.username.startswith("system:node:") or (
        caller.username in (_CONTROLLER_MANAGER, f"{_SYSTEM}daemon-set-controller")
        and meta.controller.kind == "DaemonSet"
    )


def is_restored(meta: Metadata) -> bool:
    """A pod from a backup has the stamps of its first life, which are replaced."""
    return names.SUBMITTED in meta.annotations and names.ASSIGNED_QUEUE in meta.annotations


def submitter(caller: Caller, meta: Metadata, listed: Container[str]) -> Caller:
    info, stamp = yunikorn.user_info(meta), meta.annotations.get(names.USER)
    if is_trusted(caller, listed):
        if stamp:
            return Caller(stamp, pods.stamped_groups(meta))
        return Caller(info.user, info.groups or ()) if info and info.user else caller
    if is_restored(meta) and not info:
        return caller
    for key, claimed in ((names.USER, stamp), (yunikorn.USER_INFO, info and info.user)):
        if claimed and claimed != caller.username:
            raise Invalid(
                f"the annotation {key} names the user {quoted(claimed)}, but the request comes from "
                f"{quoted(caller.username)}, who is not a trusted controller; remove the annotation"
            )
    return caller


def stamps(who: Caller) -> dict[str, str]:
    return pods.stamps(who.username, who.groups)
