"""Every policy on every scenario: `python -m benchmarks.bench_savings [SCENARIO...]`.

It checks the adaptive policy's targets, and ends with the tables of docs/results.md. The Alibaba
trace is run if its two CSV files are in `--traces`, by default `../shared/data/traces`. All of it
takes about three CPU hours, so each replay's summary is kept in `--out`, and `--resume` uses those
that are there. The manual's chart, docs/images/replay.svg, is the `production.svg` written there.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.report import Scoreboard
from joulie.api.units import DAY
from joulie.control.registry import DEFAULT_POLICY
from joulie.sim.replay.charts import draw_charts
from joulie.sim.replay.comparison import compare
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.outputs import Staging
from joulie.sim.replay.policies import (
    ADAPTIVE,
    ADAPTIVE_DEFAULTS,
    ADAPTIVE_NO_EXTENDER,
    ADAPTIVE_NO_SIGNALS,
    ADAPTIVE_PRESET,
    BASELINE,
    RIVALS,
)
from joulie.sim.replay.runner import run_all
from joulie.sim.replay.summary import summary_json
from joulie.sim.replay.workers import usable_cpus
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.traits import Physics
from joulie.sim.world.workloads.scenario import load_scenario

TRACES = Path(__file__).parents[2] / "shared" / "data" / "traces"
RUNNING = ("production", "services", "inference")
VARIED = (*RUNNING, "mixed", "h100", "cpu")  # also run at other loads
SCENARIOS = (*VARIED, "alibaba", "oversubscribed", "mixed-5k")
LEADERS = ("prefer-sleep", ADAPTIVE_DEFAULTS, ADAPTIVE)
CHARTED = (
    BASELINE,
    DEFAULT_POLICY,
    "prefer-sleep",
    ADAPTIVE_PRESET,
    ADAPTIVE_NO_EXTENDER,
    ADAPTIVE,
)
VARIANTS = {
    "load 0.3": {"load": 0.3, "policies": LEADERS},
    "load 0.9": {"load": 0.9, "policies": LEADERS},
}
HARSH = {"harsh": {"physics": Physics.HARSH, "policies": [ADAPTIVE]}}
LONGER = {"21 days": {"days": 21, "seeds": 1, "policies": ["prefer-sleep", ADAPTIVE]}}
OWN_OPTIONS = {
    **{name: {"levers": True} for name in RUNNING},
    "alibaba": {"load": 0.5},
    "mixed-5k": {"days": 2, "seeds": 1, "policies": LEADERS},
}
STEADY_TARGET_PCT = {"production": 15, "services": 15, "inference": 20}
WHOLE_RUN_TARGET_PCT = {"mixed": 20, "h100": 15, "cpu": 15, "alibaba": 20}
STEERED_BY_TAINTS = ("production", "mixed")  # held to a share of the extender's saving
SIGNAL_TARGET = 1.5  # times the GPU energy that the bound alone saves the same work
MARKS = {"slowdown": "S", "run time": "R", "latency": "L", "wait": "W"}


def replay(name, variant, asked):
    """Run one replay, or read the one that was kept, and return its summary."""
    path = asked.out / f"{name} {variant}".strip().replace(" ", "-")
    summary = path.with_name(f"{path.name}.json")
    if not (asked.resume and summary.exists()):
        if name == "alibaba":
            nodes = asked.traces / "openb_node_list_all_node.csv"
            trace = asked.traces / "openb_pod_list_default.csv"
            scenario = load_scenario("mixed", nodes=nodes, trace=trace)
        else:
            scenario = load_scenario(name)
        options = OWN_OPTIONS.get(name, {})
        if variant in HARSH:
            options = options | HARSH[variant] | {"levers": False}
        elif variant:
            options = (VARIANTS | LONGER)[variant]
        options = {"policies": ["all"], "seeds": asked.seeds, **options}
        experiment = plan(scenario, ReplayOptions(**options))
        with tempfile.TemporaryDirectory() as scratch:
            runs = run_all(experiment, Staging(Path(scratch)), usable_cpus(), lambda _: None)
        summary.write_text(summary_json(compare(experiment, runs)), "utf-8")
        charted = tuple(policy for policy in experiment.policies if policy in CHARTED)
        few = replace(experiment, policies=charted, ablations=())
        charts = draw_charts(compare(few, [run for run in runs if run.policy in CHARTED]))
        path.with_name(f"{path.name}.svg").write_text(charts.tradeoff, "utf-8")
    return json.loads(summary.read_text("utf-8"))


def policy_of(summary, name):
    return next(policy for policy in summary["policies"] if policy["policy"] == name)


def runs_of(summary, policy):
    return [run for run in summary["runs"] if run["policy"] == policy]


def broken(policy):
    return [kind for kind in MARKS if any(kind in own for own in policy["limitsBroken"].values())]


def eviction_rate(runs):
    """The evictions for each replica in three days, on the worst seed."""
    return max(3 * DAY * run["evictions"] / run["services"]["podSeconds"] for run in runs)


def check_limits(board, name, summary):
    """A limit counts as broken if any seed breaks it."""
    adaptive = policy_of(summary, ADAPTIVE)
    board.at_most(f"{name}: jobs left unfinished", adaptive["jobsUnfinished"], 0)
    board.at_most(f"{name}: kinds of limit broken", len(broken(adaptive)), 0)


def check(board, name, summary):
    adaptive = policy_of(summary, ADAPTIVE)
    check_limits(board, name, summary)
    if adaptive["jobsUnfinished"]:
        return
    rivals = (each for each in summary["policies"] if each["policy"] in RIVALS)
    savings = (each["steadySaving"] for each in rivals if not broken(each))
    best = max((saving["mean"] for saving in savings if saving), default=0.0)
    steady = 100 * adaptive["steadySaving"]["mean"]
    board.at_least(
        f"{name}: steady saving, against rivals inside the limits", steady, 100 * best, "%"
    )
    if target := STEADY_TARGET_PCT.get(name):
        lead = steady - 100 * policy_of(summary, "prefer-sleep")["steadySaving"]["mean"]
        board.at_least(f"{name}: steady saving", steady, target, "%")
        board.at_least(f"{name}:   points ahead of prefer-sleep", lead, 3)
        evictions = eviction_rate(runs_of(summary, ADAPTIVE))
        board.at_most(f"{name}: evictions of a pod in three days", evictions, 1)
    if gain := summary["signals"].get("all"):
        saved, bounded = (100 * gain[k]["mean"] for k in ("gpuSaving", "gpuSavingWithoutSignals"))
        what = f"GPU energy saved with signals, against {SIGNAL_TARGET} times the bound's"
        board.at_least(f"{name}: {what}", saved, SIGNAL_TARGET * bounded, "%")
    if name in STEERED_BY_TAINTS:
        tainting = policy_of(summary, ADAPTIVE_NO_EXTENDER)
        share = 100 * tainting["steadySaving"]["mean"] / steady
        board.at_least(f"{name}: without the extender, share of that saving", share, 0.75)
        board.at_most(f"{name}:   kinds of limit broken", len(broken(tainting)), 0)
    if target := WHOLE_RUN_TARGET_PCT.get(name):
        whole = 100 * adaptive["facilitySaving"]["mean"]
        board.at_least(f"{name}: saving over the whole run", whole, target, "%")


def estimate_text(saving):
    if saving is None:
        return "unfinished"
    mean, interval = saving["mean"], saving["interval95"]
    margin = f" ± {100 * (interval[1] - mean):.1f}" if interval else ""
    return f"{round(100 * mean, 1) + 0.0:.1f}{margin}"


def growth_text(ratio):
    return f"{round(100 * (ratio - 1), 1) + 0.0:+.1f}"


def saving_text(policy):
    saving = policy["steadySaving"]
    marks = "".join(MARKS[kind] for kind in broken(policy) if saving)
    return f"{estimate_text(saving)} {marks}".strip()


def baseline_rows(summary):
    runs = runs_of(summary, BASELINE)
    warnings = {"notSteady": "not steady", "baselineQueues": "queues"}
    warned = [warnings[note["kind"]] for note in summary["notes"] if note["kind"] in warnings]
    load = f"{fmean(run['window']['meanLoad'] for run in runs):.2f}"
    yield "Load under `none`", f"{load} ({', '.join(warned)})" if warned else load


def policy_rows(summary):
    yield from baseline_rows(summary)
    levers = {lever["without"] for lever in summary["levers"] if lever["lever"] != "sleep"}
    for policy in reversed(summary["policies"][1:]):
        if policy["policy"] not in levers:
            yield f"`{policy['policy']}`", saving_text(policy)


def detail_rows(policy_name, summary):
    policy, runs = policy_of(summary, policy_name), runs_of(summary, policy_name)
    pairs = list(zip(runs, runs_of(summary, BASELINE), strict=True))
    yield "Work done in the window, %", growth_text(policy["steadyWorkRatio"])
    if runs[0]["services"]["count"]:
        joules = np.array([[run["window"]["facilityEnergyByQuarterJ"] for run in p] for p in pairs])
        first, *_, last = 100 * (1 - joules[:, 0] / joules[:, 1]).mean(axis=0)
        yield "Saving in the window's first / last quarter, %", f"{first:.1f} / {last:.1f}"
        yield "Evictions of a replica in three days", f"{eviction_rate(runs):.2f}"
        below = (sum(p[side]["services"]["belowBudgetSeconds"] for p in pairs) for side in (0, 1))
        yield "Below a disruption budget / under `none`, s", " / ".join(f"{s:.0f}" for s in below)
    yield "Saving over the whole run, %", estimate_text(policy["facilitySaving"])
    if bound := summary["bound"]:
        yield "Offline bound on that, %", f"{100 * bound['facilitySaving']['mean']:.1f}"
    for kind, growth, key in (
        ("jobs", "run time", "runTimeRatioByHardware"),
        ("services", "latency", "latencyRatioByHardware"),
    ):
        for name, ratios in policy[key].items():
            own = [[run["classes"][name][kind]["all"] for run in pair] for pair in pairs]
            p95, worst = (max(run[k] for run, _ in own) for k in ("slowdownP95", "slowdownMax"))
            wait_s = max(run["waitP95Seconds"] - base["waitP95Seconds"] for run, base in own)
            title = f"{name.capitalize()} {kind}"
            yield f"{title}: p95 / worst slowdown, %", f"{100 * p95:.1f} / {100 * worst:.1f}"
            for hardware, ratio in ratios.items():
                yield f"{title}: {hardware.upper()} {growth}, %", growth_text(ratio)
            yield f"{title}: added p95 wait, s", f"{round(wait_s):+}"


def settled_rows(summary):
    baseline, *others = summary["runs"]
    for run in reversed(others):
        own_j, usual_j = (
            each["window"]["facilityEnergyByQuarterJ"][-1] for each in (run, baseline)
        )
        yield f"`{run['policy']}`", f"{100 * (1 - own_j / usual_j):.1f}"


def lever_rows(summary):
    for lever in summary["levers"]:
        yield lever["lever"].capitalize().replace("gpu", "GPU"), estimate_text(lever["steadyPart"])


def signal_rows(summary):
    for kind, gain in summary["signals"].items():
        title = kind.capitalize()
        yield f"{title}: saved with signals, %", estimate_text(gain["gpuSaving"])
        yield f"{title}: by the bound alone, %", estimate_text(gain["gpuSavingWithoutSignals"])
        yield f"{title}: ratio", f"{gain['ratio']:.2f}" if gain["ratio"] else ""
    for name in (ADAPTIVE, ADAPTIVE_NO_SIGNALS) if summary["signals"] else ():
        if ratio := policy_of(summary, name)["autoscaledGpuReplicaRatio"]:
            yield f"Replicas of autoscaled GPU services under `{name}`, %", growth_text(ratio)


def print_table(title, rows_of, summaries):
    columns = {name: rows for name, each in summaries.items() if (rows := dict(rows_of(each)))}
    if not columns:
        return
    print(
        f"\n{title}\n\n| | {' | '.join(f'`{n}`' for n in columns)} |\n|---|{'---|' * len(columns)}"
    )
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        print(f"| {label} | {' | '.join(column.get(label, '') for column in columns.values())} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--traces", type=Path, default=TRACES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("out/savings"))
    parser.add_argument("--resume", action="store_true")
    asked = parser.parse_args()
    possible = [name for name in SCENARIOS if asked.traces.is_dir() or name != "alibaba"]
    if not set(asked.scenarios) <= set(possible):
        parser.error(f"choose among {', '.join(possible)}; alibaba needs --traces")
    asked.out.mkdir(parents=True, exist_ok=True)

    board, names = (
        Scoreboard(f"Simulated savings, seeds 1 to {asked.seeds}"),
        asked.scenarios or possible,
    )
    summaries = {name: replay(name, "", asked) for name in names}
    for name, summary in summaries.items():
        check(board, name, summary)
    running = {name: each for name, each in summaries.items() if name in RUNNING}
    batch = {name: each for name, each in summaries.items() if name not in RUNNING}
    for some in (running, batch):
        print_table("Steady saving, %", policy_rows, some)
        print_table(f"{ADAPTIVE} in detail", partial(detail_rows, ADAPTIVE), some)
    print_table(f"{DEFAULT_POLICY} in detail", partial(detail_rows, DEFAULT_POLICY), running)
    print_table("The levers", lever_rows, summaries)
    print_table("GPU energy of the work that exports a signal", signal_rows, summaries)
    harsh = {name: replay(name, "harsh", asked) for name in names}
    for name, summary in harsh.items():
        check_limits(board, f"{name}, harsh physics", summary)
    print_table("Steady saving, %: harsh", policy_rows, harsh)
    for variant in VARIANTS:
        varied = {name: replay(name, variant, asked) for name in names if name in VARIED}
        print_table(f"Steady saving, %: {variant}", policy_rows, varied)
    longer = {name: replay(name, "21 days", asked) for name in names if name in RUNNING}
    print_table("Saving in the last five of 21 days, %", settled_rows, longer)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
