"""What each budget's status says: its figures, and whether the guarantee holds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from joulie.api.budgets import FEASIBLE, GUARANTEED, BudgetSpec, BudgetStatus
from joulie.api.core import Condition
from joulie.api.units import Watts
from joulie.control.budgets.books import Outcome
from joulie.control.budgets.coverage import Table
from joulie.control.budgets.members import Presence
from joulie.control.budgets.schedule import Limit

LOWERING = "Lowering"
_ROUNDING: Watts = 1e-3


@dataclass
class _Doubts:
    """Node names."""

    lacking: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    without_agent: list[str] = field(default_factory=list)


def judge(
    table: Table,
    outcome: Outcome,
    limits: Sequence[Limit],
    planned: Sequence[Limit],
    measured: Mapping[str, Watts],
    released: bool,
) -> list[BudgetStatus]:
    """`planned` is lower than the limit in force where a window is about to open."""
    links, allocation = table.links, outcome.allocation
    readings = [
        0.0 if member.presence is Presence.OFF else measured.get(member.name, math.nan)
        for member in table.members
    ]
    drawn = links.sum_of(np.array(readings, float)).tolist()
    sizes = links.sum_of(np.ones(links.nodes)).tolist()
    statuses = []
    for row, doubts in enumerate(_doubts(table, outcome)):
        floor, allocated = (
            math.ceil(each[row] - _ROUNDING) for each in (allocation.floor, allocation.allocated)
        )
        feasible = _feasible(floor, planned[row], doubts)
        if released:
            guaranteed = _no("Released", "The cluster is released; `joulie resume` ends that.")
            feasible = Condition(FEASIBLE, "Unknown", guaranteed.reason, guaranteed.message)
        elif not sizes[row]:
            guaranteed = _no("NoNodes", "No node matches spec.nodeSelector.")
        elif floor > math.ceil(limits[row].watts):
            guaranteed = _no(feasible.reason, feasible.message)
        else:
            guaranteed = _guaranteed(table.specs[row], allocated, limits[row], doubts)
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


def _doubts(table: Table, outcome: Outcome) -> list[_Doubts]:
    doubts = [_Doubts() for _ in table.specs]
    for row, place in zip(table.links.budget.tolist(), table.links.node.tolist(), strict=True):
        member = table.members[place]
        if lacks := member.rating.lacks(table.specs[row]):
            doubts[row].lacking[lacks].append(member.name)
        if member.presence is Presence.NO_AGENT or member.name in outcome.silent:
            doubts[row].without_agent.append(member.name)
    return doubts


def _feasible(floor: Watts, limit: Limit, doubts: _Doubts) -> Condition:
    if floor <= math.ceil(limit.watts):
        return Condition(FEASIBLE, "True", "AboveFloor", "The limit is above the nodes' floor.")
    message = (
        f"{floor - limit.watts:,.0f} W are missing: with every cap at its lowest the nodes may "
        f"draw {floor:,.0f} W, and the limit is {limit.watts:,.0f} W. New pods are held back. "
        "Raise the limit, or power nodes off and remove them from the budget."
    )
    return Condition(FEASIBLE, "False", "BelowFloor", message + _at_rating(doubts))


def _guaranteed(spec: BudgetSpec, allocated: Watts, limit: Limit, doubts: _Doubts) -> Condition:
    if doubts.lacking:
        asked = "; ".join(f"spec.{name} for {_some(n)}" for name, n in doubts.lacking.items())
        message = f"There is no guarantee, since the worst case is only estimated. Set {asked}."
        return _no("UnknownHardware", message)
    if allocated > math.ceil(limit.watts):
        return _no(LOWERING, "Lower ceilings have been sent, and some are not confirmed yet.")
    message = "The worst case is within the limit."
    if spec.host_watts is None:
        message += " It assumes the catalogue's watts beside the processors; see spec.hostWatts."
    return Condition(GUARANTEED, "True", "WithinLimit", message + _at_rating(doubts))


def _no(reason: str, message: str) -> Condition:
    return Condition(GUARANTEED, "False", reason, message)


def _at_rating(doubts: _Doubts) -> str:
    if not doubts.without_agent:
        return ""
    return f" Counted at full power, for want of a live agent: {_some(doubts.without_agent)}."


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
