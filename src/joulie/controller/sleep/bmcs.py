"""The BMCs, from labelled Secrets. Nothing that a node can write has a say in them."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from joulie.api import labels
from joulie.api.core import Object
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import WrongSystem
from joulie.devices.redfish_http import Bmc
from joulie.kube.client import KubeClient, Scope
from joulie.kube.informer import Informer
from joulie.kube.resources import Resource

log = logging.getLogger(__name__)


class _Secret(Object, frozen=True):
    """A Secret with its data decoded."""

    data: dict[str, bytes] | None = None


class _Entry(NamedTuple):
    """What one Secret says."""

    node: str
    bmc: Bmc | str  # or what is wrong with the Secret


class NoSecret(Blocked):
    """No single usable Secret names the node."""


class Bmcs:
    """Each node's BMC, and how the last call to it went. `on_change` is told the node."""

    def __init__(
        self, client: KubeClient, namespace: str, on_change: Callable[[str], None]
    ) -> None:
        secrets = Resource("v1", "Secret", "secrets", _Secret)
        self.informer: Informer[_Secret, _Entry] = Informer(
            client, secrets, _entry, Scope(namespace, f"{labels.BMC}=true"), self._changed
        )
        self._namespace = namespace
        self._on_change = on_change
        self._by_node: dict[str, dict[str, Bmc | str]] = {}
        self._faults: dict[str, DeviceError] = {}

    @property
    def has_answered(self) -> bool:
        """Whether the API server has listed the Secrets, or failed to."""
        return self.informer.synced.is_set() or self.informer.failure is not None

    def of(self, node: str) -> Bmc | DeviceError:
        """The node's BMC, or why there is none. Through an outage the last word stands."""
        if not self.informer.synced.is_set():
            return DeviceError(f"the Secrets are not read: {self.informer.failure or 'not yet'}")
        found = self._by_node.get(node)
        if not found:
            where = f"in {self._namespace} with the label {labels.BMC}=true"
            return NoSecret(f"no Secret {where} has this node's name under the key node")
        if len(found) > 1:
            return NoSecret(f"the Secrets {', '.join(sorted(found))} all name it", "keep one")
        ((key, bmc),) = found.items()
        return NoSecret(f"Secret {key}: {bmc}") if isinstance(bmc, str) else bmc

    def secret_of(self, node: str) -> str:
        """The name of the one Secret that names the node, or else an empty string."""
        keys = list(self._by_node.get(node, ()))
        return keys[0].rpartition("/")[2] if len(keys) == 1 else ""

    def fault_of(self, node: str) -> DeviceError | None:
        """Why the node's BMC cannot be used: its Secret, or else the last call."""
        bmc = self.of(node)
        return bmc if isinstance(bmc, DeviceError) else self._faults.get(node)

    def note(self, node: str, fault: DeviceError | None) -> bool:
        """Keep the outcome of a call to the node's BMC, and say whether it is news."""
        before = self._faults.pop(node, None)
        if fault:
            self._faults[node] = fault
        if str(before) == str(fault):
            return False
        if fault:
            log.warning("its BMC cannot be used: %s", fault, extra={"node": node})
        self._on_change(node)
        return True

    def _changed(self, key: str, old: _Entry | None, new: _Entry | None) -> None:
        if old:
            del self._by_node[old.node][key]
            if not self._by_node[old.node]:
                del self._by_node[old.node]
        if new:
            self._by_node.setdefault(new.node, {})[key] = new.bmc
        for node in {entry.node for entry in (old, new) if entry}:
            self._on_change(node)


def fault_reason(fault: DeviceError) -> str:
    """The reason of the condition `SleepAllowed` for a BMC with this fault."""
    reasons: dict[type, str] = {NoSecret: "NoBMCSecret", WrongSystem: "UUIDMismatch"}
    return reasons.get(type(fault), "BMCFailed")


def _entry(secret: _Secret) -> _Entry:
    data = secret.data or {}
    keys = {key: value.decode("utf-8-sig", errors="replace") for key, value in data.items()}
    if not (node := keys.get("node", "").strip()):
        raise ValueError("it lacks the key node, with the name of the Node")
    try:
        return _Entry(node, Bmc.of(keys))
    except ValueError as exc:
        return _Entry(node, str(exc))
