"""Applies GPU presets on the host: clock locks on NVIDIA cards, performance levels on AMD's."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import get_args

from msgspec.structs import replace

from joulie.agent.governor_backend import (
    UNKNOWN,
    GovernorBaseline,
    common_value,
    differences,
    write_settings,
)
from joulie.agent.gpu_presets import preset_of
from joulie.agent.host import HostDevices
from joulie.agent.inventory import labelled_gpu_vendor
from joulie.api.core import Node
from joulie.api.hardware import (
    ClockRange,
    ClockRanges,
    GpuBaselineDevice,
    GpuGovernorBaseline,
    GpuGovernorInfo,
    HardwareStatus,
    PresetSupport,
)
from joulie.api.twin import GpuGovernorIntent, GpuPreset
from joulie.api.units import Percent
from joulie.devices.amd_levels import EDITABLE_LEVELS, AmdCard
from joulie.devices.enum_settings import EnumSetting, Unsupported
from joulie.devices.faults import DeviceError, combined
from joulie.devices.gpu_clocks import GpuClockFinder, GpuClockInventory
from joulie.devices.nvidia import BUS_ID
from joulie.devices.nvidia_clocks import LOCK_FLAGS, NvidiaCard, NvidiaClocks
from joulie.nodecontrol import gpu_presets
from joulie.nodecontrol.governor_state import CheckStatus, PresetCheck, PresetPlan

_UNLOCKED = "unlocked"


class GpuGovernorBackend:
    """The `GovernorBackend` for NVIDIA's clock locks and AMD's performance levels."""

    def __init__(self, host: HostDevices) -> None:
        self._worker = host.gpu_worker
        self._nvidia = NvidiaClocks(host.nvidia_smi)
        self._finder = GpuClockFinder(host.roots.sys, self._nvidia)
        self._node = Node()
        self._held: Mapping[str, str] = {}
        self._cards = GpuClockInventory()
        self._locks: dict[str, str] = {}  # as this process last set them
        self._info: GpuGovernorInfo | None = None
        self.found: dict[str, str] = {}

    @property
    def name(self) -> str:
        """`nvidia-smi`, `amdgpu-sysfs`, or `none` without such cards."""
        return self._cards.mechanism or "none"

    @property
    def faults(self) -> Sequence[DeviceError]:
        """Why the last discovery may have missed some cards."""
        return self._cards.faults

    async def discover(self, node: Node, held: Mapping[str, str]) -> None:
        """Read the cards' clock tables and levels."""
        self._node, self._held = node, held
        await self._read()

    def plan(self, intent: GpuGovernorIntent, held: Mapping[str, str]) -> PresetPlan:
        """Translate a preset into the locks and levels of the cards that it is for."""
        cards = self._cards
        if not (cards.nvidia or cards.amd):
            none = Unsupported("there is no NVIDIA or AMD GPU with clock controls")
            raise combined(cards.faults) if cards.faults else none
        plans = [
            self._nvidia_plan(card, own, held)
            for card in cards.nvidia
            if (own := preset_of(intent, card.bus_id))
        ]
        plans += [
            _amd_plan(card, own, held)
            for card in cards.amd
            if (own := preset_of(intent, card.bus_id))
        ]
        return PresetPlan(
            {key: value for plan in plans for key, value in plan.wanted.items()},
            "; ".join(dict.fromkeys(plan.native for plan in plans)),
            all(plan.equivalent for plan in plans),
            frozenset(key for plan in plans for key in plan.side_effects),
            any(plan.write_only for plan in plans),
        )

    def assumed_originals(self, applied: str) -> dict[str, str]:
        """Guess that NVIDIA's cards were unlocked, and AMD's at the level `auto`."""
        locked = [domain for domain, flag in LOCK_FLAGS.items() if flag in applied]
        locks = {f"{d}/{card.bus_id}": UNKNOWN for card in self._cards.nvidia for d in locked}
        return locks | {card.level.key: "auto" for card in self._cards.amd}

    async def check(self, plan: PresetPlan) -> PresetCheck:
        """Compare AMD's levels with the plan, and NVIDIA's running clocks with their locks."""
        if changed := differences(plan, self.found):
            levels = {self.found[f"level/{key.partition('/')[2]}"] for key in changed}
            return PresetCheck(
                CheckStatus.RESET if levels == {"auto"} else CheckStatus.CHANGED,
                min(changed.values()),
                changed=frozenset(changed),
            )
        return (
            await self._check_clocks(plan) if plan.write_only else PresetCheck(CheckStatus.IN_SYNC)
        )

    async def write(self, values: Mapping[str, str]) -> dict[str, DeviceError]:
        """Write the locks, levels and clock ceilings, and return the failures."""
        amd = self._cards.amd
        for card in amd:
            if (
                card.sclk_max
                and values.get(card.level.key, card.level.value) not in EDITABLE_LEVELS
            ):
                values = {key: value for key, value in values.items() if key != card.sclk_max.key}
        locks = self._lock_settings(values)
        settings = [*locks, *(card.level for card in amd), *(c.sclk_max for c in amd if c.sclk_max)]
        faults = await write_settings(self._worker, settings, values)
        self._locks |= {
            setting.key: values[setting.key] for setting in locks if setting.key not in faults
        }
        if any(fault.result == "error" for fault in faults.values()):
            self._finder.invalidate()
        if amd:
            self._held = {**self.found, **self._held}
            await self._read()
        return faults

    def describe(
        self, status: HardwareStatus, baseline: GovernorBaseline, *, refused: bool
    ) -> HardwareStatus:
        """Add the GPU governor's state, baseline and warnings to the status."""
        warnings = (*status.gpu.warnings, *(f"clock query: {each.cause}" for each in self.faults))
        info = None
        if self._info or baseline.values:
            levels = {
                k.partition("/")[2]: baseline.values[k]
                for k in sorted(baseline.values)
                if not k.startswith("sclk_max/")
            }
            devices = tuple(GpuBaselineDevice(*each) for each in sorted(levels.items()))
            current = common_value(
                [self._own_locks(card) for card in self._cards.nvidia]
                + [card.level.value or UNKNOWN for card in self._cards.amd]
            )
            info = replace(
                self._info or GpuGovernorInfo(),
                current=current or UNKNOWN,
                uniform=current not in ("", "mixed", UNKNOWN),
                baseline=GpuGovernorBaseline(devices, baseline.recorded_at),
                writable=self._cards.writable and not refused,
            )
        return replace(status, gpu=replace(status.gpu, governor=info, warnings=warnings))

    async def _read(self) -> None:
        labelled = labelled_gpu_vendor(self._node) == "nvidia"
        try:
            cards = await self._worker.call(
                partial(self._finder.discover, nvidia_expected=labelled)
            )
        except DeviceError as exc:
            cards = GpuClockInventory(self._cards.mechanism, faults=(exc,))
        self._cards = cards
        settings = [
            setting for card in cards.amd for setting in (card.level, card.sclk_max) if setting
        ]
        self.found = {setting.key: setting.value or UNKNOWN for setting in settings}
        self.found |= {f"{d}/{card.bus_id}": UNKNOWN for card in cards.nvidia for d in LOCK_FLAGS}
        # Through a gap the last block stays, or the controller would withdraw the preset.
        if self.found or not cards.faults:
            self._info = self._governor_info() if self.found else None

    def _governor_info(self) -> GpuGovernorInfo:
        presets = []
        for preset in get_args(GpuPreset):
            with suppress(Unsupported):
                plan = self.plan(GpuGovernorIntent(preset), self._held)
                result = "equivalent" if plan.equivalent else "applied"
                presets.append(PresetSupport(preset, result, plan.native))
        if self._cards.nvidia:
            first = self._cards.nvidia[0]
            tables = {"graphics": first.graphics, "memory": first.memory}
            ranges = {name: (clocks[0], clocks[-1]) for name, clocks in tables.items() if clocks}
        else:
            ranges = _amd_ranges(self._cards.amd[0], self._held)
        return GpuGovernorInfo(
            self._cards.mechanism,
            clock_ranges_mhz=ClockRanges(**{k: ClockRange(*ends) for k, ends in ranges.items()}),
            presets=tuple(presets),
        )

    def _nvidia_plan(
        self, card: NvidiaCard, intent: GpuGovernorIntent, held: Mapping[str, str]
    ) -> PresetPlan:
        architecture = gpu_presets.nvidia_architecture(self._node.metadata.labels, card.name)
        if not (architecture and card.graphics):
            cause = "has no list of clocks" if architecture else "is not known as Ampere or later"
            raise Unsupported(f"GPU {card.bus_id} {cause}")
        preset, pct = intent.preset, _ceiling_of(intent)
        locks = gpu_presets.nvidia_locks(
            preset, pct, architecture, card.graphics, card.memory, round_up=intent.round_up
        )
        wanted = {f"{d}/{card.bus_id}": f"{low},{high}" for d, (low, high) in locks.items()}
        if wanted:
            return PresetPlan(wanted, _lock_arguments(card, wanted), write_only=True)
        keys = [f"{domain}/{card.bus_id}" for domain in LOCK_FLAGS]
        ours = any(key in held or key in self._locks for key in keys)
        return PresetPlan(
            {}, _UNLOCKED if ours else UNKNOWN, equivalent=preset != "auto" or not ours
        )

    def _own_locks(self, card: NvidiaCard) -> str:
        touched = any(f"{domain}/{card.bus_id}" in self._locks for domain in LOCK_FLAGS)
        return _lock_arguments(card, self._locks) or (_UNLOCKED if touched else UNKNOWN)

    def _lock_settings(self, values: Mapping[str, str]) -> list[EnumSetting]:
        """Make NVIDIA's settings from the keys alone, to undo locks while no GPU is listed."""
        parts = (key.partition("/") for key in sorted(values))
        return [
            self._nvidia.setting(domain, bus_id)
            for domain, _, bus_id in parts
            if domain in LOCK_FLAGS and BUS_ID.fullmatch(bus_id)
        ]

    async def _check_clocks(self, plan: PresetPlan) -> PresetCheck:
        try:
            samples = await self._worker.call(self._nvidia.sample)
        except DeviceError:
            if not self.faults:
                self._finder.invalidate()
            return PresetCheck()
        inside, broken = False, {}
        for bus_id, sample in samples.items():
            for domain, clock in sample.clocks.items():
                if lock := plan.wanted.get(f"{domain}/{bus_id}"):
                    low, high = map(int, lock.split(","))
                    obeys = gpu_presets.obeys_lock(clock, (low, high))
                    if obeys is False and not sample.volatile:
                        broken[f"{domain}/{bus_id}"] = f"GPU {bus_id} runs above its {domain} lock"
                    inside |= bool(obeys)
        if broken:
            return PresetCheck(CheckStatus.CHANGED, min(broken.values()), changed=frozenset(broken))
        volatile = any(sample.volatile for sample in samples.values())
        return PresetCheck(
            CheckStatus.IN_SYNC if inside else CheckStatus.UNKNOWN, volatile=volatile
        )


def _ceiling_of(intent: GpuGovernorIntent) -> Percent:
    return intent.compute_clock_ceiling_pct_of_max or gpu_presets.DEFAULT_CEILING_PCT


def _lock_arguments(card: NvidiaCard, locks: Mapping[str, str]) -> str:
    spans = {flag: locks.get(f"{d}/{card.bus_id}", UNKNOWN) for d, flag in LOCK_FLAGS.items()}
    return " ".join(f"{flag} {span}" for flag, span in spans.items() if span != UNKNOWN)


def _amd_plan(card: AmdCard, intent: GpuGovernorIntent, held: Mapping[str, str]) -> PresetPlan:
    preset, pct = intent.preset, _ceiling_of(intent)
    level, sclk_max = gpu_presets.amd_level(preset, card.device_id), card.sclk_max
    if level is None:
        raise Unsupported(f"GPU {card.bus_id} (device {card.device_id}) has no {preset} preset")
    if level != gpu_presets.CEILING_LEVEL:
        side_effects = frozenset([sclk_max.key] if sclk_max else [])
        return PresetPlan({card.level.key: level}, level, side_effects=side_effects)
    if not (sclk_max and "graphics" in card.ranges):
        raise Unsupported(f"GPU {card.bus_id} shows no pp_od_clk_voltage or no pp_dpm_sclk")
    mhz = gpu_presets.amd_ceiling(
        pct, *_amd_ranges(card, held)["graphics"], round_up=intent.round_up
    )
    mhz = min(mhz, _original_clock_ceiling(card, held) or mhz)  # never above the administrator's
    return PresetPlan({card.level.key: level, sclk_max.key: str(mhz)}, f"{level} sclk_max={mhz}")


def _amd_ranges(card: AmdCard, held: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    """The card's clock ranges without our clock ceiling, or each pass would lower it further."""
    ranges = dict(card.ranges)
    if graphics := ranges.get("graphics"):
        ranges["graphics"] = graphics[0], max(graphics[1], _original_clock_ceiling(card, held))
    return ranges


def _original_clock_ceiling(card: AmdCard, held: Mapping[str, str]) -> int:
    text = (card.sclk_max and (held.get(card.sclk_max.key) or card.sclk_max.value)) or ""
    return int(text[:9]) if text.isdecimal() else 0
