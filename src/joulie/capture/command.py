"""Takes a capture: today's cluster, and then its history."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import aiohttp
from msgspec.structs import replace

from joulie.api.errors import JoulieError
from joulie.api.text import counted, printable
from joulie.capture.cluster import Cluster, read_cluster
from joulie.capture.history.queries import Queries
from joulie.capture.history.reader import History, read_history
from joulie.capture.history.timeline import Timeline, timeline_for
from joulie.capture.jobs import scenario_jobs
from joulie.capture.nodes import cut_down, selected_labels
from joulie.capture.snapshot import Capture
from joulie.capture.workloads import unloaded_notes, within_limit
from joulie.config.notes import Note, NoteCollector
from joulie.kube.client import KubeClient
from joulie.kube.credentials import Credentials
from joulie.telemetry.fetch import FetchError
from joulie.telemetry.prometheus import Prometheus, PrometheusSettings

_NO_HISTORY = (
    "There is no history: the services' use is drawn from public measurements, nothing is rolled "
    "out, and no more jobs arrive"
)


@dataclass(frozen=True, repr=False)
class HistorySource:
    """A Prometheus, and the labels that tell this cluster's series from others."""

    address: str
    settings: PrometheusSettings
    labels: Mapping[str, str] = field(default_factory=dict)


async def capture_cluster(
    credentials: Credentials,
    source: HistorySource | None,
    days: float,
    progress: Callable[[str], None],
) -> Capture:
    """Read a cluster, with `days` of history up to the present if there is a source."""
    tally = NoteCollector("job")
    async with KubeClient(credentials, "joulie-capture") as client:
        cluster = await read_cluster(client, tally)
        now = int(client.now())  # pods and samples carry the cluster's time, not this machine's
    today = cluster.workloads
    timeline = timeline_for(today.services.values(), days, now)
    history = None
    if source:
        progress(
            f"Found {counted(len(cluster.nodes), 'node')} and "
            f"{counted(len(today.services), 'service')}. Reading their history."
        )
        history = await _history(source, cluster, timeline, tally, progress)
    if history:
        timeline, services, batch = history
    else:
        services, batch = list(today.services.values()), today.batch
        tally.extend([Note("noHistory", _NO_HISTORY + ("" if source else "; add --prometheus"))])
    services = within_limit(services, tally)
    tally.extend(unloaded_notes(services))
    since = timeline.start if history else None
    jobs = scenario_jobs(batch, now, timeline.duration_s, since, tally)
    if not services and not jobs:
        tally.extend([Note("noWorkloads", "Nothing runs here, so replay needs a --trace")])
    selected = set(selected_labels((*services, *(job.template for job in jobs))))
    return Capture(
        taken_at=now,
        duration_s=timeline.duration_s,
        has_history=history is not None,
        nodes=[cut_down(node, selected) for node in cluster.nodes.values()],
        services=[replace(service, step=f"{timeline.step_s // 60}m") for service in services],
        jobs=jobs,
        notes=tally.notes(),
    )


async def _history(
    source: HistorySource,
    cluster: Cluster,
    timeline: Timeline,
    tally: NoteCollector,
    progress: Callable[[str], None],
) -> History | None:
    async with aiohttp.ClientSession() as session:
        queries = Queries(Prometheus(session, source.address, source.settings), source.labels)
        try:
            return await read_history(queries, cluster, timeline, tally, progress)
        except FetchError as exc:
            remedy = "check the URL, or leave the history out"
            if exc.status in (401, 403):
                remedy = (
                    "set PROMETHEUS_BEARER_TOKEN_FILE, put user:password@ in the URL, "
                    "or name a tenant with --prometheus-header"
                )
            raise JoulieError(f"--prometheus: {printable(str(exc).strip())}; {remedy}") from exc
