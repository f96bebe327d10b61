"""Runs the `exec` plugin of a kubeconfig's user: a program that logs in and prints credentials."""

import asyncio
import base64
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, Literal

import msgspec

from joulie.api.core import Model

_CLUSTER_KEYS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"


class _EnvVar(Model, frozen=True):
    """One variable that the kubeconfig adds to the plugin's environment."""

    name: str
    value: str = ""


class _ExecConfig(Model, frozen=True):
    """The `exec` section of a kubeconfig's user."""

    api_version: str
    command: str
    args: tuple[str, ...] | None = None
    env: tuple[_EnvVar, ...] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] | None = None


class ExecStatus(Model, frozen=True):
    """What a plugin has issued: a token, a client certificate, or both."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str | None = None


class _ExecCredential(Model, frozen=True):
    """The document that a plugin prints."""

    api_version: str
    status: ExecStatus


class ExecPlugin:
    """One user's plugin. Every failure is a `ValueError` that names the `exec` section."""

    def __init__(self, section: object, cluster: Mapping[str, Any]) -> None:
        try:
            self._config = msgspec.convert(section, _ExecConfig)
        except msgspec.ValidationError as exc:
            raise ValueError(f"exec: {exc}") from exc
        self._spec = (
            {"cluster": _cluster_info(cluster)} if self._config.provide_cluster_info else {}
        )

    async def run(self, *, may_prompt: bool) -> ExecStatus:
        """Log in. With `may_prompt` the plugin gets our standard error, and a terminal's input."""
        config = self._config
        has_terminal = may_prompt and sys.stdin is not None and os.isatty(0)
        if config.interactive_mode == "Always" and not has_terminal:
            raise ValueError("exec: interactiveMode is Always; start the command in a terminal")
        output = await self._output(may_prompt, has_terminal and config.interactive_mode != "Never")
        try:
            answer = msgspec.json.decode(output, type=_ExecCredential)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
            raise ValueError(f"exec: {config.command} printed no ExecCredential: {exc}") from exc
        if answer.api_version != config.api_version:
            raise ValueError(f"exec: {config.command} needs the apiVersion {answer.api_version}")
        if not (answer.status.token or answer.status.client_certificate_data):
            raise ValueError(f"exec: {config.command} issued neither a token nor a certificate")
        return answer.status

    async def _output(self, may_prompt: bool, interactive: bool) -> bytes:
        config = self._config
        spec = self._spec | {"interactive": interactive}
        info = {"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec}
        environ = os.environ | {each.name: each.value for each in config.env or ()}
        try:
            process = await asyncio.create_subprocess_exec(
                config.command,
                *config.args or (),
                env=environ | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode()},
                stdin=None if interactive else DEVNULL,
                stdout=PIPE,
                stderr=None if may_prompt else PIPE,
            )
        except OSError as exc:
            hint = f". {config.install_hint}" if config.install_hint else ""
            raise ValueError(f"exec: cannot run {config.command}: {exc.strerror}{hint}") from exc
        try:
            output, complaint = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            said = f": {complaint[-500:].decode(errors='replace').strip()}" if complaint else ""
            raise ValueError(f"exec: {config.command} exited with {process.returncode}{said}")
        return output


def _cluster_info(cluster: Mapping[str, Any]) -> dict[str, Any]:
    """What `provideClusterInfo` tells a plugin about the cluster."""
    info = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
    if path := cluster.get("certificate-authority"):
        pem = Path(path).read_bytes()
        info.setdefault("certificate-authority-data", base64.b64encode(pem).decode())
    for each in cluster.get("extensions", ()):
        if each.get("name") == _CONFIG_EXTENSION:
            info["config"] = each.get("extension")
    return info
