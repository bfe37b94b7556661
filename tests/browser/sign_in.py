"""An OIDC issuer on loopback that the API server trusts, and the real oauth2-proxy before the hosted page."""

import base64
import json
import re
import secrets
import ssl
import sys
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from html import escape
from urllib.parse import urlencode

import aiohttp
from aiohttp import web
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from muster.admission import issuing
from muster.kube.client import path
from muster.sandbox import binaries
from muster.sandbox.processes import free_port, until
from muster.setup.install import as_yaml, manifests

CLIENT = "kubernetes"


def _encoded(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class Issuer:
    """Signs in anyone who gives a name. A name's groups are in `groups`."""

    def __init__(self, folder):
        self.folder, self.port, self.groups, self.issued = folder, free_port(), {}, []
        self.url, self.authority = f"https://127.0.0.1:{self.port}", folder / issuing.BUNDLE
        self._key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        for name, content in issuing.renew({}, ["127.0.0.1"], datetime.now(UTC), timedelta(days=1)).items():
            (folder / name).write_bytes(content)

    def api_server_flags(self):
        flags = {"issuer-url": self.url, "client-id": CLIENT, "ca-file": self.authority}
        flags |= {"username-claim": "email", "groups-claim": "groups"}
        return [f"--oidc-{name}={value}" for name, value in flags.items()]

    def token(self, name, lasts=3600, audience=CLIENT):
        claims = {"iss": self.url, "aud": audience, "sub": name, "exp": int(time.time() + lasts)}
        claims |= {"email": f"{name}@example.com", "email_verified": True, "groups": self.groups.get(name, [])}
        signed = f"{_encoded({'alg': 'RS256', 'kid': 'only'})}.{_encoded(claims)}"
        self.issued.append(f"{signed}.{_encoded(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}")
        return self.issued[-1]

    async def _answer(self, request):
        if request.path == "/keys":
            modulus = self._key.public_key().public_numbers().n.to_bytes(256)
            return web.json_response({"keys": [{"kty": "RSA", "kid": "only", "n": _encoded(modulus), "e": "AQAB"}]})
        if request.path == "/token":
            token = self.token((await request.post())["code"])
            return web.json_response({"id_token": token, "access_token": "opaque", "token_type": "Bearer"})
        if request.path == "/login" and request.method == "POST":
            answer = {"code": (await request.post())["name"], "state": request.query["state"]}
            raise web.HTTPFound(f"{request.query['redirect_uri']}?{urlencode(answer)}")
        if request.path == "/login":
            form = f'<form method="post" action="{escape(request.path_qs)}"><input name="name"></form>'
            return web.Response(text=form, content_type="text/html")
        routes = {"authorization_endpoint": "login", "token_endpoint": "token", "jwks_uri": "keys"}
        found = {name: f"{self.url}/{route}" for name, route in routes.items()}
        return web.json_response({"issuer": self.url, "id_token_signing_alg_values_supported": ["RS256"], **found})

    @asynccontextmanager
    async def running(self):
        app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        app.router.add_route("*", "/{path:.*}", self._answer)
        tls.load_cert_chain(self.folder / issuing.LEAF, self.folder / issuing.KEY)
        runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=tls).start()
        try:
            yield self
        finally:
            await runner.cleanup()


async def bind(box, namespace, role, kind, name):
    """Gives a user or a group a ClusterRole, in one namespace or with none in all. Returns the binding's URL."""
    url = path(f"rbac.authorization.k8s.io/v1/{'rolebindings' if namespace else 'clusterrolebindings'}", namespace)
    binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": kind, "name": name}]}
    created = await box.api.create(url, {"metadata": {"generateName": "viewer-"}, **binding})
    return f"{url}/{created['metadata']['name']}"


async def host_dashboard(box, *flags):
    """Runs the hosted page under its own ServiceAccount. Returns its process and its URL."""
    objects = manifests(box.settings, url="https://127.0.0.1", hosted_dashboard=True)
    own = [each for each in objects if each["metadata"]["name"] == "muster-dashboard"]
    await box.kubectl("apply", "-f", "-", stdin=as_yaml(own))
    command = [sys.executable, "-m", "muster", "dashboard", "--hosted", "--address=127.0.0.1:0", *flags]
    kubeconfig = await box.kubeconfig_of("muster-system", "muster-dashboard")
    server = box.plane.run(f"hosted-{secrets.token_hex(4)}", command, KUBECONFIG=str(kubeconfig))
    await until(lambda: "is at" in server.output() or server.exit_code is not None, 300, 0.1)
    assert server.exit_code is None, server.output()
    return server, re.search(r"(?<=is at )\S+", server.output())[0]


async def start_proxy(box, issuer, upstream):
    """Runs oauth2-proxy with the flags that the manual gives. Returns its process and its URL."""
    programs, port = await binaries.fetch("oauth2-proxy", ["oauth2-proxy"]), free_port()
    url = f"http://127.0.0.1:{port}/"
    flags = {"provider": "oidc", "oidc-issuer-url": issuer.url, "client-id": CLIENT, "client-secret": "secret"}
    flags |= {"upstream": upstream, "pass-authorization-header": "true", "email-domain": "*"}
    flags |= {"http-address": f"127.0.0.1:{port}", "redirect-url": f"{url}oauth2/callback", "cookie-secure": "false"}
    flags |= {"cookie-secret": secrets.token_hex(16), "provider-ca-file": issuer.authority}
    flags |= {"skip-provider-button": "true"}
    proxy = box.plane.run(f"proxy-{port}", [programs / "oauth2-proxy", *(f"--{k}={v}" for k, v in flags.items())])

    async def answers():
        assert proxy.exit_code is None, proxy.output()
        try:
            async with aiohttp.request("GET", f"{url}ping") as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    await until(answers, 60, 0.1)
    return proxy, url
