import pytest

from joulie.nodecontrol.dvfs import DvfsSettings, DvfsState, step, throttled_count


def run(samples, spacing=20.1):
    states = [DvfsState()]
    for index, watts in enumerate(samples):
        states.append(step(states[-1], watts, 200, index * spacing, DvfsSettings()))
    return states[1:]


def test_the_throttle_follows_smoothed_power():
    states = run([300] * 4 + [100] * 5)
    smoothed = [300, 300, 300, 300, 240, 198, 168.6, 148.02, 133.61]
    assert [s.smoothed_watts for s in states] == pytest.approx(smoothed, abs=0.01)
    assert [s.throttle_pct for s in states] == [0, 10, 10, 20, 20, 20, 20, 10, 10]


def test_samples_during_the_cooldown_do_not_count():
    assert [s.throttle_pct for s in run([300] * 7, spacing=5)] == [0, 10, 10, 10, 10, 10, 20]


def test_a_missing_reading_is_not_zero_watts():
    states = run([300, 300, None, None, None])
    assert states[-1] == states[1]


def test_the_throttle_stays_within_bounds():
    assert run([999] * 40)[-1].throttle_pct == 100
    assert run([1] * 4)[-1].throttle_pct == 0


def test_part_of_a_cpu_counts_as_one():
    assert [throttled_count(4, pct) for pct in (0, 10, 50, 100)] == [0, 1, 2, 4]
