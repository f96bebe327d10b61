"""The simulator's standalone mode: one policy and the baseline, on one inventory and trace."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from joulie.sim.replay.experiment import Experiment, Options, plan
from joulie.sim.world.facility import Climate
from joulie.sim.world.machines import Machine
from joulie.sim.world.workloads.scenario import load_scenario


@dataclass(frozen=True)
class Standalone:
    inventory: Path
    trace: Path
    policy: str
    variables: Mapping[str, str]
    seed: int
    climate: Climate
    adjust: Callable[[Machine], Machine]  # gives a machine the figures that its user stated

    def experiment(self) -> Experiment:
        scenario = load_scenario("mixed", nodes=self.inventory, trace=self.trace)
        scenario = replace(
            scenario,
            machines=tuple(map(self.adjust, scenario.machines)),
            climate=self.climate,
            variables=self.variables,
        )
        return plan(scenario, Options(policies=[self.policy], seeds=1, first_seed=self.seed))
