"""Pools against the real API server."""

import pytest

from joulie.kube.errors import KubeError
from joulie.sim.sandbox.roles import ROLES
from tests.sim.simulator.gpus.manifests import DRIVER, UTIL, node, pool
from tests.support.cluster import GPU_MODELS, GPU_POOLS, NODES, SLICES
from tests.support.waiting import eventually


def fittings(found):
    metadata, status = found["metadata"], found["status"]
    return metadata["labels"], metadata["annotations"], status["capacity"], status["allocatable"]


def test_a_pool_equips_fake_nodes_only_and_leaves_them_as_it_found_them(fleet, cluster):
    own = {"zone": "a", "nvidia.com/gpu.product": "Tesla-T4"}
    fleet.add(node("n1", own, {"nvidia.com/gpu": "1"}), node("n2", {"zone": "a"}), node("n3"))
    real = cluster.add_node("real", {"zone": "a"})
    before = {name: fittings(fleet.node(name)) for name in ("n1", "n2", "n3")}
    fleet.start()
    fleet.add(pool(nodeSelector={"zone": "a"}, gpusPerNode=4, faults=[{"gpus": 1, "xid": 48}]))

    status = fleet.status()
    assert (status["nodesMatched"], status["devicesPublished"]) == (2, 8)
    assert (status["gpusFaulted"], status["gpusOccupied"]) == (2, 0)
    labels, _, capacity, allocatable = fittings(fleet.node())
    assert {key: value for key, value in labels.items() if key.startswith("nvidia")} == {
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.count": "4",
        "nvidia.com/gpu.product": "NVIDIA-H100-SXM",
        "nvidia.com/gpu.memory": "81920",
        "nvidia.com/gpu.compute.major": "9",
        "nvidia.com/gpu.compute.minor": "0",
    }
    assert (capacity["nvidia.com/gpu"], allocatable["nvidia.com/gpu"]) == ("4", "3")
    assert set(fleet.slices()) == {"east-n1", "east-n2"}
    published = fleet.slices()["east-n1"]
    assert published["metadata"]["ownerReferences"][0]["kind"] == "GPUPool"
    assert (published["spec"]["driver"], published["spec"]["nodeName"]) == (DRIVER, "n1")
    taint = published["spec"]["devices"][0]["taints"][0]
    assert (taint["value"], taint["effect"]) == ("xid-48", "NoExecute")

    cluster.patch(f"{GPU_MODELS}/h100", {"spec": {"memory": "96Gi"}})
    eventually(lambda: fleet.node()["metadata"]["labels"]["nvidia.com/gpu.memory"] == "98304")
    fleet.edit(sharingMode="mig", migPartition=[{"profile": "3g.40gb", "count": 2}])
    fleet.status()
    assert set(fleet.slices()) == {"east-n1-devices-0", "east-n2-devices-0"}
    _, _, capacity, allocatable = fittings(fleet.node())
    assert (capacity["nvidia.com/gpu"], capacity["nvidia.com/mig-3g.40gb"]) == ("0", "8")
    assert allocatable["nvidia.com/mig-3g.40gb"] == "6"

    cluster.delete(f"{SLICES}/east-n1-devices-0")
    cluster.patch(f"{NODES}/n2", {"metadata": {"labels": {"zone": None}}})
    del before["n2"][0]["zone"]
    eventually(lambda: set(fleet.slices()) == {"east-n1-devices-0"})
    eventually(lambda: fittings(fleet.node("n2")) == before["n2"])

    # A restart rewrites no slice, and a pool deleted meanwhile is still undone.
    eventually(lambda: fleet.status()["nodesMatched"] == 1)
    fleet.simulator.kill()
    fleet.start()
    fleet.edit(physics=True)
    fleet.status()
    assert not fleet.simulator.metric("joulie_sim_gpu_pool_writes_total", kind="ResourceSlice")
    fleet.simulator.kill()
    cluster.delete(f"{GPU_POOLS}/east")
    fleet.start()
    eventually(lambda: {name: fittings(fleet.node(name)) for name in before} == before)
    eventually(lambda: not fleet.slices())
    assert fleet.node("real") == real


def test_a_node_has_one_pool_and_an_invalid_pool_changes_nothing(fleet, cluster):
    fleet.add(node(), pool("east"), pool("west", gpusPerNode=128, sharingMode="mig"))
    fleet.start()
    yielding = fleet.status("west")
    assert yielding["nodesMatched"] == 0
    assert "such as n1" in yielding["conditions"][0]["message"]
    before = fleet.slices(), fleet.node()

    fleet.edit(modelRef="absent")
    assert fleet.status(reason="ModelNotFound")["conditions"][0]["status"] == "False"
    assert (fleet.slices(), fleet.node()) == before
    eventually(lambda: fleet.scrape().values(UTIL) == [0, 0])

    cluster.delete(f"{GPU_POOLS}/east")
    eventually(lambda: fleet.status("west")["devicesPublished"] == 128 * 18)
    assert sum(len(each["spec"]["devices"]) for each in fleet.slices().values()) == 128 * 18

    cluster.delete(f"{GPU_POOLS}/west")
    eventually(lambda: not fleet.slices() and not fleet.scrape().samples)
    assert "nvidia.com/gpu" not in fleet.node()["status"]["capacity"]


def test_a_write_that_is_refused_shows_in_the_status(fleet, cluster):
    rules = [rule for rule in ROLES["simulator"] if rule["resources"] != ["resourceslices"]]
    fleet.add(node(), pool())
    fleet.start(KUBECONFIG=cluster.plane.add_account("without-slices", rules))
    assert "forbidden" in fleet.status(reason="PublishFailed")["conditions"][0]["message"]
    fleet.edit(advertise={"dra": False})
    assert fleet.status()["devicesPublished"] == 0
    assert fleet.node()["status"]["capacity"]["nvidia.com/gpu"] == "2"


@pytest.mark.parametrize(
    "spec",
    [
        {"gpusPerNode": 129},
        {"sharingMode": "timeslicing"},
        {"utilization": {"whenIdle": {"gpuUtil": 101}}},
        {"faults": [{"effect": "Explode"}]},
    ],
)
def test_the_api_server_refuses_a_bad_pool(cluster, spec):
    with pytest.raises(KubeError, match="is invalid"):
        cluster.post(GPU_POOLS, pool(**spec))
