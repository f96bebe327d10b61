"""Placement under the adaptive policy, through the real kube-scheduler."""

from collections import Counter

from joulie.control.policies.adaptive.scorer import RECOMMENDED_WEIGHT
from tests.support.cluster import NODES, PODS, TWINS
from tests.support.control import cpu_node
from tests.support.extender import GPU_SERVER, Extender, asked_pod, twin_status
from tests.support.waiting import eventually

FAVOURITE, NEUTRAL = 10, 2
ADAPTIVE = {"POLICY_TYPE": "adaptive"}


def add(cluster, name, *, gpus=False, age=0, **status):
    plan = {"adaptive": {"predictedSlowdownPct": 0, "predictedSavingPct": 0, "maySleep": True}}
    cluster.add_node(name, resources={"nvidia.com/gpu": "4"} if gpus else None)
    cluster.add_hardware(name, GPU_SERVER if gpus else {"cpu": GPU_SERVER["cpu"]})
    cluster.add_twin(name, status=twin_status("eco", age=age) | plan | status)


def test_a_burst_is_packed_against_the_schedulers_spreading(cluster):
    add(cluster, "a-gpu", gpus=True)
    for name in "bcdef":
        add(cluster, name)
    extender = Extender.start(cluster, ADAPTIVE)
    for number in range(12):
        cluster.add_pod(f"p{number}", requests={"cpu": "8"})
    cluster.plane.start_scheduler(extender.url, weight=RECOMMENDED_WEIGHT, ignorable=False)

    nodes = eventually(lambda: Counter(p["spec"]["nodeName"] for p in cluster.get(PODS)["items"]))
    assert sorted(nodes.values()) == [4, 8]
    assert "a-gpu" not in nodes


def test_the_favourite_follows_air_pods_and_nodes(cluster):
    add(cluster, "a", airTemperatureC=30)
    add(cluster, "b", airTemperatureC=18)
    add(cluster, "stale", age=3600, airTemperatureC=10)
    extender = Extender.start(cluster, ADAPTIVE)
    names = ["a", "b", "stale", "late"]

    def favourite():
        scores = extender.scores(names)
        return [name for name, score in zip(names, scores, strict=True) if score == FAVOURITE]

    assert favourite() == ["b"]
    assert extender.scores(names)[2:] == [NEUTRAL, NEUTRAL]
    cluster.add_pod("tenant", requests={"cpu": "32"}, nodeName="a")
    eventually(lambda: favourite() == ["a"])
    cluster.delete(f"{TWINS}/a")
    cluster.delete(f"{NODES}/a")
    eventually(lambda: favourite() == ["b"])
    add(cluster, "late", airTemperatureC=5)
    eventually(lambda: favourite() == ["late"])
    cluster.set_release_marker()
    eventually(lambda: set(extender.scores(names)) == {5})


def test_a_taint_takes_a_nodes_speed_out_of_what_is_expected_of_a_pod(cluster):
    builds = {"dense": ("AMD_EPYC_9965", 384, 500), "fast": ("AMD_EPYC_9375F", 64, 320)}
    for name, ratings in builds.items():
        build = cpu_node(*ratings)
        cluster.add_node(name, resources=build.allocatable)
        cluster.add_hardware(name, build.hardware)
        cluster.add_twin(name, status=twin_status("eco"))
    for number in range(10):
        cluster.add_pod(f"p{number}", requests={"cpu": "8"}, nodeName="dense")
    extender = Extender.start(cluster, ADAPTIVE)

    def favourite():
        scores = extender.scores(list(builds), asked_pod(requests={"cpu": "32"}))
        return list(builds)[scores.index(FAVOURITE)]

    assert favourite() == "fast"
    cluster.patch(f"{NODES}/fast", {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}})
    eventually(lambda: favourite() == "dense")
