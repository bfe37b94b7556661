"""What the review of tokens remembers, and how much of a flood reaches the API server."""

import asyncio
import json
from collections import Counter

import pytest

from muster.kube import token_review
from muster.kube.client import ApiError
from muster.kube.token_review import TokenReviewer

RIGHT = {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}}


class Server:
    """An API server that knows the tokens `scraper` and `tenant`, with a reviewer and its clock."""

    def __init__(self):
        self.now, self.is_down, self.allowed = 0, False, {"scraper"}
        self.tokens, self.subjects = [], []
        self.reviewer = TokenReviewer(self, RIGHT, lambda: self.now)

    async def once(self, method, url, body, timeout):
        await asyncio.sleep(0)
        spec = body["spec"]
        if self.is_down:
            raise ApiError(503, b"down")
        if url.endswith("/subjectaccessreviews"):
            self.subjects.append(spec)
            return json.dumps({"status": {"allowed": spec["user"] in self.allowed}})
        self.tokens.append(spec["token"])
        user = {"username": spec["token"], "uid": "7", "groups": ["team"], "extra": {"scope": ["a"]}}
        return json.dumps({"status": {"authenticated": spec["token"] in ("scraper", "tenant"), "user": user}})

    async def status(self, token, source="here"):
        return (await self.reviewer.check(f"Bearer {token}", source)).status


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(token_review, "_PAUSE_AFTER_A_REFUSAL", 0)
    return Server()


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer ", "Basic scraper", "Bearer a b", "Bearer \udcff"])
async def test_what_is_no_bearer_token_is_refused_without_a_question(server, header):
    assert (await server.reviewer.check(header, "here")).status == 401 and not server.tokens


async def test_the_whole_identity_is_asked_about(server):
    assert (await server.reviewer.check("bearer scraper", "here")).user["username"] == "scraper"
    assert server.subjects == [{"user": "scraper", "uid": "7", "groups": ["team"], "extra": {"scope": ["a"]}} | RIGHT]


@pytest.mark.parametrize(("token", "status"), [("scraper", 200), ("tenant", 403), ("wrong", 401)])
async def test_a_token_is_reviewed_once_however_often_it_is_sent(server, token, status):
    for _ in range(2):
        assert await asyncio.gather(*(server.status(token) for _ in range(50))) == [status] * 50
    assert server.tokens == [token]


async def test_a_change_of_rights_is_noticed(server):
    assert (await server.status("scraper"), await server.status("tenant")) == (200, 403)
    server.allowed, server.now = {"tenant"}, 61
    assert (await server.status("scraper"), await server.status("tenant")) == (403, 200)
    server.is_down, server.now = True, 72
    assert await server.status("scraper") == 503


async def test_an_outage_lets_only_a_known_scraper_in_and_not_for_ever(server):
    await server.status("scraper")
    server.is_down, server.now = True, 300
    assert (await server.status("scraper"), await server.status("tenant")) == (200, 503)
    server.now = 601
    assert await server.status("scraper") == 503


async def test_a_flood_from_one_address_does_not_keep_a_new_scraper_out(server):
    *flood, scrape = await asyncio.gather(*map(server.status, range(500)), server.status("scraper", "there"))
    assert (Counter(flood), scrape, len(server.tokens)) == ({401: 4, 429: 496}, 200, 5)


async def test_a_flood_from_many_addresses_does_not_keep_a_known_scraper_out(server):
    await server.status("scraper")
    server.now = 61
    *flood, scrape = await asyncio.gather(*(server.status(n, str(n)) for n in range(500)), server.status("scraper"))
    assert (Counter(flood), scrape, len(server.tokens)) == ({401: 64, 429: 436}, 200, 66)


async def test_refusals_push_out_only_older_refusals(server):
    for token in ("scraper", *range(2000), "scraper", 1999, 0):
        await server.status(token)
    assert server.tokens[-2:] == ["1999", "0"] and len(server.tokens) == 2002


async def test_callers_who_hang_up_get_no_more_reviews(server, monkeypatch):
    monkeypatch.setattr(token_review, "_PAUSE_AFTER_A_REFUSAL", 3600)
    before = asyncio.all_tasks()
    for token in range(100):
        caller = asyncio.create_task(server.status(token))
        await asyncio.sleep(0)
        caller.cancel()
    assert server.tokens == ["0"]
    for task in asyncio.all_tasks() - before:
        task.cancel()
