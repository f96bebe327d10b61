"""The comparison in words and rows, shared by the terminal and the report so that they agree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from joulie.api.energy import JOULES_PER_KWH
from joulie.api.text import counted
from joulie.api.times import span
from joulie.api.units import HOUR
from joulie.sim.replay.comparison import ClassSummary, Comparison, PolicyResult, class_limits
from joulie.sim.replay.experiment import Experiment
from joulie.sim.replay.intervals import Estimate
from joulie.sim.replay.measures import CLASSES
from joulie.sim.replay.policies import ADAPTIVE, ADAPTIVE_NO_SIGNALS, BASELINE
from joulie.sim.replay.settings import Installation

_CHARTED = 3
_CLASS_COLUMNS = ("Slowdown p95", "Worst", "Wait p95", "Mean wait")


@dataclass(frozen=True)
class Sheet:
    """A table. Its first `labels` columns hold names, and the rest figures."""

    title: str
    columns: tuple[str, ...]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    labels: int = 1


def percent(fraction: float, sign: str = "") -> str:
    """A fraction as a percentage with one decimal. `sign` is `+` to show that of a gain."""
    return f"{round(100 * fraction, 1) + 0.0:{sign}.1f} %"


def saving_text(saving: Estimate) -> str:
    """A saving in percent, with its interval if it has one."""
    margin = "" if saving.margin is None else f" ± {100 * saving.margin:.2f}"
    return f"{round(100 * saving.mean, 2) + 0.0:.2f}{margin} %"


def verdict(saving: Estimate) -> str:
    """The words to add to a saving that is negative, or that chance could explain."""
    if saving.margin is not None and abs(saving.mean) <= saving.margin:
        return ", within chance of zero"
    return ": a cost" if saving.mean < 0 else ""


def fleet_size(experiment: Experiment) -> str:
    """The numbers of nodes and of GPUs, in words."""
    machines = experiment.scenario.machines
    gpus = sum(machine.gpu_count for machine in machines)
    return counted(len(machines), "node") + (f" with {counted(gpus, 'GPU')}" if gpus else "")


def workload_size(comparison: Comparison) -> str:
    """The mean amount of work, length and load of the baseline's runs, in words."""
    runs = comparison.baseline.runs
    jobs = round(
        fmean(
            sum(own.completed for own in run.classes.values()) + run.submitted - run.completed
            for run in runs
        )
    )
    services = round(fmean(run.availability.services for run in runs))
    work = [counted(n, unit) for n, unit in ((services, "service"), (jobs, "job")) if n]
    horizon, load = span(fmean(run.horizon_s for run in runs)), comparison.baseline.steady_load
    kind = "steady" if comparison.has_window else "mean"
    amount = " and ".join(work) or "an idle fleet"
    return f"{amount} over {horizon} a seed, at a {kind} load of {load:.2f}"


def headline(comparison: Comparison) -> str:
    """What the saving that heads every output is called."""
    return "Steady saving" if comparison.has_window else "Whole-run saving"


def settings_text(installation: Installation) -> str:
    """What an installation sets beyond the chart's defaults, to follow the words "ran with"."""
    stated = installation.stated
    weight = stated.pop("EXTENDER_WEIGHT", None)
    variables = ", ".join(f"{name}={value}" for name, value in stated.items())
    extender = f"the scheduler extender at weight {weight}" if weight else "no scheduler extender"
    if installation.controller.steers and not weight:
        extender += ", so that taints alone steered the pods"
    return f"{variables} and {extender}"


def energy_sheet(comparison: Comparison) -> Sheet:
    """The table of each policy's energy, savings and peak power over the whole run."""
    kwh = comparison.baseline.facility_energy_j / JOULES_PER_KWH
    unit, per_unit = ("MWh", 1000 * JOULES_PER_KWH) if kwh >= 10_000 else ("kWh", JOULES_PER_KWH)
    rows = [
        (
            outcome.policy,
            f"{outcome.facility_energy_j / per_unit:,.2f}",
            _saved(outcome, outcome.facility_saving),
            _saved(outcome, outcome.it_saving),
            f"{outcome.peak_power_w / 1000:,.1f}",
        )
        for outcome in comparison.outcomes
    ]
    caption = "These count the hours in which the fleet fills and drains, which no operator sees."
    if bound := comparison.bound:
        caption += (
            f" The offline bound is {saving_text(bound.saving)}, and {ADAPTIVE} reaches "
            f"{100 * bound.reached:.0f} % of it. No schedule that keeps the limits on every seed, "
            f"and ends no later than {ADAPTIVE}, can beat the bound, even knowing the future."
        )
    columns = ("Policy", f"Facility {unit}", "Facility saved", "IT saved", "Peak IT kW")
    return Sheet(f"The whole run, against {BASELINE}", columns, rows, caption)


def class_sheets(comparison: Comparison) -> list[Sheet]:
    """A table of slowdowns and waits for the jobs of each class, and for its services."""
    caption = (
        "Slowdown: run time, or a service's mean latency, against the same nodes uncapped. "
        f"The last column is the whole class against {BASELINE}."
    )
    rows: dict[str, list[Sequence[str]]] = {title: [] for title, _ in comparison.baseline.groups()}
    for outcome in comparison.outcomes:
        for title, own in outcome.groups():
            rows.setdefault(title, []).append((outcome.policy, *_class_cells(outcome, own)))
    sheets = [
        Sheet(title, ("Policy", *_CLASS_COLUMNS, "Run time" if "jobs" in title else "Latency"), own)
        for title, own in rows.items()
    ]
    return [*sheets[:-1], *(replace(last, caption=caption) for last in sheets[-1:])]


def hardware_sheet(comparison: Comparison) -> Sheet:
    """The table of the same figures for CPU and GPU work apart, where a class has both."""
    rows = [
        (outcome.policy, f"{title}, {key.upper()}", *_class_cells(outcome, part))
        for outcome in comparison.outcomes
        for title, own in outcome.groups()
        for key, part in own.by_hardware.items()
        if len(own.by_hardware) > 1
    ]
    columns = ("Policy", "Work", *_CLASS_COLUMNS, "Run time or latency")
    return Sheet("CPU and GPU work apart", columns, rows, labels=2)


def availability_sheet(comparison: Comparison) -> Sheet:
    """The table of how fully the services were there. Without services it has no rows."""
    rows = [
        (
            outcome.policy,
            f"{100 * fmean(run.availability.unserved for run in outcome.runs):.2f} %",
            span(fmean(run.availability.below_budget_s for run in outcome.runs)),
            f"{fmean(run.availability.never_bound for run in outcome.runs):,.0f}",
            f"{fmean(run.evictions for run in outcome.runs):,.0f}",
        )
        for outcome in comparison.outcomes
        if outcome.services
    ]
    caption = (
        "Unserved demand is the mean over the services. The time with fewer Ready pods than a "
        "disruption budget keeps, as while new replicas start, is their sum."
    )
    columns = ("Policy", "Unserved", "Below budget", "Pods never bound", "Evictions")
    return Sheet("Availability of the services, per seed", columns, rows, caption)


def verdict_sheet(comparison: Comparison) -> Sheet:
    """The table of what each policy saves, beside whether the work could afford it."""
    rows = [
        (outcome.policy, limits_text(outcome), _saved(outcome, outcome.saving), _work(outcome))
        for outcome in comparison.outcomes[1:]
    ]
    runs = comparison.baseline.runs
    seeds = f"Mean of {len(runs)} paired seeds ± 95 % interval" if runs[1:] else "One seed"
    caption = f"{seeds}; a negative saving is a cost."
    if window := runs[0].window:
        caption += (
            f" Facility energy and work against {BASELINE}, from {span(window.start_s)} to "
            f"{span(window.end_s)}. Work that is not done earns no saving."
        )
    stated = []
    for name in CLASSES:
        usual, worst, wait_s = class_limits(name, comparison.experiment.settings)
        stated.append(f"{name} {100 * usual:g} %, {100 * worst:g} % and {wait_s:g} s")
    caption += (
        " Limits, on every seed, on p95 slowdown and the growth of run time or latency, on the "
        f"worst slowdown, and on p95 wait over {BASELINE}: {'; '.join(stated)}."
    )
    columns = ("Policy", "Limits", headline(comparison), "Work")
    return Sheet("Savings and limits", columns, rows, caption, 2)


def lever_sheet(comparison: Comparison) -> Sheet:
    """The table of what the adaptive policy saves without each of its levers."""
    rows = [
        (
            lever.name,
            limits_text(lever.without),
            _saved(lever.without, lever.without.saving),
            saving_text(lever.part),
        )
        for lever in comparison.levers
    ]
    caption = "A lever's part is the saving lost when it alone is off. The parts overlap."
    columns = ("Lever", "Limits without it", "Saved without it", "Its part")
    return Sheet(f"The levers of {ADAPTIVE}", columns, rows, caption, 2)


def signal_sheet(comparison: Comparison) -> Sheet:
    """The table of what measuring adds to the bound. Without levers or signals it has no rows."""
    rows = [
        (
            gain.kind.capitalize(),
            saving_text(gain.measured),
            saving_text(gain.bounded),
            "" if gain.ratio is None else f"{gain.ratio:.2f}",
        )
        for gain in comparison.signal_gains
    ]
    caption = (
        "The energy of the cards of standard work in the steady window, against the same work on "
        "the same cards without limits."
    )
    replicas = [
        f"{percent(outcome.replica_ratio - 1, '+')} under {outcome.policy}"
        for outcome in comparison.outcomes + comparison.ablations
        if outcome.policy in (ADAPTIVE, ADAPTIVE_NO_SIGNALS) and outcome.replica_ratio
    ]
    if replicas:
        caption += (
            f" The mean replicas of autoscaled GPU services, against {BASELINE}: "
            f"{', and '.join(replicas)}."
        )
    columns = ("Work", "Saved with signals", "By the bound alone", "Ratio")
    return Sheet("GPU energy of the work that exports a signal", columns, rows, caption)


def accounts_sheet(comparison: Comparison) -> Sheet:
    """The table of what the controller would estimate. Without `--accounts` it has no rows."""
    rows = []
    for outcome in comparison.outcomes:
        kept = [run.accounts.saved for run in outcome.runs if run.accounts]
        if baseline_kwh := sum(saved.baseline_kwh for saved in kept):
            figures = [
                (s.kwh, s.low_kwh, s.high_kwh, s.sleep_kwh, s.limits_kwh, s.placement_kwh)
                for s in kept
            ]
            whole, low, high, *parts = (
                percent(sum(kwh) / baseline_kwh) for kwh in zip(*figures, strict=True)
            )
            true = saving_text(outcome.steady_saving) if outcome.steady_saving else ""
            rows.append((outcome.policy, true, whole, f"{low} to {high}", *parts))
    columns = ("Policy", "True", "Estimate", "Range", "Sleep", "Limits", "Placement")
    caption = "The steady saving, beside the estimate that `kubectl joulie energy` would show."
    return Sheet("The controller's estimate of its saving", columns, rows, caption)


def budget_sheet(comparison: Comparison) -> Sheet:
    """The table of how well each policy kept the budgets. Without budgets it has no rows."""
    rows = [
        (
            outcome.policy,
            span(fmean(run.violation_s for run in outcome.runs)),
            percent(max(result.peak_share for run in outcome.runs for result in run.budgets)),
            percent(fmean(run.mean_slowdown for run in outcome.runs)),
        )
        for outcome in comparison.outcomes
        if comparison.experiment.scenario.budgets
    ]
    caption = f"{BASELINE} ignores the budgets. The peak is the highest of any budget and seed."
    columns = ("Policy", "Over a limit, per seed", "Peak of limit", "Mean slowdown")
    return Sheet("Power budgets", columns, rows, caption)


def tightest_budgets(comparison: Comparison) -> list[int]:
    """The indexes of the budgets to chart: those that the baseline's first run strains most."""
    metered = comparison.baseline.runs[0].budgets
    return sorted(sorted(range(len(metered)), key=lambda row: -metered[row].peak_share)[:_CHARTED])


def charted_budgets(comparison: Comparison) -> str:
    """The names that go with the numbers of the charted budgets."""
    metered = comparison.baseline.runs[0].budgets
    return ", ".join(f"{row + 1} is {metered[row].name}" for row in tightest_budgets(comparison))


def limits_text(outcome: PolicyResult) -> str:
    """Whether a policy kept the limits, and if not, which it broke."""
    if outcome.unfinished:
        return "unfinished"
    return f"breaks {', '.join(outcome.broken)}" if outcome.broken else "kept"


def fleet_sheet(experiment: Experiment) -> Sheet:
    """The table of the kinds of node, the most common first."""
    machines = experiment.scenario.machines
    kinds = Counter((m.gpu_model, m.gpu_count, m.cpu_model, m.sockets, m.cores) for m in machines)
    rows = [
        (_parts(gpus, gpu) if gpus else "no GPU", _parts(sockets, cpu), f"{cores:g}", f"{count:,}")
        for (gpu, gpus, cpu, sockets, cores), count in kinds.most_common()
    ]
    return Sheet("Fleet, as simulated", ("GPUs", "CPUs", "Cores", "Nodes"), rows, labels=2)


def runs_sheet(comparison: Comparison) -> Sheet:
    """The table with a row for each policy and seed."""
    columns = ("Policy", "Seed", "Jobs", "Finished", "Horizon", "Load", "IT kWh", "Facility kWh")
    rows = [
        (
            run.policy,
            str(run.seed),
            f"{run.submitted:,}",
            f"{run.completed:,}",
            f"{run.horizon_s / HOUR:,.1f} h",
            f"{run.steady_load:.3f}",
            f"{run.it_energy_j / JOULES_PER_KWH:,.1f}",
            f"{run.facility_energy_j / JOULES_PER_KWH:,.1f}",
        )
        for run in comparison.runs
    ]
    return Sheet("Every run", columns, rows)


def _parts(count: int, model: str) -> str:
    return f"{count} \N{MULTIPLICATION SIGN} {model.replace('_', ' ')}"


def _saved(outcome: PolicyResult, saving: Estimate | None) -> str:
    if saving:
        return saving_text(saving)
    if outcome.unfinished:
        return "unfinished"
    return "baseline" if outcome.policy == BASELINE else "unknown"


def _class_cells(outcome: PolicyResult, own: ClassSummary) -> tuple[str, ...]:
    return (
        *map(percent, (own.slowdown_p95, own.slowdown_max)),
        *map(span, (own.wait_p95_s, own.wait_mean_s)),
        _growth(outcome, own.run_time_ratio),
    )


def _work(outcome: PolicyResult) -> str:
    return "" if outcome.work_ratio is None else percent(outcome.work_ratio - 1, "+")


def _growth(outcome: PolicyResult, ratio: float | None) -> str:
    if ratio is None or outcome.policy == BASELINE:
        return _saved(outcome, None)
    return percent(ratio - 1, "+")
