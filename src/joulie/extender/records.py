"""What the extender keeps of each watched object: little, and nothing that changes idly."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from joulie.api.core import Node, NodeStatus, Object, ObjectMeta
from joulie.api.gpus import gpu_count
from joulie.api.hardware import HardwareStatus, NodeHardware
from joulie.api.labels import object_names
from joulie.api.pod_details import TimedPod
from joulie.api.pods import demand_of, is_active
from joulie.api.quantities import parse_quantity
from joulie.api.text import quoted
from joulie.api.times import parse_time
from joulie.api.twin import UNMEASURED_SOURCES, NodeTwin, PowerMeasurement
from joulie.control.bursts import Arrival
from joulie.control.columns import NodeClass


@dataclass(frozen=True, slots=True)
class PodRecord:
    node: str  # empty while it waits for the scheduler
    arrival: Arrival


@dataclass(frozen=True, slots=True)
class HardwareRecord:
    node: str
    status: HardwareStatus


class Outlook(NamedTuple):
    """What a twin says under the adaptive policy."""

    slowdown: float = 0.0
    saving: float = 0.0
    may_sleep: bool = False
    air_c: float | None = None


@dataclass(frozen=True, slots=True)
class TwinRecord:
    """`None` is unknown."""

    node: str
    planned_performance: bool = False
    node_class: NodeClass = NodeClass.UNKNOWN
    updated_at: float | None = None
    budget_w: float | None = None
    tdp_w: float | None = None
    power_w: float | None = None
    headroom: float | None = None
    cooling_stress: float | None = None
    trend_w_per_min: float | None = None
    outlook: Outlook | None = None


def node_record(node: Node) -> Node:
    # Refuse a bad quantity here, where the node can still be skipped.
    gpu_count(node)
    status = node.status
    for quantity in (status.capacity.get("cpu", 0), *status.allocatable.values()):
        parse_quantity(quantity)
    return Node(
        metadata=ObjectMeta(name=node.metadata.name, labels=_shared(node.metadata.labels)),
        status=NodeStatus(status.capacity, status.allocatable),
    )


def hardware_record(hardware: NodeHardware) -> HardwareRecord:
    status = HardwareStatus(cpu=hardware.status.cpu, gpu=hardware.status.gpu)
    return HardwareRecord(_owner(hardware, hardware.spec.node_name), status)


def twin_record(twin: NodeTwin) -> TwinRecord:
    status = twin.status
    power = status.power_measurement or PowerMeasurement()
    measured = power.source not in UNMEASURED_SOURCES and power.measured_node_power_w is not None
    outlook = None
    if plan := status.adaptive:
        slowdown, saving = plan.predicted_slowdown_pct / 100, plan.predicted_saving_pct / 100
        outlook = Outlook(slowdown, saving, plan.may_sleep, status.air_temperature_c)
    return TwinRecord(
        node=_owner(twin, twin.spec.node_name),
        planned_performance=twin.spec.profile == "performance",
        node_class=NodeClass[(status.schedulable_class or "unknown").upper()],
        updated_at=parse_time(status.last_updated),
        budget_w=power.node_capped_power_w,
        tdp_w=power.node_tdp_w,
        power_w=power.measured_node_power_w if measured else None,
        headroom=status.predicted_power_headroom_score if measured else None,
        cooling_stress=status.predicted_cooling_stress_score if measured else None,
        trend_w_per_min=power.power_trend_w_per_min if measured else None,
        outlook=outlook,
    )


def pod_record(pod: TimedPod, profile_label: str) -> PodRecord | None:
    if not is_active(pod):
        return None
    arrival = Arrival(demand_of(pod, profile_label), pod.started_at)
    return PodRecord(sys.intern(pod.spec.node_name), arrival)


def _owner(obj: Object, node: str) -> str:
    names = object_names(node)
    if obj.metadata.name not in names:
        raise ValueError(f"it is about node {quoted(node)}, so name it {quoted(names[0])}")
    return node


def _shared(labels: dict[str, str]) -> dict[str, str]:
    """Nodes carry hundreds of labels, mostly the same ones: keep one copy of each string."""
    return {sys.intern(key): sys.intern(value) for key, value in labels.items()}
