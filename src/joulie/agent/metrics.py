"""The agent's metrics. A figure that is unknown has no series."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from joulie.agent.meter import EnergyMeter

CPU_BACKENDS = ("none", "rapl", "hsmp", "dvfs")
CAP_RESULTS = ("applied", "blocked", "error", "none")
_HW_LABELS = ("node", "k8s_node_name", "hw_id", "hw_type", "hw_name")


class Metrics:
    """The agent's Prometheus metrics, each with a `node` label."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"joulie_{name}", meaning, ("node", *labels), registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"joulie_{name}", meaning, ("node", *labels), registry=registry)

        self.backend_mode = gauge(
            "backend_mode", "1 for how the CPU is capped: none, rapl, hsmp or dvfs.", "mode"
        )
        self.cap_watts = gauge(
            "policy_cap_watts", "The CPU cap in watts; `policy` is the NodeTwin's name.", "policy"
        )
        self.cap_result = gauge(
            "agent_cap_result",
            "1 for the last result: applied, blocked, error or none.",
            "component",
            "result",
        )
        self.ignored_caps = gauge(
            "agent_ignored_caps",
            "CPU packages or GPUs whose draw has stayed above a cap that reads back.",
            "component",
        )
        self.held = gauge("agent_journal_entries", "Settings that the agent has to give back.")
        self.observed = gauge("dvfs_observed_power_watts", "The DVFS loop's last sample.")
        self.smoothed = gauge("dvfs_ema_power_watts", "Its smoothed power.")
        self.throttle = gauge("dvfs_throttle_pct", "The share of CPUs held at the low clock.")
        self.above = gauge("dvfs_above_trip_count", "Samples in a row above the dead band.")
        self.below = gauge("dvfs_below_trip_count", "Samples in a row below it.")
        self.actions = counter("dvfs_actions", "Steps: throttle_up or throttle_down.", "action")
        self.clock = gauge("dvfs_cpu_cur_freq_khz", "A CPU's clock, under DVFS.", "cpu")
        self.clock_ceiling = gauge("dvfs_cpu_max_freq_khz", "Its ceiling, under DVFS.", "cpu")
        self.governor_state = gauge(
            "agent_governor_state", "1 for the preset in force.", "component", "preset"
        )
        self.governor_writes = counter(
            "agent_governor_writes",
            "Attempted writes of a preset, or of the `baseline`.",
            "component",
            "preset",
            "result",
        )
        self.pass_errors = counter("reconcile_errors", "Passes that ended in `error`.")
        self.write_errors = counter(
            "agent_status_write_errors", "Failed writes of NodeTwin or NodeHardware.", "object"
        )
        self.pushes = counter(
            "agent_otlp_requests", "OTLP pushes: success, partial or error.", "result"
        )
        self.meters = MeterCollector()
        registry.register(self.meters)

    def of(self, node: str) -> "NodeMetrics":
        """A view of the metrics for one node."""
        return NodeMetrics(self, node)


class NodeMetrics:
    """One node's series, remembered so that they can go when the node does."""

    def __init__(self, metrics: Metrics, node: str) -> None:
        self.all = metrics
        self._node = node
        self._series: dict[Gauge | Counter, set[tuple[str, ...]]] = {}

    def set(self, gauge: Gauge, value: float | None, *labels: str) -> None:
        """Set a gauge, or remove its series if the value is unknown."""
        series = self._series.setdefault(gauge, set())
        if value is not None:
            gauge.labels(self._node, *labels).set(value)
            series.add(labels)
        elif labels in series:
            gauge.remove(self._node, *labels)
            series.remove(labels)

    def set_state(self, gauge: Gauge, chosen: str, among: Iterable[str], *labels: str) -> None:
        """Set the series of the chosen word to 1, and those of the other words to 0."""
        for word in among:
            self.set(gauge, word == chosen, *labels, word)

    def count(self, counter: Counter, *labels: str, amount: int = 1) -> None:
        """Add to a counter."""
        counter.labels(self._node, *labels).inc(amount)
        self._series.setdefault(counter, set()).add(labels)

    def clear(self, *metrics: Gauge | Counter) -> None:
        """Remove the node's series of the given metrics, or of all metrics if none is given."""
        for metric in metrics or list(self._series):
            for labels in self._series.pop(metric, ()):
                with suppress(KeyError):
                    metric.remove(self._node, *labels)


class MeterCollector(Collector):
    """Exposes the meters' samples at each scrape.

    The names are those that Prometheus gives the OTLP push, so that one query serves both.
    """

    def __init__(self) -> None:
        self._node = ""
        self._meters: Sequence[EnergyMeter] = ()

    def attach(self, node: str, meters: Sequence[EnergyMeter]) -> None:
        """Expose these meters as the node's."""
        self._node, self._meters = node, meters

    def collect(self) -> Iterator[Metric]:
        """Yield the energy and power of each device, each RAPL zone and the host."""
        node = self._node
        energy = CounterMetricFamily(
            "hw_energy_joules", "Energy of a CPU package or a GPU.", labels=_HW_LABELS
        )
        power = GaugeMetricFamily("hw_power_watts", "Its power.", labels=_HW_LABELS)
        unread = GaugeMetricFamily(
            "joulie_agent_unmeasured_devices",
            "Packages or GPUs without a reading. Above 0, the node's total is partial.",
            labels=("node", "component"),
        )
        raw = GaugeMetricFamily(
            "joulie_rapl_energy_uj", "A RAPL zone's raw counter.", labels=("node", "zone")
        )
        zone_power = GaugeMetricFamily(
            "joulie_rapl_estimated_power_watts", "Its power.", labels=("node", "zone")
        )
        total = GaugeMetricFamily(
            "joulie_rapl_package_total_power_watts", "All CPU packages together.", labels=("node",)
        )
        for meter in (each for each in self._meters if each.kind != "host"):
            sample = meter.latest()
            unread.add_metric((node, meter.kind), sample.unmeasured)
            if meter.kind == "cpu" and sample.watts is not None:
                total.add_metric((node,), sample.watts)
            for part in sample.parts:
                labels = (node, node, part.id, meter.kind, part.name)
                power.add_metric(labels, part.watts)
                if (joules := meter.exported_joules(sample, part)) is not None:
                    energy.add_metric(labels, joules)
            for zone, counter in sample.zones:
                if counter.reading is not None:
                    raw.add_metric((node, zone), round(counter.reading * 1e6))
                if counter.watts is not None:
                    zone_power.add_metric((node, zone), counter.watts)
        yield from (energy, power, unread, raw, zone_power, total, *self._of_host())

    def _of_host(self) -> tuple[Metric, Metric]:
        names = "node", "k8s_node_name", "hw_id"
        energy = CounterMetricFamily(
            "hw_host_energy_joules", "Energy of the whole host, by ACPI's meter.", labels=names
        )
        power = GaugeMetricFamily("hw_host_power_watts", "Its power.", labels=names)
        for meter in (each for each in self._meters if each.kind == "host"):
            sample = meter.latest()
            for part in sample.parts:
                labels = self._node, self._node, part.id
                power.add_metric(labels, part.watts)
                if (joules := meter.exported_joules(sample, part)) is not None:
                    energy.add_metric(labels, joules)
        return energy, power
