"""The signals that simulated GPU pods export: a job's progress, and a service's latency."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from joulie.api.units import Seconds
from joulie.sim.simulator.gpu_load import utilization_at
from joulie.sim.simulator.kubelet import RunningPod
from joulie.sim.world.replicas import latency

# Assumed: a request on an idle replica without limits, and the most that one serves in a second.
_REQUEST_S, _CAPACITY = 0.5, 40.0
_VLLM_BUCKETS = (
    *(0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0),
    *(120.0, 240.0, 480.0, 960.0, 1920.0, 7680.0, math.inf),
)
_BUCKET_LABELS = [*map(str, _VLLM_BUCKETS[:-1]), "+Inf"]
_LABELS = "namespace", "pod"


class _Requests(NamedTuple):
    """What a service's pod has served: the count within each bucket, and the summed latency."""

    within: tuple[float, ...] = (0.0,) * len(_VLLM_BUCKETS)
    seconds: Seconds = 0.0

    def after(self, elapsed: Seconds, offered: float, speed: float) -> "_Requests":
        """Add a stretch at one load and speed. The latencies of one queue are exponential."""
        if not (count := elapsed * _CAPACITY * min(offered, speed)):
            return self
        mean = _REQUEST_S * latency(offered, speed)
        buckets = zip(self.within, _VLLM_BUCKETS, strict=True)
        within = tuple(old - count * math.expm1(-end / mean) for old, end in buckets)
        return _Requests(within, self.seconds + count * mean)


class PodSignals(Collector):
    """Counts at each step, and gives the counters at each scrape."""

    def __init__(self) -> None:
        # Replaced as a whole, since a scrape runs in its own thread.
        self._counted: tuple[Seconds, dict[RunningPod, Seconds | _Requests]] = 0.0, {}

    def follow(self, pods: Iterable[RunningPod], now: Seconds) -> None:
        """Count up to `now`, at the speeds that these GPU pods have had since the last call."""
        last_s, last = self._counted
        counters: dict[RunningPod, Seconds | _Requests] = {}
        for each in pods:
            pod, task = each.pod, each.task
            if not pod.source.is_service:
                counters[each] = task.job.gpu_work_s - each.work_left()[1]
            elif isinstance(served := last.get(each), _Requests):
                offered = utilization_at(task.traits.gpu_activity)
                counters[each] = served.after(now - last_s, offered, task.speed)
            else:
                counters[each] = _Requests()
        self._counted = now, counters

    def collect(self) -> Iterator[Metric]:
        """Yield both families, with the step's time so that a late step is not seen as a stall."""
        now, counters = self._counted
        progress = CounterMetricFamily(
            "joulie_sim_pod_work_seconds", "GPU work that a job's pod has done.", labels=_LABELS
        )
        latencies = HistogramMetricFamily(
            "vllm:e2e_request_latency_seconds", "Simulated latency of requests.", labels=_LABELS
        )
        for each, counter in counters.items():
            names = each.pod.namespace, each.pod.name
            if isinstance(counter, _Requests):
                buckets = list(zip(_BUCKET_LABELS, counter.within, strict=True))
                latencies.add_metric(names, buckets, counter.seconds, now)
            else:
                progress.add_metric(names, counter, timestamp=now)
        yield from (progress, latencies)
