"""The chart's schema and the controller's own parsers must agree on each value under `policy`."""

import json
import re

import pytest

from joulie.config.settings import declared
from joulie.controller.settings import Settings
from tests.support.helm import CHARTS

SCHEMA = json.loads((CHARTS / "joulie/values.schema.json").read_text())
POLICY = SCHEMA["properties"]["policy"]
PARSERS = {variable.name: variable.parse for variable in declared(Settings)}

NUMBERS = [-1, 0, 0.05, 0.999, 1, 1.5, 5, 99.9, 100, 100.5, 101, 1000, 1001]
SCALARS = [
    *NUMBERS,
    *(f"{number}{unit}" for number in NUMBERS for unit in ("", "%", "m")),
    *(".5", "5.", "05", "6.0", "5 %", "%", "5%%", "five", "nan", "50W", "1,5"),
    *("0s", "0h0m", "1h30m", "0.5s", "5\N{MICRO SIGN}s", "1d", "5 m", "m", "1s" * 33),
    *("pod", "a.b", "a=b", "a=b, c = d,", "a=b,c", "a.b=c", "=b", "a=b,\nc=d\n"),
]
SELECTORS = [
    *("", "a", "!a", "a=b", "a == b", "a!=b", "a=", "a>1", "x.io/a in (b, c),d", "a notin (b)"),
    *("a>b", "a=b,", ",a", "a=b c", "a in b", "a in (b", "a: b", "!a=b", "-a", "a=" + "b" * 64),
    *("a=b\n", "a=b,\n\tc in (d)\n", "a=b,\n"),  # as from a YAML block
]
DAYS = ["Mon", "monday", "TUES", "Thurs", "Mo", "Monkey", "Mon-Fri", "Sundays", 1]
TIMES = ["0:00", "8:00", "23:59", "24:00", "24:01", "8", "8:60", "8am", 480]
WINDOWS = [
    *({}, {"start": "8:00"}, {"end": "8:00"}, {"from": "8:00"}),
    *({"days": [day]} for day in DAYS),
    *({"start": time, "end": "12:00"} for time in TIMES),
    *({"start": "12:00", "end": time} for time in TIMES),
]
MIN_AWAKE = [
    *({"nodes": 1} | window for window in WINDOWS),
    *({"nodes": 1, "selector": selector} for selector in SELECTORS),
    *({"nodes": nodes} for nodes in (-1, 0, 1.5, "2", "02", "2%")),
    {},
]
LISTS = {
    "hours": [*([each] for each in WINDOWS), [{}] * 64, [{}] * 65],
    "minAwake": [[each] for each in MIN_AWAKE],
}


def cases():
    for group, keys in POLICY["properties"].items():
        for key, kind in keys.get("properties", {}).items():
            # A switch must be a YAML boolean, since a template takes the text "false" for true.
            values = [True, False, "maybe", 2] if kind.get("type") == "boolean" else SCALARS
            yield from ((group, key, value) for value in LISTS.get(key, values))


def program_takes(group, key, value):
    name = re.sub("([A-Z])", r"_\1", f"{group}_{key}").upper()
    parse = PARSERS["ADAPTIVE_SLEEP" if name == "SLEEP_ENABLED" else name]
    try:
        parse(value if isinstance(value, str) else json.dumps(value))
    except ValueError:
        return False
    return True


def refused_among(helm, directory, schema, values):
    """Helm names every value that it refuses, so one chart with a list of them tries all."""
    whole = SCHEMA | {"properties": {"cases": {"items": schema}}}
    (directory / "values.schema.json").write_text(json.dumps(whole))
    (directory / "Chart.yaml").write_text("{apiVersion: v2, name: cases, version: 1.0.0}")
    refusal = helm.refusal(directory, {"cases": values})
    refused = set(map(int, re.findall(r"at '/cases/(\d+)", refusal)))
    assert 0 < len(refused) < len(values)
    return refused


def test_the_schema_refuses_just_what_the_controller_would(helm, tmp_path):
    tried = list(cases())
    values = [{group: {key: value}} for group, key, value in tried]
    refused = refused_among(helm, tmp_path, POLICY, values)
    assert not [case for at, case in enumerate(tried) if program_takes(*case) == (at in refused)]


@pytest.mark.parametrize(
    ("group", "key", "value", "cause"),
    [
        ("adaptive", "maxSlowdown", 5, "/policy/adaptive/maxSlowdown"),
        ("consolidate", "hours", [{"start": "8:00", "end": "08:00"}], "is empty"),
        ("sleep", "minAwake", [{"nodes": 1, "timeZone": "Europe/Zurch"}], "not a time zone"),
    ],
)
def test_the_chart_refuses_by_name(helm, group, key, value, cause):
    assert not program_takes(group, key, value)
    assert cause in helm.refusal("joulie", {"policy": {group: {key: value}}})


def test_a_rate_may_have_the_percent_sign_that_the_first_chart_took():
    assert PARSERS["SLEEP_MAX_PCT_PER_MINUTE"]("5%") == PARSERS["WAKE_MAX_PCT_PER_MINUTE"]("5") == 5


def test_the_chart_takes_zones_that_are_utc(helm):
    hours = [{"timeZone": zone} for zone in ("UTC", "Etc/UTC", "GMT", "Africa/Abidjan")]
    assert program_takes("consolidate", "hours", hours)
    assert helm.render("joulie", {"policy": {"consolidate": {"hours": hours}}})
