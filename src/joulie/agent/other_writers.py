"""Notices when something else changes a limit that the agent holds, and keeps it from fighting.

Giving back leaves the other tool's value in place. The original does return over a GPU's default,
on an Intel GPU, whose driver changes values itself, and after a kill, since only this process knows
of the conflict. An NVIDIA GPU that is not known to be in persistence mode may lose its limit
whenever it is idle, so its return to the default never counts as another tool's doing.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from joulie.api.units import Seconds
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.model import IntSetting
from joulie.nodecontrol.contention import PAUSE, Contention
from joulie.nodecontrol.limit_updates import LimitRecord, LimitUpdate, as_bound, is_ours

log = logging.getLogger(__name__)

_REMEDY = (
    "stop whatever else sets it (a script, a tuning daemon or the firmware), or plan no cap for "
    f"this node; the agent tries again within {PAUSE / 60:g} minutes"
)


class OtherWriters:
    """What other tools and drivers have done to the limits of one `LimitWriter`, by key."""

    def __init__(self, clock: Callable[[], Seconds]) -> None:
        self.conflicts: dict[str, DeviceError] = {}  # left to another tool, above what is wanted
        self.kept: dict[str, str] = {}  # a note for each that another tool holds within that
        self._clock = clock
        self._last_read: dict[str, int] = {}
        self._contention: dict[str, Contention] = defaultdict(Contention)
        self._resets_in_a_row: Counter[str] = Counter()

    @property
    def contended(self) -> set[str]:
        """The limits that were lately left to another tool, which may change them at any moment."""
        now = self._clock()
        return {key for key, each in self._contention.items() if each.is_contended(now)}

    def review(
        self, setting: IntSetting, held: LimitRecord | None, wanted: int | None, update: LimitUpdate
    ) -> LimitUpdate:
        """Take in a setting as it was just read, and return what is left of its planned update."""
        key, found, now = setting.key, setting.value, self._clock()
        self.conflicts.pop(key, None)
        self.kept.pop(key, None)
        if found is None:
            self.note_away([key])
            return update
        ours = is_ours(setting, held)
        changed = bool(held) and not ours and found != self._last_read.get(key, found)
        self._last_read[key] = found
        reset = changed and found == setting.default
        undone = reset and update.write is not None and update.record is not None
        self._resets_in_a_row[key] = self._resets_in_a_row[key] + 1 if undone else 0
        if ours:
            return update
        if changed and update.write is not None and (setting.persistent or not reset):
            log.warning("something else has set %s to %s", setting.label, setting.show(found))
            self._contention[key].note_change(wanted, now, to_default=reset)
        if key in self._contention and self._contention[key].is_contended(now):
            update = self._give_way(setting, found, held, wanted, update)
        if held and update.write is None:
            self.kept[key] = (
                f"{setting.label} is kept at {setting.show(found)}, set by another tool"
            )
        return update

    def note_read_back(self, setting: IntSetting, found: int) -> None:
        """Remember what a setting read just after the agent wrote it."""
        self._last_read[setting.key] = found

    def note_away(self, keys: Iterable[str]) -> None:
        """Note devices that do not answer. What one holds when it is back is no tool's doing."""
        for key in keys:
            self._last_read.pop(key, None)

    def was_reset(self, setting: IntSetting) -> bool:
        """Whether this pass found the setting back at its driver's default."""
        return self._resets_in_a_row[setting.key] > 0

    def reset_faults(self, settings: Iterable[IntSetting]) -> dict[str, DeviceError]:
        """Return a fault for each limit that its driver drops again before every pass."""
        return {
            setting.key: Blocked(
                f"{setting.label} is undone after every write",
                "look for another tool, or a GPU without persistence mode",
            )
            for setting in settings
            if self._resets_in_a_row[setting.key] > 1
        }

    def _give_way(
        self,
        setting: IntSetting,
        found: int,
        held: LimitRecord | None,
        wanted: int | None,
        update: LimitUpdate,
    ) -> LimitUpdate:
        if update.write is None:
            return update
        if wanted is not None and as_bound(found) > wanted:
            if self._contention[setting.key].take_retry(wanted, self._clock()):
                return update
            self.conflicts[setting.key] = Blocked(
                f"another tool keeps setting {setting.label}, so it is left at "
                f"{setting.show(found)} and not held at {setting.show(wanted)}",
                _REMEDY,
            )
        elif update.record is None:
            # The original goes back only over a value that the driver itself may have set.
            by_driver = found == setting.default or setting.hidden_minimum
            return update if by_driver else LimitUpdate(None, None)
        # The entry stays, in case the other tool puts back the value that it found.
        return LimitUpdate(None, held)
