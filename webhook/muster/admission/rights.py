"""Tells an operator or a cluster administrator from a tenant, by their rights."""

from enum import Enum, auto

import msgspec

from muster.admission.review import Caller
from muster.catalog.directory import BUILT_IN_CONTROLLERS, Directory
from muster.dialects.workloads.kinds import Kind
from muster.kube.access_review import AccessReviews
from muster.kube.client import Api, Json
from muster.settings import Settings

_SERVICE_ACCOUNT = "system:serviceaccount:"


class Standing(Enum):
    TENANT = auto()
    LOCAL_OPERATOR = auto()  # It runs in an opted-in namespace, whose tenants can act as it.
    OPERATOR = auto()


class Rights:
    def __init__(self, api: Api, settings: Settings, directory: Directory) -> None:
        self._reviews, self._listed, self._directory = AccessReviews(api), settings.trusted_controllers, directory

    async def standing(self, caller: Caller, kind: Kind, namespace: str, *, names_its_owner: bool) -> Standing:
        """Returns whether the caller counts as the operator of that kind.

        Whoever may create pods in every namespace is believed about an owner, which no template can set. A label
        could come from a tenant's template, so that needs the right which marks an operator: to write the status.
        """
        if caller.username in BUILT_IN_CONTROLLERS:
            return Standing.TENANT
        if caller.username in self._listed:
            return Standing.OPERATOR
        status = {"verb": "update", "group": kind.group, "resource": kind.plural, "subresource": "status"}
        if await self._may(caller, status):
            return Standing.OPERATOR
        if names_its_owner and await self._may(caller, {"verb": "create", "resource": "pods"}):
            return Standing.OPERATOR
        here = {"namespace": namespace}
        if not (caller.username.startswith(_SERVICE_ACCOUNT) and await self._may(caller, status | here)):
            return Standing.TENANT
        if not self._directory.manages(caller.username.removeprefix(_SERVICE_ACCOUNT).partition(":")[0]):
            return Standing.OPERATOR
        owns_the_namespace = await self._may(caller, {"verb": "*", "group": "*", "resource": "*"} | here)
        return Standing.TENANT if owns_the_namespace else Standing.LOCAL_OPERATOR

    async def is_cluster_administrator(self, caller: Caller) -> bool:
        """As in the admission policies, that is whoever may write QueueUsage records."""
        return await self._may(caller, {"verb": "patch", "group": "muster.sh", "resource": "queueusages"})

    async def _may(self, caller: Caller, attributes: Json) -> bool:
        return await self._reviews.may(msgspec.to_builtins(caller), attributes)
