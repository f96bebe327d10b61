"""Works out what each card and MIG instance reports, from the pool's declared utilization."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from joulie.api.gpu_pools import GPUPool, PodSelector, ReadingSpec, UtilizationSpec
from joulie.sim.simulator.gpus.assignment import NodeGpus
from joulie.sim.simulator.gpus.holders import DeviceHolder, Holders
from joulie.sim.simulator.gpus.layout import CardLayout, CardPartition

_TAKES_VALUES = {"In": True, "NotIn": True, "Exists": False, "DoesNotExist": False}


class DeviceReading(NamedTuple):
    """The figures that a device reports: a `ReadingSpec`, with an idle device's defaults."""

    gpu_util: int = 0
    mem_copy_util: int = 0
    fb_used_percent: int = 0
    gr_engine_active_percent: int = 0
    tensor_active_percent: int = 0
    power_watts: int | None = None
    temperature_c: int | None = None


_IDLE = DeviceReading()
_BUSY = DeviceReading(gpu_util=100, fb_used_percent=100, gr_engine_active_percent=100)


class PartitionState(NamedTuple):
    """What one partition of a card reports, and who holds it."""

    part: CardPartition
    reading: DeviceReading
    holder: DeviceHolder | None
    busy: bool


class CardState(NamedTuple):
    """What one card and its MIG instances report, and who holds them."""

    number: int
    reading: DeviceReading
    holder: DeviceHolder | None
    instances: list[PartitionState]  # none without MIG
    load: float  # of the whole silicon, from 0 to 1
    xid: int


def read_cards(node_gpus: NodeGpus, holders: Holders) -> list[CardState]:
    """Return the state of each of a node's cards, given the holders of their devices."""
    layout = node_gpus.layout
    declared = layout.spec.utilization
    idle, allocated = _layered(_IDLE, declared.when_idle), _layered(_BUSY, declared.when_allocated)

    def use(card: int, part: CardPartition) -> PartitionState:
        holder = holders.get(part.device_name(card))
        if node_gpus.is_faulted(card) or not (holder or node_gpus.is_occupied(card)):
            return PartitionState(part, idle, holder, busy=False)
        reading = _of_workload(allocated, declared, holder.labels) if holder else allocated
        return PartitionState(part, reading, holder, busy=True)

    cards = []
    for number in node_gpus.cards:
        uses = [use(number, part) for part in layout.parts]
        load = _load(layout, uses, idle)
        xid = node_gpus.fault.xid if node_gpus.is_faulted(number) else 0
        if layout.mig:
            cards.append(CardState(number, _combined(layout, uses), None, uses, load, xid))
        else:
            cards.append(CardState(number, uses[0].reading, uses[0].holder, [], load, xid))
    return cards


def skipped_workloads(pool: GPUPool) -> list[str]:
    """Return a note for each entry of a pool's `workloads` whose selector is invalid."""
    remedy = "use In or NotIn with values, or Exists or DoesNotExist without"
    return [
        f"workloads[{index}] is skipped: {remedy}"
        for index, workload in enumerate(pool.spec.utilization.workloads if pool.spec else ())
        if not _is_valid(workload.pod_selector)
    ]


def _is_valid(selector: PodSelector) -> bool:
    return all(
        _TAKES_VALUES.get(rule.operator) == bool(rule.values) for rule in selector.match_expressions
    )


def _of_workload(
    allocated: DeviceReading, declared: UtilizationSpec, labels: Mapping[str, str]
) -> DeviceReading:
    for workload in declared.workloads:
        selector = workload.pod_selector
        rules = (r.requirement for r in selector.match_expressions)
        if (
            selector.match_labels.items() <= labels.items()
            and _is_valid(selector)
            and all(rule.matches(labels) for rule in rules)
        ):
            return _layered(allocated, workload)
    return allocated


def _layered(below: DeviceReading, sample: ReadingSpec) -> DeviceReading:
    stated = {name: getattr(sample, name) for name in DeviceReading._fields}
    return below._replace(**{name: value for name, value in stated.items() if value is not None})


def _load(layout: CardLayout, uses: list[PartitionState], idle: DeviceReading) -> float:
    """Each busy instance counts by its slices. Overlapping ones share the card between them."""
    busy = [(use.part.size.slices, use.reading.gpu_util) for use in uses if use.busy]
    taken = sum(slices for slices, _ in busy)
    whole = max(taken, layout.capacity.slices)
    return (
        (sum(slices * util for slices, util in busy) + (whole - taken) * idle.gpu_util)
        / whole
        / 100
    )


def _combined(layout: CardLayout, uses: list[PartitionState]) -> DeviceReading:
    """The card under its instances."""
    readings = {use.reading for use in uses}
    used_mib = sum(use.part.size.mib * use.reading.fb_used_percent // 100 for use in uses)

    def of_silicon(name: str) -> int | None:
        busy = _highest(getattr(use.reading, name) for use in uses if use.busy)
        return _highest(getattr(each, name) for each in readings) if busy is None else busy

    return DeviceReading(
        gpu_util=max(each.gpu_util for each in readings),
        mem_copy_util=max(each.mem_copy_util for each in readings),
        fb_used_percent=min(100, 100 * used_mib // layout.card_mib),
        gr_engine_active_percent=max(each.gr_engine_active_percent for each in readings),
        tensor_active_percent=max(each.tensor_active_percent for each in readings),
        power_watts=of_silicon("power_watts"),
        temperature_c=of_silicon("temperature_c"),
    )


def _highest(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)
