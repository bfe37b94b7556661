"""Chooses the cluster, the user and the namespace by kubectl's rules.

kubernetes_asyncio's loader would not do: it takes the last file's context, and drops `as`.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field, structs
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NoCluster(Exception):
    """There is no cluster to talk to, or there are no credentials for it."""


@dataclass(frozen=True)
class Target:
    """What a command's options ask for. An empty field leaves the choice to the kubeconfig."""

    kubeconfig: str | None = None
    context: str | None = None
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()
    as_uid: str | None = None

    def flags(self) -> list[str]:
        given = [("kubeconfig", self.kubeconfig), ("context", self.context), ("as", self.as_user)]
        given += [("as-uid", self.as_uid), *(("as-group", group) for group in self.as_groups)]
        return [f"--{name}={value}" for name, value in given if value]


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(Struct):
    name: str
    value: str = ""


class Plugin(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    interactive_mode: str = "IfAvailable"
    install_hint: str = ""
    provide_cluster_info: bool = False


class AuthProvider(Struct):
    name: str
    config: dict[str, Any] = {}


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    plugin: Plugin | None = field(default=None, name="exec")
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Selection:
    """A cluster and a user, with every path made absolute."""

    target: Target  # It names the context, so a later `kubectl config use-context` does not change what it selects.
    cluster: Cluster
    user: User
    namespace: str
    user_name: str = ""
    user_file: str = ""  # The kubeconfig that has the user.

    def __str__(self) -> str:
        source = f"context {self.target.context}" if self.target.context else "this pod's service account"
        acting_as = f", as {self.user.as_user}" if self.user.as_user else ""
        return f"{self.cluster.server} ({source}{acting_as})"


class _Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _ClusterEntry(Struct):
    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)


class _UserEntry(Struct):
    name: str = ""
    user: User = field(default_factory=User)


class _ContextEntry(Struct):
    name: str = ""
    context: _Context = field(default_factory=_Context)


class _File(Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_ClusterEntry] = []
    users: list[_UserEntry] = []
    contexts: list[_ContextEntry] = []


def select(target: Target) -> Selection:
    """Uses the target's file, else those of $KUBECONFIG, else ~/.kube/config.

    The first file to set the current context, or to define a name, wins. If the files select no cluster, a pod uses its
    service account.
    """
    files = _read_files(target.kubeconfig)
    name = target.context or next((file.current_context for file in files.values() if file.current_context), "")
    if name:
        selection = _from_context(replace(target, context=name), files)
    elif _is_in_pod():
        selection = _from_service_account(target)
    else:
        raise NoCluster("the kubeconfig has no current context" if files else "there is no kubeconfig")
    user = structs.replace(
        selection.user,
        as_user=target.as_user or selection.user.as_user,
        as_uid=target.as_uid or selection.user.as_uid,
        as_groups=list(target.as_groups) or selection.user.as_groups,
    )
    _check(selection.cluster, user)
    return replace(selection, user=user)


def _read_files(explicit: str | None) -> dict[str, _File]:
    """Returns the files by absolute path, in order of precedence. Only one that --kubeconfig names has to exist."""
    if explicit:
        paths = [explicit]
    else:
        listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
        paths = [each for each in listed.split(os.pathsep) if each]
    files = {}
    for path in dict.fromkeys(map(os.path.abspath, paths)):
        try:
            files[path] = _parse(Path(path).read_bytes())
        except OSError as error:
            if explicit or not isinstance(error, FileNotFoundError):
                raise NoCluster(f"cannot read the kubeconfig {path}: {error.strerror}") from None
        except YAMLError as error:  # Its text quotes the file, which holds secrets.
            mark = getattr(error, "problem_mark", None)
            where = f", at line {mark.line + 1}" if mark else ""
            raise NoCluster(f"the kubeconfig {path} is not valid YAML{where}") from None
        except (ValueError, RecursionError) as error:
            raise NoCluster(f"the kubeconfig {path} is malformed: {error}") from None
    return files


def _parse(content: bytes) -> _File:
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # As in kubectl, `yes` is true.
    document = next(iter(yaml.load_all(content)), None) or {}
    file = msgspec.convert(_without_nulls(document), _File)
    for entries in (file.clusters, file.users, file.contexts):
        names = [entry.name for entry in entries]
        if len(set(names)) < len(names):
            raise ValueError(f"it defines {max(names, key=names.count)!r} twice")
    return file


def _without_nulls(value: Any) -> Any:
    """kubectl writes null for what is not set. An extension belongs to its plugin, and stays as it is."""
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    if isinstance(value, dict):
        given = {key: each for key, each in value.items() if each is not None}
        return {key: each if key == "extension" else _without_nulls(each) for key, each in given.items()}
    return value


def _from_context(target: Target, files: dict[str, _File]) -> Selection:
    last_to_first = list(reversed(files.items()))  # So that the first file to define a name wins.
    contexts = {each.name: each.context for _, file in last_to_first for each in file.contexts}
    clusters = {each.name: (path, each.cluster) for path, file in last_to_first for each in file.clusters}
    users = {each.name: (path, each.user) for path, file in last_to_first for each in file.users}
    if not (context := contexts.get(target.context or "")):
        raise NoCluster(f"the kubeconfig has no context {target.context!r}")

    cluster_file, cluster = clusters.get(context.cluster, ("", Cluster()))
    if not cluster.server:
        raise NoCluster(f"the kubeconfig has no server for cluster {context.cluster!r} of context {target.context!r}")
    cluster.certificate_authority = _beside(cluster_file, cluster.certificate_authority)
    cluster.server = (cluster.server if "://" in cluster.server else f"http://{cluster.server}").rstrip("/")

    user_file, user = users.get(context.user, ("", User()))
    user.token_file = _beside(user_file, user.token_file)
    user.client_certificate = _beside(user_file, user.client_certificate)
    user.client_key = _beside(user_file, user.client_key)
    if user.plugin and os.sep in user.plugin.command:  # A bare name is looked up on the PATH.
        user.plugin.command = _beside(user_file, user.plugin.command)
    return Selection(target, cluster, user, context.namespace or _default_namespace(), context.user, user_file)


def _beside(kubeconfig: str, path: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(kubeconfig), path)) if path else ""


def _is_in_pod() -> bool:
    has_address = os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")
    return bool(has_address) and os.path.isfile(SERVICE_ACCOUNT / "token")


def _from_service_account(target: Target) -> Selection:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    return Selection(target, cluster, User(token_file=str(SERVICE_ACCOUNT / "token")), _default_namespace())


def _default_namespace() -> str:
    """Returns "default", or in a pod the pod's own namespace, even when a kubeconfig is in use."""
    if not _is_in_pod():
        return "default"
    file = SERVICE_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.is_file() else "") or "default"


def _check(cluster: Cluster, user: User) -> None:
    """Refuses what kubectl refuses, because a guess could mean another identity or an unchecked server."""
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise NoCluster("to impersonate a group, a UID or extra fields, also name a user with --as")
    has_authority = cluster.certificate_authority or cluster.certificate_authority_data
    exclusive = {
        "certificate-authority and its -data": (cluster.certificate_authority, cluster.certificate_authority_data),
        "a certificate authority and insecure-skip-tls-verify": (has_authority, cluster.insecure_skip_tls_verify),
        "client-certificate and its -data": (user.client_certificate, user.client_certificate_data),
        "client-key and its -data": (user.client_key, user.client_key_data),
        "a token and a username": (user.token or user.token_file, user.username or user.password),
        "exec and auth-provider": (user.plugin, user.auth_provider),
    }
    for what, both in exclusive.items():
        if all(both):
            raise NoCluster(f"the kubeconfig has both {what}; keep one")
    _check_url("server", cluster.server, ("https", "http"))
    if cluster.proxy_url:
        _check_url("proxy-url", cluster.proxy_url, ("https", "http", "socks5"))


def _check_url(key: str, url: str, schemes: tuple[str, ...]) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise NoCluster(f"the kubeconfig's {key} is not a URL that starts with {' or '.join(schemes)}")
