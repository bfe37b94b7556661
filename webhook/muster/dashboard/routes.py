"""The answers that the page, and other programs, ask for. Each is made for one viewer."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from aiohttp import web

from muster.dashboard import leader_answers, selection
from muster.dashboard.live import Live
from muster.dashboard.search import Search
from muster.dashboard.sharing import SharedAnswers
from muster.dashboard.usage_page import PERIODS, UsagePage
from muster.dashboard.viewers import FAILURES, Viewer
from muster.dialects.questions import NO_LEADER, Answer, Nodes, Plans, Question
from muster.kube.client import Api, Json
from muster.views import explain, records
from muster.views.lookup import CannotDo
from muster.views.questions import ask

_LONGEST_LIST = 2000
_COMPRESSED_FROM = 100_000  # In bytes.
_MAY_NOT_ASK = "you may not create questions.muster.sh; ask for the ClusterRole view in your namespace"


class Routes:
    def __init__(self, api: Api, live: Live) -> None:
        self._live, self._cluster, self._usage = live, api.selection.target.context or "", UsagePage(api)
        self._from_leader = SharedAnswers(lasts=4, per_second=3)  # The leader answers commands too.
        self._of_usage = SharedAnswers(lasts=14, per_second=2)

    async def view(self, request: web.Request, viewer: Viewer) -> web.Response:
        """Answers the page's poll. The request has the same query as the page's own address."""
        live, sight, query = self._live, viewer.sight, _query_of(request)
        contents, page = live.contents(sight), request.query.get("page", "")
        namespaces = [live.namespace] if live.namespace else sight.namespaces
        shown: Json = {
            "now": time.time(),
            "cluster": self._cluster,
            "user": viewer.name,
            "isHosted": live.is_hosted,
            "namespaces": None if namespaces is None else sorted(namespaces),
            "hasAllQueues": sight.all_queues and not live.queues.namespace,
            "hidden": live.hidden,
            "stale": live.problems(),
        }
        if address := request.query.get("open"):
            shown |= selection.job_page(contents, address)
        elif page == "timeline":
            shown |= selection.timeline_page(contents, query)
        elif page == "queues":
            shown |= selection.queues_page(contents, query)
        elif page not in ("nodes", "usage"):
            shown |= selection.jobs_page(contents, query, viewer.name)
        return _json(msgspec.json.encode(shown))

    async def state(self, request: web.Request, viewer: Viewer) -> web.Response:
        """Returns all queues, gangs and preemptions, for programs."""
        live, stale = self._live, self._live.problems()
        if any(each["code"] == "cluster" for each in stale):
            raise web.HTTPBadGateway(text="The cluster does not answer.")
        contents = live.contents(viewer.sight)
        state = {
            "namespace": live.namespace,
            "hidden": [*live.hidden],
            "stale": stale,
            "queues": [queue | {"bars": records.bars(queue, contents.queues[0])} for queue in contents.queues],
            "gangs": [each for each in records.gangs_in(live.work.gangs) if viewer.sight.sees(each["namespace"])],
            "preemptions": contents.preemptions,
        }
        # A count of changes would show one viewer how busy the others are.
        version = hashlib.sha256(msgspec.json.encode(state)).hexdigest()[:16]
        if request.query.get("since") == version:
            return web.Response(status=204)
        return _json(msgspec.json.encode({"version": version, **state}))

    async def explain(self, request: web.Request, viewer: Viewer) -> web.Response:
        row = self._live.contents(viewer.sight).job(request.query.get("open", ""))
        if not row or row.ended:
            return _problem("it neither waits nor runs")

        async def investigate() -> Json:
            found = await explain.investigate(viewer.api_in(row.namespace), f"{row.kind}/{row.name}")
            return {"explanation": explain.as_json(found)}

        # Where the leader has no answer, the viewer's own rights decide what else is read. So this is not shared.
        key = viewer.peers, viewer.name, row.id, row.uid, row.phase, row.code, row.queue
        return _json(await self._from_leader.get(key, investigate))

    async def room(self, _: web.Request, viewer: Viewer) -> web.Response:
        """All who may ask the leader share this answer. The cause of a failure is one viewer's, so it is left out."""

        async def ask_for_all() -> Json:
            with suppress(CannotDo, *FAILURES):
                return leader_answers.room(await ask(viewer.api_in(viewer.asks_in), Nodes()))
            return {"problem": NO_LEADER}

        if not viewer.asks_in:
            return _problem(_MAY_NOT_ASK)
        return _json(await self._from_leader.get("room", ask_for_all))

    async def nodes(self, _: web.Request, viewer: Viewer) -> web.Response:
        contents, key = self._live.contents(viewer.sight), ("nodes", viewer.peers, viewer.sight)
        return await self._ask(viewer, Nodes(), key, lambda answer: leader_answers.node_map(answer, contents))

    async def plans(self, _: web.Request, viewer: Viewer) -> web.Response:
        contents, key = self._live.contents(viewer.sight), ("plans", viewer.peers, viewer.sight)
        return await self._ask(viewer, Plans(), key, lambda answer: leader_answers.plans(answer, contents))

    async def usage(self, request: web.Request, viewer: Viewer) -> web.Response:
        period = next((each for each in PERIODS if str(each) == request.query.get("days")), PERIODS[0])
        sight, search = viewer.sight, Search(request.query.get("q", ""))
        answer = await self._of_usage.get(
            (sight, period, search.text), lambda: self._usage.answer(self._live.namespace, sight, period, search)
        )
        return _json(answer)

    async def _ask(
        self, viewer: Viewer, question: Question, key: object, shown: Callable[[Answer], Json]
    ) -> web.Response:
        """Asks the leader with the viewer's own credentials, unless it has just answered under that key."""
        if not viewer.asks_in:
            return _problem(_MAY_NOT_ASK)

        async def put_question() -> Json:
            return shown(await ask(viewer.api_in(viewer.asks_in), question))

        return _json(await self._from_leader.get(key, put_question))


def _query_of(request: web.Request) -> selection.Query:
    query = request.query
    counts = {name: query.get(name, "") for name in selection.ROWS_AT_FIRST}
    return selection.Query(
        Search(query.get("q", "")),
        query.get("who", ""),
        set(query.getall("fold", ())),
        set(query.getall("unfold", ())),
        {name: min(int(text), _LONGEST_LIST) for name, text in counts.items() if text.isdecimal() and len(text) < 9},
    )


def _problem(text: str) -> web.Response:
    return _json(msgspec.json.encode({"problem": text}))


def _json(body: bytes) -> web.Response:
    response = web.Response(body=body, content_type="application/json")
    if len(body) >= _COMPRESSED_FROM:
        response.enable_compression()
    return response
