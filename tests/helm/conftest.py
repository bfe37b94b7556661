import pytest

from muster.sandbox import binaries
from tests.helm.gke import gke

HELMS = {"helm-3": "kubernetes-helm=3", "helm-4": "kubernetes-helm=4"}


@pytest.fixture(params=HELMS)
async def cluster(request):
    programs = await binaries.fetch(request.param, [HELMS[request.param]])
    async with gke(programs / "helm") as cluster:
        yield cluster
