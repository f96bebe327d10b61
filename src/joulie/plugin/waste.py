"""Finds the requests that are far above use and the GPUs that are held but idle, by workload."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from joulie.api.gpu_resources import gpu_share
from joulie.api.pod_details import DetailedPod
from joulie.api.pods import Demand, is_active
from joulie.api.units import GIB
from joulie.control.columns import Amounts
from joulie.control.power_model import PowerModel
from joulie.plugin.idle_power import power_models
from joulie.plugin.rows import Excess, ReadingCounts, WasteRow, WasteSummary
from joulie.plugin.snapshot import ClusterSnapshot, total
from joulie.plugin.usage import HighUse, PodKey, PodUsage, UsageSource, read_usage
from joulie.plugin.workloads import WorkloadName, workload_name

FAR_ABOVE = 2  # times the use
IDLE_GPU = 0.01  # the most utilisation
# Less than this for each pod is not worth an owner's time.
_LEAST_CORES = 0.1
_LEAST_GIB = 0.25


class WasteReport(NamedTuple):
    """The workloads that reserve what they do not use, the largest first, and the totals."""

    summary: WasteSummary
    workloads: list[WasteRow]


class _Replica(NamedTuple):
    """A pod on a managed node."""

    key: PodKey
    workload: WorkloadName
    node: str
    demand: Demand
    has_claims: bool

    @property
    def requests(self) -> Amounts:
        """The cores, memory and GPUs that it asks for."""
        return self.demand.cores, self.demand.memory_gib, self.demand.gpus


class _Prices:
    """Shares out each node's idle power among its pods."""

    def __init__(self, models: Mapping[str, PowerModel], pods: Iterable[_Replica]) -> None:
        self.models = models
        self._reserved: dict[str, float] = defaultdict(float)
        for pod in pods:
            if pod.node in models:
                self._reserved[pod.node] += self._share(pod.node, pod.requests)

    def freed_w(self, node: str, held: Amounts, needed: Amounts) -> float | None:
        """The idle power that a pod reserves by holding more than it needs."""
        if node not in self.models:
            return None
        freed = self._share(node, held) - self._share(node, needed)
        # Pods that fill different resources can have more than the whole node between them.
        return self.models[node].idle_w * freed / max(1.0, self._reserved[node])

    def _share(self, node: str, amounts: Amounts) -> float:
        sizes = zip(amounts, self.models[node].size, strict=True)
        return max(min(1.0, amount / size) for amount, size in sizes if size)


async def waste_report(snapshot: ClusterSnapshot, source: UsageSource) -> WasteReport:
    """Compare the requests of the pods on managed nodes with what Prometheus has of their use."""
    pods = [
        _replica(pod, snapshot.demand(pod))
        for name in snapshot.twins
        for pod in filter(is_active, snapshot.detailed_pods_on(name))
    ]
    usage = await read_usage(
        source,
        [pod.key for pod in pods if pod.demand.cores or pod.demand.memory_gib],
        [pod.key for pod in pods if pod.demand.gpus or pod.has_claims],
        snapshot.now,
    )
    prices, alike = _Prices(power_models(snapshot), pods), defaultdict(list)
    for pod in pods:
        alike[pod.workload, pod.requests].append(pod)
    rows = [row for replicas in alike.values() if (row := _judge(replicas, usage, prices))]
    rows.sort(key=_size)
    summary = WasteSummary(
        window_seconds=source.window_s,
        pods=len(pods),
        at_stake_w=total(row.at_stake_w for row in rows) if rows else None,
        cpu=_counts(usage.cores.get(pod.key) for pod in pods if pod.demand.cores),
        memory=_counts(usage.memory.get(pod.key) for pod in pods if pod.demand.memory_gib),
        gpu=_counts(
            max(usage.gpus.get(pod.key, ()), key=lambda use: use.complete, default=None)
            for pod in pods
            if pod.demand.gpus or pod.key in usage.gpus
        ),
    )
    return WasteReport(summary, rows)


def _replica(pod: DetailedPod, demand: Demand) -> _Replica:
    key = pod.metadata.namespace, pod.metadata.name
    return _Replica(
        key, workload_name(pod), pod.spec.node_name, demand, bool(pod.spec.resource_claims)
    )


def _judge(replicas: Sequence[_Replica], usage: PodUsage, prices: _Prices) -> WasteRow | None:
    """Judge the pods of one workload that have the same requests."""
    cores, memory_gib, _ = replicas[0].requests
    cpu = _excess(cores, [usage.cores.get(pod.key) for pod in replicas], 1, _LEAST_CORES)
    memory = _excess(memory_gib, [usage.memory.get(pod.key) for pod in replicas], GIB, _LEAST_GIB)
    at_stake, idle_cards = [], 0.0
    for pod in replicas:
        model = prices.models.get(pod.node)
        gpus, idle = _gpus(pod, usage.gpus.get(pod.key, ()), model.card_share if model else 1.0)
        held = cores, memory_gib, gpus
        needed = (
            cpu.used if cpu and _is_complete(usage.cores.get(pod.key)) else cores,
            memory.used if memory and _is_complete(usage.memory.get(pod.key)) else memory_gib,
            gpus - idle,
        )
        if needed != held:
            at_stake.append(prices.freed_w(pod.node, held, needed))
            idle_cards += idle * (model.card_share if model else 1.0)
    if not at_stake:
        return None
    idle_gpus = round(idle_cards, 3) or None
    return WasteRow(*replicas[0].workload, len(at_stake), total(at_stake), cpu, memory, idle_gpus)


def _excess(
    requested: float, uses: Sequence[HighUse | None], unit: float, least: float
) -> Excess | None:
    """Replicas share one request, so it must do for the busiest, however briefly that has run."""
    if not any(map(_is_complete, uses)):
        return None
    used = max(use.amount for use in uses if use) / unit
    if requested < FAR_ABOVE * used or requested - used < least:
        return None
    return Excess(round(requested, 3), round(used, 3))


def _gpus(pod: _Replica, uses: Sequence[HighUse], card_share: float) -> tuple[float, float]:
    """The GPUs that a pod holds and those that are idle, both counted as requests are."""
    idle = [use for use in uses if use.complete and use.amount <= IDLE_GPU]
    if pod.demand.gpus:
        units = pod.demand.gpu_units or 1
        busy = sum(use.amount > IDLE_GPU for use in uses)
        return pod.demand.gpus, pod.demand.gpus * max(0, min(len(idle), units - busy)) / units

    def claimed(devices: Sequence[HighUse]) -> float:
        profiles = (use.mig_profile for use in devices)
        cards = sum(gpu_share(f"nvidia.com/mig-{each}") if each else 1 for each in profiles)
        return cards / (card_share or 1.0)

    return claimed(uses), claimed(idle)


def _is_complete(use: HighUse | None) -> bool:
    return use is not None and use.complete


def _counts(uses: Iterable[HighUse | None]) -> ReadingCounts:
    found = list(uses)
    judged, none = sum(map(_is_complete, found)), found.count(None)
    return ReadingCounts(judged, len(found) - judged - none, none)


def _size(row: WasteRow) -> tuple[float, float, float, str, str]:
    """Order by watts and, where those are unknown, by what is unused."""
    cores = row.pods * (row.cpu.requested - row.cpu.used) if row.cpu else 0.0
    return -(row.at_stake_w or 0.0), -(row.idle_gpus or 0.0), -cores, row.namespace, row.name
