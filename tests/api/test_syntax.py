import math
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from joulie.api.labels import object_names
from joulie.api.quantities import parse_quantity
from joulie.api.selectors import parse_selector
from joulie.api.text import printable, spreadsheet_safe
from joulie.api.times import format_time, parse_duration, parse_time
from joulie.kube.client import Scope
from joulie.kube.errors import KubeError
from joulie.kube.resources import NODES


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1m30s", 90), ("500ms", 0.5), ("1.5h", 5400), ("0", 0), (" -2m ", -120)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "1d", "s", "1 m", "1e3s", "9" * 400 + "s"])
def test_a_bad_duration_shows_a_good_one(text):
    with pytest.raises(ValueError, match="1h30m"):
        parse_duration(text)


def test_times_are_whole_seconds_in_utc():
    assert format_time(86400.9) == "1970-01-02T00:00:00Z"
    assert parse_time("1970-01-02T01:00:00+01:00") == 86400
    assert {parse_time(text) for text in (None, "soon", "1970-01-02")} == {None}


@pytest.mark.parametrize(
    ("text", "value"),
    [("500m", 0.5), ("2", 2), (3, 3), ("1.5Gi", 1.5 * 2**30), ("1e3", 1000), ("2E", 2e18)],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "8GB", "nan", "1e999", "1,5", "Mi"])
def test_a_bad_quantity_shows_a_good_one(text):
    with pytest.raises(ValueError, match="500m"):
        parse_quantity(text)


@given(st.text("0123456789.+-eEimsnhK ,()!=<a/", max_size=12))
@example("1e999")
@example("1.2.3s")
@example("a in (")
def test_parsers_give_a_usable_value_or_their_own_message(text):
    for parse, is_usable in (
        (parse_duration, math.isfinite),
        (parse_quantity, math.isfinite),
        (parse_selector, lambda selector: isinstance(selector.matches({"a": "1"}), bool)),
    ):
        try:
            value = parse(text)
        except ValueError as exc:
            message = str(exc)
            assert re.match(r"'.*' is not a .*; write", message)
        else:
            assert is_usable(value)


async def test_selectors_agree_with_the_api_server(cluster, kube):
    labels = {"n1": {"a": "x", "n": "5"}, "n2": {"a": "y", "x.io/b": ""}, "n3": {"n": "12"}}
    for name, own in labels.items():
        cluster.add_node(name, own)
    valid = "|a|!a|a=x|a == x|a!=x|a in (x, y)|a notin (x),n|x.io/b=|n>6|n<6,a|a in ()"
    for text in valid.split("|"):
        theirs = {node.metadata.name for node in await kube.list_all(NODES, Scope(labels=text))}
        assert {n for n, own in labels.items() if parse_selector(text).matches(own)} == theirs, text
    for text in ["a,", "a=x y", "a in x", "a in (x", "=x", "n>x", "-a", "!a=x"]:
        with pytest.raises(KubeError):
            await kube.list_all(NODES, Scope(labels=text))
        with pytest.raises(ValueError, match="not a label selector"):
            parse_selector(text)


def test_nodes_that_share_an_object_name_have_different_spare_ones():
    assert object_names("GPU-1.example.org")[0] == "gpu-1-example-org"
    assert object_names("a.b")[0] == object_names("a-b")[0]
    assert object_names("a.b")[1] != object_names("a-b")[1]
    assert len(object_names("a" * 253)[1]) == 253


def test_users_text_stays_text():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
    assert [spreadsheet_safe(text) for text in ("=1+1", "job-1")] == ["'=1+1", "job-1"]
