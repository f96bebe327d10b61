"""Computes the offline bound: energy that no schedule can undercut, even with perfect foresight.

It is the dual of a linear program. Each resource of each machine type has a price, and so has each
class's run time; every job then takes its cheapest machine and speed alone. Any prices give a lower
bound, so they are fitted on a sample of the jobs and only then applied to all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from joulie.api.units import HOUR, Joules, Seconds, Watts
from joulie.control.columns import Flags, Floats, Ints
from joulie.sim.replay.comparison import ClassLimits
from joulie.sim.replay.floors import JobColumns, LeastCosts, machine_types
from joulie.sim.replay.scheduler import allowed_nodes, rules_of
from joulie.sim.world.facility import Climate, FacilityModel
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine
from joulie.sim.world.models import peak_watts

_SAMPLE = 3000
_GROUPS = 100
_MOST_ROUNDS = 40
_TOLERANCE = 1e-5
_HIGHEST_PRICE: Watts = 1e5
_CHUNK = 50_000


@dataclass(frozen=True)
class BoundConstraints:
    """The constraints that a schedule must meet.

    Each sequence has an entry for each class with jobs.
    """

    horizon_s: Seconds  # energy is counted at least this long
    deadline_s: Seconds  # all work is done by then
    classes: Sequence[str]
    limits: Sequence[ClassLimits]
    baseline_run_s: Sequence[Seconds]


@dataclass(frozen=True)
class _ShadowPrices:
    """What a job pays for each second that it holds resources, and for each second that it runs."""

    resources: Floats  # kinds by resources, in watts for all of one node's
    time: Floats  # by class, in watts


def least_energy(
    machines: Sequence[Machine],
    jobs: Sequence[Job],
    seed: int,
    climate: Climate,
    terms: BoundConstraints,
) -> Joules:
    """Return a lower bound on the facility's energy for these jobs.

    Every job must fit some machine.
    """
    program = _EnergyProgram(machines, jobs, seed, terms)
    it_j = program.least_joules(program.fit_prices())
    it_j += terms.horizon_s * sum(kind.count * kind.least_w for kind in program.kinds)
    # Work may be put off, so all of it is cooled as at the coldest hour.
    facility, mean_w = (
        FacilityModel(climate, sum(map(peak_watts, machines))),
        it_j / terms.horizon_s,
    )
    coldest_s = 0.75 * climate.period_h * HOUR
    return it_j + terms.horizon_s * facility.overhead_watts(mean_w, coldest_s)


class _EnergyProgram:
    """The linear program that assigns jobs to machine types and speeds for the least energy."""

    def __init__(
        self, machines: Sequence[Machine], jobs: Sequence[Job], seed: int, terms: BoundConstraints
    ) -> None:
        self.kinds, kind_of = machine_types(machines)
        self._class = np.array([terms.classes.index(job.workload_class) for job in jobs])
        slowdown = np.array([limits.slowdown for limits in terms.limits])
        self._work = JobColumns.of(jobs, slowdown[self._class], seed)
        allowed, self._rules = allowed_nodes(machines, jobs), np.array(rules_of(jobs))
        self._allowed: Flags = (kind_of == np.arange(len(self.kinds))[:, None]) @ allowed.T
        self._awake_w = np.array([kind.awake_w for kind in self.kinds])
        self._node_s = terms.deadline_s * np.array([kind.count for kind in self.kinds])
        self._run_s: Floats = (1 + slowdown) * terms.baseline_run_s

    def least_joules(self, prices: _ShadowPrices) -> Joules:
        """Return the bound that these prices give on the energy of all the jobs."""
        paid = 0.0
        for start in range(0, len(self._class), _CHUNK):
            rows = np.arange(start, min(start + _CHUNK, len(self._class)))
            cheapest = np.full(len(rows), np.inf)
            for index in range(len(self.kinds)):
                seconds, joules, shares = self._floor(index, rows)
                price_w = shares @ prices.resources[index] + prices.time[self._class[rows]]
                cheapest = np.minimum(cheapest, (joules + price_w[:, None] * seconds).min(axis=1))
            paid += float(cheapest.sum())
        return paid - self._value_of_capacity(prices)

    def fit_prices(self) -> _ShadowPrices:
        """Find the prices that give the highest bound on a sample of the jobs.

        A variable for every job, machine type and speed would take seconds to solve. So this is
        column generation: the jobs choose at the current prices, their choices join a small
        program, and its solution gives the next prices.
        """
        rows, weights = self._sample()
        floors = [self._floor(index, rows) for index in range(len(self.kinds))]
        shares = np.array([floor.shares for floor in floors])
        # Machine types by speed bands by jobs.
        seconds = np.array([floor.seconds.T * weights for floor in floors], order="C")
        joules = np.array([floor.joules.T * weights for floor in floors], order="C")
        jobs, classes = np.arange(len(rows)), self._class[rows]
        master = _MasterProblem(classes, self._awake_w, self._node_s, self._run_s)
        prices = _ShadowPrices(
            np.outer(self._awake_w, np.full(3, 1 / 3)), np.zeros_like(self._run_s)
        )
        best, lower, upper = prices, -np.inf, np.inf
        for _ in range(_MOST_ROUNDS):
            price_w = np.einsum("kjr,kr->kj", shares, prices.resources) + prices.time[classes]
            costs = joules + price_w[:, None] * seconds
            kind = costs.min(axis=1).argmin(axis=0)
            chosen = kind, costs[kind, :, jobs].argmin(axis=1), jobs
            if (value := costs[chosen].sum() - self._value_of_capacity(prices)) > lower:
                best, lower = prices, value
            if upper - lower < _TOLERANCE * abs(lower):
                break
            master.add(kind, shares[kind, jobs], seconds[chosen], joules[chosen])
            if (solution := master.solve()) is None:
                break  # the best prices so far still give a bound
            upper, prices = solution
        return best

    def _value_of_capacity(self, prices: _ShadowPrices) -> Joules:
        """Return what the prices charge for all the capacity and run time that there is."""
        scarcity_w = np.maximum(0.0, prices.resources.sum(axis=1) - self._awake_w)
        return float(scarcity_w @ self._node_s + prices.time @ self._run_s)

    def _sample(self) -> tuple[Ints, Floats]:
        """Sample jobs in proportion to their length, with the number that each represents.

        Similar jobs come out next to each other.
        """
        length = np.maximum(self._work.cpu_s, self._work.gpu_s) + 1e-9
        order = np.lexsort((*self._work.needs.T, self._rules, self._class))
        if len(length) <= _SAMPLE:
            return order, np.ones(len(length))
        stride = length.sum() / _SAMPLE
        rows = order[length[order].cumsum().searchsorted((np.arange(_SAMPLE) + 0.5) * stride)]
        return rows, stride / length[rows]

    def _floor(self, index: int, rows: Ints) -> LeastCosts:
        return self.kinds[index].floor(self._work, rows, self._allowed[index][self._rules[rows]])


class _MasterProblem:
    """The small linear program of column generation. Its dual solution is a set of prices.

    Similar jobs form a group, and each group takes a mix of the choices added so far. The other
    variables are each machine type's time awake, and an excess over each constraint, which costs
    `_HIGHEST_PRICE` and keeps the program feasible. There is a constraint for each resource of
    each machine type, and then one for each class's run time.
    """

    def __init__(self, classes: Ints, awake_w: Floats, node_s: Floats, run_s: Floats) -> None:
        self._classes, self._groups = classes, min(len(classes), _GROUPS)
        self._group = np.arange(len(classes)) * self._groups // len(classes)
        self._unit_s = node_s.sum() / 1000  # keeps the solver's figures near 1
        self._most_awake = node_s / self._unit_s
        self._resources = 3 * len(node_s)
        self._limits = np.concatenate([np.zeros(self._resources), run_s / self._unit_s])
        awake = np.arange(len(self._limits))[:, None] // 3 == np.arange(len(node_s))
        self._columns = [-1.0 * awake, -np.eye(len(self._limits))]
        self._costs = [awake_w, np.full(len(self._limits), _HIGHEST_PRICE)]

    def add(self, kind: Ints, shares: Floats, seconds: Floats, joules: Floats) -> None:
        """Add one choice for each group, given what each of its jobs would then use."""
        use = np.zeros((len(self._limits), self._groups))
        held = 3 * kind[:, None] + np.arange(3), self._group[:, None]
        np.add.at(use, held, shares * seconds[:, None])
        np.add.at(use, (self._resources + self._classes, self._group), seconds)
        self._columns.append(use / self._unit_s)
        self._costs.append(np.bincount(self._group, joules) / self._unit_s)

    def solve(self) -> tuple[Joules, _ShadowPrices] | None:
        """Return the least energy of any mix of the choices, and the constraints' prices."""
        from scipy import optimize, sparse

        costs, fixed = np.concatenate(self._costs), len(self._most_awake) + len(self._limits)
        bounds = np.tile([0, np.inf], (len(costs), 1))
        bounds[: len(self._most_awake), 1] = self._most_awake
        choices = np.arange(len(costs) - fixed)
        one_mix_each = np.ones(len(choices)), (choices % self._groups, fixed + choices)
        program: dict[str, Any] = {  # scipy's type stubs leave out sparse matrices
            "A_ub": sparse.coo_array(np.hstack(self._columns)),
            "b_ub": self._limits,
            "A_eq": sparse.coo_array(one_mix_each),
            "b_eq": np.ones(self._groups),
            "bounds": bounds,
        }
        result = optimize.linprog(costs, options={"presolve": False}, **program)
        if not result.success:
            return None
        resources, time = np.split(np.maximum(0.0, -result.ineqlin.marginals), [self._resources])
        return result.fun * self._unit_s, _ShadowPrices(resources.reshape(-1, 3), time)
