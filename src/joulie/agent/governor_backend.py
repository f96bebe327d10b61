"""The interface between a governor control and the hardware, and what its two backends share."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from joulie.agent.worker import DriverWorker
from joulie.api.core import Node
from joulie.api.hardware import HardwareStatus
from joulie.api.twin import ControlResult, CpuGovernorIntent, GpuGovernorIntent, TwinSpec
from joulie.devices.enum_settings import EnumSetting, apply
from joulie.devices.faults import DeviceError, unreachable
from joulie.nodecontrol.governor_state import PresetCheck, PresetPlan

GovernorIntent = TypeVar("GovernorIntent", CpuGovernorIntent, GpuGovernorIntent)
_IntentIn = TypeVar("_IntentIn", contravariant=True)

UNKNOWN = "unknown"  # the original of a setting that cannot be read


@dataclass(frozen=True)
class GovernorBaseline:
    """The governor settings as they were before any preset, and when they were recorded."""

    values: Mapping[str, str]
    recorded_at: str


class GovernorBackend(Protocol[_IntentIn]):
    """Reads and writes a node's governor settings, which are keyed `attribute/device`.

    In each method, `held` has the original values from the journal.
    """

    @property
    def name(self) -> str:
        """The mechanism, as the twin's status names it."""

    @property
    def found(self) -> Mapping[str, str]:
        """The values last discovered; `UNKNOWN` for a setting that can never be read."""

    @property
    def faults(self) -> Sequence[DeviceError]:
        """Why the last discovery may have missed some settings."""

    async def discover(self, node: Node, held: Mapping[str, str]) -> None:
        """Read the devices, and change nothing."""

    def plan(self, intent: _IntentIn, held: Mapping[str, str]) -> PresetPlan:
        """Translate a preset into the values to write on this node.

        Raises `Unsupported`, or `DeviceError` while the devices are not known.
        """

    def assumed_originals(self, applied: str) -> dict[str, str]:
        """Guess the values that a preset replaced, from the `applied` text of its result."""

    async def check(self, plan: PresetPlan) -> PresetCheck:
        """Find out whether the plan is still in force."""

    async def write(self, values: Mapping[str, str]) -> dict[str, DeviceError]:
        """Write the values that differ, bring `found` up to date, and return the failures."""

    def describe(
        self, status: HardwareStatus, baseline: GovernorBaseline, *, refused: bool
    ) -> HardwareStatus:
        """Add the governor's state to the status. `refused` says that a write was not permitted."""


@dataclass(frozen=True)
class GovernorComponent(Generic[GovernorIntent]):
    """The CPUs or the GPUs: their name, their presets, and where a twin asks for one.

    `to_set` is given where the preset to write depends on more than the twin. Beside that preset,
    it gives the result to report if the preset is less than the twin asks for.
    """

    name: str
    presets: tuple[str, ...]
    intent_in: Callable[[TwinSpec], GovernorIntent | None]
    to_set: (
        Callable[[TwinSpec], Awaitable[tuple[GovernorIntent | None, ControlResult | None]]] | None
    ) = None


def differences(plan: PresetPlan, found: Mapping[str, str]) -> dict[str, str]:
    """Describe each readable setting that is not as planned."""
    return {
        key: f"{key} reads {found[key]}, not {value}"
        for key, value in plan.wanted.items()
        if found[key] not in (value, UNKNOWN)
    }


async def write_settings(
    worker: DriverWorker, settings: Sequence[EnumSetting], values: Mapping[str, str]
) -> dict[str, DeviceError]:
    """Write values on the worker's thread, and return the failures by key.

    A value whose setting is not among `settings` fails as unreachable.
    """
    absent = sorted(values.keys() - {setting.key for setting in settings})
    try:
        faults = await worker.call(partial(apply, settings, values))
    except DeviceError as exc:
        return dict.fromkeys(values, exc)
    return faults | {key: unreachable(key) for key in absent}


def common_value(words: Iterable[str]) -> str:
    """The word that all devices share, `mixed` if they differ, or nothing if there are none."""
    distinct = set(words)
    return "mixed" if len(distinct) > 1 else "".join(distinct)
