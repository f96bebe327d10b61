"""Chooses the proxy through which a kubeconfig's server is reached, by kubectl's rules."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from joulie.config.settings import comma_list

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(server: str, proxy_url: str, environ: Mapping[str, str]) -> str | None:
    """The cluster's `proxy-url`, else the environment's proxy for the server, else `None`."""
    source, url = "proxy-url", URL(server)
    if not proxy_url:
        source = f"{url.scheme.upper()}_PROXY"
        proxy_url = _variable(environ, source)
        if not proxy_url or _is_exempt(url, _variable(environ, "NO_PROXY")):
            return None
        if "://" not in proxy_url:
            proxy_url = f"http://{proxy_url}"
    with suppress(ValueError):
        if (proxy := URL(proxy_url)).scheme in _SCHEMES and proxy.host:
            return proxy_url
    # Not cited: it may hold a password.
    raise ValueError(f"{source}: not the URL of an http, https or socks5 proxy")


def is_socks(proxy: str | None) -> bool:
    """Whether a proxy speaks SOCKS."""
    return proxy is not None and proxy.lower().startswith("socks")


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name) or environ.get(name.lower(), "")


def _is_exempt(server: URL, no_proxy: str) -> bool:
    """Whether the server is on loopback, or has a domain, address or network in `NO_PROXY`."""
    host = server.host or ""
    entries = ("localhost", "127.0.0.0/8", "::1/128", *comma_list(no_proxy.lower()))
    for entry in (each.removesuffix(f":{server.port}").strip("[]") for each in entries):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return True
        if entry in ("*", host) or host.endswith("." + entry.lstrip("*.")):
            return True
    return False
