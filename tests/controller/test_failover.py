"""Two real controllers and one Lease. The timing of a takeover is in the benchmark."""

from tests.support.cluster import LEASES
from tests.support.waiting import eventually

ELECT = {"LEADER_ELECT": "true", "POD_NAMESPACE": "default"}
LEASE = f"{LEASES}/joulie-controller-manager"


def test_a_standby_writes_nothing_until_the_leader_has_gone(fleet, cluster):
    fleet.add("a", "b")
    leader = fleet.start("first", **ELECT)
    fleet.reaches(a="performance", b="eco")
    standby = fleet.start("second", STATIC_HP_FRAC="1", **ELECT)
    assert standby.metric("joulie_controller_leader") == 0
    assert standby.metric("joulie_controller_writes_total") is None
    assert standby.metric("joulie_policy_node_state") is None

    assert leader.stop() == 0
    fleet.reaches(a="performance", b="performance")
    assert cluster.get(LEASE)["spec"]["leaseTransitions"] >= 1


def test_a_leader_that_loses_the_lease_stops_and_can_lead_again(fleet, cluster):
    fleet.add("a")
    controller = fleet.start(**ELECT)
    fleet.reaches(a="performance")
    accounted = "joulie_energy_node_seconds_total"
    before = eventually(lambda: controller.metric(accounted))

    cluster.patch(LEASE, {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}})
    eventually(lambda: "the Lease is lost" in controller.log)
    fleet.add("b")
    assert controller.metric("joulie_controller_leader") == 0
    assert controller.metric("joulie_policy_node_state") is None
    assert controller.metric(accounted) is None
    assert "b" not in fleet.twins()

    cluster.patch(LEASE, {"spec": {"leaseDurationSeconds": 1}})
    fleet.reaches(a="performance", b="eco")
    assert controller.metric(accounted) >= before
