"""How a hosted page reviews its viewers and shares answers, where the cluster's tests cannot reach."""

import asyncio

import msgspec
import pytest

from muster.dashboard.sharing import SharedAnswers
from muster.dashboard.viewers import Viewers
from muster.kube.client import ApiError


class Authorizer:
    """Stands in for an API server whose authorizer is not RBAC, and lets ann read namespace ml."""

    def __init__(self):
        self.reviews, self.is_down = 0, False

    async def once(self, method, url, body, **_):
        await asyncio.sleep(0)
        if self.is_down:
            raise ApiError(500, b"down")
        if url.endswith("selfsubjectreviews"):
            self.reviews += 1
            return b'{"status": {"userInfo": {"username": "ann"}}}'
        return msgspec.json.encode({"status": {"allowed": body["spec"]["resourceAttributes"]["namespace"] == "ml"}})


async def test_a_namespace_that_no_binding_shows_is_tried_once_when_it_is_named():
    api = Authorizer()
    viewers = Viewers(lambda _: api, lambda _: (), lasts=3600)
    first, _ = await asyncio.gather(viewers.viewer("token"), viewers.viewer("token"))
    assert first.sight.namespaces == set() and api.reviews == 1
    for _ in range(2):
        viewer = await viewers.viewer("token", ["ml", "other"])
        assert (viewer.sight.namespaces, viewer.asks_in, api.reviews) == ({"ml"}, "ml", 2)


async def test_rights_that_cannot_be_reviewed_again_are_not_used():
    api = Authorizer()
    viewers = Viewers(lambda _: api, lambda _: ["ml"], lasts=0)
    assert (await viewers.viewer("token")).sight.namespaces == {"ml"}
    api.is_down = True
    with pytest.raises(ApiError):
        await viewers.viewer("token")


async def test_an_answer_is_shared_by_its_key_and_many_questions_lengthen_the_pause():
    answers, asked = SharedAnswers(lasts=4, per_second=3), []

    async def work():
        asked.append(None)
        return {}

    pauses = [msgspec.json.decode(await answers.get(("key", n // 2), work))["againIn"] for n in range(120)]
    assert (len(asked), pauses[0], pauses[-1]) == (60, 5, 20)
