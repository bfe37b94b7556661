"""Asks the API server whose a bearer token is, and whether that user has a right, as Kubernetes' own components do.

Anyone who reaches a port can send tokens, so the answers are cached and strangers' tokens are reviewed at a bounded
rate. A token that has passed is not subject to that bound, and refused tokens cannot push it out of the cache.
"""

import asyncio
import hashlib
import logging
import re
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json, path
from muster.kube.kubeconfig import NoCluster

log = logging.getLogger(__name__)

_BEARER = re.compile(r"(?i:bearer) +([!-~]+)")
_PASS_LASTS, _REFUSAL_LASTS = 60.0, 10.0
_PASS_LASTS_IN_AN_OUTAGE = 600.0
_ANSWERS_KEPT = 1024  # Of each kind.
_PAUSE_AFTER_A_REFUSAL = 0.1
_WAITING_PER_SOURCE, _WAITING_IN_ALL = 4, 64
_TIMEOUT = 3.0


class Verdict(NamedTuple):
    status: HTTPStatus  # What the request should be answered with.
    message: str = ""
    user: Json | None = None  # The TokenReview's username, uid, groups and extra.


class _Answer(NamedTuple):
    verdict: Verdict
    given_at: float


_NO_TOKEN = Verdict(HTTPStatus.UNAUTHORIZED, "Send a Kubernetes token in the header `Authorization: Bearer TOKEN`.")
_BAD_TOKEN = Verdict(HTTPStatus.UNAUTHORIZED, "The API server does not accept this token.")
_BUSY = Verdict(HTTPStatus.TOO_MANY_REQUESTS, "Too many unknown tokens are waiting to be reviewed.")
_NO_ANSWER = Verdict(HTTPStatus.SERVICE_UNAVAILABLE, "The token could not be reviewed. muster's log says why.")


class TokenReviewer:
    """Checks one right, given as the `resourceAttributes` or `nonResourceAttributes` of a SubjectAccessReview."""

    def __init__(self, api: Api, right: Json, clock: Callable[[], float] = time.monotonic) -> None:
        self._api, self._right, self._clock = api, right, clock
        # These three are keyed by the token's digest.
        self._passed: dict[bytes, _Answer] = {}
        self._refused: dict[bytes, _Answer] = {}
        self._running: dict[bytes, asyncio.Task[Verdict]] = {}
        self._waiting: Counter[str] = Counter()
        self._turn = asyncio.Lock()

    async def check(self, authorization: str, source: str) -> Verdict:
        """Judges an Authorization header. `source` is the caller's address: one caller cannot fill the line."""
        if not (found := _BEARER.fullmatch(authorization)):
            return _NO_TOKEN
        token = found[1]
        key = hashlib.sha256(token.encode()).digest()
        for answers, lasts in ((self._passed, _PASS_LASTS), (self._refused, _REFUSAL_LASTS)):
            if key in answers and self._clock() - answers[key].given_at < lasts:
                return answers[key].verdict
        if key not in self._running:
            if key in self._passed:
                review = self._review(key, token)
            elif self._waiting[source] >= _WAITING_PER_SOURCE or self._waiting.total() >= _WAITING_IN_ALL:
                return _BUSY
            else:
                self._waiting[source] += 1
                review = self._review_in_turn(key, token, source)
            self._running[key] = asyncio.create_task(review)
            self._running[key].add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])  # A caller who hangs up must not cut the pause short.

    async def _review_in_turn(self, key: bytes, token: str, source: str) -> Verdict:
        try:
            async with self._turn:
                verdict = await self._review(key, token)
                if verdict.status != HTTPStatus.OK:
                    await asyncio.sleep(_PAUSE_AFTER_A_REFUSAL)
                return verdict
        finally:
            self._waiting -= Counter([source])

    async def _review(self, key: bytes, token: str) -> Verdict:
        try:
            verdict = await self._ask(token)
        except (ApiError, NoCluster, *TRANSPORT_ERRORS) as error:
            log.warning("a token could not be reviewed: %r", error)
            earlier = self._passed.get(key)
            if earlier and self._clock() - earlier.given_at < _PASS_LASTS_IN_AN_OUTAGE:
                return earlier.verdict
            return _NO_ANSWER
        self._passed.pop(key, None)
        self._refused.pop(key, None)
        answers = self._passed if verdict.status == HTTPStatus.OK else self._refused
        answers[key] = _Answer(verdict, self._clock())
        if len(answers) > _ANSWERS_KEPT:
            del answers[next(iter(answers))]
        return verdict

    async def _ask(self, token: str) -> Verdict:
        identity = await self._status_of("authentication.k8s.io/v1/tokenreviews", {"token": token})
        if not identity.get("authenticated"):
            return _BAD_TOKEN
        user = identity["user"]
        subject = {"user": user.get("username"), **{field: user.get(field) for field in ("uid", "groups", "extra")}}
        access = await self._status_of("authorization.k8s.io/v1/subjectaccessreviews", subject | self._right)
        if access.get("allowed"):
            return Verdict(HTTPStatus.OK, user=user)
        right = msgspec.json.encode(self._right).decode()
        return Verdict(HTTPStatus.FORBIDDEN, f"{subject['user']!r} lacks the right {right}.", user)

    async def _status_of(self, resource: str, spec: Json) -> Json:
        answer = await self._api.once("POST", path(resource), {"spec": spec}, timeout=_TIMEOUT)
        return dict(msgspec.json.decode(answer, type=Json)["status"])
