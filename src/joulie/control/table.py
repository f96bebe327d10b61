"""The managed nodes in numpy columns, for decisions that compare all nodes at once."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import repeat
from typing import get_args

import numpy as np

from joulie.api.consolidation import has_consolidation_taint, is_drained_by_others, node_objection
from joulie.api.taints import rank_of
from joulie.api.times import parse_time
from joulie.api.twin import UNMEASURED_SOURCES, AdaptiveStatus, PowerMeasurement, SleepPhase
from joulie.api.units import Seconds
from joulie.control.columns import Flags, Floats, Ints, NodeClass, take_rows
from joulie.control.matching import NodeMatcher
from joulie.control.nodes import NodeInfo
from joulie.control.pod_index import NodeUsage, PodGroup, PodIndex, PodKind
from joulie.control.power_model import FleetModel

PHASE_CODES: dict[str, int] = {phase: code for code, phase in enumerate(get_args(SleepPhase))}
_CLASS_CODES = {node_class.name.lower(): int(node_class) for node_class in NodeClass}
_MOST_KINDS = 256  # tenants can make any number; pods of the others count as fitting every node
_NO_MEASUREMENT = PowerMeasurement()
_NO_PREDICTION = AdaptiveStatus(0.0, 0.0)


def by_phase(otherwise: float, **values: float) -> Floats:
    """A value for each of the `PHASE_CODES`."""
    return np.array([values.get(phase, otherwise) for phase in PHASE_CODES])


class TwinColumns:
    """What the twins' statuses say, which is all that the extender learns from the controller."""

    HEIGHT = 12

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.version = 0  # rises with every change
        # 1 for a node that is labelled eco, or whose class is eco or draining.
        self.closed_to_performance = matrix[0]
        self.node_class, self.updated_at, self.capped_w = matrix[1:4]
        self.power_w, self.trend_w_per_min, self.headroom, self.cooling_stress = matrix[4:8]
        self.conditions = matrix[8:]
        self.air_c, self.slowdown, self.saving, self.may_sleep = self.conditions
        self._span, self._span_version = (math.nan, math.nan), -1  # of `updated_at`

    def fresh(self, rows: Ints | slice, now: float, threshold: Seconds) -> Flags:
        """Whether each twin was updated lately. A time far in the future is not believed."""
        recent: Flags = np.abs(self.updated_at[rows] - now) <= threshold
        return recent

    def all_fresh(self, now: float, threshold: Seconds) -> bool:
        """Whether every twin is `fresh`, which is the usual case and quicker to tell."""
        if self._span_version != self.version:
            times = self.updated_at  # a NaN is both the least and the greatest
            self._span = times.item(times.argmin()), times.item(times.argmax())
            self._span_version = self.version
        return now - threshold <= self._span[0] and self._span[1] <= now + threshold

    def write(self, row: int, info: NodeInfo) -> None:
        """Take in one node's twin and profile label."""
        self.version += 1
        if info.twin is None:
            self.matrix[:, row] = (info.labelled_eco, 0, math.nan, 0, *[math.nan] * 5, 0, 0, 0)
            return
        status = info.twin.status
        node_class = _CLASS_CODES[status.schedulable_class or "unknown"]
        power, predicted = status.power_measurement or _NO_MEASUREMENT, status.adaptive
        figures: Sequence[float | None] = [None] * 4  # numpy stores None as NaN
        if power.source not in UNMEASURED_SOURCES and power.measured_node_power_w is not None:
            figures = (
                power.measured_node_power_w,
                power.power_trend_w_per_min or 0.0,
                status.predicted_power_headroom_score,
                status.predicted_cooling_stress_score,
            )
        predicted = predicted or _NO_PREDICTION
        self.matrix[:, row] = (
            info.labelled_eco or node_class > NodeClass.PERFORMANCE,
            node_class,
            parse_time(status.last_updated),
            power.node_capped_power_w or 0.0,
            *figures,
            status.air_temperature_c,
            predicted.predicted_slowdown_pct / 100,
            predicted.predicted_saving_pct / 100,
            predicted.may_sleep,
        )


class NodeTable:
    """The managed nodes in name order, with a row for each that is updated in place.

    `ClusterState` makes a new table when a node comes, goes or changes its traits, so whatever is
    worked out from its nodes' traits holds for as long as that table does.
    """

    def __init__(
        self,
        nodes: list[NodeInfo],
        pods: PodIndex,
        profile_label: str,
        previous: "NodeTable | None" = None,
    ) -> None:
        self.nodes = nodes
        self.names = [info.name for info in nodes]
        self.rows = {name: row for row, name in enumerate(self.names)}
        self._profile_label = profile_label
        former = previous.rows_of(self.names) if previous else np.full(len(nodes), -1)

        def carried(matrix: Callable[[NodeTable], Floats], height: int) -> Floats:
            return take_rows(matrix(previous) if previous else np.zeros((height, 0)), former, 0.0)

        self._usage: Floats = carried(lambda table: table._usage, 17)
        # Each of these three is resources by nodes. DaemonSet and static pods lower the capacity.
        self.capacity, self.requested, self.free = self._usage[:9].reshape(3, 3, len(nodes))
        self.pod_counts = self._usage[9:13].reshape(2, 2, len(nodes))  # by class, then by GPUs
        self.occupied, self.bound_at, self.free_pods, self.pinned = self._usage[13:]
        self.pinned_version = 0  # rises with every change of that column

        self._power: Floats = carried(lambda table: table._power, 8)
        # As `PHASE_CODES`, and the properties of `NodeInfo` with 1 for true.
        self.phase, self.phase_since, self.takes_pods, self.may_sleep = self._power[:4]
        self.rank = self._power[4]  # by its soft taints
        # Whether it may be emptied, whether that has begun, and whether another tool drains it.
        self.may_empty, self.consolidating, self.drained_by_others = self._power[5:]

        self.twins: TwinColumns = TwinColumns(
            carried(lambda table: table.twins.matrix, TwinColumns.HEIGHT)
        )
        for row in (former < 0).nonzero()[0].tolist():
            self.write_node(row, nodes[row])
            self.write_usage(row, pods.on(self.names[row]))
            self.twins.write(row, nodes[row])

    @cached_property
    def model(self) -> FleetModel:
        """What each node is expected to draw and to get done. The table must not be empty."""
        return FleetModel([info.traits.model for info in self.nodes])

    @cached_property
    def matcher(self) -> NodeMatcher:
        """Finds the rows that meet a pod's placement rules."""
        return NodeMatcher(list(self.nodes), self._profile_label)

    @cached_property
    def usual_speed(self) -> Callable[[PodGroup], float]:
        """Gives the usual speed of the nodes that a group's pods may use, as `model` has speeds."""
        model, matcher = self.model, self.matcher

        speeds: dict[PodKind, float] = {}

        def of_kind(kind: PodKind) -> float:
            if kind not in speeds and len(speeds) < _MOST_KINDS:
                speeds[kind] = model.usual_speed(
                    matcher.matching(kind.rules), on_gpus=kind.has_gpus
                )
            return speeds.get(kind, 1.0)

        # A group hashes much faster than its kind, but goes with its last pod.
        return lru_cache(maxsize=2**14)(lambda group: of_kind(group.kind))

    def forget_matches(self) -> None:
        """Match rules anew, since a node's labels or resources have changed."""
        vars(self).pop("matcher", None)
        vars(self).pop("usual_speed", None)

    @cached_property
    def families(self) -> dict[str, list[str]]:
        """The nodes of each hardware family, with families and nodes in name order."""
        families: dict[str, list[str]] = {}
        for info in self.nodes:
            families.setdefault(info.traits.model.family, []).append(info.name)
        return dict(sorted(families.items()))

    @property
    def awake(self) -> Flags:
        """Whether each node is in that phase."""
        awake: Flags = self.phase == PHASE_CODES["awake"]
        return awake

    def rows_of(self, names: Sequence[str]) -> Ints:
        """The row of each name, or -1 for a node that is not in the table."""
        return np.fromiter(map(self.rows.get, names, repeat(-1)), np.int64, len(names))

    def write_node(self, row: int, info: NodeInfo) -> None:
        """Take in one node's power state and its taints."""
        since = parse_time(info.sleep.since) or -math.inf
        node, power = info.node, (PHASE_CODES[info.sleep.phase], since, info.takes_pods)
        drains = not node_objection(node), has_consolidation_taint(node), is_drained_by_others(node)
        self._power[:, row] = *power, info.may_sleep, rank_of(node), *drains

    def write_usage(self, row: int, usage: NodeUsage) -> None:
        """Take in one node's pods."""
        traits = self.nodes[row].traits
        cores, memory, gpus = traits.allocatable
        overhead, requested = usage.overhead, usage.requested
        cores, memory, gpus = cores - overhead[0], memory - overhead[1], gpus - overhead[2]
        free = cores - requested[0], memory - requested[1], gpus - requested[2]
        counts = *usage.counts, usage.occupied, usage.bound_at, traits.max_pods - len(usage.pods)
        pinned = usage.pinning_pods > 0
        self.pinned_version += pinned != self.pinned.item(row)
        self._usage[:, row] = cores, memory, gpus, *requested, *free, *counts, pinned
