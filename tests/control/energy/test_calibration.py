"""What a node's own readings teach of it, and what the policy makes of that."""

import math

import pytest

from tests.control.energy.site import Site
from tests.support.control import cpu_node, pod


def learnt(site, row=0):
    return site.info(row).twin.status.power_model


def test_an_empty_node_shows_its_idle_and_host_watts_after_an_hour():
    site = Site([cpu_node()])
    site.cpu_w[0], site.wall_w[0] = 150, 390

    assert learnt(site.run(55)) is None
    status = learnt(site.run(25))

    assert (status.idle_watts, status.host_watts) == (390, 240)
    assert (status.idle_measured, status.host_measured) == (True, True)
    assert status.error_pct < 2


def test_the_twin_shows_how_far_off_the_model_is():
    site = Site([cpu_node()], NODE_POWER_SCOPE="host")
    site.start(pod(cores=100))
    model, site.cpu_w[0] = site.model(), 1000

    status = learnt(site.run(80))

    predicted_w = model.idle_w + (model.waking_w + 100 * model.core_w) * (1 + model.host_of_load)
    assert status.error_pct == pytest.approx((1000 - predicted_w) / 10, abs=0.1)
    assert (status.idle_watts, status.idle_measured) == (round(model.idle_w, 1), False)


def test_the_rest_of_the_host_is_estimated_by_its_own_meter_once_that_falls_silent():
    site = Site([cpu_node()])
    site.start(pod())
    for watts in [200, 600] * 10:
        site.cpu_w[0], site.wall_w[0] = watts, 300 + 1.4 * watts
        site.run(1)
    site.cpu_w[0], site.wall_w = 700, {}

    assert site.watts()["total"] == pytest.approx(300 + 1.4 * 700, rel=0.005)


def test_a_meter_that_reads_less_than_the_processors_is_not_believed():
    site, unmetered = Site([cpu_node()]), Site([cpu_node()])
    site.cpu_w[0] = unmetered.cpu_w[0] = 500
    site.wall_w[0] = 120

    assert site.watts() == unmetered.watts()


@pytest.mark.parametrize(("minutes", "total_w"), [(1, 900), (10, 0)])
def test_only_a_lasting_doubt_rules_out_the_only_meter_that_is_left(minutes, total_w):
    site = Site([cpu_node()])
    site.cpu_w[0], site.wall_w[0] = 500, 480  # as when the meter lags a rise
    site.run(minutes)
    site.cpu_w[0], site.wall_w[0] = math.nan, 900

    assert site.watts()["total"] == total_w


def test_the_reading_of_a_pod_that_has_just_ended_is_not_taken_for_idle():
    site = Site([cpu_node()], NODE_POWER_SCOPE="host", NODE_POWER_SOURCE="prometheus")
    site.cpu_w[0] = 200
    site.run(20)
    for _ in range(8):
        site.stop(site.start(pod(), age=0))
        site.cpu_w[0] = 600
        site.run(5)
        site.cpu_w[0] = 200
        site.run(5)

    assert learnt(site).idle_watts == 200


def test_the_low_rate_of_a_new_counter_is_not_taken_for_the_least_that_a_node_draws():
    new, old = (Site([cpu_node()], NODE_POWER_SOURCE="prometheus") for _ in range(2))
    for site, first_minutes in ((new, (10, 130, 250, 370)), (old, (500,) * 4)):
        site.start(pod())
        for site.cpu_w[0] in (*first_minutes, 500):
            site.run(1)

    assert learnt(new.run(80)).idle_watts == learnt(old.run(80)).idle_watts


def test_the_policy_avoids_the_node_that_its_readings_show_to_be_wasteful():
    site = Site([cpu_node(), cpu_node()], ADAPTIVE_SLEEP="true", SLEEP_AFTER="24h")
    usual_w = site.model().idle_w
    site.cpu_w = dict.fromkeys((0, 1), site.idle_processors_w())
    site.wall_w = {0: 2 * usual_w, 1: 1.05 * usual_w}
    assert site.favourite(pod()) == 0

    site.run(80)

    assert site.favourite(pod()) == 1
    assert (site.model(0).idle_w, site.model(1).idle_w) == (
        pytest.approx(2 * usual_w, rel=0.025),
        usual_w,
    )


def test_a_node_that_was_never_empty_goes_by_its_like():
    site = Site([cpu_node(), cpu_node(), cpu_node(tdp_w=300)], NODE_POWER_SCOPE="host")
    site.start(pod(), 1)
    site.start(pod(), 2)
    site.cpu_w = {0: 500, 1: 700, 2: 700}

    site.run(80)

    assert (learnt(site, 1).idle_watts, learnt(site, 1).idle_measured) == (500, False)
    assert learnt(site, 2).idle_watts == round(site.model(2).idle_w, 1) < 250


def test_a_new_leader_goes_on_from_the_twin():
    site = Site([cpu_node()])
    site.cpu_w[0], site.wall_w[0] = 150, 390
    before = learnt(site.run(80))
    site.start(pod(cores=100))
    site.cpu_w[0], site.wall_w = 500, {}

    site.restart()

    assert learnt(site.run(2)) == before
    after = learnt(site.run(80))
    assert (after.idle_watts, after.host_watts) == (390, 240)


def test_the_twins_figures_have_the_wall_from_a_meter_or_else_an_estimate():
    site = Site([cpu_node()] * 3)
    site.cpu_w[0] = site.cpu_w[1] = site.idle_processors_w()
    site.wall_w[0] = 390
    site.step()

    metered, estimated, unread = map(site.plan.figures.of, site.names)

    assert (metered.wall_w, metered.wall_is_measured) == (390, True)
    assert estimated.wall_w == pytest.approx(site.model().idle_w)
    assert not estimated.wall_is_measured
    assert math.isnan(unread.wall_w)
