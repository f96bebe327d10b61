"""Replays a small workload, and records what happened to Joulie and what it answered."""

import random
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

from joulie.api.hardware import NodeHardware
from joulie.api.hosts import HostStatus
from joulie.api.twin import ControlStatus
from joulie.control.budgets.planner import BudgetPlan
from joulie.control.planner import Plan
from joulie.control.pods import PodInfo
from joulie.control.policy import Scores
from joulie.control.readings import Readings
from joulie.sim.replay import engine, objects
from joulie.sim.replay.cluster import SimulatedCluster
from joulie.sim.replay.settings import ReplaySettings
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.sleep import PowerState

MACHINES = [
    *(Machine(f"cpu-{n}", "AMD_EPYC_9654", 2, 192, 768) for n in range(2)),
    *(Machine(f"old-{n}", "INTEL_XEON_GOLD_6530", 2, 64, 256) for n in range(2)),
    *(
        Machine(f"gpu-{n}", "AMD_EPYC_9654", 2, 192, 1536, "NVIDIA_H100_NVL", 4, "NVIDIA-H100-NVL")
        for n in range(3)
    ),
]
# Short enough for nodes to leave the pool and to fall asleep between the two waves of jobs.
VARIABLES = {"SLEEP_AFTER": "3m", "ADAPTIVE_POOL_HOLD": "2m", "QUEUE_PERF_PER_HP_NODE": "2"}


def jobs():
    """Two waves, of which the second is more than the fleet holds."""
    chance, made = random.Random(1), []
    for start_s, count in ((0, 8), (1200, 28)):
        for _ in range(count):
            gpus, work_s = chance.choice([0, 0, 1, 2, 4]), chance.uniform(150, 420)
            job = Job(
                name=f"job-{len(made)}",
                submit_s=start_s + chance.randrange(240),
                cpu_work_s=0 if gpus else work_s,
                gpu_work_s=work_s if gpus else 0,
                cores=8 * gpus or chance.choice([16, 32, 60]),
                memory_gib=chance.choice([16, 64]),
                gpus=gpus,
                gpu_vendor="nvidia" if gpus else "",
                performance=chance.random() < 0.3,
            )
            made.append(job)
    return made


# What happens to Joulie.
class PodChanged(NamedTuple):
    key: str
    pod: PodInfo | None


class Measured(NamedTuple):
    readings: Readings


class AgentReported(NamedTuple):
    node: str
    status: ControlStatus


class HardwarePublished(NamedTuple):
    hardware: NodeHardware


class MachineSwitched(NamedTuple):
    node: str
    status: HostStatus
    off: bool


# What it answers.
class Planned(NamedTuple):
    plan: Plan
    asked_for: bool  # by a change since the last plan


class BudgetsPlanned(NamedTuple):
    plan: BudgetPlan


class Filtered(NamedTuple):
    pod: PodInfo
    passed: dict[str, bool]


class Scored(NamedTuple):
    pod: PodInfo
    nodes: list[str]
    scores: Scores


@dataclass
class Recording:
    variables: dict[str, str]
    nodes: list
    budgets: list
    events: list  # each with its time
    resets: list  # the calls to the BMCs: time, node and kind

    def of(self, kind):
        return [event for _, event in self.events if isinstance(event, kind)]


class _RecordedCluster(SimulatedCluster):
    def __init__(self, fleet, installation, *more):
        super().__init__(fleet, installation, *more)
        state = self.state
        nodes, budgets = list(state.nodes.values()), list(state.budgets.values())
        self.recording = Recording(installation.variables, nodes, budgets, [], [])
        self._asked = False
        self._listen(self._telemetry, "measure", lambda readings, *_: Measured(readings))
        self._listen(state, "set_hardware", lambda _, name, hardware: HardwarePublished(hardware))
        self._listen(self._planner, "plan", self._planned)
        self._listen(self._plugin, "score", self._scored)
        if self._budgets:
            self._listen(self._budgets, "plan", lambda plan, *_: BudgetsPlanned(plan))
        self._listen(fleet, "shut_down", lambda _, row: self._reset(row, "GracefulShutdown"))
        self._listen(fleet, "power_on", lambda _, row: self._reset(row, "On"))

    def set_pod(self, key, pod):
        self._note(PodChanged(key, pod))
        super().set_pod(key, pod)

    def filter(self, pod, rows):
        passed = super().filter(pod, rows)
        self._note(Filtered(pod, dict(zip(self._name_column[rows], passed.tolist(), strict=True))))
        return passed

    def _changed(self, change):
        self._asked |= self._planner.needs_replan(change)
        super()._changed(change)

    def _enforce(self, arrived):
        super()._enforce(arrived)
        self._note(AgentReported(self._names[arrived.row], self._agents[arrived.row].report))

    def _machine_switched(self, row):
        name, machine = self._names[row], self._fleet.nodes[row]
        node = objects.with_power(self.state.nodes[name].node, machine.boots, ready=machine.is_up)
        self._note(MachineSwitched(name, node.status, machine.power_state is PowerState.OFF))
        super()._machine_switched(row)

    def _planned(self, plan, *_):
        asked, self._asked = self._asked, False
        return Planned(plan, asked)

    def _scored(self, scores, pod, rows, _):
        return Scored(pod, [self.state.table.names[row] for row in rows], scores)

    def _reset(self, row, kind):
        self.recording.resets.append((self.epoch + self._fleet.now, self._names[row], kind))

    def _note(self, event):
        if event:
            self.recording.events.append((self.epoch + self._fleet.now, event))

    def _listen(self, part, method, describe):
        original = getattr(part, method)

        def noted(*args):
            answer = original(*args)
            self._note(describe(answer, *args))
            return answer

        setattr(part, method, noted)


def record(policy, budgets=()):
    made = []

    def recorded(*args):
        made.append(_RecordedCluster(*args))
        return made[0]

    with mock.patch.object(engine, "SimulatedCluster", recorded):
        settings = ReplaySettings(VARIABLES)
        engine.simulate(MACHINES, jobs(), policy, 1, settings=settings, budgets=budgets)
    return made[0].recording
