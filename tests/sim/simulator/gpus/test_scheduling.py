"""The real scheduler allocates, and a real Prometheus reads the result."""

from joulie.sim.sandbox.emulation import read_emulation
from tests.sim.simulator.gpus.manifests import (
    ENERGY,
    NOTEBOOKS_IDLE,
    POWER,
    UTIL,
    node,
    pod,
    pool,
)
from tests.sim.simulator.gpus.prometheus import by_pod
from tests.support import specs
from tests.support.cluster import NODES, PODS
from tests.support.waiting import eventually


def test_overlapping_mig_profiles_exclude_each_other_and_prometheus_sums_by_pod(fleet, cluster):
    fleet.add(node(), pool(gpusPerNode=1, sharingMode="mig", utilization=NOTEBOOKS_IDLE))
    fleet.start()
    fleet.status()
    cluster.plane.start_scheduler()
    prometheus = cluster.plane.start_prometheus({"dcgm": fleet.address}, "1s")

    def place(name, profile, count=1):
        fleet.add_claiming_pod(name, profile, count)
        return fleet.is_placed(name)

    assert place("trainer", "2g.20gb", count=2)
    assert not place("whole", "7g.80gb")
    assert not place("most", "4g.40gb")  # the memory is there, but not the slices
    assert place("notebook", "3g.40gb")
    assert not place("small", "1g.10gb")

    expected = {"trainer": 180, "notebook": 4}
    eventually(lambda: by_pod(prometheus, f'sum by (pod) ({UTIL}{{pod!=""}})') == expected)
    used = by_pod(prometheus, 'sum by (pod) (DCGM_FI_DEV_FB_USED{container="train"})')
    assert used == {"trainer": 40960, "notebook": 38912}

    for name in ("whole", "most", "small", "trainer", "notebook"):
        fleet.release(name)
    fleet.add_claiming_pod("seven", "1g.10gb", count=7)
    eventually(lambda: by_pod(prometheus, f'sum by (pod) ({UTIL}{{pod!=""}})') == {"seven": 630})


def test_pods_avoid_occupied_and_faulted_cards_and_a_fault_evicts(fleet, cluster):
    unavailable = {
        "occupancy": [{"busyPerNode": 2}],
        "faults": [{"gpus": 1, "effect": "Unschedulable"}],
    }
    fleet.add(node("n1", {"way": "dra"}), node("n2", {"way": "plugin"}))
    for name, way, other in (("east", "dra", "extendedResource"), ("west", "plugin", "dra")):
        selected = {"nodeSelector": {"way": way}, "advertise": {other: False}}
        fleet.add(pool(name, gpusPerNode=3, **selected, **unavailable))
    fleet.start()
    fleet.status("east")
    fleet.status("west")
    cluster.plane.start_scheduler()

    for name, placed in (("first", True), ("second", False)):
        fleet.add_claiming_pod(f"{name}-claim")
        fleet.add(pod(f"{name}-limit", limits={"nvidia.com/gpu": "1"}))
        assert fleet.is_placed(f"{name}-claim") is fleet.is_placed(f"{name}-limit") is placed
    holders = [None, None, "first-claim", None, None, "first-limit"]
    eventually(lambda: fleet.scrape().pods() == holders)
    assert fleet.scrape().values(UTIL) == [0, 100, 100] * 2

    cluster.plane.start_controller_manager()
    fleet.edit(faults=[{"gpus": 3, "xid": 79}])
    eventually(lambda: cluster.find(f"{PODS}/first-claim") is None)


def test_watts_follow_the_cap_that_the_agent_sets_on_a_mig_card(fleet, cluster, tmp_path):
    partition = [{"profile": "1g.10gb", "count": 7}]
    busy = {"sharingMode": "mig", "migPartition": partition, "occupancy": [{"busyPerNode": 1}]}
    fleet.add(node(), pool(physics=True, **busy))
    fleet.start()
    eventually(lambda: fleet.scrape().values(POWER))
    uncapped, idle = fleet.scrape().values(POWER)
    assert idle < 100 < 400 < uncapped <= 700

    cluster.add_twin("n1", {"gpu": {"powerCap": {"capWattsPerGpu": 350}}})
    control = f"{fleet.simulator.url}/control/{{node}}"
    wiring = {
        "AGENT_MODE": "pool",
        "STATE_DIR": tmp_path,
        "TELEMETRY_CPU_SOURCE": "http",
        "TELEMETRY_CPU_CONTROL": "http",
        "TELEMETRY_GPU_CONTROL": "http",
        "TELEMETRY_CPU_HTTP_ENDPOINT": f"{fleet.simulator.url}/telemetry/{{node}}",
        "TELEMETRY_CPU_CONTROL_HTTP_ENDPOINT": control,
        "TELEMETRY_GPU_CONTROL_HTTP_ENDPOINT": control,
        "RECONCILE_INTERVAL": "1s",
    }
    cluster.start("agent", wiring)
    eventually(lambda: fleet.scrape().values(POWER) == [350, idle])
    assert fleet.scrape().values(ENERGY)[0] > fleet.scrape().values(ENERGY)[1] > 0


def test_watts_follow_the_cap_that_the_agent_sets_on_an_emulated_node(fleet, cluster, tmp_path):
    emulation = read_emulation(specs.write_spec(tmp_path, specs.pool("nvidia-h100-sxm-4gpu")), None)
    cluster.post(NODES, emulation.manifests()[0])
    fleet.add(pool(physics=True, gpusPerNode=4, occupancy=[{"busyPerNode": 4}]))
    fleet.start(**emulation.simulator_variables(tmp_path))
    assert min(eventually(lambda: fleet.scrape().values(POWER))) > 400

    cluster.add_twin("n-0", {"gpu": {"powerCap": {"capWattsPerGpu": 350}}})
    cluster.start("agent", emulation.prepare_agent(tmp_path, "n-0"))
    eventually(lambda: fleet.scrape().values(POWER) == [350] * 4)
