"""Watches DRA's objects, whose API was beta in Kubernetes 1.32 and 1.33."""

from collections.abc import Callable
from typing import TypeVar

from muster.kube.client import Api, path
from muster.kube.dra import TAINT_RULES
from muster.kube.objects import Object
from muster.kube.watch import Mirror

T = TypeVar("T", bound=Object)
_ABSENT_RECHECK = 30


class DraMirror(Mirror[T]):
    """A mirror of a DRA resource, in the newest version that the cluster serves."""

    def __init__(self, api: Api, resource: str, kind: type[T], changed: Callable[[str, str, T | None], None]) -> None:
        super().__init__(api, path(resource), kind, changed, may_be_absent=True, recheck_after=_ABSENT_RECHECK)
        versions = "v1", "v1beta2", ("v1alpha3" if resource == TAINT_RULES else "v1beta1")
        self._urls = [path(resource.replace("/v1/", f"/{version}/")) for version in versions]

    async def list(self) -> None:
        for url in self._urls:
            if await self._api.find(f"{url}?limit=1"):
                self._url = url
                break
        await super().list()
