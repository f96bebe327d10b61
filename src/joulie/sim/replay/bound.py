"""The offline bound: energy that no schedule can undercut, even with perfect foresight.

It is the dual of a linear program. Each resource of each kind of machine has a price, and so has
each class's time; every job then takes its cheapest machine and speed alone. Any prices give a
lower bound, so they are fitted on a sample of the jobs and only then applied to all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from joulie.api.units import HOUR, Joules, Seconds
from joulie.control.columns import Flags, Floats, Ints
from joulie.sim.replay.floors import Floor, Work, kinds_of
from joulie.sim.replay.limits import ClassLimits
from joulie.sim.replay.scheduler import allowed_nodes, rules_of
from joulie.sim.world.facility import Climate, Facility
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import peak_watts

_SAMPLE = 1000
_ROUNDS = 200
_CHUNK = 50_000


@dataclass(frozen=True)
class Terms:
    """What a schedule must keep to. The sequences have an entry for each class with jobs."""

    horizon_s: Seconds  # energy is counted at least this long
    deadline_s: Seconds  # all work is done by then
    classes: Sequence[str]
    limits: Sequence[ClassLimits]
    baseline_run_s: Sequence[Seconds]


@dataclass(frozen=True)
class _Prices:
    resources: Floats  # kinds by resources, in watts for all of one node's
    time: Floats  # by class, in watts


def least_energy(
    machines: Sequence[Machine], jobs: Sequence[Job], seed: int, climate: Climate, terms: Terms
) -> Joules:
    """Of the facility. Every job fits some machine."""
    program = _Program(machines, jobs, seed, terms)
    it_j = program.least_joules(program.fit_prices())
    it_j += terms.horizon_s * sum(kind.count * kind.least_w for kind in program.kinds)
    # Work may be put off, so all of it is cooled as at the coldest hour.
    facility, mean_w = Facility(climate, sum(map(peak_watts, machines))), it_j / terms.horizon_s
    coldest_s = 0.75 * climate.period_h * HOUR
    return it_j + terms.horizon_s * facility.overhead_watts(mean_w, coldest_s)


class _Program:
    def __init__(
        self, machines: Sequence[Machine], jobs: Sequence[Job], seed: int, terms: Terms
    ) -> None:
        self.kinds, kind_of = kinds_of(machines)
        self._class = np.array([terms.classes.index(job.workload_class) for job in jobs])
        slowdown = np.array([limits.slowdown for limits in terms.limits])
        self._work = Work.of(jobs, slowdown[self._class], seed)
        allowed, self._rules = allowed_nodes(machines, jobs), np.array(rules_of(jobs))
        self._allowed: Flags = (kind_of == np.arange(len(self.kinds))[:, None]) @ allowed.T
        self._awake_w = np.array([kind.awake_w for kind in self.kinds])
        self._node_s = terms.deadline_s * np.array([kind.count for kind in self.kinds])
        self._run_s: Floats = (1 + slowdown) * terms.baseline_run_s

    def least_joules(self, prices: _Prices) -> Joules:
        paid = 0.0
        for start in range(0, len(self._class), _CHUNK):
            rows = np.arange(start, min(start + _CHUNK, len(self._class)))
            cheapest = np.full(len(rows), np.inf)
            for index in range(len(self.kinds)):
                seconds, joules, shares = self._floor(index, rows)
                price_w = shares @ prices.resources[index] + prices.time[self._class[rows]]
                cheapest = np.minimum(cheapest, (joules + price_w[:, None] * seconds).min(axis=1))
            paid += float(cheapest.sum())
        return paid - self._refund(prices)

    def fit_prices(self) -> _Prices:
        """Raise the price of what the jobs overuse, and lower that of what they leave."""
        rows, weights = self._sample()
        floors = [self._floor(index, rows) for index in range(len(self.kinds))]
        seconds, joules, shares = (np.array(column) for column in zip(*floors, strict=True))
        jobs, classes, kinds = np.arange(len(rows)), self._class[rows], len(self.kinds)
        split = (shares.max(axis=1) > 0) + 1e-9
        node_w, time_w = self._awake_w + 1.0, np.zeros(len(self._run_s))
        best, most = _Prices(np.zeros_like(split), time_w), -np.inf
        for turn in range(_ROUNDS):
            split /= split.sum(axis=1, keepdims=True)
            prices = _Prices(node_w[:, None] * split, time_w)
            price_w = np.einsum("kjr,kr->kj", shares, prices.resources) + time_w[classes]
            costs = joules + price_w[:, :, None] * seconds
            kind = costs.min(axis=2).argmin(axis=0)
            band = costs[kind, jobs].argmin(axis=1)
            paid, run_s = costs[kind, jobs, band] @ weights, seconds[kind, jobs, band] * weights
            if (value := paid - self._refund(prices)) > most:
                best, most = prices, value

            held_s = (shares[kind, jobs] * run_s[:, None]).T
            used = np.array([np.bincount(kind, s, kinds) / self._node_s for s in held_s]).T
            step = 0.5 * 0.02 ** (turn / _ROUNDS)
            excess = np.minimum(1.0, (used * split).sum(axis=1) - 1)
            node_w = np.maximum(self._awake_w + 1e-6, node_w * np.exp(step * excess))
            split *= np.exp(2 * step * used / np.maximum(1e-9, used.max(axis=1, keepdims=True)))
            late = np.bincount(classes, run_s, len(time_w)) / self._run_s - 1
            time_w = np.maximum(0.0, time_w + step * paid / run_s.sum() * np.clip(late, -0.2, 0.2))
        return best

    def _refund(self, prices: _Prices) -> Joules:
        """What the prices charge for the capacity and the time that there are."""
        scarcity_w = np.maximum(0.0, prices.resources.sum(axis=1) - self._awake_w)
        return float(scarcity_w @ self._node_s + prices.time @ self._run_s)

    def _sample(self) -> tuple[Ints, Floats]:
        """Jobs in proportion to their length, each with the number that it stands for."""
        length = np.maximum(self._work.cpu_s, self._work.gpu_s) + 1e-9
        if len(length) <= _SAMPLE:
            return np.arange(len(length)), np.ones(len(length))
        order = np.lexsort((*self._work.needs.T, self._rules, self._class))
        stride = length.sum() / _SAMPLE
        rows = order[length[order].cumsum().searchsorted((np.arange(_SAMPLE) + 0.5) * stride)]
        return rows, stride / length[rows]

    def _floor(self, index: int, rows: Ints) -> Floor:
        return self.kinds[index].floor(self._work, rows, self._allowed[index][self._rules[rows]])
