"""GPU workloads on the small cluster, for which the test plays the pods, agents and Prometheus."""

import math
import random
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from joulie.api.labels import digest
from joulie.api.pod_details import OwnerReference
from joulie.api.twin import ControlResult, ControlStatus, GpuIntent
from joulie.api.workload_policies import WorkloadPolicy, WorkloadPolicyStatus
from joulie.control.readings import GpuUsage, SignalSample, WorkloadReadings
from tests.support.control import Cluster, gpu_node, pod

PROGRESS, LATENCY = {"progress": "steps_total"}, {"latency": "request_seconds"}
IDLE_LATENCY = 0.1


def policy(name="own", namespace="shop", created="2026-01-01T00:00:00Z", **spec):
    metadata = {"name": name, "namespace": namespace, "creationTimestamp": created}
    found = msgspec.convert({"metadata": metadata, "spec": spec}, WorkloadPolicy)
    return found.metadata.key, found


@dataclass
class Work:
    """`sensitivity` is the share of its time that follows the clock below `knee`."""

    sensitivity: float
    load: float | None = None  # of each replica of a service; None for a job
    noise: float = 0.01
    knee: float = 1.0
    draw_w: float = 300.0  # below which a cap slows it
    reads_w: float = math.nan  # what dcgm-exporter says of a job's cards
    threshold: float = math.nan  # of the bucket that it exports
    to_the_faster: bool = False  # whether its load balancer evens out the latencies
    exports: bool = True
    pods: list = field(default_factory=list)
    clocks: list = field(default_factory=list)  # of each pod, minute by minute
    slowdowns: list = field(default_factory=list)  # true ones, of the whole, minute by minute
    counters: dict = field(default_factory=dict)

    def speed(self, clock_pct):
        stretch = max(1.0, self.knee * 100 / clock_pct)
        return 1 / (1 - self.sensitivity + self.sensitivity * stretch)

    @property
    def ceilings(self):
        """Its lowest clock in each minute, without the probes."""
        return [min(each) for each in self.clocks if min(each) < 100]


class MeasuredCluster(Cluster):
    """Three nodes of four GPUs. A minute is read as soon as it is over."""

    def __init__(self, signal=None, seed=0, build=None, **variables):
        builds = [build or gpu_node(holders=True)] * 3
        super().__init__(builds, **{"ADAPTIVE_SLEEP": "false"} | variables)
        self.works, self.random = [], random.Random(seed)
        self.reports, self.has_dcgm = "applied", True
        if signal:
            self.state.set_workload_policy(*policy(signal=signal))

    def start(self, work, rows=(1,), name="work", demand=None, **more):
        kind = "Job" if work.load is None else "StatefulSet"
        own = {"namespace": "shop", "ready": True, "serves": work.load is not None}
        own["owner"] = OwnerReference(kind, name, controller=True)
        work.pods += [self.bind(demand or pod(gpus=1), row, **own | more).new for row in rows]
        self.works += [work] * (work not in self.works)
        self.step()
        return work

    def finish(self, work):
        self.works.remove(work)
        for each in work.pods:
            self.state.set_pod(each.key, None)
        self.run(1)

    def status(self, name="work"):
        (own,) = (s for s in self.plan.workloads["shop/own"] if s.name.endswith(f"/{name}"))
        return own

    def fail_over(self):
        """A new leader finds the statuses that this one has stored, and no readings."""
        for key, workloads in self.plan.workloads.items():
            status = WorkloadPolicyStatus(workloads=workloads)
            stored = replace(self.state.workload_policies.by_key[key], status=status)
            self.state.set_workload_policy(
                key, msgspec.convert(msgspec.to_builtins(stored), WorkloadPolicy)
            )
        self.restart()
        self.workloads = None
        return self.step()

    def clock_pct(self, info):
        gpu = self.state.nodes[info.node].twin.spec.gpu
        for each in gpu.standard_pods if gpu else ():
            if each.pod == digest(info.key):
                return each.compute_clock_ceiling_pct_of_max or 100
        return gpu.governor.compute_clock_ceiling_pct_of_max if gpu and gpu.governor else 100

    def cap_w(self, info):
        gpu = self.state.nodes[info.node].twin.spec.gpu
        own = [each for each in gpu.standard_pods if each.pod == digest(info.key)] if gpu else []
        whole = gpu and gpu.power_cap
        return next((e.cap_watts_per_gpu for e in (*own, whole) if e and e.cap_watts_per_gpu), 400)

    def run(self, minutes):
        for _ in range(minutes):
            samples, gpus = {}, {}
            for work in self.works:
                self._work(work, samples, gpus)
            gpus = gpus if self.has_dcgm else {}
            self.workloads = WorkloadReadings(self.now + 60, {"shop/own": samples}, gpus)
            self.step(60)
            for name in self.names:
                twin = self.state.nodes[name].twin
                gpu, result = twin.spec.gpu or GpuIntent(), ControlResult(result=self.reports)
                own = gpu.standard_pods
                clocks = gpu.governor or any(p.compute_clock_ceiling_pct_of_max for p in own)
                caps = gpu.power_cap or any(p.cap_watts_per_gpu for p in own)
                asked = (
                    result if each or self.reports == "error" else None for each in (caps, clocks)
                )
                report = ControlStatus(gpu=next(asked), gpu_governor=next(asked))
                status = replace(twin.status, control_status=report)
                self.state.set_twin(name, replace(twin, status=status))
        return self

    def _work(self, work, samples, gpus):
        clocks = [self.clock_pct(each) for each in work.pods]
        speeds = [work.speed(clock if self.reports == "applied" else 100) for clock in clocks]
        cuts = [max(0.0, 1 - self.cap_w(each) / work.draw_w) for each in work.pods]
        speeds = [speed * (1 - 2.3 * cut**1.6) for speed, cut in zip(speeds, cuts, strict=True)]
        work.clocks.append(clocks)
        shared, latencies = self.random.lognormvariate(0, work.noise), []
        for each, speed in zip(work.pods, speeds, strict=True):
            done, seconds, within = work.counters.get(each.key, (0.0, 0.0, 0.0))
            if work.load is None:
                counts = done + 600 * min(speeds) * shared, math.nan, math.nan
                latencies.append(1 / min(speeds))
                gpus[each.key] = GpuUsage(1.0, work.reads_w)
            else:
                load = work.load + work.to_the_faster * (speed - sum(speeds) / len(speeds))
                queueing = 1 / max(0.02, speed - load)
                latency = (
                    IDLE_LATENCY * queueing * shared * self.random.lognormvariate(0, work.noise)
                )
                share, requests = -math.expm1(-work.threshold / latency), 6000 * load
                counts = done + requests, seconds + requests * latency, within + requests * share
                latencies.append(queueing * max(0.02, 1 - work.load))
                gpus[each.key] = GpuUsage(min(1.0, load / speed))
            work.counters[each.key] = counts
            if work.exports:
                samples[each.key] = SignalSample(self.now + 60, 0.0, *counts)
        work.slowdowns.append(sum(latencies) / len(latencies) - 1)
