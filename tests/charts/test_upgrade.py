"""An upgrade from the released charts."""

import pytest

from joulie.api.labels import SLEEP_TAINT
from tests.support.cluster import NODES
from tests.support.helm import find, pod_of, variables_of, workloads
from tests.support.waiting import eventually

GPUS = {"runtimeClassName": "nvidia", "runtimeClassNodeLabel": "nvidia.com/gpu.present"}
VALUES = {
    "joulie": {"observeOnly": True, "agent": GPUS, "schedulerExtender": {"enabled": True}},
    "joulie-guard": {"config": {"maxTaintedNodes": 2}},
    "joulie-simulator": {},
}


def label_sets(manifests):
    found = {(m["kind"], m["metadata"]["name"]): m["metadata"]["labels"] for m in manifests}
    for workload in workloads(manifests):
        found["Pod", workload["metadata"]["name"]] = workload["spec"]["template"]["metadata"][
            "labels"
        ]
    versioned = ("helm.sh/chart", "app.kubernetes.io/version")
    return {
        key: {name: "any" if name in versioned else value for name, value in labels.items()}
        for key, labels in found.items()
    }


@pytest.mark.parametrize("chart", VALUES)
def test_an_upgrade_keeps_every_object_and_label(install, released, chart):
    before = label_sets(install(chart, VALUES[chart], charts=released / "charts").manifests)
    # With --reuse-values, the new chart gets none of its own new defaults.
    for release in (install(chart, reuse=True), install(chart, VALUES[chart])):
        after = label_sets(release.manifests)
        assert after.keys() >= before.keys()
        assert all("workloadpolicies" in name for _, name in after.keys() - before.keys())
        assert all(labels.items() <= after[key].items() for key, labels in before.items())
        for each in workloads(release.manifests):
            live = release.workload(each["kind"], each["metadata"]["name"])
            assert "startupProbe" in pod_of(live)["containers"][0]


def test_prices_can_be_set_and_changed_while_reusing_the_released_values(install, released):
    def upgraded(energy):
        release = install("joulie", {"energy": energy}, reuse=True)
        variables = variables_of(*workloads(release.manifests, "controller"))
        return {name: value for name, value in variables.items() if name.startswith("ENERGY_")}

    install("joulie", VALUES["joulie"], charts=released / "charts")
    kept = {"ENERGY_WHAT_IF": "true", "ENERGY_LEVERS": "limits", "ENERGY_CURRENCY": "EUR"}
    assert upgraded({"currency": "EUR", "price": 0.2}) == kept | {"ENERGY_PRICE": "0.2"}
    queried = upgraded({"price": "", "priceQuery": "spot", "priceUnit": "MWh"})
    assert queried == kept | {
        "ENERGY_PRICE": "",
        "ENERGY_PRICE_QUERY": "spot",
        "ENERGY_PRICE_UNIT": "MWh",
    }


def test_guards_on_sleeping_nodes_do_not_hold_the_rollout_up(cluster, install):
    """The guard does not tolerate the sleep taint. `tests/upgrade` has the agent, which does."""
    asleep, awake = {"a", "b", "c"}, {"d", "e"}
    for name in asleep | awake:
        cluster.add_node(name, {"kubernetes.io/os": "linux"})
    release = install("joulie-guard")
    cluster.plane.start_controller_manager()
    cluster.plane.start_scheduler()
    pods = f"/api/v1/namespaces/{release.namespace}/pods"

    def guards():
        return {pod["spec"]["nodeName"]: pod["metadata"] for pod in cluster.get(pods)["items"]}

    def counts():
        status = release.workload("DaemonSet", "joulie-guard")["status"]
        return status["numberAvailable"], status["numberMisscheduled"]

    def leaving():
        return {node for node, pod in guards().items() if "deletionTimestamp" in pod}

    try:
        eventually(lambda: guards().keys() == asleep | awake)
        for node in asleep:
            taint = {"key": SLEEP_TAINT, "effect": "NoSchedule"}
            cluster.patch(f"{NODES}/{node}", {"spec": {"taints": [taint]}})
        for node in awake:
            ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            cluster.patch(f"{pods}/{guards()[node]['name']}/status", {"status": ready})
        eventually(lambda: counts() == (len(awake), len(asleep)))
        upgraded = install("joulie-guard", {"image": {"tag": "next"}})
        eventually(lambda: leaving() > asleep)
        assert most_unavailable(upgraded.manifests) == len(asleep) + 1
    finally:
        cluster.plane.processes.stop("kube-controller-manager", grace=0)
        cluster.delete(pods)


def most_unavailable(manifests):
    return find(manifests, "DaemonSet")["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"]


@pytest.mark.parametrize(("given", "rendered"), [("", "10%"), ("50%", "50%"), (3, 3)])
def test_the_pace_of_a_rollout_can_be_set(helm, given, rendered):
    own = {"maxUnavailable": given}
    assert most_unavailable(helm.render("joulie", {"agent": {"daemonset": own}})) == rendered
    assert most_unavailable(helm.render("joulie-guard", own)) == rendered


def test_upstreams_selector_finds_the_extender_and_nothing_else(helm):
    manifests = helm.render("joulie", VALUES["joulie"])
    found = label_sets(manifests)
    selected = {
        key
        for key, labels in found.items()
        if labels.get("app.kubernetes.io/component") == "scheduler-extender"
    }
    name = "joulie-scheduler-extender"
    assert selected == {("Service", name), ("Deployment", name), ("Pod", name)}
