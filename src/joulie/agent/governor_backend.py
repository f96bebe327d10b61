"""What a governor control needs of the hardware, and what both kinds of hardware share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from joulie.agent.worker import DriverWorker
from joulie.api.core import Node
from joulie.api.hardware import HardwareStatus
from joulie.api.twin import CpuGovernorIntent, GpuGovernorIntent, TwinSpec
from joulie.devices.enum_settings import EnumSetting, apply
from joulie.devices.faults import DeviceError, unreachable
from joulie.nodecontrol.governor_state import PresetCheck, PresetPlan

GovernorIntent = TypeVar("GovernorIntent", CpuGovernorIntent, GpuGovernorIntent)
_IntentIn = TypeVar("_IntentIn", contravariant=True)

UNKNOWN = "unknown"  # the original of a setting that cannot be read


@dataclass(frozen=True)
class GovernorBaseline:
    values: Mapping[str, str]
    recorded_at: str


class GovernorBackend(Protocol[_IntentIn]):
    """A node's governor settings, keyed `attribute/device`. `held` has the journalled originals."""

    @property
    def name(self) -> str: ...

    @property
    def found(self) -> Mapping[str, str]:
        """What the last survey found; `UNKNOWN` for a setting that can never be read."""

    @property
    def faults(self) -> Sequence[DeviceError]:
        """Why it may have missed some."""

    async def discover(self, node: Node, held: Mapping[str, str]) -> None: ...

    def plan(self, intent: _IntentIn, held: Mapping[str, str]) -> PresetPlan:
        """Raises `Unsupported`, or `DeviceError` while the devices are not known."""

    def assumed_originals(self, applied: str) -> dict[str, str]:
        """The best guess at what a preset with this native text replaced."""

    async def check(self, plan: PresetPlan) -> PresetCheck:
        """Whether the plan is still in force."""

    async def write(self, values: Mapping[str, str]) -> dict[str, DeviceError]:
        """Writes what differs, and gives the failures. `found` follows."""

    def describe(
        self, status: HardwareStatus, baseline: GovernorBaseline, *, refused: bool
    ) -> HardwareStatus: ...


@dataclass(frozen=True)
class GovernorComponent(Generic[GovernorIntent]):
    name: str
    presets: tuple[str, ...]
    intent_in: Callable[[TwinSpec], GovernorIntent | None]


def differences(plan: PresetPlan, found: Mapping[str, str]) -> dict[str, str]:
    """A description of each readable setting that is not as planned."""
    return {
        key: f"{key} reads {found[key]}, not {value}"
        for key, value in plan.wanted.items()
        if found[key] not in (value, UNKNOWN)
    }


async def write_settings(
    worker: DriverWorker, settings: Sequence[EnumSetting], values: Mapping[str, str]
) -> dict[str, DeviceError]:
    """Gives the failures, among them each setting that has no dial."""
    absent = sorted(values.keys() - {setting.key for setting in settings})
    try:
        faults = await worker.call(partial(apply, settings, values))
    except DeviceError as exc:
        return dict.fromkeys(values, exc)
    return faults | {key: unreachable(key) for key in absent}


def common_value(words: Iterable[str]) -> str:
    distinct = set(words)
    return "mixed" if len(distinct) > 1 else "".join(distinct)
