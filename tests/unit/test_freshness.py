"""Watches that only seem to work, and what readers are told about them."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from muster.kube import objects as k8s
from muster.kube import watch
from muster.kube.client import ApiError, connect_to, path
from muster.kube.kubeconfig import Cluster, Selection, Target, User
from muster.reconciler.write import refused_records
from muster.sandbox.processes import until
from muster.views.freshness import Freshness

NO_RIGHT = 'pods is forbidden: User "ann" cannot watch resource "pods" in API group "" in the namespace "ml"'


class Server:
    """An API server with no objects. `watches` and `lease` choose how it misbehaves."""

    def __init__(self):
        self.watches, self.lease, self.opened = "work", "", 0

    async def answer(self, request):
        if "leases" in request.path:
            spec = {"holderIdentity": "a", "renewTime": datetime.now(UTC).isoformat()}
            return web.Response(text=self.lease) if self.lease else web.json_response({"metadata": {}, "spec": spec})
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}})
        if self.watches == "refused":
            return web.json_response({"message": NO_RIGHT}, status=403)
        stream = web.StreamResponse()
        await stream.prepare(request)
        self.opened += 1
        if self.watches == "silent":
            await asyncio.Event().wait()
        if self.watches == "work":
            await asyncio.sleep(int(request.query["timeoutSeconds"]))
        return stream


@asynccontextmanager
async def watched(server, *resources):
    app = web.Application()
    app.router.add_get("/{path:.*}", server.answer)
    async with TestServer(app) as running:
        selection = Selection(Target(), Cluster(f"http://127.0.0.1:{running.port}"), User(), "ml")
        async with connect_to(selection) as api:
            watches = [watch.Mirror(api, path(each, "ml"), k8s.Object) for each in resources]
            tasks = [asyncio.create_task(each.run()) for each in watches]
            try:
                yield Freshness(api, watches)
            finally:
                for task in tasks:
                    task.cancel()


@pytest.mark.parametrize(("fault", "cause"), [("silent", "stays silent"), ("closed", "closed as soon as")])
async def test_an_accepted_watch_fails_until_one_has_worked(monkeypatch, fault, cause):
    monkeypatch.setattr(watch, "_WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(watch, "_WATCH_SLACK", 1)
    server = Server()
    server.watches = fault
    async with watched(server, "pods") as freshness:
        (first,) = await until(freshness.problems)
        assert cause in first.why
        opened = server.opened
        await until(lambda: server.opened > opened + 1 or not freshness.problems())
        assert freshness.problems() == [first]
        server.watches = "work"
        await until(lambda: not freshness.problems())


@pytest.mark.parametrize("answer", ["<html>Sign in</html>", "[]", '{"status": "ok"}'])
async def test_refused_watches_are_one_problem_and_a_second_fault_keeps_its_time(answer):
    server = Server()
    server.watches = "refused"
    async with watched(server, "pods", "jobs") as freshness:
        await until(lambda: any("jobs, pods" in each.why for each in freshness.problems()))
        (first,) = freshness.problems()
        assert first.why.endswith("ask for the ClusterRole view in namespace ml") and "forbidden" not in first.why
        server.lease = answer
        await freshness.check()
        (second,) = freshness.problems()
        assert "cannot be read" in second.why and second.since == first.since


@pytest.mark.parametrize(
    ("url", "refusal", "lasting"),
    [
        (path("queueusages", name="root"), "a policy denies this", "queueusages"),
        (path("gangs", "ml", "g"), 'g is forbidden: User "muster" cannot patch', "gangs"),
        (path("gangs", "ml", "g"), "g is forbidden: exceeded quota", ""),
        (path("pods", "ml", "p"), 'p is forbidden: User "muster" cannot patch', ""),
    ],
)
def test_refused_records_are_noted_unless_a_tenant_is_the_cause(monkeypatch, url, refusal, lasting):
    monkeypatch.setattr(refused_records, "_LASTING_AFTER", -1)
    refused = refused_records.RefusedRecords()
    refused.note(url, ApiError(403, refusal.encode()))
    assert refused.lasting() == lasting
    refused.note(url, None)
    assert refused.lasting() == ""
