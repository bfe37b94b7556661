"""Reads golden files with today's code, and checks what they were read as."""

import json

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from muster.kube.client import connect
from muster.simulator.snapshot import take_snapshot
from muster.views.whole_cluster import read_cluster


def as_json(value):
    """For the core's types, that is their attributes by name."""
    return json.loads(msgspec.json.encode(value))


def assert_has(value, **expected):
    """By attribute, so that it does not go through the encoding under test. A dict stands for a nested object."""
    for name, wanted in expected.items():
        _assert_is(getattr(value, name), wanted, name)


def _assert_is(found, wanted, where):
    if isinstance(wanted, dict) and not hasattr(found, "keys"):
        for name, each in wanted.items():
            _assert_is(getattr(found, name), each, f"{where}.{name}")
    elif isinstance(wanted, list):
        assert len(found) == len(wanted), where
        for index, pair in enumerate(zip(found, wanted, strict=True)):
            _assert_is(*pair, f"{where}[{index}]")
    else:
        assert found == wanted, where


async def as_the_reconciler_sees(folder, queue_file, history=None, **objects):
    """Returns a snapshot of a stand-in API server that only lists these objects, which are given by resource."""

    def named(name, **meta):
        return {"name": name, "uid": name, "resourceVersion": "1", **meta}

    in_force = {"metadata": named("muster-queues-in-force", namespace="muster-system")}
    in_force["data"] = {"queues.yaml": queue_file}
    team = {"metadata": named("team", labels={"muster.sh/enabled": "true"})}
    lists = {"namespaces": [team], "configmaps": [in_force], **objects}

    async def answer(request):
        *_, before, last = request.path.split("/")
        if before == "configmaps":
            return web.json_response((history or {}) if last == "muster-history" else in_force)
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": lists.get(last, [])})

    routes = web.Application()
    routes.router.add_get("/{path:.*}", answer)
    kubeconfig = folder / "kubeconfig"
    async with Server(routes, host="127.0.0.1") as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
        }
        kubeconfig.write_text(json.dumps(config))
        async with connect(str(kubeconfig)) as api:
            api.is_patient = False
            return take_snapshot(await read_cluster(api))
