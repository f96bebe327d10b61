"""Caps never outlive the plan, and the controller takes back only what it wrote."""

from prometheus_client import CollectorRegistry

from joulie.api.labels import MANAGED, OWNED_LABEL, POWER_PROFILE, RESERVED
from joulie.controller.metrics import Metrics
from tests.controller.harness import after_passes
from tests.support.cluster import NODES, TWINS
from tests.support.waiting import eventually


def is_clean(fleet, node):
    annotations = fleet.metadata(node).get("annotations", {})
    return node not in fleet.twins() and not fleet.label(node) and OWNED_LABEL not in annotations


def test_a_node_that_leaves_loses_its_twin_and_label(fleet, cluster):
    leaving = ("cordoned", "reserved", "unselected", "malformed")
    fleet.add("a", "deleted", *leaving)
    controller = fleet.start(STATIC_HP_FRAC="0")
    fleet.reaches(a="performance", deleted="eco", **dict.fromkeys(leaving, "eco"))

    cluster.patch(f"{NODES}/cordoned", {"spec": {"unschedulable": True}})
    cluster.patch(f"{NODES}/reserved", {"metadata": {"labels": {RESERVED: "true"}}})
    cluster.patch(f"{NODES}/unselected", {"metadata": {"labels": {MANAGED: None}}})
    cluster.patch(f"{NODES}/malformed/status", {"status": {"capacity": {"cpu": "1e120"}}})
    cluster.delete(f"{NODES}/deleted")

    eventually(lambda: all(is_clean(fleet, node) for node in leaving))
    fleet.reaches(a="performance")
    eventually(lambda: fleet.events("cordoned") == ["Unmanaged"])
    assert controller.metric("joulie_controller_malformed_objects_total", kind="Node") >= 1
    assert controller.metric("joulie_policy_node_state", node="deleted") is None
    assert controller.metric("joulie_twin_status_updated_timestamp_seconds", node="deleted") is None

    cluster.patch(f"{NODES}/cordoned", {"spec": {"unschedulable": False}})
    fleet.reaches(a="performance", cordoned="eco")


def test_a_restart_cleans_up_only_what_the_controller_planned(fleet, cluster):
    fleet.add("a", "gone", "reserved")
    cluster.add_twin("a", {"cpu": {"packagePowerCapWatts": 50}})  # by hand, on a managed node
    cluster.add_node("manual", {MANAGED: "false", POWER_PROFILE: "eco"})
    manual = cluster.add_twin("manual")
    orphan = cluster.add_twin("no-such-node")
    cluster.add_node("sly", {RESERVED: "true"}, annotations={OWNED_LABEL: RESERVED})
    controller = fleet.start()
    eventually(lambda: len(fleet.twins()) == 5 and fleet.label("a") and fleet.label("reserved"))
    assert fleet.twins()["a"]["spec"]["cpu"] == {"packagePowerCapPctOfMax": 100}
    controller.kill()

    cluster.delete(f"{NODES}/gone")
    cluster.patch(f"{NODES}/reserved", {"metadata": {"labels": {RESERVED: "true"}}})
    controller = fleet.start(POWER_PROFILE_LABEL="example.com/profile")
    eventually(lambda: is_clean(fleet, "reserved") and "gone" not in fleet.twins())
    eventually(lambda: fleet.metadata("a")["labels"]["example.com/profile"] == "performance")
    after_passes(controller)

    assert fleet.label("a") is None
    assert (fleet.twins()["manual"], fleet.twins()["no-such-node"]) == (manual, orphan)
    assert fleet.label("manual") == "eco"
    assert fleet.metadata("sly")["labels"][RESERVED] == "true"


def test_nothing_is_planned_while_the_cluster_is_released(fleet, cluster):
    fleet.add("a", "b")
    controller = fleet.start()
    fleet.reaches(a="performance", b="eco")
    cluster.set_release_marker()
    eventually(lambda: is_clean(fleet, "a") and is_clean(fleet, "b"))

    controller.kill()
    controller = fleet.start()
    eventually(lambda: controller.metric("joulie_controller_pass_cpu_seconds_count"))
    assert not fleet.twins()
    cluster.clear_release_marker()
    fleet.reaches(a="performance", b="eco")


def test_nodes_whose_names_normalise_alike_each_get_a_twin(fleet, cluster):
    for name in ("a.b", "a-b"):
        cluster.add_node(name)
    fleet.start()
    fleet.reaches(**{"a-b": "performance", "a.b": "eco"})

    holder = cluster.get(f"{TWINS}/a-b")["spec"]["nodeName"]
    (other,) = {"a.b", "a-b"} - {holder}
    uid = fleet.twins()[other]["metadata"]["uid"]
    cluster.delete(f"{NODES}/{holder}")
    fleet.reaches(**{other: "performance"})
    assert fleet.twins()[other]["metadata"]["uid"] == uid


def test_an_outage_of_the_api_server_changes_no_plan(fleet, cluster):
    fleet.add("a", "b")
    controller = fleet.start()
    fleet.reaches(a="performance", b="eco")
    generation = fleet.twins()["b"]["metadata"]["generation"]

    cluster.stop_apiserver()
    eventually(lambda: "cannot watch pods" in controller.log)
    cluster.plane.start_apiserver()
    eventually(lambda: cluster.add_node("c", {"joulie.io/hw.cpu-model": "other"}))
    fleet.reaches(a="performance", b="eco", c="performance")
    assert fleet.twins()["b"]["metadata"]["generation"] == generation


def test_a_status_write_that_ends_after_its_node_has_left_brings_no_series_back():
    registry = CollectorRegistry()
    Metrics(registry).status_written("deleted")
    families = {family.name: family.samples for family in registry.collect()}
    assert families["joulie_twin_status_updated_timestamp_seconds"] == []
