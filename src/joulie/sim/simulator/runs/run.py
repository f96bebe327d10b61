"""One run, from step to step: which jobs are due, at work, stalled or over. It does no I/O."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from joulie.api.units import Seconds
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.kubelet import FakeKubelet, ObservedPod, RunningPod
from joulie.sim.simulator.runs.energy import RunEnergy
from joulie.sim.simulator.runs.groups import SubmissionGroup, run_tag
from joulie.sim.simulator.runs.records import ACTIVE, JobRecord, JobState, RunRecord
from joulie.sim.world.jobs import Job

# Takes an event's name, such as `job.started`, and the job that it concerns.
EmitEvent: TypeAlias = Callable[[str, JobRecord | None], None]


class WorkloadRun:
    """The state machine of one run, which keeps its record up to date from the pods and nodes."""

    def __init__(
        self,
        record: RunRecord,
        groups: Sequence[SubmissionGroup],
        fleet: SimFleet,
        kubelet: FakeKubelet,
        emit: EmitEvent,
    ) -> None:
        self.record, self.groups, self._emit = record, groups, emit
        self.jobs = {job.id: job for job in record.jobs}
        self.pods: dict[str, ObservedPod] = {}  # by job, as of the last step
        self.ending = {
            job.id: job
            for job in record.jobs
            if job.state in ("completed", "failed") and not job.released
        }
        self.over = record.phase != "running"  # the clock and the meters have stopped
        self._fleet, self._kubelet = fleet, kubelet
        self.tag = run_tag(record.run_id)
        self._groups = {(group.namespace, group.name): group for group in groups}
        self._group_of = {job.name: group for group in groups for job in group.jobs}
        self._stated = {job.name: job for group in groups for job in group.jobs}
        self._active = {job.id: job for job in record.jobs if job.state in ACTIVE}
        self._unfinished_in_gang = Counter(
            job.gang for job in self._stated.values() if self.jobs[job.name].state != "completed"
        )
        self._energy = RunEnergy(fleet, record.nodes)
        self._origin: Seconds | None = None

    @property
    def all_submitted(self) -> bool:
        """Whether every group's object has been created or refused."""
        return self.record.groups_submitted == len(self.groups)

    def step(self, pods: Mapping[str, ObservedPod], node_classes: Mapping[str, str]) -> None:
        """Account for the fleet's last step, and give the nodes the work of these pods.

        It calls `FakeKubelet.sync_pods` itself. `node_classes` are the twins' classes by node.
        """
        if not self.over:
            self._account(node_classes)
        self._observe(pods.values())
        self._kubelet.sync_pods(pods, self._run_work())
        if self.over:
            return
        self._start_work()
        self._find_stalls()
        long_enough = self.record.elapsed_seconds >= self.record.options.min_duration_seconds
        if self.all_submitted and not self._active and long_enough:
            self.stop()

    def submit(self, group: SubmissionGroup, *, adopted: bool = False, refusal: str = "") -> None:
        """Record that the next group's object exists, or was refused."""
        self.record.groups_submitted += 1
        for job in (self.jobs[each.name] for each in group.jobs):
            job.state, self._active[job.id] = "pending", job
            if refusal:
                self._fail(job, refusal)
                self.release(job)
            else:
                job.created = True
                self._emit("job.adopted" if adopted else "job.submitted", job)

    def releasable(self) -> list[tuple[SubmissionGroup, list[JobRecord]]]:
        """Return the jobs whose pods may be ended now, by group.

        A Job is deleted only once all its jobs are over, since deleting one pod would fail the
        rest.
        """
        ended: dict[str, list[JobRecord]] = {}
        for job in self.ending.values():
            ended.setdefault(self._group_of[job.id].name, []).append(job)
        groups = [(self._group_of[jobs[0].id], jobs) for jobs in ended.values()]
        if self.record.options.completion == "kwok":
            return groups
        return [each for each in groups if not any(j.name in self._active for j in each[0].jobs)]

    def release(self, job: JobRecord) -> None:
        """Record that nothing of an ended job is left to end in the cluster."""
        self.ending.pop(job.id).released = True

    def stop(self) -> None:
        """Stop the run's clock and meters. The jobs that have not ended become incomplete."""
        self.over = True
        self._energy.close()
        self._active.clear()
        for job in self.record.jobs:
            if job.state in ("notDue", *ACTIVE):
                job.state, job.stalled = "incomplete", False
                self._emit("job.incomplete", job)

    def _at_work(self) -> list[tuple[JobRecord, RunningPod]]:
        running_pod = self._kubelet.pods
        return [
            (job, each)
            for job in self._active.values()
            if (each := running_pod.get(job.pod_uid)) and each.owned_by_run
        ]

    def _account(self, node_classes: Mapping[str, str]) -> None:
        record, now = self.record, self._fleet.now
        if self._origin is None:
            self._origin = now - record.elapsed_seconds
        before, record.elapsed_seconds = record.elapsed_seconds, now - self._origin
        at_work = self._at_work()
        self._energy.charge({running_pod.task: job for job, running_pod in at_work})
        for job, running_pod in at_work:
            if node_class := node_classes.get(job.node):
                spent = min(running_pod.task.end_s - self._origin, record.elapsed_seconds) - before
                seconds = job.seconds_by_node_class
                seconds[node_class] = seconds.get(node_class, 0.0) + max(0.0, spent)
            if not running_pod.task.paused and running_pod.task.speed > 0:
                job.cpu_left_seconds, job.gpu_left_seconds = running_pod.work_left()
                job.progressed_seconds = record.progressed_seconds = record.elapsed_seconds
            if running_pod.done:
                self._end(job, "completed", running_pod.task.end_s - self._origin)

    def _observe(self, pods: Iterable[ObservedPod]) -> None:
        self.pods = {}
        for pod in pods:
            group = self._groups.get((pod.namespace, pod.group))
            if pod.run_tag == self.tag and group and pod.index < len(group.jobs):
                job = self.jobs[group.jobs[pod.index].name]
                if job.pod_uid in ("", pod.uid):
                    self.pods[job.id] = pod
        for job in list(self._active.values()):
            if seen := self.pods.get(job.id):
                self._follow_pod(job, seen)
            elif job.pod_uid:
                self._fail(job, "its pod was deleted")

    def _follow_pod(self, job: JobRecord, pod: ObservedPod) -> None:
        job.pod_uid, now = pod.uid, self.record.elapsed_seconds
        if pod.node and job.state == "pending":
            job.state, job.node = "scheduled", pod.node
            job.progressed_seconds = self.record.progressed_seconds = now
            self._emit("job.scheduled", job)
        if pod.complete:  # by an earlier simulator that kept no files, or by hand
            self._end(job, "completed", now)
        elif pod.deleting:
            self._fail(job, "its pod was deleted")
        elif pod.phase == "Failed":
            self._fail(job, "its pod failed")
        elif pod.phase == "Succeeded":
            self._fail(job, "its pod ended before its work; apply the pod-complete Stage")

    def _run_work(self) -> dict[str, Job | None]:
        run_work: dict[str, Job | None] = {}
        for name, pod in self.pods.items():
            job = self.jobs[name]
            if job.state in ACTIVE:
                cpu_s, gpu_s = job.cpu_left_seconds, job.gpu_left_seconds
                run_work[pod.uid] = replace(self._stated[name], cpu_work_s=cpu_s, gpu_work_s=gpu_s)
            elif job.state != "incomplete":
                run_work[pod.uid] = None
        return run_work

    def _start_work(self) -> None:
        """A gang advances only while all its members that have work left are at work."""
        at_work = self._at_work()
        present = Counter(running_pod.task.job.gang for _, running_pod in at_work)
        for job, running_pod in at_work:
            task, gang = running_pod.task, running_pod.task.job.gang
            job.state = "running"
            job.ideal_seconds = job.ideal_seconds or task.ideal_s
            held = bool(gang) and present[gang] < self._unfinished_in_gang[gang]
            if held != task.paused:
                running_pod.hardware.set_paused(task, held)
            if not held and job.started_seconds is None:
                job.started_seconds = job.progressed_seconds = self.record.elapsed_seconds
                self._emit("job.started", job)

    def _find_stalls(self) -> None:
        record, options = self.record, self.record.options
        for job in [job for job in self._active.values() if job.state == "running"]:
            still_s = record.elapsed_seconds - job.progressed_seconds
            was_stalled, job.stalled = job.stalled, still_s >= options.stall_report_seconds
            if job.stalled and not was_stalled:
                running_pod = self._kubelet.pods.get(job.pod_uid)
                job.stall = (
                    "gangIncomplete" if running_pod and running_pod.task.paused else "noProgress"
                )
                self._emit("job.stalled", job)
            if options.force_complete_seconds and still_s >= options.force_complete_seconds:
                self._fail(job, f"it made no progress for {still_s:.0f} s")
        if not self._active:
            record.progressed_seconds = record.elapsed_seconds
        still_s = record.elapsed_seconds - record.progressed_seconds
        waiting = (pod for name, pod in self.pods.items() if self.jobs[name].state == "pending")
        stalled = still_s >= options.stall_report_seconds and all(p.unschedulable for p in waiting)
        if stalled and not record.stalled:
            record.stalls += 1
            self._emit("run.stalled", None)
        record.stalled = stalled

    def _fail(self, job: JobRecord, reason: str) -> None:
        job.reason = reason
        self._end(job, "failed", self.record.elapsed_seconds)

    def _end(self, job: JobRecord, state: JobState, at_s: Seconds) -> None:
        job.state, job.ended_seconds, job.stalled = state, at_s, False
        if state == "completed":
            job.cpu_left_seconds = job.gpu_left_seconds = 0.0
            self._unfinished_in_gang[self._stated[job.id].gang] -= 1
        self.ending[job.id] = self._active.pop(job.id)
        self.record.progressed_seconds = self.record.elapsed_seconds
        self._emit(f"job.{state}", job)
