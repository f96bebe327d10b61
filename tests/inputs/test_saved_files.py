"""Every file that users write, as editors, spreadsheets and web pages hand it over."""

import re
from functools import cache

import pytest

from joulie.api.errors import InputError
from joulie.config.files import parse_yaml
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.world.inputs.trace import read_trace
from joulie.sim.world.workloads.scenario import load_scenario
from tests.inputs.samples import SAMPLES

WAYS_TO_SAVE = {
    "Notepad's Unicode": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "a mark added twice": lambda text: ("\ufeff" + text).encode("utf-8-sig"),
    "a code fence": lambda text: f"\n```yaml\n{text}\n```\n".encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
}
TABLES = [name for name in SAMPLES if name.endswith(".csv")]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")

    @cache
    def read(name, content=None):
        content = SAMPLES[name].text if content is None else content
        (path := directory / name / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return SAMPLES[name].read(path)

    return read


def edited(name, old, new):
    assert old in SAMPLES[name].text
    return SAMPLES[name].text.replace(old, new, 1)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    for way, save in WAYS_TO_SAVE.items():
        assert read(name, save(SAMPLES[name].text)) == read(name), way


@pytest.mark.parametrize("name", TABLES)
def test_excel_may_use_semicolons_decimal_commas_and_quotes(read, name):
    rows = [
        line.replace(".", ",").split(";") for line in SAMPLES[name].text.replace(",", ";").split()
    ]
    text = "".join(";".join(f'"{cell}"' for cell in row) + ";;\r\n" for row in rows)
    assert read(name, f"sep=;\r\n{text};;;\r\n") == read(name)


def test_a_sweep_is_not_split_by_a_batch_size_written_two_ways(read):
    assert read("sweep.csv", edited("sweep.csv", ",128,", ",128.0,")) == read("sweep.csv")


@pytest.mark.parametrize(
    "value", ["no", "off", "010", "1.10", "17:00", "2026-01-02", "0x1F", "1_0"]
)
def test_a_label_is_kept_as_it_was_written(read, value):
    machines = read("inventory.yaml", edited("inventory.yaml", "zone: a", f"zone: {value}"))
    assert machines[0].labels["zone"] == value


def test_a_budget_needs_no_quotes_round_its_times_and_no_value_for_an_optional_key(read):
    [budget] = read("budgets.yaml", edited("budgets.yaml", "Europe/Zurich", ""))
    daily, once = budget.windows
    assert (daily.start, once.not_before, budget.time_zone) == (
        "17:00",
        "2024-01-01T17:00:00Z",
        "UTC",
    )


@pytest.mark.parametrize(("limit", "noted"), [("9.5", True), ("9500", False)])
def test_a_limit_in_kilowatts_is_pointed_out_before_the_replay(tmp_path, limit, noted):
    (budgets := tmp_path / "b").write_text(edited("budgets.yaml", "9000", limit))
    (nodes := tmp_path / "n").write_text(edited("inventory.yaml", "gpu_count: 8", "gpu_count: 1"))
    (trace := tmp_path / "t").write_text(SAMPLES["trace.csv"].text)
    scenario = load_scenario("cpu", nodes=nodes, trace=trace, budgets=budgets)
    notes = plan(scenario, ReplayOptions()).scenario.notes
    assert any("9.5 W, below its floor" in str(note) for note in notes) == noted
    assert any(note.kind == "budgetTooTight" for note in notes) == noted


def test_yaml_is_spared_the_guesses_of_version_1_1():
    found = parse_yaml("on: [010, 17:00, 2026-01-02T17:00:00Z, =, 10, 0.5, 0x10, yes, ~]", "f")
    assert found == {"on": ["010", "17:00", "2026-01-02T17:00:00Z", "=", 10, 0.5, 16, True, None]}


def test_a_mapping_that_overrides_a_merge_can_itself_be_merged():
    text = "a: &a {n: 1}\nb: {inner: &b {<<: *a, n: 2}}\nc: {<<: *b}\nlabels: *a"
    assert parse_yaml(text, "f") == {
        "a": {"n": 1},
        "b": {"inner": {"n": 2}},
        "c": {"n": 2},
        "labels": {"n": "1"},
    }


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("inventory.yaml", "replicas: 2", "replicas: 010", "replicas .*leading zeros"),
        ("inventory.yaml", "1536.5", "1536,5", "memory_gib .*commas"),
        ("inventory.yaml", "zone: a", "zone: \u201ca\u201d", "line 10: curly quotes"),
        ("inventory.yaml", "AMD EPYC", "\x1b[1mAMD", "line 4: a control character"),
        ("inventory.yaml", "AMD EPYC", '"AMD EPYC', "quote or bracket that opens on line 4"),
        ("inventory.yaml", "replicas: 2", "replicas: {{ n }}", "line 3: .*template"),
        ("catalogue.yaml", "3.7}", "3,7}", "line 5: the comma splits '3,7'"),
        ("guard.yaml", "dryRun: true", "dryRun: !!bool maybe", "line 3: '!!bool' reads as a YAML"),
        ("guard.yaml", "dryRun: true", 'kubeconfigPath: "C:\\Users"', "line 3: .*single quotes"),
        ("kubeconfig.yaml", "false", '"false"', "insecure-skip-tls-verify: .*without quotes"),
        ("scenario.yaml", "runtime: 15s", "runtime: 1:30", "'1:30' is not a duration"),
        ("budgets.yaml", "17:00,", "7:00,", "start .*like 07:00"),
        ("budgets.yaml", "9000", "9,000", "line 9: the comma splits '9,000'"),
        ("budgets.yaml", "01-02T", "01-01T", "notAfter must be later"),
        ("budgets.yaml", "01-02T17:00:00Z", "01-02", "write a date like"),
        ("nodes.csv", "P100", '"P100', "line 2: a quote is never closed"),
        ("trace.csv", ",8,", ",1e308,", "line 2, column cpu: .*above"),
        ("trace.csv", "name", "PK\x03\x04\0", "workbook"),
        ("trace.jsonl", "0.9", '"nan"', "line 1: workloadProfile.gpuUtilization"),
        ("trace.jsonl", "0.9", "0.9,", "line 1: .*trailing comma"),
        ("nodes.json", '"items"', '// ours\n"items"', "line 3 .*no comments"),
    ],
)
def test_a_slip_is_refused_with_its_cause(read, name, old, new, message):
    with pytest.raises(InputError, match=f"{re.escape(name)}.*{message}"):
        read(name, edited(name, old, new))


def test_a_misspelt_key_is_pointed_out_where_unknown_keys_pass(read, tmp_path, caplog):
    (path := tmp_path / "t").write_text(
        edited("trace.jsonl", '"cpuUnits"', '"own": 1, "cpu_units"')
    )
    assert list(map(str, read_trace(path).notes)) == [
        "The key 'cpu_units' is ignored, though it looks like 'cpuUnits': 1 line (at line 1)"
    ]
    read("catalogue.yaml", edited("catalogue.yaml", "minBoardPowerW", "minBoardPower"))
    assert "MY_GPU: The key 'minBoardPower' is ignored" in caplog.text


@pytest.mark.parametrize("name", ["a\0b", "a" * 5000])
def test_an_impossible_path_is_named(tmp_path, name):
    with pytest.raises(InputError, match="path"):
        read_trace(tmp_path / name)
