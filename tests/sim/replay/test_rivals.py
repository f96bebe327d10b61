"""What sets each rival, and each part of the adaptive policy, apart in a whole run."""

from dataclasses import replace

import numpy as np
import pytest

from joulie.config.services import SignalSpec
from joulie.sim.replay.cluster import REACTION_S
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.policies import WITHOUT
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.services import Service
from joulie.sim.world.sleep import ASLEEP_WATTS, BOOT_S
from joulie.sim.world.traits import draw_traits
from tests.sim.replay.test_engine import FLEET, PAIR, gpu_job, gpu_node, slowdown

INSENSITIVE = WorkProfile(gpu_utilization=1, gpu_sensitivity=0.1)


@pytest.mark.parametrize(("policy", "nodes"), [("none", 2), ("binpack", 1), ("adaptive", 1)])
def test_packing_beats_spreading(policy, nodes):
    jobs = [gpu_job(f"j{i}", i, gpus=1) for i in range(4)]
    assert len(set(simulate(PAIR, jobs, policy, 1).node)) == nodes


def test_wao_takes_the_least_watts_however_slow():
    result = simulate(FLEET, [gpu_job("j", gpus=1)], "wao", 1)
    assert FLEET[result.node[0]].gpu_model == "NVIDIA_L40S"


def test_clock80_slows_the_eco_node_by_its_workloads_sensitivity():
    jobs = [gpu_job(name, owner="one") for name in "ab"]
    result = simulate(PAIR, jobs, "clock80", 1)
    sensitivity = draw_traits(jobs[0], 1).gpu_clock_sensitivity
    assert sorted(slowdown(result)) == pytest.approx([0, sensitivity * (1 / 0.8 - 1)], abs=1e-3)


@pytest.mark.parametrize("policy", ["binpack-sleep", "adaptive"])
def test_an_idle_fleet_sleeps_and_a_job_waits_for_one_boot(policy):
    result = simulate(PAIR, [gpu_job("late", 3600, performance=True)], policy, 1)
    assert np.interp(3000, result.time_s, result.it_power_w) == pytest.approx(2 * ASLEEP_WATTS)
    assert BOOT_S < result.start_s[0] - 3600 <= BOOT_S + 2 * REACTION_S
    assert result.power_offs == 2


def test_a_performance_job_waits_seconds_for_a_promotion():
    jobs = [gpu_job(name, 10, performance=True) for name in "ab"]
    assert simulate(PAIR, jobs, "adaptive-awake", 1).start_s.tolist() == [10, 10 + REACTION_S]


def test_each_lever_is_off_in_its_own_run_alone():
    fleet = [gpu_node(name) for name in "abcd"]
    jobs = [gpu_job(f"s{i}", 40 * i, 3000, gpus=1) for i in range(12)]
    jobs += [gpu_job(f"p{i}", 5000, performance=True) for i in range(4)]
    sharing = [gpu_job("fast", gpus=1, performance=True), gpu_job("slow", gpus=1)]
    measured = [replace(gpu_job("m", seconds=3000, signal=SignalSpec()), profile=INSENSITIVE)]
    web = Service(
        Job("web", 0, 0, 0, 4, 8, owner="web", service=True), (8,), end_s=3600, startup_s=9
    )

    def levers(policy):
        result = simulate(fleet, jobs, policy, 1)
        settings = ReplaySettings({"CONSOLIDATE_MIN_GAIN": "1", "ADAPTIVE_SPREAD_NODES": "1"})
        services = simulate(fleet, [], policy, 1, services=[web], settings=settings)
        beside = slowdown(simulate(fleet[:1], sharing, policy, 1))[1]
        quiet = [replace(job, signal=None) for job in measured]
        with_signal, without = (simulate(fleet[:1], own, policy, 1) for own in (measured, quiet))
        needs_it = policy in (WITHOUT["caps"], WITHOUT["per-gpu"])
        return {
            "signals": with_signal.it_energy_j < without.it_energy_j or needs_it,
            "consolidation": services.evictions > 0,
            "per-gpu": beside > 0.01 or policy == WITHOUT["caps"],
            "pool": len(set(result.node[12:16])) == 4,
            "caps": slowdown(result).max() > 0.05,
            "placement": len(set(result.node[:12])) == 3,
            "sleep": result.power_offs > 0,
        }

    assert all(levers("adaptive").values())
    for lever, policy in WITHOUT.items():
        assert [name for name, on in levers(policy).items() if not on] == [lever]


def test_prefer_sleep_packs_the_most_efficient_hardware_first():
    fleet = [gpu_node("a-old", "NVIDIA_V100"), gpu_node("b-new"), gpu_node("c-new")]
    jobs = [gpu_job(f"j{i}", i, gpus=1) for i in range(9)]
    nodes = simulate(fleet, jobs, "prefer-sleep", 1).node.tolist()
    assert nodes in ([1] * 4 + [2] * 4 + [0], [2] * 4 + [1] * 4 + [0])


def test_with_the_charts_defaults_adaptive_caps_but_neither_steers_nor_sleeps():
    fleet = [gpu_node(name) for name in "abcd"]
    jobs = [gpu_job(f"j{i}", i, 7200, gpus=1) for i in range(3)]
    result = simulate(fleet, jobs, "adaptive-defaults", 1)
    assert (len(set(result.node)), result.power_offs) == (3, 0)
    assert slowdown(result).max() > 0.01
