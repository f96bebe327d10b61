"""The series of Kepler 0.7 and 0.12, which split each part's energy into idle and active."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from joulie.api.units import Joules, Watts
from joulie.sim.simulator.emulator.snapshot import EmulatorSnapshot, MeterSnapshot, NodeSnapshot

Sample: TypeAlias = tuple[str, dict[str, str], float]


class IdleActiveSplit(NamedTuple):
    """A part's energy and power, each divided into idle and active."""

    idle_j: Joules = 0.0
    active_j: Joules = 0.0
    idle_w: Watts = 0.0
    active_w: Watts = 0.0


Splits: TypeAlias = Mapping[tuple[str, int], IdleActiveSplit]  # by a part's kind and index


class KeplerCounters:
    """Each part's idle and active energy, which like Kepler's count from the process's start."""

    def __init__(self) -> None:
        self.by_node: Mapping[str, Splits] = {}
        self._joules: dict[tuple[str, str, int], Joules] = {}
        self._time: float | None = None

    def update(self, snapshot: EmulatorSnapshot) -> None:
        """Add the energy used since the last snapshot."""
        elapsed_s = 0.0 if self._time is None else max(0.0, snapshot.time - self._time)
        self._time = snapshot.time
        # Replaced whole, since a scrape reads it from another thread.
        self.by_node = {
            node.name: dict(self._splits(node, elapsed_s))
            for node in snapshot.nodes
            if node.has_rapl
        }

    def _splits(
        self, node: NodeSnapshot, elapsed_s: float
    ) -> Iterator[tuple[tuple[str, int], IdleActiveSplit]]:
        earlier = self.by_node.get(node.name, {})
        for kind, index, meter, idle_w in _parts(node):
            key, before = (node.name, kind, index), earlier.get((kind, index), IdleActiveSplit())
            used = max(0.0, meter.energy_j - self._joules.get(key, meter.energy_j))
            self._joules[key] = meter.energy_j
            idle_j = used if idle_w == math.inf else min(used, idle_w * elapsed_s)
            idle_w = min(idle_w, meter.power_w)
            joules = before.idle_j + idle_j, before.active_j + (used - idle_j)
            yield (kind, index), IdleActiveSplit(*joules, idle_w, meter.power_w - idle_w)


def _parts(node: NodeSnapshot) -> Iterator[tuple[str, int, MeterSnapshot, Watts]]:
    """With the watts up to which each counts as idle. `other` is what completes the wall's."""
    metered = []
    for index, socket in enumerate(node.sockets):
        metered.append(("package", index, socket.package, socket.idle_w))
        if socket.dram:
            metered.append(("dram", index, socket.dram, math.inf))
        if socket.core:
            share = socket.core.power_w / socket.package.power_w if socket.package.power_w else 0
            yield "core", index, socket.core, socket.idle_w * share
    metered += [
        ("gpu", index, gpu.meter, gpu.idle_w)
        for index, gpu in enumerate(node.gpus)
        if gpu.vendor == "nvidia"
    ]
    yield from metered
    watts = node.host.power_w - sum(meter.power_w for _, _, meter, _ in metered)
    joules = node.host.energy_j - sum(meter.energy_j for _, _, meter, _ in metered)
    yield "other", 0, MeterSnapshot(watts, joules), math.inf


def _sum(splits: Iterable[IdleActiveSplit]) -> IdleActiveSplit:
    return IdleActiveSplit(*map(sum, zip(*splits, strict=True)))


def version_0_7(node: NodeSnapshot, splits: Splits) -> Iterator[Sample]:
    """Yield a node's samples as Kepler 0.7 names them."""
    if not splits:
        return
    platform = _sum(split for (kind, _), split in splits.items() if kind != "core")
    uncores = {("uncore", index): IdleActiveSplit() for index in range(len(node.sockets))}
    for (kind, index), split in {**splits, **uncores, ("platform", 0): platform}.items():
        if kind == "gpu" and node.gpus[index].lost:
            continue
        source = "NVML" if kind == "gpu" else "rapl-sysfs"
        labels = {"package": str(index), "instance": node.name, "source": source}
        for mode, joules in (("dynamic", split.active_j), ("idle", split.idle_j)):
            yield f"kepler_node_{kind}_joules_total", labels | {"mode": mode}, joules


def version_0_12(node: NodeSnapshot, splits: Splits, *, gpus: bool) -> Iterator[Sample]:
    """Yield a node's samples as Kepler 0.12 names them, with its GPUs if `gpus` is set."""
    for zone in ("package", "core", "dram"):
        if found := [split for (kind, _), split in splits.items() if kind == zone]:
            labels = {"zone": zone, "path": f"aggregated-{zone}", "node_name": node.name}
            yield from _with_states("cpu", labels, _sum(found))
    for index, gpu in enumerate(node.gpus):
        if gpus and not gpu.lost and (split := splits.get(("gpu", index))):
            labels = {"gpu": str(index), "gpu_uuid": gpu.uuid, "gpu_name": gpu.product}
            labels |= {"vendor": gpu.vendor, "node_name": node.name}
            yield from _with_states("gpu", labels, split)


def _with_states(part: str, labels: dict[str, str], split: IdleActiveSplit) -> Iterator[Sample]:
    for state, joules, watts in (
        ("", split.idle_j + split.active_j, split.idle_w + split.active_w),
        ("active_", split.active_j, split.active_w),
        ("idle_", split.idle_j, split.idle_w),
    ):
        yield f"kepler_node_{part}_{state}joules_total", labels, joules
        yield f"kepler_node_{part}_{state}watts", labels, watts
