"""Keeps the Secret, the CA bundles and the certificate being served in step. Every replica does the same."""

import asyncio
import base64
import logging
import ssl
import tempfile
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from muster import metrics, names
from muster.admission import issuing
from muster.admission.issuing import BUNDLE, KEY, LEAF, Files
from muster.kube.client import Api, ApiError, Json, path

log = logging.getLogger(__name__)
CONFIGURATIONS = [
    path(f"{kind}webhookconfigurations", name=names.WEBHOOK_CONFIGURATION) for kind in ("mutating", "validating")
]
SECRET = path("secrets", names.SYSTEM_NAMESPACE, names.CERTIFICATE_SECRET)
_CHECK_EVERY = 3.0
_BUNDLE_SETTLES_IN = 1.0
_OLDER_CAS_KEPT = 2


def host_of(hook: Json) -> str:
    service = hook["clientConfig"].get("service")
    return (
        f"{service['name']}.{service['namespace']}.svc" if service else urlsplit(hook["clientConfig"]["url"]).hostname
    )


def files_of(secret: Json | None) -> Files:
    return {name: base64.b64decode(text) for name, text in (secret or {}).get("data", {}).items()}


class Certificates:
    def __init__(self, api: Api, lifetime: timedelta, complete_hooks: Callable[[], Awaitable[None]]) -> None:
        """`complete_hooks` is awaited before each check, so that the webhooks which it adds get their CAs too."""
        self._complete_hooks = complete_hooks
        self.ready = asyncio.Event()
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.context.sni_callback = self._use_current
        self._api, self._lifetime = api, lifetime
        self._current = self.context
        self._served: Files = {}
        for what in ("secret", "bundle"):  # An alert on an increase needs the zero before it.
            metrics.CERTIFICATE_REPAIRS.labels(what)

    async def run(self) -> None:
        while True:
            try:
                await self._complete_hooks()
                await self._check()
            except ApiError as error:
                if error.status == 409:  # Another replica got there first.
                    continue
                log.error("cannot look after the serving certificate: %s", error.message)
            except (ssl.SSLError, KeyError) as error:
                log.error("Secret %s holds no usable certificate and key: %r", names.CERTIFICATE_SECRET, error)
            await asyncio.sleep(_CHECK_EVERY if self.ready.is_set() else 0.5)

    def _use_current(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        # Loading a bad pair into the live context would break it, so each pair gets a context of its own.
        connection.context = self._current

    async def _check(self) -> None:
        configurations = {url: await self._api.get(url) for url in CONFIGURATIONS}
        hosts = {host_of(hook) for each in configurations.values() for hook in each.get("webhooks", ())}
        secret = await self._api.find(SECRET)
        files, now = files_of(secret), datetime.now(UTC)
        if not issuing.is_foreign(files):
            fault = issuing.fault(files, hosts, now)
            if fault or issuing.is_due(files, now, self._lifetime):
                files = issuing.renew(files if issuing.NEXT_KEY in files else self._served, hosts, now, self._lifetime)
                await self._store(secret, files)
                log.info("issued a serving certificate for %s: %s", sorted(hosts), fault or "it was due")
                metrics.CERTIFICATE_REPAIRS.labels("secret").inc(bool(fault and self._served))
        patched = [await self._publish(url, each, files) for url, each in configurations.items()]
        if any(patched):
            await asyncio.sleep(_BUNDLE_SETTLES_IN)
        if files != self._served:
            self._serve(files)
        self.ready.set()

    async def _store(self, secret: Json | None, files: Files) -> None:
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        if secret:
            await self._api.call("PUT", SECRET, secret | {"data": data})
        else:
            body = {"metadata": {"name": names.CERTIFICATE_SECRET}, "type": "kubernetes.io/tls", "data": data}
            await self._api.create(path("secrets", names.SYSTEM_NAMESPACE), body)

    async def _publish(self, url: str, configuration: Json, files: Files) -> bool:
        """Adds missing CAs to the webhooks' bundles, and returns whether any were missing."""
        needed, hooks = issuing.certificates(files.get(BUNDLE, b"")), []
        for hook in configuration.get("webhooks", ()):
            present = issuing.certificates(base64.b64decode(hook["clientConfig"].get("caBundle", "")))
            if not set(needed) <= set(present):
                # Older CAs stay for a while, because other replicas still serve certificates that those signed.
                older = [ca for ca in present if ca not in needed][-_OLDER_CAS_KEPT:]
                hooks.append({"name": hook["name"], "clientConfig": {"caBundle": issuing.as_pem(older + needed)}})
        if hooks:
            version = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            await self._api.patch(url, {"metadata": version, "webhooks": hooks})
            metrics.CERTIFICATE_REPAIRS.labels("bundle").inc(files == self._served)
        return bool(hooks)

    def _serve(self, files: Files) -> None:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        with tempfile.NamedTemporaryFile(buffering=0) as pair:
            pair.write(files[KEY] + b"\n" + files[LEAF])
            context.load_cert_chain(pair.name)
        self._current, self._served = context, files
        expiry = issuing.certificates(files[LEAF])[0].not_valid_after_utc
        metrics.CERTIFICATE_EXPIRY.labels(names.CERTIFICATE_SECRET).set(expiry.timestamp())
