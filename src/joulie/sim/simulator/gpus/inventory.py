"""The current state of every card, kept ready so that a scrape asks the API server nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from joulie.api.units import Seconds
from joulie.sim.simulator.gpus.assignment import NodeGpus
from joulie.sim.simulator.gpus.consumers import ClaimAllocation, GpuConsumer
from joulie.sim.simulator.gpus.holders import DeviceAttribution, Holders
from joulie.sim.simulator.gpus.meters import CardLimits, CardMeasurement, CardMeter
from joulie.sim.simulator.gpus.readings import read_cards
from joulie.sim.simulator.gpus.series import NodeSeries
from joulie.sim.world.node import PhysicalNode

# The simulator's live view of a node, label-based or emulated, with the caps set on it.
HardwareOf: TypeAlias = Callable[[str], PhysicalNode | None]


@dataclass(frozen=True)
class _InventoryEntry:
    """One node's cards and their holders, with the series and loads that follow from them."""

    node_gpus: NodeGpus
    holders: Holders
    series: NodeSeries
    loads: list[float]


class CardInventory:
    """The series of every node's cards, and the meters of those whose pool has physics."""

    def __init__(self, hardware_of: HardwareOf = lambda _: None) -> None:
        self._hardware_of = hardware_of
        self._attribution = DeviceAttribution()
        self._entries: dict[str, _InventoryEntry] = {}
        self._meters: dict[str, CardMeter] = {}

    def update(
        self,
        node_gpus: Mapping[str, NodeGpus],
        consumers: Iterable[GpuConsumer],
        allocations: Iterable[ClaimAllocation],
    ) -> None:
        """Recompute the nodes whose cards or holders have changed. Call `meter` next."""
        earlier, self._entries = self._entries, {}
        for node, holders in self._attribution.holders(node_gpus, consumers, allocations).items():
            entry, fitted = earlier.get(node), node_gpus[node]
            if entry is None or (entry.node_gpus, entry.holders) != (fitted, holders):
                if entry and entry.node_gpus.cards != fitted.cards:
                    self._meters.pop(node, None)
                cards = read_cards(fitted, holders)
                entry = _InventoryEntry(
                    fitted, holders, NodeSeries(fitted, cards), [c.load for c in cards]
                )
            self._entries[node] = entry

    def meter(self, now: Seconds) -> None:
        """Let the current loads and caps decide the power from `now` on."""
        earlier, self._meters = self._meters, {}
        for node, entry in self._entries.items():
            if entry.node_gpus.layout.spec.physics and self._is_up(node):
                limits = CardLimits.of(entry.node_gpus, self._hardware_of(node))
                meter = self._meters[node] = earlier.get(node) or CardMeter(
                    entry.loads, limits, now
                )
                meter.update(entry.loads, limits, now)

    def pods(self) -> set[tuple[str, str]]:
        """Return the namespace and name of each pod that holds a device."""
        return {
            (holder.namespace, holder.pod)
            for entry in self._entries.values()
            for card in entry.node_gpus.cards
            for part in entry.node_gpus.layout.parts
            if (holder := entry.holders.get(part.device_name(card)))
        }

    def read(self, now: Seconds) -> list[tuple[NodeSeries, Sequence[CardMeasurement]]]:
        """Return the series and measurements of each node that is up, as they are at `now`."""
        return [
            (entry.series, meter.read(now) if (meter := self._meters.get(node)) else ())
            for node, entry in self._entries.items()
            if self._is_up(node)
        ]

    def _is_up(self, node: str) -> bool:
        """A node that is powered off runs no exporter, and its energy counters start again."""
        hardware = self._hardware_of(node)
        return hardware is None or hardware.is_up
