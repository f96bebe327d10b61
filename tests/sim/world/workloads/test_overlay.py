from collections import Counter

import pytest

from joulie.api.selectors import Requirement
from joulie.api.units import DAY, HOUR
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.workloads.admission import admit
from joulie.sim.world.workloads.overlay import overlay, period_of, sample_fleet


def job(name, submit_s=0.0, cores=1, **fields):
    return Job(name, submit_s, 60, 0, cores, 1, **fields)


def machine(name, gpu="", gpus=0, **fields):
    return Machine(name, "AMD_EPYC_9654", 2, 192, 512, gpu, gpus, gpu, **fields)


NOONS = [job(f"j{i}", i % 10 * DAY + 12 * HOUR) for i in range(1000)]
NOONS.sort(key=lambda job: job.submit_s)


def test_one_copy_is_the_trace_itself():
    assert overlay(NOONS, 1, period_of(NOONS), seed=1) == NOONS


def test_copies_have_their_own_names_and_keep_day_and_night():
    jobs = overlay(NOONS, 4, period_of(NOONS), seed=1)
    assert len({job.name for job in jobs}) == 4000
    assert all(abs(job.submit_s % DAY - 12 * HOUR) <= HOUR for job in jobs)
    assert all(0 <= job.submit_s < 10 * DAY for job in jobs)
    assert len({job.submit_s for job in jobs if job.name.partition("~")[0] == "j0"}) == 4


def test_a_fraction_of_a_copy_samples_it_and_more_only_adds():
    fewer, more = (overlay(NOONS, copies, 10 * DAY, seed=1) for copies in (2.3, 2.8))
    assert len(fewer) == pytest.approx(2300, abs=50)
    assert set(fewer) < set(more)


def test_a_window_draws_on_the_whole_trace():
    jobs = overlay(NOONS, 12, 2 * DAY, seed=1)
    assert max(job.submit_s for job in jobs) < 2 * DAY
    assert len({job.name.partition("~")[0] for job in jobs}) == len(NOONS)


def test_a_gang_is_copied_whole_and_keeps_its_spacing():
    pairs = [
        job(f"{i}-{pod}", 100.0 * i + 50 * pod, gang=f"g{i}") for i in range(20) for pod in (0, 1)
    ]
    gangs = {}
    for member in overlay(pairs, 7.5, period_of(pairs), seed=1):
        gangs.setdefault(member.gang, []).append(member.submit_s)
    assert len(gangs) > 140
    assert {last - first for first, last in gangs.values()} == {50}


def test_a_sample_keeps_proportions_and_rare_gpus():
    kinds = [("", 0)] * 300 + [("NVIDIA_T4", 2)] * 699 + [("NVIDIA_A40", 1)]
    machines = [machine(f"n{i}", *kind) for i, kind in enumerate(kinds)]
    sample = Counter(machine.gpu_model for machine in sample_fleet(machines, 100))
    assert sample == {"": 30, "NVIDIA_T4": 69, "NVIDIA_A40": 1}


def test_jobs_that_fit_no_node_are_counted_by_cause():
    machines = [machine("a", "NVIDIA_T4", 2), machine("b", "NVIDIA_T4", 2, labels={"zone": "x"})]
    jobs = [
        job("plain"),
        job("zoned", node_terms=((Requirement("zone", "In", ("x",)),),)),
        job("elsewhere", node_terms=((Requirement("zone", "In", ("y",)),),)),
        job("amd", gpus=1, gpu_vendor="amd"),
        job("huge", cores=500, gang="g"),
        job("partner", gang="g"),
    ]
    admitted = admit(jobs, machines[::-1])
    assert [job.name for job in admitted.jobs] == ["plain", "zoned"]
    assert [(note.count, note.first) for note in admitted.notes] == [
        (1, repr(name)) for name in ("elsewhere", "amd", "huge", "partner")
    ]
