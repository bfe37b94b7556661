"""Who may read the status port."""

import aiohttp
import pytest

from muster.kube.client import ApiError, connect, path


@pytest.mark.parametrize("role", ["webhook", "reconciler"])
async def test_metrics_need_a_token_with_the_right_and_the_probes_need_none(lab, role):
    replica = getattr(lab.box, role)

    async def get(route, token=""):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with aiohttp.request("GET", f"http://127.0.0.1:{replica.status_port}{route}", headers=headers) as answer:
            return answer.status, "muster_" in await answer.text()

    assert await get("/healthz") == await get("/readyz") == (200, False)
    assert await get("/metrics") == await get("/metrics", "mistyped") == (401, False)
    assert await get("/metrics", await lab.box.token_of(lab.ns, "default")) == (403, False)
    assert await get("/metrics", replica.token) == (200, True)


async def test_the_scrapers_account_cannot_read_the_cluster(lab):
    async with connect(str(await lab.box.kubeconfig_of("muster-system", "muster-metrics"))) as api:
        for resource in ("pods", "secrets", "queueusages"):
            with pytest.raises(ApiError, match="forbidden"):
                await api.get(path(resource, "muster-system"))
