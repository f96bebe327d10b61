"""Hands the emulator's snapshots and events to the OTLP sender and the look-alike exporters."""

from joulie.sim.simulator.emulator.snapshot import EmulatorSnapshot, NodeSnapshot
from joulie.sim.simulator.export.exporters import LookalikeExporters, PodsByGpu
from joulie.sim.simulator.export.sender import OtlpSender
from joulie.sim.simulator.metrics import Metrics
from joulie.sim.simulator.settings import Settings
from joulie.telemetry.otlp import MetricsRequest


class SnapshotExport:
    """Every form in which the emulated nodes' figures leave the simulator."""

    def __init__(self, settings: Settings, cluster: str, metrics: Metrics) -> None:
        directory = settings.export.directory(settings.debug.directory)
        self.sender = OtlpSender(settings.export, directory, cluster, metrics)
        self.exporters = LookalikeExporters(settings.export)
        self.snapshot: EmulatorSnapshot | None = None

    def publish(self, snapshot: EmulatorSnapshot, holders: PodsByGpu) -> None:
        """Make this the snapshot that is pushed, scraped and served."""
        self.snapshot = snapshot
        self.exporters.update(snapshot, holders)
        self.sender.take_snapshot(snapshot)

    def node_document(self, node: NodeSnapshot) -> MetricsRequest:
        """Return one node of the published snapshot as an OTLP document."""
        assert self.snapshot
        return MetricsRequest([self.sender.resources.node_metrics(node, self.snapshot)])
