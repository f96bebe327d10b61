"""A snapshot as OTLP hardware metrics: one resource for each node, one for the facility."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from importlib.metadata import version

from msgspec.structs import replace

from joulie.sim.simulator.emulator.snapshot import (
    EmulatorSnapshot,
    GovernorSnapshot,
    GpuSnapshot,
    LimitSnapshot,
    MeterSnapshot,
    NodeSnapshot,
    SocketSnapshot,
)
from joulie.telemetry import otlp
from joulie.telemetry.push_settings import PushSettings

SCHEMA_URL = "https://opentelemetry.io/schemas/1.44.0"
_VENDORS = {"GenuineIntel": "Intel", "AuthenticAMD": "AMD"}
_VENDORS |= {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
_IDENTITY = ("service.instance.id", otlp.NODE_NAME, "host.name")
_GOVERNOR = "joulie.hw.governor"


class _ResourcePoints:
    """Gathers one resource's points under their metrics."""

    def __init__(self, snapshot: EmulatorSnapshot) -> None:
        self._now, self._since = snapshot.time, snapshot.counting_since
        self._points: defaultdict[tuple[str, str], list[otlp.DataPoint]] = defaultdict(list)

    def add(self, name: str, unit: str, value: float | None, attributes: Mapping[str, str]) -> None:
        """Add a point to a metric, unless the value is unknown."""
        if value is None:
            return
        cumulative = unit == "J" or name == _GOVERNOR
        point = otlp.point(value, attributes, self._now, self._since if cumulative else None)
        if unit == "Hz" or name in (_GOVERNOR, "hw.host.energy"):
            point = replace(point, as_double=None, as_int=str(int(value)))
        self._points[name, unit].append(point)

    def meter(self, prefix: str, meter: MeterSnapshot, attributes: Mapping[str, str]) -> None:
        """Add the points `<prefix>.energy` and `<prefix>.power`."""
        self.add(f"{prefix}.energy", "J", meter.energy_j, attributes)
        self.add(f"{prefix}.power", "W", meter.power_w, attributes)

    def metrics(self) -> list[otlp.Metric]:
        """Return the metrics, with energy as counters."""
        return [
            otlp.Metric(name, unit, sum=otlp.Sum(points, otlp.CUMULATIVE))
            if name == _GOVERNOR
            else (otlp.counter if unit == "J" else otlp.gauge)(name, unit, points)
            for (name, unit), points in self._points.items()
        ]


class OtlpResources:
    """Builds the OTLP resource of each node and of the facility, with its metrics.

    A node's resource has its name as `k8s.node.name`, `host.name` and `service.instance.id`, which
    the user's resource attributes cannot replace. The facility's has
    `service.instance.id=facility`. Points are cumulative. A virtual machine and a lost GPU report
    nothing.

    - `hw.energy` (J) and `hw.power` (W) have the `hw.id` `cpu<s>`, `memory<s>` or `gpu<i>`.
    - `hw.host.energy`, `hw.host.power` and `hw.host.ambient_temperature` are those of the wall
      socket and the inlet.
    - `hw.cpu.speed` and `hw.cpu.speed.limit` (Hz) are each socket's clock and its limit.
    - `hw.gpu.utilization`, `joulie.hw.gpu.speed` and `joulie.hw.gpu.speed.limit` are each GPU's.
    - `joulie.hw.power.limit` (W) has the `joulie.hw.limit.state` `requested` or `enforced`.
    - `joulie.hw.governor` is 1 for the preset in force, and 0 for earlier ones.
    - `joulie.facility.it`, `joulie.facility.cooling` and `joulie.rack` each have `.energy` and
      `.power`.
    - `joulie.facility.pue`, `joulie.facility.ambient_temperature` and
      `joulie.cooling_zone.ambient_temperature` describe the site.
    """

    def __init__(self, settings: PushSettings, cluster: str) -> None:
        stated = settings.resource("joulie-simulator", {})
        self._common = {
            "service.version": version("joulie-py"),
            "k8s.cluster.name": cluster,
            **{key: value for key, value in stated.items() if key not in _IDENTITY},
        }
        # A governor that was left stays at 0, or its last 1 would linger in every query.
        self._governors: defaultdict[tuple[str, str], dict[GovernorSnapshot, None]] = defaultdict(
            dict
        )

    def of_instance(self, instance: str) -> dict[str, str]:
        """Return the attributes of a resource that is not a node."""
        return self._common | {"service.instance.id": instance}

    def of_node(self, name: str) -> dict[str, str]:
        """Return the attributes of a node's resource."""
        host_id = f"hwemu-{hashlib.sha256(name.encode()).hexdigest()[:32]}"
        return self._common | dict.fromkeys(_IDENTITY, name) | {"host.id": host_id}

    def node_metrics(self, node: NodeSnapshot, snapshot: EmulatorSnapshot) -> otlp.ResourceMetrics:
        """Return one node's metrics. A virtual machine has none."""
        points = _ResourcePoints(snapshot)
        if not node.virtual:
            host = {"hw.id": "host"}
            points.meter("hw.host", node.host, host)
            points.add("hw.host.ambient_temperature", "Cel", node.inlet_c, host)
            for index, socket in enumerate(node.sockets):
                _add_socket(points, node, index, socket)
                self._add_controls(points, node.name, "cpu", index, socket)
            for index, gpu in enumerate(node.gpus):
                if not gpu.lost:
                    _add_gpu(points, index, gpu)
                    self._add_controls(points, node.name, "gpu", index, gpu)
        return _resource(self.of_node(node.name), points)

    def facility_metrics(self, snapshot: EmulatorSnapshot) -> otlp.ResourceMetrics:
        """Return the metrics of the facility, its cooling zones and its racks."""
        points, facility = _ResourcePoints(snapshot), snapshot.facility
        points.add("joulie.facility.ambient_temperature", "Cel", facility.ambient_c, {})
        points.add("joulie.facility.pue", "1", facility.pue, {})
        points.meter("joulie.facility.it", facility.it, {})
        points.meter("joulie.facility.cooling", facility.cooling, {})
        for name, celsius in facility.zones_c.items():
            zone = {"joulie.cooling_zone.name": name}
            points.add("joulie.cooling_zone.ambient_temperature", "Cel", celsius, zone)
        for name, meter in facility.racks.items():
            points.meter("joulie.rack", meter, {"joulie.rack.name": name})
        return _resource(self.of_instance("facility"), points)

    def _add_controls(
        self,
        points: _ResourcePoints,
        node: str,
        kind: str,
        index: int,
        part: SocketSnapshot | GpuSnapshot,
    ) -> None:
        identity = {"hw.id": f"{kind}{index}", "hw.type": kind}
        if part.limit:
            _add_limit(points, part.limit, identity)
        seen = self._governors[node, identity["hw.id"]]
        if part.governor:
            seen[part.governor] = None
        for each in seen:
            names = {f"{_GOVERNOR}.preset": each.preset, f"{_GOVERNOR}.native": each.native}
            points.add(_GOVERNOR, "1", each == part.governor, identity | names)


def count_points(resource: otlp.ResourceMetrics) -> int:
    """Return the number of data points in a resource's metrics."""
    metrics = (metric for scope in resource.scope_metrics for metric in scope.metrics)
    return sum(len((metric.sum or metric.gauge or otlp.Gauge()).data_points) for metric in metrics)


def _resource(attributes: Mapping[str, str], points: _ResourcePoints) -> otlp.ResourceMetrics:
    return replace(otlp.resource_metrics(attributes, points.metrics()), schema_url=SCHEMA_URL)


def _add_limit(points: _ResourcePoints, limit: LimitSnapshot, identity: dict[str, str]) -> None:
    for state, watts in (("requested", limit.requested_w), ("enforced", limit.enforced_w)):
        points.add("joulie.hw.power.limit", "W", watts, identity | {"joulie.hw.limit.state": state})


def _add_socket(
    points: _ResourcePoints, node: NodeSnapshot, index: int, socket: SocketSnapshot
) -> None:
    named = {"hw.id": f"cpu{index}", "hw.name": f"package-{index}"}
    points.meter("hw", socket.package, named | {"hw.type": "cpu"})
    if socket.dram:
        memory = {"hw.id": f"memory{index}", "hw.type": "memory", "hw.name": "dram"}
        points.meter("hw", socket.dram, memory | {"hw.parent": named["hw.id"]})
    vendor = _VENDORS.get(node.cpu_vendor, node.cpu_vendor)
    named |= {"hw.vendor": vendor, "hw.model": node.cpu_model}
    points.add("hw.cpu.speed", "Hz", socket.clock_hz, named)
    for kind, hertz in (("max", socket.max_clock_hz), ("throttled", socket.clock_limit_hz)):
        points.add("hw.cpu.speed.limit", "Hz", hertz, named | {"hw.limit_type": kind})


def _add_gpu(points: _ResourcePoints, index: int, gpu: GpuSnapshot) -> None:
    named = {"hw.id": f"gpu{index}", "hw.name": gpu.product}
    model = {"hw.id": f"gpu{index}", "hw.vendor": _VENDORS[gpu.vendor], "hw.model": gpu.product}
    points.meter("hw", gpu.meter, named | {"hw.type": "gpu"})
    task = {"hw.gpu.task": "general"}
    points.add("hw.gpu.utilization", "1", gpu.utilization, named | model | task)
    for domain, clock in gpu.clocks_hz.items():
        points.add("joulie.hw.gpu.speed", "Hz", clock, model | {"joulie.hw.clock.domain": domain})
    for kind, hertz in (("max", gpu.max_clock_hz), ("throttled", gpu.clock_limit_hz)):
        limit = {"joulie.hw.clock.domain": "graphics", "hw.limit_type": kind}
        points.add("joulie.hw.gpu.speed.limit", "Hz", hertz, model | limit)
