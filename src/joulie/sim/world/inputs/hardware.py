"""Matches the hardware that an inventory names to the models that can be simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from joulie.api.catalog import normalise_model
from joulie.api.text import quoted
from joulie.api.units import Watts
from joulie.sim.world.inputs.notes import NoteCollector
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import CPU_MODELS, GPU_MODELS, GpuRatings, find_cpu, find_gpu

MAX_CORES = 8192
MAX_SOCKETS = 64
MAX_MEMORY_GIB = 2**17
MAX_GPUS = 256

_FALLBACK_CPU = "INTEL_XEON_GOLD_6252"
_THREADS_PER_CORE = 2
# The first word that a name holds decides. G2 and G3 are Alibaba's undisclosed models.
_GPU_SUBSTITUTE_BY_WORD = {
    **dict.fromkeys(("g2", "l4"), "NVIDIA_A10"),
    "g3": "NVIDIA_A100",
    "pcie h100": "NVIDIA_H100_NVL",
    **dict.fromkeys(("h100", "h200", "h800", "gh200", "b200"), "NVIDIA_H100_SXM"),
    "l40": "NVIDIA_L40S",
    "radeon": "AMD_RADEON_PRO_W7900",
    **dict.fromkeys(("amd", "instinct"), "AMD_INSTINCT_MI300X"),
    "intel": "INTEL_DATA_CENTER_GPU_FLEX_170",
}
_FALLBACK_GPU = "NVIDIA_A100"


@dataclass(frozen=True)
class StatedHardware:
    """A node's hardware as its inventory names it. An empty or zero field was not stated."""

    cores: float
    memory_gib: float
    cpu: str = ""
    sockets: int = 0
    gpu: str = ""
    gpu_vendor: str = ""
    gpu_count: int = 0
    gpu_min_cap_watts: Watts | None = None
    gpu_max_cap_watts: Watts | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for what, value, most in (
            ("cores", self.cores, MAX_CORES),
            ("GiB of memory", self.memory_gib, MAX_MEMORY_GIB),
        ):
            if not 0 < value <= most:
                raise ValueError(f"{value:g} {what}; a node has above 0 and at most {most:,}")
        if not 0 <= self.gpu_count <= MAX_GPUS:
            raise ValueError(f"{self.gpu_count:g} GPUs; a node has 0 to {MAX_GPUS}")
        if self.sockets > MAX_SOCKETS:
            raise ValueError(f"{self.sockets} sockets; a node has at most {MAX_SOCKETS}")


def identify(name: str, hardware: StatedHardware, tally: NoteCollector) -> Machine:
    """Return the machine that simulates this hardware, noting each substitute and guess."""
    cpu = find_cpu(hardware.cpu)
    if cpu is None:
        cpu = CPU_MODELS[_FALLBACK_CPU]
        tally.count("cpuStandIn", _substitution_text("CPU", hardware.cpu, cpu.key), name)
    sockets = hardware.sockets
    if not sockets:
        sockets = max(1, round(hardware.cores / (_THREADS_PER_CORE * cpu.cores)))
        tally.count("socketsAssumed", "Sockets not stated, so inferred at two threads a core", name)
    gpu = _gpu_model(name, hardware, tally) if hardware.gpu_count else None
    return Machine(
        name=name,
        cpu_model=cpu.key,
        sockets=sockets,
        cores=hardware.cores,
        memory_gib=hardware.memory_gib,
        gpu_model=gpu.key if gpu else "",
        gpu_count=hardware.gpu_count,
        gpu_product=hardware.gpu if gpu else "",
        gpu_min_cap_watts=hardware.gpu_min_cap_watts if gpu else None,
        gpu_max_cap_watts=hardware.gpu_max_cap_watts if gpu else None,
        labels=hardware.labels,
    )


def _gpu_model(name: str, hardware: StatedHardware, tally: NoteCollector) -> GpuRatings:
    if model := find_gpu(hardware.gpu):
        return model
    words = set(normalise_model(f"{hardware.gpu_vendor} {hardware.gpu}").split())
    keys = (key for hint, key in _GPU_SUBSTITUTE_BY_WORD.items() if words.issuperset(hint.split()))
    model = GPU_MODELS[next(keys, _FALLBACK_GPU)]
    tally.count("gpuStandIn", _substitution_text("GPU", hardware.gpu, model.key), name)
    return model


def _substitution_text(part: str, stated: str, key: str) -> str:
    problem = f"{part} {quoted(stated)} is unknown" if stated else f"{part} model not stated"
    return f"{problem}, so {key} stands in"
