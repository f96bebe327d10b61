"""The adaptive policy against its targets: `python -m benchmarks.bench_savings [SCENARIO...]`.

It ends with the tables of docs/adaptive.md and docs/replay.md. The Alibaba trace is run if
`--traces` names the directory of its two CSV files. The levers are measured on `mixed`.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.report import Scoreboard
from joulie.sim.replay import wording
from joulie.sim.replay.charts import draw_charts
from joulie.sim.replay.comparison import compare
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.outputs import Staging
from joulie.sim.replay.policies import ADAPTIVE, ADAPTIVE_AWAKE, RIVALS
from joulie.sim.replay.runner import run_all
from joulie.sim.replay.workers import usable_cpus
from joulie.sim.world.workloads.scenario import load_scenario

TARGET_PCT = {"mixed": 20, "h100": 15, "cpu": 15, "alibaba": 20}
AWAKE_TARGET_PCT = 5
LOAD = 0.5


def experiment_for(name, traces, seeds):
    options = {"policies": ["all"], "levers": name == "mixed", "seeds": seeds}
    if name != "alibaba":
        return plan(load_scenario(name), ReplayOptions(**options))
    nodes, trace = traces / "openb_node_list_all_node.csv", traces / "openb_pod_list_default.csv"
    return plan(
        load_scenario("mixed", nodes=nodes, trace=trace), ReplayOptions(load=LOAD, **options)
    )


def check(board, name, comparison):
    outcomes = {outcome.policy: outcome for outcome in comparison.outcomes}
    board.at_most(f"{name}: jobs unfinished", sum(o.unfinished for o in outcomes.values()), 0)
    saved = {p: 100 * o.facility_saving.mean for p, o in outcomes.items() if o.facility_saving}
    # `--load` stops within 2 % of what is asked.
    board.at_least(f"{name}: mean load", comparison.baseline.mean_load, 0.98 * LOAD)
    board.at_least(f"{name}: saved by {ADAPTIVE}", saved[ADAPTIVE], TARGET_PCT[name], "%")
    if any(machine.gpu_count for machine in comparison.experiment.scenario.machines):
        what = f"{name}: saved by {ADAPTIVE_AWAKE}"
        board.at_least(what, saved[ADAPTIVE_AWAKE], AWAKE_TARGET_PCT, "%")
    for policy in (ADAPTIVE, ADAPTIVE_AWAKE):
        for kind, own in outcomes[policy].classes.items():
            what, (most, worst, wait_s) = f"{name}: {policy}, {kind}", own.limits
            board.at_most(f"{what}, p95 slowdown", 100 * own.slowdown_p95, 100 * most, "%")
            board.at_most(f"{what}, worst", 100 * own.slowdown_max, 100 * worst, "%")
            board.at_most(f"{what}, run time", 100 * (own.run_time_ratio - 1), 100 * most, "%")
            board.at_most(f"{what}, added p95 wait", own.extra_wait_p95_s, wait_s, "s")
    best = max((saved[rival] for rival in RIVALS if not outcomes[rival].broken), default=0.0)
    board.at_most(f"{name}: saved by a rival inside the limits", best, saved[ADAPTIVE], "%")
    most = 100 * comparison.bound.saving.mean
    board.at_least(f"{name}: offline bound", most, max(saved.values()), "%")
    for lever in comparison.levers:
        board.note(f"{name}: part of {lever.name}", 100 * lever.part.mean, "%")


def adaptive_rows(comparison):
    outcome = next(outcome for outcome in comparison.outcomes if outcome.policy == ADAPTIVE)
    yield "Mean load under `none`", f"{comparison.baseline.mean_load:.2f}"
    yield "Facility energy saved", wording.saving_text(outcome.facility_saving)
    for kind, own in outcome.classes.items():
        kind = kind.capitalize()
        yield f"{kind}: p95 slowdown", wording.percent(own.slowdown_p95)
        yield f"{kind}: worst slowdown", wording.percent(own.slowdown_max)
        yield f"{kind}: total run time", wording.percent(own.run_time_ratio - 1, "+")
        yield f"{kind}: p95 wait over `none`", f"{round(own.extra_wait_p95_s):+} s"
    yield "Offline bound", wording.percent(comparison.bound.saving.mean)
    yield "Share of it reached", f"{100 * comparison.bound.reached:.0f} %"


def lever_rows(comparison):
    for lever in comparison.levers:
        yield lever.name.capitalize(), with_limits(lever.part, lever.without)


def policy_rows(comparison):
    for outcome in comparison.outcomes[1:]:
        if outcome.policy != ADAPTIVE:
            yield f"`{outcome.policy}`", with_limits(outcome.facility_saving, outcome)


def with_limits(saving, outcome):
    broken = f" ({', '.join(outcome.broken)})" if outcome.broken else ""
    return wording.saving_text(saving) + broken


def print_table(rows_of, comparisons):
    columns = {name: rows for name, c in comparisons.items() if (rows := dict(rows_of(c)))}
    if not columns:
        return
    print(f"\n| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(column[label] for column in columns.values())} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(TARGET_PCT))
    parser.add_argument("--traces", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="save the first scenario's chart as this SVG")
    asked = parser.parse_args()
    possible = [name for name in TARGET_PCT if asked.traces or name != "alibaba"]
    if not set(asked.scenarios) <= set(possible):
        parser.error(f"choose among {', '.join(possible)}; alibaba needs --traces")

    board, comparisons = Scoreboard(f"Simulated savings, seeds 1 to {asked.seeds}"), {}
    for name in asked.scenarios or possible:
        experiment = experiment_for(name, asked.traces, asked.seeds)
        with tempfile.TemporaryDirectory() as scratch:
            runs = run_all(experiment, Staging(Path(scratch)), usable_cpus(), lambda _: None)
        comparisons[name] = compare(experiment, runs)
        check(board, name, comparisons[name])
    for rows_of in (adaptive_rows, lever_rows, policy_rows):
        print_table(rows_of, comparisons)
    if asked.chart:
        asked.chart.write_text(draw_charts(next(iter(comparisons.values()))).tradeoff, "utf-8")
    board.finish()


if __name__ == "__main__":
    main()
