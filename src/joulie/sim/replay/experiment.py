"""Turns what was asked for into a checked plan, before anything is run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from joulie.api.errors import InputError, suggestion
from joulie.api.text import quoted
from joulie.config.settings import declared
from joulie.config.settings import load as load_settings
from joulie.sim.replay.budget_meter import covering_of
from joulie.sim.replay.budgets import floors_of
from joulie.sim.replay.engine import POLICIES
from joulie.sim.replay.loading import LoadGoal, prepare, scaled_jobs
from joulie.sim.replay.policies import (
    ABLATIONS,
    ADAPTIVE,
    ADAPTIVE_AWAKE,
    BUDGETS_ONLY,
    EQUAL_SPLIT,
)
from joulie.sim.replay.results import BASELINE
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.inputs.notes import Note
from joulie.sim.world.inputs.trace import MAX_SPAN_DAYS
from joulie.sim.world.jobs import Job
from joulie.sim.world.workloads.scenario import Scenario
from joulie.sim.world.workloads.schema import MAX_SEEDS

# rule_swap_v1 is for debugging, and saves nothing that the other two partitions do not.
_USUAL_POLICIES = tuple(policy for policy in POLICIES if policy != "rule_swap_v1")
_USUAL_UNDER_BUDGETS = (EQUAL_SPLIT, BUDGETS_ONLY, ADAPTIVE)


@dataclass(frozen=True)
class Options:
    """What the command line changes about a scenario. Empty: nothing."""

    policies: Sequence[str] = ()
    variables: Sequence[str] = ()  # each NAME=VALUE
    seeds: int | None = None
    first_seed: int | None = None
    load: float | None = None
    days: float | None = None
    levers: bool = False

    def __post_init__(self) -> None:
        if self.seeds is not None and not 1 <= self.seeds <= MAX_SEEDS:
            raise InputError(f"--seeds {self.seeds}: give 1 to {MAX_SEEDS}")
        if self.load is not None and not 0.001 <= self.load < 1:
            raise InputError(f"--load {self.load:g}: give a share from 0.001 to under 1, like 0.5")
        if self.days is not None and not 0.001 <= self.days <= MAX_SPAN_DAYS:
            raise InputError(f"--days {self.days:g}: give 0.001 to {MAX_SPAN_DAYS}")


@dataclass(frozen=True)
class Experiment:
    scenario: Scenario
    policies: tuple[str, ...]  # the baseline first
    settings: ReplaySettings
    goal: LoadGoal | None
    ablations: tuple[str, ...] = ()

    @property
    def all_policies(self) -> tuple[str, ...]:
        return self.policies + self.ablations

    def jobs(self, seed: int, scale: float | None) -> list[Job]:
        if scale is None:
            return self.scenario.jobs(seed)
        return scaled_jobs(self.scenario, scale, seed)


def plan(scenario: Scenario, options: Options) -> Experiment:
    asked = options.policies or (_USUAL_UNDER_BUDGETS if scenario.budgets else _USUAL_POLICIES)
    policies = _policies((*asked, ADAPTIVE_AWAKE, ADAPTIVE) if options.levers else asked, scenario)
    first = scenario.seeds.start if options.first_seed is None else options.first_seed
    variables, notes = _variables(scenario.variables, options.variables)
    scenario = replace(
        scenario,
        seeds=range(first, first + (options.seeds or len(scenario.seeds))),
        variables=variables,
        notes=scenario.notes + notes,
    )
    scenario, goal = prepare(scenario, options.load, options.days)
    scenario = replace(scenario, notes=scenario.notes + _budget_notes(scenario))
    settings = load_settings(ReplaySettings, variables)
    return Experiment(scenario, policies, settings, goal, ABLATIONS if options.levers else ())


def _budget_notes(scenario: Scenario) -> tuple[Note, ...]:
    covered = set().union(*covering_of(scenario.budgets, scenario.machines).values())
    floors = floors_of(scenario.budgets, scenario.machines) if scenario.budgets else []
    notes = []
    for row, budget in enumerate(scenario.budgets):
        name = quoted(budget.name)
        if row not in covered:
            notes.append(Note("budgetEmpty", f"The budget {name} selects no node"))
        if (lowest := budget.lowest_limit) < floors[row]:
            what = f"The budget {name} goes down to {lowest:,g} W, below its floor"
            notes.append(Note("budgetTooTight", f"{what} of {floors[row]:,.0f} W: pods will wait"))
        if budget.carbon_steps:
            why = "as replay has no carbon signal"
            notes.append(
                Note("carbonUnknown", f"The budget {name} stays at its lowest step, {why}")
            )
    return tuple(notes)


def _policies(asked: Sequence[str], scenario: Scenario) -> tuple[str, ...]:
    known = (*POLICIES, EQUAL_SPLIT, BUDGETS_ONLY) if scenario.budgets else POLICIES
    by_spelling = {policy.replace("-", "_"): policy for policy in known}
    chosen = [BASELINE]
    for name in asked:
        if name.lower() == "all":
            chosen += known
        elif policy := by_spelling.get(name.lower().replace("-", "_")):
            chosen.append(policy)
        else:
            raise InputError(f"--policies: {quoted(name)} is unknown; {suggestion(name, known)}")
    return tuple(dict.fromkeys(chosen))


def _variables(
    from_scenario: Mapping[str, str], assignments: Sequence[str]
) -> tuple[dict[str, str], tuple[Note, ...]]:
    """The settings that replay reads. A service would survive a bad value; here it is an error."""
    known = {name: v for v in declared(ReplaySettings) for name in (v.name, *v.aliases)}
    del known["POLICY_TYPE"]  # each run has its own
    stated, unused = [], []
    for key, value in from_scenario.items():
        # A scenario may also address the chart, as in controllerManager.env.NAME.
        if (name := key.rpartition(".env.")[2]) in known:
            stated.append((f"joulie.set.{key}", name, value))
        else:
            unused.append(f"joulie.set.{key}")
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {quoted(assignment)}: write it as NAME=VALUE")
        if name not in known:
            raise InputError(f"--set: replay reads no {quoted(name)}; {suggestion(name, known)}")
        stated.append((f"--set {name}", name, value))
    variables = {}
    for where, name, value in stated:
        try:
            known[name].parse(value.strip())
        except ValueError as exc:
            raise InputError(f"{where}: {exc}") from exc
        variables[known[name].name] = value.strip()
    notes = (Note("keysUnused", f"Not used by replay: {', '.join(unused)}"),) if unused else ()
    return variables, notes
