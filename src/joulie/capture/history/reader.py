"""Reads a cluster's history, and says what it lacks."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from joulie.api.text import quoted
from joulie.api.units import DAY, HOUR
from joulie.capture.cluster import Cluster
from joulie.capture.history.batch import find_batch, read_batch
from joulie.capture.history.owners import owner_of
from joulie.capture.history.pods import PastPods
from joulie.capture.history.queries import Queries, in_chunks
from joulie.capture.history.replicas import ReplicaHistory, read_replicas
from joulie.capture.history.services import (
    KeptSteps,
    Measured,
    gone_service,
    measured,
    with_history,
)
from joulie.capture.history.timeline import Timeline
from joulie.capture.workloads import BatchPod, Owner, ServiceNames, of_kind
from joulie.config.notes import Note, NoteCollector
from joulie.config.services import ServiceSpec
from joulie.telemetry.fetch import TooExpensive

_REFUSED = "Prometheus refused even the smallest query"


class History(NamedTuple):
    """The workloads of today and of the steps of a timeline."""

    timeline: Timeline
    services: list[ServiceSpec]
    batch: list[BatchPod]


async def read_history(
    queries: Queries,
    cluster: Cluster,
    timeline: Timeline,
    tally: NoteCollector,
    progress: Callable[[str], None],
) -> History | None:
    """Read as much of the timeline as Prometheus has; `None` if that is next to nothing."""
    history = await _read(queries, cluster, timeline, tally, progress)
    if queries.warned:
        what = "Prometheus gave partial answers, so workloads may be missing or look idle"
        tally.extend([Note("queryWarned", f"{what}; capture again once all its stores answer")])
    return history


async def _read(
    queries: Queries,
    cluster: Cluster,
    timeline: Timeline,
    tally: NoteCollector,
    progress: Callable[[str], None],
) -> History | None:
    namespaces = await queries.namespaces(timeline.start, timeline.end)
    try:  # first, since too many of them is an error
        uids = await find_batch(queries, timeline) if namespaces else {}
    except TooExpensive:
        uids = {}
        tally.extend([Note("queryRefused", f"{_REFUSED}, so past jobs are missing")])
    found = await read_replicas(queries, namespaces, cluster, timeline, progress)
    what = f"{_REFUSED}, so its services have no history"
    tally.extend(Note("queryRefused", what, 1, "namespace", quoted(n)) for n in found.refused)
    if len(found.scraped) < 2:
        if not found.refused:
            what = "Prometheus has next to no kube_pod_info; it must scrape kube-state-metrics"
            tally.extend([Note("seriesMissing", what)])
        return None
    window = _window(found, timeline, tally)
    service_notes = NoteCollector("service")
    services = [*_todays(found, cluster, window, service_notes)]
    batch = cluster.workloads.batch
    try:
        services += [each async for each in _gone(queries, found, cluster, window, service_notes)]
        batch = await read_batch(queries, uids, cluster, window.timeline, tally)
    except TooExpensive:
        tally.extend([Note("queryRefused", f"{_REFUSED}, so workloads that ended are missing")])
    tally.extend(service_notes.notes())
    tally.extend([Note("shortPodsMissing", "Pods that came and went between scrapes are missing")])
    return History(window.timeline, services, batch)


def _window(found: ReplicaHistory, asked: Timeline, tally: NoteCollector) -> KeptSteps:
    """Keep the days that Prometheus has, and note those that it lacks."""
    timeline = asked.since(min(found.scraped))
    skipped = asked.steps - timeline.steps
    scraped = np.isin(np.arange(skipped, asked.steps), list(found.scraped))
    if not scraped.any():  # all that there is lies before the last whole day
        timeline, skipped = asked, 0
        scraped = np.isin(np.arange(asked.steps), list(found.scraped))
    if skipped:
        what = f"Prometheus does not reach back {_length(asked.duration_s)}, so the scenario lasts"
        tally.extend([Note("historyShort", f"{what} {_length(timeline.duration_s)}")])
    if missing := int((~scraped).sum()):
        what = (
            f"Prometheus has no samples for {_length(missing * timeline.step_s)}: services are "
            "filled in from the rest, and jobs that ran only then are missing"
        )
        tally.extend([Note("historyGaps", what)])
    return KeptSteps(timeline, skipped, scraped)


def _length(seconds: int) -> str:
    amount, unit = (seconds / DAY, "day") if seconds >= DAY else (seconds / HOUR, "hour")
    return f"{amount:.3g} {unit}{'s' * (amount != 1)}"


def _measured(found: ReplicaHistory, owner: Owner, window: KeptSteps) -> Measured:
    return measured(found.samples[owner].values(), found.revisions.get(owner, ()), window)


def _todays(
    found: ReplicaHistory, cluster: Cluster, window: KeptSteps, tally: NoteCollector
) -> list[ServiceSpec]:
    today, services = cluster.workloads.services, []
    # The series cannot tell apart the several kinds of pod that one owner may have.
    mixed = {owner._replace(kind=owner.kind.split("/")[0]) for owner in today if "/" in owner.kind}
    for owner, service in today.items():
        past = None
        if owner in found.samples and owner not in mixed:
            past = _measured(found, owner, window)
        if past and past.replicas.any():
            services.append(with_history(service, past, window.timeline, tally))
        else:
            what = "Not in the history, so it keeps today's replicas and its use is assumed"
            tally.count("historyMissing", what, f"{service.namespace}/{service.name}")
            services.append(service)
    return services


async def _gone(
    queries: Queries,
    found: ReplicaHistory,
    cluster: Cluster,
    window: KeptSteps,
    tally: NoteCollector,
) -> AsyncIterator[ServiceSpec]:
    """Yield the services that have no pods today, each described by one pod of its last day."""
    today, timeline = cluster.workloads, window.timeline
    present = today.services.keys() | {pod.owner for pod in today.batch}
    a_day = int(DAY) // timeline.step_s
    by_day: defaultdict[int, dict[Owner, str]] = defaultdict(dict)
    for owner in sorted(found.samples.keys() - present):
        newest = max(found.samples[owner].values(), key=lambda samples: samples.steps[-1])
        if (last := newest.steps[-1] - window.skipped) > 0:
            by_day[(timeline.steps - 1 - last) // a_day][owner] = newest.name
    names, reader = ServiceNames(today.services.values()), PastPods(queries, cluster)
    for days_ago, owners in by_day.items():
        end, span_s = timeline.end - days_ago * int(DAY), int(DAY + HOUR)
        read = partial(queries.one_pod_each, end=end, span_s=span_s)
        uids = {
            owner_of(series.metric, cluster): series.metric.get("uid", "")
            async for _, pods in in_chunks(list(owners.values()), read)
            for series in pods
        }
        wanted = [uids[owner] for owner in owners if uids.get(owner)]
        pods = {pod.uid: pod async for pod in reader.read(wanted, end, span_s)}
        for owner in owners:
            key, pod = f"{owner.namespace}/{owner.name}", pods.get(uids.get(owner, ""))
            if pod is None or not any(pod.requests) or owner.kind in ("DaemonSet", "Node"):
                what = "Gone, and left out for being a DaemonSet or having no requests on record"
                tally.count("servicesSkipped", what, key)
                continue
            tally.count("rulesUnknown", "Gone, so it has no affinity, spread or budget", key)
            template = replace(
                of_kind(pod.template, owner.kind),
                name=names.take(owner),
                namespace=owner.namespace,
                requests=pod.requests.stored,
            )
            yield gone_service(template, _measured(found, owner, window), timeline, tally)
