"""Each part of the estimated saving. tests/sim/replay/test_accounts.py holds it against truth."""

import pytest

from joulie.api import labels
from joulie.control.energy.savings import ASLEEP_WATTS
from tests.control.energy.site import Site
from tests.support.control import cpu_node, gpu_node, pod


def with_a_gpu_job(**variables):
    site = Site([gpu_node(), gpu_node()], **variables)
    site.start(pod(gpus=4), 1)
    site.cpu_w[1] = 1400
    return site.run(10)


def test_a_node_that_is_off_saves_its_idle_watts_and_is_no_gap():
    site = Site([cpu_node(), cpu_node()], ADAPTIVE_SLEEP="true")
    site.start(pod())
    site.cpu_w[0] = 300
    assert site.run(20).phases == ["awake", "asleep"]

    (interval,), saved_w = site.account(), site.saved_w()

    assert saved_w[:3] == pytest.approx((site.model().idle_w - ASLEEP_WATTS, 0, 0))
    assert 0 < saved_w.margin < saved_w.sleep
    assert (interval.gap_node_s, interval.rows["node"]["n0001"]) == (0, 60 * ASLEEP_WATTS)


def test_a_node_that_is_off_now_saved_nothing_in_the_time_before():
    site = Site([cpu_node(), cpu_node()], ADAPTIVE_SLEEP="true")
    site.cpu_w[0], earlier = 300, site.now - 3600
    site.start(pod())
    assert site.run(20).phases == ["awake", "asleep"]

    (recovered,) = site.accountant.account(earlier - 60, earlier, site.readings, 60)

    assert (recovered.saved_j.sleep, recovered.gap_node_s) == (0, 60)


def test_a_limit_saves_only_once_an_agent_has_really_set_it():
    site = with_a_gpu_job()
    assert site.limits[1].gpu_clock_pct
    assert site.saved_w().total == 0

    site.report(1, backend="none")
    assert site.saved_w().total == 0

    site.report(1)
    saved_w = site.saved_w()
    assert 0.05 * 1400 < saved_w.limits == saved_w.total < 0.15 * 1400


def test_a_cap_saves_nothing_on_cards_that_stay_below_it():
    site = with_a_gpu_job(GOVERNOR_CONTROL="off")
    site.report(1)
    (key,), cap_w = site.state.pods.by_key, site.limits[1].gpu_cap_w

    site.card_watts[key] = cap_w / 2
    assert site.saved_w().limits == 0

    site.card_watts[key] = cap_w
    assert site.saved_w().limits > 0.02 * 1400


def test_what_if_counts_the_limit_that_nothing_enforces():
    enforced, observed = with_a_gpu_job(), with_a_gpu_job(ENERGY_WHAT_IF="true")
    enforced.report(1)

    assert observed.saved_w().limits == pytest.approx(enforced.saved_w().limits, rel=0.15)


def placed(rows, **variables):
    site = Site([cpu_node()] * 4, **variables)
    for row in rows:
        site.cores[site.start(pod(cores=24), row)] = 20.0
    site.cpu_w = dict.fromkeys(range(4), 400)
    return site


def test_placement_saves_where_pods_are_packed_and_nothing_where_they_are_spread():
    packed, spread = (placed(rows, ENERGY_LEVERS="placement") for rows in ([0] * 4, range(4)))
    model = packed.model()

    fewer_w = 4 * model.cpu_watts(20 / 192) - 3 * model.cpu_watts(0) - model.cpu_watts(80 / 192)
    assert packed.saved_w().placement == pytest.approx(fewer_w * (1 + model.host_of_load), rel=0.01)
    assert spread.saved_w().placement == pytest.approx(0, abs=1e-6)


def test_packing_by_another_scheduler_is_not_credited_to_joulie():
    assert placed([0] * 4).saved_w().total == 0


def test_what_if_lets_only_the_nodes_sleep_that_have_opted_in_and_could_be_emptied():
    def nodes_asleep(levers, *, serves=False, opted_in=range(4)):
        site = Site([cpu_node()] * 4, ENERGY_WHAT_IF="true", ENERGY_LEVERS=levers)
        for row in range(4):
            site.start(pod(), row, serves=serves)
            site.label(row, labels.SLEEP, str(row in opted_in))
        site.cpu_w = dict.fromkeys(range(4), 300)
        return round(site.saved_w().sleep / (site.model().idle_w - ASLEEP_WATTS), 6)

    assert nodes_asleep("sleep,placement") == 3
    assert nodes_asleep("sleep,placement", opted_in=[2]) == 1
    assert nodes_asleep("sleep") == nodes_asleep("placement") == 0
    assert nodes_asleep("sleep,placement", serves=True) == 0
    assert nodes_asleep("sleep,placement,consolidation", serves=True) == 3
