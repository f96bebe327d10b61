"""Runs the pods that are bound to simulated nodes, and acts as the kubelet of the fake ones."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from joulie.api.pods import ENDED_PHASES
from joulie.api.times import format_time
from joulie.api.units import Seconds
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.kube.resources import PODS, Resource
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.pod_jobs import COMPLETE, GROUP, RUN_TAG, job_of, startup_of
from joulie.sim.simulator.pod_status import (
    KILLED,
    NODE_DOWN,
    SUCCEEDED,
    KubeletPod,
    PodState,
    refused_state,
    reported_state,
    running_state,
    status_for,
)
from joulie.sim.world.jobs import Job
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.tasks import Task, WorkProgress

log = logging.getLogger(__name__)

_INDEX = "batch.kubernetes.io/job-completion-index"
KUBELET_PODS = Resource("v1", "Pod", "pods", KubeletPod)


@dataclass(frozen=True)
class ObservedPod:
    """What the kubelet and a run need to know of a pod."""

    uid: str
    namespace: str
    name: str
    node: str
    source: KubeletPod
    state: PodState  # as its status shows it
    deleting: bool
    complete: bool  # annotated so
    unschedulable: bool
    job: Job | str  # or why it cannot be run
    startup_s: Seconds
    # Its place in a run, if it has one.
    run_tag: str
    group: str
    index: int

    @property
    def phase(self) -> str:
        """The phase that its status shows."""
        return self.state.phase


def observed_pod(pod: KubeletPod) -> ObservedPod | None:
    """Summarise a pod, or return `None` if it needs nothing of a kubelet or of a run."""
    meta, phase = pod.metadata, pod.status.phase
    deleting, run_tag = meta.deletion_timestamp is not None, meta.labels.get(RUN_TAG, "")
    if not run_tag and (not pod.spec.node_name or (phase in ENDED_PHASES and not deleting)):
        return None
    job: Job | str
    try:
        job, startup_s = job_of(pod), startup_of(pod)
    except ValueError as exc:
        job, startup_s = str(exc), 0.0
    return ObservedPod(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        node=pod.spec.node_name,
        source=pod,
        state=reported_state(pod),
        deleting=deleting,
        complete=meta.annotations.get(COMPLETE) == "true",
        unschedulable=pod.condition("PodScheduled").reason == "Unschedulable",
        job=job,
        startup_s=startup_s,
        run_tag=run_tag,
        group=meta.annotations.get(GROUP, ""),
        index=abs(int(meta.annotations.get(_INDEX, 0))) if run_tag else 0,
    )


class RunningPod:
    """A pod's task on its node. If a run owns the work, that run also ends the pod."""

    def __init__(
        self, pod: ObservedPod, hardware: PhysicalNode, job: Job, *, owned_by_run: bool
    ) -> None:
        self.pod, self.hardware, self.owned_by_run = pod, hardware, owned_by_run
        self.started_s = hardware.now
        self.counted = False
        self.task = _start(hardware, replace(job, pod=replace(job.pod, namespace=pod.namespace)))
        self._whole_s = self.task.cpu.left_s, self.task.gpu.left_s

    @property
    def done(self) -> bool:
        """Whether its work is finished."""
        return self.task.end_s <= self.hardware.now

    def work_left(self) -> tuple[Seconds, Seconds]:
        """Return the CPU work and the GPU work that are left, in the job's own seconds."""

        def share(work: WorkProgress, whole_s: Seconds) -> float:
            left_s = work.left_s - work.speed * (self.hardware.now - work.since_s)
            return max(0.0, left_s) / whole_s if whole_s else 0.0

        task, (cpu_s, gpu_s) = self.task, self._whole_s
        return (
            task.job.cpu_work_s * share(task.cpu, cpu_s),
            task.job.gpu_work_s * share(task.gpu, gpu_s),
        )


class FakeKubelet:
    """Turns bound pods into tasks of the physics, and writes the status of those on fake nodes."""

    def __init__(self, fleet: SimFleet, debug_log: DebugLog, metrics: Metrics) -> None:
        self._fleet, self._debug_log = fleet, debug_log
        self._metrics = metrics
        self.pods: dict[str, RunningPod] = {}  # by the pod's uid

    @property
    def unfinished(self) -> int:
        """The number of pods that still have work."""
        return sum(not running_pod.done for running_pod in self.pods.values())

    def jobs(self) -> list[dict[str, Any]]:
        """Return the pods at work, as `/debug/jobs` lists them."""
        return [
            {
                "jobId": running_pod.task.job.name,
                "namespace": running_pod.pod.namespace,
                "pod": running_pod.pod.name,
                "node": running_pod.pod.node,
                "class": running_pod.task.job.workload_class,
                "startedAt": format_time(running_pod.started_s),
                "gpus": running_pod.task.gpus,
                "speed": running_pod.task.speed,
                "completed": running_pod.done,
            }
            for running_pod in self.pods.values()
        ]

    def held_gpus(self, node: str) -> dict[tuple[str, str], tuple[int, ...]]:
        """Return the GPUs that each pod at work on a node has, by its namespace and name."""
        return {
            (each.pod.namespace, each.pod.name): each.task.gpus
            for each in self.pods.values()
            if each.pod.node == node and each.task in each.hardware.tasks
        }

    def gpu_holders(self) -> dict[tuple[str, int], ObservedPod]:
        """Return the pod that has each GPU in use, by the GPU's node and index."""
        return {(each.pod.node, i): each.pod for each in self._gpu_pods() for i in each.task.gpus}

    def fake_gpu_pods(self) -> list[RunningPod]:
        """Return the GPU pods at work on fake nodes, where no real container runs."""
        nodes = self._fleet.nodes
        return [each for each in self._gpu_pods() if nodes[each.pod.node].description.fake]

    def _gpu_pods(self) -> Iterator[RunningPod]:
        return (e for e in self.pods.values() if e.task.gpus and e.task in e.hardware.tasks)

    def sync_pods(
        self, pods: Mapping[str, ObservedPod], run_work: Mapping[str, Job | None]
    ) -> None:
        """Give each node's hardware the work of its pods. On a real node, only once they run.

        `run_work` replaces what a pod says of its work, by its uid; `None` is no work.
        """
        wanted = {
            pod.uid: (node.hardware, pod, job)
            for pod in pods.values()
            if (node := self._fleet.ready_node(pod.node))
            and isinstance(job := run_work.get(pod.uid, pod.job), Job)
            and not (pod.deleting or pod.complete or pod.phase in ENDED_PHASES)
            and (node.description.fake or pod.phase == "Running")
        }
        for uid, running_pod in list(self.pods.items()):
            if running_pod.done and not running_pod.counted:
                self._count(running_pod)
            stays = uid in wanted and wanted[uid][0] is running_pod.hardware
            if not stays or running_pod.owned_by_run != (uid in run_work):
                del self.pods[uid]
                if running_pod.task in running_pod.hardware.tasks:
                    running_pod.hardware.remove(running_pod.task)
        for uid, (hardware, pod, job) in wanted.items():
            if uid not in self.pods:
                self.pods[uid] = RunningPod(pod, hardware, job, owned_by_run=uid in run_work)

    async def report(self, client: KubeClient, pods: Mapping[str, ObservedPod]) -> None:
        """Write the status of the pods on fake nodes. A failed write waits for the next call."""
        for key in list(pods):
            if pod := pods.get(key):  # the watch goes on during each write
                try:
                    await self._report(client, pod)
                except (Conflict, NotFound):
                    continue  # the watch is about to tell
                except KubeError as exc:
                    log.warning("cannot update pod %s/%s: %s", pod.namespace, pod.name, exc)

    async def _report(self, client: KubeClient, pod: ObservedPod) -> None:
        node, now = self._fleet.nodes.get(pod.node), self._fleet.now
        if not (node and node.in_cluster and node.description.fake):
            return
        up, running_pod = node.hardware.is_up, self.pods.get(pod.uid)
        if (state := self._state_of(pod, node_up=up)) != pod.state:
            status = status_for(
                pod.source, state, running_pod.started_s if running_pod else now, now
            )
            # The version keeps the write off a newer pod, and off conditions that others have set.
            version = {"resourceVersion": pod.source.metadata.resource_version}
            patch = {"metadata": version, "status": status}
            await client.patch(PODS, pod.name, patch, namespace=pod.namespace, subresource="status")
        if pod.deleting and up:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            await client.delete(PODS, pod.name, pod.namespace, options)

    def _state_of(self, pod: ObservedPod, *, node_up: bool) -> PodState:
        running_pod = self.pods.get(pod.uid)
        if pod.phase in ENDED_PHASES or not node_up:
            return NODE_DOWN if pod.phase == "Running" else pod.state
        if pod.complete or (running_pod and running_pod.done and not running_pod.owned_by_run):
            return SUCCEEDED
        if pod.deleting:  # a server stops cleanly, but a Job must not count work that was cut short
            return SUCCEEDED if pod.source.is_service else KILLED
        if running_pod:
            running_s = self._fleet.now - running_pod.started_s
            return running_state(pod.source, pod.state, running_s, pod.startup_s)
        return refused_state(pod.source, pod.job) if isinstance(pod.job, str) else pod.state

    def _count(self, running_pod: RunningPod) -> None:
        running_pod.counted, job, node = True, running_pod.task.job, running_pod.pod.node
        self._metrics.jobs_completed.labels(job.workload_class, node).inc()
        self._metrics.job_time.observe(seconds := running_pod.task.end_s - running_pod.started_s)
        self._debug_log.add_event("job_completed", node, {"job": job.name, "seconds": seconds})


def _start(hardware: PhysicalNode, job: Job) -> Task:
    """Shared GPUs can outnumber the physical ones; a pod that finds none free only takes time."""
    free = hardware.machine.gpu_count - sum(len(task.gpus) for task in hardware.tasks)
    if job.gpus > free:
        job = replace(job, gpus=free, cpu_work_s=job.cpu_work_s if free else job.duration_s)
    return hardware.add(job, paused=bool(job.gang))
