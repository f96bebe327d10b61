"""The simulator's Prometheus metrics."""

import time
from collections.abc import Callable, Iterator, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from joulie.sim.simulator.facility import FacilityTotals
from joulie.sim.simulator.node import SimNode

_NODE_GAUGES: dict[str, tuple[str, Callable[[SimNode], float]]] = {
    "power_watts": ("CPU package and GPU power.", lambda node: node.hardware.power.processors),
    "cap_watts": ("CPU cap of the whole node.", lambda node: node.cpu_cap_watts),
    "rapl_cap_watts": ("The same cap, as RAPL's.", lambda node: node.cpu_cap_watts),
    "throttle_pct": ("Share of throttled CPUs.", lambda node: node.throttle_pct),
    "cpu_util": ("CPU load, from 0 to 1.", lambda node: node.hardware.cpu_load),
    "freq_scale": ("CPU clock over its unlimited clock.", lambda node: node.hardware.cpu_clock),
    "running_pods": ("Pods at work.", lambda node: len(node.hardware.tasks)),
}
_FACILITY_GAUGES: dict[str, tuple[str, Callable[[FacilityTotals], float]]] = {
    "ambient_temp_celsius": ("Outdoor temperature.", lambda totals: totals.ambient_c),
    "it_power_watts": ("Wall power of all nodes.", lambda totals: totals.power.it_watts),
    "cooling_power_watts": ("Cooling and distribution.", lambda t: t.power.cooling_watts),
    "pue": ("Facility power over IT power.", lambda totals: totals.power.pue),
}
JOB_SECONDS = (1, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)


class FleetCollector(Collector):
    """Gives the gauges of the label-based nodes and of the facility at each scrape."""

    def __init__(self) -> None:
        self.nodes: Mapping[str, SimNode] = {}
        self.totals: FacilityTotals | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the gauges. The facility's have no sample before the first totals."""
        # Copied first, since a scrape runs in its own thread.
        nodes = {name: node for name, node in dict(self.nodes).items() if not node.emulated}
        for suffix, (meaning, read) in _NODE_GAUGES.items():
            family = GaugeMetricFamily(f"joulie_sim_node_{suffix}", meaning, labels=["node"])
            for name, node in nodes.items():
                family.add_metric([name], read(node))
            yield family
        family = GaugeMetricFamily(
            "joulie_sim_node_class_info", "1 for a node's class.", labels=["node", "class"]
        )
        for name, node in nodes.items():
            family.add_metric([name, node.description.node_class], 1)
        yield family
        for suffix, (meaning, figure) in _FACILITY_GAUGES.items():
            family = GaugeMetricFamily(f"joulie_sim_facility_{suffix}", meaning)
            if self.totals:
                family.add_metric([], figure(self.totals))
            yield family


class Metrics:
    """Every `joulie_sim_*` metric, registered with one registry."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"joulie_sim_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(f"joulie_sim_{name}_seconds", meaning, labels, registry=registry)

        self.fleet = FleetCollector()
        registry.register(self.fleet)
        self._requests = counter("requests", "HTTP requests.", "route", "method", "status")
        self._request_time = histogram("request_duration", "Time to answer.", "route", "method")
        self.controls = counter("controls", "Control requests.", "node", "action")
        self.control_results = counter(
            "control_actions", "Control requests by result.", "node", "action", "result"
        )
        self.jobs_submitted = counter("job_submitted", "Jobs that a run has submitted.", "class")
        self.jobs_completed = counter("job_completed", "Pods run to their end.", "class", "node")
        self.job_time = Histogram(
            "joulie_sim_job_completion_seconds",
            "Time from a pod's start to the end of its work.",
            buckets=JOB_SECONDS,
            registry=registry,
        )
        self.gpu_pool_writes = counter(
            "gpu_pool_writes", "Requests for the GPUPools: written or failed.", "kind", "result"
        )
        self.emulated_nodes = Gauge(
            "joulie_sim_emulate_nodes", "Emulated nodes.", registry=registry
        )
        self.tick_time = histogram("emulate_tick_duration", "Time to step the emulated nodes.")
        self.tick_overruns = counter("emulate_tick_overruns", "Ticks that ended late.")
        self.step_errors = counter("emulate_node_step_errors", "Steps that failed.", "node")
        self.events = counter("events", "Events of the emulated nodes.", "event")
        self.otlp_requests = counter(
            "otlp_requests", "Pushes: success, partial, error or dropped.", "signal", "result"
        )
        self.otlp_points = counter("otlp_points", "Points or records accepted.", "signal")
        self.otlp_dropped_points = counter("otlp_dropped_points", "Those lost.", "signal")

    def middleware(self) -> Middleware:
        """Return the middleware that counts and times each HTTP request."""

        @web.middleware
        async def measure(request: web.Request, handler: Handler) -> web.StreamResponse:
            resource, began, status = request.match_info.route.resource, time.monotonic(), 500
            route = resource.canonical if resource else "unmatched"
            try:
                response = await handler(request)
                status = response.status
                return response
            except web.HTTPException as refusal:
                status = refusal.status
                raise
            finally:
                self._requests.labels(route, request.method, status).inc()
                self._request_time.labels(route, request.method).observe(time.monotonic() - began)

        return measure
