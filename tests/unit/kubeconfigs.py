"""Two servers that note who calls them, and kubeconfigs with what kubectl makes of each.

test_kubeconfig.py holds muster to these cases, and tests/cluster/test_kubectl.py holds the real kubectl to them.
"""

import base64
import json
import ssl
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import unquote

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.unit.test_credentials import VERSION, answer

PEM = serialization.Encoding.PEM


class Servers:
    """`staging` and `prod` serve HTTPS, and `plain` HTTP. Each answers 401 to the identities in `refused`."""

    def __init__(self, folder):
        self.folder, self.calls, self.refused, self.urls = folder, [], set(), {}
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.authority = self._issue("authority", self._key, x509.BasicConstraints(True, None))
        (folder / "ca.crt").write_text(self.authority)

    def _issue(self, name, key, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("authority", name))
        dates = datetime.now(UTC) - timedelta(hours=1), datetime.now(UTC) + timedelta(hours=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *dates)
        return builder.add_extension(extension, False).sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()

    def certificate(self, name):
        """Returns a certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("api.test")])
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return self._issue(name, key, hosts), private.decode()

    async def start(self, stack, name, handler=None):
        async def note(request):
            certificate = request.transport.get_extra_info("peercert")
            call = {"server": name, "namespace": request.path.partition("/namespaces/")[2].partition("/")[0]}
            call["login"] = request.headers.get("Authorization", "").removeprefix("Bearer ")
            call["certificate"] = certificate and certificate["subject"][0][0][1]
            for header, value in request.headers.items():
                if header.lower().startswith("impersonate-"):
                    call.setdefault(unquote(header).lower().removeprefix("impersonate-"), []).append(value)
            self.calls.append({key: value for key, value in call.items() if value})
            return web.json_response({}, status=401 if {call["login"], call["certificate"]} & self.refused else 200)

        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=self.authority)
        (self.folder / f"{name}.pem").write_text("".join(self.certificate(name)))
        tls.load_cert_chain(self.folder / f"{name}.pem")
        tls.verify_mode = ssl.CERT_OPTIONAL
        runner = web.ServerRunner(web.Server(handler or note), shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=None if name == "plain" else tls).start()
        self.urls[name] = f"{'http' if name == 'plain' else 'https'}://127.0.0.1:{runner.addresses[0][1]}"

    def write(self, files):
        """Writes each file below the folder, with $NAME replaced."""
        certificate, key = self.certificate("carol")
        words = {**self.urls, "ca": encoded(self.authority), "cert": encoded(certificate), "key": encoded(key)}
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            text = {"AUTHORITY": self.authority, "CERTIFICATE": certificate, "KEY": key}.get(text, text)
            for word, value in words.items():
                text = text.replace(f"${word.upper()}", value)
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@asynccontextmanager
async def running_servers(folder):
    servers = Servers(folder)
    async with AsyncExitStack() as stack:
        for name in ("staging", "prod", "plain"):
            await servers.start(stack, name)
        yield servers


def config(name, user=None, *, server=None, cluster=None, namespace=None):
    """A kubeconfig whose context, cluster and user have one name, which is also the user's token."""
    cluster = {"certificate-authority-data": "$CA"} if cluster is None else cluster
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": {"server": f"${(server or name).upper()}", **cluster}}],
        "users": [{"name": name, "user": {"token": name} if user is None else user}],
    }


def plugin(script, **fields):
    return {
        "exec": {"apiVersion": VERSION, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"} | fields
    }


@dataclass
class Case:
    files: dict
    call: dict | None  # What a server sees, or None if the client must refuse to call.
    flags: dict = field(default_factory=dict)
    variable: str = "a:b"  # $KUBECONFIG


def seen(server, **fields):
    call = {"server": server, "namespace": "default", "login": server} | fields
    return {key: value for key, value in call.items() if value}


BOTH = {"a": config("staging"), "b": config("prod")}
ANN = {"token": "prod", "as": "ann", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": {"a.io/b c": ["1", "2"]}}
AS_ANN = {"user": ["ann"], "uid": ["7"], "group": ["x", "y"], "extra-a.io/b c": ["1", "2"]}
CAROL = {"client-certificate-data": "$CERT", "client-key-data": "$KEY"}
CASES = {
    "the first file's context": Case(BOTH, seen("staging")),
    "the first file that has one": Case(BOTH | {"a": config("staging") | {"current-context": ""}}, seen("prod")),
    "a context from a later file": Case(BOTH | {"a": {"current-context": "prod", "users": None}}, seen("prod")),
    "missing, empty and repeated files": Case(BOTH | {"e": ""}, seen("prod"), variable=":gone:e:b::a:b"),
    "the first entry of a name, whole": Case(
        {"a": config("k", server="staging"), "b": config("k", ANN, server="prod", namespace="later")},
        seen("staging", login="k"),
    ),
    "--context": Case(BOTH, seen("prod"), {"context": "prod"}),
    "--kubeconfig is not merged": Case(BOTH, None, {"kubeconfig": "b", "context": "staging"}),
    "--kubeconfig is one file": Case(BOTH, None, {"kubeconfig": "a:b"}),
    "the home directory": Case({".kube/config": config("prod")}, seen("prod"), variable=""),
    "an unknown context": Case(BOTH | {"a": {"current-context": "gone"}}, None),
    "a broken file": Case(BOTH | {"a": "users: ["}, None),
    "a name twice in a file": Case({"a": config("prod") | {"users": config("prod")["users"] * 2}}, None),
    "the context's namespace": Case({"a": config("prod", namespace="ml")}, seen("prod", namespace="ml")),
    "paths start at the file that has them": Case(
        {
            "c/a": config("prod", cluster={"certificate-authority": "own.crt"}) | {"users": []},
            "u/b": config("prod", {"tokenFile": "t", "client-certificate": "../k/c", "client-key": "k"}),
            "c/own.crt": "AUTHORITY",
            "u/t": "right\n",
            "c/t": "wrong",
            "k/c": "CERTIFICATE",
            "u/k": "KEY",
        },
        seen("prod", login="right", certificate="carol"),
        variable="c/a:u/b",
    ),
    "tokenFile before token": Case(
        {"a": config("prod", {"token": "old", "tokenFile": "t"}), "t": "new"}, seen("prod", login="new")
    ),
    "token without its tokenFile": Case({"a": config("prod", {"token": "prod", "tokenFile": "t"})}, seen("prod")),
    "a password": Case({"a": config("prod", {"username": "u", "password": "p"})}, seen("prod", login="Basic dTpw")),
    "a token and a password": Case({"a": config("prod", {"token": "t", "username": "u", "password": "p"})}, None),
    "impersonation": Case({"a": config("prod", ANN)}, seen("prod", **AS_ANN)),
    "--as keeps the file's groups": Case(
        {"a": config("prod", ANN)}, seen("prod", **AS_ANN | {"user": ["bob"]}), {"as_user": "bob"}
    ),
    "--as-group replaces them": Case(
        {"a": config("prod", ANN)},
        seen("prod", **AS_ANN | {"group": ["z", "w"], "uid": ["8"]}),
        {"as_groups": ("z", "w"), "as_uid": "8"},
    ),
    "a group without a user": Case(BOTH, None, {"as_groups": ("z",)}),
    "no secret over HTTP": Case({"a": config("plain", ANN)}, seen("plain", login="", **AS_ANN)),
    "a plugin": Case({"a": config("prod", plugin(answer(token="p")))}, seen("prod", login="p")),
    "a token before a plugin": Case({"a": config("prod", plugin(answer(token="p")) | {"token": "prod"})}, seen("prod")),
    "a certificate before a plugin": Case(
        {"a": config("prod", plugin(answer(token="p")) | CAROL)}, seen("prod", login="", certificate="carol")
    ),
    "an unknown authority": Case({"a": config("prod", cluster={})}, None),
    "no check": Case({"a": config("prod", cluster={"insecure-skip-tls-verify": True})}, seen("prod")),
    "no check, and an authority": Case(
        {"a": config("prod", cluster={"insecure-skip-tls-verify": True, "certificate-authority": "ca.crt"})}, None
    ),
    "tls-server-name": Case(
        {"a": config("prod", cluster={"tls-server-name": "api.test", "certificate-authority": "ca.crt"})}, seen("prod")
    ),
    "a wrong tls-server-name": Case(
        {"a": config("prod", cluster={"tls-server-name": "other.test", "certificate-authority": "ca.crt"})}, None
    ),
}

CLUSTER_INFO = {
    "a": config(
        "prod",
        plugin(f"printenv KUBERNETES_EXEC_INFO > told; {answer(token='p')}", provideClusterInfo=True),
        cluster={
            "certificate-authority": "ca.crt",
            "tls-server-name": "api.test",
            "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}],
        },
    )
}


def assert_the_plugin_was_told_of_the_cluster(servers):
    cluster = {"server": servers.urls["prod"], "tls-server-name": "api.test", "config": {"audience": "x"}}
    cluster["certificate-authority-data"] = encoded(servers.authority)
    spec = {"interactive": False, "cluster": cluster}
    told = json.loads((servers.folder / "told").read_text())
    assert told == {"apiVersion": VERSION, "kind": "ExecCredential", "spec": spec}
