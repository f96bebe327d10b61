"""Powers on every node that Joulie powered off, and removes the sleep taints.

A running controller does the same. Both go by the record on the Node, so they cannot disagree.
"""

from joulie.api.hosts import Host, has_sleep_marks, owes_power, sleep_of
from joulie.api.twin import NodeTwin
from joulie.api.units import Seconds
from joulie.control.settings import SleepSettings
from joulie.control.sleep_record import handed_back, never_booted, observed
from joulie.controller.sleep.bmcs import Bmcs
from joulie.controller.sleep.power_switch import PowerSwitch
from joulie.devices.faults import DeviceError
from joulie.devices.redfish import RedfishClient
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.service.clock import Clock

_POLL: Seconds = 1.0
_POLL_AFTER_FAULT: Seconds = 15.0


def needs_waking(node: Host, twin: NodeTwin | None) -> bool:
    """Whether the node is not awake, or still has a sleep mark to remove."""
    return has_sleep_marks(node) or sleep_of(node, twin).phase != "awake"


class Waker:
    """Brings sleeping nodes back during a release: powers them on, then removes their marks."""

    def __init__(self, client: KubeClient, redfish: RedfishClient, namespace: str) -> None:
        self.bmcs = Bmcs(client, namespace, self._secret_changed)
        self._switch = PowerSwitch(client, redfish, self.bmcs, Clock())
        self._now = client.now  # the records carry the cluster's time, not this machine's
        self.never_booted: set[str] = set()
        self._timeout = SleepSettings().timeout
        self._poll_at: dict[str, float] = {}
        self._errors: dict[str, str] = {}

    def objection(self, node: Host, twin: NodeTwin | None) -> str:
        """Say why a node is not back yet, for the report of a release that timed out."""
        if error := self._errors.get(node.metadata.name):
            return error
        if sleep_of(node, twin).power == "shutdownRequested":
            return "it is still shutting down, and can be powered on only after that"
        return "its BMC has not confirmed yet that it is on"

    async def step(self, node: Host, twin: NodeTwin | None) -> None:
        """Take the next step of waking one node. A failure is kept for `objection`, not raised."""
        name, sleep, now = node.metadata.name, sleep_of(node, twin), self._now()
        system = off = None
        if never_booted(sleep, node):
            self.never_booted.add(name)
        try:
            if owes_power(observed(sleep, node, None, now)):
                if not self.bmcs.has_answered or now < self._poll_at.get(name, 0):
                    return
                self._poll_at[name] = now + _POLL
                system = await self._switch.sleeping_system(node)
                off = self._switch.believed_off(name, sleep, system)
            seen = observed(sleep, node, off, now)
            following = handed_back(seen, node, self._timeout, now)
            await self._switch.store(node, twin, following)
            if system:
                await self._switch.power_on(node, following, system)
            self._errors.pop(name, None)
        except DeviceError as exc:
            self._poll_at[name] = self._now() + _POLL_AFTER_FAULT
            self._errors[name] = f"it cannot be powered on: {exc}"
        except KubeError as exc:
            self._errors[name] = f"its sleep marks cannot be changed: {exc}"

    def _secret_changed(self, node: str) -> None:
        self._poll_at.pop(node, None)
