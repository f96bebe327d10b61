"""What each node is expected to draw and to get done, from its ratings and the catalogue.

Hardware that the catalogue lacks is estimated by the builtin model that is most like it.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from joulie.api.catalog import Catalog
from joulie.api.estimates import CpuClues, GpuClues, estimate_cpu, estimate_gpu
from joulie.api.text import quoted
from joulie.api.units import WattRange, Watts, clamp
from joulie.control.columns import CORES, GPUS, MEMORY, Amounts, Flags, Floats, Ints
from joulie.control.facts import NodeFacts

log = logging.getLogger(__name__)

# Assumed of work in general, and of servers in general.
USUAL_CPU_LOAD = 0.75
USUAL_GPU_ACTIVITY = 0.65
MOST_HOST_OF_LOAD = 0.5
USUAL_CPU_SPEED_EXPONENT = 0.9
_GPU_IDLE_OF_RATED = 0.15
_HOST_OF_RATED = 0.03
_HOST_WATTS_PER_GPU = 25.0
_HOST_WATTS_PER_GIB = 0.05
_HOST_OF_LOAD = 0.08  # what fans and power supplies add for each watt of the processors
_SECOND_THREAD_GAIN = 0.25
_CURVE_STEPS = 100
# A node's own idle watts count from this far off the catalogue's, and then in steps, so that like
# nodes still share a model.
_LEAST_REFINEMENT, _REFINEMENT_STEP = 1.1, 1.05
_MOST_REFINEMENT = 4.0


@dataclass(frozen=True, eq=False)
class PowerModel:
    """The estimate for one build of machine."""

    family: str
    size: Amounts  # what is allocatable, rounded up
    cpu_w_by_load: tuple[Watts, ...]  # of all packages, at even steps
    cpu_static_w: Watts  # what busy packages draw at any clock
    cpu_range: WattRange | None  # of a cap on all packages
    gpu_rated_w: Watts
    gpu_idle_w: Watts
    gpu_range: WattRange | None  # None: no cap can be set
    gpus: float  # cards
    card_share: float  # the part of a card that a requested GPU is here
    idle_w: Watts  # the whole node
    host_w: Watts  # the catalogue's estimate of the part of that beside the processors
    host_of_load: float  # what the rest of the host adds for each watt that the processors add
    waking_w: Watts  # what the first pod adds by waking the packages
    core_w: Watts  # added by a requested core
    gpu_w: Watts  # added by a requested card
    core_speed: float
    gpu_speed: float
    gpu_vendor: str
    gpu_holders_known: bool

    def cpu_watts(self, load: float) -> Watts:
        """What all packages draw at a load from 0 to 1."""
        return _read(self.cpu_w_by_load, load)


class FleetModel:
    """The power models of a list of nodes, in columns."""

    def __init__(self, models: Sequence[PowerModel]) -> None:
        distinct = {model: place for place, model in enumerate(dict.fromkeys(models))}
        places = np.array([distinct[model] for model in models])

        def column(name: str) -> Floats:
            values = np.array([getattr(model, name) for model in distinct]).T
            taken: Floats = values.take(places, axis=-1)
            return taken

        size, vendors = column("size").astype(float), column("gpu_vendor")
        # Resources by nodes: the share of the node that one unit is, or 0 for what it lacks.
        self.per_unit: Floats = np.divide(1, size, out=np.zeros_like(size), where=size > 0)
        self.card_share = card_share = column("card_share")
        self.cards, self.card_idle_w = column("gpus"), column("gpu_idle_w")
        self.card_working_w = column("gpu_rated_w") - self.card_idle_w
        self.card_speed = column("gpu_speed")  # comparable between vendors, unlike `gpu_speed`
        self.builds: Ints = places  # like nodes have the same number
        self._distinct = list(distinct)
        self.has_gpus: Flags = column("gpus") > 0
        self.gpu_holders_known: Flags = column("gpu_holders_known") > 0
        self.idle_w, self.waking_w = column("idle_w"), column("waking_w")
        # What a requested core or GPU adds, where that GPU may be part of a card.
        self.core_w, self.gpu_w = column("core_w"), column("gpu_w") * card_share

        gpu_speed = column("gpu_speed") * np.where(card_share > 0, card_share, 1.0)
        for vendor in {model.gpu_vendor for model in distinct if model.gpus}:
            rows = self.has_gpus & (vendors == vendor)
            gpu_speed[rows] /= _usual(gpu_speed[rows], size[GPUS, rows])
        core_speed = column("core_speed")
        # 1 is the fleet's usual core, or the usual GPU of that vendor.
        self.core_speed: Floats = core_speed / _usual(core_speed, size[CORES])
        self.gpu_speed: Floats = np.where(self.has_gpus, gpu_speed, 1.0)
        self.size: Floats = size  # resources by nodes
        self._vendors = np.unique(vendors, return_inverse=True)[1]

    def cpu_working_w(self, busy_cores: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """What so many busy cores add to the idle draw of the packages of each of the rows."""
        curves, builds = self._cpu_curves, self.builds[rows]
        position = np.minimum(1.0, busy_cores * self.per_unit[CORES, rows]) * _CURVE_STEPS
        step = np.minimum(position.astype(np.int64), _CURVE_STEPS - 1)
        below, above = curves[builds, step], curves[builds, step + 1]
        watts: Floats = below + (position - step) * (above - below)
        return watts

    @cached_property
    def _cpu_curves(self) -> Floats:
        loads, curves = even_steps(_CURVE_STEPS + 1), (m.cpu_w_by_load for m in self._distinct)
        return np.array([np.interp(loads, even_steps(len(c)), c) - c[0] for c in curves])

    def usual_speed(self, usable: Flags, *, on_gpus: bool) -> float:
        """The usual core's or GPU's speed among those nodes. It is 1 if they are all there are."""
        if on_gpus:
            usable = usable & self.has_gpus
            everyone = self.has_gpus & np.isin(self._vendors, self._vendors[usable])
        else:
            everyone = np.ones_like(usable)
        if not usable.any() or np.array_equal(usable, everyone):
            return 1.0
        speed, resource = (self.gpu_speed, GPUS) if on_gpus else (self.core_speed, CORES)
        return _usual(speed[usable], self.size[resource, usable])


def power_model(
    catalog: Catalog, facts: NodeFacts, size: Amounts, card_share: float = 1.0
) -> PowerModel:
    """Estimate the draw and the speed of a machine with these parts and this much to allocate."""
    cores = max(1.0, facts.cores or size[CORES])
    cpu_range = facts.socket_range.times(facts.sockets) if facts.socket_range else None
    tdp, shares, core_speed = _cpu_figures(catalog, facts, cores)
    curve = tuple(tdp * share for share in shares)
    static_w = max(curve[0], 2 * _read(curve, 0.1) - _read(curve, 0.2))

    gpus = facts.gpu_count or size[GPUS] * card_share
    rated_w, gpu_idle_w, gpu_speed, gpu_vendor = _gpu_figures(catalog, facts)
    host_w = _HOST_OF_RATED * (tdp + gpus * rated_w) + _HOST_WATTS_PER_GIB * size[MEMORY]
    host_w += _HOST_WATTS_PER_GPU * gpus
    # Busy memory draws its rating, and is taken to follow the processors.
    memory_w = max(0.0, catalog.host.per_gib_w - _HOST_WATTS_PER_GIB) * size[MEMORY]
    span_w = max(1.0, curve[-1] - curve[0] + gpus * (rated_w - gpu_idle_w))
    return PowerModel(
        family=facts.family,
        size=size,
        cpu_w_by_load=curve,
        cpu_static_w=static_w,
        cpu_range=cpu_range if facts.reported else None,
        gpu_rated_w=rated_w,
        gpu_idle_w=gpu_idle_w,
        gpu_range=facts.gpu_range if facts.gpu_controllable else None,
        gpus=gpus,
        card_share=card_share,
        idle_w=curve[0] + gpus * gpu_idle_w + host_w,
        host_w=host_w,
        host_of_load=min(_HOST_OF_LOAD + memory_w / span_w, MOST_HOST_OF_LOAD),
        # A floor keeps packing in force on a curve without a step.
        waking_w=max(static_w - curve[0], 0.02 * tdp),
        core_w=max(_read(curve, USUAL_CPU_LOAD) - static_w, 0.1 * tdp) / cores,
        gpu_w=USUAL_GPU_ACTIVITY * (rated_w - gpu_idle_w),
        core_speed=core_speed,
        gpu_speed=gpu_speed,
        gpu_vendor=gpu_vendor,
        gpu_holders_known=facts.gpu_holders_known,
    )


def refined(model: PowerModel, idle_w: Watts) -> PowerModel:
    """The model of a node whose own readings show these idle watts."""
    ratio = clamp(idle_w / model.idle_w, 1 / _MOST_REFINEMENT, _MOST_REFINEMENT)
    if 1 / _LEAST_REFINEMENT < ratio < _LEAST_REFINEMENT:
        return model
    return _with_idle_steps(model, round(math.log(ratio, _REFINEMENT_STEP)))


@lru_cache(maxsize=4096)
def _with_idle_steps(model: PowerModel, steps: int) -> PowerModel:
    return replace(model, idle_w=model.idle_w * _REFINEMENT_STEP**steps)


class _CpuFigures(NamedTuple):
    """What the model needs of a node's CPUs."""

    tdp: Watts  # of all together
    power_by_load: tuple[float, ...]
    core_speed: float


class _GpuFigures(NamedTuple):
    """What the model needs of each of a node's GPUs."""

    rated_w: Watts
    idle_w: Watts
    speed: float
    vendor: str


def _cpu_figures(catalog: Catalog, facts: NodeFacts, cores: float) -> _CpuFigures:
    entry = catalog.cpu(facts.cpu_model)
    clues = facts.cpu_clues or CpuClues(facts.cpu_model, cores)
    clues = clues.with_entry(entry, catalog.builtin) if entry else clues
    like, threads_per_core, basis, _ = estimate_cpu(catalog.builtin, clues)
    if not entry:
        _log_estimate("CPU", clues.name, like.entry.key, basis)
    cpu, rated = entry or like.entry, (entry and entry.efficiency) or like.efficiency
    if entry and entry.efficiency and facts.socket_range:
        physical = clamp(facts.sockets * rated.cores, cores / 2, cores)
    else:  # its sockets may be uncounted, or a virtual machine's
        physical = cores / threads_per_core
    tdp = cpu.max_watts * physical / rated.cores
    if facts.socket_range:
        tdp = facts.socket_range.most * facts.sockets
    threads = cores / physical
    gain = 1 + _SECOND_THREAD_GAIN * min(1.0, threads - 1)
    speed = rated.work_per_clock * ((cpu.base_ghz + cpu.boost_ghz) / 2) * gain / threads
    return _CpuFigures(tdp, rated.power_by_load or catalog.curves.cpu_power_by_load, speed)


def _gpu_figures(catalog: Catalog, facts: NodeFacts) -> _GpuFigures:
    entry = catalog.gpu(facts.gpu_model)
    clues = facts.gpu_clues or GpuClues(facts.gpu_model)
    clues = clues.with_entry(entry, catalog.builtin) if entry else clues
    like, basis = estimate_gpu(catalog.builtin, clues)
    if not entry and facts.gpu_count:
        _log_estimate("GPU", clues.name, like.entry.key, basis)
    rated_w = facts.gpu_range.most if facts.gpu_range else like.entry.max_watts
    own = entry and entry.efficiency
    rated = own or like.efficiency
    # A relative is taken to do as much for each watt.
    scale = 1.0 if own else rated_w / like.entry.max_watts
    idle_w = rated.idle_w * scale if rated.idle_w else _GPU_IDLE_OF_RATED * rated_w
    speed = scale * math.sqrt(rated.half_precision_tflops * rated.memory_gb_per_s)
    vendor = (entry and entry.vendor) or like.entry.vendor
    return _GpuFigures(rated_w, min(idle_w, rated_w / 2), speed, vendor)


@lru_cache(maxsize=256)  # once for each
def _log_estimate(part: str, name: str, key: str, basis: str) -> None:
    which = f"the unknown {part} {quoted(name)}" if name else f"an unnamed {part}"
    log.info("%s is estimated by %s, going by %s", which, key, basis or "nothing that it reports")


def _usual(speed: Floats, units: Floats) -> float:
    """What a pod would get from kube-scheduler alone, at best.

    That spreads small pods evenly over the nodes, and large ones in proportion to their size.
    """
    return float(max(speed.mean(), np.average(speed, weights=np.maximum(units, 1e-9))))


def _read(curve: tuple[float, ...], load: float) -> float:
    return float(np.interp(load, even_steps(len(curve)), curve))


@cache
def even_steps(count: int) -> Floats:
    """The loads from 0 to 1 at which a curve of this many points is given."""
    return np.linspace(0.0, 1.0, count)
