"""What lets a sandbox's nodes sleep: the simulator's Redfish service, and a Secret for each."""

import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from joulie.api import labels
from joulie.kube.errors import Conflict
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.sandbox.identities import write_private
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.world.manifests import REDFISH_SYSTEMS

_USERNAME = "joulie"


def opted_in(node: Mapping[str, Any]) -> dict[str, Any]:
    """Unless the fleet's own labels say otherwise."""
    metadata = node["metadata"]
    return {
        **node,
        "metadata": metadata | {"labels": {labels.SLEEP: "true"} | metadata["labels"]},
    }


def add_bmcs(plane: ControlPlane, nodes: Iterable[str], namespace: str) -> dict[str, str]:
    """Gives the simulator's variables."""
    keys, address, password = plane.identities, f"{LOOPBACK}:{free_port()}", secrets.token_urlsafe()
    password_file = plane.state / "redfish-password"
    write_private(password_file, password.encode())
    with suppress(Conflict):
        plane.admin.post("/api/v1/namespaces", {"metadata": {"name": namespace}})
    account = {"username": _USERNAME, "password": password, "ca.crt": keys.ca_file.read_text()}
    for node in nodes:
        system = f"https://{address}{REDFISH_SYSTEMS}/{node}"
        secret = {
            "metadata": {"name": node, "labels": {labels.BMC: "true"}},
            "stringData": {"node": node, "address": system} | account,
        }
        plane.admin.post(f"/api/v1/namespaces/{namespace}/secrets", secret)
    return {
        "SIM_REDFISH_ADDR": address,
        "SIM_REDFISH_TLS_CERT_FILE": str(keys.cert_file),
        "SIM_REDFISH_TLS_KEY_FILE": str(keys.key_file),
        "SIM_REDFISH_USERNAME": _USERNAME,
        "SIM_REDFISH_PASSWORD_FILE": str(password_file),
    }
