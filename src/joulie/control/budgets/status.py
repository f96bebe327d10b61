"""What each budget's status says: its figures, and whether the guarantee holds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from joulie.api.budgets import FEASIBLE, GUARANTEED, BudgetSpec, BudgetStatus
from joulie.api.core import Condition
from joulie.api.units import Watts
from joulie.control.budgets.allocator import CeilingPlan
from joulie.control.budgets.coverage import BudgetTable
from joulie.control.budgets.ratings import NodeLiveness
from joulie.control.budgets.schedule import LimitInForce
from joulie.control.columns import Floats

LOWERING = "Lowering"
_ROUNDING: Watts = 1e-3


@dataclass
class _Unknowns:
    """The nodes of one budget whose worst case is guessed, or cannot be lowered."""

    lacking: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    without_agent: list[str] = field(default_factory=list)
    ignoring_caps: list[str] = field(default_factory=list)


def budget_statuses(
    table: BudgetTable,
    outcome: CeilingPlan,
    limits: Sequence[LimitInForce],
    planned: Sequence[LimitInForce],
    measured: Floats,
    released: bool,
) -> list[BudgetStatus]:
    """The status of each of the table's budgets.

    `planned` is lower than the limit in force where a window is about to open, and `measured`
    has each node's watts, or NaN.
    """
    links, allocation = table.links, outcome.allocation
    drawn = links.sum_of(np.where(table.off, 0.0, measured)).tolist()
    sizes = links.sum_of(np.ones(links.nodes)).tolist()
    statuses = []
    for row, unknowns in enumerate(_unknowns(table, outcome)):
        floor, allocated = (
            math.ceil(each[row] - _ROUNDING) for each in (allocation.floor, allocation.allocated)
        )
        feasible = _feasible(floor, planned[row], unknowns)
        if released:
            guaranteed = _no("Released", "The cluster is released; `joulie resume` ends that.")
            feasible = Condition(FEASIBLE, "Unknown", guaranteed.reason, guaranteed.message)
        elif not sizes[row]:
            guaranteed = _no("NoNodes", "No node matches spec.nodeSelector.")
        elif floor > math.ceil(limits[row].watts):
            guaranteed = _no(feasible.reason, feasible.message)
        else:
            guaranteed = _guaranteed(table.specs[row], allocated, limits[row], unknowns)
        statuses.append(
            BudgetStatus(
                nodes=round(sizes[row]),
                limit_watts=limits[row].watts,
                limit_source=limits[row].source,
                allocated_watts=allocated,
                floor_watts=floor,
                measured_watts=None if math.isnan(drawn[row]) else round(drawn[row]),
                conditions=(guaranteed, feasible),
            )
        )
    return statuses


def _unknowns(table: BudgetTable, outcome: CeilingPlan) -> list[_Unknowns]:
    unknowns = [_Unknowns() for _ in table.specs]
    silent = np.zeros(table.links.nodes, bool)
    silent[[table.rows[name] for name in outcome.silent]] = True
    for row, place in table.links.pairs(table.doubtful | silent[table.links.node]):
        node = table.nodes[place]
        if lacks := node.rating.lacks(table.specs[row]):
            unknowns[row].lacking[lacks].append(node.name)
        if node.liveness is NodeLiveness.NO_AGENT or node.name in outcome.silent:
            unknowns[row].without_agent.append(node.name)
        elif node.ignores_cap and node.liveness is NodeLiveness.LIVE:
            unknowns[row].ignoring_caps.append(node.name)
    return unknowns


def _feasible(floor: Watts, limit: LimitInForce, unknowns: _Unknowns) -> Condition:
    if floor <= math.ceil(limit.watts):
        return Condition(FEASIBLE, "True", "AboveFloor", "The limit is above the nodes' floor.")
    message = (
        f"{floor - limit.watts:,.0f} W are missing: with every cap at its lowest the nodes may "
        f"draw {floor:,.0f} W, and the limit is {limit.watts:,.0f} W. New pods are held back. "
        "Raise the limit, or power nodes off and remove them from the budget."
    )
    return Condition(FEASIBLE, "False", "BelowFloor", message + _at_rating(unknowns))


def _guaranteed(
    spec: BudgetSpec, allocated: Watts, limit: LimitInForce, unknowns: _Unknowns
) -> Condition:
    if unknowns.lacking:
        asked = "; ".join(f"spec.{name} for {_some(n)}" for name, n in unknowns.lacking.items())
        message = f"There is no guarantee, since the worst case is only estimated. Set {asked}."
        return _no("UnknownHardware", message)
    if allocated > math.ceil(limit.watts):
        return _no(LOWERING, "Lower ceilings have been sent, and some are not confirmed yet.")
    message = "The worst case is within the limit."
    if spec.host_watts is None:
        message += " It assumes the catalogue's watts beside the processors; see spec.hostWatts."
    return Condition(GUARANTEED, "True", "WithinLimit", message + _at_rating(unknowns))


def _no(reason: str, message: str) -> Condition:
    return Condition(GUARANTEED, "False", reason, message)


def _at_rating(unknowns: _Unknowns) -> str:
    causes = {
        "for want of a live agent": unknowns.without_agent,
        "where a cap does not bind": unknowns.ignoring_caps,
    }
    return "".join(
        f" Counted at full power, {cause}: {_some(names)}."
        for cause, names in causes.items()
        if names
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
