"""What a governor control needs of the hardware, and what both kinds of hardware share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from joulie.agent.worker import Worker
from joulie.api.core import Node
from joulie.api.hardware import HardwareStatus
from joulie.api.twin import CpuGovernorIntent, GpuGovernorIntent, TwinSpec
from joulie.devices.dials import Dial, turn
from joulie.devices.faults import DeviceError
from joulie.nodecontrol.governing import Look, Plan

Intent = TypeVar("Intent", CpuGovernorIntent, GpuGovernorIntent)
_Asked = TypeVar("_Asked", contravariant=True)

UNKNOWN = "unknown"  # the original of a setting that cannot be read


@dataclass(frozen=True)
class Baseline:
    values: Mapping[str, str]
    recorded_at: str


class Mechanism(Protocol[_Asked]):
    """A node's governor settings, keyed `attribute/device`. `held` has the journalled originals."""

    @property
    def backend(self) -> str: ...

    @property
    def found(self) -> Mapping[str, str]:
        """What the last survey found; `UNKNOWN` for a setting that can never be read."""

    @property
    def faults(self) -> Sequence[DeviceError]:
        """Why it may have missed some."""

    async def survey(self, node: Node, held: Mapping[str, str]) -> None: ...

    def plan(self, intent: _Asked, held: Mapping[str, str]) -> Plan:
        """Raises `Unsupported`, or `DeviceError` while the devices are not known."""

    def assumed_originals(self, applied: str) -> dict[str, str]:
        """The best guess at what a preset with this native text replaced."""

    async def look(self, plan: Plan) -> Look:
        """Whether the plan is still in force."""

    async def write(self, values: Mapping[str, str]) -> dict[str, DeviceError]:
        """Writes what differs, and gives the failures. `found` follows."""

    def describe(
        self, status: HardwareStatus, baseline: Baseline, *, refused: bool
    ) -> HardwareStatus: ...


@dataclass(frozen=True)
class Component(Generic[Intent]):
    name: str
    presets: tuple[str, ...]
    intent_in: Callable[[TwinSpec], Intent | None]


def differences(plan: Plan, found: Mapping[str, str]) -> dict[str, str]:
    """A description of each readable setting that is not as planned."""
    return {
        key: f"{key} reads {found[key]}, not {value}"
        for key, value in plan.wanted.items()
        if found[key] not in (value, UNKNOWN)
    }


async def write_through(
    worker: Worker, dials: Sequence[Dial], values: Mapping[str, str]
) -> dict[str, DeviceError]:
    """Gives the failures, among them each setting that has no dial."""
    remedy = "it is given back when it returns, and a reboot resets it"
    absent = sorted(values.keys() - {dial.key for dial in dials})
    try:
        faults = await worker.call(partial(turn, dials, values))
    except DeviceError as exc:
        return dict.fromkeys(values, exc)
    return faults | {key: DeviceError(f"{key} cannot be reached", remedy) for key in absent}


def common(words: Iterable[str]) -> str:
    distinct = set(words)
    return "mixed" if len(distinct) > 1 else "".join(distinct)
