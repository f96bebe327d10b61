"""Finds the API server and proves who we are: a kubeconfig, else the pod's service account."""

import asyncio
import base64
import math
import os
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import msgspec

from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.times import parse_time
from joulie.kube.errors import Unavailable
from joulie.kube.exec_plugin import ExecPlugin
from joulie.kube.kubeconfig import (
    NO_OVERRIDES,
    ConfigOverrides,
    Kubeconfig,
    KubeContext,
    kubeconfig_paths,
)
from joulie.kube.proxies import is_socks, proxy_for
from joulie.service.trust import client_context

Authorization: TypeAlias = Callable[[], Awaitable[str | None]]  # gives the header's current value

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_REREAD_SECONDS = 60.0
_TOKEN_RENEWAL_SECONDS = 10.0  # before an exec plugin's token expires
_LONGEST_RENEWAL_SECONDS = 60.0
_AUTH_PROVIDERS = ("oidc", "gcp")
_STORED_KEYS = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}


@dataclass(frozen=True)
class Credentials:
    """The API server's address, and all that is needed to connect and authenticate to it."""

    server: str
    tls: ssl.SSLContext
    authorization: Authorization
    tls_server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()  # headers, of which some may repeat
    rejected: Callable[[], None] = lambda: None  # to be called when the server answers 401


async def find_credentials(environ: Mapping[str, str], kubeconfig: str = "") -> Credentials:
    """Use the first of: the given file, `KUBECONFIG`, the service account, `~/.kube/config`."""
    if not (kubeconfig or environ.get("KUBECONFIG")) and environ.get("KUBERNETES_SERVICE_HOST"):
        return from_service_account(environ, SERVICE_ACCOUNT_DIR)
    return await from_kubeconfig(kubeconfig_paths(environ, kubeconfig))


def from_service_account(environ: Mapping[str, str], directory: Path) -> Credentials:
    """Use the token and the authority that the kubelet mounts into a pod."""
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        tls = client_context(cafile=directory / "ca.crt")
        token = _RotatingToken(directory / "token")
    except OSError as exc:
        raise InputError(
            f"{directory}: no service account token ({exc.strerror}); "
            "set automountServiceAccountToken, or KUBECONFIG"
        ) from exc
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(server, tls, token.authorization)


class _RotatingToken:
    """A bearer token in a file, read again each minute because the kubelet rotates it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read()

    def _read(self) -> None:
        self._token = self._path.read_text().strip()
        self._read_at = time.monotonic()

    async def authorization(self) -> str:
        """The value of the `Authorization` header."""
        if time.monotonic() - self._read_at > _TOKEN_REREAD_SECONDS:
            try:
                self._read()
            except OSError as exc:
                raise Unavailable(f"{self._path}: {exc.strerror}") from exc
        return f"Bearer {self._token}"


async def from_kubeconfig(paths: str, flags: ConfigOverrides = NO_OVERRIDES) -> Credentials:
    """Use a kubeconfig. `paths` is one file or several, separated as in `KUBECONFIG`."""
    context = Kubeconfig(paths).select(flags)
    try:
        return await _from_context(context)
    except ModuleNotFoundError:  # the node image has no support for auth providers
        raise
    except Exception as exc:  # a value may be of any type, and a login plugin may fail in any way
        raise InputError(f"{paths}: {exc}; check it with `kubectl config view`") from exc


async def _from_context(context: KubeContext) -> Credentials:
    cluster, user = context
    server, server_name = cluster["server"], cluster.get("tls-server-name")
    proxy = proxy_for(server, cluster.get("proxy-url", ""), os.environ)
    if server_name and is_socks(proxy):
        raise ValueError("tls-server-name does not work through a SOCKS proxy; put it in `server`")
    impersonation = _impersonation(user)
    tls = _tls(cluster, user) if server.lower().startswith("https") else _tls({}, {})
    if "auth-provider" in user:
        user = {"token": await _provider_token(server, user["auth-provider"])}
    # As in kubectl, stored credentials come before a plugin's.
    if "exec" not in user or user.keys() & _STORED_KEYS:
        authorization = _stored_authorization(user)
        return Credentials(server, tls, authorization, server_name, proxy, impersonation)
    login = _ExecLogin(ExecPlugin(user["exec"], cluster), tls)
    await login.log_in(may_prompt=True)
    return Credentials(
        server, tls, login.authorization, server_name, proxy, impersonation, login.expire
    )


class _Impersonation(msgspec.Struct):
    """The keys of a kubeconfig's user that say whom to act as."""

    user: str = msgspec.field(default="", name="as")
    uid: str = msgspec.field(default="", name="as-uid")
    groups: tuple[str, ...] = msgspec.field(default=(), name="as-groups")
    extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict, name="as-user-extra")


def _impersonation(user: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """The headers that make the server treat each request as another user's."""
    other = msgspec.convert(user, _Impersonation)
    if not other.user:
        if other.uid or other.groups or other.extra:
            raise ValueError("as-uid, as-groups and as-user-extra need a user; set `as` or --as")
        return ()
    headers = [("User", other.user), *[("Uid", other.uid)] * bool(other.uid)]
    headers += [("Group", group) for group in other.groups]
    for key, values in other.extra.items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    for _, value in headers:
        # HTTP drops outer spaces, and a server ignores an empty user.
        if not (value.isprintable() and value.strip()):
            raise ValueError(f"as: {quoted(value)} is blank or has a control character")
    return tuple((f"Impersonate-{name}", value) for name, value in headers)


def _stored_authorization(user: Mapping[str, Any]) -> Authorization:
    """The header for the token, token file or password that a user's section holds."""
    header = None
    if "tokenFile" in user and ("token" not in user or Path(user["tokenFile"]).is_file()):
        return _RotatingToken(Path(user["tokenFile"])).authorization
    if "token" in user:
        header = f"Bearer {user['token']}"
    elif "username" in user and "password" in user:
        account = f"{user['username']}:{user['password']}"
        header = f"Basic {base64.b64encode(account.encode()).decode()}"

    async def authorization() -> str | None:
        return header

    return authorization


def _tls(cluster: Mapping[str, Any], user: Mapping[str, Any]) -> ssl.SSLContext:
    """A context that trusts the cluster's authority and presents the user's certificate."""
    if authority := cluster.get("certificate-authority-data"):
        pem = base64.b64decode(authority).decode("ascii", "ignore")  # comments may be any text
        tls = client_context(cadata=pem)
    else:
        tls = client_context(cafile=_existing(cluster.get("certificate-authority")))
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    _present_certificate(tls, user)
    return tls


def _present_certificate(tls: ssl.SSLContext, user: Mapping[str, Any]) -> None:
    with ExitStack() as cleanup:
        if certificate := _pem_file(user, "client-certificate", cleanup):
            tls.load_cert_chain(certificate, _pem_file(user, "client-key", cleanup))


def _pem_file(user: Mapping[str, Any], key: str, cleanup: ExitStack) -> str | None:
    """The file that a key names, or a temporary one for its `-data`: `ssl` takes only files."""
    if data := user.get(f"{key}-data"):
        file = cleanup.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        file.write(base64.b64decode(data))
        file.flush()
        return file.name
    return _existing(user.get(key))


def _existing(path: str | None) -> str | None:
    """Check that a named file is there, since the errors of `ssl` do not say which is missing."""
    if path and not Path(path).is_file():
        raise ValueError(f"{path} does not exist")
    return path


class _ExecLogin:
    """An exec plugin's credentials, which are issued again once they expire or are rejected."""

    def __init__(self, plugin: ExecPlugin, tls: ssl.SSLContext) -> None:
        self._plugin = plugin
        self._tls = tls
        self._token = ""
        self._expires_at = -math.inf
        self._one_renewal = asyncio.Lock()

    async def log_in(self, *, may_prompt: bool) -> None:
        """Run the plugin. New connections present the certificate that it issues."""
        issued = await self._plugin.run(may_prompt=may_prompt)
        if issued.client_certificate_data:
            pem = f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
            _present_certificate(self._tls, {"client-certificate-data": base64.b64encode(pem)})
        expires_at = parse_time(issued.expiration_timestamp)
        self._token, self._expires_at = issued.token, math.inf if expires_at is None else expires_at

    def expire(self) -> None:
        """Have the next request log in again, whatever this machine's clock says."""
        self._expires_at = -math.inf

    async def authorization(self) -> str | None:
        """The value of the `Authorization` header."""
        async with self._one_renewal:
            if self._expires_at - time.time() < _TOKEN_RENEWAL_SECONDS:
                try:
                    async with asyncio.timeout(_LONGEST_RENEWAL_SECONDS):
                        await self.log_in(may_prompt=False)  # a live view may hold the terminal
                except (ValueError, OSError) as exc:
                    cause = str(exc) or "its exec plugin did not answer"
                    raise Unavailable(f"cannot renew the kubeconfig's login: {cause}") from exc
        return f"Bearer {self._token}" if self._token else None


async def _provider_token(server: str, provider: Mapping[str, Any]) -> str:
    """Get the token of a user's auth provider."""
    if (name := str(provider.get("name"))) not in _AUTH_PROVIDERS:
        raise ValueError(f"auth-provider: {quoted(name)} is not supported; use its exec plugin")
    # Imported late: it costs 40 MB, and only these logins need it.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    document = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    login = await load_kube_config_from_dict(document, "it", Configuration())
    return str(login.token).removeprefix("Bearer ")
