"""The small grammars, against independent readings, and names wherever they are put."""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from joulie.api.errors import InputError
from joulie.api.quantities import parse_quantity
from joulie.api.selectors import parse_selector
from joulie.api.text import printable
from joulie.api.times import parse_duration, parse_time
from joulie.config.files import parse_yaml
from joulie.config.tables import CsvRow, parse_table
from joulie.devices.faults import DeviceError
from joulie.devices.load import Unreadable, load_per_cpu
from joulie.devices.nvidia import NvidiaGpus
from joulie.devices.nvidia_clocks import NvidiaClocks
from joulie.devices.pressure import read_pressure
from joulie.devices.tool import ToolOutput
from joulie.devices.topology import cpu_list
from joulie.telemetry.fetch import url_for
from joulie.telemetry.promql import for_node

DECIMALS = st.decimals(0, 10**6, places=3)
SECONDS = {"h": "3600", "m": "60", "s": "1", "ms": "1e-3", "us": "1e-6", "ns": "1e-9"}
FACTORS = {"m": "0.001", "": "1", "k": "1e3", "G": "1e9", "Ki": "1024", "e2": "100", "E-1": "0.1"}
NAMES = st.text(st.sampled_from("\"'`\\/?#@:%.{}\n\x1b\x9b\u202e a") | st.characters(codec="utf-8"))
SMI_ROW = (
    "0, 100.00, 350.00, 300.00, 71.50, NVIDIA L40S, 350.00, GPU-1a, 00000000:17:00.0, 300.00\n"
)


def damaged(text):
    """The text with one stretch replaced."""
    pieces = ("", "\n", ",", "-", " ", "nan", "[N/A]", "9" * 5000, "\u0663", "\ufffd", "e9")
    return st.builds(
        lambda at, length, piece: text[:at] + piece + text[at + length :],
        st.integers(0, len(text)),
        st.integers(0, 8),
        st.sampled_from(pieces),
    )


@given(st.lists(st.tuples(DECIMALS, st.sampled_from(list(SECONDS))), min_size=1, max_size=4))
def test_a_duration_is_the_sum_of_its_terms(terms):
    exact = sum(number * Decimal(SECONDS[unit]) for number, unit in terms)
    assert parse_duration("".join(f"{n}{unit}" for n, unit in terms)) == pytest.approx(float(exact))


@given(DECIMALS, st.sampled_from(list(FACTORS)))
def test_a_quantity_is_its_number_times_its_suffix(number, suffix):
    assert parse_quantity(f"{number}{suffix}") == float(number * Decimal(FACTORS[suffix]))


@given(st.integers(0, 2**33), st.integers(-1439, 1439), damaged("0001-01-01T00:00:00+23:59"))
def test_a_time_is_the_same_in_every_zone(seconds, minutes, other):
    moment = datetime.fromtimestamp(seconds, UTC).astimezone(timezone(timedelta(minutes=minutes)))
    assert parse_time(moment.isoformat()) == seconds
    assert math.isfinite(parse_time(other) or 0)


@given(DECIMALS, st.sampled_from([",.", ".,", " ,", "'.", " ."]), st.integers(0, 3))
def test_a_grouped_number_is_read_rightly_or_refused(number, marks, places):
    text = f"{number:,.{places}f}".translate(str.maketrans(",.", marks))
    with suppress(InputError):
        found = CsvRow("f", 1, {"n": text}, decimal_marks="").number("n")
        assert found == float(f"{number:.{places}f}")


@given(st.lists(st.sampled_from([*"-?:,[]{}#&*!|>'\"%@ \n\ta0.=~\x85", "<<", ": ", "0x_", "._"])))
def test_any_yaml_is_plain_data_or_a_message(pieces):
    with suppress(InputError):
        document = parse_yaml("".join(pieces), "f")
        assert json.loads(json.dumps(document)) == document


@pytest.mark.timeout(60)  # a pattern that backtracks would take hours
@pytest.mark.parametrize("unit", ["1", "1.", "1s", "a,", "a.", " ", "(", "1,111", "; "])
def test_long_text_is_refused_without_backtracking(unit):
    text = unit * (100_000 // len(unit)) + "?"
    for parse in (parse_duration, parse_quantity, parse_selector):
        for sample in (text, text[-4000:], text[-60:]):
            with pytest.raises(ValueError, match=r"is not a|at most"):
                parse(sample)
    with pytest.raises(InputError):
        next(parse_table(f'n;m\n"{text}";1', "f", [("n", "m")]).rows).number("n")
    assert cpu_list(text) == []


@given(damaged(SMI_ROW), st.sampled_from([0, 2, 15]))
def test_damaged_nvidia_smi_output_gives_sane_limits_or_a_fault(text, status):
    tool = Mock(**{"run.return_value": ToolOutput(status, text)})
    with suppress(DeviceError):
        NvidiaClocks(tool).discover([])
        NvidiaClocks(tool).sample()
    with suppress(DeviceError):
        for gpu in NvidiaGpus(tool).discover().gpus:
            assert gpu.fault or 0 <= gpu.limit.least <= gpu.limit.most < 10**6


@given(
    loadavg=damaged("1.50 0.75 0.25 2/300 4000\n"),
    online=damaged("0-3,8\n"),
    pressure=damaged("some avg10=1.50 avg60=0.75 avg300=0.25 total=9\n"),
)
def test_damaged_kernel_files_give_numbers_or_a_fault(tmp_path_factory, loadavg, online, pressure):
    root = tmp_path_factory.getbasetemp() / "kernel"
    files = {"loadavg": loadavg, "devices/system/cpu/online": online, "pressure/cpu": pressure}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    for read in (lambda: load_per_cpu(root, root), lambda: read_pressure(root, "cpu").values()):
        with suppress(Unreadable):
            assert all(0 <= value < math.inf for value in read())


@given(NAMES)
def test_a_name_stays_text_in_a_terminal_a_query_and_a_url(name):
    assert printable(name).isprintable()
    assert re.fullmatch(r'up\{n="([^"\\\n]|\\.)*"\}', for_node('up{n="{node}"}', name))
    url = URL(url_for("http://127.0.0.1/nodes/n-{node}?n={node}", name))
    assert (url.host, url.parts, dict(url.query)) == (
        "127.0.0.1",
        ("/", "nodes", f"n-{name}"),
        {"n": name},
    )
