"""The parts of a job that traces and scenarios both state in Kubernetes' terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

from joulie.api import labels
from joulie.api.core import Affinity
from joulie.api.errors import suggestion
from joulie.api.pod_details import Toleration
from joulie.api.pods import excludes_eco
from joulie.api.selectors import Requirement
from joulie.api.text import quoted
from joulie.api.units import Seconds, clamp
from joulie.sim.world.inputs.documents import Finite, Strict
from joulie.sim.world.jobs import Job, WorkProfile

# Passed on as they are: the API server judges them.
Tolerations: TypeAlias = tuple[dict[str, str | int | None], ...]

MALFORMED_TOLERATION = "Ignored a toleration that the API server would refuse"
ROUNDED_UP = "GPU fraction rounded up to a whole GPU"

_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")
_CPU_UTILIZATION = {"compute_bound": 0.95, "memory_bound": 0.6, "io_bound": 0.2, "mixed": 0.65}
_GPU_UTILIZATION = {
    "compute_bound": 0.95,
    "memory_bound": 0.7,
    "bandwidth_bound": 0.7,
    "mixed": 0.8,
}


class WorkClass(Strict, frozen=True):
    """What bounds a job's CPU work and its GPU work, such as `cpu.memory_bound`."""

    cpu: str = ""
    """`cpu.mixed` (the default), `cpu.compute_bound`, `cpu.memory_bound` or `cpu.io_bound`."""
    gpu: str = ""
    """`gpu.mixed` (the default), `gpu.compute_bound`, `gpu.memory_bound` or `gpu.bandwidth_bound`.
    """


class UsageProfile(Strict, frozen=True):
    """How hard a job uses each resource, from 0 to 1, where its trace says so."""

    cpu_utilization: Finite | None = None
    """The share of its requested cores that it keeps busy."""
    gpu_utilization: Finite | None = None
    """The share of its GPUs that it keeps busy."""
    memory_intensity: Finite | None = None
    """How far it waits for memory, which makes a lower CPU clock cost it less."""
    io_intensity: Finite | None = None
    """How far it waits for I/O, which does the same."""
    cpu_feed_intensity_gpu: Finite | None = None
    """The share of a CPU slowdown that reaches its GPUs."""
    peer_transfer_intensity: Finite | None = None
    """This key is accepted and has no effect."""


class Sensitivity(Strict, frozen=True):
    """Factors from 0 to 1 on the speed that a job loses to CPU and GPU limits."""

    cpu: Finite = 1.0
    """The factor for CPU limits."""
    gpu: Finite = 1.0
    """The factor for GPU limits."""


def is_performance_class(
    word: str, affinity: Affinity | None = None, selector: Mapping[str, str] | None = None
) -> bool:
    """Return whether a job is in the performance class, by name or because it avoids eco nodes.

    Raises `ValueError` on a word that is neither class.
    """
    classes = ("performance", "standard")
    if word.strip().lower() not in ("", *classes):
        raise ValueError(f"{quoted(word)} is not a class; {suggestion(word, classes)}")
    return (
        word.strip().lower() == "performance"
        or excludes_eco(affinity)
        or (selector or {}).get(labels.POWER_PROFILE) == "performance"
    )


def gpu_vendor(resource: str) -> str:
    """Return the vendor of a GPU resource such as `amd.com/gpu`. The default is NVIDIA."""
    return next((vendor for vendor in ("amd", "intel") if f"{vendor}.com" in resource), "nvidia")


def node_terms(
    affinity: Affinity | None, selector: Mapping[str, str]
) -> tuple[tuple[Requirement, ...], ...]:
    """Combine a selector and a required affinity into alternative sets of label requirements.

    Those on the power profile are left out, because the job's class carries them.
    """
    common = [Requirement(key, "In", (value,)) for key, value in selector.items()]
    stated = [
        [rule.requirement for rule in term.match_expressions]
        for term in (affinity.required_terms if affinity else ())
    ]
    terms = tuple(
        tuple(rule for rule in (*common, *term) if rule.key != labels.POWER_PROFILE)
        for term in stated or [[]]
    )
    return terms if all(terms) else ()


def tolerations_of(stated: Tolerations | None) -> tuple[Toleration, ...]:
    """Convert stated tolerations, leaving out those that the API server would refuse.

    A caller that gets fewer than it gave should say so, with `MALFORMED_TOLERATION`.
    """
    return tuple(filter(None, map(_toleration, stated or ())))


def with_duration(job: Job, duration_s: Seconds) -> Job:
    """Return the job with this duration as work for its GPUs, or for its cores if it has none."""
    if job.gpus:
        return replace(job, gpu_work_s=duration_s)
    return replace(job, cpu_work_s=duration_s)


def work_profile(
    work_class: WorkClass, stated: UsageProfile, sensitivity: Sensitivity, *, gpus: int
) -> WorkProfile:
    """Build a job's profile from what is stated, and otherwise from what is usual for its class.

    Raises `ValueError` on an unknown class.
    """
    cpu = _class_word("cpu", work_class.cpu, _CPU_UTILIZATION)
    gpu = _class_word("gpu", work_class.gpu, _GPU_UTILIZATION)
    memory_bound = not {cpu, gpu}.isdisjoint({"memory_bound", "bandwidth_bound"})
    memory = 0.85 if memory_bound else 0.2 if cpu == "io_bound" else 0.45
    return WorkProfile(
        cpu_utilization=_share(stated.cpu_utilization, _CPU_UTILIZATION[cpu]),
        gpu_utilization=_share(stated.gpu_utilization, _GPU_UTILIZATION[gpu]) if gpus else 0.0,
        memory_intensity=_share(stated.memory_intensity, memory),
        io_intensity=_share(stated.io_intensity, 0.85 if cpu == "io_bound" else 0.1),
        cpu_feed_intensity=_share(stated.cpu_feed_intensity_gpu, 0.45 if gpus else 0.0),
        cpu_sensitivity=_share(sensitivity.cpu, 1.0),
        gpu_sensitivity=_share(sensitivity.gpu, 1.0),
    )


def stated_profile(stated: UsageProfile, sensitivity: Sensitivity) -> WorkProfile:
    """Build a job's profile from what is stated, leaving the rest to chance."""
    shares = (
        *(stated.cpu_utilization, stated.gpu_utilization, stated.memory_intensity),
        *(stated.io_intensity, stated.cpu_feed_intensity_gpu),
    )
    cpu, gpu, memory, io, feed = (share and clamp(share, 0.0, 1.0) for share in shares)
    return WorkProfile(
        cpu, gpu, memory, io, feed, _share(sensitivity.cpu, 1.0), _share(sensitivity.gpu, 1.0)
    )


def _toleration(stated: Mapping[str, str | int | None]) -> Toleration | None:
    key, operator, value, effect = (
        "" if stated.get(name) is None else str(stated[name])
        for name in ("key", "operator", "value", "effect")
    )
    operator = operator or "Equal"
    valid = not value if operator == "Exists" else operator == "Equal" and key
    return Toleration(key, operator, value, effect) if valid and effect in _EFFECTS else None


def _class_word(device: Literal["cpu", "gpu"], text: str, known: Mapping[str, float]) -> str:
    word = text.strip().lower().removeprefix(f"{device}.") or "mixed"
    if word not in known:
        remedy = suggestion(text, (f"{device}.{name}" for name in known))
        raise ValueError(f"{quoted(text)} is not a {device.upper()} work class; {remedy}")
    return word


def _share(stated: float | None, usual: float) -> float:
    return usual if stated is None else clamp(stated, 0.0, 1.0)
