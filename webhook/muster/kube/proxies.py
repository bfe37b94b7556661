"""Connects to the API server directly, or through the proxy that kubectl would use."""

import ipaddress
import os
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, urlsplit

import aiohttp

from muster.kube.kubeconfig import Cluster


def proxy_for(cluster: Cluster) -> str | None:
    """Returns `proxy-url`, or else the environment's proxy by Go's rules.

    Python's own rules know no address ranges, and they send loopback traffic through the proxy.
    """
    if cluster.proxy_url:
        return cluster.proxy_url
    server = urlsplit(cluster.server)
    proxy = _variable(f"{server.scheme}_proxy")
    exemptions = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if not proxy or any(_exempts(each.strip(), server) for each in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, server: SplitResult) -> bool:
    """Returns whether one entry of NO_PROXY covers the server."""
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    entry = entry.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (entry in ("*", host) or host.endswith(f".{entry}"))


def session_through(proxy: str | None) -> aiohttp.ClientSession:
    """Returns a session with no limit on connections, so slow requests delay no others. Callers set their own."""
    if not proxy or not proxy.startswith(("socks5:", "socks5h:")):
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), proxy=proxy)
    import aiohttp_socks

    async def with_aiohttps_errors(request: aiohttp.ClientRequest, send: Any) -> Any:
        try:
            return await send(request)
        except (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, EOFError) as error:
            raise aiohttp.ClientConnectionError(f"the SOCKS proxy failed: {error}") from None

    connector = aiohttp_socks.ProxyConnector.from_url(f"socks5:{proxy.partition(':')[2]}", rdns=True, limit=0)
    return aiohttp.ClientSession(connector=connector, middlewares=[with_aiohttps_errors])
