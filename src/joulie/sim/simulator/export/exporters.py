"""Serves the emulated nodes as other projects' exporters would, for queries written for those."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from aiohttp import web
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

from joulie.service.http import metrics_route
from joulie.sim.simulator.emulator.snapshot import EmulatorSnapshot, NodeSnapshot
from joulie.sim.simulator.export import kepler
from joulie.sim.simulator.export.kepler import Sample
from joulie.sim.simulator.export.settings import ExportSettings
from joulie.sim.simulator.gpus.series import ENERGY as DCGM_ENERGY
from joulie.sim.simulator.kubelet import ObservedPod
from joulie.sim.world.profiles.rendering import NVIDIA_DRIVER_VERSION

PodsByGpu: TypeAlias = Mapping[tuple[str, int], ObservedPod]  # by the GPU's node and index

_AMD_LABELS = {
    "gpu_partition_id": "0",
    "gpu_compute_partition_type": "spx",
    "gpu_memory_partition_type": "nps1",
    "deployment_mode": "baremetal",
    **dict.fromkeys(("pod", "namespace", "container", "job_id", "job_user", "job_partition"), ""),
}


class LookalikeExporters:
    """Serves the latest snapshot in the forms of Kepler, dcgm-exporter and AMD's exporter."""

    def __init__(self, settings: ExportSettings) -> None:
        self.nodes: tuple[NodeSnapshot, ...] = ()
        self._holders: PodsByGpu = {}
        self._settings = settings
        self._counters = kepler.KeplerCounters()

    def update(self, snapshot: EmulatorSnapshot, holders: PodsByGpu) -> None:
        """Take a new snapshot, and the pods that hold its GPUs."""
        if any(name.startswith("kepler") for name in self._settings.exporters):
            self._counters.update(snapshot)
        self.nodes, self._holders = snapshot.nodes, holders

    def routes(self) -> list[web.RouteDef]:
        """Return a metrics route for each exporter that the settings name."""

        def splits(node: NodeSnapshot) -> kepler.Splits:
            return self._counters.by_node.get(node.name, {})

        settings = self._settings
        samplers: dict[str, Callable[[NodeSnapshot], Iterator[Sample]]] = {
            "kepler-0.7": lambda node: kepler.version_0_7(node, splits(node)),
            "kepler-0.12": lambda node: kepler.version_0_12(
                node, splits(node), gpus=settings.kepler_gpus
            ),
            "dcgm-4.8.4": lambda node: _dcgm(node, self._holders, settings.dcgm_hostname_label),
            "amd-dme-1.5.2": _amd,
        }
        routes = []
        for name in settings.exporters:
            registry = CollectorRegistry()
            registry.register(_ExporterCollector(self, samplers[name]))
            routes.append(web.get(f"/exporters/{name}/metrics", metrics_route(registry).handler))
        return routes


class _ExporterCollector(Collector):
    """Turns one exporter's samples of every node into Prometheus metric families."""

    def __init__(
        self, source: LookalikeExporters, sample: Callable[[NodeSnapshot], Iterator[Sample]]
    ) -> None:
        self._source, self._sample = source, sample

    def collect(self) -> Iterator[Metric]:
        """Yield the families of the latest snapshot."""
        families: dict[str, Metric] = {}
        for node in self._source.nodes:
            for name, labels, value in self._sample(node):
                if name not in families:
                    # The library would rename a counter that does not end in _total.
                    kind = "untyped" if name == DCGM_ENERGY else "gauge"
                    kind = "counter" if name.endswith("_total") else kind
                    families[name] = Metric(name.removesuffix("_total"), "Emulated.", kind)
                families[name].add_sample(name, labels, value)
        yield from families.values()


def _dcgm(node: NodeSnapshot, holders: PodsByGpu, hostname_label: str) -> Iterator[Sample]:
    for index, gpu in enumerate(node.gpus):
        if gpu.vendor == "nvidia" and not gpu.lost:
            labels = {
                "gpu": str(index),
                "UUID": gpu.uuid,
                "pci_bus_id": f"0000{gpu.bus_id}".upper(),
                "device": f"nvidia{index}",
                "modelName": gpu.product,
                hostname_label: node.name,
                "DCGM_FI_DRIVER_VERSION": NVIDIA_DRIVER_VERSION,
            }
            if pod := holders.get((node.name, index)):
                labels |= {"namespace": pod.namespace, "pod": pod.name}
            yield "DCGM_FI_DEV_POWER_USAGE", labels, round(gpu.meter.power_w, 3)
            yield DCGM_ENERGY, labels, int(gpu.meter.energy_j * 1e3)
            yield "DCGM_FI_DEV_GPU_UTIL", labels, round(100 * gpu.utilization)


def _amd(node: NodeSnapshot) -> Iterator[Sample]:
    for index, gpu in enumerate(node.gpus):
        if gpu.vendor == "amd" and not gpu.lost:
            labels = {"gpu_id": str(index), "hostname": node.name, "card_model": gpu.product}
            labels |= {"serial_number": gpu.uuid[-12:], **_AMD_LABELS}
            yield "gpu_package_power", labels, round(gpu.meter.power_w)
            yield "gpu_power_usage", labels, round(gpu.meter.power_w)
            yield "gpu_energy_consumed", labels, int(gpu.meter.energy_j * 1e6)
            yield "gpu_gfx_activity", labels, round(100 * gpu.utilization)
