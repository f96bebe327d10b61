"""The four kinds of limit that the selftest lowers, each through the agent's own writers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median_low
from typing import ClassVar

from prometheus_client import CollectorRegistry

from joulie.agent.governor import GovernorControl
from joulie.agent.governor_journal import GovernorJournal, LostJournalDetector
from joulie.agent.gpu_governor import GpuGovernorBackend
from joulie.agent.gpu_presets import GPUS
from joulie.agent.host import HostDevices
from joulie.agent.journal import Journal
from joulie.agent.limit_writer import LimitWriter
from joulie.agent.metrics import Metrics
from joulie.agent.settings import GovernorWrites
from joulie.api.core import Node
from joulie.api.twin import GpuGovernorIntent, GpuIntent, TwinSpec
from joulie.devices.cpufreq import CpufreqPolicy, discover_policies
from joulie.devices.faults import Blocked, DeviceError, combined
from joulie.devices.model import MICRO, PowerLimit, settings_of
from joulie.nodecontrol.desired_state import DesiredState
from joulie.nodecontrol.governor_state import IN_FORCE
from joulie.selftest.processors import Part, Processor, Processors
from joulie.selftest.report import LimitKind

GONE = DeviceError("it has stopped answering", "check the kernel log")
_KHZ_PER_MHZ = 1000


@dataclass(frozen=True)
class LimitRange:
    """How far one device's limit can be lowered, in the unit of its kind."""

    mechanism: str
    found: float | None  # `None`: there is no limit in force
    least: float
    running: float | None = None  # the clock at this moment, where a clock limit starts to bind


class SteppedLimit(ABC):
    """One kind of limit, on all the devices that have it. Devices are keyed by their names."""

    unit: ClassVar[str]
    kind: LimitKind
    part: Part
    prefix: str  # of its keys in the journal

    @abstractmethod
    async def ranges(self, devices: Sequence[Processor]) -> dict[str, LimitRange | DeviceError]:
        """Read each device's range, or why this limit cannot be tested on it."""

    @abstractmethod
    async def apply(self, values: Mapping[str, float]) -> Mapping[str, float | DeviceError]:
        """Set the named devices' limits and restore all others. Return what each has taken."""

    @abstractmethod
    async def restore(self) -> list[DeviceError]:
        """Give back what the journal holds, and return the failures."""


class SteppedPowerLimit(SteppedLimit):
    """The power limit of each CPU package, or of each GPU."""

    unit = "W"

    def __init__(
        self, part: Part, processors: Processors, host: HostDevices, journal: Journal
    ) -> None:
        self.part, self.prefix = part, f"{part}/limit/"
        self.kind = "cpu-power" if part == "cpu" else "gpu-power"
        self._processors = processors
        worker = host.cpu_worker if part == "cpu" else host.gpu_worker
        self._writer = LimitWriter(self.prefix, journal, worker, host.boot_id)

    async def ranges(self, devices: Sequence[Processor]) -> dict[str, LimitRange | DeviceError]:
        """Read each device's range in watts. A package's is the sum of its dies'."""
        return {device.name: _power_range(device) for device in devices}

    async def apply(self, values: Mapping[str, float]) -> Mapping[str, float | DeviceError]:
        """Write the limits. The dies of a package get equal shares."""
        devices = await self._processors.find(self.part)
        wanted = {
            limit.setting.key: round(values[device.name] / len(device.limits) * MICRO)
            for device in devices
            if device.name in values
            for limit in device.limits
        }
        failed = await self._writer.apply_limits(_limits_of(devices), wanted)
        taken = {each.name: self._taken(each, wanted, failed) for each in devices if each.limits}
        return {name: taken.get(name, GONE) for name in values}

    async def restore(self) -> list[DeviceError]:
        """Write the original limits back, and RAPL's switches with them."""
        limits = _limits_of(await self._processors.find(self.part))
        failed = await self._writer.apply_limits(limits, {})
        return [*failed.values(), *self._writer.absent(settings_of(limits))]

    def _taken(
        self, device: Processor, wanted: Mapping[str, int], failed: Mapping[str, DeviceError]
    ) -> float | DeviceError:
        in_force, microwatts = self._writer.in_force, 0
        for setting in (limit.setting for limit in device.limits):
            value = in_force.get(setting.key, 0)
            at_minimum = setting.hidden_minimum and value > wanted.get(setting.key, value)
            fault = failed.get(setting.key)
            if fault and (fault.code or isinstance(fault, Blocked) or not at_minimum):
                return fault
            microwatts += value
        return microwatts / MICRO


class SteppedCpuClock(SteppedLimit):
    """The clock ceiling of cpufreq, which is lowered on all CPUs together."""

    unit = "MHz"

    def __init__(self, host: HostDevices, journal: Journal) -> None:
        self.kind, self.part, self.prefix = "cpu-clock", "cpu", "cpu/clock/"
        self._host = host
        self._writer = LimitWriter(self.prefix, journal, host.cpu_worker, host.boot_id)

    async def ranges(self, devices: Sequence[Processor]) -> dict[str, LimitRange | DeviceError]:
        """Read the range that all policies share."""
        return dict.fromkeys((device.name for device in devices), await self._range())

    async def apply(self, values: Mapping[str, float]) -> Mapping[str, float | DeviceError]:
        """Write the ceiling to every policy that cooling or firmware does not hold down."""
        policies, held = await self._policies(), self._writer.journalled
        khz = round(min(values.values()) * _KHZ_PER_MHZ)
        wanted = {
            policy.max_freq.key: max(khz, policy.floor)
            for policy in policies
            if policy.max_freq.key in held or not policy.held_down
        }
        failed = await self._writer.apply([policy.max_freq for policy in policies], wanted)
        return dict.fromkeys(values, combined([*failed.values()])) if failed else {**values}

    async def restore(self) -> list[DeviceError]:
        """Write the original ceilings back."""
        settings = [policy.max_freq for policy in await self._policies()]
        failed = await self._writer.apply(settings, {})
        return [*failed.values(), *self._writer.absent(settings)]

    async def _range(self) -> LimitRange | DeviceError:
        if not (policies := await self._policies()):
            return Blocked(
                "there is no cpufreq policy",
                "on hardware, have the firmware leave the clocks to the OS",
            )
        faults = [fault for each in policies if (fault := each.max_freq.fault or each.held_down)]
        if len(faults) == len(policies):
            return combined(faults)
        ceilings = [_ceiling_khz(policy) for policy in policies]
        found, least = max(ceilings), min(policy.floor for policy in policies)
        if least >= found:
            return Blocked("no CPU clock can go lower", "lower scaling_min_freq")
        running = min(found, median_low(policy.current or found for policy in policies))
        return LimitRange("cpufreq", *(khz / _KHZ_PER_MHZ for khz in (found, least, running)))

    async def _policies(self) -> list[CpufreqPolicy]:
        found = await self._host.cpu_worker.call(partial(discover_policies, self._host.roots.sys))
        return [policy for policy in found if not policy.offline]


class SteppedGpuClock(SteppedLimit):
    """The clock ceiling of the `efficient` preset, in percent of each GPU's highest clock."""

    unit = "%"

    def __init__(self, host: HostDevices, journal: Journal) -> None:
        self.kind, self.part, self.prefix = "gpu-clock", "gpu", "gpu/governor/"
        self._backend = GpuGovernorBackend(host)
        self._control = GovernorControl(
            GPUS,
            self._backend,
            None,
            GovernorJournal(GPUS.name, journal, LostJournalDetector(), host.boot_id),
            GovernorWrites(enabled=True, restore_on_exit=True),
            Metrics(CollectorRegistry()).of("selftest"),
        )

    async def ranges(self, devices: Sequence[Processor]) -> dict[str, LimitRange | DeviceError]:
        """Find out whether the GPUs have the preset. As in the agent, all have it or none."""
        await self._control.discover(Node())
        outcome: LimitRange | DeviceError = LimitRange(self._backend.name, 100, 0, 100)
        try:
            self._backend.plan(GpuGovernorIntent("efficient"), {})
        except DeviceError as exc:
            outcome = Blocked(exc.cause, exc.remedy or "use power limits on these GPUs")
        return dict.fromkeys((device.name for device in devices), outcome)

    async def apply(self, values: Mapping[str, float]) -> Mapping[str, float | DeviceError]:
        """Apply the preset to all GPUs."""
        fault = await self._enforce(GpuGovernorIntent("efficient", min(values.values())))
        return dict.fromkeys(values, fault) if fault else {**values}

    async def restore(self) -> list[DeviceError]:
        """Unlock NVIDIA's clocks, and write AMD's original levels back."""
        return [fault] if (fault := await self._enforce(None)) else []

    async def _enforce(self, intent: GpuGovernorIntent | None) -> DeviceError | None:
        await self._control.discover(Node())
        spec = TwinSpec("selftest", "eco", gpu=GpuIntent(governor=intent))
        result = await self._control.enforce(DesiredState(spec))
        if result is None or result.result in (*IN_FORCE, "restored"):
            return None
        if result.result in ("unsupported", "refused"):
            return Blocked(result.message, "check that the GPUs and their driver allow it")
        return DeviceError(result.message)


def _limits_of(devices: Sequence[Processor]) -> list[PowerLimit]:
    return [limit for device in devices for limit in device.limits]


def _ceiling_khz(policy: CpufreqPolicy) -> int:
    return min(filter(None, (policy.max_freq.value, policy.highest)), default=0)


def _power_range(device: Processor) -> LimitRange | DeviceError:
    if not device.limits:
        return device.fault or Blocked("it has no power limit")
    if faults := [setting.fault for setting in settings_of(device.limits) if setting.fault]:
        return combined(faults)
    values = [limit.watts or 0.0 for limit in device.limits]
    least = max(limit.least for limit in device.limits) * len(device.limits)
    found = LimitRange(device.mechanism, None, least)
    if not all(values):
        return found
    if least >= sum(values):
        return Blocked(
            f"its limit of {sum(values):g} W is already the lowest that it takes",
            "raise the limit first, unless the driver pins it",
        )
    return replace(found, found=sum(values))
