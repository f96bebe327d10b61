"""A node's agent in replay: what it reports, and the limits that it makes of a twin and a ceiling.

The hardware is assumed to take every power limit. Which presets a GPU takes, and what each limit
comes to, is decided by `nodecontrol`, as on a real node.
"""

import math
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple, get_args

from msgspec.structs import replace

from joulie.agent.settings import Backend
from joulie.agent.settings import Settings as AgentSettings
from joulie.api.core import ObjectMeta
from joulie.api.hardware import (
    Boost,
    Ceiling,
    CpuCapRange,
    CpuGovernorInfo,
    CpuInfo,
    GpuCapRange,
    GpuGovernorInfo,
    GpuInfo,
    HardwareSpec,
    HardwareStatus,
    HeldCeiling,
    NodeHardware,
    PresetSupport,
)
from joulie.api.twin import (
    ControlResult,
    ControlStatus,
    CpuGovernorIntent,
    CpuIntent,
    CpuPreset,
    GpuGovernorIntent,
    GpuIntent,
    GpuPreset,
    TwinSpec,
)
from joulie.api.units import Seconds, WattRange, Watts
from joulie.nodecontrol import dvfs, gpu_presets
from joulie.nodecontrol.gpu_holders import card_cap, has_pod_caps, limits_by_card
from joulie.nodecontrol.gpu_shares import GpuCeilingDivider, GpuReading
from joulie.nodecontrol.limits import Refusal, cpu_limit, gpu_limit
from joulie.sim.replay.fleet import ReplayFleet
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import cpu_of, gpu_cap_range, gpu_of, gpu_vendor, socket_tdp_watts

_AMD_DEVICE_IDS = {
    "AMD_INSTINCT_MI210": "0x740f",
    "AMD_INSTINCT_MI250": "0x740c",
    "AMD_INSTINCT_MI250X": "0x7408",
    "AMD_INSTINCT_MI300A": "0x74a0",
    "AMD_INSTINCT_MI300X": "0x74a1",
    "AMD_INSTINCT_MI325X": "0x74a5",
    "AMD_RADEON_PRO_W7900": "0x7448",
}
# Assumed: a GPU's clock can be set in fine steps, down to a tenth of its highest.
_CLOCKS = range(100, 1001)
# Assumed, as in the emulator: the clock that a busy CPU keeps under the preset `efficiency`.
_EFFICIENCY_CLOCK = 0.9
# An agent in replay never falls silent.
_HEARTBEAT = "9999-01-01T00:00:00Z"
_NO_CPU_INTENT, _NO_GPU_INTENT = CpuIntent(), GpuIntent()


class _Limits(NamedTuple):
    """What a twin's spec comes to on one machine. `None` is no cap."""

    socket_watts: Watts | None = None
    gpu_watts: Watts | None = None
    cpu_clock: float = 1.0
    gpu_clock: float = 1.0


class SimulatedAgent:
    """Enforces the lower of a node's twin and its ceiling on a node of the fleet.

    With `splits_evenly` it ignores what each GPU draws when it divides a ceiling.
    """

    def __init__(
        self, fleet: ReplayFleet, row: int, settings: AgentSettings, *, splits_evenly: bool = False
    ) -> None:
        self.ceiling: Ceiling | None = None
        self.report = ControlStatus()
        self._fleet, self._row, self._settings = fleet, row, settings
        self._machine = machine = fleet.machines[row]
        self._splits_evenly = splits_evenly
        backends, writes = settings.backends, not settings.simulate_only
        self._caps_cpus = writes and backends.cpu_control != "none"
        self._could_cap_gpus = backends.gpu_control != "none" and machine.gpu_count > 0
        self._caps_gpus = writes and self._could_cap_gpus
        self._throttles = backends.cpu_control == "http" and backends.cpu_control_mode == "dvfs"
        self._socket_range = WattRange(0.0, socket_tdp_watts(machine))
        self._gpu_range = WattRange(*gpu_cap_range(machine))
        self._architecture = None
        if gpu_vendor(machine) == "nvidia":
            self._architecture = gpu_presets.nvidia_architecture(machine.labels, machine.gpu_model)
        self._planned, self._gpu_intent = _Limits(), _NO_GPU_INTENT
        self._cards: dict[str, Sequence[int]] = {}  # of each pod, as its kubelet would tell
        self._divider = GpuCeilingDivider()
        self._dvfs, self._dvfs_target = dvfs.DvfsState(), math.inf
        self._held: tuple[HeldCeiling | None, HeldCeiling | None] = None, None
        self._status = self._inventory()

    @property
    def next_pass_s(self) -> Seconds:
        """When a pass would change something even if the node's work stays as it is."""
        return self._fleet.now if self._dvfs_target < math.inf else self._divider.next_change_at

    def hardware(self, boot_id: str) -> NodeHardware:
        """The NodeHardware that it publishes while the Node shows this boot."""
        name, status = self._machine.name, self._status
        cpu, gpu = (held and replace(held, node_boot_id=boot_id) for held in self._held)
        status = replace(
            status, cpu=replace(status.cpu, ceiling=cpu), gpu=replace(status.gpu, ceiling=gpu)
        )
        return NodeHardware(ObjectMeta(name), spec=HardwareSpec(name, self.ceiling), status=status)

    def set_cards(self, pod: str, cards: Sequence[int]) -> bool:
        """Take in the GPUs that a pod holds. Returns whether that calls for a pass."""
        if cards:
            self._cards[pod] = cards
        else:
            self._cards.pop(pod, None)
        return bool(self._gpu_intent.standard_pods)

    def follow(self, spec: TwinSpec) -> None:
        """Take in the twin's new spec, enforce it, and update `report`."""
        cpu, gpu = spec.cpu or _NO_CPU_INTENT, spec.gpu or _NO_GPU_INTENT
        socket_watts = gpu_watts = gpu_result = None
        if self._caps_cpus:
            watts, pct = cpu.package_power_cap_watts, cpu.package_power_cap_pct_of_max
            socket_watts = cpu_limit(watts, pct, self._socket_range)
        if has_pod_caps(gpu):
            gpu_result = "applied" if self._settings.simulate_only or self._caps_gpus else "blocked"
        if gpu.power_cap:
            gpu_result = "applied" if self._settings.simulate_only else "blocked"
            limit = gpu_limit(gpu.power_cap, [self._gpu_range])
            if self._caps_gpus and not isinstance(limit, Refusal):
                gpu_watts, gpu_result = limit, "applied"
        backends, cpu_clock, gpu_clock, clock_result = self._settings.backends, 1.0, 1.0, None
        if cpu.governor and self._sets_governors(backends.cpu_control):
            cpu_clock = _cpu_clock(self._machine, cpu.governor)
        if gpu.governor or any(p.compute_clock_ceiling_pct_of_max for p in gpu.standard_pods):
            clock_result = "disabled"
            if self._sets_governors(backends.gpu_control):
                clock = self._gpu_clock(gpu.governor or GpuGovernorIntent("efficient"))
                gpu_clock = clock if clock and gpu.governor else 1.0
                clock_result = "applied" if clock else "unsupported"
        self._planned, self._gpu_intent = (
            _Limits(socket_watts, gpu_watts, cpu_clock, gpu_clock),
            gpu,
        )
        backend = "none" if self._settings.simulate_only else ""
        self.report = _report(socket_watts is not None, gpu_result, clock_result, backend)
        self.enforce()

    def enforce(self) -> None:
        """Make one pass over the hardware."""
        planned, ceiling, machine = self._planned, self.ceiling, self._machine
        socket_watts = planned.socket_watts
        gpu_watts, gpu_clocks, standard = self._planned_by_card()
        cpus_held = gpus_held = None
        if ceiling and ceiling.cpu_watts_per_socket:
            within = self._caps_cpus and not self._throttles
            cpus_held = HeldCeiling(ceiling.id, machine.sockets * within)
            if within:
                socket_watts = min(socket_watts or math.inf, ceiling.cpu_watts_per_socket)
        if ceiling and ceiling.gpu_watts:
            gpus_held = HeldCeiling(ceiling.id)
            if self._caps_gpus:
                shares, held = self._divider.divide(
                    ceiling.gpu_watts, self._gpus(gpu_watts, standard), self._fleet.now
                )
                gpu_watts, gpus_held = list(shares.values()), replace(held, id=ceiling.id)
        self._held = cpus_held, gpus_held
        if self._throttles:
            self._steer_clocks(socket_watts)
            socket_watts = None
        self._fleet.limit(self._row, socket_watts, gpu_watts, planned.cpu_clock, gpu_clocks)

    def _sets_governors(self, backend: Backend) -> bool:
        settings = self._settings
        return settings.governors.enabled and backend == "host" and not settings.simulate_only

    def _planned_by_card(self) -> tuple[list[Watts | None], list[float], Container[int]]:
        """Each card's cap and clock, and the cards that only standard work holds."""
        planned, count = self._planned, self._machine.gpu_count
        caps, clocks = [planned.gpu_watts] * count, [planned.gpu_clock] * count
        if not self._gpu_intent.standard_pods:
            return caps, clocks, ()
        holders = {card: [pod] for pod, cards in self._cards.items() for card in cards}
        limits = limits_by_card(self._gpu_intent, holders)
        sets_clocks = self._sets_governors(self._settings.backends.gpu_control)
        for card, own in limits.items():
            if own.cap_watts_per_gpu and self._caps_gpus:
                caps[card] = min(card_cap(own, self._gpu_range), planned.gpu_watts or math.inf)
            if (pct := own.compute_clock_ceiling_pct_of_max) and sets_clocks:
                clocks[card] = (
                    self._gpu_clock(GpuGovernorIntent("efficient", pct, round_up=True)) or 1.0
                )
        return caps, clocks, limits

    def _gpus(
        self, planned: Sequence[Watts | None], standard: Container[int]
    ) -> dict[str, GpuReading]:
        node = self._fleet.nodes[self._row]
        least, most = math.ceil(self._gpu_range.least), math.ceil(self._gpu_range.most)
        return {
            str(index): GpuReading(
                least,
                most,
                limit,
                None if self._splits_evenly else draw,
                planned[index],
                index in standard and not self._splits_evenly,
            )
            for index, (draw, limit) in enumerate(zip(node.power.gpus, node.gpu_caps, strict=True))
        }

    def _steer_clocks(self, socket_watts: Watts | None) -> None:
        """Take one step of the DVFS loop, which stands still while no cap binds."""
        fleet, sockets = self._fleet, self._machine.sockets
        binds = socket_watts is not None and socket_watts < self._socket_range.most
        target = (socket_watts or 0.0) * sockets if binds else math.inf
        if target > self._dvfs_target:
            self._dvfs = dvfs.DvfsState()  # a raised cap does not wait for the loop to unwind
        self._dvfs_target = target
        if binds and self._settings.backends.cpu_source != "none":
            watts = sum(fleet.nodes[self._row].power.sockets)
            self._dvfs = dvfs.step(self._dvfs, watts, target, fleet.now, self._settings.dvfs)
        fleet.throttle(self._row, self._dvfs.throttle_pct / 100)

    def _gpu_clock(self, governor: GpuGovernorIntent) -> float | None:
        """The share of their top clock that a preset leaves the GPUs; `None` if they lack it."""
        return _gpu_clock(self._machine.gpu_model, self._architecture, governor)

    def _inventory(self) -> HardwareStatus:
        machine, governor = self._machine, None
        if presets := [p for p in get_args(GpuPreset) if self._gpu_clock(GpuGovernorIntent(p))]:
            governor = GpuGovernorInfo(
                gpu_vendor(machine), presets=_listed(*presets), writable=True
            )
        cpu_name, gpu_name = _reported_names(machine)
        cpu = CpuInfo(
            raw_model=cpu_name,
            model=machine.cpu_model,
            sockets=machine.sockets,
            total_cores=round(machine.cores),
            cap_range=CpuCapRange(max_watts_per_socket=self._socket_range.most),
            cap_scope="package",
            governor=CpuGovernorInfo(presets=_listed(*get_args(CpuPreset)), boost=Boost()),
        )
        gpu = GpuInfo(
            model=machine.gpu_model,
            raw_model=gpu_name,
            count=machine.gpu_count,
            cap_range_per_gpu=GpuCapRange(self._gpu_range.least, self._gpu_range.most),
            control_available=self._caps_gpus,
            could_control=self._could_cap_gpus if self._settings.simulate_only else None,
            governor=governor,
            holders_known=self._settings.backends.gpu_control == "host" and machine.gpu_count > 0,
        )
        return HardwareStatus(updated_at=_HEARTBEAT, cpu=cpu, gpu=gpu)


def _reported_names(machine: Machine) -> tuple[str, str]:
    """The CPU's and the GPU's own names, which keep them apart from the models that stand in."""
    if (stated := machine.stated) is None:
        return "", machine.gpu_product
    cpu = cpu_of(machine)
    cpu_name = stated.cpu or f"unnamed CPU of {cpu.cores} cores and {cpu.tdp_watts:g} W"
    if stated.gpu or not machine.gpu_count:
        return cpu_name, machine.gpu_product
    gpu = gpu_of(machine)
    return cpu_name, f"unnamed GPU of {gpu.memory_gb_per_s:g} GB/s and {gpu.max_cap_watts:g} W"


@lru_cache(maxsize=1024)
def _gpu_clock(
    model: str, architecture: gpu_presets.Architecture | None, governor: GpuGovernorIntent
) -> float | None:
    preset, up, lowest, top = governor.preset, governor.round_up, _CLOCKS[0], _CLOCKS[-1]
    pct = governor.compute_clock_ceiling_pct_of_max or gpu_presets.DEFAULT_CEILING_PCT
    if architecture:
        locks = gpu_presets.nvidia_locks(preset, pct, architecture, _CLOCKS, (), round_up=up)
        return locks.get("graphics", (top, top))[1] / top
    level = gpu_presets.amd_level(preset, _AMD_DEVICE_IDS.get(model, ""))
    ceiling = gpu_presets.amd_ceiling(pct, lowest, top, round_up=up)
    clocks = {gpu_presets.CEILING_LEVEL: ceiling, "low": lowest}
    return None if level is None else clocks.get(level, top) / top


def _cpu_clock(machine: Machine, governor: CpuGovernorIntent) -> float:
    model, share = cpu_of(machine), 1.0
    if governor.boost == "off":
        share = model.base_ghz / model.sustained_ghz
    return min(share, _EFFICIENCY_CLOCK) if governor.preset == "efficiency" else share


@lru_cache
def _listed(*presets: str) -> tuple[PresetSupport, ...]:
    return tuple(map(PresetSupport, presets))


@lru_cache
def _report(
    caps_cpus: bool, gpu_cap: str | None, gpu_clock: str | None, backend: str
) -> ControlStatus:
    return ControlStatus(
        cpu=ControlResult(result="applied") if caps_cpus else None,
        gpu=ControlResult(backend, gpu_cap) if gpu_cap else None,
        gpu_governor=ControlResult(result=gpu_clock) if gpu_clock else None,
    )
