"""Reads and writes the simulator's own trace format, which has one JSON object a line."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from joulie.api.core import Affinity, Model, ResourceList
from joulie.api.errors import InputError
from joulie.api.gpu_resources import gpu_share
from joulie.api.jobs import LONGEST_WAIT
from joulie.api.quantities import parse_quantity
from joulie.api.text import quoted
from joulie.api.units import GIB
from joulie.config.files import MIB
from joulie.config.notes import Note, NoteCollector
from joulie.config.spelling import misspelt_keys
from joulie.sim.world.inputs import pods
from joulie.sim.world.inputs.documents import Finite, convert, decode_json
from joulie.sim.world.jobs import Job, PodDetails

MAX_LINE_BYTES = 16 * MIB

_DEFAULT_CPU_UNITS = 1000.0
_NO_CPU_UNITS = 1e-9  # 0 would mean the default
_WHOLE_GPU_KEYS = ("nvidia.com/gpu", "amd.com/gpu", "gpu")


# Generators add keys of their own to a trace, so these three accept any.
class _LenientWorkClass(pods.WorkClass, frozen=True, forbid_unknown_fields=False):
    """What bounds the job's CPU work and its GPU work."""


class _LenientUsageProfile(pods.UsageProfile, frozen=True, forbid_unknown_fields=False):
    """How hard the job uses each resource, from 0 to 1. The defaults follow its `workloadClass`."""


class _LenientSensitivity(pods.Sensitivity, frozen=True, forbid_unknown_fields=False):
    """Factors from 0 to 1 on the speed that the job loses to limits."""


class _JobPodTemplate(Model, frozen=True):
    """A job's `podTemplate`: its requests and its rules on nodes."""

    requests: ResourceList | None = None
    """`cpu` (by default 1), `memory` and a GPU resource, which also picks the vendor. A MIG or
    shared unit takes a whole GPU, and a job with a fraction of a unit is skipped.
    """
    affinity: dict[str, Any] | None = None
    """A pod's affinity, of which replay uses the required node affinity."""
    node_selector: dict[str, str] | None = None
    """The labels that a node must have."""
    tolerations: pods.Tolerations | None = None
    """A pod's tolerations. Replay ignores one that the API server would refuse."""
    node_name: Any = None
    """For replay: where the job is running at time 0. A value that is not text is ignored, since
    other generators may mean something else by it.
    """


class _WorkUnits(Model, frozen=True):
    """A job's `work`: its request multiplied by its seconds, for CPUs and for GPUs."""

    cpu_units: Finite = 0.0
    """The CPU work, where 0 stands for 1000."""
    gpu_units: Finite = 0.0
    """The GPU work. The job ends when both are done."""


class _JobLine(Model, frozen=True):
    """One line of a JSONL trace, which describes a job and must also have `"type": "job"`.

    A trace is a file, or the `*.jsonl` files of a directory. Unknown keys and lines of `"type":
    "workload"` are ignored.
    """

    job_id: str | int
    """The job's name."""
    schema_version: str = ""
    """`v2` or `v3`."""
    submit_time_offset_sec: Annotated[float, Meta(ge=0, le=1e18)] = 0.0
    """When the job is submitted, in seconds."""
    namespace: str = ""
    """Its namespace, in a run on a cluster."""
    workload_id: str = ""
    """The workload that it belongs to."""
    workload_type: str = ""
    """In a run on a cluster, a name by which assertions can select it."""
    pod_role: str = ""
    """In a run on a cluster, its role within its workload."""
    gang: bool = False
    """Whether it starts together with the other jobs of its `workloadId`."""
    intent_class: str = ""
    """`performance`, or by default `standard`. A job that avoids eco nodes is always in the
    performance class.
    """
    pod_template: _JobPodTemplate = field(default_factory=_JobPodTemplate)
    work: _WorkUnits = field(default_factory=_WorkUnits)
    sensitivity: _LenientSensitivity = field(default_factory=_LenientSensitivity)
    workload_class: _LenientWorkClass = field(default_factory=_LenientWorkClass)
    workload_profile: _LenientUsageProfile = field(default_factory=_LenientUsageProfile)
    draw_profile: bool = False
    """Whether to leave what `workloadProfile` does not state to chance, and not to the
    `workloadClass`.
    """
    start_within_sec: Annotated[float, Meta(ge=0, le=LONGEST_WAIT)] | None = None
    """For replay: how many seconds deferral may hold it."""
    suspendable: bool = False
    """For replay: whether a DemandResponse may suspend it."""


_shared_profile = lru_cache(maxsize=1024)(pods.work_profile)


def jsonl_jobs(
    text: str, source: str, units_per_s: float, tally: NoteCollector, taken: set[str] | None = None
) -> Iterator[Job]:
    """Read the jobs of a JSONL trace.

    `units_per_s` is the work that one core or GPU does in a second. With `taken`, which gains each
    name, a name that is used twice is an error.
    """
    for number, line in enumerate(text.split("\n"), start=1):
        where = f"{source}, line {number}"
        if not line.strip():
            continue
        if len(line.encode()) > MAX_LINE_BYTES:
            raise InputError(f"{where}: longer than {MAX_LINE_BYTES // MIB} MiB; shorten it")
        stated = {k: v for k, v in decode_json(line, dict, where).items() if v is not None}
        kind = str(stated.get("type")).strip().lower()
        if kind == "workload":
            continue
        if "servicesVersion" in stated and kind != "job":
            raise InputError(
                f"{source}: a file of services; name it in a scenario's workload.services"
            )
        if kind != "job" or stated.get("jobId", "") == "":
            what = 'Skipped for want of "type": "job" or a "jobId"'
            tally.extend([Note("linesSkipped", what, 1, "line", f"at line {number}")])
            continue
        for remark in misspelt_keys(stated, _JobLine):
            tally.extend([Note("keysIgnored", remark, 1, "line", f"at line {number}")])
        try:
            job = _job(convert(stated, _JobLine, where), where, units_per_s, tally)
        except ValueError as exc:
            raise InputError(f"{where}: {exc}") from exc
        if job and taken is not None:
            if job.name in taken:
                raise InputError(f"{where}: jobId {quoted(job.name)} is used twice; rename one")
            taken.add(job.name)
        if job:
            yield job


def jsonl_line(job: Job, units_per_s: float) -> bytes:
    """Encode a job as one line of a trace.

    It reads back as the same job if that is a batch job that the scheduler places, and `job.pod`
    states its GPU resource and its rules on nodes.
    """
    pod, profile = job.pod, job.profile
    requests: ResourceList = {"cpu": repr(job.cores), "memory": str(round(job.memory_gib * GIB))}
    if job.gpus:
        requests[pod.gpu_resource] = str(job.gpus)
    record = _JobLine(
        job_id=job.name,
        schema_version="v3",
        submit_time_offset_sec=job.submit_s,
        namespace=pod.namespace,
        workload_id=job.gang or pod.workload_id,
        workload_type=pod.workload_type,
        pod_role=pod.role,
        gang=bool(job.gang),
        intent_class=job.workload_class,
        pod_template=_JobPodTemplate(
            requests,
            dict(pod.affinity or {}) or None,
            dict(pod.node_selector or {}) or None,
            tuple(map(dict, pod.tolerations)) or None,
        ),
        work=_WorkUnits(
            job.cpu_work_s * job.cores * units_per_s or _NO_CPU_UNITS,
            job.gpu_work_s * job.gpus * units_per_s,
        ),
        sensitivity=_LenientSensitivity(profile.cpu_sensitivity, profile.gpu_sensitivity),
        workload_profile=_LenientUsageProfile(
            *(profile.cpu_utilization, profile.gpu_utilization, profile.memory_intensity),
            *(profile.io_intensity, profile.cpu_feed_intensity),
        ),
        draw_profile=True,
        start_within_sec=job.start_within_s or None,
        suspendable=job.suspendable,
    )
    fields = {"type": "job", **msgspec.to_builtins(record)}
    fields.pop("workloadClass", None)
    return msgspec.json.encode(fields) + b"\n"


def _job(record: _JobLine, where: str, units_per_s: float, tally: NoteCollector) -> Job | None:
    if record.schema_version not in ("", "v2", "v3"):
        raise ValueError(f"schemaVersion {quoted(record.schema_version)} is unknown; use v2 or v3")
    name, template = str(record.job_id), record.pod_template
    requests, selector = template.requests or {}, template.node_selector or {}
    resource = _gpu_resource(requests)
    units = _request(requests, resource)
    if not units.is_integer():
        tally.count("jobsSkipped", "Skipped for asking for a fraction of a GPU resource", name)
        return None
    gpus = int(units)
    if gpus and (resource.endswith(".shared") or "mig-" in resource or "_nps" in resource):
        tally.count("gpusRoundedUp", "Given a whole GPU for each shared or partial one", name)
    cores = _request(requests, "cpu") or 1.0
    cpu_units = record.work.cpu_units if record.work.cpu_units > 0 else _DEFAULT_CPU_UNITS
    affinity = None
    if template.affinity:
        affinity = convert(template.affinity, Affinity, f"{where}: podTemplate.affinity")
    tolerations = pods.tolerations_of(template.tolerations)
    if len(tolerations) < len(template.tolerations or ()):
        tally.count("valuesIgnored", pods.MALFORMED_TOLERATION, name)
    if not isinstance(template.node_name, str | None):
        tally.count("valuesIgnored", "Ignored a nodeName that is not text", name)
    stated = (record.workload_profile, record.sensitivity)
    return Job(
        name=name,
        submit_s=record.submit_time_offset_sec,
        cpu_work_s=cpu_units / cores / units_per_s,
        gpu_work_s=max(0.0, record.work.gpu_units) / gpus / units_per_s if gpus else 0.0,
        cores=cores,
        memory_gib=_request(requests, "memory") / GIB,
        gpus=gpus,
        performance=pods.is_performance_class(record.intent_class, affinity, selector),
        gpu_vendor=pods.gpu_vendor(resource) if gpus else "",
        node_terms=pods.node_terms(affinity, selector),
        gang=record.workload_id if record.gang else "",
        profile=pods.stated_profile(*stated)
        if record.draw_profile
        else _shared_profile(record.workload_class, *stated, gpus=gpus),
        tolerations=tolerations,
        node=template.node_name if isinstance(template.node_name, str) else "",
        start_within_s=record.start_within_sec or 0.0,
        suspendable=record.suspendable,
        pod=PodDetails(
            namespace=record.namespace,
            workload_id=record.workload_id,
            workload_type=record.workload_type,
            role=record.pod_role,
            gpu_resource=_WHOLE_GPU_KEYS[0] if resource == "gpu" else resource,
            node_selector=template.node_selector,
            affinity=template.affinity,
            tolerations=template.tolerations or (),
        ),
    )


def _gpu_resource(requests: ResourceList) -> str:
    offered = (*_WHOLE_GPU_KEYS, *filter(gpu_share, requests))
    return next((resource for resource in offered if _request(requests, resource)), "")


def _request(requests: ResourceList, resource: str) -> float:
    try:
        amount = parse_quantity(requests.get(resource, 0))
    except ValueError as exc:
        raise ValueError(f"podTemplate.requests.{resource}: {exc}") from exc
    if amount < 0:
        raise ValueError(f"podTemplate.requests.{resource} is negative; ask for 0 or more")
    return amount
