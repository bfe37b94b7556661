"""Raw requests to the API server. A client library's models would cost too much time and memory."""

import asyncio
import logging
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec

from muster.core.values.timing import doubling
from muster.kube.credentials import Login
from muster.kube.kubeconfig import Selection, Target, select
from muster.kube.proxies import proxy_for, session_through

log = logging.getLogger(__name__)

Json = dict[str, Any]
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
TRANSPORT_ERRORS = (aiohttp.ClientError, TimeoutError)

_PERSISTENT = ("webhook", "disruption budget", "PodDisruptionBudget", "request is too large", "message larger than max")
_LONGEST_RETRY_AFTER = 300
_TRIES_OF_A_WRITE = 5
_NOT_RAW_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_GROUPS = {
    "apis/apps/v1": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "apis/batch/v1": ("jobs", "cronjobs"),
    "apis/policy/v1": ("poddisruptionbudgets",),
    "apis/storage.k8s.io/v1": ("storageclasses", "csinodes", "csidrivers", "csistoragecapacities"),
    "apis/node.k8s.io/v1": ("runtimeclasses",),
    "apis/scheduling.k8s.io/v1": ("priorityclasses",),
    "apis/coordination.k8s.io/v1": ("leases",),
    "apis/admissionregistration.k8s.io/v1": ("mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
    "apis/muster.sh/v1alpha1": ("gangs", "queueusages", "usagereports", "jobhistories"),
}
_PREFIX = {resource: prefix for prefix, resources in _GROUPS.items() for resource in resources}


def path(resource: str, namespace: str = "", name: str = "", subresource: str = "") -> str:
    """Returns the URL path of an object or a list. `resource` is a plural, or a whole `group/version/plural`."""
    group, _, plural = resource.rpartition("/")
    namespace, name = _segment(namespace), _segment(name)
    prefix = f"apis/{group}" if group else _PREFIX.get(plural, "api/v1")
    return "/" + "/".join(filter(None, (prefix, namespace and f"namespaces/{namespace}", plural, name, subresource)))


def url_of(body: Json, namespace: str = "", *, named: bool = True) -> str:
    kind, version, meta = body["kind"].lower(), body["apiVersion"], body["metadata"]
    plural = f"{kind}es" if kind.endswith("s") else re.sub("y$", "ie", kind) + "s"
    resource = plural if version == "v1" else f"{version}/{plural}"
    return path(resource, meta.get("namespace", namespace), meta["name"] if named else "")


def _segment(name: str) -> str:
    """Escapes a name for a URL. It refuses the names that Kubernetes forbids, which could lead to another path."""
    if name in (".", "..") or "/" in name or "%" in name:
        raise ApiError(400, f"{name[:80]!r} is not the name of an object".encode(errors="replace"))
    return quote(name, safe=":@", errors="replace")


def _encode(body: object, content_type: str) -> bytes:
    """The API server reads an apply patch as YAML, which refuses or folds some characters that JSON allows."""
    encoded = msgspec.json.encode(body)
    if content_type != APPLY:
        return encoded
    return _NOT_RAW_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()).encode()


class ApiError(Exception):
    def __init__(self, status: int, body: bytes, retry_after: str = "") -> None:
        try:
            message = str(msgspec.json.decode(body, type=Json)["message"])
        except (msgspec.DecodeError, KeyError, UnicodeError):
            message = body[:200].decode(errors="replace")
        super().__init__(message)
        self.status, self.message = status, message
        self.retry_after = min(float(retry_after), _LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 0

    def is_transient(self, method: str) -> bool:
        """Returns whether the same request may succeed if it is simply tried again."""
        if self.status == 403:  # An API server that has just started knows nobody's rights.
            return method != "GET" and "is forbidden: User " in self.message
        # A 500 that names a webhook is another add-on failing, which may last, so the user should hear of it.
        # A disruption budget refuses an eviction with a 429 or a 500, and that may last too.
        may_last = any(phrase in self.message for phrase in _PERSISTENT)
        return (self.status in (401, 429) or self.status >= 500) and not may_last


def back_off(failures: int) -> float:
    return doubling(failures, 0.1, 5) * random.uniform(0.5, 1)


def pause_after(error: Exception | None, failures: int) -> float:
    return max(back_off(failures), error.retry_after if isinstance(error, ApiError) else 0)


class Api:
    def __init__(self, login: Login, session: aiohttp.ClientSession) -> None:
        self.is_patient = True  # A server waits for the API server to come back. A command does not.
        self.selection, self.namespace = login.selection, login.selection.namespace
        self._login, self._session = login, session
        self._may_write: Callable[[], Awaitable[None]] | None = None
        self.on_write: Callable[[str, ApiError | None], None] = lambda *_: None  # Gets each answered write's URL.

    def guarded(self, may_write: Callable[[], Awaitable[None]]) -> "Api":
        """Returns the leader's client. Each try awaits `may_write`, and a write that keeps failing is given up."""
        api = Api(self._login, self._session)
        api._may_write, api.on_write = may_write, self.on_write
        return api

    @asynccontextmanager
    async def open(
        self,
        method: str,
        url: str,
        body: object = None,
        *,
        content_type: str = "application/json",
        params: Mapping[str, str] | None = None,
        timeout: float = 30,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        cluster, credential = self.selection.cluster, await self._login.credential()
        if self._may_write:  # After the credential, whose renewal can outlast the permission.
            await self._may_write()
        headers = [("Content-Type", content_type), ("User-Agent", "muster"), *credential.headers]
        if method == "PATCH":  # Nobody reads the answer, so the API server need not encode all of it.
            headers.append(("Accept", _METADATA_ONLY))
        if cluster.disable_compression:
            headers.append(("Accept-Encoding", "identity"))
        async with self._session.request(
            method,
            f"{cluster.server}{url}",
            data=None if body is None else _encode(body, content_type),
            params=params,
            headers=headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=timeout),
            ssl=credential.tls,
            server_hostname=cluster.tls_server_name or None,
        ) as response:
            if response.status == 401:  # The token has expired or been replaced, so the next try needs the new one.
                await self._login.renew(credential)
            error = None
            if response.status >= 300:
                error = ApiError(response.status, await response.read(), response.headers.get("Retry-After", ""))
            if method != "GET":
                self.on_write(url, error)
            if error:
                raise error
            yield response

    async def once(self, method: str, url: str, body: object = None, **options: Any) -> bytes:
        async with self.open(method, url, body, **options) as response:
            return await response.read()

    async def call(self, method: str, url: str, body: object = None, **options: Any) -> bytes:
        """Retries transient errors and returns the body of the answer. The request must be safe to repeat."""
        failures = object_failures = 0
        while True:
            try:
                return await self.once(method, url, body, **options)
            except (ApiError, *TRANSPORT_ERRORS) as error:
                if not self.is_patient or (isinstance(error, ApiError) and not error.is_transient(method)):
                    raise
                # The object itself can cause a 500 or a timeout. Other errors mean an outage, which affects everyone.
                verdict = ApiError(504, b"the write timed out") if isinstance(error, TimeoutError) else error
                object_failures += isinstance(verdict, ApiError) and verdict.status in (500, 504)
                if self._may_write and method != "GET" and object_failures >= _TRIES_OF_A_WRITE:
                    raise verdict from None
                log.warning("%s %s failed, and will be tried again: %r", method, url, error)
                await asyncio.sleep(pause_after(error, failures))
                failures += 1

    async def get(self, url: str, **params: str) -> Json:
        return msgspec.json.decode(await self.call("GET", url, params=params), type=Json)

    async def find(self, url: str) -> Json | None:
        try:
            return await self.get(url)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def create(self, url: str, body: Json) -> Json:
        return msgspec.json.decode(await self.call("POST", url, body), type=Json)

    async def ensure(self, url: str, body: Json) -> None:
        """Creates an object with a fixed name. That it exists already means an earlier try got through."""
        await self.unless({409}, "POST", url, body)

    async def patch(self, url: str, body: Json, content_type: str = STRATEGIC) -> None:
        await self.call("PATCH", url, body, content_type=content_type)

    async def apply(self, url: str, body: Json, **params: str) -> None:
        body = body | {"metadata": {"name": url.rpartition("/")[2], **body.get("metadata", {})}}
        await self.call(
            "PATCH", url, body, content_type=APPLY, params={"fieldManager": "muster", "force": "true", **params}
        )

    async def delete(self, url: str, **options: object) -> None:
        await self.unless({404}, "DELETE", url, options)

    async def unless(self, expected: set[int], method: str, url: str, body: object, **options: Any) -> bool:
        """Makes a request and returns whether it succeeded. It raises only for a status that is not expected."""
        try:
            await self.call(method, url, body, **options)
        except ApiError as error:
            if error.status not in expected:
                raise
            return False
        return True


def connect(kubeconfig: str | None = None) -> AbstractAsyncContextManager[Api]:
    """Connects to the cluster that kubectl would use with this kubeconfig."""
    return connect_to(select(Target(kubeconfig)))


@asynccontextmanager
async def connect_to(selection: Selection) -> AsyncIterator[Api]:
    login = await Login.start(selection)
    async with session_through(proxy_for(selection.cluster)) as session:
        yield Api(login, session)
