"""Who is charged for a node's watts."""

import math
import random

import pytest
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.core import NodeSpec
from joulie.api.energy import NO_TEAM
from joulie.api.pods import Demand
from joulie.control.energy.accountant import LONGEST_BRIDGE
from tests.control.energy.site import MINUTE, Site
from tests.support.control import cpu_node, gpu_node, pod


def test_an_empty_node_is_all_idle_and_its_host_is_estimated():
    site = Site([cpu_node()])
    site.cpu_w[0] = site.idle_processors_w()

    (interval,) = site.account()

    assert interval.total_j == interval.idle_j == pytest.approx(site.model().idle_w * MINUTE)
    assert interval.estimated_j == pytest.approx(site.model().host_w * MINUTE)
    assert interval.rows == {"namespace": {}, "workload": {}, "node": {"n0000": interval.total_j}}


def test_a_meter_at_the_wall_replaces_the_estimate():
    site = Site([cpu_node()])
    site.cpu_w[0], site.wall_w[0] = 400, 777

    (interval,) = site.account()

    assert (interval.total_j, interval.estimated_j) == (pytest.approx(777 * MINUTE), 0)


def test_what_a_pod_reserves_is_charged_even_when_unused():
    site = Site([cpu_node(cores=192)])
    site.cores[site.start(pod(cores=48))] = 0.0
    site.cpu_w[0] = site.idle_processors_w()

    watts = site.watts()

    assert watts["a"] == pytest.approx(watts["total"] / 4)


def test_a_pod_is_charged_for_its_largest_share_or_for_the_cores_that_it_bursts_into():
    site = Site([cpu_node(cores=192)])
    site.cores[site.start(Demand(cores=1, memory_gib=512), namespace="memory")] = 0.0
    site.cores[site.start(Demand(), namespace="bursts")] = 24.0
    site.cpu_w[0] = site.idle_processors_w()

    watts = site.watts()

    assert (watts["memory"], watts["bursts"]) == pytest.approx(
        (watts["total"] / 2, watts["total"] / 8)
    )


def test_the_watts_above_idle_go_by_the_use_of_the_cpus():
    site = Site([cpu_node(cores=192)])
    site.cores[site.start(pod(cores=96), namespace="busy")] = 90.0
    site.cores[site.start(pod(cores=96), namespace="calm")] = 10.0
    site.cpu_w[0] = 500

    watts, idle_w = site.watts(), site.model().idle_w

    assert watts["idle"] == pytest.approx(0, abs=1e-6)
    assert watts["busy"] - idle_w / 2 == pytest.approx(9 * (watts["calm"] - idle_w / 2))


@pytest.mark.parametrize("both_are_read", [True, False])
def test_each_holder_is_charged_what_its_cards_draw(both_are_read):
    site = Site([gpu_node()])
    hot, cool = (site.start(pod(gpus=1, cores=0), namespace=name) for name in ("hot", "cool"))
    model, site.cores = site.model(), {hot: 0.0, cool: 0.0}
    site.card_watts[hot] = model.gpu_idle_w + 300
    if both_are_read:
        site.card_watts[cool] = model.gpu_idle_w + 50
    site.cpu_w[0] = site.idle_processors_w() + 350

    watts, at_wall = site.watts(), 1 + model.host_of_load

    expected = [model.idle_w / 4 + own * at_wall for own in (300, 50)]
    assert [watts["hot"], watts["cool"]] == pytest.approx(expected)
    assert watts["idle"] == pytest.approx(model.idle_w / 2)


def test_a_pod_that_came_and_went_between_two_readings_counts_for_its_time():
    site = Site([cpu_node(cores=192)])
    site.step()
    short = site.start(pod(cores=96), age=0)
    site.now += 6
    site.stop(short)
    site.now += 54
    site.cpu_w[0] = site.idle_processors_w() + 20

    (interval,) = site.account()

    reserved_j, working_j = (
        site.model().idle_w / 2 * 6,
        20 * MINUTE * (1 + site.model().host_of_load),
    )
    assert interval.rows["namespace"]["a"] == pytest.approx(reserved_j + working_j)
    assert interval.by_requests_j == pytest.approx(reserved_j + working_j)


def test_a_reading_that_trails_its_pods_goes_to_those_that_caused_it():
    site = Site([cpu_node(cores=192)])
    site.stop(site.start(pod(cores=96), namespace="ended"))
    site.now += 4 * MINUTE
    site.cpu_w[0] = site.idle_processors_w() + 40

    (interval,) = site.account(window_s=5 * MINUTE)

    assert interval.rows["namespace"]["ended"] > 40 * MINUTE


def test_a_node_without_a_reading_is_a_gap_and_nobody_is_charged_for_it():
    site = Site([cpu_node(), cpu_node()])
    site.start(pod(cores=96), 1, namespace="unread")
    site.cpu_w[0] = 300

    (interval,) = site.account()

    assert (interval.node_s, interval.gap_node_s) == (2 * MINUTE, MINUTE)
    assert interval.gap_j > site.model().idle_w * MINUTE
    assert (list(interval.rows["node"]), interval.rows["namespace"]) == (["n0000"], {})


def test_a_cordoned_node_is_a_gap_unless_it_is_not_joulies_anyway():
    site = Site([cpu_node()] * 3)
    site.label(2, labels.RESERVED, "true")
    for row in (1, 2):
        site.state.set_node(site.names[row], replace(site.info(row).node, spec=NodeSpec(True)))
    site.cpu_w[0] = 300

    (interval,) = site.account()

    assert (interval.node_s, interval.gap_node_s) == (2 * MINUTE, MINUTE)
    assert interval.gap_j == pytest.approx(site.model(1).idle_w * MINUTE)


def test_time_that_no_reading_reaches_back_to_is_a_gap():
    site = Site([cpu_node()], NODE_POWER_SCOPE="host")
    site.cpu_w[0] = 300

    gap, bridged = site.account(3600)

    assert (gap.total_j, gap.gap_node_s) == (0, 3600 - MINUTE - LONGEST_BRIDGE)
    assert (gap.end, bridged.gap_node_s) == (bridged.start, 0)
    assert bridged.total_j == pytest.approx(300 * (MINUTE + LONGEST_BRIDGE))
    assert bridged.estimated_j == pytest.approx(300 * LONGEST_BRIDGE)


def test_a_team_is_named_by_the_namespace_or_else_by_the_pod():
    site = Site([cpu_node()], ENERGY_TEAM_LABEL="team")
    site.state.namespaces = {"a": {"team": "red"}}
    site.start(pod(), namespace="a", labels=("team=blue",))
    site.start(pod(), namespace="shared", labels=("team=green",))
    site.start(pod(), namespace="b")
    site.cpu_w[0] = 400

    (interval,) = site.account()

    each_j = interval.rows["namespace"]["b"]
    assert interval.teams == pytest.approx({"red": each_j, "green": each_j, NO_TEAM: each_j})


@pytest.mark.parametrize("what_if", [False, True])
def test_pods_and_idle_equal_the_meter_whatever_is_read(what_if):
    levers = "limits,sleep,placement,consolidation"
    for seed in range(40):
        chance = random.Random(seed)
        builds = [chance.choice([cpu_node, gpu_node])() for _ in range(4)]
        site = Site(builds, ENERGY_WHAT_IF=what_if, ENERGY_LEVERS=levers)
        for _ in range(chance.randrange(20)):
            row, cores = chance.randrange(4), chance.choice([0, 1, 64, 500])
            demand = pod(chance.choice([0, 1, 3]) if site.model(row).gpus else 0, cores)
            key = site.start(demand, row, chance.choice("abc"), chance.choice([0, 30, 900]))
            site.cores[key] = chance.choice([math.nan, 0, 3, 900])
            site.card_watts[key] = chance.choice([math.nan, 1, 300, 5000])
        site.cpu_w = {row: chance.choice([math.nan, 1, 300, 2000]) for row in range(4)}

        (interval,) = site.account()

        for rows in (interval.rows["namespace"], interval.rows["workload"]):
            assert sum(rows.values()) + interval.idle_j == pytest.approx(interval.total_j), seed
            assert min(rows.values(), default=0) >= 0, seed
        assert sum(interval.rows["node"].values()) == pytest.approx(interval.total_j), seed
        assert all(map(math.isfinite, interval.saved_j)), seed
