"""Placement by marginal energy: what a unit of a pod's work would cost on each node.

The extender ranks nodes by this cost, and the controller uses the same cost to choose which
nodes to promote and to wake, so the two pull the same way.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from joulie.api.units import Watts
from joulie.control.changes import ChangeReader
from joulie.control.columns import CORES, GPUS, Amounts, Flags, Floats, Ints, as_columns
from joulie.control.pod_index import PodGroup
from joulie.control.settings import AdaptiveSettings
from joulie.control.state import ClusterState

_LEAST_CORES = 0.1
# How much of a node's unfilled part is charged to a pod. Later pods will share the rest.
_EMPTINESS_CHARGED = 0.3
_COOLING_PER_DEGREE = 0.01
# Of the predicted slowdown, which is the worst pod's, the mean pod suffers about this much.
_USUAL_SHARE_OF_SLOWDOWN = 0.55
# The price of a pod's time is this where its class is `_PACE_MARGIN` inside its limit, and
# grows by a factor of e with each `_PACE_STEP`.
_TIME_PRICE_W = 100.0
_PACE_MARGIN = 0.01
_PACE_STEP = 0.015
# Where pods cannot be told apart, that price is for each GPU, or for this many cores.
_PRICED_CORES = 16
# A factor on the cost of a pod without GPUs on a GPU node. A power of two keeps their order exact.
_LAST_RESORT = 2.0**60
_SPEED_UNIT = 2.0**-24
_WEIGHT_UNIT = 2.0**-12
_NO_PODS = [0, 0, 0, 0]
_CELLS_AT_ONCE = 8192  # arrays of this size stay in the processor's cache

# The rows of what is known of each node. The first three are the share that one core, one GiB and
# one GPU are of it. Those from `_STANDING_W` on depend on its limit and its air.
_CORE_W, _GPU_W, _CPU_SPEED, _GPU_SPEED, _ONE_LIMIT = range(3, 8)
_STANDING_W, _SAVING, _PER_SLOWDOWN, _COOLING = range(8, 12)


# What a pod's cost depends on: its cores, GiB and GPUs, the slowdown that it tolerates, and the
# price of its time in watts.
PodTerms: TypeAlias = tuple[float, float, float, float, Watts]


def pod_terms(requests: Amounts, tolerated: float, price_w: Watts) -> PodTerms:
    """The terms of a pod. One that requests no CPU counts as a small one."""
    cores, memory_gib, gpus = requests
    return max(_LEAST_CORES, cores), memory_gib, gpus, tolerated, price_w


class _Pace:
    """How fast the running pods of each class go, against the usual node that each may use.

    A pod's speed is its node's times a weight, which is 1 if it may use every node. Both are
    multiples of a power of two, so sums are exact in whatever order pods come and go.
    """

    def __init__(self, state: ClusterState) -> None:
        self._table, self._pods = state.table, state.pods
        self._changes = ChangeReader(state.pod_changes)
        self._counted = {name: usage.counts.copy() for name, usage in state.pods.by_node.items()}
        self._changes.take()
        self._speeds = np.zeros((4, len(self._table.names)))  # in the order of the counts
        # By class, standard first: the number of pods, and the sum of their speeds.
        self._counts: list[float] = self._table.pod_counts.sum(axis=(1, 2)).tolist()
        self._sums = [0.0, 0.0]
        self._usual_speed: Callable[[PodGroup], float] | None = None
        # What the weights add to the counts, of the rows where they add anything.
        self._excess: dict[int, list[float]] = {}

    def set_slowdowns(self, slowdown: Floats) -> None:
        """Take in each node's predicted slowdown."""
        self._count_changes()
        # A limit slows the GPU work of a GPU node, and the CPU work of any other.
        model, slowed = self._table.model, 1 + _USUAL_SHARE_OF_SLOWDOWN * slowdown
        cpu = model.core_speed / np.where(model.has_gpus, 1.0, slowed)
        gpu = model.gpu_speed / np.where(model.has_gpus, slowed, 1.0)
        speeds = np.array([cpu, gpu, model.core_speed, model.gpu_speed])
        self._speeds = np.rint(speeds / _SPEED_UNIT) * _SPEED_UNIT
        self._add_up()

    def growth(self, *, performance: bool) -> float:
        """How much longer the pods of that class run, as a fraction."""
        self._count_changes()
        # One more pod at the mean speed, so that a class without pods has no growth.
        return (self._counts[performance] + 1) / (self._sums[performance] + 1) - 1

    def _add_up(self) -> None:
        weights = self._table.pod_counts.reshape(4, -1).copy()
        if self._excess:
            weights[:, list(self._excess)] += np.array(list(self._excess.values())).T
        self._sums = (weights * self._speeds).reshape(2, -1).sum(axis=1).tolist()

    def _count_changes(self) -> None:
        table, usual_speed = self._table, self._table.usual_speed
        changed = self._changes.take()
        if usual_speed is not self._usual_speed:
            self._usual_speed = usual_speed
            if self._excess or any(usual_speed(each) != 1 for each in self._pods.groups.values()):
                changed.update(self._pods.by_node)
        for name in changed:
            if (row := table.rows.get(name)) is None:
                continue
            usage = self._pods.on(name)
            old, new = self._counted.get(name, _NO_PODS), usage.counts.copy()
            self._counted[name] = new
            for kind in (0, 1, 2, 3):
                if added := new[kind] - old[kind]:
                    self._counts[kind // 2] += added
                    self._sums[kind // 2] += added * self._speeds.item(kind, row)
            for group in usage.groups:
                if usual_speed(group) != 1:
                    self._weigh(row, usage.groups)
                    break
            else:
                if row in self._excess:
                    self._weigh(row, {})

    def _weigh(self, row: int, groups: Mapping[PodGroup, int]) -> None:
        old, new = self._excess.pop(row, _NO_PODS), [0.0] * 4
        for group, pods in groups.items():
            weight = round(1 / self._table.usual_speed(group) / _WEIGHT_UNIT) * _WEIGHT_UNIT
            new[2 * group.kind.performance + group.kind.has_gpus] += pods * (weight - 1)
        if groups:
            self._excess[row] = new
        for kind in (0, 1, 2, 3):
            if added := new[kind] - old[kind]:
                self._sums[kind // 2] += added * self._speeds.item(kind, row)


class MarginalCost:
    """The cost of pods on the nodes of the state's present table.

    It follows the pods by itself. `update` tells it of limits and temperatures.
    """

    def __init__(self, state: ClusterState, settings: AdaptiveSettings) -> None:
        self.table = table = state.table
        self.version = 0  # rises whenever `update` changes anything
        self._max_slowdown = settings.max_slowdown
        self._consolidates = settings.consolidation.enabled
        self._given: object = None
        model, later = table.model, np.zeros((4, len(table.names)))
        core_speed = np.where(model.has_gpus, model.core_speed / _LAST_RESORT, model.core_speed)
        speeds = core_speed, model.gpu_speed
        one_limit = ~(model.gpu_holders_known & settings.per_gpu)
        watts = model.core_w, model.gpu_w
        self._terms = np.array([*model.per_unit, *watts, *speeds, one_limit, *later])
        self._starts_model = _differs(self._terms)
        self._pace = _Pace(state)

    def update(self, conditions: Floats) -> None:
        """Take in a row each of air temperature, predicted slowdown and saving, and may sleep."""
        given = conditions.tobytes(), self._consolidates and self.table.pinned_version
        if given == self._given:
            return
        self._given, self.version = given, self.version + 1
        (air_c, slowdown, saving, may_sleep), model = conditions, self.table.model
        # Idle power is a cost only where the node could be emptied, and would then be switched off.
        if self._consolidates:
            may_sleep = may_sleep * (1 - self.table.pinned)
        standing_w = model.waking_w + may_sleep * model.idle_w
        per_slowdown = 1 / np.maximum(slowdown, 1e-9)
        self._terms[_STANDING_W:] = standing_w, saving, per_slowdown, _cooling(air_c)
        self._pace.set_slowdowns(slowdown)

    def time_price(self, *, performance: bool) -> Watts:
        """The watts that the time of a pod of that class is worth just now.

        Efficient hardware can be slow hardware. The price rises as the running pods of a class
        near their limit against the usual node that they may use, which sends the next ones,
        small ones first, to fast nodes.
        """
        growth = self._pace.growth(performance=performance)
        excess = growth - (0.0 if performance else self._max_slowdown) + _PACE_MARGIN
        return _TIME_PRICE_W * math.exp(min(excess / _PACE_STEP, 4.0))

    def of(self, pod: PodTerms, rows: Ints) -> Floats:
        """The watts at the speed of mean hardware that a pod would cost on each of the rows."""
        terms = self._terms.take(rows, axis=1)
        watts = _watts(pod, terms, self.table.requested.take(rows, axis=1))
        watts /= terms[_GPU_SPEED if pod[GPUS] else _CPU_SPEED]
        return watts

    def of_classes(self, pods: Iterable[tuple[Amounts, bool]]) -> Floats:
        """The same as `of_each`, given each pod's requests and whether it is a performance pod."""
        prices = self.time_price(performance=False), self.time_price(performance=True)
        return self.of_each([pod_terms(own, float(not fast), prices[fast]) for own, fast in pods])

    def of_any_class(self, requests: Iterable[Amounts]) -> Floats:
        """The same where all pods get the same nodes, so that the dearer class's time counts.

        Small pods cannot be sent ahead to the fast nodes, so the price goes by a pod's size, and
        needs no margin.
        """
        price_w = max(self.time_price(performance=False), self.time_price(performance=True))
        price_w *= math.exp(-_PACE_MARGIN / _PACE_STEP)
        sizes = ((own, own[GPUS] or own[CORES] / _PRICED_CORES) for own in requests)
        return self.of_each([pod_terms(own, 1.0, size * price_w) for own, size in sizes])

    def of_each(self, pods: Sequence[PodTerms]) -> Floats:
        """The same for several pods, by pod and by every row of the table."""
        terms, taken = self._terms, self.table.requested
        if len(pods) * terms.shape[1] <= _CELLS_AT_ONCE:
            return _costs(pods, terms, taken)
        # Like nodes have like names, and most of a large fleet is empty or asleep. So each run of
        # equal rows is worked out once.
        starts_run = self._starts_model | _differs(terms[_STANDING_W:]) | _differs(taken)
        terms, taken = terms.compress(starts_run, axis=1), taken.compress(starts_run, axis=1)
        step = max(1, _CELLS_AT_ONCE // terms.shape[1])
        parts = [_costs(pods[at : at + step], terms, taken) for at in range(0, len(pods), step)]
        costs: Floats = np.concatenate(parts).take(starts_run.cumsum() - 1, axis=1)
        return costs


def _differs(columns: Floats) -> Flags:
    """Whether each node differs from the one before it."""
    return np.append(True, (columns[:, 1:] != columns[:, :-1]).any(axis=0))


def _costs(pods: Sequence[PodTerms], terms: Floats, taken: Floats) -> Floats:
    columns = as_columns(pods)
    watts = _watts(columns, terms, taken)
    watts /= np.where(columns[GPUS], terms[_GPU_SPEED], terms[_CPU_SPEED])
    return watts


def _watts(pod: Iterable[float | Floats], terms: Floats, taken: Floats) -> Floats:
    """The cost before the node's speed counts. `pod` is `PodTerms`, or a column for each term."""
    cores, memory, gpus, tolerated, price_w = pod
    core_w, gpu_w = terms[_CORE_W], terms[_GPU_W]
    # The pod's share of the node, and how full the node would be, each by the scarcest resource.
    of_cores, of_memory, of_gpus = terms[0] * cores, terms[1] * memory, terms[2] * gpus
    share, used = np.maximum(np.maximum(of_cores, of_memory), of_gpus), taken * terms[:3]
    fill = np.maximum(np.maximum(of_cores + used[0], of_memory + used[1]), of_gpus + used[2])
    charged = 1 - _EMPTINESS_CHARGED + _EMPTINESS_CHARGED / np.minimum(1.0, fill + 1e-9)
    watts: Floats = core_w * cores + gpu_w * gpus + terms[_STANDING_W] * share * charged

    # Where a node has one limit, a stricter pod lifts it and its neighbours lose their saving.
    busy_w = (taken[0] * core_w + taken[2] * gpu_w) * terms[_ONE_LIMIT]
    kept = np.minimum(1.0, terms[_PER_SLOWDOWN] * tolerated)
    watts += terms[_SAVING] * (busy_w - (busy_w + watts) * kept)
    watts *= terms[_COOLING]
    watts += price_w
    return watts


def _cooling(air_c: Floats) -> Floats:
    """A factor on the watts, where a node whose air is unknown counts as the warmest."""
    warmest = np.fmax.reduce(air_c)
    if math.isnan(warmest):
        return np.ones(len(air_c))
    factor: Floats = np.exp(_COOLING_PER_DEGREE * (np.fmin(air_c, warmest) - warmest))
    return factor
