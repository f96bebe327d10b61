"""Reads and writes settings whose values are words, such as governors. They have no order."""

import errno
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from joulie.api.text import quoted
from joulie.devices import sysfs
from joulie.devices.faults import DeviceError

_WORD = re.compile(r"[-\w]{1,32}", re.ASCII)


class Unsupported(DeviceError):
    """The device turned the value down, so nothing has changed."""

    result = "unsupported"


class WriteRefused(DeviceError):
    """The agent lacks the right to write, so nothing has changed."""

    result = "refused"


class NotApplied(DeviceError):
    """The device took the write, but reads back another value."""

    result = "not-applied"


_BY_ERRNO: dict[int | None, type[DeviceError]] = {
    **dict.fromkeys((errno.EINVAL, errno.EOPNOTSUPP, errno.EBUSY), Unsupported),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), WriteRefused),
}


@dataclass(frozen=True, slots=True)
class EnumSetting:
    """One setting whose value is a word, as it was discovered, with the means to change it."""

    attribute: str
    device: str
    value: str | None  # as discovered; `None` for one that can never be read
    read: Callable[[], str] | None
    steps: tuple[Callable[[str], None], ...]  # together they write a value

    @property
    def key(self) -> str:
        """The setting's name in the journal, which must therefore stay the same across releases."""
        return f"{self.attribute}/{self.device}"


def read_enum_setting(attribute: str, device: str, path: Path) -> EnumSetting:
    """Read a sysfs file as a setting. Raises `DeviceError` if it cannot be read."""
    read = partial(_read_word, path)
    return EnumSetting(attribute, device, read(), read, (partial(write_word, path),))


def write_word(path: Path, word: str) -> None:
    """Write a word to a sysfs file, raising `Unsupported` or `WriteRefused` where they apply."""
    try:
        sysfs.write(path, word)
    except DeviceError as exc:
        kind = _BY_ERRNO.get(exc.code, DeviceError)
        remedy = "the driver does not take that setting" if kind is Unsupported else exc.remedy
        raise kind(exc.cause, remedy, exc.code) from exc


def apply(settings: Iterable[EnumSetting], values: Mapping[str, str]) -> dict[str, DeviceError]:
    """Write the values that differ, read them back, and return the failures by key.

    Attributes go one after the other, and each is read anew, because one may change the next.
    """
    faults: dict[str, DeviceError] = {}

    def attempt(setting: EnumSetting, action: Callable[[EnumSetting], bool]) -> bool:
        try:
            return action(setting)
        except DeviceError as exc:
            faults[setting.key] = exc
            return False

    def differs(setting: EnumSetting) -> bool:
        return setting.read is None or setting.read() != values[setting.key]

    def step(index: int, setting: EnumSetting) -> bool:
        setting.steps[index](values[setting.key])
        return True

    def verify(setting: EnumSetting) -> bool:
        if setting.read and (found := setting.read()) != values[setting.key]:
            raise NotApplied(
                f"{setting.key} reads back {found} after a write of {values[setting.key]}"
            )
        return True

    chosen = (setting for setting in settings if setting.key in values)
    for _, alike in groupby(chosen, lambda setting: setting.attribute):
        due = [setting for setting in alike if attempt(setting, differs)]
        for index in range(len(due[0].steps) if due else 0):
            due = [setting for setting in due if attempt(setting, partial(step, index))]
        for setting in due:
            attempt(setting, verify)
    return faults


def _read_word(path: Path) -> str:
    if not _WORD.fullmatch(text := sysfs.read(path)):
        raise DeviceError(f"{path} holds {quoted(text, 20)}, not a word", "check the kernel log")
    return text
