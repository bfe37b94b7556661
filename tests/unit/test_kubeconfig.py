"""muster reaches the cluster that kubectl would, as the same user, and keeps its credentials fresh."""

import asyncio
import base64
import json
import time
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest
from aiohttp import web
from ruamel.yaml import YAML
from typer.testing import CliRunner

from muster.cli.main import app
from muster.kube import credentials, kubeconfig
from muster.kube.client import TRANSPORT_ERRORS, ApiError, connect, connect_to, path
from muster.kube.kubeconfig import Cluster, NoCluster, Target, select
from muster.kube.proxies import proxy_for
from tests.unit.kubeconfigs import (
    BOTH,
    CASES,
    CLUSTER_INFO,
    assert_the_plugin_was_told_of_the_cluster,
    config,
    plugin,
    running_servers,
    seen,
)
from tests.unit.test_credentials import VERSION


@pytest.fixture
async def servers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", "a:b")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")
    async with running_servers(tmp_path) as servers:
        yield servers


async def ask(api):
    await api.once("GET", path("pods", api.namespace))


async def ask_once(**flags):
    async with connect_to(select(Target(**flags))) as api:
        await ask(api)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_muster_calls_what_kubectl_calls(servers, monkeypatch, case):
    servers.write(case.files)
    monkeypatch.setenv("KUBECONFIG", case.variable)
    with suppress(NoCluster, aiohttp.ClientConnectorCertificateError):
        await ask_once(**case.flags)
    assert servers.calls == ([case.call] if case.call else [])


@pytest.mark.parametrize(
    "command",
    [
        *("queues", "gangs", "explain p", "usage", "doctor", "dashboard --port=0", "simulate --snapshot"),
        *("hold p", "release p", "move p q", "priority p -1", "uninstall --yes"),
    ],
)
async def test_every_command_that_reads_a_cluster_can_impersonate(servers, command):
    servers.write(BOTH)
    servers.refused = {"staging"}
    flags = ["--as", "ann", "--as-group", "x", "--as-group=y", "--as-uid", "7"]
    result = await asyncio.to_thread(CliRunner().invoke, app, [*command.split(), *flags])
    assert result.exit_code == 1 and "does not accept your credentials" in result.stderr
    callers = {(call["server"], *call["user"], *call["uid"], *call["group"]) for call in servers.calls}
    assert callers == {("staging", "ann", "7", "x", "y")}


@pytest.fixture
def pod(servers, monkeypatch):
    """Its service account is of the cluster `prod`."""
    servers.write({"account/token": "account", "account/ca.crt": "AUTHORITY", "account/namespace": "own"})
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", servers.urls["prod"].rpartition(":")[2])
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    monkeypatch.delenv("KUBECONFIG")


async def test_a_pod_uses_its_service_account_only_without_a_kubeconfig(servers, pod):
    await ask_once(as_user="ann")
    with pytest.raises(NoCluster, match="no context 'staging'"):
        await ask_once(context="staging")
    servers.write({".kube/config": config("staging")})
    await ask_once()
    account = seen("prod", login="account", namespace="own", user=["ann"])
    assert servers.calls == [account, seen("staging", namespace="own")]


async def test_a_service_accounts_token_is_read_again(servers, pod, monkeypatch):
    monkeypatch.setattr(credentials, "_REREAD_FILES_AFTER", 0)
    async with connect() as api:
        servers.write({"account/token": "rotated"})
        await ask(api)
    assert servers.calls[0]["login"] == "rotated"


async def test_a_refused_token_is_read_again_but_never_from_another_context(servers):
    servers.write(BOTH)
    servers.refused = {"staging", "new"}
    async with connect() as api:
        switched = config("staging", {"token": "new"}) | {"current-context": "prod"}
        for changed in (switched, config("staging", {"token": "for prod"}, server="prod"), switched):
            servers.write({"a": changed})
            with pytest.raises(ApiError):
                await ask(api)
    assert servers.calls == [seen("staging"), seen("staging", login="new"), seen("staging")]


def issue(servers, name, **status):
    """Makes the plugin `cat issued` give a token and a certificate of that name."""
    certificate, key = servers.certificate(name)
    status |= {"token": name, "clientCertificateData": certificate, "clientKeyData": key}
    servers.write({"a": config("prod", plugin("cat issued")), "issued": {"apiVersion": VERSION, "status": status}})


@pytest.mark.parametrize("cause", ["expired", "refused"])
async def test_a_plugins_new_token_and_certificate_are_used(servers, cause):
    issue(servers, "first", expirationTimestamp=f"{2000 if cause == 'expired' else 2999}-01-01T00:00:00Z")
    async with connect() as api:
        await ask(api)
        issue(servers, "second")
        servers.refused = {"first"}
        await api.get("/api")  # It tries again after a 401.
    names = ["first", "second"] if cause == "expired" else ["first", "first", "second"]
    assert [(call["login"], call["certificate"]) for call in servers.calls] == [(name, name) for name in names]


async def test_a_plugin_that_fails_later_is_logged_and_ends_nothing(servers, caplog):
    issue(servers, "first", expirationTimestamp="2000-01-01T00:00:00Z")
    async with connect() as api:
        (servers.folder / "issued").unlink()
        await ask(api)
        await ask(api)
    assert len(servers.calls) == 2 and caplog.text.count("failed with exit code 1") == 1


async def test_provide_cluster_info(servers):
    servers.write(CLUSTER_INFO)
    await ask_once()
    assert_the_plugin_was_told_of_the_cluster(servers)


def jwt(expiry):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': expiry}).encode()).decode().rstrip('=')}.x"


async def test_an_expired_oidc_token_is_renewed_once_and_stored_for_kubectl(servers):
    fresh, spent = jwt(int(time.time()) + 3600), []

    async def issuer(request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"{servers.urls['issuer']}/token"})
        spent.append((await request.post())["refresh_token"])
        return web.json_response({"id_token": fresh, "refresh_token": "next"})

    async with AsyncExitStack() as stack:
        await servers.start(stack, "issuer", issuer)
        settings = {"idp-issuer-url": "$ISSUER", "client-id": "c", "id-token": jwt(1), "refresh-token": "first"}
        user = {"auth-provider": {"name": "oidc", "config": settings}}
        servers.write({"a": config("prod", user)})
        with pytest.raises(NoCluster, match="CERTIFICATE_VERIFY_FAILED"):
            await ask_once()
        settings["idp-certificate-authority-data"] = "$CA"
        servers.write({"a": config("prod", user)})
        await ask_once()
        await ask_once()
    assert (spent, servers.calls) == (["first"], [seen("prod", login=fresh)] * 2)
    stored = YAML().load(servers.folder / "a")["users"][0]["user"]["auth-provider"]["config"]
    assert stored["refresh-token"] == "next"


async def http_handshake(reader, writer):
    port = int((await reader.readuntil(b"\r\n\r\n")).split()[1].rpartition(b":")[2])
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return port


async def socks_handshake(reader, writer):
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\5\0")
    request = await reader.readexactly(10)  # For an IPv4 address.
    writer.write(b"\5\0\0\1" + bytes(6))
    return int.from_bytes(request[-2:])


@pytest.mark.parametrize(("scheme", "handshake"), [("http", http_handshake), ("socks5", socks_handshake)])
async def test_proxy_url(servers, scheme, handshake):
    tunnels = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append(await handshake(reader, writer))
        answers, onward = await asyncio.open_connection("127.0.0.1", tunnels[-1])
        await asyncio.gather(copy(reader, onward), copy(answers, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    cluster = {
        "certificate-authority": "ca.crt",
        "proxy-url": f"{scheme}://127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
    }
    servers.write({"a": config("prod", cluster=cluster)})
    await ask_once()
    proxy.close()
    with pytest.raises(TRANSPORT_ERRORS):
        await ask_once()
    assert (len(tunnels), servers.calls) == (1, [seen("prod")])


@pytest.mark.parametrize(
    ("server", "exempt", "is_proxied"),
    [
        ("10.96.0.1", "", True),
        ("10.96.0.1", "a.test, 10.0.0.0/8", False),
        ("10.96.0.1:6443", "10.96.0.1:443", True),
        ("[fd00::1]", "[fd00::1]:443", False),
        ("127.0.0.1:6443", "", False),
        ("localhost", "", False),
        ("api.a.test", "A.test", False),
        ("a.test", ".a.test", True),
        ("data.test", "a.test", True),
        ("a.test", "*", False),
    ],
)
def test_the_environments_proxy(monkeypatch, server, exempt, is_proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    monkeypatch.delenv("no_proxy", raising=False)
    assert proxy_for(Cluster(f"https://{server}")) == ("http://proxy.test:3128" if is_proxied else None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("users:\n- user: {token: secret, [", "not valid YAML, at line 2"),
        ("- secret", "malformed: Expected `object`"),
        (config("prod", {"client-key-data": "secret!"}), "malformed: Invalid base64"),
        (config("prod", {"token": "secret\nHost: x"}), "control character"),
        (config("prod", {"tokenFile": "gone"}), "gone: No such file"),
        (config("prod", {"client-certificate-data": "$CERT"}), "credentials cannot be used"),
        (config("prod", {"auth-provider": {"name": "gcp"}}), "use its credential plugin"),
        (config("prod", cluster={"proxy-url": "ftp://u:secret@127.0.0.1"}), "proxy-url is not a URL"),
        (config("prod") | {"clusters": []}, "no server for cluster 'prod'"),
        (config("prod") | {"current-context": None}, "no current context"),
    ],
)
async def test_a_bad_kubeconfig_gives_the_cause_and_no_secret(servers, content, cause):
    servers.write({"a": content})
    with pytest.raises(NoCluster, match=cause) as raised:
        await ask_once()
    assert "secret" not in str(raised.value)
