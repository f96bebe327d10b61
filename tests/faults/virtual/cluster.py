"""Kubernetes' own part: the kubelets, the scheduler, evictions and the workloads' controllers."""

import base64
import itertools
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from joulie.api import labels
from joulie.api.taints import SOFT_TAINTS
from joulie.kube.errors import Throttled
from joulie.sim.replay.objects import node_of
from joulie.sim.replay.scheduler import Scheduler
from joulie.sim.world.jobs import Job
from joulie.sim.world.manifests import system_uuid
from joulie.sim.world.sleep import PowerState
from tests.faults.virtual.servers import MACHINES, Server
from tests.faults.virtual.store import Store, merged
from tests.support.cluster import pod_manifest

SLOW_BINDING = "binding is slow"
SCHEDULER = "scheduler"
_UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
_FOREIGN = {"key": "example.com/other-writer", "effect": "PreferNoSchedule"}
_NODE_GRACE_S = 40
_FOR_EVER = 1e9


def work(name, cores, gpus=0, **more):
    """What a pod runs. Its kubelet ends it, so the physics never does."""
    seconds = (0.0, _FOR_EVER) if gpus else (_FOR_EVER, 0.0)
    return Job(name, 0.0, *seconds, cores, 2 * cores, gpus, **more)


@dataclass(eq=False)
class Workload:
    """A ReplicaSet, or a Job whose pods each run for `seconds`."""

    name: str
    work: Job
    wanted: int
    seconds: float | None = None
    max_unavailable: int | None = None  # of its disruption budget
    pods: list = field(default_factory=list)  # without those that are being deleted

    @property
    def key(self):
        return f"default/{self.name}"

    @property
    def ready(self):
        return sum(pod.ready for pod in self.pods)


@dataclass(eq=False)
class Pod:
    key: str
    owner: Workload
    created_at: float
    chosen: Server | None = None  # by the scheduler
    server: Server | None = None  # once it is bound
    task: object = None  # while it runs
    ready: bool = False
    was_ready: bool = False
    deleting: bool = False
    timer: object = None  # of its kubelet's next step


class Cluster:
    """`on_disruption` hears of each pod that Joulie is about to take from its workload."""

    def __init__(self, world):
        self.store = store = Store(world)
        self.servers = {machine.name: Server(world, machine) for machine in MACHINES}
        self.workloads, self.pods = [], {}
        self.foreign_taints = {m.name: msgspec.to_builtins(list(m.taints)) for m in MACHINES}
        self.on_disruption = []
        self._world, self._numbers, self._sync_is_due = world, itertools.count(), False
        self._scheduler = Scheduler(MACHINES, [work("cpu", 1), work("gpu", 1, 1)], world.chance)
        self._rows = list(self.servers.values())
        for server in self._rows:
            self._register(server)
        store.listeners["Node"].append(self._sync_soon)
        store.listeners["Job"].append(self._sync_soon)

    def taints(self, name):
        return self.store.get("Node", name)["spec"].get("taints", [])

    def pods_on(self, server):
        return [pod for pod in self.pods.values() if pod.server is server]

    def has_room_for(self, pod):
        """Whether some node would take the pod, if it were on and had only its lasting taints."""
        request = self._scheduler.request(pod.owner.work)
        rows = self._scheduler.allowed[request.rules].nonzero()[0].tolist()
        return any(self._scheduler.has_room(request, row) for row in rows)

    def add(self, workload, annotations=None, *, suspend=False):
        self.workloads.append(workload)
        metadata = {"name": workload.name, "namespace": "default"}
        if workload.seconds:
            spec = {"suspend": suspend, "template": self._manifest(workload, "")}
            spec |= {"parallelism": workload.wanted, "completions": workload.wanted}
            metadata["annotations"] = annotations or {}
            self.store.create("Job", {"metadata": metadata, "spec": spec})
        elif workload.max_unavailable:
            spec = {"selector": {"matchLabels": {"app": workload.name}}}
            spec["maxUnavailable"] = workload.max_unavailable
            self.store.create("PodDisruptionBudget", {"metadata": metadata, "spec": spec})
        self._sync_soon()

    def scale(self, workload, replicas):
        workload.wanted = replicas
        self._world.note(f"{workload.name} is scaled to {replicas}")
        self._sync_soon()

    def bind_late(self, job, name, seconds):
        """Add a Job whose pod the scheduler had chosen this node for, if it has the room."""
        request, server = self._scheduler.request(job.work), self.servers[name]
        if has_room := self._scheduler.has_room(request, self._rows.index(server)):
            self.add(job)
            self._assume(self._create_pod(job), server, seconds)
        return has_room

    def evict(self, key, options):
        self.store.check_uid("Pod", key, options)
        pod = self.pods[key]
        if pod.owner.max_unavailable and pod.ready and not _disruptions_allowed(pod.owner):
            raise Throttled("the eviction would break a disruption budget")
        self.delete("Pod", key, options)

    def delete(self, kind, key, options):
        self.store.check_uid(kind, key, options)
        if kind != "Pod":
            self.store.delete(kind, key)
        elif not (pod := self.pods[key]).deleting:
            for listener in self.on_disruption:
                listener(pod)
            self._terminate(pod)

    def meddle(self, kind, key):
        """Change an object as another controller might. Returns whether it exists."""
        if key not in self.store.objects[kind]:
            return False
        if kind == "Node":
            self._set_taint(key, _FOREIGN, wanted=_FOREIGN not in self.foreign_taints[key])
        else:
            note = {"example.com/seen": str(self.store.version)}
            self.store.patch(kind, key, {"metadata": {"annotations": note}})
        return True

    def _register(self, server):
        name, node = server.name, msgspec.to_builtins(node_of(server.machine, labels.POWER_PROFILE))
        identity = {"nodeInfo": {"systemUUID": system_uuid(name)}}
        self.store.create("Node", merged(node, {"spec": {}, "status": identity}))
        keys = {"node": name, "address": f"https://bmc.invalid/{name}"}
        keys |= {"username": "joulie", "password": "unused"}
        metadata = {"name": name, "namespace": "joulie-system", "labels": {labels.BMC: "true"}}
        data = {key: base64.b64encode(value.encode()).decode() for key, value in keys.items()}
        self.store.create("Secret", {"metadata": metadata, "data": data})
        server.on_power.append(self._power_changed)

    def _set_taint(self, name, taint, *, wanted):
        def changed(taints):
            return [each for each in taints if each != taint] + [taint] * wanted

        self.foreign_taints[name] = changed(self.foreign_taints[name])
        if (taint in self.taints(name)) != wanted:
            self.store.patch("Node", name, {"spec": {"taints": changed(self.taints(name))}})

    def _power_changed(self, server):
        if server.state is PowerState.ON:
            self._world.after(1, 4, self._report_node, server, server.boots, True)
            return
        for pod in self.pods_on(server):
            self._halt(pod)
        self._world.loop.call_later(_NODE_GRACE_S, self._report_node, server, server.boots, False)

    def _report_node(self, server, boots, is_up):
        """A kubelet reports its boot, or the node controller misses its heartbeats."""
        if server.boots != boots or is_up != (server.state is PowerState.ON):
            return
        status = {"conditions": [{"type": "Ready", "status": "True" if is_up else "Unknown"}]}
        status["nodeInfo"] = {"bootID": f"boot-{boots}"}
        self.store.patch("Node", server.name, {"status": status}, "status")
        self._set_taint(server.name, _UNREACHABLE, wanted=not is_up)
        for pod in self.pods_on(server):
            self._report_pod(pod)
            self._resume(pod)

    def _sync_soon(self, *_):
        if not self._sync_is_due:
            self._sync_is_due = True
            self._world.loop.call_later(0.1, self._sync)

    def _sync(self):
        self._sync_is_due = False
        for workload in self.workloads:
            wanted = self._sync_job(workload) if workload.seconds else workload.wanted
            while len(workload.pods) > wanted:
                self._terminate(min(reversed(workload.pods), key=lambda pod: pod.ready))
            while len(workload.pods) < wanted:
                self._create_pod(workload)
            if workload.max_unavailable:
                status = {"observedGeneration": 1, "expectedPods": wanted}
                status["desiredHealthy"] = wanted - workload.max_unavailable
                status["disruptionsAllowed"] = _disruptions_allowed(workload)
                self.store.patch("PodDisruptionBudget", workload.key, {"status": status}, "status")
        self.workloads = [each for each in self.workloads if each.wanted or not each.seconds]
        self._schedule()

    def _sync_job(self, job):
        """Bring a Job's status up to date, and return how many pods it should have."""
        stored = self.store.get("Job", job.key)
        active = 0 if stored["spec"]["suspend"] else job.wanted
        status = {"active": active, "succeeded": stored["spec"]["completions"] - job.wanted}
        if active and "startTime" not in stored.get("status", {}):
            status["startTime"] = self._world.stamp
        if not job.wanted:
            status["conditions"] = [{"type": "Complete", "status": "True"}]
        self.store.patch("Job", job.key, {"status": status}, "status")
        return active

    def _manifest(self, workload, name):
        job = workload.work
        requests = {"cpu": str(job.cores), "memory": f"{job.memory_gib}Gi"}
        requests |= {"nvidia.com/gpu": str(job.gpus)} if job.gpus else {}
        pod = pod_manifest(name, performance=job.performance, requests=requests)
        owner = {"kind": "Job" if workload.seconds else "ReplicaSet", "name": workload.name}
        metadata = {"namespace": "default", "labels": {"app": workload.name}}
        metadata["ownerReferences"] = [owner | {"controller": True}]
        restarts = "OnFailure" if workload.seconds else "Always"
        return merged(pod, {"metadata": metadata, "spec": {"restartPolicy": restarts}})

    def _create_pod(self, workload):
        name = f"{workload.name}-{next(self._numbers)}"
        self.pods[f"default/{name}"] = pod = Pod(f"default/{name}", workload, self._world.now)
        workload.pods.append(pod)
        self.store.create("Pod", self._manifest(workload, name) | {"status": {"phase": "Pending"}})
        return pod

    def _schedule(self):
        world, scheduler = self._world, self._scheduler
        if not (pending := [pod for pod in self.pods.values() if not pod.chosen]):
            return
        taints, soft = [self.taints(name) for name in self.servers], {t.key for t in SOFT_TAINTS}
        scheduler.untainted[:] = [all(t["effect"] != "NoSchedule" for t in own) for own in taints]
        scheduler.ranks = np.array([sum(t["key"] in soft for t in own) for own in taints])
        for pod in pending:
            request = scheduler.request(pod.owner.work)
            row = scheduler.choose(request, None, scheduler.feasible(request))
            if row is None:
                refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
                self.store.patch("Pod", pod.key, {"status": {"conditions": [refused]}}, "status")
                continue
            delay = world.chance.uniform(0.01, 0.2)
            if fault := world.armed(SCHEDULER, (SLOW_BINDING,)):
                world.strike(fault, world.now + (delay := fault.seconds))
            self._assume(pod, self._rows[row], delay)

    def _assume(self, pod, server, seconds):
        self._scheduler.bind(self._scheduler.request(pod.owner.work), self._rows.index(server))
        pod.chosen, pod.timer = server, self._world.loop.call_later(seconds, self._bind, pod)

    def _bind(self, pod):
        pod.server = pod.chosen
        self._world.note(f"{pod.key} is bound to {pod.server.name}")
        bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self._world.stamp}
        patch = {"spec": {"nodeName": pod.server.name}, "status": {"conditions": [bound]}}
        self.store.patch("Pod", pod.key, patch)
        self._resume(pod)

    def _resume(self, pod):
        """Have the kubelet take the pod's next step, if it is there to."""
        if pod.server.state is PowerState.ON and (pod.deleting or not pod.task):
            pod.timer.cancel()
            pod.timer = self._world.after(1, 3, self._remove if pod.deleting else self._start, pod)

    def _start(self, pod):
        server = pod.server
        pod.task = server.change(server.node.add, replace(pod.owner.work, name=pod.key))
        self._report_pod(pod)
        pod.timer = self._world.after(2, 12, self._become_ready, pod)

    def _become_ready(self, pod):
        pod.ready = pod.was_ready = True
        self._report_pod(pod)
        if pod.owner.seconds:
            pod.timer = self._world.loop.call_later(pod.owner.seconds, self._succeed, pod)

    def _succeed(self, pod):
        pod.owner.wanted -= 1
        pod.owner.pods.remove(pod)
        self._remove(pod)

    def _report_pod(self, pod):
        bound = self.store.get("Pod", pod.key)["status"]["conditions"][0]
        status = {"conditions": [bound, {"type": "Ready", "status": str(pod.ready)}]}
        status |= {"phase": "Running"} if pod.task else {}
        self.store.patch("Pod", pod.key, {"status": status}, "status")
        self._sync_soon()

    def _halt(self, pod):
        if pod.timer:
            pod.timer.cancel()
        if pod.task:
            pod.server.change(pod.server.node.remove, pod.task)
        pod.task, pod.ready = None, False

    def _terminate(self, pod):
        pod.deleting = True
        pod.owner.pods.remove(pod)
        if not pod.server:
            self._remove(pod)
            return
        self.store.patch("Pod", pod.key, {"metadata": {"deletionTimestamp": self._world.stamp}})
        self._resume(pod)
        self._sync_soon()

    def _remove(self, pod):
        self._halt(pod)
        if pod.chosen:
            request = self._scheduler.request(pod.owner.work)
            self._scheduler.release(request, self._rows.index(pod.chosen))
        del self.pods[pod.key]
        self._world.note(f"{pod.key} is gone")
        self.store.delete("Pod", pod.key)
        self._sync_soon()


def _disruptions_allowed(workload):
    return max(0, workload.ready - workload.wanted + workload.max_unavailable)
