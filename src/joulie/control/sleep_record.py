"""How a node's sleep record follows its machine, and when that machine is to be powered on.

`off` is what the BMC says: true for `Off`, false for `On`, and `None` for any other answer, or if
it was not asked. The design note is in `control.sleep`.
"""

from msgspec.structs import replace

from joulie.api.hosts import Host, is_up, owes_power
from joulie.api.times import format_time, parse_time
from joulie.api.twin import SleepPhase, SleepStatus
from joulie.api.units import Seconds


def entered_at(sleep: SleepStatus) -> float:
    """When the node entered its phase."""
    return parse_time(sleep.since) or 0.0


def entering(phase: SleepPhase, sleep: SleepStatus, now: float) -> SleepStatus:
    """The record of a node that enters this phase now."""
    moved = replace(sleep, phase=phase, since=format_time(now))
    return replace(moved, power=None, boot_id="") if phase in ("awake", "closing") else moved


def observed(sleep: SleepStatus, node: Host, off: bool | None, now: float) -> SleepStatus:
    """The record once the Node and the BMC have been heard.

    Only `On` or a new boot proves that the machine was started. After that, whoever started it, we
    never power it on a second time: if it goes off again, someone meant it to.
    """
    if not owes_power(sleep):
        return sleep
    if node.boot_id != sleep.boot_id or (sleep.power == "off" and off is False):
        started = replace(sleep, power="restored")
        return started if sleep.phase in ("waking", "failed") else entering("waking", started, now)
    if off and sleep.power == "shutdownRequested":
        stopped = replace(sleep, power="off")
        return entering("asleep", stopped, now) if sleep.phase == "stopping" else stopped
    return sleep


def handed_back(sleep: SleepStatus, node: Host, timeout: Seconds, now: float) -> SleepStatus:
    """The next record of a node that is to be awake for good.

    The marks go once the power is on, since Kubernetes itself waits for the boot.
    """
    if sleep.phase == "awake":
        return sleep
    if not owes_power(sleep) or is_up(sleep, node):
        return entering("awake", sleep, now)
    if sleep.phase == "asleep":
        return entering("waking", sleep, now)
    overdue = now >= entered_at(sleep) + timeout
    return entering("failed", sleep, now) if overdue and sleep.phase != "failed" else sleep


def calls_for_power_on(sleep: SleepStatus) -> bool:
    """Whether the record asks for the machine to be on, while it is still off by our doing."""
    return sleep.phase in ("waking", "failed") and sleep.power == "off"


def needs_power_on(sleep: SleepStatus, node: Host, off: bool | None) -> bool:
    """Whether to send `On` now. It does no harm to a running machine, so doubt is no obstacle."""
    if calls_for_power_on(sleep):
        return off is not False
    # A node that has gone silent may be off, though its BMC has never said so.
    unseen = sleep.phase == "failed" and sleep.power == "shutdownRequested"
    return unseen and off is None and not node.ready


def never_booted(sleep: SleepStatus, node: Host) -> bool:
    """Whether the machine counts as started, so is not ours to power on, yet has not booted."""
    return sleep.phase == "failed" and sleep.power == "restored" and node.boot_id == sleep.boot_id
