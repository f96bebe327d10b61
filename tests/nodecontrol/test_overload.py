from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.nodecontrol.overload import Cooldown, TaintAction, advance_cooldown, assess, decide

THRESHOLDS = {"load1m": 2.0, "load5m": 1.5}
BUSY = {"load1m": 3.0, "load5m": 1.0}
CALM = {"load1m": 1.0, "load5m": 1.0}
UNKNOWN = {}


def actions(samples, step=10, period=30):
    cooldown, result = Cooldown(), []
    for index, readings in enumerate(samples):
        assessment = assess(readings, THRESHOLDS)
        cooldown = advance_cooldown(cooldown, assessment, index * step, poll=10)
        result.append(decide(assessment, cooldown, period))
    return result


@pytest.mark.parametrize(
    ("readings", "overloaded", "calm"),
    [
        ({"load1m": 2.01, "load5m": 0.0}, True, False),
        ({"load1m": 0.0, "load5m": 1.51}, True, False),
        ({"load1m": 2.0, "load5m": 1.5, "load15m": 99.0}, False, True),
        ({"load1m": 3.0}, True, False),
        ({"load1m": 0.0}, False, False),
        (UNKNOWN, False, False),
    ],
)
def test_one_reading_overloads_but_calm_takes_all_of_them(readings, overloaded, calm):
    assessment = assess(readings, THRESHOLDS)
    assert (assessment.overloaded, assessment.calm) == (overloaded, calm)


def test_the_reading_furthest_above_its_threshold_comes_first():
    assert assess({"load1m": 3.0, "load5m": 2.9}, THRESHOLDS).checks[0].name == "load5m"


def test_the_taint_goes_after_a_whole_cooldown_of_calm():
    assert actions([BUSY, *[CALM] * 4]) == [
        TaintAction.TAINT,
        *[TaintAction.LEAVE] * 3,
        TaintAction.CLEAR,
    ]


def test_overload_restarts_the_cooldown():
    assert actions([BUSY, *[CALM] * 3, BUSY, *[CALM] * 4]).index(TaintAction.CLEAR) == 8


def test_unknown_time_pauses_the_cooldown():
    result = actions([BUSY, CALM, CALM, *[UNKNOWN] * 50, CALM, CALM, CALM])
    assert result == [TaintAction.TAINT, *[TaintAction.LEAVE] * 54, TaintAction.CLEAR]


def test_time_in_which_the_guard_was_paused_is_not_calm():
    assert actions([BUSY, CALM, CALM], step=3600)[-1] is TaintAction.LEAVE


def test_even_without_a_cooldown_only_calm_clears():
    assert actions([BUSY, UNKNOWN, CALM], period=0) == [
        TaintAction.TAINT,
        TaintAction.LEAVE,
        TaintAction.CLEAR,
    ]


@given(st.lists(st.sampled_from([BUSY, CALM, CALM, UNKNOWN]), max_size=30))
def test_clearing_takes_three_calm_intervals_since_the_last_overload(samples):
    since_overload = []
    for readings, action in zip(samples, actions(samples), strict=True):
        since_overload = [] if readings is BUSY else [*since_overload, readings]
        calm_intervals = list(pairwise(since_overload)).count((CALM, CALM))
        assert (action is TaintAction.CLEAR) == (readings is CALM and calm_intervals >= 3)
        assert (action is TaintAction.TAINT) == (readings is BUSY)
