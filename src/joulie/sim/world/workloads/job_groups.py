"""The jobs that a scenario lists one group at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from joulie.api.core import Affinity
from joulie.api.errors import InputError
from joulie.api.gpus import gpu_share
from joulie.api.quantities import parse_quantity
from joulie.api.text import quoted
from joulie.api.times import parse_duration
from joulie.api.units import GIB
from joulie.sim.world.inputs import pods
from joulie.sim.world.inputs.documents import as_text, convert
from joulie.sim.world.inputs.job_tables import lasting
from joulie.sim.world.inputs.notes import Tally
from joulie.sim.world.inputs.trace import MAX_JOBS, Trace, trace_of
from joulie.sim.world.jobs import Job, PodDetails
from joulie.sim.world.workloads.schema import JobGroup


def trace_of_groups(groups: Sequence[JobGroup], where: str) -> Trace:
    if sum(group.count * group.pods for group in groups) > MAX_JOBS:
        raise InputError(f"{where}: more than the limit of {MAX_JOBS:,} jobs; lower a count")
    jobs = (job for i, group in enumerate(groups) for job in _jobs(group, f"{where}[{i}]"))
    return trace_of(jobs, where, Tally("job"))


def amount(
    parse: Callable[[str], float], value: str | float, where: str, *, may_be_zero: bool = False
) -> float:
    """A quantity or a duration, or an error that names its field."""
    try:
        parsed = parse(value if isinstance(value, str) else f"{value:.15g}")
    except ValueError as exc:
        raise InputError(f"{where}: {exc}") from exc
    if parsed < 0 or not (parsed or may_be_zero):
        raise InputError(f"{where}: {value} is too little; give more than 0")
    return parsed


def _jobs(group: JobGroup, where: str) -> Iterator[Job]:
    job = _first_job(group, where)
    every_s = amount(parse_duration, group.every, f"{where}.every", may_be_zero=True)
    for index in range(group.count):
        name = f"{group.name}-{index}"
        details = replace(job.pod, workload_id=name)
        for pod in range(group.pods):
            yield replace(
                job,
                name=f"{name}-{pod}" if group.pods > 1 else name,
                submit_s=index * every_s,
                gang=name if group.gang else "",
                pod=details,
            )


def _first_job(group: JobGroup, where: str) -> Job:
    gpus, resource = (group.gpus.count, group.gpus.resource) if group.gpus else (0, "")
    if resource and not gpu_share(resource):
        raise InputError(
            f"{where}.gpus.resource: {quoted(resource)} is no GPU; name one such as nvidia.com/gpu"
        )
    selector = as_text(group.node_selector or {})
    affinity = convert(group.affinity or {}, Affinity, f"{where}.affinity")
    try:
        performance = pods.is_performance_class(group.intent_class, affinity, selector)
        profile = pods.work_profile(group.work_class, group.profile, group.sensitivity, gpus=gpus)
    except ValueError as exc:
        raise InputError(f"{where}: {exc}") from exc
    requests = group.requests
    memory = amount(parse_quantity, requests.memory, f"{where}.requests.memory", may_be_zero=True)
    job = Job(
        name=group.name,
        submit_s=0.0,
        cpu_work_s=0.0,
        gpu_work_s=0.0,
        cores=amount(parse_quantity, requests.cpu, f"{where}.requests.cpu"),
        memory_gib=memory / GIB,
        gpus=gpus,
        performance=performance,
        gpu_vendor=pods.gpu_vendor(resource) if resource else "",
        node_terms=pods.node_terms(affinity, selector),
        profile=profile,
        pod=PodDetails(
            workload_type=group.name,
            gpu_resource=resource,
            node_selector=selector,
            affinity=group.affinity,
            tolerations=group.tolerations or (),
        ),
    )
    return lasting(job, amount(parse_duration, group.runtime, f"{where}.runtime"))
