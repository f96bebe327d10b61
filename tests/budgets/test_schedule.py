import math

import msgspec
import pytest
from msgspec.structs import replace

from joulie.api.budgets import BudgetSpec, Window
from joulie.api.times import parse_time
from joulie.control.budgets.schedule import limit_at, steady_carbon

SPEC = msgspec.convert(
    {
        "nodeSelector": {},
        "limitWatts": 100,
        "timeZone": "Europe/Zurich",
        "windows": [
            {"name": "peak", "days": ["Fri"], "start": "17:00", "end": "20:00", "limitWatts": 70},
            {"name": "night", "days": ["Fri"], "start": "22:00", "end": "06:00", "limitWatts": 120},
            {"days": ["Sun"], "start": "01:00", "end": "02:30", "limitWatts": 60},
            {
                "notBefore": "2027-01-08T18:00:00Z",
                "notAfter": "2027-01-08T18:30:00Z",
                "limitWatts": 50,
            },
        ],
        "carbonSteps": [
            {"aboveGramsPerKWh": 300, "limitWatts": 90},
            {"aboveGramsPerKWh": 500, "limitWatts": 80},
        ],
    },
    BudgetSpec,
)


@pytest.mark.parametrize(
    ("moment", "ahead", "watts"),
    [
        ("2027-01-08T16:59:59+01:00", 0, 100),
        ("2027-01-08T16:59:00+01:00", 60, 70),
        ("2027-01-08T19:10:00+01:00", 0, 50),
        ("2027-01-08T19:59:30+01:00", 60, 70),
        ("2027-01-08T20:00:00+01:00", 60, 100),
        ("2027-01-08T21:59:30+01:00", 60, 100),
        ("2027-01-09T05:00:00+01:00", 60, 120),
        ("2027-01-09T05:59:30+01:00", 60, 100),
        ("2027-01-09T17:30:00+01:00", 0, 100),
        ("2027-07-09T17:30:00+02:00", 0, 70),
        ("2027-10-31T02:15:00+01:00", 0, 60),
    ],
)
def test_windows_are_lowered_ahead_and_never_raised_early(moment, ahead, watts):
    assert limit_at(SPEC, parse_time(moment), 0, ahead).watts == watts


@pytest.mark.parametrize(("carbon", "watts"), [(300, 100), (301, 90), (600, 80), (math.nan, 80)])
def test_an_unknown_carbon_intensity_counts_as_high(carbon, watts):
    assert limit_at(SPEC, parse_time("2027-01-05T12:00:00Z"), carbon).watts == watts


def test_in_an_unknown_time_zone_the_lowest_limit_holds():
    spec = replace(SPEC, time_zone="Europe/Atlantis")
    assert limit_at(spec, 0, 0) == (50, "time zone is unknown")


def test_a_date_in_lower_case_ends_its_window():
    spec = replace(SPEC, windows=(Window(120, not_after="2027-01-08t18:00:00z"),))
    assert limit_at(spec, parse_time("2027-01-08T18:00:00Z"), 0).watts == 100


def test_a_reading_near_a_step_does_not_flap():
    carbon, above = math.nan, []
    for reading in (290, 305, 295, 302, 290, 280, 299):
        carbon = steady_carbon(reading, carbon)
        above.append(carbon > 300)
    assert above == [False, True, True, True, True, False, False]
