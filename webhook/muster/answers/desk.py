"""Takes the questions that reach the leader, and gives each namespace its turn."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import msgspec
from aiohttp import web
from cryptography.fernet import Fernet, InvalidToken

from muster.answers.answering import answer
from muster.answers.forking import Copy
from muster.catalog import question_key
from muster.core.values.explanation import Viewer
from muster.dialects.questions import NO_LEADER, Answer, Asked, Grow, Limit
from muster.kube.access_review import AccessReviews
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError
from muster.reconciler.read.facts import Facts

log = logging.getLogger(__name__)
_COPIES_AT_ONCE = 2
_PAUSE_FACTOR = 10  # Making a copy stops the leader, so the next is made only after this many times as long.
_TIMEOUT = 8.0
_NAMESPACES_REVIEWED = 16  # For one answer. Work in any further namespace goes unnamed.
_KEY_LASTS = 1.0
_SEES_WORK = {"verb": "list", "resource": "pods"}


class _Reply(msgspec.Struct):
    answer: msgspec.Raw
    hidden: list[str]  # The namespaces that it leaves out.


class Desk:
    def __init__(self, api: Api, leaders_facts: Callable[[], Facts | None]) -> None:
        """`leaders_facts` returns None unless this process leads."""
        self._api, self._leaders_facts, self._reviews = api, leaders_facts, AccessReviews(api)
        self._cipher: Fernet | None = None
        self._key_read_at = -_KEY_LASTS
        self._turns: WeakValueDictionary[tuple[str, bool], asyncio.Lock] = WeakValueDictionary()
        self._copies = asyncio.Semaphore(_COPIES_AT_ONCE)
        self._next_copy_at = 0.0

    def listen_on(self, app: web.Application) -> None:
        """The application runs on another thread, and the state may be copied only between two steps of this one."""
        loop = asyncio.get_running_loop()

        async def handle(request: web.Request) -> web.Response:
            taking = asyncio.run_coroutine_threadsafe(self._take(await request.read()), loop)
            try:
                return web.Response(body=await asyncio.wrap_future(taking))
            except InvalidToken:
                raise web.HTTPForbidden(text="Only muster's webhook may ask here.\n") from None
            except (ApiError, *TRANSPORT_ERRORS) as error:
                log.warning("could not answer a question: %r", error)
                raise web.HTTPServiceUnavailable from None

        app.router.add_post(question_key.ROUTE, handle)

    async def _take(self, sealed: bytes) -> bytes:
        """Returns the encrypted answer. Raises `InvalidToken` for a question that did not come from the webhook."""
        cipher, opened = await self._open(sealed)
        try:
            async with asyncio.timeout(_TIMEOUT):
                return cipher.encrypt(await self._answer(msgspec.json.decode(opened, type=Asked)))
        except TimeoutError:
            return cipher.encrypt(_problem("muster's reconciler is too busy to answer in time"))
        except msgspec.DecodeError as error:  # The webhook is of another version, as it is during an upgrade.
            return cipher.encrypt(_problem(f"muster's reconciler cannot read the question: {error}"))

    async def _open(self, sealed: bytes) -> tuple[Fernet, bytes]:
        try:
            if self._cipher:
                return self._cipher, self._cipher.decrypt(sealed)
        except InvalidToken:  # The key may be new.
            if time.monotonic() < self._key_read_at + _KEY_LASTS:
                raise
        self._key_read_at = time.monotonic()
        configuration = msgspec.json.decode(await self._api.once("GET", question_key.CONFIGURATION, timeout=2))
        key = question_key.key_in(configuration)
        self._cipher = question_key.cipher(key) if key else Fernet(Fernet.generate_key())
        return self._cipher, self._cipher.decrypt(sealed)

    async def _answer(self, asked: Asked) -> bytes:
        """Answers with the caller's own namespace in sight, and again if it turns out that they may see more."""
        if isinstance(asked.question, Grow):
            return self._answer_growth(asked.namespace, asked.question)
        may = partial(self._reviews.may, asked.user)
        is_limit = isinstance(asked.question, Limit)  # That answer names no work.
        # A namespace has one question in the line for a copy, so namespaces take turns.
        async with self._turns.setdefault(asked.tenant, asyncio.Lock()):
            sees_all = not is_limit and await may(_SEES_WORK)
            reply = await self._in_a_copy(asked, Viewer(None if sees_all else [asked.namespace]))
            verdicts = await asyncio.gather(*(may(_SEES_WORK | {"namespace": each}) for each in reply.hidden))
            if also := [each for each, is_allowed in zip(reply.hidden, verdicts, strict=True) if is_allowed]:
                reply = await self._in_a_copy(asked, Viewer([asked.namespace, *also]))
        return bytes(reply.answer)

    def _answer_growth(self, namespace: str, question: Grow) -> bytes:
        """The leader itself answers this, because it charges the pod."""
        if not (facts := self._leaders_facts()):
            return _problem(NO_LEADER)
        pod = facts.core.pod(question.uid)
        if not pod or pod.namespace != namespace:
            return _problem("muster's reconciler has not seen the pod yet")
        over = facts.core.ask_to_grow(pod.uid, question.request, time.time(), is_dry_run=question.is_dry_run)
        facts.changed.set()
        return msgspec.json.encode(Answer(refusal=str(over or "")))

    async def _in_a_copy(self, asked: Asked, viewer: Viewer) -> _Reply:
        async with self._copies:
            while (pause := self._next_copy_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            if not (facts := self._leaders_facts()):
                return _Reply(msgspec.Raw(_problem(NO_LEADER)), [])
            began = time.thread_time()
            copy = Copy(partial(_reply, facts, asked, viewer))
            self._next_copy_at = time.monotonic() + _PAUSE_FACTOR * (time.thread_time() - began)
            if (result := await copy.result()) is None:
                return _Reply(msgspec.Raw(_problem("muster's reconciler could not answer; its log says why")), [])
        return msgspec.json.decode(result, type=_Reply)


def _reply(facts: Facts, asked: Asked, viewer: Viewer) -> bytes:
    found = msgspec.json.encode(answer(facts, asked, viewer, time.time()))
    return msgspec.json.encode(_Reply(msgspec.Raw(found), list(viewer.hidden)[:_NAMESPACES_REVIEWED]))


def _problem(text: str) -> bytes:
    return msgspec.json.encode(Answer(text))
