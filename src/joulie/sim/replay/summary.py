"""`summary.json`. Keys are only ever added; any other change needs a new `formatVersion`."""

import json
from collections.abc import Mapping
from importlib.metadata import version

import msgspec

from joulie.api.energy import JOULES_PER_KWH
from joulie.api.times import format_time
from joulie.sim.replay.accounts import RunAccounts
from joulie.sim.replay.comparison import (
    ClassSummary,
    Comparison,
    Lever,
    PolicyResult,
    SavingBound,
    SignalGain,
)
from joulie.sim.replay.event_meter import EventResult
from joulie.sim.replay.experiment import Experiment
from joulie.sim.replay.grid_wording import was_feasible
from joulie.sim.replay.held_jobs import DeferralResult
from joulie.sim.replay.intervals import Estimate
from joulie.sim.replay.measures import CLASSES, ClassMeasures, RunSummary
from joulie.sim.replay.settings import Installation
from joulie.sim.replay.window import SteadyWindow, Work
from joulie.sim.replay.yearly import PolicyYear, year_of
from joulie.sim.world.grid import GridSeries

FORMAT_VERSION = 1  # of all the output files


def summary_json(comparison: Comparison) -> str:
    """Render the summary of every policy and every run.

    Loads, savings and slowdowns are fractions, and what is not known is `null`. A saving is a
    `mean` over the seeds with its `interval95`. Work is `coreSeconds` and `gpuSeconds`.

    - `formatVersion` is 1 and covers all the output files. Within a version, keys and columns are
      only added. `joulieVersion` is the release, and `simulated` is always true.
    - `scenario` has `name`, `files`, `nodes`, `gpus`, `seeds`, `physics`, the stated `settings`,
      and the options as `loadAsked`, `flexibleAsked` and `suspendableAsked`.
    - `prices` has `currency` and `meanPerKWh`, and `carbon` has `kind` and `meanKgPerKWh`. Both
      have `file`, `start` and `lengthSeconds`.
    - `policyToInstall` is the policy of `values.yaml`.
    - `notes` has the `kind`, `count` and `message` of all that was skipped, changed or assumed.
    - `bound` has the `facilitySaving` of the offline bound over the whole run, and the
      `shareReached` of it. It needs `adaptive`, and jobs alone.
    - `levers` has, for each `lever`, the policy that ran `without` it and the saving lost in the
      steady window (`steadyPart`) and over the whole run (`part`).
    - `signals` has, for the work that exports a signal, `gpuSaving`, `gpuSavingWithoutSignals` and
      their `ratio`. Like `levers`, it needs `--levers`.
    - `policies` and `runs` are described below.
    """
    experiment = comparison.experiment
    scenario, goal = experiment.scenario, experiment.goal
    document = {
        "formatVersion": FORMAT_VERSION,
        "joulieVersion": version("joulie-py"),
        "simulated": True,
        "scenario": {
            "name": scenario.name,
            "files": [path.name for path in scenario.files],
            "nodes": len(scenario.machines),
            "gpus": sum(machine.gpu_count for machine in scenario.machines),
            "seeds": list(scenario.seeds),
            "loadAsked": goal.load if goal else None,
            "settings": dict(scenario.variables),
            "physics": experiment.settings.physics,
            "flexibleAsked": experiment.shares.flexible,
            "suspendableAsked": experiment.shares.suspendable,
        },
        "prices": _series(experiment.prices, "currency", "meanPerKWh"),
        "carbon": _series(experiment.carbon, "kind", "meanKgPerKWh"),
        "policyToInstall": experiment.policy_to_install,
        "notes": [
            {"kind": note.kind, "count": note.count, "message": str(note)}
            for note in comparison.all_notes
        ],
        "policies": [
            _policy(outcome, experiment.installation(outcome.policy))
            | {"yearly": _year(year_of(comparison, outcome))}
            for outcome in comparison.outcomes + comparison.ablations
        ],
        "bound": _bound(comparison.bound),
        "levers": [_lever(lever) for lever in comparison.levers],
        "signals": {gain.kind: _gain(gain) for gain in comparison.signal_gains},
        "runs": [_run(run, experiment) for run in comparison.runs],
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _series(series: GridSeries | None, label: str, mean: str) -> dict[str, object] | None:
    if series is None:
        return None
    return {
        label: series.label or None,
        mean: series.mean(0.0, series.length_s),
        "file": series.path.name if series.path else None,
        "start": None if series.starts_at is None else format_time(series.starts_at),
        "lengthSeconds": series.length_s if series.path else None,
    }


def _year(year: PolicyYear | None) -> dict[str, object] | None:
    if year is None:
        return None
    amounts = {"facilityKWh": year.kwh, "cost": year.cost, "carbonKg": year.carbon_kg}
    return {
        **{key: amount.used if amount else None for key, amount in amounts.items()},
        "saved": {
            key: _estimate(amount.saved) if amount else None for key, amount in amounts.items()
        },
    }


def _policy(outcome: PolicyResult, installation: Installation | None) -> dict[str, object]:
    """Summarise one policy over all seeds.

    Each entry of `policies` sets one `policy` against `none`.

    - `settings` has the variables that it set, or is `null` if it cannot be installed.
    - `steadySaving` is the headline, and `steadyWorkRatio` compares the work done in the window.
    - `facilitySaving` and `itSaving` are those of the whole run.
    - `runTimeRatio` and `latencyRatio` compare each class's total run time and latency.
      `runTimeRatioByHardware` and `latencyRatioByHardware` split them into `cpu` and `gpu`.
    - `autoscaledGpuReplicaRatio` compares the replicas of autoscaled GPU services.
    - `limitsBroken` lists, for each class, any of `slowdown`, `run time`, `latency` and `wait`.
    - `jobsUnfinished` counts the jobs that never ended.
    - `yearly` has `facilityKWh`, `cost` and `carbonKg` of a year, and the same three as `saved`.
    """
    return {
        "policy": outcome.policy,
        "settings": installation.stated if installation else None,
        "jobsUnfinished": outcome.unfinished,
        "steadySaving": _estimate(outcome.steady_saving),
        "steadyWorkRatio": outcome.work_ratio,
        "facilitySaving": _estimate(outcome.facility_saving),
        "itSaving": _estimate(outcome.it_saving),
        "runTimeRatio": {name: own.run_time_ratio for name, own in outcome.classes.items()},
        "runTimeRatioByHardware": _ratios_by_hardware(outcome.classes),
        "latencyRatio": {name: own.run_time_ratio for name, own in outcome.services.items()},
        "latencyRatioByHardware": _ratios_by_hardware(outcome.services),
        "autoscaledGpuReplicaRatio": outcome.replica_ratio,
        "limitsBroken": {
            name: outcome.broken_for(name) for name in CLASSES if outcome.groups(name)
        },
    }


def _ratios_by_hardware(classes: Mapping[str, ClassSummary]) -> dict[str, object]:
    return {
        name: {key: part.run_time_ratio for key, part in own.by_hardware.items()}
        for name, own in classes.items()
    }


def _bound(bound: SavingBound | None) -> dict[str, object] | None:
    if bound is None:
        return None
    return {"facilitySaving": _estimate(bound.saving), "shareReached": bound.reached}


def _lever(lever: Lever) -> dict[str, object]:
    return {
        "lever": lever.name,
        "without": lever.without.policy,
        "part": _estimate(lever.whole_run_part),
        "steadyPart": _estimate(lever.part) if lever.without.steady_saving else None,
    }


def _gain(gain: SignalGain) -> dict[str, object]:
    return {
        "gpuSaving": _estimate(gain.measured),
        "gpuSavingWithoutSignals": _estimate(gain.bounded),
        "ratio": gain.ratio,
    }


def _estimate(saving: Estimate | None) -> dict[str, object] | None:
    if saving is None:
        return None
    mean, margin = saving.mean, saving.margin
    return {"mean": mean, "interval95": None if margin is None else [mean - margin, mean + margin]}


def _accounts(accounts: RunAccounts) -> dict[str, object]:
    """Set the controller's accounts beside the truth.

    With `--accounts`, a run's `accounts` has the controller's estimates for the steady window:
    `totalKWh` beside `trueTotalKWh`, `idleKWh`, `shedHours`, `shedKWh`, `deferredKWh`,
    `avoidedCost` and `avoidedCarbonKg`. `namespaces` has each one's `name`, `kWh` and `trueKWh`,
    which leaves DaemonSets out. `saved` has `baselineKWh`, `sleepKWh`, `limitsKWh`, `placementKWh`,
    `lowKWh` and `highKWh`.
    """
    true_kwh, saved = accounts.true_namespaces_kwh, accounts.saved
    return {
        "totalKWh": accounts.total.kwh,
        "trueTotalKWh": accounts.true_total_kwh,
        "idleKWh": accounts.idle.kwh,
        "shedHours": accounts.shed.hours,
        "shedKWh": accounts.shed.kwh,
        "deferredKWh": accounts.deferred.kwh,
        "avoidedCost": accounts.avoided_cost,
        "avoidedCarbonKg": accounts.avoided_carbon_kg,
        "namespaces": [
            {"name": row.name, "kWh": row.kwh, "trueKWh": true_kwh.get(row.name)}
            for row in accounts.namespaces
        ],
        "saved": {
            "baselineKWh": saved.baseline_kwh,
            "sleepKWh": saved.sleep_kwh,
            "limitsKWh": saved.limits_kwh,
            "placementKWh": saved.placement_kwh,
            "lowKWh": saved.low_kwh,
            "highKWh": saved.high_kwh,
        },
    }


def _run(run: RunSummary, experiment: Experiment) -> dict[str, object]:
    """Summarise one policy on one seed.

    Each entry of `runs` is one `policy` on one `seed`.

    - `jobsSubmitted`, `jobsCompleted`, `evictions` and `powerOffs` are counts. Jobs that fit no
      node are not submitted.
    - `horizonSeconds`, `meanLoad`, `itEnergyJ`, `facilityEnergyJ`, `cost`, `carbonKg` and
      `peakPowerW` (of IT) cover the whole run, which lasts at least as long as that of `none`.
    - `workloadScale` is the copies of the trace, or the factor on generated work.
    - `window` is the steady window. It has `startSeconds`, `endSeconds`, `facilityEnergyJ`,
      `facilityEnergyByQuarterJ`, `cost`, `carbonKg`, `pue`, `meanLoad`, `workOffered` and
      `workDone`.
    - `budgetViolationSeconds` is the time over any power budget. `budgets` has each one's
      `violationSeconds` and `peakPowerW`.
    - `boundFacilityEnergyJ` is the offline bound.
    - `classes` has each class's `jobsCompleted` and `runSeconds`, and the worse of its jobs' and
      its services' `slowdownMean`, `slowdownP95`, `slowdownMax`, `waitMeanSeconds`,
      `waitP95Seconds` and `waitMaxSeconds`. Its `jobs` and `services` repeat those under `all`,
      `cpu` and `gpu`, with `count` and `runSeconds` or `latency`.
    - `services` has `count`, `pods`, `podsNeverBound`, the time for which replicas were bound
      (`podSeconds`, `autoscaledGpuPodSeconds`), the mean `unservedShare` of the demand, and the
      `belowBudgetSeconds` of all disruption budgets together.
    - `withSignal` has the GPU energy of standard work with a signal (`gpuEnergyJ`), and what the
      same work would have taken without limits (`unlimitedGpuEnergyJ`).
    - `accounts`, `demandResponses` and `deferral` are described below.
    """
    charged = {"cost": experiment.prices, "carbonKg": experiment.carbon}
    return {
        "policy": run.policy,
        "seed": run.seed,
        "jobsSubmitted": run.submitted,
        "jobsCompleted": run.completed,
        "horizonSeconds": run.horizon_s,
        "meanLoad": run.mean_load,
        "workloadScale": run.scale or 1.0,
        "itEnergyJ": run.it_energy_j,
        "facilityEnergyJ": run.facility_energy_j,
        **{key: run.charge(series) if series else None for key, series in charged.items()},
        "peakPowerW": run.peak_power_w,
        "powerOffs": run.power_offs,
        "budgetViolationSeconds": run.violation_s,
        "budgets": {
            result.name: {"violationSeconds": result.violation_s, "peakPowerW": result.peak_w}
            for result in run.budgets
        },
        "boundFacilityEnergyJ": run.bound_j,
        "window": _window(run, run.window, charged) if run.window else None,
        "evictions": run.evictions,
        "accounts": run.accounts and _accounts(run.accounts),
        "demandResponses": [_event(event) for event in run.events],
        "deferral": run.deferral and _deferral(run.deferral),
        "withSignal": {
            kind: {"gpuEnergyJ": energy.used_j, "unlimitedGpuEnergyJ": energy.unlimited_j}
            for kind, energy in run.signalled.items()
        },
        "services": {
            "count": run.availability.services,
            "pods": run.availability.pods,
            "podSeconds": run.availability.pod_s,
            "autoscaledGpuPodSeconds": run.availability.autoscaled_gpu_pod_s,
            "podsNeverBound": run.availability.never_bound,
            "unservedShare": run.availability.unserved,
            "belowBudgetSeconds": run.availability.below_budget_s,
        },
        "classes": {
            name: _class(run.classes.get(name), run.services.get(name))
            for name in CLASSES
            if name in run.classes or name in run.services
        },
    }


def _window(
    run: RunSummary, window: SteadyWindow, charged: Mapping[str, GridSeries | None]
) -> dict[str, object]:
    kwh = window.facility_energy_j / JOULES_PER_KWH
    return {
        "startSeconds": window.start_s,
        "endSeconds": window.end_s,
        "facilityEnergyJ": window.facility_energy_j,
        "facilityEnergyByQuarterJ": window.energy_by_quarter_j,
        **{
            key: kwh * run.steady_rate(series) if series and run.covers_window else None
            for key, series in charged.items()
        },
        "pue": run.steady_pue if run.covers_window else None,
        "meanLoad": window.mean_load,
        "workOffered": _work(window.offered),
        "workDone": _work(window.done),
    }


def _work(work: Work) -> dict[str, float]:
    return {"coreSeconds": work.core_s, "gpuSeconds": work.gpu_s}


def _event(event: EventResult) -> dict[str, object]:
    """Summarise one DemandResponse in one run.

    Each of a run's `demandResponses` has `name`, `startSeconds`, `endSeconds`, `baselineW` and
    `targetW`. From the end of the ramp it has `meanW`, `peakW`, `minutes`, `minutesOverTarget` and
    `deepestBelowTarget`, a share of the baseline. `reboundW` is the highest minute of the recovery.
    `workDone`, `workRedone`, `suspensions` and `performanceSlowdown` say what it cost, and
    `feasible` and `status` are the controller's own view.
    """
    held, status = event.compliance, event.response.status
    return {
        "name": event.response.metadata.name,
        "startSeconds": event.times.start_s,
        "endSeconds": event.times.end_s,
        "baselineW": event.baseline_w,
        "targetW": event.target_w,
        "meanW": held and held.mean_w,
        "peakW": held and held.peak_w,
        "minutes": held and held.minutes,
        "minutesOverTarget": held and held.minutes_over,
        "deepestBelowTarget": held and held.deepest_below,
        "reboundW": event.rebound_w,
        "feasible": was_feasible(event),
        "workDone": _work(event.done),
        "workRedone": _work(event.redone),
        "suspensions": event.suspensions,
        "performanceSlowdown": event.performance_slowdown,
        "status": msgspec.to_builtins(status) if status.phase else None,
    }


def _deferral(deferral: DeferralResult) -> dict[str, object]:
    """Summarise the jobs that were held in one run.

    A run's `deferral` has `jobsHeld`, `holdMeanSeconds`, `holdMaxSeconds`, `deadlinesMissed` (let
    go too late) and `startedLate` (without a node by then). `itEnergyKWh` is those jobs' energy
    without cooling. Its `cost` and `carbonKg` are given both as `held`, and as `atOnce` for a start
    on submission.
    """
    charged = {"cost": deferral.cost, "carbonKg": deferral.carbon_kg}
    return {
        "jobsHeld": deferral.jobs,
        "holdMeanSeconds": deferral.mean_hold_s,
        "holdMaxSeconds": deferral.longest_hold_s,
        "deadlinesMissed": deferral.missed,
        "startedLate": deferral.started_late,
        "itEnergyKWh": deferral.kwh,
        **{key: own and {"held": own.held, "atOnce": own.at_once} for key, own in charged.items()},
    }


def _class(jobs: ClassMeasures | None, services: ClassMeasures | None) -> dict[str, object]:
    """One class. Each of its own figures is the worse of its jobs' and its services'."""
    parts = [_figures(own) for own in (jobs, services) if own]
    return {
        "jobsCompleted": jobs.completed if jobs else 0,
        **{key: max(figures[key] for figures in parts) for key in parts[0]},
        "runSeconds": jobs.run_s if jobs else 0.0,
        "jobs": _by_hardware(jobs, "runSeconds"),
        "services": _by_hardware(services, "latency"),
    }


def _by_hardware(own: ClassMeasures | None, total: str) -> dict[str, object]:
    parts = {"all": own, **own.by_hardware} if own else {}
    return {
        key: {"count": part.completed, **_figures(part), total: part.run_s}
        for key, part in parts.items()
    }


def _figures(own: ClassMeasures) -> dict[str, float]:
    return {
        "slowdownMean": own.slowdown.mean,
        "slowdownP95": own.slowdown.p95,
        "slowdownMax": own.slowdown.most,
        "waitMeanSeconds": own.wait_s.mean,
        "waitP95Seconds": own.wait_s.p95,
        "waitMaxSeconds": own.wait_s.most,
    }
