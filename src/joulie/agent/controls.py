"""Chooses a backend for each signal, and puts a node's controls together."""

from collections.abc import Callable
from dataclasses import dataclass, field

from joulie.agent.cpu import CpuBackend, CpuControl, CpuPowerSource
from joulie.agent.cpu_governor import CPUS, CpuGovernorBackend
from joulie.agent.governor import GovernorControl, NullGovernorControl
from joulie.agent.governor_backend import GovernorBackend, GovernorComponent, GovernorIntent
from joulie.agent.governor_journal import GovernorJournal, LostJournalDetector
from joulie.agent.gpu import GpuBackend, GpuControl
from joulie.agent.gpu_governor import GpuGovernorBackend
from joulie.agent.gpu_holders import GpuHolders
from joulie.agent.gpu_presets import GPUS, by_card
from joulie.agent.host import HostDevices
from joulie.agent.host_cpus import HostCpuBackend
from joulie.agent.host_gpus import HostGpuBackend
from joulie.agent.inventory import CpuInventory
from joulie.agent.journal import Journal
from joulie.agent.metrics import NodeMetrics
from joulie.agent.node import HardwareControl
from joulie.agent.over_http import HttpCpuBackend, HttpGpuBackend
from joulie.agent.settings import Backend, Settings
from joulie.api.catalog import Catalog
from joulie.api.twin import ControlResult
from joulie.devices.gpus import GpuInventory
from joulie.devices.remote import HttpTransport, RemoteControl, RemotePower

_SIMULATING = "SIMULATE_ONLY is set, so nothing is written"
_SIMULATED_CAP = ControlResult("none", "applied", _SIMULATING)


@dataclass(frozen=True)
class ControlFactory:
    """Builds a node's controls, each with the backend that the settings choose.

    A pool agent has no `host`, and so no way to read or write the machine that it runs on.
    """

    settings: Settings
    catalog: Catalog
    transport: HttpTransport
    host: HostDevices | None
    lost_journal: LostJournalDetector = field(default_factory=LostJournalDetector)

    def controls(self, node: str, journal: Journal, metrics: NodeMetrics) -> list[HardwareControl]:
        """Build the node's four controls: the CPU and GPU caps, and the CPU and GPU governors."""
        host, observes = self.host, self.settings.simulate_only
        cpu_backend = self._cpu_backend(node, journal, metrics)
        cpu = CpuControl(
            host.find_cpus if host else _no_cpus,
            _SIMULATED_CAP if observes else cpu_backend,
            self._power_source(node),
            self.catalog,
            self.settings.dvfs,
            metrics,
            cpu_backend if observes else None,
        )
        gpu_backend, holders = self._gpu_backend(node, journal), None
        if host and isinstance(gpu_backend, HostGpuBackend) and not observes:
            holders = GpuHolders(host, self.settings.pod_resources_socket)
        gpu = GpuControl(
            host.find_gpus if host else _no_gpus,
            _SIMULATED_CAP if observes else gpu_backend,
            holders,
            host.gpu_meter if host else None,
            self.catalog,
            metrics,
            gpu_backend if observes else None,
        )
        backends = self.settings.backends
        gpus = by_card(holders) if holders else GPUS
        return [
            cpu,
            gpu,
            self._governor(CPUS, CpuGovernorBackend, backends.cpu_control, journal, metrics),
            self._governor(gpus, GpuGovernorBackend, backends.gpu_control, journal, metrics),
        ]

    def _governor(
        self,
        component: GovernorComponent[GovernorIntent],
        new_backend: Callable[[HostDevices], GovernorBackend[GovernorIntent]],
        backend: Backend,
        journal: Journal,
        metrics: NodeMetrics,
    ) -> HardwareControl:
        host, fixed_result = self.host, None
        remote = ControlResult("http", "unsupported", "governors are set only on the agent's host")
        if self.settings.simulate_only:
            fixed_result = ControlResult("none", "disabled", _SIMULATING)
        elif backend == "none":
            variable = f"TELEMETRY_{component.name.upper()}_CONTROL"
            fixed_result = ControlResult("none", "disabled", f"{variable} is none")
        elif backend == "http":
            fixed_result = remote
        if host is None:
            return NullGovernorControl(component, fixed_result or remote)
        baseline = GovernorJournal(component.name, journal, self.lost_journal, host.boot_id)
        writes = self.settings.governors
        return GovernorControl(
            component, new_backend(host), fixed_result, baseline, writes, metrics
        )

    def _cpu_backend(
        self, node: str, journal: Journal, metrics: NodeMetrics
    ) -> CpuBackend | ControlResult:
        backends = self.settings.backends
        route = self._route("CPU", backends.cpu_control, backends.cpu_control_endpoint, node)
        if isinstance(route, HostDevices):
            return HostCpuBackend(route, journal, self.settings.dvfs.min_freq_khz, metrics)
        if isinstance(route, RemoteControl):
            dvfs_only = backends.cpu_control_mode == "dvfs"
            return HttpCpuBackend(route, journal, self.catalog, dvfs_only=dvfs_only)
        return route

    def _gpu_backend(self, node: str, journal: Journal) -> GpuBackend | ControlResult:
        backends = self.settings.backends
        route = self._route("GPU", backends.gpu_control, backends.gpu_control_endpoint, node)
        if isinstance(route, HostDevices):
            return HostGpuBackend(route, journal)
        return (
            HttpGpuBackend(route, journal, self.catalog)
            if isinstance(route, RemoteControl)
            else route
        )

    def _route(
        self, part: str, backend: Backend, endpoint: str | None, node: str
    ) -> HostDevices | RemoteControl | ControlResult:
        """Where a control's writes go, or the result to report because they go nowhere."""
        variable = f"TELEMETRY_{part}_CONTROL"
        if backend == "host" and self.host:
            return self.host
        if backend == "http" and endpoint:
            return RemoteControl(self.transport, endpoint, node)
        reasons = {
            "host": f"a pool agent cannot reach a node's hardware; set {variable} to http",
            "http": f"there is no endpoint; set {variable}_HTTP_ENDPOINT",
            "none": f"{variable} is none, so nothing is written",
        }
        return ControlResult("none", "blocked", reasons[backend])

    def _power_source(self, node: str) -> CpuPowerSource | None:
        backends = self.settings.backends
        if backends.cpu_source == "http" and backends.cpu_source_endpoint:
            remote = RemotePower(self.transport, backends.cpu_source_endpoint, node)
            return CpuPowerSource(remote.watts)
        if backends.cpu_source == "host" and self.host:
            return CpuPowerSource(self.host.cpu_watts, self.host.cpu_meter)
        return None


async def _no_cpus() -> CpuInventory:
    return CpuInventory()


async def _no_gpus(_labelled_vendor: str) -> GpuInventory:
    return GpuInventory()
