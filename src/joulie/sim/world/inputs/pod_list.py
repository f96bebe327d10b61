"""Reads `kubectl get pods -o json` or `-o yaml` as a trace: its services and its batch pods."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec

from joulie.api.core import Affinity, Model, NodeAffinity, NodeSelector, NodeSelectorTerm
from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.times import format_time, parse_time
from joulie.api.units import DAY, Seconds
from joulie.capture.objects import WorkloadPod
from joulie.capture.workloads import BatchPod, PodGrouper, unloaded_notes
from joulie.config.notes import Note, NoteCollector
from joulie.config.services import ServiceSpec
from joulie.sim.world.inputs import pods
from joulie.sim.world.inputs.documents import as_text, decode_json
from joulie.sim.world.inputs.services import pod_template
from joulie.sim.world.jobs import Job, PodDetails
from joulie.sim.world.machines import Machine
from joulie.sim.world.validation import Problems

COMMAND = "kubectl get pods -A -o json"

# Finished pods can linger for years, and one of them should not stretch the replay that far.
_HORIZON_DAYS = 31
_YEAR_3000 = 32_503_680_000
_LEAST_LEFT_S: Seconds = 600.0  # assumed


class _Item(Model, frozen=True):
    """Any Kubernetes object, with the items of a list left undecoded."""

    kind: str = ""
    items: tuple[msgspec.Raw, ...] | None = None


def listed_workloads(
    documents: Iterable[str], source: str, tally: NoteCollector
) -> Iterator[Job | ServiceSpec]:
    """Read the workloads of some JSON documents, each of which is a Pod or a list of them.

    Pods that always restart become a service for each owner, with its replicas where they run.
    Finished batch pods become jobs with their real times, unless they ended over 31 days before the
    last. A running batch pod is on its node at time 0, and is assumed to run as long again as it
    has, but from 10 minutes to 31 days. Pending batch pods are skipped.
    """
    grouper, now = PodGrouper(), 0.0
    for pod in _pods(documents, source, tally):
        grouper.add(pod)
        now = max(now, _last_change(pod))
    workloads = grouper.workloads()
    tally.extend((*workloads.notes, *unloaded_notes(workloads.services.values())))
    yield from workloads.services.values()
    yield from _finished([pod for pod in workloads.batch if pod.ended is not None], tally)
    yield from _unfinished([pod for pod in workloads.batch if pod.ended is None], now, tally)


def in_cards(services: Iterable[ServiceSpec], machines: Iterable[Machine]) -> Iterator[ServiceSpec]:
    """Count the listed services' GPUs in cards. Only their nodes tell how those are shared."""
    shares = {machine.name: machine.gpu_share for machine in machines}
    for service in services:
        share = min((shares[node] for node in service.nodes or () if node in shares), default=1.0)
        cards = round(service.requests.gpus * share, 6)
        requests = msgspec.structs.replace(service.requests, gpus=cards)
        yield msgspec.structs.replace(service, requests=requests)


def _pods(documents: Iterable[str], source: str, tally: NoteCollector) -> Iterator[WorkloadPod]:
    found, other_kind = False, ""
    for where, kind, text in _objects(documents, source):
        if kind.lower() == "pod":
            found = True
            yield decode_json(text, WorkloadPod, where)
        else:
            other_kind = other_kind or kind
            tally.extend(
                [Note("objectsSkipped", "Not a pod, so skipped", 1, "object", quoted(kind))]
            )
    if not found:
        what = f"objects of kind {quoted(other_kind)}, and no pod" if other_kind else "no pod"
        remedy = "give it as --nodes, and for --trace " if other_kind == "Node" else ""
        raise InputError(f"{source}: lists {what}; {remedy}save the output of: {COMMAND}")


def _objects(documents: Iterable[str], source: str) -> Iterator[tuple[str, str, str]]:
    """Yield the place, the kind and the JSON of each object."""
    for document in documents:
        whole = decode_json(document, _Item, source)
        if whole.items is None and not whole.kind.endswith("List"):
            yield source, whole.kind, document
        for index, item in enumerate(whole.items or ()):
            where, text = f"{source}, items[{index}]", bytes(item).decode()
            # The API server's own lists state the kind only once.
            kind = decode_json(text, _Item, where).kind or whole.kind.removesuffix("List")
            yield where, kind or "Pod", text


def _last_change(pod: WorkloadPod) -> float:
    status = pod.status
    ends = (each.state.terminated for each in status.container_statuses)
    moments = (
        *(pod.metadata.creation_timestamp, status.start_time),
        *(condition.last_transition_time for condition in status.conditions),
        *(end.finished_at for end in ends if end),
    )
    return max(parse_time(moment) or 0.0 for moment in moments)


def _finished(batch: Sequence[BatchPod], tally: NoteCollector) -> Iterator[Job]:
    horizon = max((pod.ended or 0.0 for pod in batch), default=0.0) - _HORIZON_DAYS * DAY
    jobs = []
    for pod in batch:
        started, ended = pod.started or 0.0, pod.ended or 0.0
        if ended < horizon:
            what = f"Ended over {_HORIZON_DAYS} days before the last one, so skipped"
            tally.count("beforeStart", what, _name(pod))
        elif not 0 < (created := pod.created or started) < _YEAR_3000:
            tally.count("jobsSkipped", "Skipped for times that cannot be right", _name(pod))
        else:
            jobs.append(_job(pod, created, ended - started, tally))
    if jobs:
        first = min(job.submit_s for job in jobs)
        what = f"Finished pods are submitted from time 0, which stands for {format_time(first)}"
        tally.extend([Note("traceShifted", what)])
        yield from (replace(job, submit_s=job.submit_s - first) for job in jobs)


def _unfinished(batch: Sequence[BatchPod], now: float, tally: NoteCollector) -> Iterator[Job]:
    for pod in batch:
        if not pod.node:
            tally.count("neverScheduled", "Pending, with no run time yet, so skipped", _name(pod))
            continue
        what = "Still running, so placed at time 0 and assumed to run as long again"
        tally.count("runTimeAssumed", what, _name(pod))
        left_s = min(max(now - (pod.started or now), _LEAST_LEFT_S), _HORIZON_DAYS * DAY)
        yield replace(_job(pod, 0.0, left_s, tally), node=pod.node)


def _name(pod: BatchPod) -> str:
    return _in_namespace(pod, pod.name or "unnamed")


def _in_namespace(pod: BatchPod, name: str) -> str:
    return f"{pod.owner.namespace}/{name}" if name and pod.owner.namespace else name


def _job(pod: BatchPod, submit_s: Seconds, duration_s: Seconds, tally: NoteCollector) -> Job:
    template, problems = pod.template, Problems(f"pod {quoted(_name(pod))}")
    if not float(pod.requests.cards).is_integer():
        tally.count("gpusRoundedUp", pods.ROUNDED_UP, _name(pod))
    terms = NodeSelector(tuple(map(NodeSelectorTerm, template.node_affinity)))
    affinity = Affinity(NodeAffinity(terms)) if template.node_affinity else None
    job = replace(
        pod_template(template, "spec", problems),
        name=_name(pod),
        submit_s=submit_s,
        service=False,
        gang=_in_namespace(pod, pod.gang),
        owner=_in_namespace(pod, pod.owner.name) if pod.owner.kind != "Pod" else "",
        pod=PodDetails(
            namespace=pod.owner.namespace,
            node_selector=as_text(template.node_selector),
            affinity=msgspec.to_builtins(affinity),
            tolerations=msgspec.to_builtins(template.tolerations),
        ),
    )
    problems.raise_if_any()
    return pods.with_duration(job, duration_s)
