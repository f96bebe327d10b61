"""Describes each budgeted node from the caches, anew only when something about it has changed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from joulie.api import labels
from joulie.api.budgets import BudgetSpec
from joulie.api.hardware import HardwareStatus, HeldCeiling, NodeHardware
from joulie.api.hosts import Host, sleep_of
from joulie.api.quantities import parse_quantity
from joulie.api.times import parse_time
from joulie.api.twin import CapState, NodeTwin, SleepPhase
from joulie.api.units import GIB
from joulie.config.catalog import catalog_or_builtin
from joulie.control.budgets.ratings import (
    BudgetedNode,
    NodeLiveness,
    NodeLoad,
    NodeRating,
    needs_of,
    rate,
)
from joulie.control.conditions import AGENT_SILENCE
from joulie.control.facts import NodeFacts, describe
from joulie.controller.cluster import ClusterCache
from joulie.controller.settings import Settings

_NO_PODS = NodeLoad()


class _Rated(NamedTuple):
    node: Host
    hardware: NodeHardware | None
    least_cap: float
    facts: NodeFacts
    rating: NodeRating
    silent_from: float


class _Described(NamedTuple):
    rated: _Rated
    twin: NodeTwin | None
    requested: NodeLoad
    live: bool
    member: BudgetedNode


class Survey:
    def __init__(self, cluster: ClusterCache, settings: Settings) -> None:
        self._cluster = cluster
        self._product_labels = settings.gpu_product_labels
        self._catalog = catalog_or_builtin(settings.catalog_path)
        self._known: dict[str, _Described] = {}

    def members(
        self, specs: dict[str, Sequence[BudgetSpec]], loads: dict[str, NodeLoad], now: float
    ) -> list[BudgetedNode]:
        """`specs` has the budgets of each node."""
        self._known = {
            name: self._describe(name, own, loads.get(name, _NO_PODS), now)
            for name, own in specs.items()
        }
        return [described.member for described in self._known.values()]

    def _describe(
        self, name: str, specs: Sequence[BudgetSpec], requested: NodeLoad, now: float
    ) -> _Described:
        cluster, known = self._cluster, self._known.get(name)
        node, hardware = cluster.nodes.items[name], cluster.hardware_of(name)
        least_cap = max([spec.min_cpu_cap_watts or 0.0 for spec in specs])
        rated = known.rated if known else None
        if not rated or rated[:3] != (node, hardware, least_cap):
            rated = self._rate(node, hardware, least_cap)
        twin = cluster.twin_of(name)
        live = now < rated.silent_from and not cluster.release.release_id
        if known and known[:4] == (rated, twin, requested, live):
            return known
        member = BudgetedNode(
            name,
            _presence(sleep_of(node, twin).phase, live=live),
            rated.rating,
            needs_of(rated.facts, rated.rating, _with_plan(requested, twin)),
            hardware.spec.ceiling if hardware else None,
        )
        return _Described(rated, twin, requested, live, member)

    def _rate(self, node: Host, hardware: NodeHardware | None, least_cap: float) -> _Rated:
        status = hardware.status if hardware else HardwareStatus()
        facts = describe(node, status if hardware else None, self._catalog, self._product_labels)
        sockets = status.cpu.sockets or labels.first_count(
            node.metadata.labels, (labels.CPU_SOCKETS, labels.NFD_CPU_SOCKETS)
        )
        memory = 0.0
        with suppress(ValueError):
            memory = max(0.0, parse_quantity(node.status.capacity.get("memory", 0))) / GIB

        def of_this_boot(held: HeldCeiling | None) -> HeldCeiling | None:
            return held if held and held.node_boot_id == node.status.node_info.boot_id else None

        held = of_this_boot(status.cpu.ceiling), of_this_boot(status.gpu.ceiling)
        rating = rate(facts, memory, held, self._catalog, least_cap, counted=sockets > 0)
        heard_at = None if status.stopped else parse_time(status.updated_at)
        silent_from = heard_at + AGENT_SILENCE if heard_at else 0.0
        return _Rated(node, hardware, least_cap, facts, rating, silent_from)


def _presence(phase: SleepPhase, *, live: bool) -> NodeLiveness:
    if phase == "asleep":
        return NodeLiveness.OFF
    if phase in ("stopping", "waking"):
        return NodeLiveness.DORMANT
    return NodeLiveness.LIVE if live else NodeLiveness.NO_AGENT


def _with_plan(requested: NodeLoad, twin: NodeTwin | None) -> NodeLoad:
    if twin is None:
        return requested
    caps, power = twin.status.effective_cap_state or CapState(), twin.status.power_measurement
    return requested._replace(
        measured_watts=(power and power.measured_node_power_w) or 0.0,
        cpu_cap=(caps.cpu_pct or 100) / 100,
        gpu_cap=(caps.gpu_pct or 100) / 100,
    )
