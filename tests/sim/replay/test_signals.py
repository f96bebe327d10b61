"""The feedback loop and the bound of services, closed over a simulated fleet."""

import math
from dataclasses import replace

import numpy as np
import pytest

from joulie.api.units import HOUR
from joulie.api.workload_policies import MOST_WORKLOADS
from joulie.config.services import Autoscaler, ObjectiveSpec, SignalSpec
from joulie.control.pods import workload_key
from joulie.control.workload_policies import WorkloadPolicies
from joulie.sim.replay import engine, objects
from joulie.sim.replay.cluster import AGENT_DELAY_S, REACTION_S, SimulatedCluster
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.fleet import ReplayFleet
from joulie.sim.replay.measures import measure
from joulie.sim.replay.policies import ADAPTIVE_NO_SIGNALS
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.replay.workload_policies import signal_policies
from joulie.sim.world.jobs import Job
from joulie.sim.world.replicas import latency
from joulie.sim.world.services import Service
from joulie.sim.world.traits import Physics
from tests.sim.replay.test_engine import BUSY, PAIR, gpu_job, gpu_node, slowdown, variables

SIGNAL = SignalSpec()
HARSH = ReplaySettings(physics=Physics.HARSH)
NOISELESS = variables(SIGNAL_NOISE=0, ADAPTIVE_CAPS="false")
ONE = PAIR[:1]


def training(name="train", seconds=3 * HOUR, sensitivity=1.0, **more):
    job = gpu_job(name, 0.0, seconds, signal=SIGNAL, **more)
    return replace(job, profile=replace(BUSY, gpu_sensitivity=sensitivity))


def serving(*uses, signal=SIGNAL, name="llm", **more):
    """Two replicas of one GPU, each with these uses in turn."""
    pod = Job(name, 0, 0, 0, 4, 8, 1, owner=name, service=True, signal=signal)
    return Service(pod, (2,), [2 * use for use in uses], **{"end_s": HOUR, **more})


def latency_loss(result):
    (running,) = result.services
    return running.meter.latency / running.meter.unlimited_latency - 1


@pytest.fixture
def moments(monkeypatch):
    """By the time of each change: the clock of each job's card, and each replica's latency."""
    seen = {}

    class Watched(ReplayFleet):
        def __init__(self, *args):
            super().__init__(*args)
            seen.clear()
            for listeners in self.listeners:
                listeners.append(self._note)

        def _note(self):
            nodes = self.nodes
            seen[self.now] = (
                [n.gpu_clock_limits[card] for n in nodes for t in n.tasks for card in t.gpus],
                [latency(r.use, r.hardware * r.speed) for n in nodes for r in n.replicas],
            )

    monkeypatch.setattr(engine, "ReplayFleet", Watched)
    return seen


@pytest.fixture
def measurements(monkeypatch):
    """By the fleet's time: each reading of the workloads, and the pressure on `llm`."""
    seen, step = {}, SimulatedCluster.step

    def noting(cluster):
        opened = step(cluster)
        if readings := cluster.readings.workloads:
            pressure = cluster.state.autoscalers.pressure_on("default/Deployment/llm")
            seen[readings.taken_at - cluster.epoch] = readings, pressure
        return opened

    monkeypatch.setattr(SimulatedCluster, "step", noting)
    return seen


def samples_of(measurements):
    """Each pod's samples, in order."""
    by_pod = {}
    for readings, _ in measurements.values():
        for samples in readings.signals.values():
            for key, sample in samples.items():
                by_pod.setdefault(key, []).append(sample)
    return by_pod


def test_an_insensitive_job_is_taken_lower_than_the_bound(moments):
    jobs = [training(sensitivity=0.1), gpu_job("last", 2.5 * HOUR, 1, gpus=1)]
    lowest, saved = {}, {}
    for policy in (ADAPTIVE_NO_SIGNALS, "adaptive"):
        result = simulate(ONE, jobs, policy, 1)
        lowest[policy] = min(min(clocks, default=1) for clocks, _ in moments.values())
        saved[policy] = result.signalled["jobs"].saving
        assert slowdown(result)[0] < 0.1
    assert lowest["adaptive"] < 0.8 < 1 / 1.1 <= lowest[ADAPTIVE_NO_SIGNALS] < 1
    assert saved["adaptive"] > 1.5 * saved[ADAPTIVE_NO_SIGNALS] > 0


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_job_that_follows_the_clock_fully_stays_within_its_limit(seed):
    jobs = [training("usual", gpus=2), training("strict", gpus=2, max_slowdown=0.04)]
    usual, strict = slowdown(simulate(ONE, jobs, "adaptive", seed, settings=HARSH))
    assert 0.02 < strict <= 0.04 < usual <= 0.1


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("signal", [SIGNAL, None], ids=["measured", "bounded"])
def test_a_service_that_follows_the_clock_fully_stays_within_its_limit(signal, seed):
    service = serving(0.2, 0.3, 0.45, 0.3, signal=signal, step_s=1500, end_s=3 * HOUR)
    result = simulate(ONE, [], "adaptive", seed, services=[service], settings=HARSH)
    assert 0.02 < latency_loss(result) <= 0.1


def test_a_gangs_cards_always_share_one_clock(moments):
    fleet = [*PAIR, gpu_node("older", "NVIDIA_A100")]
    gang = [training(f"rank-{n}", 2 * HOUR, 0.1, gpus=3, gang="run") for n in range(3)]
    assert len(set(simulate(fleet, gang, "adaptive", 1).node)) == 3
    # Until the first plan for the gang is enforced, each card has what its node had before.
    planned = (own for at_s, (own, _) in moments.items() if at_s >= REACTION_S + AGENT_DELAY_S)
    clocks = [set(own) for own in planned if own]
    assert {len(each) for each in clocks} == {1}
    assert min(map(min, clocks)) < 0.85
    assert clocks.count({1.0}) > 2  # it was probed


@pytest.mark.parametrize("step_s", range(1800, 2700, 113))
@pytest.mark.parametrize(
    ("objective", "most"),
    [(ObjectiveSpec("460ms"), 4.6), (ObjectiveSpec("1380ms", 95), 13.8 / math.log(20))],
    ids=["mean", "p95"],
)
def test_an_objective_is_met_again_within_two_minutes_of_a_step(moments, objective, most, step_s):
    service = serving(0.2, 0.75, signal=SignalSpec("100ms", objective), step_s=step_s)
    simulate(ONE, [], "adaptive", step_s, services=[service], settings=HARSH)
    latencies = {at_s: max(own) for at_s, (_, own) in moments.items() if own}
    assert latencies[step_s] > most
    met_s = min(at_s for at_s, worst in latencies.items() if at_s > step_s and worst <= most)
    assert met_s <= step_s + 120
    assert max(worst for at_s, worst in latencies.items() if at_s >= met_s) <= most


@pytest.mark.parametrize(
    ("use", "policy", "model", "is_limited"),
    [
        (0.3, "adaptive", "NVIDIA_H100_SXM", True),
        (0.8, "adaptive", "NVIDIA_H100_SXM", False),
        (0.3, "adaptive-defaults", "NVIDIA_H100_SXM", False),
        (0.3, "adaptive", "AMD_INSTINCT_MI300X", False),
    ],
)
def test_a_service_is_left_alone_if_it_is_busy_or_nothing_says(use, policy, model, is_limited):
    services = [serving(use, signal=None)]
    result = simulate([gpu_node("a", model)], [], policy, 1, services=services, settings=HARSH)
    assert (latency_loss(result) > 0) == is_limited


def test_an_autoscaler_is_not_provoked(measurements):
    service = serving(0.64, autoscaler=Autoscaler(4), end_s=2 * HOUR)
    result = simulate(ONE, [], "adaptive", 1, services=[service], settings=HARSH)
    pressures = [pressure for _, pressure in measurements.values() if pressure]
    assert min(pressures) == pytest.approx(0.64 / 0.6 / 1.1)
    assert min(pressures) < max(pressures) < 1
    assert measure(result, [], None).availability.autoscaled_gpu_pod_s == 2 * 2 * HOUR


def test_a_sample_has_the_value_of_its_scrapes_time(measurements):
    signal = SignalSpec("200ms", ObjectiveSpec("1s", 90))
    services = [serving(0.2, 0.5, signal=signal, step_s=590, end_s=1000)]
    simulate(
        ONE, [training(seconds=900, gpus=1)], "adaptive", 1, services=services, settings=NOISELESS
    )
    by_pod = samples_of(measurements)
    assert len({round(samples[0].age, 6) for samples in by_pod.values()}) == 3
    for sample in (sample for samples in by_pod.values() for sample in samples):
        assert 0 <= sample.age < 15
        assert math.remainder(sample.scraped_at + sample.age, 60) == pytest.approx(0, abs=1e-6)
        if math.isnan(sample.seconds):
            assert sample.work == sample.scraped_at // 0.5
            continue
        requests = np.array([min(sample.scraped_at, 590), 2.5 * max(0, sample.scraped_at - 590)])
        means_s = 0.2 / np.array([0.8, 0.5])
        expected = requests.sum(), requests @ means_s, requests @ (1 - np.exp(-1 / means_s))
        assert sample[2:] == pytest.approx(expected)


def test_gpu_usage_trails_a_change(measurements):
    services = [serving(0.2, 0.504, signal=None, step_s=590, end_s=1000)]
    simulate(ONE, [], "adaptive", 1, services=services, settings=NOISELESS)
    busy = {at_s: [u.busy for u in own.gpus.values()] for at_s, (own, _) in measurements.items()}
    assert (busy[540], busy[720]) == ([0.2, 0.2], [0.5, 0.5])
    assert max(busy[600]) < 0.3 < min(busy[660])


def test_the_noise_is_as_assumed(measurements):
    gang = [training(f"rank-{n}", 8 * HOUR, gpus=1, gang="run") for n in range(2)]
    services, settings = [serving(0.5, end_s=8 * HOUR)], variables(ADAPTIVE_CAPS="false")
    simulate(ONE, gang, "adaptive", 1, services=services, settings=settings)
    minutes = [np.diff(np.array(own)[1:470], axis=0).T for own in samples_of(measurements).values()]
    steps = [np.log(work) for _, _, work, seconds, _ in minutes if np.isnan(seconds[0])]
    served = [(work, seconds) for _, _, work, seconds, _ in minutes if seconds[0] > 0]
    first, second = (np.log(seconds / work) for work, seconds in served)
    assert np.std(np.log(served[0][0])) == pytest.approx(0.02, rel=0.15)
    assert np.std(first) == pytest.approx(math.hypot(0.03, 0.03), rel=0.15)
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.5, abs=0.12)
    assert np.std(steps[0]) == pytest.approx(0.0105, rel=0.15)  # with that of whole steps
    assert np.corrcoef(*steps)[0, 1] > 0.8


@pytest.mark.parametrize("policy", ["none", "adaptive"])
def test_the_energy_without_limits_is_what_the_same_work_takes_under_none(policy):
    def energy(policy):
        jobs = [training(f"rank-{n}", 600, gpus=3, gang="run") for n in range(2)]
        jobs = [replace(job, submit_s=1000) for job in jobs]
        service = serving(0.2, 0.4, nodes=("fast", "older"))
        fleet = [gpu_node("fast"), gpu_node("older", "NVIDIA_A100")]
        return simulate(fleet, jobs, policy, 1, services=[service]).signalled

    own, usual = energy(policy), energy("none")
    assert own.keys() == {"jobs", "services"}
    for kind, (used_j, unlimited_j) in own.items():
        assert unlimited_j == pytest.approx(usual[kind].used_j)
        assert (used_j == pytest.approx(unlimited_j)) == (policy == "none")


def test_the_metered_energy_is_the_cards_share_of_the_windows():
    pod = serving(0.2).pod
    fast = serving(0.2, name="fast")
    services = [serving(0.2), replace(fast, pod=replace(fast.pod, performance=True))]
    result = simulate(ONE, [], "none", 1, services=services)
    node = ReplayFleet(ONE, 1).nodes[0]
    idle_w, (working_w, _) = node.gpu.idle_watts, node.unlimited_gpu(node.traits_of(pod))
    expected_j = 2 * (idle_w + 0.2 * (working_w - idle_w)) * 0.75 * HOUR
    assert result.signalled["services"].used_j == pytest.approx(expected_j)


def test_no_policy_is_given_more_services_than_it_can_measure():
    jobs = [serving(0.2, name=f"shop/llm-{n}").pod for n in range(2 * MOST_WORKLOADS + 1)]
    policies = WorkloadPolicies()
    for policy in signal_policies([*jobs, training()]):
        policies.set(f"{policy.metadata.namespace}/{policy.metadata.name}", policy)
    pods = [policies.applied_to(objects.pod_of(job, "key", 0, revision=3)) for job in jobs]
    sizes = np.unique([pod.policy for pod in pods], return_counts=True)[1]
    assert sorted(sizes) == [1, MOST_WORKLOADS, MOST_WORKLOADS]
    assert workload_key(pods[0]) == objects.scaled_workload(jobs[0]) == "shop/Deployment/llm-0"
    assert not policies.applied_to(objects.pod_of(gpu_job("silent"), "key", 0)).policy
