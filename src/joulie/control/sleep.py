"""How a node's sleep record follows the machine, and how it ends where no policy wants sleep."""

from msgspec.structs import replace

from joulie.api.hosts import Host, owes_power
from joulie.api.times import format_time, parse_time
from joulie.api.twin import SleepPhase, SleepStatus
from joulie.api.units import Seconds


def entering(phase: SleepPhase, sleep: SleepStatus, now: float) -> SleepStatus:
    moved = replace(sleep, phase=phase, since=format_time(now))
    return replace(moved, power=None, boot_id="") if phase in ("awake", "closing") else moved


def observed(sleep: SleepStatus, node: Host, off: bool | None, now: float) -> SleepStatus:
    """`off` is the BMC's word, if there is one.

    Once the machine has been seen on again, whoever started it, we never power it on a second
    time: if it goes off after that, someone meant it to.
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


def is_up(sleep: SleepStatus, node: Host) -> bool:
    """Ready outlives a shutdown, so it counts only from another boot or once none has come."""
    ignored_shutdown = sleep.phase == "failed" and sleep.power == "shutdownRequested"
    return node.ready and (sleep.power is None or node.boot_id != sleep.boot_id or ignored_shutdown)


def is_down(sleep: SleepStatus, node: Host) -> bool:
    return sleep.power == "off" and node.boot_id == sleep.boot_id


def handed_back(sleep: SleepStatus, node: Host, timeout: Seconds, now: float) -> SleepStatus:
    """The next step. The marks go once the power is on: Kubernetes itself waits for the boot."""
    if sleep.phase == "awake":
        return sleep
    if not owes_power(sleep) or is_up(sleep, node):
        return entering("awake", sleep, now)
    if sleep.phase == "asleep":
        return entering("waking", sleep, now)
    overdue = now >= (parse_time(sleep.since) or 0.0) + timeout
    return entering("failed", sleep, now) if overdue and sleep.phase != "failed" else sleep
