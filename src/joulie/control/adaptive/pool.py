"""The performance pool: in each hardware family, as many nodes as performance pods request."""

import numpy as np

from joulie.api.units import round_half_away
from joulie.control.adaptive.claims import Claims
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.adaptive.snapshot import Nodes
from joulie.control.adaptive.state import Pool, Reason, State
from joulie.control.columns import Flags, Ints, NodeClass

_PERFORMANCE, _ECO, _DRAINING = map(int, (NodeClass.PERFORMANCE, NodeClass.ECO, NodeClass.DRAINING))


def follow_demand(
    nodes: Nodes, claims: Claims, state: State, settings: AdaptiveSettings, now: float
) -> Pool:
    """A node joins at once, and leaves once it has not been needed for the hold time."""
    usage, families = nodes.usage, nodes.usage.hardware.families
    member = state.pool.classes == _PERFORMANCE
    occupied = usage.pods.any(axis=(0, 1))
    fill = (nodes.performance_used * usage.hardware.per_unit).max(axis=0)
    # Every family keeps one node, so that performance pods can start while we are down.
    slots = np.maximum(1, np.ceil(np.bincount(families.of_node, fill) - 1e-6))
    order = np.lexsort((occupied, ~member, -fill.round(6), families.of_node))
    family = families.of_node[order]
    starts = families.sizes.cumsum() - families.sizes
    demanded = np.empty_like(member)
    demanded[order] = np.arange(len(order)) - starts[family] < slots[family]

    # Spare room is no reason to give up a saving: a pending pod can still promote the node.
    spare = claims.spare_performance & ~(occupied & (state.limits.saving > 0))
    needed = demanded | spare | claims.pending_performance
    surplus_since = np.where(member & ~needed, np.fmin(state.pool.surplus_since, now), np.nan)
    held = now < surplus_since + settings.pool_hold

    reasons = np.where(held, int(Reason.PerformanceHold), int(Reason.NoPerformanceDemand))
    reasons[spare] = int(Reason.PerformanceSpare)
    reasons[claims.pending_performance] = int(Reason.PendingPerformancePod)
    reasons[demanded] = int(Reason.PerformanceDemand)
    surplus_since[~held] = np.nan
    return Pool(_classes(needed | held, usage.pods[1].any(axis=0), reasons), reasons, surplus_since)


def fixed_members(nodes: Nodes, state: State, share: float) -> Flags:
    """The pool of `static_partition`, for when this lever is off."""
    families = nodes.usage.hardware.families
    ranks = families.ranks(state.pool.classes == _PERFORMANCE)
    return ranks < families.slots(round_half_away(len(ranks) * share))[families.of_node]


def fixed_pool(members: Flags, must_stay_fast: Flags) -> Pool:
    reasons = np.where(members, int(Reason.PerformanceSlot), int(Reason.NoPerformanceSlot))
    return Pool(_classes(members, must_stay_fast, reasons), reasons, np.full(len(members), np.nan))


def _classes(members: Flags, must_stay_fast: Flags, reasons: Ints) -> Ints:
    """Also gives the draining nodes their reason."""
    classes = np.where(members, _PERFORMANCE, _ECO)
    draining = must_stay_fast & ~members
    classes[draining], reasons[draining] = _DRAINING, int(Reason.DrainingPerformancePods)
    return classes
