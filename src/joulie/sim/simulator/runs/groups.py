"""The objects that a run creates: a pod for each job, or a Job for each set of like ones."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from joulie.api import labels
from joulie.api.selectors import is_label_value
from joulie.api.units import GIB
from joulie.sim.simulator.pod_jobs import GROUP, JOB_ID, RUN_TAG, work_annotations
from joulie.sim.simulator.runs.options import RunOptions
from joulie.sim.world.feasibility import fits
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.manifests import gpu_resource

_PREFIX = "sim.joulie.io/"
_LONGEST_NAME = 50
_LARGEST_GROUP = 1000  # its ids must fit in an annotation
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOT_ECO = {"key": labels.POWER_PROFILE, "operator": "NotIn", "values": ["eco"]}


@dataclass(frozen=True)
class SubmissionGroup:
    """The jobs that are submitted as one object: a pod, or a Job of like pods."""

    namespace: str
    name: str
    jobs: Sequence[Job]


def run_tag(run_id: str) -> str:
    """Return the hash of a run's id that labels its objects."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:10]


def with_gpu_requests(job: Job, machines: Sequence[Machine]) -> Job:
    """Return the job with its GPU needs in Kubernetes' terms: a resource and a node affinity.

    A job that takes any GPU gets the resource of the first machine that fits it.
    """
    pod = job.pod
    if job.gpus and not pod.gpu_resource:
        offered = (gpu_resource(machine) for machine in machines if fits(job, machine))
        pod = replace(pod, gpu_resource=next(offered, "nvidia.com/gpu"))
    if job.gpu_models:
        models = {"key": labels.GPU_MODEL, "operator": "In", "values": sorted(job.gpu_models)}
        pod = replace(pod, affinity=_requiring(pod.affinity, models))
    return replace(job, pod=pod, gpu_models=frozenset())


def groups_of(jobs: Sequence[Job], options: RunOptions, prefix: str) -> list[SubmissionGroup]:
    """Divide jobs into the objects to create.

    The same trace gives the same names, so a restarted simulator finds its objects.
    """
    alike: dict[object, list[Job]] = {}
    for job in jobs:
        shared = options.owner == "job" and job.pod.workload_id
        key = (replace(job, name=""), msgspec.json.encode(job.pod)) if shared else job.name
        alike.setdefault(key, []).append(job)
    names = _UniqueNames(prefix)
    return [
        SubmissionGroup(
            options.namespace or members[0].pod.namespace or "default",
            names.take(members[0].pod.workload_id if len(members) > 1 else members[0].name),
            members[start : start + _LARGEST_GROUP],
        )
        for members in alike.values()
        for start in range(0, len(members), _LARGEST_GROUP)
    ]


class _UniqueNames:
    """Makes valid object names that differ from all that it made before."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def take(self, text: str) -> str:
        """Return a name for this text, with a number added if it is taken."""
        plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or "job"
        name = stem = f"{self._prefix}-{plain}"[:_LONGEST_NAME].rstrip("-")
        while name in self._taken:
            self._suffixes[stem] += 1
            suffix = f"-{self._suffixes[stem]}"
            name = stem[: _LONGEST_NAME - len(suffix)].rstrip("-") + suffix
        self._taken.add(name)
        return name


def manifest(group: SubmissionGroup, options: RunOptions, run_id: str) -> dict[str, Any]:
    """Return the Pod or the Job to create for a group."""
    pod, size = _pod(group, options, run_id), len(group.jobs)
    if options.owner == "pod":
        return pod | {"metadata": pod["metadata"] | {"name": group.name}}
    ids = ",".join(job.name for job in group.jobs)
    return {
        "metadata": {
            "name": group.name,
            "labels": pod["metadata"]["labels"],
            "annotations": {f"{_PREFIX}run": run_id, f"{_PREFIX}job-ids": ids},
        },
        "spec": {
            "parallelism": size,
            "completions": size,
            "completionMode": "Indexed" if size > 1 else "NonIndexed",
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": min(math.ceil(options.job_ttl_seconds), 2**31 - 1),
            "template": pod,
        },
    }


def _pod(group: SubmissionGroup, options: RunOptions, run_id: str) -> dict[str, Any]:
    job = group.jobs[0]
    stated = job.pod
    annotations = work_annotations(job) | {
        GROUP: group.name,
        JOB_ID: job.name if len(group.jobs) == 1 else "",
        f"{_PREFIX}workloadId": stated.workload_id,
        f"{_PREFIX}workloadType": stated.workload_type,
        f"{_PREFIX}podRole": stated.role,
    }
    if options.intent in ("annotation", "both"):
        annotations[labels.WORKLOAD_CLASS] = job.workload_class
    affinity = stated.affinity
    if job.performance and options.intent in ("affinity", "both"):
        affinity = _requiring(affinity, _NOT_ECO)
    tags = {
        "app.kubernetes.io/part-of": "joulie-sim-workload",
        RUN_TAG: run_tag(run_id),
        f"{_PREFIX}workload-type": stated.workload_type,
        f"{_PREFIX}pod-role": stated.role,
    }
    gpus = {stated.gpu_resource: str(job.gpus)} if job.gpus else {}
    millicores = max(1, round(job.cores * 1000))
    requests = {"cpu": f"{millicores}m", "memory": str(round(job.memory_gib * GIB))}
    resources = {"requests": requests | gpus, "limits": gpus}
    return {
        "metadata": {
            "labels": {
                key: value for key, value in tags.items() if value and is_label_value(value)
            },
            "annotations": {key: value for key, value in annotations.items() if value},
        },
        "spec": {
            "containers": [{"name": "work", "image": options.image, "resources": resources}],
            "restartPolicy": "Never",
            "nodeSelector": {**options.node_selector, **(stated.node_selector or {})},
            "tolerations": [*options.tolerations, *stated.tolerations],
            "affinity": affinity,
        },
    }


def _requiring(affinity: Mapping[str, Any] | None, rule: Mapping[str, Any]) -> dict[str, Any]:
    """Terms are alternatives, so the rule goes into each."""
    result = deepcopy(dict(affinity or {}))
    nodes = result["nodeAffinity"] = result.get("nodeAffinity") or {}
    terms = (nodes.get(_REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    for term in terms:
        if rule not in term.setdefault("matchExpressions", []):
            term["matchExpressions"].append(rule)
    nodes[_REQUIRED] = {"nodeSelectorTerms": terms}
    return result
