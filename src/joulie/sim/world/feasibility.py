"""Says whether a job could ever run on a machine, whatever else runs there."""

from collections.abc import Mapping

from joulie.api.units import GIB
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import GPU_MODELS


def requestable(thing: Job | Machine) -> tuple[int, int]:
    """Return a job's request, or a machine's capacity, in whole millicores and bytes.

    Kubernetes counts in these, and no sum of them misses by a rounding error.
    """
    return round(thing.cores * 1000), round(thing.memory_gib * GIB)


def fits(job: Job, machine: Machine) -> bool:
    """Return whether the job could run on the machine if that were empty."""
    (cpu, memory), (has_cpu, has_memory) = requestable(job), requestable(machine)
    return (
        cpu <= has_cpu
        and memory <= has_memory
        and job.gpus <= machine.gpu_count
        and accepts_gpu(job, machine)
        and accepts_labels(job, machine.labels)
    )


def accepts_gpu(job: Job, machine: Machine) -> bool:
    """Return whether the machine's GPUs are of a vendor and model that the job can use."""
    if not job.gpus:
        return True
    if not machine.gpu_count or job.gpu_vendor not in ("", GPU_MODELS[machine.gpu_model].vendor):
        return False
    return not job.gpu_models or machine.gpu_product in job.gpu_models


def accepts_labels(job: Job, labels: Mapping[str, str]) -> bool:
    """Return whether a node's labels meet the job's selector and required affinity."""
    return not job.node_terms or any(
        all(requirement.matches(labels) for requirement in term) for term in job.node_terms
    )
