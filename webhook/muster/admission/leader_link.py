"""Passes questions on to the leader, whose address is on the Lease."""

import time
from collections import Counter

import aiohttp
import msgspec
from cryptography.fernet import InvalidToken

from muster import metrics, names
from muster.admission.hook_keeper import HookKeeper
from muster.admission.review import Request
from muster.catalog.question_key import ROUTE, cipher
from muster.dialects.questions import NO_LEADER, Answer, Asked, Grow, Question
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError
from muster.kube.lease import LEASE

_OPEN_AT_ONCE = 16  # For one namespace, on one replica of the webhook.
_ADDRESS_LASTS = 1.0
_TIMEOUT = aiohttp.ClientTimeout(total=9, sock_connect=2)


class LeaderLink:
    def __init__(self, api: Api, session: aiohttp.ClientSession, hook: HookKeeper) -> None:
        self._api, self._session, self._hook = api, session, hook
        self._address, self._read_at = "", -_ADDRESS_LASTS
        self._open: Counter[tuple[str, bool]] = Counter()

    async def ask(self, request: Request, question: Question | Grow) -> bytes:
        """Returns an `Answer` as JSON, for the caller and the namespace of the request."""
        asked = Asked(request.namespace, msgspec.to_builtins(request.user_info), question)
        tenant = asked.tenant
        if self._open[tenant] >= _OPEN_AT_ONCE:
            metrics.QUESTIONS.labels("too_many").inc()
            problem = f"namespace {request.namespace} has too many questions open; try again in a moment"
            return msgspec.json.encode(Answer(problem))
        self._open[tenant] += 1
        try:
            answer = await self._send(asked)
        except (ApiError, InvalidToken, *TRANSPORT_ERRORS):
            answer = None
        finally:
            self._open -= Counter([tenant])
        metrics.QUESTIONS.labels("passed_on" if answer else "no_leader").inc()
        return answer or msgspec.json.encode(Answer(NO_LEADER))

    async def answer(self, request: Request, question: Question | Grow) -> Answer:
        return msgspec.json.decode(await self.ask(request, question), type=Answer)

    async def _send(self, asked: Asked) -> bytes | None:
        if time.monotonic() >= self._read_at + _ADDRESS_LASTS:
            lease = msgspec.json.decode(await self._api.once("GET", LEASE, timeout=2))
            address = lease["metadata"].get("annotations", {}).get(names.LEADER_ADDRESS, "")
            self._address, self._read_at = address if lease["spec"].get("holderIdentity") else "", time.monotonic()
        if not self._address:
            return None
        fernet = cipher(self._hook.key)
        body = fernet.encrypt(msgspec.json.encode(asked))
        async with self._session.post(f"http://{self._address}{ROUTE}", data=body, timeout=_TIMEOUT) as response:
            return fernet.decrypt(await response.read()) if response.ok else None
