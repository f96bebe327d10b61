import pytest

from joulie.api.units import DAY, HOUR
from joulie.control.settings import SleepSettings
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine


def replay(jobs, longest, count=2):
    machines = [Machine(f"n{i}", "AMD_EPYC_9654", 2, 192, 512) for i in range(count)]
    settings = ReplaySettings({"SLEEP_MAX_DURATION": longest, "SLEEP_MAX_CYCLES_PER_DAY": "999"})
    return simulate(machines, jobs, "adaptive", 1, settings=settings)


def test_a_replay_wakes_nodes_after_their_longest_sleep_and_pays_for_it():
    jobs = [Job("first", 0, 60, 0, 1, 1), Job("last", 12 * HOUR, 60, 0, 1, 1)]
    unlimited, limited = replay(jobs, "0"), replay(jobs, "10h")
    assert limited.power_offs == unlimited.power_offs + 2
    assert limited.it_energy_j > unlimited.it_energy_j


def test_the_default_does_not_change_a_replay_of_a_week():
    jobs = [Job("first", 0, 60, 0, 1, 1), Job("last", 7 * DAY, 60, 0, 1, 1)]
    unlimited, limited = replay(jobs, "0"), replay(jobs, f"{SleepSettings().max_duration:.0f}s")
    assert limited.power_offs == unlimited.power_offs > 0
    assert limited.it_energy_j == unlimited.it_energy_j


@pytest.mark.slow
def test_a_replay_gives_up_on_a_job_that_fits_nowhere_though_some_node_is_always_booting():
    result = replay([Job("small", 0, 60, 0, 1, 1), Job("huge", 0, 60, 0, 1000, 1)], "1m", count=10)
    assert (result.node[1], result.horizon_s) == (-1, result.end_s[0])
