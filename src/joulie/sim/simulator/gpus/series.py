"""The DCGM series of a node, under dcgm-exporter's names.

The text is put together here because prometheus_client needs seconds for a large fleet.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from joulie.sim.simulator.gpus.assignment import NodeGpus
from joulie.sim.simulator.gpus.holders import DeviceHolder
from joulie.sim.simulator.gpus.meters import CardMeasurement
from joulie.sim.simulator.gpus.readings import CardState, DeviceReading

POWER = "DCGM_FI_DEV_POWER_USAGE"
TEMPERATURE = "DCGM_FI_DEV_GPU_TEMP"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"  # the only counter

LABELS = (
    "gpu",
    "UUID",
    "device",
    "modelName",
    "Hostname",
    "GPU_I_ID",
    "GPU_I_PROFILE",
    "namespace",
    "pod",
    "container",
)
MEANINGS = {
    "DCGM_FI_DEV_GPU_UTIL": "Share of time with a kernel running, in percent.",
    "DCGM_FI_DEV_MEM_COPY_UTIL": "Share of time with memory being read or written, in percent.",
    "DCGM_FI_DEV_FB_USED": "Framebuffer in use, in MiB.",
    "DCGM_FI_DEV_FB_FREE": "Framebuffer not in use, in MiB.",
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": "Activity of the graphics engine, from 0 to 1.",
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": "Activity of the tensor cores, from 0 to 1.",
    "DCGM_FI_DEV_XID_ERRORS": "XID of the card's fault; 0 without one.",
    POWER: "Power of the card, in W.",
    TEMPERATURE: "Temperature of the card, in degrees Celsius.",
    ENERGY: "Energy that the card has used, in mJ.",
}


class NodeSeries:
    """One node's series as ready text. Only those that a meter gives change by themselves."""

    def __init__(self, node_gpus: NodeGpus, cards: Sequence[CardState]) -> None:
        layout = node_gpus.layout
        self._cards: list[_DeviceSeries] = []
        self._devices: list[_DeviceSeries] = []
        for card in cards:
            identity = label_text(
                {
                    "gpu": str(card.number),
                    "UUID": node_gpus.uuid(card.number),
                    "device": f"nvidia{card.number}",
                    "modelName": layout.model.product_name,
                    "Hostname": node_gpus.node,
                }
            )
            values = _values(card.reading, layout.card_mib, card.xid, whole_card=True)
            self._cards.append(_DeviceSeries(identity + _workload(card.holder), values))
            self._devices.append(self._cards[-1])
            self._devices += (
                _DeviceSeries(
                    f'{identity},GPU_I_ID="{part.instance_id}",GPU_I_PROFILE="{part.profile}"'
                    + _workload(holder),
                    _values(reading, part.size.mib, card.xid, whole_card=False),
                )
                for part, reading, holder, _ in card.instances
            )

    def samples(self, name: str, metered: Sequence[CardMeasurement]) -> list[tuple[str, str]]:
        """Return one metric's pairs of labels and value.

        `metered` is empty without the physics, and otherwise replaces what the pool declares.
        """
        if metered and name in _METERED:
            pairs = zip(self._cards, metered, strict=True)
            return [(card.labels, _METERED[name](meter)) for card, meter in pairs]
        return [(labels, values[name]) for labels, values in self._devices if name in values]


def exposition(nodes: Sequence[tuple[NodeSeries, Sequence[CardMeasurement]]]) -> Iterator[str]:
    """Yield Prometheus' text format, in pieces of one family of one node."""
    for name, meaning in MEANINGS.items():
        head = (
            f"# HELP {name} {meaning}\n# TYPE {name} {'counter' if name == ENERGY else 'gauge'}\n"
        )
        for series, metered in nodes:
            if samples := series.samples(name, metered):
                yield head + "".join([f"{name}{{{labels}}} {value}\n" for labels, value in samples])
                head = ""


def label_text(labels: Mapping[str, str]) -> str:
    """Format labels as they stand between the braces, leaving out the empty ones."""
    return ",".join(f'{key}="{_escaped(value)}"' for key, value in labels.items() if value)


class _DeviceSeries(NamedTuple):
    """The labels of a card or a MIG instance, and its value for each metric."""

    labels: str
    values: Mapping[str, str]


_METERED: Mapping[str, Callable[[CardMeasurement], str]] = {
    POWER: lambda meter: f"{meter.watts:.3f}",
    TEMPERATURE: lambda meter: f"{meter.celsius:.0f}",
    ENERGY: lambda meter: f"{meter.joules * 1000:.0f}",
}


@lru_cache(maxsize=1024)
def _values(reading: DeviceReading, mib: int, xid: int, *, whole_card: bool) -> Mapping[str, str]:
    used = mib * reading.fb_used_percent // 100
    values = {
        "DCGM_FI_DEV_GPU_UTIL": reading.gpu_util,
        "DCGM_FI_DEV_MEM_COPY_UTIL": reading.mem_copy_util,
        "DCGM_FI_DEV_FB_USED": used,
        "DCGM_FI_DEV_FB_FREE": mib - used,
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": reading.gr_engine_active_percent / 100,
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": reading.tensor_active_percent / 100,
        "DCGM_FI_DEV_XID_ERRORS": xid,
        POWER: reading.power_watts if whole_card else None,
        TEMPERATURE: reading.temperature_c if whole_card else None,
    }
    return {name: f"{value:.10g}" for name, value in values.items() if value is not None}


def _workload(holder: DeviceHolder | None) -> str:
    if holder is None:
        return ""
    labels = {"namespace": holder.namespace, "pod": holder.pod, "container": holder.container}
    return "," + label_text(labels)


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
