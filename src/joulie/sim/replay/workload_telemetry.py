"""What Prometheus would hold of the GPU workloads: their signals, and dcgm-exporter's series.

Each pod is scraped at a phase of its own. Only the scrape that a reading sees is computed, but from
what the pod did up to the time of that scrape.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, count

import numpy as np

from joulie.api.times import parse_duration
from joulie.api.units import Seconds
from joulie.control.pods import PodInfo, workload_key
from joulie.control.readings import GpuUsage, SignalSample, WorkloadReadings
from joulie.control.state import ClusterState
from joulie.sim.replay.gpu_meters import GpuMeters, GpuPodMeter, PodActivity
from joulie.sim.replay.settings import Installation
from joulie.sim.world.models import gpu_vendor
from joulie.sim.world.signals import idle_latency_s

SCRAPE_INTERVAL_S: Seconds = 15.0
COLLECT_INTERVAL_S: Seconds = 30.0  # dcgm-exporter's default

# Assumed: the standard deviations of what one minute shows. Published figures rest on them.
_NOISE_SPAN_S: Seconds = 60.0
_LATENCY_NOISE, _SHARED_LATENCY_NOISE, _COUNT_NOISE, _PROGRESS_NOISE = 0.03, 0.03, 0.02, 0.01
_STEP_S: Seconds = 0.5  # assumed: one step of a job's progress counter, without limits
_STREAM = 2_000_000  # apart from the generators' random streams


class _ScrapedPod:
    """The series of one pod. `phase_s` is the time of one of its scrapes."""

    def __init__(self, meter: GpuPodMeter, pod: PodInfo, phase_s: Seconds) -> None:
        self.meter, self.policy, self.workload = meter, pod.policy, workload_key(pod)
        self._phase_s = phase_s
        self._counted_s = meter.history[0][0]
        self._work = self._seconds = self._within = 0.0
        self._exports = False
        signal = meter.job.signal
        self._idle_latency_s = idle_latency_s(signal) if signal else math.nan
        objective = signal and signal.objective
        self._bucket_s = math.nan
        if objective and objective.percentile:
            self._bucket_s = parse_duration(objective.threshold)
        self._collected: PodActivity | None = None
        self._usage = GpuUsage(0.0)

    def usage(self, collected_s: Seconds) -> GpuUsage | None:
        """What dcgm-exporter collected at that time; `None` if the pod came later."""
        for since_s, activity in reversed(self.meter.history):
            if since_s <= collected_s:
                if activity is not self._collected:
                    self._collected = activity
                    self._usage = GpuUsage(round(activity.busy, 2), round(activity.watts, 3))
                return self._usage
        return None

    def sample(
        self, now_s: Seconds, noise: float, shared: float, normal: Callable[[], float]
    ) -> SignalSample | None:
        """Its latest scrape. `shared` is the normal draw that its workload's pods have alike."""
        age_s = (now_s - self._phase_s) % SCRAPE_INTERVAL_S
        scraped_s, serves = now_s - age_s, self.meter.job.service
        if (took_s := scraped_s - self._counted_s) > 1e-6:
            scale = noise * math.sqrt(_NOISE_SPAN_S / took_s)
            if serves:
                slower = _lognormal(scale * _LATENCY_NOISE, normal())
                slower *= _lognormal(scale * _SHARED_LATENCY_NOISE, shared)
                self._count(scraped_s, _lognormal(scale * _COUNT_NOISE, normal()), slower)
            else:
                self._count(scraped_s, _lognormal(scale * _PROGRESS_NOISE, shared), math.nan)
        if not self._exports:
            return None
        if serves:
            return SignalSample(self._counted_s, age_s, self._work, self._seconds, self._within)
        return SignalSample(self._counted_s, age_s, self._work // _STEP_S)

    def _count(self, until_s: Seconds, more: float, slower: float) -> None:
        """Bring the counters up to a scrape, with these factors on the work and on its latency."""
        end_s, start_s = until_s, self._counted_s
        for since_s, activity in reversed(self.meter.history):
            if since_s < end_s and activity.pace >= 0:
                self._exports = True
                work = more * activity.pace * (end_s - max(since_s, start_s))
                if self.meter.job.service:
                    work /= self._idle_latency_s
                    mean_s = slower * activity.latency * self._idle_latency_s
                    self._seconds += work * mean_s
                    # The latencies of one queue are exponential.
                    self._within -= work * math.expm1(-self._bucket_s / mean_s)
                self._work += work
            if since_s <= start_s:
                break
            end_s = min(end_s, since_s)
        self._counted_s = until_s


class WorkloadTelemetry:
    """Reads the metered pods as the controller would through Prometheus."""

    def __init__(
        self,
        meters: GpuMeters,
        state: ClusterState,
        installation: Installation,
        seed: int,
        noise: float,
    ) -> None:
        adaptive = installation.controller.planning.adaptive
        self._meters, self._state, self._noise = meters, state, noise
        self._reads_signals = adaptive.signals
        self._rng = rng = np.random.default_rng([seed, _STREAM])
        blocks: Iterator[list[float]] = (rng.standard_normal(4096).tolist() for _ in count())
        self._normal = chain.from_iterable(blocks).__next__
        machines = meters.fleet.machines
        phases_s = rng.uniform(0, COLLECT_INTERVAL_S, (len(machines), 2)).tolist()
        # For each node with dcgm-exporter: when that collects, and when it is scraped.
        self._exporters = {
            row: phases_s[row]
            for row, machine in enumerate(machines)
            if adaptive.gpu_usage and machine.gpu_count and gpu_vendor(machine) == "nvidia"
        }
        self._pods: dict[str, _ScrapedPod] = {}

    def read(self, now: float) -> WorkloadReadings:
        """Take one reading. `now` is the fleet's present time on the wall clock."""
        now_s, normal = self._meters.fleet.now, self._normal
        signals: defaultdict[str, dict[str, SignalSample]] = defaultdict(dict)
        shared: defaultdict[str, float] = defaultdict(normal)
        gpus: dict[str, GpuUsage] = {}
        oldest_s = now_s - SCRAPE_INTERVAL_S - COLLECT_INTERVAL_S
        self._follow_pods()
        for key, pod in self._pods.items():
            if exporter := self._exporters.get(pod.meter.row):
                scraped_s = now_s - (now_s - exporter[1]) % SCRAPE_INTERVAL_S
                if usage := pod.usage(scraped_s - (scraped_s - exporter[0]) % COLLECT_INTERVAL_S):
                    gpus[key] = usage
            exports = pod.policy and self._reads_signals
            if exports and (sample := pod.sample(now_s, self._noise, shared[pod.workload], normal)):
                signals[pod.policy][key] = sample
            history = pod.meter.history
            while len(history) > 1 and history[1][0] <= oldest_s:
                history.popleft()
        return WorkloadReadings(now, dict(signals), gpus)

    def _follow_pods(self) -> None:
        metered, known = self._meters.by_pod, self._pods
        if metered.keys() != known.keys():
            self._pods = {key: known.get(key) or self._new_pod(key) for key in metered}

    def _new_pod(self, key: str) -> _ScrapedPod:
        phase_s = self._rng.uniform(0, SCRAPE_INTERVAL_S)
        return _ScrapedPod(self._meters.by_pod[key], self._state.pods.by_key[key], phase_s)


def _lognormal(deviation: float, normal: float) -> float:
    """A factor whose mean is 1."""
    return math.exp(deviation * (normal - deviation / 2))
