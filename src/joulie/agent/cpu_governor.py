"""Applies CPU presets on the host, through cpufreq."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import get_args

from msgspec.structs import replace

from joulie.agent.governor_backend import (
    GovernorBaseline,
    GovernorComponent,
    common_value,
    differences,
    write_settings,
)
from joulie.agent.host import HostDevices
from joulie.api.core import Node
from joulie.api.hardware import (
    Boost,
    CpuBaselineGroup,
    CpuGovernorBaseline,
    CpuGovernorInfo,
    Epp,
    HardwareStatus,
    PresetSupport,
)
from joulie.api.twin import CpuGovernorIntent, CpuPreset, Switch
from joulie.devices.cpu_governors import ALL, CpuGovernors, discover_governors
from joulie.devices.enum_settings import Unsupported
from joulie.devices.faults import DeviceError, combined
from joulie.nodecontrol.cpu_presets import CpuNative, cpu_native
from joulie.nodecontrol.governor_state import CheckStatus, PresetCheck, PresetPlan

CPUS: GovernorComponent[CpuGovernorIntent] = GovernorComponent(
    "cpu", get_args(CpuPreset), lambda spec: spec.cpu.governor if spec.cpu else None
)
_BOOST, _NO_TURBO = f"node_boost/{ALL}", f"node_no_turbo/{ALL}"


class CpuGovernorBackend:
    """The `GovernorBackend` for cpufreq's governor, energy preference and boost switches."""

    def __init__(self, host: HostDevices) -> None:
        self._host = host
        self._cpufreq = CpuGovernors()
        self.found: dict[str, str] = {}
        self._info: CpuGovernorInfo | None = None
        self._baseline: GovernorBaseline | None = None
        self._shown_baseline: CpuGovernorBaseline | None = None

    @property
    def name(self) -> str:
        """`cpufreq`, or `none` on a node without it."""
        return "cpufreq" if self._info else "none"

    @property
    def faults(self) -> Sequence[DeviceError]:
        """Why the last discovery may have missed some CPUs."""
        return self._cpufreq.faults

    async def discover(self, node: Node, held: Mapping[str, str]) -> None:
        """Read the settings of every cpufreq policy."""
        await self._read()

    def plan(self, intent: CpuGovernorIntent, held: Mapping[str, str]) -> PresetPlan:
        """Translate a preset into the values that this node's driver takes."""
        if not self.found:
            raise combined(self.faults) if self.faults else Unsupported("there is no cpufreq")
        if (native := self._native(intent.preset)) is None:
            offered = f"{self._cpufreq.driver} offers no governor for {intent.preset}"
            raise Unsupported(offered, "load the schedutil or conservative governor")
        wanted = dict.fromkeys(self._keys("scaling"), native.governor)
        wanted |= dict.fromkeys(self._keys("epp") if native.epp else (), native.epp)
        side_effects, text = self._keys("epp") if native.pins_epp else [], _text(native)
        if intent.boost:
            switches, shown = self._boost(intent.boost)
            wanted, text = wanted | switches, f"{text} {shown}"
            side_effects += self._keys("boost")  # the node's switch sets each policy's
        return PresetPlan(wanted, text, native.equivalent, frozenset(side_effects))

    def assumed_originals(self, applied: str) -> dict[str, str]:
        """Guess nothing: nodes have no usual governor, so the one found has to do."""
        return {}

    async def check(self, plan: PresetPlan) -> PresetCheck:
        """Compare the settings last read with the plan."""
        if changed := differences(plan, self.found):
            detail = next(iter(changed.values()))
            return PresetCheck(CheckStatus.CHANGED, detail, changed=frozenset(changed))
        return PresetCheck(CheckStatus.IN_SYNC)

    async def write(self, values: Mapping[str, str]) -> dict[str, DeviceError]:
        """Write the values that differ, read everything again, and return the failures."""
        faults = await write_settings(self._host.cpu_worker, self._cpufreq.settings, values)
        await self._read()
        return faults

    def describe(
        self, status: HardwareStatus, baseline: GovernorBaseline, *, refused: bool
    ) -> HardwareStatus:
        """Add the CPU governor's state and baseline to the status."""
        if self._info is None:
            return status
        if baseline is not self._baseline:
            self._baseline, self._shown_baseline = baseline, _group_baseline(baseline)
        writable = self._cpufreq.writable and not refused
        info = replace(self._info, baseline=self._shown_baseline, writable=writable)
        return replace(status, cpu=replace(status.cpu, governor=info))

    async def _read(self) -> None:
        host = self._host
        try:
            cpufreq = await host.cpu_worker.call(partial(discover_governors, host.roots.sys))
        except DeviceError as exc:
            cpufreq = CpuGovernors(faults=(exc,))
        self._cpufreq = cpufreq
        self.found = {setting.key: setting.value for setting in cpufreq.settings if setting.value}
        if self.found or not cpufreq.faults:
            self._info = self._governor_info() if self.found else None

    def _governor_info(self) -> CpuGovernorInfo:
        cpufreq, found, scope = self._cpufreq, self.found, self._boost_scope()
        epp = common_value(found[key] for key in self._keys("epp"))
        boost = common_value(
            _boost_state(found, key.partition("/")[2]) for key in self._keys("scaling")
        )
        return CpuGovernorInfo(
            driver=cpufreq.driver,
            driver_mode=cpufreq.mode,
            current=common_value(found[key] for key in self._keys("scaling")),
            available=cpufreq.governors,
            epp=Epp(epp, cpufreq.preferences) if epp else None,
            boost=Boost(boost, scope) if scope else None,
            presets=tuple(
                PresetSupport(
                    preset, "equivalent" if native.equivalent else "applied", _text(native)
                )
                for preset in get_args(CpuPreset)
                if (native := self._native(preset))
            ),
        )

    def _native(self, preset: CpuPreset) -> CpuNative | None:
        cpufreq = self._cpufreq
        hwp = "hwp" in self._host.cpu_flags or bool(self._keys("epp"))
        return cpu_native(preset, cpufreq.driver, cpufreq.governors, cpufreq.preferences, hwp=hwp)

    def _boost_scope(self) -> str:
        if _NO_TURBO in self.found:
            return "no-turbo"
        own_switches = self._cpufreq.driver.startswith("amd-pstate") or _BOOST not in self.found
        if own_switches and self._keys("boost"):
            return "per-cpu"
        return "global" if _BOOST in self.found else ""

    def _boost(self, boost: Switch) -> tuple[dict[str, str], str]:
        scope, on = self._boost_scope(), boost == "on"
        if not scope:
            raise Unsupported("there is no boost switch", "plan the preset without boost")
        if scope == "no-turbo":
            return {_NO_TURBO: f"{not on:d}"}, f"no_turbo={not on:d}"
        keys = self._keys("boost") if scope == "per-cpu" else []
        keys += [_BOOST] if _BOOST in self.found and (on or scope == "global") else []
        return dict.fromkeys(keys, f"{on:d}"), f"boost={on:d}"

    def _keys(self, attribute: str) -> list[str]:
        return [setting.key for setting in self._cpufreq.settings if setting.attribute == attribute]


def _text(native: CpuNative) -> str:
    return f"{native.governor} epp={native.epp}" if native.epp else native.governor


def _boost_state(values: Mapping[str, str], policy: str) -> str:
    if _NO_TURBO in values:
        return "off" if values[_NO_TURBO] == "1" else "on"
    switches = [values[key] for key in (_BOOST, f"boost/{policy}") if key in values]
    return "" if not switches else "off" if "0" in switches else "on"


def _group_baseline(baseline: GovernorBaseline) -> CpuGovernorBaseline:
    values = baseline.values
    alike: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for key, governor in values.items():
        if (policy := key.removeprefix("scaling/")).isdecimal():
            settings = governor, values.get(f"epp/{policy}", ""), _boost_state(values, policy)
            alike[settings].append(int(policy[:9]))
    groups = (
        CpuBaselineGroup(_format_cpu_list(policies), *each) for each, policies in alike.items()
    )
    return CpuGovernorBaseline(tuple(groups), baseline.recorded_at)


def _format_cpu_list(numbers: list[int]) -> str:
    """Write numbers as the kernel lists CPUs, like `0-3,8`."""
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
