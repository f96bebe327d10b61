"""Generates the services of a cluster that is already running.

Their demand is fitted to public traces, and the shapes below are assumptions. They know the fleet
and nothing of any policy, and published figures rest on them: change one only to correct an error.
"""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from joulie.api import labels
from joulie.api.pod_details import Toleration
from joulie.api.units import DAY, Seconds, clamp
from joulie.config.services import MAX_REPLICAS, Autoscaler, DisruptionBudget, SpreadConstraint
from joulie.sim.world.inputs.documents import Fraction, Strict
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.services import Service
from joulie.sim.world.signals import with_drawn_signal
from joulie.sim.world.workloads import demand
from joulie.sim.world.workloads.generator import CORES_PER_GPU, GIB_PER_CORE, check_size
from joulie.sim.world.workloads.node_pools import NodePool, node_pools

_GPUS_PER_REPLICA = {1: 0.6, 2: 0.25, 4: 0.15}
_CORES_PER_REPLICA = {0.5: 0.1, 1: 0.2, 2: 0.25, 4: 0.25, 8: 0.15, 16: 0.05}
_MOST_OF_A_NODE = 0.5
_FEWEST_REPLICAS = 2
# These three are for services without GPUs, and with them.
_MOST_MEAN_REPLICAS = 20, 8
_MEDIAN_STARTUP_S = 30.0, 180.0
_TARGET_UTILIZATION = (0.05, 0.6), (0.6, 0.6)
_STARTUP_LOG_SIGMA = 0.5
_MOST_OVER_MEAN_REPLICAS = 3
_ROLLOUT_EVERY_S = 6 * DAY, 8 * DAY
_BUDGET = DisruptionBudget(max_unavailable="25%")
# The cores and GiB that each DaemonSet requests, and the share of those cores that it uses.
_DAEMONS = {"network": (0.25, 0.25), "logs": (0.15, 0.25), "metrics": (0.1, 0.125)}
_DAEMON_USE = 0.2
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, however many are taken
_STREAM = 1_000_000  # apart from the job generator's random streams


class ServiceMix(Strict, frozen=True):
    """The settings of the generator of services, whose demand is fitted and whose sizes are
    assumed.

    A service has a mean of 2 to 20 replicas of 0.5 to 16 cores, or of 2 to 8 replicas with 1, 2 or
    4 GPUs of a named model. Their median start-up takes 30 s, or 3 minutes with GPUs. Each service
    prefers to spread over nodes and zones, lets 25 % of its replicas be disrupted, and is rolled
    out every 6 to 8 days. Three DaemonSets take half a core of every node.
    """

    load: Annotated[float, Meta(gt=0, le=10)] = 0.55
    """The mean share of each pool that the services request. A pool is the nodes of one GPU model,
    or those without GPUs.
    """
    performance_fraction: Fraction = 0.25
    """The share of the requests that is in the performance class."""
    autoscaled_fraction: Fraction = 0.5
    """The share of the requests that has an autoscaler. It keeps GPU replicas 60 % busy, where
    those of a fixed service are 35 % busy on average.
    """
    immovable_fraction: Fraction = 0.03
    """The share of the pods that cannot be evicted. Their services neither scale nor roll out."""
    signal_fraction: Fraction = 0.0
    """The share of the GPU services that export their latency. They have no objective."""


def expected_replicas(machines: Sequence[Machine], mix: ServiceMix) -> float:
    """Return about how many replicas would run at once, without generating any."""
    replicas = 0.0
    for pool in node_pools(machines, by_model=True):
        sizes = _GPUS_PER_REPLICA if pool.has_gpus else _CORES_PER_REPLICA
        replicas += mix.load * pool.size / sum(size * odds for size, odds in sizes.items())
    return replicas


def generate_services(
    machines: Sequence[Machine], mix: ServiceMix, duration_s: Seconds, seed: int
) -> list[Service]:
    """Generate services that last for the whole duration, and three DaemonSets."""
    check_size(expected_replicas(machines, mix), MAX_REPLICAS, "replicas")
    zoned = all(labels.ZONE in machine.labels for machine in machines)
    generator = _Generator(mix, duration_s, seed, (labels.HOSTNAME, *[labels.ZONE] * zoned))
    services = [_daemon_set(name, *requests) for name, requests in _DAEMONS.items()]
    for stream, pool in enumerate(node_pools(machines, by_model=True), start=1):
        services += generator.fill(pool, np.random.default_rng([seed, _STREAM + stream]))
    return [replace(s, pod=with_drawn_signal(s.pod, mix.signal_fraction, seed)) for s in services]


def _daemon_set(name: str, cores: float, memory_gib: float) -> Service:
    pod = Job(name, 0.0, 0.0, 0.0, cores, memory_gib, owner=name, service=True)
    pod = replace(pod, tolerations=(Toleration(operator="Exists"),))
    return Service(pod, usage=(_DAEMON_USE,), kind="DaemonSet", movable=False)


class _Share:
    """Picks among things of various sizes as they come, so that the picked make up a fraction."""

    def __init__(self, fraction: float) -> None:
        self._fraction, self._owed = fraction, 0.0

    def takes(self, size: float, *, eligible: bool = True) -> bool:
        """Whether to pick the next thing."""
        self._owed += self._fraction * size
        taken = eligible and self._owed >= size / 2
        self._owed -= size * taken
        return taken


class _Generator:
    """Fills one pool after another. All follow the same days of the fitted curves."""

    def __init__(
        self, mix: ServiceMix, duration_s: Seconds, seed: int, topology_keys: Sequence[str]
    ) -> None:
        fit, rng = demand.fitted_demand(), np.random.default_rng([seed, _STREAM])
        steps = min(math.ceil(duration_s / demand.STEP_S), demand.DAYS * demand.STEPS_PER_DAY)
        first_day = int(rng.integers(demand.DAYS))
        curves = (curve.samples(first_day, steps) for curve in (fit.cpu_use, *fit.requests))
        self._cpu_use, *self._requests = (curve / (curve.mean() or 1.0) for curve in curves)
        self._levels, self._quantile = fit.cpu_use_levels, rng.random()
        self._mix, self._duration_s = mix, duration_s
        self._spread = tuple(map(SpreadConstraint, topology_keys))
        self._performance = [_Share(mix.performance_fraction) for _ in range(2)]
        self._immovable = _Share(mix.immovable_fraction)

    def fill(self, pool: NodePool, rng: np.random.Generator) -> Iterator[Service]:
        """Yield services until, on average over time, they request their share of the pool."""
        wanted, held, number = self._mix.load * pool.size, 0.0, 0
        for autoscaled, share in ((True, self._mix.autoscaled_fraction), (False, 1.0)):
            while pod := _draw_pod(pool, rng, (share * wanted - held) / (_FEWEST_REPLICAS - 0.5)):
                units, number = pod.gpus or pod.cores, number + 1
                name = f"{pool.name}-service-{number}"
                pod = replace(pod, name=name, owner=name, service=True, spread=self._spread)
                ratio = _MOST_MEAN_REPLICAS[pool.has_gpus] / _FEWEST_REPLICAS
                replicas = min(
                    _FEWEST_REPLICAS * ratio ** rng.random(), (share * wanted - held) / units
                )
                make = self._autoscaled if autoscaled else self._fixed
                service, mean_replicas = make(pod, replicas, rng)
                held += units * mean_replicas
                yield self._finish(service, mean_replicas, rng)

    def _autoscaled(
        self, pod: Job, replicas: float, rng: np.random.Generator
    ) -> tuple[Service, float]:
        """Return a service that follows a curve of requests, and its mean number of replicas."""
        target = clamp(self._next_level(), *_TARGET_UTILIZATION[bool(pod.gpus)])
        scaler = Autoscaler(
            math.ceil(_MOST_OVER_MEAN_REPLICAS * replicas), _FEWEST_REPLICAS, target
        )
        # An autoscaler rounds up, which adds half a replica on average.
        needed = (replicas - 0.5) * self._requests[rng.integers(len(self._requests))]
        counts = np.ceil(needed).clip(scaler.min_replicas, scaler.max_replicas)
        service = Service(pod, (int(counts[0]),), array("d", needed * target), autoscaler=scaler)
        return service, float(counts.mean())

    def _fixed(self, pod: Job, replicas: float, rng: np.random.Generator) -> tuple[Service, float]:
        """Return a service whose number of replicas never changes, and that number."""
        count = max(_FEWEST_REPLICAS, round(replicas))
        if pod.gpus:
            use = demand.USUAL_GPU_USE * self._requests[rng.integers(len(self._requests))]
        else:
            use = self._next_level() * self._cpu_use
        return Service(pod, (count,), array("d", count * use.clip(max=1))), count

    def _finish(self, service: Service, replicas: float, rng: np.random.Generator) -> Service:
        """Give a service its class, its start-up time and its rollouts."""
        pod, gpus = service.pod, bool(service.pod.gpus)
        performance = self._performance[gpus].takes((pod.gpus or pod.cores) * replicas)
        startup_s = rng.lognormal(math.log(_MEDIAN_STARTUP_S[gpus]), _STARTUP_LOG_SIGMA)
        every_s = rng.uniform(*_ROLLOUT_EVERY_S)
        rollouts_s = np.arange(rng.random() * every_s, self._duration_s, every_s).round().tolist()
        service = replace(
            service,
            pod=replace(pod, performance=performance),
            step_s=demand.STEP_S,
            startup_s=round(startup_s),
            rollouts_s=tuple(rollouts_s),
            budget=_BUDGET,
        )
        if self._immovable.takes(replicas, eligible=service.autoscaler is None):
            # With local data, a rollout would put each pod back where it was.
            return replace(service, kind="StatefulSet", movable=False, rollouts_s=())
        return service

    def _next_level(self) -> float:
        self._quantile = (self._quantile + _GOLDEN_RATIO) % 1
        return self._levels[int(self._quantile * len(self._levels))]


def _draw_pod(pool: NodePool, rng: np.random.Generator, most_units: float) -> Job | None:
    """Draw a replica's requests, or give `None` if the least is over so many GPUs or cores."""
    host = max(pool.machines, key=lambda machine: machine.gpu_count or machine.cores)
    size = host.gpu_count or host.cores
    sizes = _GPUS_PER_REPLICA if pool.has_gpus else _CORES_PER_REPLICA
    most_units = min(most_units, max(min(sizes), _MOST_OF_A_NODE * size))
    if most_units < min(sizes):
        return None
    units = _pick({size: odds for size, odds in sizes.items() if size <= most_units}, rng)
    gpus = int(units) if pool.has_gpus else 0
    cores = min(units * _pick(CORES_PER_GPU, rng), units / size * host.cores) if gpus else units
    memory_gib = min(cores * _pick(GIB_PER_CORE, rng), units / size * host.memory_gib)
    return replace(pool.pod, cores=cores, memory_gib=memory_gib, gpus=gpus)


def _pick(odds: Mapping[int, float] | Mapping[float, float], rng: np.random.Generator) -> float:
    weights = np.array(list(odds.values()))
    return float(rng.choice(list(odds), p=weights / weights.sum()))
