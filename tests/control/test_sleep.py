import math
from collections import Counter
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulie.api import labels
from joulie.api.twin import SleepPhase
from joulie.api.units import DAY, HOUR
from joulie.control.nodes import SleepChecks
from joulie.control.state import NodeChange
from tests.support.control import START, Cluster, cpu_node, gpu_node, pod

AWAKE, CLOSING, STOPPING, ASLEEP, WAKING, FAILED = get_args(SleepPhase)


def asleep(builds, **variables):
    cluster = Cluster(builds, SLEEP_MAX_PCT_PER_MINUTE=100, **variables)
    cluster.run(14)
    assert set(cluster.phases) == {ASLEEP}
    return cluster


def closing(*, taints_stick=True):
    cluster = Cluster([cpu_node()])
    cluster.taints_stick = taints_stick
    cluster.step()
    cluster.step(599)
    assert cluster.phases == [AWAKE]
    cluster.step(1)
    assert cluster.phases == [CLOSING]
    return cluster


def test_a_node_stops_only_after_its_taint_is_read_back_and_the_recheck_is_due():
    cluster = closing()
    assert cluster.plan.recheck_at == START + 630
    cluster.step(29)
    assert cluster.phases == [CLOSING]
    assert cluster.step(1).phases == [STOPPING]
    assert closing(taints_stick=False).run(5).phases == [CLOSING]


def test_a_pod_that_slips_in_before_the_recheck_keeps_the_node_on():
    cluster = closing()
    cluster.bind(pod(cores=0), 0)
    assert cluster.step(30).info(0).sleep.cycles == 0
    assert cluster.phases == [AWAKE]


def test_nothing_sleeps_while_pods_are_unknown():
    cluster = closing()
    cluster.state.pods_known = False
    cluster.run(30)
    assert cluster.phases == [AWAKE]


def test_sleep_needs_the_switch_the_opt_in_and_a_ready_node():
    switched_off = Cluster([cpu_node()], ADAPTIVE_SLEEP="false")
    cluster = Cluster([cpu_node()] * 3)
    cluster.label(0, labels.SLEEP, "false")
    cluster.fail(1)
    for each in (switched_off, cluster):
        each.run(20)
    assert switched_off.phases + cluster.phases == [AWAKE, AWAKE, AWAKE, ASLEEP]


def test_a_node_wakes_when_it_may_no_longer_sleep_or_someone_powers_it_on():
    cluster = asleep([cpu_node()] * 3)
    cluster.label(0, labels.SLEEP, "false")
    cluster.boot(1)
    assert cluster.step(1).step(1).phases == [WAKING, AWAKE, ASLEEP]


def test_pending_pods_wake_as_many_nodes_as_they_need_and_only_ones_that_fit():
    cluster = asleep([cpu_node(), *[gpu_node()] * 3], WAKE_MAX_PCT_PER_MINUTE=100)
    cluster.submit(pod(gpus=5))
    cluster.step(1)
    assert set(cluster.phases) == {ASLEEP}
    cluster.submit(pod(gpus=1), 5)
    cluster.step(1)
    assert (cluster.phases[0], cluster.phases.count(WAKING)) == (ASLEEP, 2)


def test_a_node_that_fails_to_wake_is_marked_and_another_is_tried():
    cluster = asleep([cpu_node()] * 2)
    cluster.dead.add(0)
    cluster.submit(pod())
    cluster.run(15)
    assert cluster.phases == [WAKING, ASLEEP]
    cluster.run(3)
    assert cluster.phases == [FAILED, AWAKE]
    cluster.boot(0)
    cluster.step(1)
    assert cluster.phases[0] == AWAKE


def test_the_other_node_is_tried_without_waiting_for_a_measurement():
    cluster = asleep([cpu_node()] * 2)
    cluster.dead.add(0)
    cluster.submit(pod())
    waking = cluster.run(15).info(0)
    failed = cluster.run(1).info(0)
    assert (waking.sleep.phase, failed.sleep.phase) == (WAKING, FAILED)
    assert cluster.planner.needs_replan(NodeChange(waking, failed))


def test_a_pod_refused_beside_room_gets_an_empty_node():
    cluster = Cluster([cpu_node()] * 2)
    cluster.bind(pod(), 0)
    cluster.run(14)
    cluster.submit(pod(), unschedulable=True)
    cluster.step().step(59)
    assert cluster.phases == [AWAKE, ASLEEP]
    cluster.step(1)
    assert cluster.phases == [AWAKE, WAKING]


@pytest.mark.parametrize(("spare", "awake"), [(0, 1), (1, 2)])
def test_spare_room_is_kept_for_each_kind_of_running_pod(spare, awake):
    builds = [cpu_node()] * 3 + [gpu_node()] * 3
    cluster = Cluster(builds, SLEEP_SPARE=spare, SLEEP_MAX_PCT_PER_MINUTE=100)
    cluster.bind(pod(cores=192), 0)
    cluster.bind(pod(gpus=4), 3)
    cluster.run(14)
    assert cluster.phases[:3].count(AWAKE) == cluster.phases[3:].count(AWAKE) == awake


def test_spare_room_grows_with_the_next_measurement_and_shrinks_within_five():
    cluster = Cluster([gpu_node()] * 3, SLEEP_SPARE=1, SLEEP_AFTER="1h").run(8)

    def idle():
        return [bool(cluster.plan.nodes[name].adaptive.idle_since) for name in cluster.names]

    running = cluster.bind(pod(gpus=4), 0)
    cluster.run(1)
    assert idle().count(True) == 1
    cluster.run(2)
    cluster.end(running)
    cluster.run(5)
    assert all(idle())


def test_a_batch_that_waited_leaves_a_reserve_even_if_other_work_fills_its_node():
    cluster = asleep([gpu_node()] * 3, SLEEP_HOLD_PER_POD="1h")
    cluster.submit(pod(gpus=1), 4)
    cluster.step(1)
    cluster.end_all(bound=False)
    cluster.step(300)
    cluster.bind(pod(gpus=4), 0)
    cluster.run(14)
    cluster.step(3 * HOUR)
    assert Counter(cluster.phases) == {AWAKE: 2, ASLEEP: 1}
    cluster.step(HOUR)
    cluster.run(3)
    assert cluster.phases == [AWAKE, ASLEEP, ASLEEP]


def test_a_node_that_has_used_its_cycles_stays_awake_until_the_day_is_over():
    cluster = asleep([cpu_node()], SLEEP_MAX_CYCLES_PER_DAY=1, SLEEP_HOLD_PER_POD="0s")
    cluster.submit(pod())
    cluster.run(2)
    cluster.end_all(bound=False)
    cluster.run(2)
    cluster.step(DAY - HOUR)
    assert cluster.phases == [AWAKE]
    cluster.step(HOUR)
    assert cluster.phases == [CLOSING]


@pytest.mark.parametrize("obstacle", ["bmc", "budget"])
def test_a_node_that_cannot_be_woken_is_passed_over(obstacle):
    cluster = asleep([cpu_node()] * 2)
    if obstacle == "bmc":
        cluster.state.set_sleep_checks(cluster.names[0], SleepChecks(bmc_reason="BMCFailed"))
    else:
        cluster.state.set_unpowered(frozenset(cluster.names[:1]))
    cluster.submit(pod())
    assert cluster.step(1).phases == [ASLEEP, WAKING]


def test_a_node_outside_the_plan_is_woken_as_soon_as_there_are_watts_for_it():
    cluster = asleep([cpu_node()])
    cluster.state.set_unpowered(frozenset(cluster.names))
    cluster.label(0, labels.RESERVED, "true")
    assert cluster.step(1).step(1).phases == [ASLEEP]
    [change] = cluster.state.set_unpowered(frozenset())
    assert cluster.planner.needs_replan(change)
    assert cluster.step(1).phases == [WAKING]


def test_nodes_that_leave_the_plan_are_woken_at_the_rate_limit_and_by_a_release_at_once():
    cluster = asleep([cpu_node()] * 10)
    for row in range(10):
        cluster.label(row, labels.RESERVED, "true")
    assert cluster.step(1).step(1).phases == [WAKING] * 2 + [ASLEEP] * 8
    assert cluster.plan.recheck_at == cluster.now + 59
    assert cluster.step(59).step().phases == [AWAKE] * 2 + [WAKING] * 2 + [ASLEEP] * 6
    cluster.state.released = True
    assert ASLEEP not in cluster.step(1).phases


def test_a_new_leader_goes_on_with_the_idle_time():
    cluster = Cluster([cpu_node()]).step().step(500)
    cluster.restart()
    assert cluster.step(100).phases == [CLOSING]


def test_after_the_longest_sleep_a_node_stays_up_to_renew_and_then_sleeps_again():
    cluster = asleep([cpu_node()], SLEEP_MAX_DURATION="40h", SLEEP_AFTER="0s")
    assert 29 * HOUR < cluster.plan.stable_until - cluster.now < 40 * HOUR
    assert cluster.step(29 * HOUR).phases == [ASLEEP]
    assert cluster.step(11 * HOUR).phases == [WAKING]
    cluster.run(2).restart()
    assert {cluster.run(1).phases[0] for _ in range(27)} == {AWAKE}
    assert cluster.run(4).phases == [ASLEEP]
    assert cluster.step(29 * HOUR).phases == [ASLEEP]


@pytest.mark.parametrize(
    ("variables", "phase"), [({}, WAKING), ({"SLEEP_MAX_DURATION": 0}, ASLEEP)]
)
def test_a_sleep_ends_within_two_weeks_unless_that_is_turned_off(variables, phase):
    assert asleep([cpu_node()], **variables).step(14 * DAY).phases == [phase]


def test_nodes_that_fell_asleep_together_do_not_wake_together():
    cluster = asleep([cpu_node()] * 20, SLEEP_MAX_DURATION="8h")
    woken = [cluster.step(5.5 * HOUR).phases.count(WAKING)]
    woken += [cluster.run(1).phases.count(WAKING) for _ in range(160)]
    minutes = np.flatnonzero(woken)
    assert (sum(woken), max(woken)) == (20, 1)
    assert minutes[-1] - minutes[0] > 60


def test_overdue_nodes_boot_a_few_at_a_time_and_leave_a_pending_pod_its_turn():
    cluster = asleep([*[cpu_node()] * 39, gpu_node()]).step(30 * DAY).step(1)
    assert (cluster.phases.count(WAKING), cluster.phases[-1]) == (2, ASLEEP)
    cluster.submit(pod(gpus=1))
    assert (cluster.step(1).phases.count(WAKING), cluster.phases[-1]) == (3, WAKING)


def test_the_longest_sleep_does_not_break_a_power_budget():
    cluster = asleep([cpu_node()])
    cluster.state.set_unpowered(frozenset(cluster.names))
    assert cluster.step(30 * DAY).phases == [ASLEEP]
    cluster.state.set_unpowered(frozenset())
    assert cluster.step(1).phases == [WAKING]


STEP = st.tuples(
    st.sampled_from([1, 30, 30, 61]),
    st.sampled_from(["wait", "wait", "bind", "end", "submit", "cancel"]),
    st.integers(0, 7),
)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(STEP, min_size=30, max_size=60), st.sampled_from([0, 1]))
def test_laws(steps, spare):
    limits = {"SLEEP_MAX_PCT_PER_MINUTE": 25, "WAKE_MAX_PCT_PER_MINUTE": 25}
    quick = {"SLEEP_AFTER": "0s", "SLEEP_HOLD_PER_POD": "0s", "SLEEP_MAX_CYCLES_PER_DAY": 2}
    cluster = Cluster([cpu_node(), gpu_node()] * 4, SLEEP_SPARE=spare, **limits, **quick)
    cluster.label(7, labels.SLEEP, "false")
    stops, wakes = [], []
    for seconds, action, row in steps:
        # The scheduler may not have seen a fresh taint.
        if action == "bind" and cluster.phases[row] in (AWAKE, CLOSING):
            cluster.bind(pod(performance=row < 2), row)
        elif action == "submit":
            cluster.submit(pod(cores=192), row)
        elif action == "end":
            cluster.end_all(bound=True)
        elif action == "cancel":
            cluster.end_all(bound=False)
        before = cluster.phases
        cluster.step(seconds)

        assert not cluster.state.sleepers & cluster.state.pods.by_node.keys()
        assert cluster.phases[7] == AWAKE
        for node, (was, phase) in enumerate(zip(before, cluster.phases, strict=True)):
            if phase == STOPPING and phase != was:
                assert was == CLOSING
                stops.append((cluster.now, node))
            elif phase == WAKING and phase != was:
                wakes.append(cluster.now)
    assert max(Counter(node for _, node in stops).values(), default=0) <= 2
    for times in (np.array(wakes), np.array([at for at, _ in stops])):
        assert all(((at <= times) & (times < at + 60)).sum() <= math.ceil(8 / 4) for at in times)
