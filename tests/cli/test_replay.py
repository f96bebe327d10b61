import csv
import json
import os
import re
import signal
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import psutil
import pytest

from tests.support.files import write
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

HOSTILE = "=<img src=x>[bold]\x1b[2J"
FLEET = """
nodes:
  - {node_name_prefix: "@<b>n", replicas: 4, cpu: "<i>Z80", cpu_cores: 64, memory_gib: 256}
"""
PRICES = (120, -30, 45, 300, 80)
COMMAND = (sys.executable, "-m", "joulie", "replay")


def replay(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    env = os.environ | {"COLUMNS": "200"} | environment
    return subprocess.run(command, capture_output=True, text=True, env=env, check=False)


def summary(out):
    return json.loads((out / "summary.json").read_text())


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    lines = ["name,submit_s,duration_s,cpu,memory_gib,gpus,class", f"{HOSTILE}é,0,60,999,1,0,"]
    lines += [
        f"{HOSTILE}{i},{i * 300},{600 + i % 7 * 200},8,8,0,{'' if i % 4 else 'performance'}"
        for i in range(100)
    ]
    return "--nodes", write(directory, FLEET, "n"), "--trace", write(directory, "\n".join(lines))


@pytest.fixture(scope="module")
def finished(inputs, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "new" / "out"
    hours = (f"2026-03-02T{hour:02}:00:00Z,{price}\n" for hour, price in enumerate(PRICES))
    prices = write(inputs[1].parent, "time_utc,chf_per_mwh\n" + "".join(hours), f"{HOSTILE}.csv")
    grid = ("--prices", prices, "--carbon", 400, "--carbon-kind", "Life-Cycle")
    result = replay(*inputs, *grid, "--load", 0.4, "--seeds", 2, "--levers", "--out", out)
    assert (result.returncode, result.stderr) == (0, "")
    return out, result.stdout


def test_every_policy_does_the_same_work_at_the_load_asked_for(finished):
    out, printed = finished
    runs = summary(out)["runs"]
    baselines = {run["seed"]: run for run in runs if run["policy"] == "none"}
    assert len(runs) == 2 * len(summary(out)["policies"]) >= 8
    for run in runs:
        baseline = baselines[run["seed"]]
        assert run["jobsCompleted"] == run["jobsSubmitted"] == baseline["jobsSubmitted"] > 200
        assert run["horizonSeconds"] >= baseline["horizonSeconds"]
        assert baseline["window"]["meanLoad"] == pytest.approx(0.4, rel=0.02)
    assert "copies of the trace were overlaid" in printed


def test_the_files_agree_with_the_summary(finished):
    out, _ = finished
    names = [
        "jobs.csv",
        "replicas.csv",
        "report.html",
        "summary.json",
        "timeseries.csv",
        "values.yaml",
    ]
    assert sorted(path.name for path in out.iterdir()) == names
    jobs, series = rows(out / "jobs.csv"), rows(out / "timeseries.csv")
    header = "policy,seed,job,class,node,submit_s,start_s,end_s,ideal_s,released_s,paused_s"
    assert ",".join(jobs[0]) == header
    assert ",".join(series[0]) == "policy,seed,time_s,it_power_w,facility_power_w"
    assert summary(out)["formatVersion"] == 1

    def column(table, name, run, **where):
        where |= {"policy": run["policy"], "seed": str(run["seed"])}
        return np.array([float(row[name]) for row in table if where.items() <= row.items()])

    for run in summary(out)["runs"]:
        lengths_s = np.diff(column(series, "time_s", run), prepend=0)
        for power, energy in (("it_power_w", "itEnergyJ"), ("facility_power_w", "facilityEnergyJ")):
            assert column(series, power, run) @ lengths_s == pytest.approx(run[energy])
        hours = (column(series, "time_s", run) - lengths_s / 2) // 3600
        kwh = column(series, "facility_power_w", run) * lengths_s / 3.6e6
        prices = np.take(PRICES, hours.astype(int), mode="wrap") / 1000
        assert (run["cost"], run["carbonKg"]) == pytest.approx((kwh @ prices, kwh.sum() * 0.4))
        for name, stated in run["classes"].items():
            submit, start, end, ideal = (
                column(jobs, f"{time}_s", run, **{"class": name})
                for time in ("submit", "start", "end", "ideal")
            )
            measured = {
                "runSeconds": (end - start).sum(),
                "slowdownP95": np.percentile((end - start) / ideal - 1, 95),
                "slowdownMax": ((end - start) / ideal - 1).max(),
                "waitP95Seconds": np.percentile(start - submit, 95),
            }
            assert measured == pytest.approx({k: stated[k] for k in measured}, rel=1e-5, abs=1e-3)


def test_the_bound_the_levers_and_the_limits_are_shown_everywhere(finished):
    out, printed = finished
    stated = summary(out)
    saved = {p["policy"]: p["facilitySaving"]["mean"] for p in stated["policies"][1:]}
    bound = stated["bound"]["facilitySaving"]["mean"]
    assert max(saved.values()) < bound < 1
    assert stated["bound"]["shareReached"] == pytest.approx(saved["adaptive"] / bound)
    levers = ["pool", "caps", "placement", "sleep", "consolidation", "per-gpu", "signals"]
    assert [lever["lever"] for lever in stated["levers"]] == levers
    for lever in stated["levers"]:
        assert lever["part"]["mean"] == pytest.approx(saved["adaptive"] - saved[lever["without"]])
    for text in (printed, (out / "report.html").read_text("utf-8")):
        assert f"adaptive reaches {100 * saved['adaptive'] / bound:.0f} %" in text
        assert "Saved without it" in text


def test_the_report_opens_with_the_year_and_the_values_to_install(finished):
    out, printed = finished
    stated, report = summary(out), (out / "report.html").read_text("utf-8")
    year = next(p["yearly"] for p in stated["policies"] if p["policy"] == stated["policyToInstall"])
    saved = f"{float(format(year['saved']['cost']['mean'], '.3g')):,g}"
    assert re.search(rf"Saved a year against none.* {saved}[.0]* CHF \(", printed)
    assert "(life-cycle factors)" in printed
    parts = ["Used a year", "Saved a year", f'"figure">{saved}', "is repeated", "life-cycle", "PUE"]
    parts += ["type: adaptive", f"--values {out / 'values.yaml'}", "The policies compared"]
    assert re.search(".*".join(map(re.escape, parts)), report, re.DOTALL)


def test_bad_prices_are_refused_before_anything_is_run_or_written(tmp_path):
    prices = write(tmp_path, "time_utc,usd_per_mwh\n2026-03-02T00:00:00Z,free\n")
    result = replay("--prices", prices, "--out", tmp_path / "out")
    assert (result.returncode, result.stdout) == (2, "")
    assert "line 2, column usd_per_mwh" in result.stderr
    assert not (tmp_path / "out").exists()


def test_what_was_left_out_or_assumed_is_said_everywhere(finished):
    out, printed = finished
    noted = {note["kind"]: note["count"] for note in summary(out)["notes"]}
    assert (noted["jobsUnfit"], noted["cpuStandIn"]) == (1, 4)
    for text in (printed, (out / "report.html").read_text("utf-8")):
        assert "Left out for fitting no node" in text
        assert re.search(r"going by its cores, INTEL_XEON_\w+ stands in: 4 nodes", text)
        assert "simulated" in text.lower()


def test_names_stay_text_and_the_report_stands_alone(finished):
    out, printed = finished
    assert "\x1b" not in printed
    assert "[bold]" in printed
    job = rows(out / "jobs.csv")[0]
    assert (job["job"][:13], job["node"][:2]) == ("'=<img src=x>", "'@")
    assert b"\x1b" not in (out / "jobs.csv").read_bytes()

    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed((out / "report.html").read_text("utf-8"))
    tags = [tag for tag, _ in elements]
    links = [v for _, found in elements for k, v in found.items() if k.endswith(("href", "src"))]
    assert tags.count("svg") == 5
    assert not {"img", "script", "link"} & set(tags)
    assert all(link.startswith("#") for link in links)


def test_a_seed_gives_the_same_bytes_whatever_runs_beside_it(inputs, finished, tmp_path):
    alone = ("--first-seed", 2, "--seeds", 1, "--policies", "Queue-Aware-V1", "--workers", 1)
    ascii_only = {"PYTHONIOENCODING": "ascii", "PYTHONHASHSEED": "9"}
    result = replay(*inputs, "--load", 0.4, *alone, "--out", tmp_path, **ascii_only)
    assert result.returncode == 0, result.stderr
    wanted = (b"policy,", b"none,2,", b"queue_aware_v1,2,")
    lines = (finished[0] / "jobs.csv").read_bytes().splitlines(keepends=True)
    assert (tmp_path / "jobs.csv").read_bytes() == b"".join(
        x for x in lines if x.startswith(wanted)
    )


def test_a_generated_scenario_reaches_a_load(tmp_path):
    result = replay("--load", 0.3, "--days", 2, "--seeds", 1, "--policies=none", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    (run,) = summary(tmp_path)["runs"]
    assert run["window"]["meanLoad"] == pytest.approx(0.3, rel=0.02)


def test_harsh_physics_is_named_everywhere_and_changes_only_what_is_limited(tmp_path):
    energy = {}
    for physics, flags in (("fitted", ()), ("harsh", ("--physics", "Harsh"))):
        out, short = tmp_path / physics, ("--days", 0.05, "--seeds", 1, "--policies", "clock80")
        assert f"{physics} physics" in replay("h100", *short, *flags, "--out", out).stdout
        assert f"{physics} physics" in (out / "report.html").read_text()
        assert summary(out)["scenario"]["physics"] == physics
        energy[physics] = {run["policy"]: run["itEnergyJ"] for run in summary(out)["runs"]}
    assert energy["harsh"]["none"] == energy["fitted"]["none"]
    assert energy["harsh"]["clock80"] > energy["fitted"]["clock80"]


def test_a_gang_too_big_for_the_fleet_is_reported_not_timed(tmp_path):
    scenario = """
    {schemaVersion: 1, name: stuck, seeds: 1, duration: 1h,
     cluster: {nodes: [{node_name: a, profile: intel-xeon-2s-rapl}]},
     workload: {jobs: [{name: g, pods: 2, gang: true, requests: {cpu: 90}, runtime: 1m}]}}
    """
    result = replay(write(tmp_path, scenario), "--policies=static_partition", "--out", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "none left work unfinished" in result.stdout
    assert {row["end_s"] for row in rows(tmp_path / "jobs.csv")} == {""}


def test_an_unusable_directory_is_refused_and_no_input_is_replaced(inputs, tmp_path):
    trace = tmp_path / "jobs.csv"
    trace.write_bytes(inputs[3].read_bytes())
    for out, message in ((trace, "it is a file"), (tmp_path, "would replace the input jobs.csv")):
        result = replay("--trace", trace, "--out", out)
        assert (result.returncode, result.stdout) == (2, "")
        assert message in result.stderr
    assert trace.read_bytes() == inputs[3].read_bytes()


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_leaves_no_process_and_keeps_earlier_results(tmp_path, stop, code):
    earlier = write(tmp_path, "earlier", "summary.json")
    with subprocess.Popen(
        [*COMMAND, "--seeds", "100", "--workers", "2", "--out", tmp_path],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell's background job ignores Ctrl-C, and so would all that the tests start from one.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            owner = psutil.Process(process.pid)
            eventually(lambda: len(owner.children()) >= 3)  # with the resource tracker
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
            # The workers share this pipe, so it closes only when all of them have gone.
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == code
    assert earlier.read_text() == "earlier"
    if stop == signal.SIGINT:
        assert errors.strip() == b""
        assert list(tmp_path.iterdir()) == [earlier]


def test_the_closing_headline_is_that_of_the_policy_to_install(inputs, tmp_path):
    result = replay(*inputs, "--policies", "adaptive,wao", "--seeds", 1, "--out", tmp_path)
    assert re.findall(r"saving of (\S+):", result.stdout) == ["adaptive"]
