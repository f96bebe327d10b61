"""Sets each policy beside the baseline, seed by seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from statistics import fmean
from typing import NamedTuple

from joulie.api.times import span
from joulie.api.units import Joules, Seconds, Watts
from joulie.config.notes import Note
from joulie.sim.replay.experiment import Experiment
from joulie.sim.replay.gpu_meters import CardEnergy
from joulie.sim.replay.intervals import Estimate, estimate
from joulie.sim.replay.measures import CLASSES, ClassMeasures, RunSummary
from joulie.sim.replay.policies import ADAPTIVE, ADAPTIVE_NO_SIGNALS, BASELINE, WITHOUT
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.replay.steadiness import WARNINGS, drift_notes, steadiness_notes
from joulie.sim.world.workloads.generator import GeneratorSettings

_WORST_SLOWDOWN = 0.25
_WORST_OVER_USUAL = 2.5


class ClassLimits(NamedTuple):
    """How much slower, and how much later, a policy may make the work of one class."""

    slowdown: float  # at the 95th percentile, and the growth of its run time or latency
    worst_slowdown: float
    extra_wait_s: Seconds  # at the 95th percentile, over the baseline's


def class_limits(name: str, settings: ReplaySettings) -> ClassLimits:
    """The limits of a class: fixed for performance jobs, and the stated slowdown for the rest."""
    if name == "performance":
        return ClassLimits(0.02, _WORST_SLOWDOWN, 60.0)
    stated = settings.max_slowdown
    return ClassLimits(stated, max(_WORST_SLOWDOWN, _WORST_OVER_USUAL * stated), 300.0)


@dataclass(frozen=True)
class ClassSummary:
    """How the jobs or the services of one class fared under a policy.

    The figures are means over the seeds, but for the worst slowdown, which is the worst of any.
    """

    slowdown_p95: float
    slowdown_max: float
    wait_p95_s: Seconds
    wait_mean_s: Seconds
    run_time_ratio: float | None  # to the baseline's; for services, that of their latency
    extra_wait_p95_s: Seconds  # over the baseline's
    limits: ClassLimits
    broken: list[str]  # the kinds of limit that any seed exceeds
    by_hardware: Mapping[str, "ClassSummary"]


@dataclass(frozen=True)
class PolicyResult:
    """One policy's results over all seeds, beside the baseline's.

    Savings are fractions. They are `None` unless both sides finished every job.
    """

    policy: str
    runs: tuple[RunSummary, ...]
    unfinished: int
    steady_saving: Estimate | None
    work_ratio: float | None  # done in the steady window, to the baseline's
    facility_saving: Estimate | None  # these two are of the whole run
    it_saving: Estimate | None
    facility_energy_j: Joules
    peak_power_w: Watts  # the highest of any seed
    steady_load: float
    classes: Mapping[str, ClassSummary]  # of jobs
    services: Mapping[str, ClassSummary]
    replica_ratio: float | None = None  # of the autoscaled GPU services, to the baseline's

    @property
    def saving(self) -> Estimate | None:
        """The headline: the steady saving, or that of the whole run where there is no window."""
        return self.steady_saving or self.facility_saving

    def groups(self, name: str | None = None) -> list[tuple[str, ClassSummary]]:
        """The jobs and the services of one class or of each, under titles that say which."""
        return [
            (f"{each.capitalize()} {kind}", summaries[each])
            for kind, summaries in (("jobs", self.classes), ("services", self.services))
            for each in summaries
            if name in (None, each)
        ]

    def signalled_saving(self, kind: str) -> Estimate | None:
        """The GPU energy that the `jobs`, the `services` or `all` with a signal have saved."""
        parts = ([e for k, e in run.signalled.items() if kind in (k, "all")] for run in self.runs)
        savings = [reduce(CardEnergy.plus, own).saving for own in parts if own]
        return estimate(savings) if savings else None

    def broken_for(self, name: str | None) -> list[str]:
        """The kinds of limit that it breaks for one class, or for either."""
        return list(dict.fromkeys(kind for _, own in self.groups(name) for kind in own.broken))

    @property
    def broken(self) -> list[str]:
        """The kinds of limit that it breaks, in either class."""
        return self.broken_for(None)


@dataclass(frozen=True)
class SavingBound:
    """The offline bound on the saving, and how near the adaptive policy came to it."""

    saving: Estimate  # the most that any schedule could save
    reached: float  # the adaptive policy's share of that


@dataclass(frozen=True)
class Lever:
    """What one part of the adaptive policy, such as caps or sleep, adds to its saving."""

    name: str
    part: Estimate  # the headline saving that is lost when it alone is off
    whole_run_part: Estimate
    without: PolicyResult


@dataclass(frozen=True)
class SignalGain:
    """The GPU energy that some work with a signal saves: as measured, and by the bound alone."""

    kind: str  # `jobs`, `services` or `all`
    measured: Estimate
    bounded: Estimate

    @property
    def ratio(self) -> float | None:
        """How many times as much measuring saves; `None` if the bound saves nothing."""
        return self.measured.mean / self.bounded.mean if self.bounded.mean > 0 else None


@dataclass(frozen=True)
class Comparison:
    """The results of a whole experiment, from which every output is made."""

    experiment: Experiment
    outcomes: tuple[PolicyResult, ...]  # the baseline's first
    notes: tuple[Note, ...]  # about the runs; the scenario has those about the inputs
    ablations: tuple[PolicyResult, ...]
    bound: SavingBound | None
    levers: tuple[Lever, ...]

    @property
    def baseline(self) -> PolicyResult:
        """The outcome of the baseline, against which savings are measured."""
        return self.outcomes[0]

    @property
    def has_window(self) -> bool:
        """Whether the headline is the steady saving."""
        return all(run.window for run in self.baseline.runs)

    @property
    def warnings(self) -> list[Note]:
        """The notes that qualify the headline."""
        return [note for note in self.notes if note.kind in WARNINGS]

    @property
    def runs(self) -> list[RunSummary]:
        """Every run of every policy, the ablations included."""
        return [run for outcome in self.outcomes + self.ablations for run in outcome.runs]

    @property
    def signal_gains(self) -> list[SignalGain]:
        """What measuring adds for each kind of work with a signal, if the levers were run."""
        outcomes = {outcome.policy: outcome for outcome in self.outcomes + self.ablations}
        if ADAPTIVE_NO_SIGNALS not in outcomes:
            return []
        return [
            SignalGain(kind, measured, bounded)
            for kind in ("jobs", "services", "all")
            if (measured := outcomes[ADAPTIVE].signalled_saving(kind))
            and (bounded := outcomes[ADAPTIVE_NO_SIGNALS].signalled_saving(kind))
        ]

    @property
    def all_notes(self) -> tuple[Note, ...]:
        """The notes about the inputs, then those about the runs."""
        return self.experiment.scenario.notes + self.notes


def compare(experiment: Experiment, runs: Sequence[RunSummary]) -> Comparison:
    """Group the runs by policy, and measure each against the baseline's run on the same seed."""
    by_key = {(run.policy, run.seed): run for run in runs}
    seeds = experiment.scenario.seeds
    baseline = [by_key[BASELINE, seed] for seed in seeds]
    outcomes = {
        policy: _outcome([by_key[policy, seed] for seed in seeds], baseline, experiment)
        for policy in experiment.all_policies
    }
    return Comparison(
        experiment=experiment,
        outcomes=tuple(outcomes[policy] for policy in experiment.policies),
        notes=(
            *_load_notes(experiment, baseline),
            *steadiness_notes(baseline, experiment.scenario.machines),
            *drift_notes((outcomes[policy].runs for policy in experiment.policies), baseline),
            *_unfinished_notes(list(outcomes.values())),
            *_repeat_notes(experiment, max(run.horizon_s for run in runs)),
        ),
        ablations=tuple(outcomes[policy] for policy in experiment.ablations),
        bound=_bound(outcomes.get(ADAPTIVE), baseline),
        levers=tuple(_levers(outcomes)) if experiment.ablations else (),
    )


def _bound(adaptive: PolicyResult | None, baseline: Sequence[RunSummary]) -> SavingBound | None:
    if adaptive is None or adaptive.facility_saving is None:
        return None
    pairs = zip(adaptive.runs, baseline, strict=True)
    savings = [1 - run.bound_j / base.facility_energy_j for run, base in pairs if run.bound_j]
    if not savings:
        return None
    return SavingBound(estimate(savings), adaptive.facility_saving.mean / fmean(savings))


def _levers(outcomes: Mapping[str, PolicyResult]) -> Iterator[Lever]:
    def lost(whole: Estimate | None, rest: Estimate | None) -> Estimate | None:
        if whole is None or rest is None:
            return None
        return estimate([a - b for a, b in zip(whole.samples, rest.samples, strict=True)])

    adaptive = outcomes[ADAPTIVE]
    for name, policy in WITHOUT.items():
        part = lost(adaptive.saving, outcomes[policy].saving)
        whole_run_part = lost(adaptive.facility_saving, outcomes[policy].facility_saving)
        if part and whole_run_part:
            yield Lever(name, part, whole_run_part, outcomes[policy])


def _outcome(
    runs: Sequence[RunSummary], baseline: Sequence[RunSummary], experiment: Experiment
) -> PolicyResult:
    pairs, machines = list(zip(runs, baseline, strict=True)), experiment.scenario.machines
    equal_work = all(run.completed == run.submitted for run in (*runs, *baseline))
    has_saving = equal_work and runs[0].policy != BASELINE

    def saving(energy: Callable[[RunSummary], Joules]) -> Estimate | None:
        savings = [1 - energy(run) / energy(base) for run, base in pairs if has_saving]
        return estimate(savings) if savings else None

    def summaries(
        of: Callable[[RunSummary], Mapping[str, ClassMeasures]], growth: str
    ) -> dict[str, ClassSummary]:
        return {
            name: _summary(own, class_limits(name, experiment.settings), growth * equal_work)
            for name in CLASSES
            if (
                own := [
                    (of(run)[name], of(base).get(name)) for run, base in pairs if name in of(run)
                ]
            )
        }

    work_ratios, steady = [], []
    for window, usual in ((run.window, base.window) for run, base in pairs):
        if window and usual:
            work_ratios.append(window.work_against(usual, machines))
            steady.append(window.saving_against(usual, machines))
    has_window = len(steady) == len(pairs)
    pod_s, usual_pod_s = (
        sum(run.availability.autoscaled_gpu_pod_s for run in side) for side in (runs, baseline)
    )
    return PolicyResult(
        policy=runs[0].policy,
        runs=tuple(runs),
        unfinished=sum(run.submitted - run.completed for run in runs),
        steady_saving=estimate(steady) if has_saving and has_window else None,
        work_ratio=fmean(work_ratios) if has_window else None,
        facility_saving=saving(lambda run: run.facility_energy_j),
        it_saving=saving(lambda run: run.it_energy_j),
        facility_energy_j=fmean(run.facility_energy_j for run in runs),
        peak_power_w=max(run.peak_power_w for run in runs),
        steady_load=fmean(run.steady_load for run in runs),
        classes=summaries(lambda run: run.classes, "run time"),
        services=summaries(lambda run: run.services, "latency"),
        replica_ratio=pod_s / usual_pod_s if usual_pod_s else None,
    )


def _summary(
    pairs: Sequence[tuple[ClassMeasures, ClassMeasures | None]], limits: ClassLimits, growth: str
) -> ClassSummary:
    """Sum up each seed's measures beside the baseline's.

    `growth` names the limit on `run_s`, and is empty where unfinished work rules that out.
    """
    own = [measures for measures, _ in pairs]
    ratios = [each.run_s / base.run_s for each, base in pairs if growth and base]
    extra_waits_s = [each.wait_s.p95 - (base.wait_s.p95 if base else 0.0) for each, base in pairs]
    worst = max(measures.slowdown.most for measures in own)
    kept = {
        "slowdown": max(measures.slowdown.p95 for measures in own) <= limits.slowdown
        and worst <= limits.worst_slowdown,
        growth: max(ratios, default=1.0) <= 1 + limits.slowdown,
        "wait": max(extra_waits_s) <= limits.extra_wait_s,
    }
    parts = {
        key: [
            (each.by_hardware[key], base.by_hardware.get(key) if base else None)
            for each, base in pairs
            if key in each.by_hardware
        ]
        for key in sorted({key for measures in own for key in measures.by_hardware})
    }
    return ClassSummary(
        slowdown_p95=fmean(measures.slowdown.p95 for measures in own),
        slowdown_max=worst,
        wait_p95_s=fmean(measures.wait_s.p95 for measures in own),
        wait_mean_s=fmean(measures.wait_s.mean for measures in own),
        run_time_ratio=fmean(ratios) if ratios else None,
        extra_wait_p95_s=fmean(extra_waits_s),
        limits=limits,
        broken=[name for name, holds in kept.items() if not holds],
        by_hardware={key: _summary(part, limits, growth) for key, part in parts.items()},
    )


def _load_notes(experiment: Experiment, baseline: Sequence[RunSummary]) -> Iterator[Note]:
    if (goal := experiment.goal) is None:
        return
    scale = fmean(run.scale or 1.0 for run in baseline)
    scenario = experiment.scenario
    if isinstance(scenario.workload, GeneratorSettings) or scenario.running:
        how = f"the scenario's work was multiplied by {scale:.2f}"
    elif scale < 1:
        how = f"{scale:.1%} of the trace's jobs were sampled"
    else:
        how = f"{scale:,.1f} time-shifted copies of the trace were overlaid"
    loads = [run.steady_load for run in baseline]
    measured = " to ".join(dict.fromkeys(f"{load:.3f}" for load in (min(loads), max(loads))))
    yield Note("loadScaled", f"For a load of {goal.load:g}, {how}; {BASELINE} measured {measured}")
    if missed := [run for run in baseline if not goal.is_met_by(run.steady_load)]:
        if all(run.steady_load < 0.9 * goal.load for run in missed):
            why = "more jobs would only queue, as the nodes have no room for them when they come"
        else:
            why = "single jobs move the load by too much"
        what = f"The load of {goal.load:g} was missed, because {why}"
        yield Note("loadMissed", what, len(missed), "seed")


def _repeat_notes(experiment: Experiment, horizon_s: Seconds) -> Iterator[Note]:
    for series in (experiment.prices, experiment.carbon):
        if series and series.path and series.length_s < horizon_s:
            what = (
                f"{series.path.name} covers {span(series.length_s)} of a run of {span(horizon_s)}"
            )
            yield Note("seriesRepeated", f"{what}, so it is repeated from its start")


def _unfinished_notes(outcomes: Sequence[PolicyResult]) -> Iterator[Note]:
    for outcome in outcomes:
        if outcome.unfinished:
            who = "no policy gets a" if outcome.policy == BASELINE else "it gets no"
            what = f"{outcome.policy} left work unfinished, so {who} saving figure"
            yield Note("jobsUnfinished", what, outcome.unfinished, "job")
