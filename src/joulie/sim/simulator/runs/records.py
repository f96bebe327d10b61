"""`run.json`: all that is known of a run. It is both the result and what a restart resumes from.

Times are seconds on the run's own clock, which stands still while the simulator is down.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct

from joulie.api.units import Joules, Seconds
from joulie.sim.simulator.runs.options import RunOptions
from joulie.sim.world.jobs import Job

JobState: TypeAlias = Literal[
    "notDue", "pending", "scheduled", "running", "completed", "failed", "incomplete"
]
Stall: TypeAlias = Literal["gangIncomplete", "noProgress"]

ACTIVE: tuple[JobState, ...] = ("pending", "scheduled", "running")


class JobRecord(Struct, rename="camel"):
    """One job of a run: its state, its times, the work that it has left and its energy."""

    id: str
    workload_class: str
    workload_id: str
    workload_type: str
    due_seconds: Seconds
    # Work still to do, in seconds on the reference hardware.
    cpu_left_seconds: Seconds
    gpu_left_seconds: Seconds
    state: JobState = "notDue"
    reason: str = ""  # why it failed
    created: bool = False  # its pod or Job was accepted
    pod_uid: str = ""
    node: str = ""
    started_seconds: Seconds | None = None
    progressed_seconds: Seconds = 0.0
    ended_seconds: Seconds | None = None
    ideal_seconds: Seconds | None = None  # its run time on that node without limits
    stalled: bool = False
    stall: Stall | None = None  # the latest, even if it is over
    seconds_by_node_class: dict[str, Seconds] = {}
    cpu_joules: Joules = 0.0
    gpu_joules: Joules = 0.0
    released: bool = False  # nothing of it is left to end in the cluster

    def latency(self, metric: str) -> float | None:
        """Return the job's `duration`, `queueWait`, `runTime` or `slowdown`, once it has one."""
        started, ended = self.started_seconds, self.ended_seconds
        if started is None:
            return None
        if metric == "queueWait":
            return started - self.due_seconds
        if ended is None or self.state != "completed" or not self.ideal_seconds:
            return None
        if metric == "slowdown":
            return round((ended - started) / self.ideal_seconds, 5)
        return ended - (self.due_seconds if metric == "duration" else started)


class NodeEnergy(Struct, rename="camel"):
    """One node's energy during a run.

    The CPU, GPU and platform joules add up to the wall's. The run's jobs, idling and other pods
    share the first two between them.
    """

    profile: str
    cpu_joules: Joules = 0.0
    gpu_joules: Joules = 0.0
    platform_joules: Joules = 0.0
    idle_joules: Joules = 0.0
    other_pods_joules: Joules = 0.0

    @property
    def wall_joules(self) -> Joules:
        """The node's energy at the wall."""
        return self.cpu_joules + self.gpu_joules + self.platform_joules


class RunRecord(Struct, rename="camel"):
    """The content of `run.json`."""

    version: Literal[1]
    run_id: str
    started_at: str
    cluster_name: str
    options: RunOptions
    jobs: list[JobRecord]
    trace_sha256: str = ""
    phase: Literal["running", "finished", "aborted"] = "running"
    elapsed_seconds: Seconds = 0.0
    progressed_seconds: Seconds = 0.0
    stalled: bool = False
    stalls: int = 0
    groups_submitted: int = 0
    nodes: dict[str, NodeEnergy] = {}

    def job_counts(self) -> dict[str, int]:
        """Return the number of jobs in all, in each state, and stalled."""
        states = Counter(job.state for job in self.jobs)
        return {
            "total": len(self.jobs),
            **{state: states[state] for state in get_args(JobState)},
            "stalled": sum(job.stalled for job in self.jobs),
        }

    def energy(self) -> dict[str, Any]:
        """Return the energy at the wall, and the parts that add up to it."""
        by_class: dict[str, Joules] = {}
        for job in self.jobs:
            earlier = by_class.get(job.workload_class, 0.0)
            by_class[job.workload_class] = earlier + job.cpu_joules + job.gpu_joules
        nodes = self.nodes.values()
        return {
            "totalJoules": sum(node.wall_joules for node in nodes),
            "byClassJoules": by_class,
            "idleJoules": sum(node.idle_joules for node in nodes),
            "otherPodsJoules": sum(node.other_pods_joules for node in nodes),
            "platformJoules": sum(node.platform_joules for node in nodes),
        }


def job_records(jobs: Sequence[Job]) -> list[JobRecord]:
    """Return a record for each job, none of them due yet."""
    return [
        JobRecord(
            id=job.name,
            workload_class=job.workload_class,
            workload_id=job.pod.workload_id,
            workload_type=job.pod.workload_type,
            due_seconds=job.submit_s,
            cpu_left_seconds=job.cpu_work_s,
            gpu_left_seconds=job.gpu_work_s,
        )
        for job in jobs
    ]
