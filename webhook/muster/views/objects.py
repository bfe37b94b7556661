"""Reads workloads of any kind in the table, in whichever version the cluster serves."""

from muster import names
from muster.dialects.workloads import job_object
from muster.dialects.workloads.job_object import JobObject, Stored
from muster.dialects.workloads.kinds import Kind
from muster.kube.client import Api, path
from muster.kube.watch import Mirror


async def objects_of_kind(api: Api, kind: Kind, name: str = "") -> list[JobObject]:
    """Returns those in the caller's namespace, or only the one with that name. Without its CRD there are none."""
    if name and not names.is_object_name(name):
        return []
    for api_version in kind.api_versions:
        url, only = path(kind.resource(api_version), api.namespace), f"metadata.name={name}" if name else ""
        mirror = Mirror(api, url, Stored, only=only, may_be_absent=True)
        await mirror.list()
        if mirror.is_served:
            return [job_object.read(kind, api_version, each) for each in mirror.everything()]
    return []
