"""Finds the API server and proves who we are: a kubeconfig, else the pod's service account."""

import asyncio
import base64
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from joulie.api.errors import InputError
from joulie.kube.errors import Unavailable
from joulie.kube.kubeconfig import (
    NO_OVERRIDES,
    ConfigOverrides,
    Kubeconfig,
    KubeContext,
    kubeconfig_paths,
)

Authorization: TypeAlias = Callable[[], Awaitable[str | None]]  # gives the header's current value

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_REREAD_SECONDS = 60.0
_TOKEN_RENEWAL_SECONDS = 10.0  # before an exec plugin's token expires


@dataclass(frozen=True)
class Credentials:
    """The API server's address, and all that is needed to connect and authenticate to it."""

    server: str
    tls: ssl.SSLContext
    authorization: Authorization
    tls_server_name: str | None = None
    proxy: str | None = None


async def find_credentials(environ: Mapping[str, str], kubeconfig: str = "") -> Credentials:
    """Use the first of: the given file, `KUBECONFIG`, the service account, `~/.kube/config`."""
    if not (kubeconfig or environ.get("KUBECONFIG")) and environ.get("KUBERNETES_SERVICE_HOST"):
        return from_service_account(environ, SERVICE_ACCOUNT_DIR)
    return await from_kubeconfig(kubeconfig_paths(environ, kubeconfig))


def from_service_account(environ: Mapping[str, str], directory: Path) -> Credentials:
    """Use the token and the authority that the kubelet mounts into a pod."""
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        tls = ssl.create_default_context(cafile=directory / "ca.crt")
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
    except ModuleNotFoundError:  # the node image has no support for login plugins
        raise
    except Exception as exc:  # a value may be of any type, and a login plugin may fail in any way
        raise InputError(f"{paths}: {exc}; check it with `kubectl config view`") from exc


async def _from_context(context: KubeContext) -> Credentials:
    cluster, user = context
    server = cluster["server"]
    if "exec" in user or "auth-provider" in user:
        authorization, user = await _log_in(server, user)
    else:
        authorization = _stored_authorization(user)
    tls = _tls(cluster, user) if server.lower().startswith("https") else _tls({}, {})
    return Credentials(
        server, tls, authorization, cluster.get("tls-server-name"), cluster.get("proxy-url")
    )


def _stored_authorization(user: Mapping[str, Any]) -> Authorization:
    """The header for the token, token file or password that a user's section holds."""
    header = None
    if "token" in user:
        header = f"Bearer {user['token']}"
    elif "tokenFile" in user:
        return _RotatingToken(Path(user["tokenFile"])).authorization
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
        tls = ssl.create_default_context(cadata=pem)
    else:
        tls = ssl.create_default_context(cafile=_existing(cluster.get("certificate-authority")))
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    with ExitStack() as cleanup:
        if certificate := _pem_file(user, "client-certificate", cleanup):
            tls.load_cert_chain(certificate, _pem_file(user, "client-key", cleanup))
    return tls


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


async def _log_in(server: str, user: dict[str, Any]) -> tuple[Authorization, dict[str, Any]]:
    """Run a user's exec plugin or auth provider; return its header and its client certificate."""
    # Imported late: it costs 40 MB, and only these logins need it.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    document = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server}}],
        "users": [{"name": "it", "user": user}],
    }
    config = Configuration()
    login = await load_kube_config_from_dict(document, "it", config)
    one_renewal = asyncio.Lock()

    async def authorization() -> str | None:
        async with one_renewal:
            expiry = getattr(login, "exec_plugin_expiry", None)
            if expiry and expiry.timestamp() - time.time() < _TOKEN_RENEWAL_SECONDS:
                try:
                    await login.load_from_exec_plugin()
                except Exception as exc:
                    raise Unavailable(f"cannot renew the kubeconfig's token: {exc}") from exc
        header: str | None = getattr(login, "token", None)
        return header

    return authorization, {"client-certificate": config.cert_file, "client-key": config.key_file}
