"""Finds out who submitted an object, which a controller may create on the submitter's behalf."""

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
    """Whether it is a mirror pod or a DaemonSet's. Anyone can name a DaemonSet as owner, so the caller decides."""
    return caller.username.startswith("system:node:") or (
        caller.username in (_CONTROLLER_MANAGER, f"{_SYSTEM}daemon-set-controller")
        and meta.controller.kind == "DaemonSet"
    )


def is_restored(meta: Metadata) -> bool:
    """Whether the pod comes from a backup. It then has stamps from its first creation, which are replaced."""
    return names.SUBMITTED in meta.annotations and names.ASSIGNED_QUEUE in meta.annotations


def find_submitter(caller: Caller, meta: Metadata, listed: Container[str]) -> Caller:
    info, stamp = yunikorn.user_info(meta), meta.annotations.get(names.USER)
    if is_trusted(caller, listed):
        if stamp:
            return Caller(stamp, pods.stamped_groups(meta))
        return Caller(info.user, info.groups or ()) if info and info.user else caller
    if is_restored(meta) and not info:
        return caller
    for key, claimed in ((names.USER, stamp), (yunikorn.USER_INFO, info.user if info else "")):
        if claimed and claimed != caller.username:
            raise Invalid(
                f"the annotation {key} names the user {quoted(claimed)}, but the request comes from "
                f"{quoted(caller.username)}, who is not a trusted controller; remove the annotation"
            )
    return caller


def stamps(submitter: Caller) -> dict[str, str]:
    return pods.stamps(submitter.username, submitter.groups)
