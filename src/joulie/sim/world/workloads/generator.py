"""Generates a batch cluster's week: day and night, bursts, many short jobs and a few long ones.

The shapes below are assumptions. They know the fleet and nothing of any policy, and published
figures rest on them: change one only to correct an error.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from joulie.api.errors import InputError
from joulie.api.units import DAY, HOUR, Seconds
from joulie.config.services import Duration
from joulie.sim.world.inputs.documents import Fraction, Strict
from joulie.sim.world.inputs.trace import MAX_JOBS
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.opting_in import USUAL_START_WITHIN, OptInShares, parse_start_within
from joulie.sim.world.signals import with_drawn_signal
from joulie.sim.world.speeds import ReferenceSpeeds
from joulie.sim.world.workloads.admission import kind_of
from joulie.sim.world.workloads.node_pools import NodePool, node_pools

_BUSIEST_TIME_OF_DAY_S = 14 * HOUR
_BURST_SPREAD_S = 600.0
_SHORTEST_S = 60.0
_LONGEST_S = DAY
_MEDIAN_S = 1.5 * HOUR
_LOG_SIGMA = 1.5
_GPUS_PER_JOB = {1: 0.75, 2: 0.15, 4: 0.09, 8: 0.01}
CORES_PER_GPU = {4: 0.3, 8: 0.5, 12: 0.2}
_CORES_PER_CPU_JOB = {2: 0.1, 4: 0.15, 8: 0.2, 16: 0.25, 32: 0.2, 64: 0.1}
GIB_PER_CORE = {2: 0.3, 4: 0.5, 6: 0.2}
_GANG_MEMBERS = 3, 4, 6, 8  # each on half a node, so that no node holds a whole gang
_MOST_OF_POOL_IN_A_GANG = 0.25
_GANG_STREAM = 1
# Draws come in blocks, so that more load adds jobs and leaves the earlier ones as they were.
_BLOCK = 512


class GeneratorSettings(Strict, frozen=True):
    """The settings of the generator of batch jobs, whose shapes are all assumed.

    Arrivals peak at 14:00. Run times are log-normal, with a median of 1.5 h and a sigma of 1.5,
    from a minute to 24 h. A GPU job takes 1, 2, 4 or 8 GPUs (75, 15, 9 and 1 % of the jobs) with 4
    to 12 cores for each. Any other job takes 2 to 64 cores. All ask for 2 to 6 GiB a core.
    """

    load: Annotated[float, Meta(gt=0, le=10)] = 0.62
    """The share of each pool's capacity that is offered while jobs arrive. A pool is one vendor's
    GPUs, or the nodes without any.
    """
    performance_fraction: Fraction = 0.25
    """The share of the jobs that are in the performance class."""
    daily_swing: Fraction = 0.35
    """How far the arrival rate swings above and below its mean in a day."""
    burst_fraction: Fraction = 0.1
    """The share of the jobs that arrive in bursts of about ten minutes."""
    bursts_per_day: Annotated[float, Meta(gt=0, le=1000)] = 4.0
    """The number of those bursts in a day."""
    gang_fraction: Fraction = 0.0
    """The share of the GPU work that gangs of 3 to 8 pods do. A gang takes at most a quarter of its
    pool, so a small pool has none.
    """
    names_gpu_model: bool = False
    """Whether each job names its GPU model. Otherwise it takes any GPU of its vendor."""
    max_node_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The greatest share of a node's GPUs that one pod requests."""
    signal_fraction: Fraction = 0.0
    """The share of the GPU jobs and gangs that export their progress."""
    flexible_fraction: Fraction = 0.0
    """The share of the standard jobs and gangs that deferral may hold."""
    start_within: Duration = USUAL_START_WITHIN
    """How long those may be held."""
    suspendable_fraction: Fraction = 0.0
    """The share of the standard jobs and gangs that a DemandResponse may suspend."""

    def __post_init__(self) -> None:
        try:
            parse_start_within(self.start_within)
        except ValueError as exc:
            raise ValueError(f"startWithin: {exc}") from exc

    @property
    def shares(self) -> OptInShares:
        """The shares of its jobs that opt in."""
        within_s = parse_start_within(self.start_within)
        return OptInShares(
            self.flexible_fraction or None, within_s, self.suspendable_fraction or None
        )


@dataclass(frozen=True)
class _JobSize:
    """The request of each pod of a generated job, and the longest that such a job may take."""

    cores: float
    memory_gib: float
    gpus: int
    longest_s: Seconds
    pods: int = 1


@dataclass(frozen=True)
class _JobStream:
    """The single jobs or the gangs of one pool."""

    name: str
    key: tuple[int, ...]  # of its random numbers
    pod: Job
    rate: float  # the reference GPUs or cores that it keeps busy
    shapes: list[_JobSize]
    odds: NDArray[np.float64]

    @property
    def pods_per_s(self) -> float:
        """The mean rate at which its pods arrive."""
        log_s = NormalDist(math.log(_MEDIAN_S), _LOG_SIGMA)
        # The same distribution, with each duration counted in proportion to its length.
        by_work, mean_s = log_s + _LOG_SIGMA**2, _MEDIAN_S * math.exp(_LOG_SIGMA**2 / 2)
        pods = work = 0.0
        for shape, odds in zip(self.shapes, self.odds.tolist(), strict=True):
            low, high = math.log(_SHORTEST_S), math.log(shape.longest_s)
            units = shape.pods * (shape.gpus or shape.cores)
            pods += odds * shape.pods * (log_s.cdf(high) - log_s.cdf(low))
            work += odds * units * mean_s * (by_work.cdf(high) - by_work.cdf(low))
        return self.rate * pods / work


def expected_jobs(
    machines: Sequence[Machine], recipe: GeneratorSettings, duration_s: Seconds
) -> float:
    """Return about how many jobs would be generated, without generating any."""
    return duration_s * sum(stream.pods_per_s for stream in _streams(machines, recipe))


def check_size(count: float, most: int, what: str) -> None:
    """Refuse too many jobs or replicas, before any of them is made."""
    if count > most:
        raise InputError(
            f"this would take about {round(count, -4):,.0f} {what}, more than the limit of "
            f"{most:,}; lower the load, the duration or the number of nodes"
        )


def generate_jobs(
    machines: Sequence[Machine], recipe: GeneratorSettings, duration_s: Seconds, seed: int
) -> list[Job]:
    """Generate jobs in order of submission.

    Each fits some machine, and takes at most 24 h at the rated speed of any.
    """
    check_size(expected_jobs(machines, recipe, duration_s), MAX_JOBS, "jobs")
    bursts = max(1, round(recipe.bursts_per_day * duration_s / DAY))
    bursts_s = _arrivals(np.random.default_rng([seed, 0]), bursts, recipe, duration_s)
    jobs: list[Job] = []
    for stream in _streams(machines, recipe):
        work_left, rng = stream.rate * duration_s, np.random.default_rng([seed, *stream.key])
        for job, pods in _draw(stream, recipe, bursts_s, duration_s, rng):
            if pods == 1:
                jobs.append(job)
            else:
                jobs += (replace(job, name=f"{job.name}-{n}", gang=job.name) for n in range(pods))
            work_left -= pods * (job.gpus or job.cores) * job.duration_s
            if work_left <= 0:
                break
    jobs = [with_drawn_signal(job, recipe.signal_fraction, seed) for job in jobs]
    return sorted(recipe.shares.applied_to(jobs, seed), key=lambda job: job.submit_s)


def _draw(
    stream: _JobStream,
    recipe: GeneratorSettings,
    bursts_s: NDArray[np.float64],
    duration_s: Seconds,
    rng: np.random.Generator,
) -> Iterator[tuple[Job, int]]:
    """Yield jobs without end, each with its number of pods."""
    number, pod = 0, stream.pod
    while True:
        in_burst_s = rng.choice(bursts_s, _BLOCK) + rng.exponential(_BURST_SPREAD_S, _BLOCK)
        steady_s = _arrivals(rng, _BLOCK, recipe, duration_s)
        in_burst = rng.random(_BLOCK) < recipe.burst_fraction
        for submit_s, index, work_s, performance in zip(
            np.floor(np.where(in_burst, in_burst_s % duration_s, steady_s)).tolist(),
            rng.choice(len(stream.shapes), _BLOCK, p=stream.odds).tolist(),
            np.round(rng.lognormal(np.log(_MEDIAN_S), _LOG_SIGMA, _BLOCK)).tolist(),
            (rng.random(_BLOCK) < recipe.performance_fraction).tolist(),
            strict=True,
        ):
            shape = stream.shapes[index]
            if not _SHORTEST_S <= work_s <= shape.longest_s:
                continue
            number += 1
            job = Job(
                name=f"{stream.name}-{number}",
                submit_s=submit_s,
                cpu_work_s=0.0 if shape.gpus else work_s,
                gpu_work_s=work_s if shape.gpus else 0.0,
                cores=shape.cores,
                memory_gib=shape.memory_gib,
                gpus=shape.gpus,
                performance=performance,
                gpu_vendor=pod.gpu_vendor,
                gpu_models=pod.gpu_models,
                tolerations=pod.tolerations,
            )
            yield job, shape.pods


def _arrivals(
    rng: np.random.Generator, count: int, recipe: GeneratorSettings, duration_s: Seconds
) -> NDArray[np.float64]:
    """Draw arrival times whose rate follows the time of day, by inverting its running total."""
    edges_s = np.linspace(0, duration_s, 2 + int(duration_s / 600))
    rate = 1 + recipe.daily_swing * np.cos(2 * np.pi * (edges_s[1:] - _BUSIEST_TIME_OF_DAY_S) / DAY)
    total = np.concatenate([[0.0], np.cumsum(rate)])
    return np.asarray(np.interp(rng.random(count) * total[-1], total, edges_s))


def _streams(machines: Sequence[Machine], recipe: GeneratorSettings) -> Iterator[_JobStream]:
    fleet_speeds = ReferenceSpeeds.of(machines)
    slowest_core = min(map(fleet_speeds.cpu_speed, _kinds(machines)))
    for number, pool in enumerate(node_pools(machines, by_model=recipe.names_gpu_model), start=1):
        # A job that names its GPU model takes its stated time on that.
        speeds = ReferenceSpeeds.of(pool.machines) if pool.pod.gpu_models else fleet_speeds
        capacity = sum(
            m.gpu_count * speeds.gpu_speed(m) if pool.has_gpus else m.cores * speeds.cpu_speed(m)
            for m in pool.machines
        )
        hosts = _kinds(pool.machines)
        singles = list(_shapes(hosts, _single_sizes(pool, recipe), speeds, slowest_core))
        gangs = list(_shapes(hosts, _gang_sizes(pool), speeds, slowest_core))
        in_gangs = recipe.gang_fraction if gangs else 0.0
        for name, key, share, sizes in (
            (pool.name, (number,), 1 - in_gangs, singles),
            (f"{pool.name}-gang", (number, _GANG_STREAM), in_gangs, gangs),
        ):
            if share:
                shapes, odds = zip(*sizes, strict=True)
                rate = recipe.load * capacity * share
                yield _JobStream(name, key, pool.pod, rate, [*shapes], np.array(odds) / sum(odds))


def _kinds(machines: Sequence[Machine]) -> list[Machine]:
    return list({kind_of(machine): machine for machine in machines}.values())


class _Size(NamedTuple):
    """So many pods with so many GPUs and cores each, and the odds of such a job."""

    pods: int
    gpus: int
    cores: int
    odds: float


def _single_sizes(pool: NodePool, recipe: GeneratorSettings) -> list[_Size]:
    if not pool.has_gpus:
        return [_Size(1, 0, cores, odds) for cores, odds in _CORES_PER_CPU_JOB.items()]
    most = max(1.0, recipe.max_node_share * max(m.gpu_count for m in pool.machines))
    return [
        _Size(1, gpus, gpus * cores, odds * cores_odds)
        for gpus, odds in _GPUS_PER_JOB.items()
        for cores, cores_odds in CORES_PER_GPU.items()
        if gpus <= most
    ]


def _gang_sizes(pool: NodePool) -> list[_Size]:
    gpus = max(1, min(machine.gpu_count for machine in pool.machines) // 2)
    return [
        _Size(pods, gpus, gpus * cores, cores_odds / pods)
        for pods in _GANG_MEMBERS
        for cores, cores_odds in CORES_PER_GPU.items()
        if pool.has_gpus and pods * gpus <= _MOST_OF_POOL_IN_A_GANG * pool.size
    ]


def _shapes(
    members: Sequence[Machine], sizes: Sequence[_Size], speeds: ReferenceSpeeds, slowest_core: float
) -> Iterator[tuple[_JobSize, float]]:
    """Yield each size of job with its odds, cut down where the nodes are too small for it."""
    for pods, gpus, wanted_cores, odds in sizes:
        hosts = [machine for machine in members if machine.gpu_count >= gpus]
        roomiest = max(hosts, key=lambda machine: machine.cores / (machine.gpu_count or 1))
        share = gpus / roomiest.gpu_count if gpus else 1.0
        cores = float(min(wanted_cores, share * roomiest.cores))
        # A job without GPUs may be placed on any node.
        slowest = min(map(speeds.gpu_speed, hosts)) if gpus else slowest_core
        longest_s = max(2 * _SHORTEST_S, _LONGEST_S * min(1.0, slowest))
        for gib, memory_odds in GIB_PER_CORE.items():
            memory_gib = min(gib * cores, share * roomiest.memory_gib)
            yield _JobSize(cores, memory_gib, gpus, longest_s, pods), odds * memory_odds
