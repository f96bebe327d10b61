"""The feedback loop, against work whose true slowdown the test knows."""

from itertools import pairwise
from statistics import fmean

import pytest
from msgspec.structs import replace

from joulie.api.autoscalers import AutoscalerInfo
from joulie.api.hardware import Ceiling
from joulie.api.workload_policies import MOST_WORKLOADS
from joulie.control.readings import SignalSample, WorkloadReadings
from tests.control.slowdown.workloads import LATENCY, PROGRESS, MeasuredCluster, Work, policy
from tests.support.control import gpu_node, pod

BOUND, LOOSE = 91, {"threshold": "500ms"}


def measured(work, minutes, rows=(1,), signal=None, **options):
    cluster = MeasuredCluster(signal or (PROGRESS if work.load is None else LATENCY), **options)
    cluster.start(work, rows)
    return cluster.run(minutes)


def rises(work):
    return sum(later > earlier for earlier, later in pairwise(work.ceilings))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("sensitivity", "knee", "lowest", "highest"),
    [(1, 1, 91, 91), (0.6, 1, 85.5, 89), (0.3, 1, 75, 82), (0.02, 1, 60, 60), (1, 0.8, 73, 77)],
)
def test_a_job_settles_within_its_limit_and_never_passes_it(
    sensitivity, knee, lowest, highest, seed
):
    cluster = measured(work := Work(sensitivity, knee=knee), 300, seed=seed)
    assert lowest <= work.ceilings[-1] <= highest
    assert max(work.slowdowns) <= 0.1
    assert rises(work) <= 1
    found = cluster.status().measured
    true_pct = 100 * (1 / work.speed(found.clock_ceiling_pct) - 1)
    assert abs(found.slowdown_pct - true_pct) < 1.5 * found.uncertainty_pct < 2.5


@pytest.mark.parametrize(("draw_w", "highest_w"), [(300, 275), (230, 240)])
def test_a_card_without_ceilings_is_measured_under_a_cap(draw_w, highest_w):
    cluster = measured(work := Work(1, draw_w=draw_w), 400, GOVERNOR_CONTROL="off")
    status = cluster.status()
    assert (status.measured.under_cap, work.ceilings) == (True, [])
    assert status.power_cap_watts <= highest_w  # the bound is 341 W
    assert max(work.slowdowns) <= 0.1


def test_what_a_cap_has_taught_is_not_applied_to_a_ceiling():
    cluster = measured(work := Work(1, draw_w=230), 300, GOVERNOR_CONTROL="off")
    cluster.settings = MeasuredCluster().settings
    assert min(cluster.fail_over().run(60).works[0].ceilings) == BOUND
    assert max(work.slowdowns) <= 0.1


def test_probes_grow_rare_and_do_not_count_as_time_limited():
    cluster = measured(work := Work(0.7), 900)
    assert sum(clocks == [100] for clocks in work.clocks[600:]) <= 15
    assert abs(cluster.status().limited_seconds / 60 - len(work.ceilings)) <= 12


def test_the_clock_stops_where_the_hosts_draw_outweighs_the_saving():
    cluster = measured(work := Work(0.9), 400, ADAPTIVE_MAX_SLOWDOWN="80%")
    assert (cluster.status().reason, 72 < work.ceilings[-1] < 88) == ("LeastEnergy", True)


def test_a_job_that_draws_too_little_to_gain_is_limited_once_it_draws_more():
    cluster = measured(work := Work(1, reads_w=90), 30)
    assert (cluster.status().reason, work.clocks[-1]) == ("LeastEnergy", [100])
    work.reads_w = 380
    assert cluster.run(10).status().clock_ceiling_pct < 96


@pytest.mark.parametrize("minutes", [200, 250, 300])
@pytest.mark.parametrize("load", [None, 0.2], ids=["job", "service"])
def test_work_that_turns_sensitive_is_probed_at_once_and_raised(load, minutes):
    cluster = measured(work := Work(0.02, load), minutes, [1, 2])
    assert work.ceilings[-1] < 75
    work.sensitivity = 1
    cluster.run(120)
    assert sum(each > 0.1 for each in work.slowdowns) <= 26
    assert max(work.slowdowns[minutes + 26 :]) <= 0.1


def test_a_rollout_goes_back_to_the_bound_until_it_is_compared():
    cluster = measured(old := Work(0.02, load=0.2), 300, [1, 2])
    new = cluster.start(Work(1, load=0.2), [1, 2], labels=("controller-revision-hash=2",))
    cluster.run(1).finish(old)
    cluster.run(120)
    assert (old.ceilings[299] < 75, max(new.slowdowns[1:]) <= 0.1) == (True, True)


def test_runs_that_are_too_short_to_compare_never_get_what_longer_ones_taught():
    cluster = MeasuredCluster(PROGRESS)
    long = cluster.start(Work(0.02), name="nightly-29000000")
    cluster.run(200).finish(long)
    short = cluster.step(86400).start(Work(1), name="nightly-29001440")
    cluster.run(11).finish(short)
    assert set(short.ceilings) == {BOUND}


@pytest.mark.parametrize("exports", [True, False])
def test_a_job_is_limited_for_its_most_sensitive_pod(exports):
    cluster = MeasuredCluster(PROGRESS)
    cluster.start(Work(0.0), [0, 1, 1, 1, 2, 2, 2])
    sensitive = cluster.start(Work(1, exports=exports), [2])
    cluster.run(200)
    assert max(sensitive.slowdowns) <= 0.1


@pytest.mark.parametrize("replicas", [1, 4])
@pytest.mark.parametrize("to_the_faster", [False, True])
def test_a_service_goes_below_its_bound_but_stays_within_its_limit(replicas, to_the_faster):
    work = Work(0.4, load=0.35, noise=0.02, to_the_faster=to_the_faster)
    measured(work, 600, [1] * replicas)
    assert work.ceilings[-1] <= 94.5  # the bound is 95.5
    assert max(work.slowdowns) <= 0.1


def test_half_of_the_replicas_are_probed_at_a_time_and_a_gang_all_at_once():
    measured(service := Work(0.5, load=0.3), 60, [1, 1, 2, 2])
    probes = {tuple(clock == 100 for clock in each) for each in service.clocks[3:]}
    assert probes == {(False,) * 4, (True, False) * 2, (False, True) * 2}
    cluster = MeasuredCluster(PROGRESS)
    cluster.start(gang := Work(0.3), [0, 1], name="workers", gang="ring")
    cluster.start(gang, [2], name="master", gang="ring")
    assert cluster.run(60).status("ring").pods == 3
    assert {len(set(each)) for each in gang.clocks} == {1}
    assert gang.ceilings[-1] < BOUND < max(gang.clocks)[0]


def test_a_rise_in_load_raises_the_clock_at_once():
    cluster = measured(work := Work(0.5, load=0.2), 400, [1, 2])
    assert work.ceilings[-1] < 90
    work.load = 0.7
    cluster.run(30)
    assert work.slowdowns[400] > 0.2
    assert work.slowdowns[401] < 0.11
    assert max(work.slowdowns[405:]) <= 0.1


@pytest.mark.parametrize(
    "objective", [{"threshold": "300ms"}, {"threshold": "900ms", "percentile": 95}], ids=str
)
def test_an_objective_at_risk_lifts_the_limit_and_it_returns_by_steps(objective):
    work = Work(0.5, load=0.2, threshold=0.9)
    cluster = measured(work, 400, [1, 2], LATENCY | {"objective": objective})
    settled, work.load = work.ceilings[-1], 0.65
    assert (cluster.run(2).status().reason, work.clocks[-1]) == ("ObjectiveAtRisk", [100, 100])
    assert cluster.fail_over().run(10).status().reason == "ObjectiveAtRisk"
    cluster.run(20)
    assert work.clocks[401:] == [[100, 100]] * 31
    work.load = 0.2
    cluster.run(120)
    assert work.ceilings[-1] < settled + 3
    assert next(min(each) for each in work.clocks[432:] if min(each) < 100) >= 95


def test_a_service_at_the_edge_of_its_objective_does_not_go_up_and_down():
    work = Work(0.8, load=0.5, noise=0.03)
    measured(work, 1440, [1, 2], LATENCY | {"objective": {"threshold": "260ms"}})
    lifted = [each == [100, 100] for each in work.clocks]
    assert sum(now and not before for before, now in pairwise(lifted)) <= 4


def test_a_percentile_needs_a_bucket_that_ends_at_the_threshold():
    signal = LATENCY | {"objective": {"threshold": "1s", "percentile": 99}}
    assert measured(Work(0.3, load=0.3), 9, signal=signal).status().reason == "NoSuchBucket"


def test_an_autoscaler_near_its_threshold_holds_the_clock_up():
    cluster = measured(work := Work(0.2, load=0.3), 300, [1, 2])
    cluster.state.autoscalers.set("shop/hpa", AutoscalerInfo("shop/StatefulSet/work", 0.98))
    assert (cluster.run(2).status().reason, min(work.clocks[-1])) == ("Autoscaler", 98.5)
    cluster.state.autoscalers.set("shop/hpa", None)
    assert min(cluster.run(90).works[0].clocks[-1]) < 92


def test_a_signal_that_turns_noisy_goes_back_to_the_bound():
    cluster = measured(work := Work(0.1), 200)
    work.noise = 0.3
    assert (cluster.run(180).status().reason, work.ceilings[-1]) == ("NoisySignal", BOUND)


def test_a_noisy_signal_leaves_the_bound():
    cluster = measured(work := Work(0.1, noise=0.2), 240)
    assert (cluster.status().reason, set(work.ceilings)) == ("NoisySignal", {BOUND})


@pytest.mark.parametrize("fault", ["missing", "stuck", "no readings"])
def test_a_lost_signal_falls_back_to_the_bound_and_resumes_where_it_was(fault):
    cluster = measured(work := Work(0.3), 200)
    settled, (member,) = work.ceilings[-1], work.pods
    work.exports = fault != "missing"
    for _ in range(5):
        if fault == "missing":
            cluster.run(1)
        elif fault == "stuck":
            (sample,) = cluster.workloads.signals["shop/own"].values()
            signals = {"shop/own": {member.key: sample._replace(scraped_at=cluster.now + 60)}}
            cluster.workloads = WorkloadReadings(cluster.now + 60, signals)
        cluster.step(60 * (fault != "missing"))
    assert (cluster.status().reason, cluster.clock_pct(member)) == ("NoSignal", BOUND)
    work.exports = True
    assert cluster.run(3).clock_pct(member) <= settled + 0.5


def test_a_counter_that_starts_anew_is_no_slowdown():
    cluster = MeasuredCluster(PROGRESS)
    work = cluster.start(Work(0.3))
    for _ in range(30):
        cluster.run(7)
        work.counters.clear()
    assert 75 <= work.ceilings[-1] < 86


@pytest.mark.parametrize("result", ["error", "equivalent"])
def test_a_ceiling_that_is_not_enforced_teaches_nothing(result):
    cluster = MeasuredCluster(PROGRESS)
    cluster.reports = result
    work = cluster.start(Work(1))
    status = cluster.run(120).status()
    assert (status.reason, status.measured, min(work.ceilings)) == ("NotEnforced", None, BOUND)
    cluster.reports = "applied"
    assert cluster.run(30).status().measured.slowdown_pct > 7


def test_a_failure_during_a_probe_voids_it_and_a_service_without_a_bound_is_tried_again():
    cluster = measured(work := Work(0.2, load=0.75), 2)
    while min(work.clocks[-1]) == 100:
        cluster.run(1)
    while min(work.clocks[-1]) < 100:
        cluster.run(1)
    cluster.reports = "error"
    assert cluster.run(2).status().reason == "NotEnforced"
    cluster.reports = "applied"
    assert cluster.run(20).status().measured is None
    assert cluster.run(40).status().measured


@pytest.mark.parametrize(("watts", "reason"), [(999, "UnderBudget"), (1000, "Learning")])
def test_nothing_is_measured_while_a_budget_may_slow_the_cards(watts, reason):
    cluster = MeasuredCluster(PROGRESS)
    hardware = cluster.info(1).hardware
    spec = replace(hardware.spec, ceiling=Ceiling("a", gpu_watts=watts))
    cluster.state.set_hardware(cluster.names[1], replace(hardware, spec=spec))
    cluster.start(Work(0.3))
    assert cluster.run(5).status().reason == reason


def test_an_objective_is_protected_from_the_bound_too():
    signal = LATENCY | {"objective": {"threshold": "140ms"}}
    work = Work(1, load=0.25, noise=0.001)
    assert measured(work, 9, signal=signal, build=gpu_node()).status().reason == "ObjectiveAtRisk"
    assert work.clocks[-1] == [100]


@pytest.mark.parametrize("odd", ["lagging", "sum stands still", "huge"])
def test_one_odd_counter_does_not_blind_the_loop_or_stop_the_pass(odd):
    cluster = measured(work := Work(0.5, load=0.2), 100, [1, 2], LATENCY | {"objective": LOOSE})
    for _ in range(2 if odd == "lagging" else 6):
        at, samples = cluster.now + 60, dict(cluster.workloads.signals["shop/own"])
        for key, last in list(samples.items())[odd == "lagging" :]:
            more = {"lagging": 1000.0, "sum stands still": 0.0, "huge": 1e308}[odd]
            samples[key] = SignalSample(at, 0.0, last.work + 1000, last.seconds + more)
        cluster.workloads = WorkloadReadings(at, {"shop/own": samples})
        cluster.step(60)
    assert [cluster.clock_pct(each) for each in work.pods] == [100, 100]


def test_what_was_learned_survives_a_new_leader_and_serves_the_next_run():
    cluster = MeasuredCluster(PROGRESS)
    first = cluster.start(Work(0.3), name="nightly-29000000")
    before = cluster.run(230).status("nightly")
    assert cluster.fail_over().clock_pct(first.pods[0]) == before.clock_ceiling_pct < 83
    after = cluster.run(3).status("nightly")
    assert (after.measured, after.clock_ceiling_pct) == (before.measured, before.clock_ceiling_pct)
    assert after.limited_seconds >= before.limited_seconds > 0
    cluster.finish(first)
    assert cluster.fail_over().step(86400).status("nightly").reason == "NoPods"
    second = cluster.start(Work(0.3), [2], name="nightly-29001440")
    cluster.run(17)
    assert second.ceilings[0] == BOUND
    assert second.ceilings[-1] <= before.clock_ceiling_pct + 0.5


def test_another_signal_is_learned_anew_and_a_tighter_limit_holds_at_once():
    cluster = measured(work := Work(0.3), 200)
    cluster.state.set_workload_policy(*policy(signal=PROGRESS, maxSlowdown="2%"))
    assert 1 / work.speed(cluster.step().clock_pct(work.pods[0])) <= 1.02
    assert cluster.status().measured
    cluster.state.set_workload_policy(*policy(signal={"progress": "tokens_total"}))
    assert (cluster.step().status().measured, cluster.clock_pct(work.pods[0])) == (None, BOUND)
    cluster.state.set_workload_policy("shop/own", None)
    assert cluster.step().plan.workloads == {}


@pytest.mark.parametrize(
    ("reason", "options", "more"),
    [
        ("SignalsOff", {"ADAPTIVE_SIGNALS": "false"}, {}),
        ("NotTrusted", {"PERFORMANCE_NAMESPACES": "prod"}, {}),
        ("NoLimitPerGPU", {"ADAPTIVE_PER_GPU": "false"}, {}),
        ("NoLimitPerGPU", {"build": gpu_node()}, {}),
        ("SharedGPU", {}, {"demand": pod(gpus=3 / 7)}),
        ("Performance", {}, {"demand": pod(gpus=1, performance=True)}),
        ("ProgressOfService", {}, {"serves": True}),
    ],
)
def test_what_cannot_be_measured_says_why_and_gets_no_more_than_the_bound(reason, options, more):
    cluster = MeasuredCluster(PROGRESS, **options)
    work = cluster.start(Work(0.0), **more)
    assert cluster.run(40).status().reason == reason
    assert min(work.ceilings, default=100) >= BOUND


def test_a_gang_with_a_member_that_cannot_follow_is_not_measured():
    cluster = MeasuredCluster(PROGRESS)
    cluster.start(gang := Work(0.0), gang="ring")
    cluster.start(gang, [2], demand=pod(gpus=1, performance=True), gang="ring")
    assert cluster.run(30).status("ring").reason == "MixedPods"


def test_a_measured_ceiling_is_never_the_whole_nodes():
    cluster = measured(Work(0.0), 60)
    gpu = cluster.info(1).twin.spec.gpu
    assert (gpu.governor, len(gpu.standard_pods)) == (None, 1)


def test_a_policy_remembers_only_so_many_workloads_and_the_latest():
    cluster = MeasuredCluster(PROGRESS, ADAPTIVE_SIGNAL_WINDOW="2m")
    for batch in range(6):
        works = [cluster.start(Work(0.5), [n % 3], name=f"{batch}-{n}") for n in range(12)]
        cluster.run(16)
        for work in works:
            cluster.finish(work)
    names = [each.name for each in cluster.plan.workloads["shop/own"]]
    assert (len(names), sum(name.startswith("Job/0-") for name in names)) == (MOST_WORKLOADS, 4)


def test_the_stated_uncertainty_covers_the_truth_about_as_often_as_it_says():
    covered = []
    for seed in range(60):
        found = measured(work := Work(0.6, noise=0.02), 16, seed=seed).status().measured
        true_pct = 100 * (1 / work.speed(found.clock_ceiling_pct) - 1)
        covered.append(abs(found.slowdown_pct - true_pct) <= found.uncertainty_pct)
    assert fmean(covered) >= 0.9
