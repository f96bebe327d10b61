"""Picks a cluster and a user from kubeconfig files and connection flags, by kubectl's rules."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from joulie.api.errors import InputError, suggestion
from joulie.api.text import quoted
from joulie.config.files import read_yaml

_CHECK_IT = "check it with `kubectl config view`"
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_INSECURE = "insecure-skip-tls-verify"
_TRUST_KEYS = ("certificate-authority", "certificate-authority-data", _INSECURE)
_BEARER_KEYS = ("tokenFile", "exec", "auth-provider", "username", "password")
_IMPERSONATION_KEYS = ("as", "as-uid", "as-groups", "as-user-extra")


@dataclass(frozen=True, repr=False)
class ConfigOverrides:
    """The connection flags that override a kubeconfig, named as in kubectl."""

    context: str = ""
    cluster: str = ""
    user: str = ""
    server: str = ""
    token: str = ""
    certificate_authority: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    client_certificate: str = ""
    client_key: str = ""
    as_user: str = ""
    as_uid: str = ""
    as_group: Sequence[str] = ()


NO_OVERRIDES = ConfigOverrides()


class KubeContext(NamedTuple):
    """The cluster and the user that were chosen from a kubeconfig, with absolute paths."""

    cluster: dict[str, Any]
    user: dict[str, Any]


def kubeconfig_paths(environ: Mapping[str, str], given: str) -> str:
    """The files to read: the given ones, else those of `KUBECONFIG`, else `~/.kube/config`."""
    return given or environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")


class Kubeconfig:
    """The merged contents of kubeconfig files.

    Of several files, the first to define a name or the current context wins.
    """

    def __init__(self, paths: str) -> None:
        """`paths` is one file or several, separated as in `KUBECONFIG`."""
        self._paths = paths
        self._files = [Path(path).expanduser() for path in paths.split(os.pathsep)]
        self._files = [file for file in self._files if file.exists() and not file.is_dir()]
        self._current = ""
        self.entries: dict[str, dict[str, Any]] = {"context": {}, "cluster": {}, "user": {}}
        for file in self._files:
            try:
                self._merge(read_yaml(file) or {}, file)
            except (AttributeError, LookupError, TypeError) as exc:
                raise InputError(f"{file}: not a kubeconfig; {_CHECK_IT}") from exc

    def _merge(self, document: Any, file: Path) -> None:
        directory = file.absolute().parent
        self._current = self._current or str(document.get("current-context") or "")
        for kind, known in self.entries.items():
            for entry in document.get(f"{kind}s") or ():
                # YAML reads `as: no` as false, which must not pass for no impersonation.
                section = {
                    key: value
                    for key, value in (entry[kind] or {}).items()
                    if value or (key == "as" and value == 0)
                }
                # The text "false" would count as true, and switch the check of the server off.
                if section.get(_INSECURE, True) is not True:
                    raise InputError(f"{file}: {_INSECURE}: write true or false, without quotes")
                section |= {k: str(directory / section[k]) for k in _FILE_KEYS if k in section}
                if "/" in (command := section.get("exec", {}).get("command", "")):
                    section["exec"] = section["exec"] | {"command": str(directory / command)}
                known.setdefault(str(entry["name"]), section)

    def select(self, flags: ConfigOverrides = NO_OVERRIDES) -> KubeContext:
        """Choose the cluster and the user of the current context, or as the flags say."""
        if not self._files and not flags.server:
            raise InputError(
                f"{self._paths}: no such kubeconfig; point KUBECONFIG at your cluster's"
            )
        context = self._entry("context", flags.context or self._current)
        cluster = self._entry("cluster", flags.cluster or str(context.get("cluster", "")))
        # A context may name a user that no file defines; it is then anonymous.
        user = self._entry("user", flags.user) if flags.user else None
        if user is None:
            user = dict(self.entries["user"].get(str(context.get("user")), {}))
        if flags.server:
            cluster.pop("tls-server-name", None)
            cluster["server"] = flags.server if "://" in flags.server else f"https://{flags.server}"
            if cluster["server"].lower().startswith("http://"):
                # Stored credentials never travel in the clear.
                user = {key: user[key] for key in _IMPERSONATION_KEYS if key in user}
        if not cluster.get("server"):
            raise InputError(
                f"{self._paths}: no cluster is chosen; choose one with `kubectl config use-context`"
            )
        if flags.certificate_authority:
            cluster = _without(cluster, _TRUST_KEYS)
            cluster["certificate-authority"] = str(Path(flags.certificate_authority).absolute())
        elif flags.insecure_skip_tls_verify:
            cluster = _without(cluster, _TRUST_KEYS) | {_INSECURE: True}
        if flags.tls_server_name:
            cluster["tls-server-name"] = flags.tls_server_name
        return KubeContext(cluster, _overridden(user, flags))

    def _entry(self, kind: str, name: str) -> dict[str, Any]:
        known = self.entries[kind]
        if name and name not in known:
            remedy = suggestion(name, known) if known else _CHECK_IT
            raise InputError(f"{self._paths}: no {kind} {quoted(name)}; {remedy}")
        return dict(known[name]) if name else {}


def _overridden(user: dict[str, Any], flags: ConfigOverrides) -> dict[str, Any]:
    """A user's section, with the credentials and the impersonation that the flags give."""
    if flags.token:
        user = _without(user, _BEARER_KEYS) | {"token": flags.token}
    files = {"client-certificate": flags.client_certificate, "client-key": flags.client_key}
    for key, path in files.items():
        if path:
            user = _without(user, (f"{key}-data",)) | {key: str(Path(path).absolute())}
    other = {"as": flags.as_user, "as-uid": flags.as_uid, "as-groups": flags.as_group}
    return user | {key: value for key, value in other.items() if value}


def _without(section: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in keys}
