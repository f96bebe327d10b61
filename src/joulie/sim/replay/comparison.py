"""Sets each policy beside the baseline, seed by seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.replay.experiment import Experiment
from joulie.sim.replay.intervals import Estimate, estimate
from joulie.sim.replay.measures import CLASSES, RunSummary
from joulie.sim.replay.policies import ADAPTIVE, BASELINE, WITHOUT
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.inputs.notes import Note
from joulie.sim.world.workloads.generator import GeneratorSettings

_WORST_SLOWDOWN = 0.25
_WORST_OVER_USUAL = 2.5


class ClassLimits(NamedTuple):
    """How much slower, and how much later, a policy may make the jobs of one class."""

    slowdown: float  # at the 95th percentile, and the growth of the class's total run time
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
    """How one class of jobs fared under a policy.

    The figures are means over the seeds, but for the worst slowdown, which is the worst of any.
    """

    slowdown_p95: float
    slowdown_max: float
    wait_p95_s: Seconds
    wait_mean_s: Seconds
    run_time_ratio: float | None  # to the baseline's
    extra_wait_p95_s: Seconds  # over the baseline's
    limits: ClassLimits

    @property
    def broken(self) -> list[str]:
        """The kinds of limit that were exceeded, among slowdown, run time and wait."""
        kept = {
            "slowdown": self.slowdown_p95 <= self.limits.slowdown
            and self.slowdown_max <= self.limits.worst_slowdown,
            "run time": (self.run_time_ratio or 1.0) <= 1 + self.limits.slowdown,
            "wait": self.extra_wait_p95_s <= self.limits.extra_wait_s,
        }
        return [name for name, holds in kept.items() if not holds]


@dataclass(frozen=True)
class PolicyResult:
    """One policy's results over all seeds, beside the baseline's.

    Savings are fractions. They are `None` unless both sides finished every job.
    """

    policy: str
    runs: tuple[RunSummary, ...]
    unfinished: int
    facility_saving: Estimate | None
    it_saving: Estimate | None
    facility_energy_j: Joules
    peak_power_w: Watts  # the highest of any seed
    mean_load: float
    classes: Mapping[str, ClassSummary]

    @property
    def broken(self) -> list[str]:
        """The kinds of limit that it breaks, in either class."""
        return list(dict.fromkeys(name for own in self.classes.values() for name in own.broken))


@dataclass(frozen=True)
class SavingBound:
    """The offline bound on the saving, and how near the adaptive policy came to it."""

    saving: Estimate  # the most that any schedule could save
    reached: float  # the adaptive policy's share of that


@dataclass(frozen=True)
class Lever:
    """What one part of the adaptive policy, such as caps or sleep, adds to its saving."""

    name: str
    part: Estimate  # the saving that is lost when it alone is off
    without: PolicyResult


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
    def runs(self) -> list[RunSummary]:
        """Every run of every policy, the ablations included."""
        return [run for outcome in self.outcomes + self.ablations for run in outcome.runs]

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
        policy: _outcome([by_key[policy, seed] for seed in seeds], baseline, experiment.settings)
        for policy in experiment.all_policies
    }
    return Comparison(
        experiment=experiment,
        outcomes=tuple(outcomes[policy] for policy in experiment.policies),
        notes=(*_load_notes(experiment, baseline), *_unfinished_notes(list(outcomes.values()))),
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
    whole = outcomes[ADAPTIVE].facility_saving
    for name, policy in WITHOUT.items():
        if whole and (rest := outcomes[policy].facility_saving):
            lost = [a - b for a, b in zip(whole.samples, rest.samples, strict=True)]
            yield Lever(name, estimate(lost), outcomes[policy])


def _outcome(
    runs: Sequence[RunSummary], baseline: Sequence[RunSummary], settings: ReplaySettings
) -> PolicyResult:
    pairs = list(zip(runs, baseline, strict=True))
    equal_work = all(run.completed == run.submitted for run in (*runs, *baseline))

    def saving(energy: Callable[[RunSummary], Joules]) -> Estimate | None:
        if not equal_work or runs[0].policy == BASELINE:
            return None
        return estimate([1 - energy(run) / energy(base) for run, base in pairs])

    return PolicyResult(
        policy=runs[0].policy,
        runs=tuple(runs),
        unfinished=sum(run.submitted - run.completed for run in runs),
        facility_saving=saving(lambda run: run.facility_energy_j),
        it_saving=saving(lambda run: run.it_energy_j),
        facility_energy_j=fmean(run.facility_energy_j for run in runs),
        peak_power_w=max(run.peak_power_w for run in runs),
        mean_load=fmean(run.mean_load for run in runs),
        classes={
            name: _class_summary(name, having, class_limits(name, settings), equal_work=equal_work)
            for name in CLASSES
            if (having := [(run, base) for run, base in pairs if name in run.classes])
        },
    )


def _class_summary(
    name: str,
    pairs: Sequence[tuple[RunSummary, RunSummary]],
    limits: ClassLimits,
    *,
    equal_work: bool,
) -> ClassSummary:
    own = [run.classes[name] for run, _ in pairs]
    ratios = (run.classes[name].run_s / base.classes[name].run_s for run, base in pairs)
    usual_s = [base.classes[name].wait_s.p95 for _, base in pairs if name in base.classes]
    wait_p95_s = fmean(measures.wait_s.p95 for measures in own)
    return ClassSummary(
        slowdown_p95=fmean(measures.slowdown.p95 for measures in own),
        slowdown_max=max(measures.slowdown.most for measures in own),
        wait_p95_s=wait_p95_s,
        wait_mean_s=fmean(measures.wait_s.mean for measures in own),
        run_time_ratio=fmean(ratios) if equal_work else None,
        extra_wait_p95_s=wait_p95_s - fmean(usual_s or [0.0]),
        limits=limits,
    )


def _load_notes(experiment: Experiment, baseline: Sequence[RunSummary]) -> Iterator[Note]:
    if (goal := experiment.goal) is None:
        return
    scale = fmean(run.scale or 1.0 for run in baseline)
    if isinstance(experiment.scenario.workload, GeneratorSettings):
        how = f"the scenario's work was multiplied by {scale:.2f}"
    elif scale < 1:
        how = f"{scale:.1%} of the trace's jobs were sampled"
    else:
        how = f"{scale:,.1f} time-shifted copies of the trace were overlaid"
    loads = [run.mean_load for run in baseline]
    measured = " to ".join(dict.fromkeys(f"{load:.3f}" for load in (min(loads), max(loads))))
    yield Note("loadScaled", f"For a load of {goal.load:g}, {how}; {BASELINE} measured {measured}")
    if missed := [run for run in baseline if not goal.is_met_by(run.mean_load)]:
        if all(run.mean_load < 0.9 * goal.load for run in missed):
            why = "more jobs would only queue, as the nodes have no room for them when they come"
        else:
            why = "single jobs move the load, or the last finish, by too much"
        what = f"The load of {goal.load:g} was missed, because {why}"
        yield Note("loadMissed", what, len(missed), "seed")


def _unfinished_notes(outcomes: Sequence[PolicyResult]) -> Iterator[Note]:
    for outcome in outcomes:
        if outcome.unfinished:
            who = "no policy gets a" if outcome.policy == BASELINE else "it gets no"
            what = f"{outcome.policy} left work unfinished, so {who} saving figure"
            yield Note("jobsUnfinished", what, outcome.unfinished, "job")
