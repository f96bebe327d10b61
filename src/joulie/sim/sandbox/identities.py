"""The sandbox's certificate authority and kubeconfigs. None of it is valid anywhere else."""

import base64
import json
import secrets
import ssl
from pathlib import Path

import trustme

from joulie.sim.sandbox.processes import LOOPBACK


class Identities:
    """The certificates, key and administrator's token of one sandbox, written to a directory."""

    def __init__(self, directory: Path, *addresses: str) -> None:
        """The certificate names loopback, and any other addresses that lead there."""
        self._authority = trustme.CA(organization_name="joulie-sandbox")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.ca_file = directory / "ca.crt"
        # One key pair serves every listener, admits the API server to etcd and kubelets,
        # and signs tokens.
        self.cert_file = directory / "loopback.crt"
        self.key_file = directory / "loopback.key"
        self.token_file = directory / "tokens.csv"
        self.admin_token = secrets.token_urlsafe()

        # A kubelet takes the common name for the user, and refuses a client without one.
        names = (LOOPBACK, "localhost", *addresses)
        serving = self._authority.issue_cert(*names, common_name="joulie-sandbox")
        write_private(self.ca_file, self._authority.cert_pem.bytes())
        write_private(self.cert_file, serving.cert_chain_pems[0].bytes())
        write_private(self.key_file, serving.private_key_pem.bytes())
        write_private(self.token_file, f"{self.admin_token},admin,admin,system:masters\n".encode())

    @property
    def client_tls(self) -> ssl.SSLContext:
        """A new TLS context that trusts the sandbox's servers."""
        return ssl.create_default_context(cafile=self.ca_file)

    def write_kubeconfig(self, path: Path, server: str, token: str) -> Path:
        """Write a kubeconfig that uses this server and token, and return its path."""
        name = "joulie-sandbox"
        cluster = {
            "server": server,
            "certificate-authority-data": _base64(self._authority.cert_pem),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        write_private(path, json.dumps(config, indent=2).encode())
        return path


def write_private(path: Path, content: bytes) -> None:
    """Replace a file with one that only its owner can read."""
    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    path.write_bytes(content)


def _base64(blob: trustme.Blob) -> str:
    return base64.b64encode(blob.bytes()).decode()
