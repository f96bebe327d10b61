"""The processors that the world can simulate: the catalogue's, with what only the world knows.

docs/simulator/physics.md says what is assumed.
"""

from collections.abc import Mapping
from dataclasses import replace

from joulie.api.catalog import BuiltinCpu, BuiltinGpu, CpuEntry, GpuEntry
from joulie.api.units import Watts
from joulie.config.catalog import builtin_catalog
from joulie.sim.world.machines import Machine
from joulie.sim.world.ratings import CpuRatings, GpuRatings

_RESERVED_CORES_SHARE = 0.1
_BUILTIN = builtin_catalog().builtin

# The lowest clock and the fitted curve, by model, else by generation, else by vendor.
_CPU_PHYSICS = {
    "AMD_EPYC_9654": (1.5, "epyc-9654"),
    "AMD_EPYC_9655": (1.5, "epyc-9655"),
    "AMD_EPYC_9965": (1.5, "epyc-9965"),
    "INTEL_XEON_SILVER_4216": (0.8, "xeon-2nd"),
    **dict.fromkeys(("broadwell", "skylake", "cascade-lake"), (1.0, "xeon-2nd")),
    "intel": (0.8, "xeon-3rd"),
    "amd": (1.5, "epyc"),
    "arm": (1.0, "epyc"),  # no Arm server is among the measurements
}
# The idle draw and the least cap that the driver accepts. Other models have the catalogue's cap.
_GPU_PHYSICS = {
    "NVIDIA_H100_NVL": (58.6, 200),
    "NVIDIA_H100_SXM": (69.6, 200),
    "NVIDIA_L40S": (36.3, 100),
    "NVIDIA_A100": (55, 100),
    "NVIDIA_A100_SXM_40GB": (55, 100),
    "NVIDIA_A40": (30, 100),
    "NVIDIA_A10": (20, 100),
    "NVIDIA_V100": (35, 100),
    "NVIDIA_P100": (28, 125),
    "NVIDIA_T4": (12, 60),
    "AMD_INSTINCT_MI300X": (120, 400),
    "AMD_RADEON_PRO_W7900": (10.8, 200),
    "INTEL_DATA_CENTER_GPU_FLEX_170": (30, 75),
    "INTEL_DATA_CENTER_GPU_MAX_1100": (50, 150),
    "INTEL_DATA_CENTER_GPU_MAX_1550": (100, 300),
}
_GPU_IDLE_OF_RATED = 0.13  # assumed, from the middle of those above
# Speeds are against a V100 at the rate of its SXM form, which the PCIe card is taken to reach.
_TFLOPS = {"NVIDIA_V100": 125}


def cpu_ratings(entry: CpuEntry, like: BuiltinCpu) -> CpuRatings:
    """Return the ratings of a catalogue's CPU. `like` gives those that the entry lacks."""
    names = like.entry.key, like.generation, like.entry.vendor
    min_ghz, curve = next(_CPU_PHYSICS[name] for name in names if name in _CPU_PHYSICS)
    rated = entry.efficiency or like.efficiency
    own_curve = rated.power_by_load != like.efficiency.power_by_load
    return CpuRatings(
        entry.key,
        max(1, round(rated.cores)),
        entry.max_watts,
        min_ghz,
        entry.base_ghz,
        entry.boost_ghz,
        rated.work_per_clock,
        curve,
        rated.power_by_load if own_curve else None,
    )


def gpu_ratings(entry: GpuEntry, like: BuiltinGpu) -> GpuRatings:
    """Return the ratings of a catalogue's GPU. `like` gives those that the entry lacks."""
    rated, most = entry.efficiency or like.efficiency, entry.max_watts
    idle = (entry.efficiency and entry.efficiency.idle_w) or _GPU_IDLE_OF_RATED * most
    ratings = GpuRatings(
        entry.key,
        like.entry.vendor,
        idle,
        entry.min_watts,
        most,
        rated.half_precision_tflops,
        rated.memory_gb_per_s,
    )
    if entry.key != like.entry.key:
        return ratings
    # What a site's file leaves as it was, the world still knows better.
    true_idle, true_least = _GPU_PHYSICS.get(entry.key, (idle, entry.min_watts))
    if rated.idle_w == like.efficiency.idle_w:
        ratings = replace(ratings, idle_watts=true_idle)
    if entry.min_watts == like.entry.min_watts:
        ratings = replace(ratings, min_cap_watts=true_least)
    if rated.half_precision_tflops == like.efficiency.half_precision_tflops:
        tflops = _TFLOPS.get(entry.key, rated.half_precision_tflops)
        ratings = replace(ratings, half_precision_tflops=tflops)
    return ratings


CPU_MODELS: Mapping[str, CpuRatings] = {
    key: cpu_ratings(cpu.entry, cpu) for key, cpu in _BUILTIN.cpus.items()
}
GPU_MODELS: Mapping[str, GpuRatings] = {
    key: gpu_ratings(gpu.entry, gpu) for key, gpu in _BUILTIN.gpus.items()
}


def find_cpu(name: str) -> CpuRatings | None:
    """Return the builtin CPU model with this key, alias or /proc/cpuinfo name, if there is one."""
    entry = builtin_catalog().cpu(name)
    return CPU_MODELS[entry.key] if entry else None


def find_gpu(name: str) -> GpuRatings | None:
    """Return the builtin GPU model with this key, alias or product name, if there is one."""
    entry = builtin_catalog().gpu(name)
    return GPU_MODELS[entry.key] if entry else None


def cpu_of(machine: Machine) -> CpuRatings:
    """Return the ratings of a machine's CPUs."""
    return machine.site_cpu or CPU_MODELS[machine.cpu_model]


def gpu_of(machine: Machine) -> GpuRatings:
    """Return the ratings of the GPUs of a machine that has some."""
    return machine.site_gpu or GPU_MODELS[machine.gpu_model]


def host_share(machine: Machine) -> float:
    """Return the share of its physical sockets that a machine has, which is below 1 for a VM."""
    share = machine.cores / (machine.sockets * cpu_of(machine).cores)
    return 1.0 if share >= 1 - _RESERVED_CORES_SHARE else share


def socket_tdp_watts(machine: Machine) -> Watts:
    """Return the rated power of each of a machine's sockets, or of a VM's share of one."""
    usual = cpu_of(machine).tdp_watts * host_share(machine)
    return machine.overrides.cpu_rating(usual)


def gpu_cap_range(machine: Machine) -> tuple[Watts, Watts]:
    """Return the least and the greatest power limit of each GPU, or zeros if there is none."""
    if not machine.gpu_count:
        return 0.0, 0.0
    model = gpu_of(machine)
    most = machine.gpu_max_cap_watts or model.max_cap_watts
    return min(machine.gpu_min_cap_watts or model.min_cap_watts, most), most


def peak_watts(machine: Machine) -> Watts:
    """Return the rated power of all of a machine's processors, which is its weight in the load."""
    cpus = machine.sockets * socket_tdp_watts(machine)
    return cpus + machine.gpu_count * gpu_cap_range(machine)[1]


def gpu_vendor(machine: Machine) -> str:
    """Return the vendor of a machine's GPUs, or "" if it has none."""
    return gpu_of(machine).vendor if machine.gpu_count else ""
