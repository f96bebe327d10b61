"""What is bound to each node and what the node is built of, as the adaptive policy takes them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from joulie.api.catalog import Catalog
from joulie.api.core import Node
from joulie.api.gpus import gpu_share
from joulie.api.pod_details import Tenant
from joulie.api.quantities import parse_quantity
from joulie.api.units import GIB
from joulie.control.columns import Floats
from joulie.control.facts import NodeFacts
from joulie.control.power_model import Build, Hardware

Amounts: TypeAlias = tuple[float, float, float]  # cores, GiB and GPUs
_NOTHING: Amounts = (0.0, 0.0, 0.0)


@dataclass(slots=True)
class Load:
    """One node's pods. DaemonSet and static pods show only in `overhead` and `limits`."""

    used: Amounts = _NOTHING
    performance_used: Amounts = _NOTHING
    overhead: Amounts = _NOTHING
    pods: list[int] = field(default_factory=lambda: [0, 0, 0, 0])  # `Usage.pods`, flattened
    limits: Counter[float] = field(default_factory=Counter)
    tenants: int = 0
    bound_at: float = -math.inf


_VACANT = Load()


class Loads:
    def __init__(self) -> None:
        self._by_node: dict[str, Load] = {}

    def __getitem__(self, node: str) -> Load:
        return self._by_node.get(node, _VACANT)

    def count(self, tenant: Tenant, sign: int, bound_at: float = -math.inf) -> None:
        pod = tenant.demand
        if (load := self._by_node.get(tenant.node)) is None:
            load = self._by_node[tenant.node] = Load()
        needs = sign * pod.cores, sign * pod.memory_gib, sign * pod.gpus
        if tenant.fixture:
            load.overhead = _sum(load.overhead, needs)
        else:
            load.used = _sum(load.used, needs)
            load.pods[2 * pod.performance + (pod.gpus > 0)] += sign
            load.bound_at = max(load.bound_at, bound_at)
            if pod.performance:
                load.performance_used = _sum(load.performance_used, needs)
        if (limit := 0.0 if pod.performance else pod.max_slowdown) < math.inf:
            load.limits[limit] += sign
            if not load.limits[limit]:
                del load.limits[limit]
        load.tenants += sign
        if not load.tenants:
            del self._by_node[tenant.node]


def table(amounts: Sequence[Sequence[float]]) -> Floats:
    """From a row for each node to a column for each."""
    return np.array(amounts, dtype=float).T.copy()


def allocatable(node: Node, facts: NodeFacts) -> Amounts:
    """Raises `ValueError` on a malformed quantity."""
    offered = node.status.allocatable
    gpus = sum(
        share * parse_quantity(n) for name, n in offered.items() if (share := gpu_share(name))
    )
    memory_gib = parse_quantity(offered.get("memory", 0)) / GIB
    # A device plugin stops before its node does, and the kubelet's last word is then no GPUs.
    return parse_quantity(offered.get("cpu", 0)), memory_gib, gpus or facts.gpu_count


def build_of(facts: NodeFacts, room: Amounts, *, gpu_clocks: bool = False) -> Build:
    """Rounded, since like machines differ by kilobytes, and each distinct build is modelled."""
    return Build(facts, max(1, math.ceil(room[0])), math.ceil(room[1]), room[2], gpu_clocks)


class Inventory:
    """Keeps the model of the fleet for as long as its builds stay the same."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known: tuple[list[Build], Hardware] | None = None

    def hardware(self, builds: list[Build]) -> Hardware:
        if self._known is None or self._known[0] != builds:
            self._known = builds, Hardware.of(builds, self._catalog)
        return self._known[1]


def _sum(one: Amounts, other: Amounts) -> Amounts:
    return _tidy(one[0] + other[0]), _tidy(one[1] + other[1]), _tidy(one[2] + other[2])


def _tidy(amount: float) -> float:
    """Rounding errors must not leave an empty node looking used."""
    return amount if amount > 1e-7 else 0.0
