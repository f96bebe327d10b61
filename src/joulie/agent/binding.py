"""Finds the caps that read back as written but do not hold the draw, and remembers them."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from joulie.agent.metrics import NodeMetrics
from joulie.api.hardware import IgnoredCap
from joulie.api.times import format_time, parse_time
from joulie.api.units import Joules, Seconds, Watts
from joulie.devices.faults import Blocked, combined
from joulie.nodecontrol.binding import DrawWindow, exceeds
from joulie.nodecontrol.limit_updates import same_boot

# A draw that falls proves nothing, since the work may have ended. So it takes a whole day.
_REMEMBERED_FOR: Seconds = 24 * 3600.0
_RENEWED_EVERY: Seconds = 3600.0  # each renewal costs a write of NodeHardware


class EnergyReadings(NamedTuple):
    """The energy counter of each device that gave a reading, at one time on a steady clock."""

    joules: Mapping[str, Joules] = {}
    taken_at: Seconds = 0.0


class BindingMonitor:
    """Compares the draw of a node's CPU packages, or of its GPUs, with their caps."""

    def __init__(
        self, component: str, metrics: NodeMetrics, clock: Callable[[], float] = time.time
    ) -> None:
        self._component = component
        self._metrics = metrics
        self._clock = clock
        self._windows: dict[str, DrawWindow] = {}
        self._ignored: dict[str, IgnoredCap] = {}

    @property
    def ignored(self) -> tuple[IgnoredCap, ...]:
        """The devices whose caps are not to be relied on."""
        return tuple(self._ignored[device] for device in sorted(self._ignored))

    def recover(self, stored: Iterable[IgnoredCap]) -> None:
        """Take over what an earlier agent had found."""
        self._ignored = {each.device: each for each in stored} | self._ignored

    def observe(self, caps: Mapping[str, Watts], energy: EnergyReadings, boot_id: str) -> None:
        """Take in the cap of each device that has one, and the energy that it has used."""
        now, taken_at, windows = self._clock(), energy.taken_at, {}
        for device in caps.keys() & energy.joules.keys():
            joules, cap = energy.joules[device], caps[device]
            window = self._windows.get(device) or DrawWindow(taken_at, joules, cap)
            windows[device], failure = window.after(joules, cap, taken_at)
            if failure and self._is_due(device, failure[0], now):
                draw, cap = (round(watts, 1) for watts in failure)
                self._ignored[device] = IgnoredCap(device, cap, draw, format_time(now), boot_id)
        self._windows = windows
        self._ignored = {
            device: each
            for device, each in self._ignored.items()
            if _age(each, now) < _REMEMBERED_FOR and same_boot(each.node_boot_id, boot_id)
        }
        metrics = self._metrics
        metrics.set(metrics.all.ignored_caps, len(self._ignored), self._component)

    def check(self, caps: Mapping[str, Watts]) -> None:
        """Raise `Blocked` if any of these caps is below what its device was seen to draw."""
        faults = [
            Blocked(
                f"the cap of {each.device} reads back but does not bind: it drew "
                f"{each.draw_watts:.0f} W under {each.cap_watts:.0f} W at {each.seen_at}",
                "look for a firmware setting that overrides it, or a cap below the least that the "
                "device can draw; `joulie selftest` tries it",
            )
            for each in self.ignored
            if each.device in caps and exceeds(each.draw_watts, caps[each.device])
        ]
        if faults:
            raise combined(faults)

    def with_note(self, message: str) -> str:
        """Add to the message of an applied cap which devices did not keep to a lower one."""
        devices = ", ".join(each.device for each in self.ignored)
        return f"{message}; a lower cap did not bind on {devices}" if devices else message

    def _is_due(self, device: str, draw: Watts, now: float) -> bool:
        known = self._ignored.get(device)
        return not known or exceeds(draw, known.draw_watts) or _age(known, now) >= _RENEWED_EVERY


def _age(ignored: IgnoredCap, now: float) -> Seconds:
    return abs(now - (parse_time(ignored.seen_at) or 0.0))
