"""Runs an experiment to its end, showing progress in the terminal, and publishes its results."""

import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from joulie.sim.replay import outputs, terminal
from joulie.sim.replay.comparison import compare
from joulie.sim.replay.experiment import Experiment, ReplayOptions, plan
from joulie.sim.replay.helm import is_users_file, values_yaml
from joulie.sim.replay.report import report_html
from joulie.sim.replay.runner import run_all
from joulie.sim.replay.summary import summary_json
from joulie.sim.replay.workers import usable_cpus
from joulie.sim.world.facility import Climate
from joulie.sim.world.machines import Machine
from joulie.sim.world.workloads.scenario import load_scenario


def run_and_publish(experiment: Experiment, out: Path, workers: int | None = None) -> Path:
    """Run the experiment, print its results and write them to `out`. Returns the report's path."""
    # Unwind on SIGTERM as on Ctrl-C, so that no scratch file stays behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with outputs.staging_in(out, experiment.scenario.files) as staging:
        terminal.print_plan(experiment)
        with terminal.progress_bar() as progress:
            runs = run_all(experiment, staging, workers or usable_cpus(), progress)
        comparison = compare(experiment, runs)
        terminal.print_comparison(comparison)
        values = out / outputs.VALUES
        report = report_html(comparison, None if is_users_file(values) else values)
        staging.publish(comparison.runs, summary_json(comparison), report)
        published = staging.publish_values(values_yaml(experiment))
    terminal.print_values(experiment, values, published=published)
    return out / outputs.REPORT


@dataclass(frozen=True)
class StandaloneReplay:
    """The replay that the simulator runs in its standalone mode."""

    inventory: Path
    trace: Path
    policy: str
    variables: Mapping[str, str]
    seed: int
    climate: Climate
    adjust: Callable[[Machine], Machine]  # gives a machine the figures that its user stated

    def experiment(self) -> Experiment:
        """Load the files, and plan one seed of the policy beside the baseline."""
        scenario = load_scenario("mixed", nodes=self.inventory, trace=self.trace)
        scenario = replace(
            scenario,
            machines=tuple(map(self.adjust, scenario.machines)),
            climate=self.climate,
            variables=self.variables,
        )
        return plan(scenario, ReplayOptions(policies=[self.policy], seeds=1, first_seed=self.seed))
