"""What each node is expected to draw and to get done, from its ratings and the catalogue.

Hardware that the catalogue lacks is taken to be no better than the worst that it knows here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from joulie.api.catalog import Catalog, Curves
from joulie.api.units import WattRange, Watts
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.facts import WATTS_PER_UNKNOWN_CORE, NodeFacts
from joulie.control.families import Families

# The first axis of every table of resources, and the two kinds of pod.
CORES, MEMORY, GPUS = range(3)
CPU_WORK, GPU_WORK = range(2)

# Assumed of work in general, and of servers in general.
USUAL_CPU_LOAD = 0.75
USUAL_GPU_ACTIVITY = 0.65
_GPU_IDLE_OF_RATED = 0.15
_HOST_OF_RATED = 0.03
_HOST_WATTS_PER_GPU = 25.0
_HOST_WATTS_PER_GIB = 0.05
_SECOND_THREAD_GAIN = 0.25
_UNKNOWN_GPU_WATTS = 400.0


class Build(NamedTuple):
    """One node. Its capacity is what is allocatable, less what DaemonSet and static pods ask."""

    facts: NodeFacts
    cores: float
    memory_gib: float
    gpus: float
    gpu_clocks: bool  # its agent lists the `efficient` preset


class Model(NamedTuple):
    """The estimate for one build. Speeds are NaN where the catalogue has no figures."""

    cpu_w_by_load: tuple[Watts, ...]  # of all packages, at even steps
    cpu_static_w: Watts  # what busy packages draw at any clock
    cpu_range: WattRange | None  # of a cap on all packages
    gpu_rated_w: Watts
    gpu_idle_w: Watts
    gpu_range: WattRange | None  # None: no cap can be set
    gpu_clocks: bool
    gpus: float
    idle_w: Watts  # the whole node
    waking_w: Watts  # what the first pod adds by waking the packages
    core_w: Watts  # added by a requested core
    gpu_w: Watts  # added by a requested GPU
    core_speed: float
    gpu_speed: float
    gpu_vendor: str

    def cpu_watts(self, load: float) -> Watts:
        return _read(self.cpu_w_by_load, load)


@dataclass(frozen=True)
class Hardware:
    """The fleet in columns. Build it anew only when a node comes, goes or changes."""

    models: Sequence[Model]
    model_of: Ints
    families: Families
    curves: Curves
    capacity: Floats  # resources by nodes
    per_unit: Floats  # the share of the node that one unit is; 0 for what it lacks
    has_gpus: Flags
    idle_w: Floats
    waking_w: Floats
    core_w: Floats
    gpu_w: Floats
    speed: Floats  # kinds of pod by nodes; 1 is the usual core, or that vendor's usual GPU

    @classmethod
    def of(cls, builds: Sequence[Build], catalog: Catalog) -> Self:
        """There is at least one build, and their order is that of every column."""
        index = {build: place for place, build in enumerate(dict.fromkeys(builds))}
        models = [_model(build, catalog) for build in index]
        model_of = np.array([index[build] for build in builds])

        def column(name: str) -> Floats:
            return np.array([getattr(model, name) for model in models], float).take(model_of)

        capacity = np.array([(b.cores, b.memory_gib, b.gpus) for b in builds], float).T.copy()
        has_gpus, rated_w = capacity[GPUS] > 0, column("gpu_rated_w")
        vendors = np.array([model.gpu_vendor for model in models]).take(model_of)
        gpu_speed = rated_w * _or_worst(column("gpu_speed") / rated_w)
        for vendor in set(vendors[has_gpus].tolist()):
            rows = has_gpus & (vendors == vendor)
            gpu_speed[rows] /= _usual(gpu_speed[rows], capacity[GPUS, rows])
        core_speed = _or_worst(column("core_speed"))
        core_speed /= _usual(core_speed, capacity[CORES])
        return cls(
            models=models,
            model_of=model_of,
            families=Families([build.facts.family for build in builds]),
            curves=catalog.curves,
            capacity=capacity,
            per_unit=np.divide(1, capacity, out=np.zeros_like(capacity), where=capacity > 0),
            has_gpus=has_gpus,
            idle_w=column("idle_w"),
            waking_w=column("waking_w"),
            core_w=column("core_w"),
            gpu_w=column("gpu_w"),
            speed=np.array([core_speed, np.where(has_gpus, gpu_speed, 1.0)]),
        )


def _model(build: Build, catalog: Catalog) -> Model:
    facts, cpu = build.facts, catalog.cpu(build.facts.cpu_model)
    cores = max(1.0, facts.cores or build.cores)
    cpu_range = facts.socket_range.times(facts.sockets) if facts.socket_range else None
    tdp = cpu_range.most if cpu_range else WATTS_PER_UNKNOWN_CORE * cores
    shares, core_speed = catalog.curves.cpu_power_by_load, math.nan
    if cpu and cpu.efficiency:
        shares = cpu.efficiency.power_by_load or shares
        threads = max(1.0, cores / (facts.sockets * cpu.efficiency.cores))
        gain = 1 + _SECOND_THREAD_GAIN * min(1.0, threads - 1)
        ghz = (cpu.base_ghz + cpu.boost_ghz) / 2
        core_speed = cpu.efficiency.work_per_clock * ghz * gain / threads
    curve = tuple(tdp * share for share in shares)
    static_w = max(curve[0], 2 * _read(curve, 0.1) - _read(curve, 0.2))

    gpu = catalog.gpu(facts.gpu_model)
    rated_w = facts.gpu_range.most if facts.gpu_range else _UNKNOWN_GPU_WATTS
    gpu_idle_w, gpu_speed = _GPU_IDLE_OF_RATED * rated_w, math.nan
    if gpu and (rated := gpu.efficiency):
        gpu_idle_w = min(rated.idle_w or gpu_idle_w, rated_w / 2)
        gpu_speed = math.sqrt(rated.half_precision_tflops * rated.memory_gb_per_s)
    gpus = max(build.gpus, facts.gpu_count)
    host_w = _HOST_OF_RATED * (tdp + gpus * rated_w) + _HOST_WATTS_PER_GIB * build.memory_gib
    return Model(
        cpu_w_by_load=curve,
        cpu_static_w=static_w,
        cpu_range=cpu_range if facts.reported else None,
        gpu_rated_w=rated_w,
        gpu_idle_w=gpu_idle_w,
        gpu_range=facts.gpu_range if facts.gpu_controllable else None,
        gpu_clocks=build.gpu_clocks,
        gpus=gpus,
        idle_w=curve[0] + gpus * (gpu_idle_w + _HOST_WATTS_PER_GPU) + host_w,
        # A floor keeps packing in force on a curve without a step.
        waking_w=max(static_w - curve[0], 0.02 * tdp),
        core_w=max(_read(curve, USUAL_CPU_LOAD) - static_w, 0.1 * tdp) / cores,
        gpu_w=USUAL_GPU_ACTIVITY * (rated_w - gpu_idle_w),
        core_speed=core_speed,
        gpu_speed=gpu_speed if gpus else math.nan,
        gpu_vendor=gpu.vendor if gpu else "",
    )


def _usual(speed: Floats, units: Floats) -> float:
    """What a pod would get from kube-scheduler alone, at best.

    That spreads small pods evenly over the nodes, and large ones in proportion to their size.
    """
    return float(max(speed.mean(), np.average(speed, weights=np.maximum(units, 1e-9))))


def _read(curve: tuple[float, ...], load: float) -> float:
    return float(np.interp(load, even_steps(len(curve)), curve))


@cache
def even_steps(count: int) -> Floats:
    return np.linspace(0.0, 1.0, count)


def _or_worst(values: Floats) -> Floats:
    known = ~np.isnan(values)
    return np.where(known, values, values[known].min() if known.any() else 1.0)
