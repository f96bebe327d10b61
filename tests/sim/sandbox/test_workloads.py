"""Kubernetes' own workload controllers, in one sandbox with an emulated and a label-based node."""

import json

import pytest

from joulie.api.times import parse_time
from joulie.sim.world.machines import Machine
from joulie.sim.world.manifests import node_manifest
from joulie.telemetry.power_documents import HOST, PowerDocuments
from tests.support.manifests import pods_of, rolled_out, workload
from tests.support.sandboxes import Sandbox
from tests.support.scratch import scratch_directory
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually

EMULATED, LABEL_BASED = "emulated-0", "label-based"


@pytest.fixture(scope="module")
def shared(binaries):
    with scratch_directory() as directory:
        sandbox = Sandbox(directory / "sandbox")
        spec = write_spec(directory, pool("intel-xeon-2s-rapl", "emulated"))
        up = sandbox.run("up", "--spec", spec, "--set=SIM_PHYSICS_TICK=100ms")
        try:
            assert up.returncode == 0, up.stderr
            node = node_manifest(Machine(LABEL_BASED, "AMD_EPYC_9654", 2, 192, 512))
            create(sandbox, {"apiVersion": "v1", "kind": "Node"} | node)
            yield sandbox
        finally:
            sandbox.run("down")


def create(sandbox, manifest, *options):
    sandbox.kubectl("create", "-f", "-", *options, manifest=manifest)


def condition(resource, kind):
    return {each["type"]: each for each in resource["status"]["conditions"]}[kind]


def test_a_deployment_in_a_namespace_of_its_own_rolls_out_and_leaves_no_pod_behind(shared):
    shared.kubectl("create", "namespace", "shop")
    create(shared, workload("Deployment", "web", replicas=2), "-nshop")
    shared.kubectl("wait", "deployment/web", "-nshop", "--for=condition=Available", "--timeout=90s")
    shared.kubectl("set", "image", "deployment/web", "app=v2", "-nshop")
    rolled_out(shared, "deployment/web", "-nshop")

    def running():
        statuses = [pod["status"] for pod in pods_of(shared, "web").values()]
        return [(each["phase"], each["containerStatuses"][0]["image"]) for each in statuses]

    eventually(lambda: running() == [("Running", "v2")] * 2)
    shared.kubectl("delete", "deployment/web", "-nshop")
    eventually(lambda: not pods_of(shared, "web"))


def test_a_stateful_set_starts_each_pod_once_the_one_before_is_ready(shared):
    create(shared, workload("StatefulSet", "db", replicas=3, stated={"startup": "1s"}))
    rolled_out(shared, "statefulset/db")
    pods = pods_of(shared, "db")
    assert list(pods) == ["db-0", "db-1", "db-2"]
    moments = []
    for pod in pods.values():
        started = parse_time(pod["status"]["startTime"])
        ready = parse_time(condition(pod, "Ready")["lastTransitionTime"])
        assert ready >= started + 1
        moments += [parse_time(pod["metadata"]["creationTimestamp"]), ready]
    assert moments == sorted(moments)


def test_a_daemon_set_runs_on_both_kinds_of_node(shared):
    create(shared, workload("DaemonSet", "logs"))
    rolled_out(shared, "daemonset/logs")
    pods = pods_of(shared, "logs").values()
    ready = {pod["spec"]["nodeName"]: condition(pod, "Ready")["status"] for pod in pods}
    assert ready == {EMULATED: "True", LABEL_BASED: "True"}


def test_a_job_counts_the_pod_that_finished_and_not_the_one_that_was_deleted(shared):
    once = {"restartPolicy": "Never"}
    create(shared, workload("Job", "short", stated={"duration": "100ms"}, pod=once))
    create(shared, workload("Job", "long", stated={"duration": "1h"}, pod=once, backoffLimit=0))
    shared.kubectl("wait", "job/long", "--for=jsonpath={.status.ready}=1", "--timeout=90s")
    shared.kubectl("delete", "pods", "-lapp=long")
    shared.kubectl("wait", "job/short", "--for=condition=Complete", "--timeout=90s")
    shared.kubectl("wait", "job/long", "--for=condition=Failed", "--timeout=90s")
    counts = {
        name: (job["status"].get("succeeded"), job["status"].get("failed"))
        for name, job in shared.objects("jobs").items()
    }
    assert counts == {"short": (1, None), "long": (None, 1)}


def test_a_disruption_budget_refuses_a_second_eviction_until_the_replacement_is_ready(shared):
    def allows(count):
        eventually(lambda: shared.objects("pdb")["api"]["status"]["disruptionsAllowed"] == count)

    def evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        create(shared, eviction, f"--raw=/api/v1/namespaces/default/pods/{name}/eviction")

    # The gate lets the test say when a pod is ready.
    def open_gate(name):
        patch = {"status": {"conditions": [{"type": "example.com/warm", "status": "True"}]}}
        shared.kubectl("patch", "pod", name, "--subresource=status", "-p", json.dumps(patch))

    def gated(count):
        pods = pods_of(shared, "api")
        reasons = {name: condition(pod, "Ready").get("reason") for name, pod in pods.items()}
        names = [name for name, reason in reasons.items() if reason == "ReadinessGatesNotReady"]
        return (len(pods), len(names)) == (2, count) and names

    gates = {"readinessGates": [{"conditionType": "example.com/warm"}]}
    create(shared, workload("Deployment", "api", replicas=2, pod=gates))
    shared.kubectl("create", "pdb", "api", "--selector=app=api", "--max-unavailable=1")
    first, second = eventually(lambda: gated(2))
    allows(0)
    open_gate(first)
    open_gate(second)
    allows(1)

    evict(first)
    (replacement,) = eventually(lambda: gated(1))
    with pytest.raises(AssertionError, match=r"TooManyRequests.*disruption budget"):
        evict(second)
    open_gate(replacement)
    allows(1)
    evict(second)
    eventually(lambda: second not in pods_of(shared, "api"))


@pytest.mark.parametrize("node", [EMULATED, LABEL_BASED])
def test_a_deployments_pods_draw_power_for_as_long_as_they_run(shared, node):
    def watts():
        document = shared.get("simulator", f"/telemetry/{node}")
        return PowerDocuments(node, (HOST,)).watts(document.encode())

    name, idle = f"busy-{node}", eventually(watts)
    details = {
        "stated": {"cpu-util-pct": "100"},
        "pod": {"nodeSelector": {"kubernetes.io/hostname": node}},
    }
    create(shared, workload("Deployment", name, replicas=2, cores="40", **details))
    eventually(lambda: watts() > idle + 50)
    shared.kubectl("scale", "deployment", name, "--replicas=0")
    eventually(lambda: watts() < idle + 10)
