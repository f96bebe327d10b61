"""What Prometheus would hold of the GPU workloads: their signals, and dcgm-exporter's series.

Each pod is scraped at a phase of its own. Only the scrape that a reading sees is computed, but from
what the pod did up to the time of that scrape.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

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
_USAGE_SCRAPES = 5  # in the window of the controller's query
_OLDEST_USAGE_S = _USAGE_SCRAPES * SCRAPE_INTERVAL_S + COLLECT_INTERVAL_S

# Assumed: the standard deviations of what one minute shows. Published figures rest on them.
_NOISE_SPAN_S: Seconds = 60.0
_LATENCY_NOISE, _SHARED_LATENCY_NOISE, _COUNT_NOISE, _PROGRESS_NOISE = 0.03, 0.03, 0.02, 0.01
_STEP_S: Seconds = 0.5  # assumed: one step of a job's progress counter, without limits
_STREAM = 2_000_000  # apart from the generators' random streams


class _Exporter(NamedTuple):
    """A node's dcgm-exporter, by the time of one of its collections and of one of its scrapes."""

    collected_s: Seconds
    scraped_s: Seconds

    def collections_s(self, now_s: Seconds) -> list[Seconds]:
        """When the values of the scrapes that the controller averages were collected."""
        last_s = now_s - (now_s - self.scraped_s) % SCRAPE_INTERVAL_S
        scrapes_s = (last_s - n * SCRAPE_INTERVAL_S for n in range(_USAGE_SCRAPES))
        return [at_s - (at_s - self.collected_s) % COLLECT_INTERVAL_S for at_s in scrapes_s]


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
        self._steady: PodActivity | None = None
        self._usage = GpuUsage(0.0)

    def usage(self, now_s: Seconds, exporter: _Exporter) -> GpuUsage | None:
        """The mean of dcgm-exporter's recent scrapes; `None` if none has the pod yet."""
        history = self.meter.history
        since_s, latest = history[-1]
        if since_s <= now_s - _OLDEST_USAGE_S:
            if latest is not self._steady:
                self._steady, self._usage = latest, _mean_usage([latest])
            return self._usage
        found = []
        for collected_s in exporter.collections_s(now_s):
            for since_s, activity in reversed(history):
                if since_s <= collected_s:
                    found.append(activity)
                    break
        return _mean_usage(found) if found else None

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
        self._exporters = {
            row: _Exporter(*phases_s[row])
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
        oldest_s = now_s - _OLDEST_USAGE_S
        self._follow_pods()
        for key, pod in self._pods.items():
            exporter = self._exporters.get(pod.meter.row)
            if exporter and (usage := pod.usage(now_s, exporter)):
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


def _mean_usage(collected: Sequence[PodActivity]) -> GpuUsage:
    percents = sum([round(100 * activity.busy) for activity in collected])
    watts = sum([activity.watts for activity in collected])
    return GpuUsage(percents / (100 * len(collected)), watts / len(collected))


def _lognormal(deviation: float, normal: float) -> float:
    """A factor whose mean is 1."""
    return math.exp(deviation * (normal - deviation / 2))
