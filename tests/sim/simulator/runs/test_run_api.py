"""Runs through the real Job controller and scheduler."""

import json
import urllib.error
import urllib.request

import pytest

from joulie.sim.sandbox.roles import ROLES, rule
from tests.support.cluster import PODS, http_get
from tests.support.otlp_receiver import decode_logs, decode_metrics
from tests.support.waiting import eventually

JOBS = "/apis/batch/v1/namespaces/default/jobs"


def line(name, seconds, requests=None, **fields):
    requests = {"cpu": "1"} | (requests or {})
    work = {"cpuUnits": seconds * int(requests["cpu"])}
    job = {"type": "job", "jobId": name, "podTemplate": {"requests": requests}, "work": work}
    return json.dumps(job | fields) + "\n"


def call(simulator, path="", body=None):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(f"{simulator.url}/sim/v1/runs{path}", data)
    try:
        return json.loads(http_get(request))
    except urllib.error.HTTPError as refusal:
        with refusal:
            return {"status": refusal.code} | json.load(refusal)


def status(simulator):
    return call(simulator, "/current")


@pytest.fixture
def environ(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    return {"SIM_WORKLOAD_MODEL": "v1", "SIM_RUNS_DIR": runs, "SIM_PHYSICS_TICK": "50ms"}


def test_a_run_of_jobs_outlives_a_crash_and_leaves_its_files(cluster, nodes, environ):
    cluster.delete("/api/v1/nodes/real")
    cluster.plane.start_controller_manager()
    cluster.plane.start_scheduler()
    runs, gang = environ["SIM_RUNS_DIR"], {"workloadId": "g", "gang": True}
    (runs / "t.jsonl").write_text(
        line("quick", 0.1, intentClass="performance")
        + line("g0", 4, **gang)
        + line("g1", 4, **gang)
        + line("lost", 1, namespace="absent")
    )
    simulator = cluster.start("simulator", environ)
    begun = call(simulator, "", {"runId": "one", "trace": "t.jsonl"})
    assert (begun["jobs"], begun["groups"]) == (4, 3)
    assert call(simulator, "", {"trace": "t.jsonl"})["status"] == 409
    eventually(lambda: any(j["status"].get("succeeded") for j in cluster.get(JOBS)["items"]))
    simulator.kill()

    simulator = cluster.start("simulator", environ)
    eventually(lambda: status(simulator)["phase"] == "finished")
    final = call(simulator, "/current/finish", {})
    assert (final["startedAt"], final["jobs"]["completed"]) == (begun["startedAt"], 3)
    jobs = {job["id"]: job for job in json.loads((runs / "one/run.json").read_text())["jobs"]}
    assert "absent" in jobs["lost"]["reason"]
    assert jobs["g0"]["startedSeconds"] == jobs["g1"]["startedSeconds"]
    assert jobs["g0"]["endedSeconds"] - jobs["g0"]["startedSeconds"] == pytest.approx(4)
    eventually(
        lambda: sum(j["status"].get("succeeded", 0) for j in cluster.get(JOBS)["items"]) == 3
    )

    events = [
        decode_logs(text).resource_logs[0].scope_logs[0].log_records[0].event_name
        for text in (runs / "one/otlp/simulator.logs.jsonl").read_text().splitlines()
    ]
    assert (events[0], events[-1]) == ("joulie.sim.run.started", "joulie.sim.run.finished")
    assert events.count("joulie.sim.job.completed") == 3
    *_, last = (runs / "one/otlp/simulator.metrics.jsonl").read_text().splitlines()
    metrics = {m.name: m for m in decode_metrics(last).resource_metrics[0].scope_metrics[0].metrics}
    joules = sum(p.as_double for p in metrics["joulie.sim.workload.energy"].sum.data_points)
    assert joules == pytest.approx(sum(final["energy"]["byClassJoules"].values()))
    slowdowns = metrics["joulie.sim.workload.job.slowdown"].histogram.data_points
    assert sum(point.count for point in slowdowns) == 3
    assert call(simulator, "", {"runId": "one", "trace": "t.jsonl"})["status"] == 409
    call(simulator, "/current/finish?cleanup=true", {})
    eventually(lambda: cluster.get(JOBS)["items"] == [])

    (runs / "two").mkdir()
    (runs / "two/trace.jsonl").write_text(line("small", 0.1) + line("huge", 1, {"cpu": "999"}))
    call(simulator, "", {"runId": "two", "options": {"completion": "delete", "stallReport": "1s"}})
    eventually(lambda: (now := status(simulator))["runStalled"] and now["jobs"]["completed"])
    eventually(lambda: len(cluster.get(JOBS)["items"]) == 1)
    final = call(simulator, "/current/finish?cleanup=true", {})
    assert (final["phase"], final["jobs"]["incomplete"]) == ("aborted", 1)
    eventually(lambda: cluster.get(JOBS)["items"] == [])


def test_bad_requests_start_nothing_and_read_nothing_outside(cluster, environ, tmp_path):
    runs = environ["SIM_RUNS_DIR"]
    (outside := tmp_path / "outside.jsonl").write_text(line("a", 1))
    (runs / "link.jsonl").symlink_to(outside)
    (runs / "linked").symlink_to(tmp_path)
    (runs / "dir").mkdir()
    (runs / "dir/a.jsonl").symlink_to(outside)
    (runs / "good").write_text(line("a", 1))
    (runs / "broken").write_text(line("a", 1) + "{oops\n")
    (runs / "twice").write_text(line("a", 1) + "\n" + line("a", 1))
    (runs / "long").write_text(line("a", 1, padding="x" * 2**24))
    simulator = cluster.start("simulator", environ)
    for body, words, number in [
        *(({"trace": name}, "outside", None) for name in ("../outside.jsonl", str(outside))),
        *(({"trace": name}, "outside", None) for name in ("link.jsonl", "dir")),
        ({"runId": "linked", "trace": "good"}, "outside", None),
        ({"runId": "../x", "trace": "good"}, "runId", None),
        ({"trace": "absent"}, "no trace", None),
        ({"trace": "nul\0"}, "not a usable path", None),
        ({"trace": "broken"}, "not valid JSON", 2),
        ({"trace": "twice"}, "used twice", 3),
        ({"trace": "long"}, "16 MiB", 1),
        ({"trace": "good", "options": {"jobTTL": "soon"}}, "options.jobTTL", None),
        ({"trace": "good", "option": {}}, "did you mean 'options'", None),
        (b"{", "not valid JSON", None),
    ]:
        answer = call(simulator, "", body)
        assert (answer["status"], answer["line"]) == (400, number), body
        assert words in answer["error"]
    assert status(simulator)["status"] == call(simulator, "/current/finish", {})["status"] == 404


def test_legacy_adopts_and_deletes_only_its_own_pods_and_has_no_run_api(cluster, nodes, tmp_path):
    (trace := tmp_path / "trace").write_text(line("taken", 0.1) + line("Job_1", 0.1))
    theirs = cluster.add_pod("sim-taken")
    rules = [each for each in ROLES["simulator"] if each["resources"] != ["pods"]]
    account = cluster.plane.add_account("no-patch", [*rules, rule("", "pods", "create delete")])
    environ = {"SIM_WORKLOAD_TRACE_PATH": trace, "KUBECONFIG": account}
    simulator = cluster.start("simulator", environ)
    eventually(lambda: cluster.find(f"{PODS}/sim-job-1"))
    simulator.kill()
    simulator = cluster.start("simulator", environ | {"SIM_PHYSICS_TICK": "50ms"})
    binding = {"metadata": {"name": "sim-job-1"}, "target": {"name": "cpu"}}
    cluster.post(f"{PODS}/sim-job-1/binding", binding)
    eventually(lambda: cluster.find(f"{PODS}/sim-job-1") is None)
    assert simulator.metric("joulie_sim_job_completed_total") == 1
    assert cluster.get(f"{PODS}/sim-taken") == theirs
    assert status(simulator)["status"] == call(simulator, "", {})["status"] == 412
