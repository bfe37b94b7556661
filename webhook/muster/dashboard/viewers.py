"""Who looks at the page, and what Kubernetes lets them read.

A hosted page reads the cluster once, with its own ServiceAccount. It then asks the API server, with each viewer's own
token, who they are and which namespaces they may read. It believes nothing else that a request says of its sender.
"""

import asyncio
import copy
import hashlib
import re
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import msgspec

from muster import names
from muster.kube.client import TRANSPORT_ERRORS, Api, ApiError, Json, path
from muster.kube.credentials import Credential, Login
from muster.kube.kubeconfig import NoCluster, User
from muster.kube.proxies import proxy_for, session_through

FAILURES = (ApiError, msgspec.DecodeError, *TRANSPORT_ERRORS)
_TOKEN = re.compile(r"[!-~]+")
# A job's row is made from all of these, so a viewer needs them all. The ClusterRole view has them.
_OF_A_NAMESPACE = (
    "pods",
    "jobs.batch",
    "events",
    "gangs.muster.sh",
    "jobhistories.muster.sh",
    "usagereports.muster.sh",
)
_RENEWED_AFTER = 0.8  # The part of a review's lifetime after which the next begins, so that no request waits for it.
_REVIEWS_AT_ONCE = 8


@dataclass(frozen=True)
class Sight:
    """The part of the page's data that a viewer may read."""

    namespaces: frozenset[str] | None = None  # None stands for all.
    all_queues: bool = True
    all_usage: bool = True

    def sees(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


@dataclass(frozen=True)
class Viewer:
    name: str
    api: Api  # Has the viewer's own credentials.
    sight: Sight = Sight()
    asks_in: str = ""  # A namespace in which they may put questions to the leader.
    peers: bytes = b""  # The same for viewers to whom the leader gives the same answers.

    def api_in(self, namespace: str) -> Api:
        api = copy.copy(self.api)
        api.namespace = namespace
        return api


class NotSignedIn(Exception):
    pass


def token_in(headers: Mapping[str, str]) -> str:
    """Returns the ID token that oauth2-proxy passes as a bearer token, or else the access token that it passes."""
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        token = headers.get("X-Forwarded-Access-Token", "")
    if not _TOKEN.fullmatch(token):
        raise NotSignedIn("the request has no token")
    return token


async def identity_of(api: Api) -> Json:
    """Returns the caller's username, uid, groups and extra."""
    status = await _review(api, "authentication.k8s.io/v1/selfsubjectreviews", {})
    return dict(status.get("userInfo", {}))


async def _may(api: Api, verb: str, resource: str, namespace: str = "") -> bool:
    plural, _, group = resource.partition(".")
    spec = {"resourceAttributes": {"verb": verb, "group": group, "resource": plural, "namespace": namespace}}
    status = await _review(api, "authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": spec})
    return status.get("allowed") is True


async def _may_read(api: Api, namespace: str) -> bool:
    for resource in _OF_A_NAMESPACE:
        if not await _may(api, "list", resource, namespace):
            return False
    return True


async def _review(api: Api, resource: str, body: Json) -> Json:
    answer = msgspec.json.decode(await api.once("POST", path(resource), body, timeout=10), type=Json)
    return dict(answer.get("status", {}))


class _ViewersLogin(Login):
    async def renew(self, outdated: Credential) -> None:
        """A refused token stays refused. Renewing it would put the server's own credentials in its place."""


@asynccontextmanager
async def connections_for_viewers(own: Api) -> AsyncIterator[Callable[[str], Api]]:
    """Yields a function that makes a client for a token. It has none of the server's own credentials."""
    selection = replace(own.selection, user=User())
    if not selection.cluster.server.lower().startswith("https:"):
        raise NoCluster("viewers' tokens are sent only to an API server with https")
    anonymous = await (await Login.start(selection)).credential()
    async with session_through(proxy_for(selection.cluster)) as session:

        def connect(token: str) -> Api:
            credential = replace(anonymous, headers=[("Authorization", f"Bearer {token}")])
            api = Api(_ViewersLogin(selection, credential), session)
            api.is_patient = False
            return api

        yield connect


@dataclass
class _Visit:
    api: Api
    viewer: Viewer | None = None
    reviewed_at: float = 0  # When the review that gave `viewer` began.
    review: asyncio.Task[Exception | None] | None = None
    named: set[str] = field(default_factory=set)  # The namespaces that the viewer has asked for by name.
    tried: Collection[str] = ()


class Viewers:
    """The viewers of a hosted page. What the API server has said of one is used for `lasts` seconds at most."""

    def __init__(
        self, connect: Callable[[str], Api], candidates: Callable[[Json], Iterable[str]], lasts: float
    ) -> None:
        """`candidates` returns the namespaces that a user may have rights in. Few users may list namespaces."""
        self._connect, self._candidates, self._lasts = connect, candidates, lasts
        self._visits: dict[bytes, _Visit] = {}  # By the digest of the token.
        # Unknown tokens wait apart, so that a flood of them does not delay the viewers who are signed in.
        self._for_known, self._for_unknown = asyncio.Semaphore(_REVIEWS_AT_ONCE), asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def viewer(self, token: str, named: Iterable[str] = ()) -> Viewer:
        """Raises `NotSignedIn`, or one of `FAILURES` if the API server cannot say what the viewer may read."""
        key = hashlib.sha256(token.encode()).digest()
        visit = self._visits.get(key) or self._visits.setdefault(key, _Visit(self._connect(token)))
        visit.named.update(named)
        age, known = time.monotonic() - visit.reviewed_at, visit.viewer
        asks_for_more = known and not all(each in visit.tried or known.sight.sees(each) for each in named)
        must_wait = not known or asks_for_more or age > self._lasts
        if not visit.review and (must_wait or age > _RENEWED_AFTER * self._lasts):
            visit.review = asyncio.create_task(self._renew(key, visit))
        if must_wait and visit.review and (error := await asyncio.shield(visit.review)):
            raise error
        assert visit.viewer
        return visit.viewer

    async def forget_idle(self) -> None:
        """Drops the tokens of viewers who have left."""
        while True:
            await asyncio.sleep(self._lasts)
            since = time.monotonic() - self._lasts
            self._visits = {key: each for key, each in self._visits.items() if each.review or each.reviewed_at > since}

    async def _renew(self, key: bytes, visit: _Visit) -> Exception | None:
        try:
            async with self._for_known if visit.viewer else self._for_unknown:
                began = time.monotonic()
                visit.viewer, visit.reviewed_at = await self._find_rights(visit), began
        except (NotSignedIn, *FAILURES) as error:
            is_refused = isinstance(error, NotSignedIn) or (isinstance(error, ApiError) and error.status in (401, 403))
            if is_refused or not visit.viewer:
                with suppress(KeyError):
                    del self._visits[key]
            return NotSignedIn("the cluster does not accept your token") if is_refused else error
        finally:
            visit.review = None
        return None

    async def _find_rights(self, visit: _Visit) -> Viewer:
        api, user = visit.api, await identity_of(visit.api)
        if user.get("username") in (None, "system:anonymous"):
            raise NotSignedIn
        namespaces = None
        if not await _may_read(api, ""):
            tried = sorted({*self._candidates(user), *visit.named})
            namespaces, visit.tried = frozenset([each for each in tried if await _may_read(api, each)]), set(tried)
        sight = Sight(
            namespaces,
            all_queues=await _may(api, "list", "queueusages.muster.sh"),
            all_usage=namespaces is None or await _may(api, "list", "usagereports.muster.sh", names.SYSTEM_NAMESPACE),
        )
        if namespaces is None and await _may(api, "create", "questions.muster.sh"):
            return Viewer(user["username"], api, sight, names.SYSTEM_NAMESPACE, peers=b"everything")
        # The leader names the work of any namespace whose pods the caller may list, which can be more than was tried.
        viewer = Viewer(user["username"], api, sight, peers=msgspec.json.encode(user))
        for namespace in sorted(namespaces or ()):
            if await _may(api, "create", "questions.muster.sh", namespace):
                return replace(viewer, asks_in=namespace)
        return viewer
