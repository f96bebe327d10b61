import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulie.sim.world.facility import Climate, FacilityModel
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import CPU_MODELS, GPU_MODELS
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.speeds import ReferenceSpeeds
from joulie.sim.world.traits import draw_traits

SERVER = Machine("server", "AMD_EPYC_9654", 2, 192, 384, "NVIDIA_H100_SXM", 4)
BUSY = WorkProfile(cpu_utilization=1, gpu_utilization=1)
CPU_JOB = Job("cpu", 0, 1000, 0, 192, 64, profile=BUSY)
GPU_JOB = Job("gpu", 0, 0, 1000, 8, 64, gpus=2, profile=BUSY)
seeded = settings(max_examples=60, derandomize=True, deadline=None)
shares = st.floats(0, 1)


def running(*jobs, machine=SERVER, seed=1):
    node = PhysicalNode(machine, ReferenceSpeeds.of([machine]), seed)
    return node, *(node.add(job) for job in jobs)


@pytest.mark.parametrize(
    ("cpu", "gpu"), list(zip([*CPU_MODELS] * 2, GPU_MODELS, strict=False)), ids=str
)
def test_without_limits_a_full_node_runs_at_full_speed_within_its_ratings(cpu, gpu):
    machine = replace(SERVER, cpu_model=cpu, gpu_model=gpu)
    node, task = running(replace(GPU_JOB, cores=192, cpu_work_s=500), machine=machine)
    assert task.end_s == task.ideal_s == 1000
    assert max(node.power.sockets) <= CPU_MODELS[cpu].tdp_watts
    assert max(node.power.gpus) <= GPU_MODELS[gpu].max_cap_watts


@pytest.mark.parametrize(("load", "published"), [(0, 128), (0.5, 410), (0.8, 577), (1, 817)])
def test_a_server_follows_its_specpower_result(load, published):
    machine = replace(SERVER, gpu_model="", gpu_count=0)
    node, _ = running(replace(CPU_JOB, cores=192 * load), machine=machine)
    assert node.power.wall == pytest.approx(published, abs=2)


def test_a_gpu_cap_follows_the_curve_that_the_job_drew():
    node, task = running(GPU_JOB)
    draw, idle = node.power.gpus[0], node.power.gpus[2]
    node.advance(400)
    node.cap_gpu(420)
    curve = task.traits.gpu_curve
    assert node.power.gpus == [420, 420, idle, idle]
    assert task.speed == pytest.approx(1 - curve.a * (1 - 420 / draw) ** curve.b)
    assert task.end_s == pytest.approx(400 + 600 / task.speed)


def test_one_capped_gpu_holds_back_its_job_and_no_other():
    node, first, second = running(GPU_JOB, replace(GPU_JOB, name="other"))
    node.cap_gpu(300, gpu=first.gpus[1])
    assert first.speed < second.speed == 1


def test_a_cpu_cap_is_met_per_socket_and_starves_the_gpus():
    node, cpu_task, gpu_task = running(replace(CPU_JOB, cores=184), GPU_JOB)
    free_socket, free_gpu = node.power.sockets[1], node.power.gpus[0]
    node.cap_cpu(200, socket=0)
    assert node.power.sockets == pytest.approx([200, free_socket])
    assert cpu_task.speed < gpu_task.speed < 1
    assert node.power.gpus[0] < free_gpu


def test_a_cpu_cap_below_the_draw_at_the_least_clock_saturates():
    node, _ = running(CPU_JOB)
    node.cap_cpu(10)
    saturated = node.power.sockets, node.cpu_clock
    node.cap_cpu(None)
    node.throttle_cpu(1.0)
    assert node.power.sockets == pytest.approx(saturated[0])
    assert node.cpu_clock == pytest.approx(saturated[1])
    assert node.power.sockets[0] > 100


def test_no_limit_gives_an_idle_node_a_discount():
    (node,) = running()
    idle = node.power.wall
    node.cap_cpu(1)
    node.throttle_cpu(1)
    node.cap_gpu(1)
    node.limit_gpu_clock(0.2)
    assert node.power.wall == pytest.approx(idle)


LIMITS = {
    "cpu cap": lambda node, share: node.cap_cpu(360 * share),
    "cpu clock": lambda node, share: node.limit_cpu_clock(share),
    "throttle": lambda node, share: node.throttle_cpu(1 - share),
    "gpu cap": lambda node, share: node.cap_gpu(700 * share),
    "gpu clock": lambda node, share: node.limit_gpu_clock(share),
}


@seeded
@given(st.sampled_from(list(LIMITS)), st.sampled_from(list(LIMITS)), shares, shares, st.integers())
def test_a_tighter_limit_never_adds_power_nor_stops_a_job(first, second, one, other, seed):
    jobs = replace(CPU_JOB, cores=150), replace(GPU_JOB, profile=WorkProfile())
    node, cpu_task, gpu_task = running(*jobs, seed=seed)
    LIMITS[first](node, max(one, other))
    before = node.power.wall, cpu_task.speed
    LIMITS[second](node, min(one, other))
    assert node.power.wall <= before[0] + 1e-9
    assert 0 < cpu_task.speed <= before[1] + 1e-9
    assert 0 < gpu_task.speed <= 1


@seeded
@given(st.lists(st.floats(0, 3000), max_size=30))
def test_nothing_depends_on_the_steps_taken(stops):
    def outcome(times):
        node, *tasks = running(replace(CPU_JOB, cores=180), replace(GPU_JOB, cpu_work_s=1200))
        for time_s in sorted([*times, 300, 3000]):
            node.advance(time_s)
            node.energy, node.gpu_temperatures  # noqa: B018 - reading must change nothing
            if time_s == 300:
                node.cap_cpu(220)
                node.cap_gpu(400)
        return [task.end_s for task in tasks], node.energy, node.socket_temperatures

    assert outcome(stops) == outcome([])


def test_energy_is_the_integral_of_power_and_gpus_rest_once_their_work_is_done():
    node, task = running(replace(GPU_JOB, cpu_work_s=1500))
    busy = node.power.wall
    assert node.advance(1200) == []
    waiting = node.power.wall
    assert len(set(node.power.gpus)) == 1
    assert node.advance(2000) == [task]
    assert node.energy.wall == pytest.approx(1000 * busy + 500 * waiting + 500 * node.power.wall)


def test_a_paused_task_holds_its_gpus_but_neither_draws_nor_advances():
    node, task = running(GPU_JOB)
    node.advance(250)
    node.set_paused(task, True)
    assert node.power == running()[0].power
    with pytest.raises(ValueError, match="2 are free"):
        node.add(replace(GPU_JOB, gpus=3))
    assert node.advance(5000) == []
    node.set_paused(task, False)
    assert task.end_s == 5750
    node.remove(task)
    assert node.next_change_s == math.inf


def test_temperature_lags_behind_power_and_hot_air_throttles():
    (node,) = running()
    cold = node.gpu_temperatures[0]
    task = node.add(replace(GPU_JOB, gpu_work_s=1e4))
    node.advance(20)
    warming = node.gpu_temperatures[0]
    node.advance(900)
    warm = node.gpu_temperatures[0]
    assert (warming - cold) / (warm - cold) == pytest.approx(1 - 1 / math.e)
    assert task.speed == 1
    node.set_inlet(60)
    node.advance(1800)
    assert node.gpu_temperatures[0] == pytest.approx(90)
    assert task.speed < 1


def test_setting_all_limits_at_once_equals_setting_each_and_skips_a_repeat():
    jobs = replace(CPU_JOB, cores=180), GPU_JOB
    (together, *tasks), (apart, *others) = running(*jobs), running(*jobs)
    assert together.set_limits(220, [400, 1, None, 9000], 0.9, [0.8] * 4)
    apart.cap_cpu(220)
    apart.cap_gpus([400, 1, None, 9000])
    apart.limit_cpu_clock(0.9)
    apart.limit_gpu_clock(0.8)
    assert together.power == apart.power
    assert [task.end_s for task in tasks] == pytest.approx([task.end_s for task in others])
    assert not together.set_limits(220, [400, 200, 700, None], 0.9, [0.8] * 4)
    assert together.set_limits(None, [None] * 4)
    assert [task.speed for task in tasks] == [1, 1]


def test_a_task_speeds_up_when_its_neighbour_leaves_a_capped_cpu():
    half = replace(CPU_JOB, cores=96)
    node, short, long = running(replace(half, name="short", cpu_work_s=100), half)
    node.cap_cpu(250)
    assert long.speed < 1
    assert node.advance(500) == [short]
    assert long.speed == 1


def test_a_node_that_does_not_integrate_runs_alike_but_has_no_energy():
    usual, task = running(GPU_JOB)
    light = PhysicalNode(SERVER, ReferenceSpeeds.of([SERVER]), 1, integrate=False)
    other = light.add(GPU_JOB)
    for node in (usual, light):
        node.advance(400)
        node.cap_gpu(420)
    assert (light.power, other.end_s) == (usual.power, task.end_s)
    with pytest.raises(RuntimeError, match="neither energy nor temperatures"):
        light.energy  # noqa: B018


def test_traits_depend_on_seed_and_name_but_not_on_class_or_time():
    job = replace(GPU_JOB, profile=WorkProfile())
    assert draw_traits(job, 1) == draw_traits(replace(job, performance=True, submit_s=9), 1)
    assert draw_traits(job, 1) != draw_traits(job, 2)
    drawn = [draw_traits(replace(job, name=f"job-{index}"), 1) for index in range(2000)]
    low, middle, high = np.quantile([traits.gpu_activity for traits in drawn], [0.1, 0.5, 0.9])
    assert low < 0.3 < 0.6 < middle < 0.85 < high
    assert len({traits.gpu_curve for traits in drawn}) > 50


def test_pue_rises_with_heat_and_with_an_emptier_site():
    site = FacilityModel(Climate(mean_c=20, amplitude_c=10), rated_watts=1000)
    noon, night = 6 * 3600, 18 * 3600
    assert 1 < site.pue(800, night) < site.pue(800, noon) < site.pue(200, noon)
    assert FacilityModel(Climate(mean_c=-40), 1000).pue(800, 0) > 1
