"""No single pod, reading or twin may spoil the accounts, or move a bill to another tenant."""

import math

import pytest
from msgspec.structs import replace

from joulie.api.pods import Demand
from joulie.api.twin import PowerModelStatus
from joulie.api.units import DAY
from tests.control.energy.site import MINUTE, Site
from tests.support.control import cpu_node, gpu_node, pod


def learnt(site, row=0):
    return site.info(row).twin.status.power_model


def test_a_pod_that_asks_for_more_than_its_node_has_counts_as_the_whole_node():
    def accounted(cores):
        site = Site([cpu_node(cores=192)] * 2, ADAPTIVE_SLEEP="true", ENERGY_LEVERS="placement")
        site.start(pod())
        site.cpu_w[0] = 300
        assert site.run(20).phases == ["awake", "asleep"]
        site.start(Demand(cores=cores), 1, "greedy")  # by its `nodeName`, past the scheduler
        (interval,) = site.run(1).account()
        assert site.info(1).down
        return interval.total_j, *interval.saved_j

    assert accounted(1e18) == pytest.approx(accounted(192))


def test_a_wild_reading_of_one_pod_counts_as_all_the_cores_of_its_node():
    def watts(cores):
        site = Site([cpu_node(cores=192)])
        site.cores[site.start(pod(), namespace="wild")] = cores
        site.cores[site.start(pod(), namespace="calm")] = 4.0
        site.cpu_w[0] = 700
        return site.watts()

    assert watts(1e308) == pytest.approx(watts(192))


def test_a_pod_that_bursts_does_not_raise_what_unread_pods_elsewhere_are_taken_to_use():
    site = Site([cpu_node(cores=192)] * 2)
    site.cores[site.start(Demand(), 0, "bursts")] = 150.0
    site.start(pod(cores=8), 1, "unread")
    site.cpu_w = {0: 700, 1: site.idle_processors_w()}

    assert site.watts()["unread"] < site.model().idle_w / 10


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_short_pod_without_requests_does_not_leave_its_watts_to_its_neighbour(has_ended):
    site = Site([cpu_node(cores=192)])
    site.cores[site.start(pod(), namespace="calm")] = 4.0
    burst = site.start(Demand(), namespace="burst", age=2 * MINUTE)
    site.cores[burst] = 150 * 2 / 5
    if has_ended:
        site.stop(burst)
    site.cpu_w[0] = 500

    (interval,) = site.account(window_s=5 * MINUTE)

    joules = interval.rows["namespace"]
    assert joules["burst"] > 10 * joules["calm"]


def test_a_young_pod_is_not_taken_to_burst_by_the_use_of_its_namesake():
    site = Site([cpu_node(cores=192)])
    key = site.start(pod(cores=8))
    again = replace(site.state.pods.by_key[key], uid="again", started_at=site.now)
    site.stop(key)
    site.timeline.note(site.state.set_pod(key, again), site.now)
    site.now += 30
    site.cores[key], site.cpu_w[0] = 8.0, 300

    (interval,) = site.account(window_s=5 * MINUTE)

    assert interval.by_requests_j == pytest.approx(interval.rows["namespace"]["a"])


@pytest.mark.parametrize("lived_s", [0, -20])
def test_a_pod_that_ends_at_once_or_as_the_clock_goes_back_is_charged_nothing(lived_s):
    site = Site([cpu_node()], ENERGY_LEVERS="placement")
    key = site.start(pod(), age=0)
    site.now += lived_s
    site.stop(key)
    site.now += 30
    site.cpu_w[0] = 300

    (interval,) = site.account()

    assert (interval.rows["namespace"], interval.saved_j.total) == ({}, 0)


@pytest.mark.parametrize("watts", [(1e308, 0), (300, 1e308), (0, 0)])
def test_a_new_leader_does_not_go_on_from_watts_that_the_node_cannot_draw(watts):
    site = Site([cpu_node()] * 2)
    for row in (0, 1):
        site.start(pod(), row)
    site.cpu_w = {0: 400, 1: 400}
    twin, stored = site.step().info(0).twin, PowerModelStatus(*watts, 0, True, True)
    site.state.set_twin("n0000", replace(twin, status=replace(twin.status, power_model=stored)))

    site.restart()

    assert learnt(site.run(1)) is None
    assert learnt(site.run(80)) == learnt(site, 1)
    assert learnt(site).idle_watts == round(site.model(1).idle_w, 1)


@pytest.mark.parametrize("watts", [0, 1e-320])
def test_readings_of_next_to_nothing_give_a_status_that_can_be_stored(watts):
    site = Site([cpu_node()], NODE_POWER_SCOPE="host")
    site.start(pod())
    site.cpu_w[0] = watts

    assert math.isfinite(learnt(site.run(80)).error_pct)


def test_meters_that_contradict_each_other_give_no_negative_idle_watts():
    site = Site([gpu_node()])
    site.wall_w[0] = 20
    site.run(80).start(pod())
    site.cpu_w[0], site.wall_w[0] = 1500, 1510

    assert learnt(site.run(30)).idle_watts >= 0  # the CRD would refuse the whole status


def test_one_low_reading_of_a_node_that_is_never_empty_is_forgotten():
    site = Site([cpu_node()])
    site.start(pod())
    site.cpu_w[0] = 700
    usual_w = learnt(site.run(80)).idle_watts
    site.cpu_w[0] = 2
    site.run(1)
    site.cpu_w[0] = 700
    assert learnt(site.run(15)).idle_watts < usual_w / 2

    for _ in range(int(DAY / 300)):
        site.step(300)

    assert learnt(site).idle_watts == pytest.approx(usual_w, rel=0.03)
