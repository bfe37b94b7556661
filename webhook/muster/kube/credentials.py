"""The credentials that requests carry. They are renewed when they expire or are refused."""

import asyncio
import base64
import logging
import math
import ssl
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from muster.kube import credential_plugin, oidc
from muster.kube.kubeconfig import NoCluster, Selection, User, select

log = logging.getLogger(__name__)

_REREAD_FILES_AFTER = 60.0
_RETRY_AFTER = 10.0


class _Certificates(NamedTuple):
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = b""


@dataclass(frozen=True, eq=False)
class Credential:
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext  # aiohttp pools connections by context, so a new certificate gets new connections.
    certificates: _Certificates
    expires: float


class Login:
    """The current credential. It keeps to its first cluster and user, whatever happens to the kubeconfig."""

    def __init__(self, selection: Selection, credential: Credential) -> None:
        self.selection, self._credential = selection, credential
        self._renewing = asyncio.Lock()

    @classmethod
    async def start(cls, selection: Selection) -> "Login":
        return cls(selection, await _obtain(selection, selection.user, None))

    async def credential(self) -> Credential:
        if time.time() >= self._credential.expires:
            await self.renew(self._credential)
        return self._credential

    async def renew(self, outdated: Credential) -> None:
        """Replaces an outdated credential. Requests that fail together renew once, so a plugin prompts only once."""
        async with self._renewing:
            if outdated is not self._credential:
                return
            try:
                self._credential = await _obtain(self.selection, self._latest_user(), outdated)
            except NoCluster as error:
                log.warning("the credentials cannot be renewed: %s", error)
                self._credential = replace(outdated, expires=time.time() + _RETRY_AFTER)

    def _latest_user(self) -> User:
        """Reads the user from the kubeconfig again, since a new login may have put another token there."""
        with suppress(NoCluster):
            latest = select(self.selection.target)
            if (latest.cluster.server, latest.user_name) == (self.selection.cluster.server, self.selection.user_name):
                return latest.user
        return self.selection.user


async def _obtain(selection: Selection, user: User, previous: Credential | None) -> Credential:
    headers = _impersonation(selection.user)
    try:
        if selection.cluster.server.lower().startswith("https:"):
            authorization, certificates, expires = await _authenticate(selection, user)
        else:  # Like kubectl, send no secret in the clear.
            authorization, certificates, expires = "", _Certificates(), math.inf
        if previous and previous.certificates == certificates:
            tls = previous.tls
        else:
            tls = _tls_context(certificates, is_checked=not selection.cluster.insecure_skip_tls_verify)
    except (ssl.SSLError, ValueError) as error:
        raise NoCluster(f"the kubeconfig's credentials cannot be used: {error}") from None
    except OSError as error:
        raise NoCluster(f"cannot use {error.filename}: {error.strerror}") from None
    if authorization:
        headers.append(("Authorization", authorization))
    if any(character < " " or character == "\x7f" for _, value in headers for character in value):
        raise NoCluster("the token, or a name to impersonate, has a control character")
    return Credential(headers, tls, certificates, expires)


async def _authenticate(selection: Selection, user: User) -> tuple[str, _Certificates, float]:
    """Returns the Authorization header, the certificates, and the time at which they are due for renewal."""
    cluster = selection.cluster
    authority = cluster.certificate_authority_data or _read(cluster.certificate_authority)
    certificate = user.client_certificate_data or _read(user.client_certificate)
    key = (user.client_key_data or _read(user.client_key)) if certificate else b""
    expires = time.time() + _REREAD_FILES_AFTER if user.token_file or user.client_certificate else math.inf
    token = _token(user)
    if user.username:
        basic = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return f"Basic {basic}", _Certificates(authority, certificate, key), expires
    if user.auth_provider and not token:
        token, expires = await oidc.id_token(user.auth_provider, selection)
    elif user.plugin and not (token or certificate):
        status = await credential_plugin.run(user.plugin, cluster, authority)
        token = status.token or ""
        certificate, key = (status.client_certificate_data or "").encode(), (status.client_key_data or "").encode()
        expires = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
    return f"Bearer {token}" if token else "", _Certificates(authority, certificate, key), expires


def _read(path: str) -> bytes:
    return Path(path).read_bytes() if path else b""


def _token(user: User) -> str:
    """tokenFile wins over token for as long as it can be read."""
    try:
        return _read(user.token_file).decode().strip() or user.token.strip()
    except OSError:
        if not user.token:
            raise
        return user.token.strip()


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _tls_context(certificates: _Certificates, *, is_checked: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=certificates.authority.decode("ascii", "ignore") or None)
    # Python 3.13 asks for key identifiers, which older EKS clusters' CAs lack. Chain, dates and name are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, the authority need not be a root.
    if not is_checked:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificates.certificate:
        with tempfile.TemporaryDirectory() as folder:  # Only its owner can enter it. ssl reads keys from files only.
            file = Path(folder, "client.pem")
            file.write_bytes(certificates.key + b"\n" + certificates.certificate)
            context.load_cert_chain(file, password="")
    return context
