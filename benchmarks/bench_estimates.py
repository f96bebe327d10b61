"""The energy accounts against the truth: `python -m benchmarks.bench_estimates [SCENARIO...]`.

Replay knows what `none` would have drawn, and what each pod drew. So this holds the controller's
estimate of its saving against the true steady saving, and each namespace against its true energy.
It ends with a table, of which docs/results.md has the rows of the case `fitted`.

No node has a meter at the wall. A namespace's true energy is the same rule of attribution, applied
to the simulated physics. The estimator was developed on another seed than the default two. A run
takes about half an hour on two cores.
"""

import argparse
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean
from typing import NamedTuple

from benchmarks.report import Scoreboard
from joulie.sim.replay.engine import simulate
from joulie.sim.replay.experiment import ReplayOptions, plan
from joulie.sim.replay.policies import ADAPTIVE, BASELINE
from joulie.sim.replay.workers import usable_cpus
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.world.traits import Physics
from joulie.sim.world.workloads.scenario import builtin_names, load_scenario

MOST_POINTS, MOST_NAMESPACE_PCT = 3, 5
NAMESPACES = 8
LARGE_FLEET_DAYS = {"mixed-5k": 1}
# What the chart makes of `adaptive`'s values under `observeOnly`, with no extender that steers.
OBSERVE_ONLY = {
    "SIMULATE_ONLY": "true",
    "ADAPTIVE_SLEEP": "false",
    "ADAPTIVE_CONSOLIDATE": "false",
    "ADAPTIVE_PLACEMENT": "false",
    "ENERGY_WHAT_IF": "true",
    "ENERGY_LEVERS": "limits,sleep,placement,consolidation",
}
CASES = {
    "fitted": (ADAPTIVE, Physics.FITTED, {}),
    "harsh": (ADAPTIVE, Physics.HARSH, {}),
    "observed": (ADAPTIVE, Physics.FITTED, OBSERVE_ONLY),
    "wall-meter": (ADAPTIVE, Physics.FITTED, {"NODE_POWER_SCOPE": "host"}),
    "defaults": ("adaptive-defaults", Physics.FITTED, {}),
    "static": ("static_partition", Physics.FITTED, {}),
}


class Outcome(NamedTuple):
    """One run's figures, all in percent."""

    true: float
    estimate: float
    low: float
    high: float
    parts: tuple[float, ...]
    total_error: float
    namespace_error: float  # the worst


def in_a_namespace(pod):
    """Builtin scenarios have one namespace, so workloads are dealt out to several by name."""
    number = zlib.crc32((pod.gang or pod.owner or pod.name).encode()) % NAMESPACES
    return replace(pod, pod=replace(pod.pod, namespace=f"team-{number}"))


def compare(asked, name, seed):
    """Run `none` and each case on one seed."""
    options = ReplayOptions([ADAPTIVE], days=asked.days or LARGE_FLEET_DAYS.get(name))
    experiment = plan(load_scenario(name), options)
    scenario, usual_settings = experiment.scenario, experiment.settings
    jobs = [in_a_namespace(job) for job in experiment.jobs(seed, None)]
    services = [
        each if each.kind == "DaemonSet" else replace(each, pod=in_a_namespace(each.pod))
        for each in experiment.services(seed, None)
    ]
    world = {"services": services, "climate": scenario.climate, "budgets": scenario.budgets}
    run = partial(simulate, scenario.machines, jobs, seed=seed, **world)
    usual = run(BASELINE, settings=usual_settings).window  # without limits, physics are alike
    outcomes = {}
    for case in asked.cases:
        # No budget can be kept without caps, and the large fleet takes too long.
        if case == "observed" and (scenario.budgets or name in LARGE_FLEET_DAYS):
            continue
        policy, physics, variables = CASES[case]
        settings = replace(usual_settings, physics=physics, keeps_accounts=True)
        result = run(policy, settings=replace(settings, variables=settings.variables | variables))
        accounts, saved = result.accounts, result.accounts.saved
        true = 100 * result.window.saving_against(usual, scenario.machines)
        charged = {row.name: row.kwh for row in accounts.namespaces}
        errors = [charged[n] / kwh - 1 for n, kwh in accounts.true_namespaces_kwh.items()]
        parts = saved.sleep_kwh, saved.limits_kwh, saved.placement_kwh
        outcomes[case] = Outcome(
            outcomes["fitted"].true if case == "observed" else true,
            *(100 * kwh / saved.baseline_kwh for kwh in (saved.kwh, saved.low_kwh, saved.high_kwh)),
            tuple(round(100 * kwh / saved.baseline_kwh, 1) for kwh in parts),
            100 * (accounts.total.kwh / accounts.true_total_kwh - 1),
            100 * max(errors, key=abs),
        )
        print(name, seed, case, *(_short(figure) for figure in outcomes[case]), flush=True)
    return outcomes


def _short(figure):
    return figure if isinstance(figure, tuple) else f"{figure:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=builtin_names())
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--days", type=float)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:3])
    parser.add_argument("--workers", type=int, default=usable_cpus())
    asked = parser.parse_args()
    if "observed" in asked.cases and asked.cases[0] != "fitted":
        parser.error("`observed` is held against `fitted`, so give that first")
    runs = [
        (name, seed)
        for name, seed in product(asked.scenarios, asked.seeds)
        if name not in LARGE_FLEET_DAYS or seed == asked.seeds[0]
    ]
    with ProcessPoolExecutor(asked.workers) as pool:
        outcomes = list(pool.map(partial(compare, asked), *zip(*runs, strict=True)))

    board, table = Scoreboard("The accounts against the truth, on the worst seed"), []
    for name, case in product(asked.scenarios, asked.cases):
        of_name = (each for run, each in zip(runs, outcomes, strict=True) if run[0] == name)
        if not (own := [each[case] for each in of_name if case in each]):
            continue
        error = max((each.estimate - each.true for each in own), key=abs)
        worst = max(abs(each.namespace_error) for each in own)
        if case == "observed":
            board.note(f"{name}, {case}: estimate less true saving", error, "points")
        else:
            board.at_most(f"{name}, {case}: estimate's error", abs(error), MOST_POINTS, "points")
            board.at_most(f"{name}, {case}: a namespace's error", worst, MOST_NAMESPACE_PCT, "%")
        true, estimate, low, high = (fmean(each[i] for each in own) for i in range(4))
        covered = sum(each.low <= each.true <= each.high for each in own)
        table.append(
            f"| `{name}` | {case} | {true:.1f} | {estimate:.1f} ({low:.1f} to {high:.1f}) "
            f"| {error:+.1f} | {covered} of {len(own)} "
            f"| {fmean(each.total_error for each in own):+.1f} | {worst:.1f} |"
        )
    print("\n| | | True | Estimate | Worst error | In range | Total, % | Worst namespace, % |")
    print("|---" * 8 + "|", *table, sep="\n")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
