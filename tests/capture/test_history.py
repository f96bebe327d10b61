"""A week of a small cluster in a real Prometheus, as two replicas of it recorded that week."""

import dataclasses
import json
import math
from contextlib import contextmanager

import aiohttp
import msgspec
import numpy as np
import pytest

from joulie.api.core import Node
from joulie.api.errors import InputError
from joulie.api.pod_details import Toleration
from joulie.api.workload_policies import WorkloadPolicy, WorkloadPolicySpec
from joulie.capture import directory
from joulie.capture.cluster import Cluster
from joulie.capture.history import batch
from joulie.capture.history.queries import Queries
from joulie.capture.history.reader import read_history
from joulie.capture.history.timeline import Timeline, timeline_for
from joulie.capture.jobs import scenario_jobs
from joulie.capture.objects import HorizontalPodAutoscaler, WorkloadPod
from joulie.capture.snapshot import Capture
from joulie.capture.workloads import RelatedObjects
from joulie.config.notes import NoteCollector
from joulie.config.services import ServiceRequests, ServiceSpec
from joulie.config.settings import load
from joulie.control.workload_policies import WorkloadPolicies
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.telemetry.prometheus import Prometheus, PrometheusSettings
from tests.capture.grouping import group_pods
from tests.support.command import joulie
from tests.support.history import FLAGS, Past

HOUR, DAY = 3600, 86400
NOW = 1_790_000_123
START = NOW - 7 * DAY
BEFORE = START - HOUR
ODD = 'a"b\\.*|c'  # no name of Kubernetes', but any text may be in a label
GPU = {"cpu": 4, "nvidia_com_gpu": 2}


def at(days):
    return START + round(days * DAY)


def step(days):
    return round(days * 144)


def daily(times):
    """Two cores in the second half of each day of the history, and one in the first."""
    return 1.0 + ((times - START - 1) % DAY >= DAY / 2)


def write_week(past):
    past.scrapers = [{"cluster": "prod", "replica": name} for name in "ab"]
    for index in range(2):
        past.pod(f"shop/web-a{index}", "ReplicaSet/web-6d4f8b7c9", BEFORE, at(3), cores=daily)
        labels = past.pod(f"shop/web-b{index}", "ReplicaSet/web-59c7d", at(3), cores=daily)
        for container in ("", "POD"):  # the pod's own cgroup, and its sandbox
            past.cpu(labels | {"container": container}, daily, at(3))
    past.pod("shop/web-unscraped", "ReplicaSet/web-59c7d", at(5), at(6))
    evicted = past.pod("shop/web-evicted", "ReplicaSet/web-59c7d", at(4))
    past.series("kube_pod_status_phase", evicted | {"phase": "Failed"}, 1, at(4))
    for revision, start, end in (("r1", BEFORE, at(2)), ("r2", at(2), None)):
        past.pod("shop/db-0", "StatefulSet/db", start, end, cores=0.5)
        labels = {"namespace": "shop", "statefulset": "db", "revision": revision}
        past.series("kube_statefulset_status_update_revision", labels, 1, start, end)
    past.pod("shop/scaled-0", "StatefulSet/scaled", BEFORE, cores=daily)
    past.pod("shop/late-0", "StatefulSet/late", at(4), cores=1)
    past.pod("shop/blind-0", "StatefulSet/blind", BEFORE)
    past.pod("sys/logs-x", "DaemonSet/logs", BEFORE, cores=0.2)
    logs = {"namespace": "sys", "daemonset": "logs"}
    past.series("kube_daemonset_metadata_generation", logs, lambda t: t >= at(6), BEFORE)
    past.pod("sys/proxy-n1", "Node/n1", BEFORE, cores=0.4)
    past.pod("ml/llm-0", "StatefulSet/llm", BEFORE, node="g1", cores=1)
    exporter = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x"}
    for gpu, percent in (("0", 40), ("1", 60)):
        holder = {"exported_namespace": "ml", "exported_pod": "llm-0", "gpu": gpu}
        past.series("DCGM_FI_DEV_GPU_UTIL", exporter | holder, percent, BEFORE)
    requests = {"cpu": 2, "memory": 2**30}
    past.pod(f"{ODD}/{ODD}", "<none>/<none>", at(1), at(1.5), requests=requests, cores=1)
    past.pod("old/shop-x", "ReplicaSet/shop-7f9c4", BEFORE, at(4), requests=requests, cores=daily)

    times = (at(1), at(1) + 60, at(1) + 60 + 10 * HOUR)
    past.job("ml/etl-1", "Job/etl-29000000", *times, requests=requests, cores=1, kept_s=2 * DAY)
    past.job("ml/killed", "Workflow/w", at(2), at(2), at(2) + HOUR, requests=requests, kept_s=0)
    past.job("ml/train", "Job/train", at(5), at(5), at(5.5), requests=GPU, node="g1")
    train = {"namespace": "ml", "pod": "train"}
    past.series("DCGM_FI_PROF_GR_ENGINE_ACTIVE", train, 0.8, at(5), at(5.5))
    pinned = past.job("ml/pinned", "Job/pinned", at(6), at(6), at(6.1), requests=GPU, node="gone")
    for name, labels in {
        "tolerations": {"key": "team", "operator": "Exists"},
        "nodeselectors": {"nodeselector_example_com_pool": "a"},
        "annotations": {"annotation_joulie_io_workload_class": "performance"},
    }.items():
        past.series(f"kube_pod_{name}", pinned | labels, 1, at(6), at(6.1))

    past.scrapers, past.outage = [{"cluster": "patchy"}], (at(5.5), at(5.75))
    past.pod("shop/scaled-0", "StatefulSet/scaled", at(3.5), cores=daily)
    past.flush()


@contextmanager
def prometheus(binaries, path, *flags):
    plane = ControlPlane(path, binaries)
    try:
        url = plane.start_prometheus({}, flags=(*FLAGS, *flags))
        write_week(Past(url, NOW))
        yield url
    finally:
        plane.processes.stop_all(grace=0)


@pytest.fixture(scope="module")
def url(binaries, tmp_path_factory):
    with prometheus(binaries, tmp_path_factory.mktemp("prometheus")) as url:
        yield url


def today():
    def pod(key, owner, node="n1", **requests):
        (namespace, name), (kind, owner_name) = key.split("/"), owner.split("/")
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": {"pod-template-hash": "59c7d"},
            "ownerReferences": [{"kind": kind, "name": owner_name}],
        }
        containers = [{"resources": {"requests": {"cpu": "4"} | requests}}]
        spec = {"nodeName": node, "containers": containers}
        return msgspec.convert({"metadata": metadata, "spec": spec}, WorkloadPod)

    pods = [
        *(pod(f"shop/web-b{index}", "ReplicaSet/web-59c7d") for index in range(3)),
        *(pod(f"shop/{n}-0", f"StatefulSet/{n}") for n in ("db", "scaled", "late", "blind", "new")),
        pod("sys/logs-x", "DaemonSet/logs"),
        pod("sys/proxy-n1", "Node/n1"),
        pod("ml/llm-0", "StatefulSet/llm", "g1", **{"nvidia.com/gpu": "2"}),
    ]
    size = {"cpu": "64", "memory": "256Gi"}
    gpu_node = {
        "metadata": {
            "name": "g1",
            "labels": {"joulie.io/hw.gpu-model": "L4", "example.com/pool": "a"},
        },
        "spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]},
        "status": {"allocatable": size | {"nvidia.com/gpu": "8"}},
    }
    cpu_node = {"metadata": {"name": "n1"}, "status": {"allocatable": size}}
    nodes = {"n1": msgspec.convert(cpu_node, Node), "g1": msgspec.convert(gpu_node, Node)}
    spec = {
        "scaleTargetRef": {"kind": "StatefulSet", "name": "scaled"},
        "maxReplicas": 5,
        "metrics": [{"resource": {"name": "cpu", "target": {"averageUtilization": 60}}}],
    }
    hpa = msgspec.convert(
        {"metadata": {"namespace": "shop"}, "spec": spec}, HorizontalPodAutoscaler
    )
    return Cluster(nodes, {}, group_pods(pods, RelatedObjects(nodes, autoscalers=[hpa])))


class Read:
    def __init__(self, history, notes):
        self.history, self.notes = history, {(note.kind, note.first) for note in notes}
        self.kinds = {note.kind for note in notes}
        if history:
            self.services = {service.name: service for service in history.services}
            start, length = history.timeline.start, history.timeline.duration_s
            jobs = scenario_jobs(history.batch, NOW, length, start, NoteCollector("job"))
            self.jobs = {job.name: job for job in jobs}


async def read(url, cluster="prod", days=7, **more):
    tally, timeline = NoteCollector("job"), Timeline(NOW, 600, step(days))
    async with aiohttp.ClientSession() as session:
        client = Prometheus(session, url, load(PrometheusSettings, {}))
        queries = Queries(client, {"cluster": cluster})
        now = dataclasses.replace(today(), **more)
        return Read(await read_history(queries, now, timeline, tally, len), tally.notes())


_weeks = []


@pytest.fixture
async def week(url):
    if not _weeks:
        _weeks.append(await read(url))
    return _weeks[0]


def test_a_service_starts_as_it_is_today_and_goes_on_as_it_did(week):
    web = week.services["web"]
    assert (len(web.replicas), web.nodes) == (1008, ("n1",) * 3)
    assert [web.replicas[step(days)] for days in (0, 1, 4.5, 5.5, 6.5)] == [3, 2, 2, 3, 2]
    assert msgspec.json.decode(msgspec.json.encode(web), type=ServiceSpec) == web


def test_use_keeps_its_time_of_day_and_counts_each_container_once(week):
    usage = week.services["web"].usage
    assert [usage[step(days)] for days in (1.25, 1.75, 4.25, 4.75)] == [0.5, 1, 0.5, 1]
    assert usage[step(1.5) - 1 : step(1.5) + 1] == (0.5, 1)


def test_a_replica_without_samples_is_not_idle_nor_is_a_new_one(week):
    web = week.services["web"]
    assert web.usage[step(5.25)] == 0.75
    assert min(web.usage) == 0.5
    assert week.services["db"].usage == 0.125  # though its pod's name was used twice


def test_rollouts_are_found_for_each_kind(week):
    rollouts = {name: s.rollouts for name, s in week.services.items() if s.rollouts}
    assert rollouts == {"web": (3 * DAY - 600,), "db": (2 * DAY - 600,), "logs": (6 * DAY - 600,)}


def test_an_autoscaler_gets_the_use_and_a_static_pod_its_own(week):
    scaled = week.services["scaled"]
    assert (scaled.autoscaler.max_replicas, scaled.replicas) == (5, 1)
    assert set(scaled.usage) == {0.25, 0.5}
    assert week.services["proxy"].usage == 0.1


def test_a_gpu_service_is_as_busy_as_its_gpus(week):
    llm = week.services["llm"]
    assert (llm.usage, llm.cpu_utilization) == (0.5, 0.25)


def test_what_is_unknown_is_noted_and_left_to_be_drawn(week):
    assert week.services["blind"].usage is None
    assert (week.services["new"].replicas, week.services["new"].usage) == (1, None)
    assert {("usageUnknown", "'shop/blind'"), ("historyMissing", "'shop/new'")} <= week.notes
    assert not week.kinds & {"historyShort", "historyGaps", "queryRefused"}


def test_services_come_and_go_as_they_did(week):
    late, old, odd = (week.services[name] for name in ("late", "shop", ODD))
    assert [late.replicas[step(days)] for days in (0, 2, 5)] == [1, 0, 1]
    assert (old.kind, old.start, old.end, old.nodes) == ("Deployment", 600, 4 * DAY - 600, None)
    assert old.usage[step(1.75)] == 1
    assert (odd.namespace, odd.kind, odd.replicas, odd.usage) == (ODD, "Pod", 1, 0.5)
    assert (odd.start, odd.end) == (DAY - 600, 1.5 * DAY - 600)
    assert odd.requests == ServiceRequests(2, str(2**30))
    assert len(week.services) == len(today().workloads.services) + 2


def test_past_jobs_arrive_when_they_did_and_last_as_long(week):
    assert {name: (job.submit_s, job.duration_s) for name, job in week.jobs.items()} == {
        "ml/etl-1": (DAY, 10 * HOUR),
        "ml/killed": (2 * DAY, HOUR - 300),  # until its last scrape
        "ml/train": (5 * DAY, DAY / 2),
        "ml/pinned": (6 * DAY, DAY / 10),
    }
    assert week.jobs["ml/etl-1"].cpu_utilization == pytest.approx(0.5, abs=0.01)
    assert week.jobs["ml/killed"].cpu_utilization is None


def test_a_past_job_has_the_rules_on_record_or_else_those_of_its_node(week):
    train, pinned = week.jobs["ml/train"], week.jobs["ml/pinned"].template
    assert (train.requests.cards, train.gpu_utilization) == (2, 0.8)
    assert train.template.node_selector == {"joulie.io/hw.gpu-model": "L4"}
    assert train.template.tolerations == (Toleration("team", effect="NoSchedule"),)
    assert (pinned.workload_class, pinned.gpu_vendor) == ("performance", "nvidia")
    assert pinned.node_selector == {"example.com/pool": "a"}
    assert pinned.tolerations == (Toleration("team", "Exists"),)


def test_the_week_is_replayed(week, tmp_path):
    nodes, jobs = list(today().nodes.values()), list(week.jobs.values())
    capture = Capture(NOW, 7 * DAY, True, nodes, week.history.services, jobs, ())
    options = ("--seeds", "1", "--policies", "none", "--out", tmp_path)
    result = joulie("replay", directory.write(tmp_path, capture), *options)
    assert result.returncode == 0, result.stderr
    (run,) = json.loads((tmp_path / "summary.json").read_text())["runs"]
    assert run["jobsCompleted"] == 4


async def test_a_short_history_is_cut_to_whole_days_and_a_gap_is_filled(url):
    patchy = await read(url, "patchy")
    usage = patchy.services["scaled"].usage
    assert patchy.history.timeline.duration_s == 3 * DAY
    assert usage == ((0.25,) * 72 + (0.5,) * 72) * 3
    assert {"historyShort", "historyGaps"} <= patchy.kinds


async def test_a_job_that_is_gone_has_its_namespaces_default(url, week):
    policies = WorkloadPolicies()
    for namespace in {job.namespace for job in week.jobs.values()}:
        default = WorkloadPolicy(spec=WorkloadPolicySpec(workload_class="performance"))
        policies.set(f"{namespace}/default", default)
    standard = {name for name, job in week.jobs.items() if not job.template.workload_class}
    jobs = (await read(url, policies=policies)).jobs
    assert any(jobs[name].template.workload_class == "performance" for name in standard)


async def test_without_kube_state_metrics_there_is_no_history(url):
    other = await read(url, 'other"}')
    assert (other.history, other.kinds) == (None, {"seriesMissing"})


async def test_refused_queries_are_split_and_give_the_same_history(binaries, tmp_path, url):
    with prometheus(binaries, tmp_path, "--query.max-samples=600") as strict:
        assert (await read(strict, days=2)).history == (await read(url, days=2)).history


async def test_a_prometheus_that_refuses_everything_is_a_note(binaries, tmp_path):
    with prometheus(binaries, tmp_path, "--query.max-samples=1") as strict:
        refused = await read(strict)
    assert (refused.history, refused.kinds) == (None, {"queryRefused"})


async def test_too_many_batch_pods_are_refused(url, monkeypatch):
    monkeypatch.setattr(batch, "MAX_BATCH_PODS", 2)
    with pytest.raises(InputError, match=r"--days: .* limit of 2 batch pods"):
        await read(url)


@pytest.mark.parametrize(("replicas", "step_s"), [(1, 600), (12_000, 600), (150_000, 2 * HOUR)])
def test_a_large_cluster_gets_a_coarser_step(replicas, step_s):
    service = ServiceSpec("s", ServiceRequests(), nodes=("n",) * replicas)
    assert timeline_for([service], 7, NOW) == Timeline(NOW, step_s, 7 * DAY // step_s)


def test_a_step_that_no_day_has_lies_between_its_neighbours():
    series = np.array([1, math.nan, 3, 4, math.nan, math.nan, 5, 6])
    assert Timeline(NOW, 6 * HOUR, 8).filled(series) == pytest.approx([1, 2, 3, 4, 1, 14 / 3, 5, 6])
