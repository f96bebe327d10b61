"""Sets aside the jobs that no node could ever run, and says why."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from joulie.sim.world.feasibility import accepts_gpu, accepts_labels, fits
from joulie.sim.world.inputs.notes import NoteCollector
from joulie.sim.world.inputs.trace import Trace
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine


def admit(jobs: Sequence[Job], machines: Sequence[Machine]) -> Trace:
    """Return the jobs that fit some machine, with notes on the others.

    A gang stays or goes as one.
    """
    kinds = list({kind_of(machine): machine for machine in machines}.values())

    @cache
    def obstacle(shape: Job) -> str:
        hosts = machines if shape.node_terms else kinds
        if any(fits(shape, host) for host in hosts):
            return ""
        if not any(accepts_gpu(shape, host) for host in hosts):
            return "none has a GPU that it accepts"
        if not any(accepts_labels(shape, host.labels) for host in hosts):
            return "none has the labels that it selects"
        return "none has enough GPUs, cores and memory"

    obstacles = [obstacle(shape_of(job)) for job in jobs]
    broken_gangs = {job.gang for job, why in zip(jobs, obstacles, strict=True) if why and job.gang}
    tally, admitted = NoteCollector("job"), []
    for job, why in zip(jobs, obstacles, strict=True):
        if why:
            tally.count("jobsUnfit", f"Left out for fitting no node, as {why}", job.name)
        elif job.gang in broken_gangs:
            tally.count("jobsUnfit", "Left out with a gang member that fits no node", job.name)
        else:
            admitted.append(job)
    return Trace(tuple(admitted), tally.notes())


def shape_of(job: Job) -> Job:
    """Return the job without its name and times, so that equal requests compare equal."""
    return replace(job, name="", submit_s=0.0, cpu_work_s=0.0, gpu_work_s=0.0, gang="")


def kind_of(m: Machine) -> tuple[str, str, int, str, int, float, float]:
    """Return a key that is equal for equal hardware, and that sorts by GPU first."""
    return m.gpu_product, m.gpu_model, m.gpu_count, m.cpu_model, m.sockets, m.cores, m.memory_gib
