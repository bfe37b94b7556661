"""Tells an operator from a tenant by its rights. It asks the API server, and remembers the answers for a while."""

import time
from enum import Enum, auto

import msgspec

from muster.admission.review import Caller
from muster.catalog.directory import BUILT_IN_CONTROLLERS, Directory
from muster.dialects.workloads.kinds import Kind
from muster.kube.client import Api, Json, path
from muster.settings import Settings

_SERVICE_ACCOUNT = "system:serviceaccount:"
_YES_LASTS, _NO_LASTS, _ANSWERS_KEPT = 60.0, 2.0, 4096


class Standing(Enum):
    TENANT = auto()
    LOCAL_OPERATOR = auto()  # It runs in an opted-in namespace, whose tenants can act as it.
    OPERATOR = auto()


class Rights:
    def __init__(self, api: Api, settings: Settings, directory: Directory) -> None:
        self._api, self._listed, self._directory = api, settings.trusted_controllers, directory
        self._answers: dict[tuple[object, ...], tuple[bool, float]] = {}  # Each with the time until which it holds.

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

    async def _may(self, caller: Caller, attributes: Json) -> bool:
        key, now = (caller, *attributes.items()), time.monotonic()
        is_allowed, until = self._answers.get(key, (False, 0))
        if now >= until:
            spec = {"user": caller.username, "groups": caller.groups, "resourceAttributes": attributes}
            url = path("authorization.k8s.io/v1/subjectaccessreviews")
            answer = await self._api.once("POST", url, {"spec": spec}, timeout=5)
            is_allowed = bool(msgspec.json.decode(answer, type=Json)["status"]["allowed"])
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[key] = is_allowed, now + (_YES_LASTS if is_allowed else _NO_LASTS)
        return is_allowed
