"""The `oidc` auth-provider, which is the only one that kubectl still has."""

import base64
import json
import os
import ssl
import tempfile
import time
from pathlib import Path
from typing import Any

import aiohttp
from ruamel.yaml import YAML

from muster.kube.kubeconfig import AuthProvider, NoCluster, Selection

_EARLY = 10  # Seconds before its expiry at which a token is renewed.
_TIMEOUT = aiohttp.ClientTimeout(total=30)


async def id_token(provider: AuthProvider, selection: Selection) -> tuple[str, float]:
    """Returns a token, and the time at which to ask again."""
    if provider.name != "oidc":
        raise NoCluster(f"kubectl no longer has the auth-provider {provider.name!r}; use its credential plugin")
    token = str(provider.config.get("id-token", ""))
    if _expiry(token) - _EARLY <= time.time():
        tokens = await _refresh(provider.config)
        _store(selection, tokens)
        token = tokens["id-token"]
    return token, _expiry(token) - _EARLY


def _expiry(token: str) -> float:
    """Returns when the token expires, or zero if it is missing or unreadable."""
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (LookupError, TypeError, ValueError):
        return 0


async def _refresh(config: dict[str, Any]) -> dict[str, str]:
    try:
        form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
        form |= {"client_id": config["client-id"], "client_secret": config.get("client-secret", "")}
        authority = base64.b64decode(config.get("idp-certificate-authority-data", "")).decode()
        tls = ssl.create_default_context(cafile=config.get("idp-certificate-authority"), cadata=authority or None)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        discovery = f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration"
        async with aiohttp.ClientSession(trust_env=True, raise_for_status=True, timeout=_TIMEOUT) as session:
            async with session.get(discovery, ssl=tls) as response:
                endpoint = (await response.json())["token_endpoint"]
            async with session.post(endpoint, data=form, ssl=tls, allow_redirects=False) as response:
                answer = await response.json()
        return {"id-token": answer["id_token"], "refresh-token": answer.get("refresh_token") or config["refresh-token"]}
    except KeyError as error:
        raise NoCluster(f"the OIDC token has expired, and cannot be renewed without {error}") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoCluster(f"the OIDC token has expired, and cannot be renewed: {error}") from None


def _store(selection: Selection, tokens: dict[str, str]) -> None:
    """Saves new tokens in the kubeconfig for kubectl, because an issuer may accept a refresh token only once."""
    file, yaml = Path(selection.user_file).resolve(), YAML()
    yaml.preserve_quotes, yaml.width = True, 1 << 20
    content = yaml.load(file)
    for entry in content["users"]:
        if entry["name"] == selection.user_name:
            entry["user"]["auth-provider"]["config"].update(tokens)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as replacement:
        yaml.dump(content, replacement)
    os.replace(replacement.name, file)
