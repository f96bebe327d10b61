"""The plugin shows the limit that is in force, whoever set it, and no plan as if it were."""

import pytest

from joulie.api.labels import digest
from tests.plugin.rig import Plugin, condition, twin_status
from tests.plugin.test_commands import line_of, words
from tests.support.cluster import BUDGETS, HARDWARE, TWINS, Cluster

CPU = {"sockets": 2, "capRange": {"maxWattsPerSocket": 300}, "controlAvailable": True}
GPU = {"count": 8, "capRangePerGpu": {"minWatts": 200, "maxWatts": 700}, "controlAvailable": True}
APPLIED = {"result": "applied", "backend": "host"}
SIMULATED = {"result": "applied", "backend": "none", "message": "SIMULATE_ONLY is set"}
COULD = {"controlAvailable": False, "couldControl": True}
CLOCKS = {"governor": {"preset": "efficient", "computeClockCeilingPctOfMax": 75}}
TOO_TIGHT = "200 W are missing. Raise the limit."


def add(cluster, name, *, pct=(100, 100), plan=None, ceiling=None, cpu=(), gpu=(), **results):
    cluster.add_node(name, resources={"nvidia.com/gpu": "8"})
    cpu_w, gpu_w = 6 * pct[0], 56 * pct[1]
    status = twin_status(
        "eco",
        1000,
        effectiveCapState={"cpuPct": pct[0], "gpuPct": pct[1]},
        controlStatus={"cpu": APPLIED, "gpu": APPLIED} | results,
        adaptive={"predictedSlowdownPct": 0 if ceiling else 8, "predictedSavingPct": 0},
    )
    status["powerMeasurement"] |= {
        "wallPowerW": 1400,
        "wallPowerMeasured": name == "budget",
        "cpuTdpW": 600,
        "gpuTdpW": 5600,
        "nodeTdpW": 6200,
        "cpuCappedPowerW": cpu_w,
        "gpuCappedPowerW": gpu_w,
        "nodeCappedPowerW": cpu_w + gpu_w,
    }
    status["conditions"] += [condition("GPUEcoCap", "True", "EcoProfile")] * (pct[1] < 100)
    cluster.add_twin(name, {"gpu": {"powerCap": {"capPctOfMax": pct[1]}} | (plan or {})}, status)
    cluster.add_hardware(name, {"cpu": CPU | dict(cpu), "gpu": GPU | dict(gpu)})
    if ceiling:
        cluster.patch(f"{HARDWARE}/{name}", {"spec": {"ceiling": {"id": "1"} | ceiling}})
    cluster.add_pod(f"on-{name}", nodeName=name, requests={"nvidia.com/gpu": "1"})


@pytest.fixture(scope="module")
def plugin(control_plane, tmp_path_factory):
    cluster = Cluster(control_plane)
    sockets, cards = ({"ceiling": {"id": "1", "devices": count}} for count in (2, 8))
    add(cluster, "budget", ceiling={"gpuWatts": 8 * 214}, gpu=cards)
    add(cluster, "cpu-budget", ceiling={"cpuWattsPerSocket": 150}, cpu=sockets)
    add(cluster, "loose", pct=(100, 60), ceiling={"gpuWatts": 8 * 630}, gpu=cards)
    add(cluster, "unconfirmed", ceiling={"gpuWatts": 8 * 350})
    add(cluster, "clocks", plan=CLOCKS, gpuGovernor=APPLIED)
    add(cluster, "declined", plan=CLOCKS, gpuGovernor={"result": "disabled"})
    own = {"standardPods": [{"pod": digest("default/on-pods"), "capWattsPerGpu": 500}]}
    add(cluster, "pods", plan=own, gpu={"holdersKnown": True, "currentCapWatts": 500})
    add(cluster, "floor", pct=(100, 10))
    add(cluster, "firmware", gpu={"enforcedCapWatts": 350})
    add(cluster, "lowered", gpu={"currentCapWatts": 420})
    add(cluster, "rangeless", gpu={"capRangePerGpu": None, "controlAvailable": False})
    for name, result, parts in (
        ("locked", {"result": "blocked"}, {}),
        ("observed", SIMULATED, {"cpu": COULD, "gpu": COULD}),
    ):
        add(cluster, name, pct=(60, 60), **parts)
        report = {"controlStatus": {"cpu": result, "gpu": result}}
        cluster.patch(f"{TWINS}/{name}/status", {"status": report})

    for name, feasible in (("site", "False"), ("roomy", "True")):
        head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget"}
        spec = {"limitWatts": 2000, "nodeSelector": {}}
        cluster.post(BUDGETS, head | {"metadata": {"name": name}, "spec": spec})
        status = {"nodes": 13, "conditions": [condition("Feasible", feasible, "Any", TOO_TIGHT)]}
        cluster.patch(f"{BUDGETS}/{name}/status", {"status": status})
    yield Plugin(cluster, tmp_path_factory.mktemp("home"))
    cluster.reset()


@pytest.fixture(scope="module")
def status(plugin):
    return plugin.text("status")


@pytest.fixture(scope="module")
def document(plugin):
    return plugin.json()


@pytest.mark.parametrize(
    ("node", "cells", "in_force"),
    [
        ("budget", "100%·31% budget ?", (100, 30.57, 600 + 8 * 214, None)),
        ("cpu-budget", "50%·100% budget ?", (50, 100, 300 + 5600, None)),
        ("loose", "100%·60% budget 0.0%", (100, 60, 600 + 3360, 0)),
        ("unconfirmed", "100%·(50%) (budget) 0.0%", (100, 100, 6200, 0)),
        ("clocks", "100%·100% clocks 75% 8.0%", (100, 100, 6200, 8)),
        ("declined", "100%·100% (clocks 75%) (8.0%)", (100, 100, 6200, None)),
        ("pods", "100%·100%* 500 W* 8.0%", (100, 100, 6200, 8)),
        ("floor", "100%·29% - 8.0%", (100, 28.57, 600 + 8 * 200, 8)),
        ("firmware", "100%·50% other", (100, 50, 600 + 8 * 350, 8)),
        ("lowered", "100%·60% other", (100, 60, 600 + 8 * 420, 8)),
        ("locked", "(60%)·(60%) - (8.0%)", (100, 100, 6200, None)),
        ("observed", "(60%)·(60%) - (8.0%)", (100, 100, 6200, None)),
    ],
)
def test_status_shows_the_limit_in_force(status, document, node, cells, in_force):
    assert cells in line_of(status, node)
    (row,) = (each for each in document["nodes"] if each["name"] == node)
    shown = row["cpuCapPct"], row["gpuCapPct"], round(row["cappedPowerW"])
    assert (*shown, row.get("predictedSlowdownPct")) == in_force


def test_a_node_and_its_pod_show_the_budget_and_no_slowdown(plugin):
    node, pod = words(plugin.text("node", "budget")), words(plugin.text("pod", "on-budget"))
    for page in (node, pod):
        assert "In force: 214 W for each GPU on average, 31% of full power, from a power" in page
        assert "0.0%" not in page
    assert "standard eco 0 1 budget 214 W" in node
    assert "Its slowdown is unknown." in pod
    document = plugin.json("pod", "on-cpu-budget")
    assert document["slowdown"]["basis"] == "budget"
    assert document["limits"] == [
        {"device": "cpu", "setBy": "budget", "inForce": True, "capW": 150, "capPct": 50}
    ]


def test_a_budget_that_blocks_new_pods_has_a_banner(status, document):
    banner = f"The PowerBudget site blocks new pods on 13 nodes. {TOO_TIGHT}"
    assert banner in status.partition("\n\n")[0]
    assert "only observed has no cap" in words(status)
    assert "roomy" not in status
    assert document["summary"]["blockingBudgets"] == ["site"]


def test_observing_has_a_banner_and_shows_only_what_would_be_done(plugin, status):
    assert status.startswith("Observing only, on 1 of 13 nodes: nothing is written.")
    node = words(plugin.text("node", "observed"))
    assert node.count("could be capped") == 2
    assert "GPUEcoCap It would be (EcoProfile)" in node
    assert "Not in force: 420 W for each GPU, 60% of full power, from the policy." in node
    assert not any(claim in node for claim in ("cannot be capped", "applied", "In force"))
    document = plugin.json("pod", "on-observed")
    (pod,), slowdown = document["pods"], document["slowdown"]
    assert pod["gpuLimit"] == {"limited": False, "own": False, "capPct": 60, "onlyPlanned": True}
    assert (slowdown["basis"], slowdown["plannedPct"]) == ("none", 8)


def test_a_node_that_cannot_be_capped_has_no_tick(status):
    assert line_of(status, "rangeless").endswith("! GPURangeUnknown")
    assert line_of(status, "locked").endswith("! GPUCapBlocked")
    assert line_of(status, "observed").endswith("✓")


def test_power_at_the_wall_says_how_much_of_it_is_measured(plugin, status, document):
    basis = "measured on 1 node · estimated from the processors on 12 nodes"
    assert f"At the wall 18.2 kW · {basis}" in words(status)
    assert document["summary"]["wallPowerW"] == 13 * 1400
    assert "At the wall 1400 W (measured)" in words(plugin.text("node", "budget"))
