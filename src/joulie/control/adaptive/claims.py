"""A rehearsal of scheduling, with every node on offer, to learn which of them are needed."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from joulie.api.units import Seconds
from joulie.control.adaptive.demand import Wants, wants
from joulie.control.adaptive.placement import LAST_RESORT, View, costs
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.adaptive.snapshot import Nodes, Pods
from joulie.control.adaptive.state import Phase, State
from joulie.control.columns import Flags, Floats, Ints, NodeClass

# A pod that has waited this long beside room that seems to suit it has a rule that we cannot see.
PATIENCE_S: Seconds = 60.0
# A sleeping node must be this much cheaper than an awake one to be woken for spare room.
_WAKING_MARKUP = 1.2
_NODES_PER_QUEUED_POD = 4
_SLACK = 1e-6
# By phase: how long a pending pod would wait for such a node, as a factor that outranks any cost.
_DELAY = np.array([1.0, 1.0, LAST_RESORT**4, LAST_RESORT**3, LAST_RESORT**2, np.inf])
_MARKUP = np.array([1.0, 1.0, _WAKING_MARKUP, _WAKING_MARKUP, 1.0, np.inf])


@dataclass(frozen=True)
class Claims:
    pending: Ints  # the pending pods that need it
    spare: Flags  # it holds spare room
    pending_performance: Flags  # a pending performance pod needs it, or queues for it
    spare_performance: Flags
    contended: Flags  # pods queue for it, so slowing its work would make them wait

    @classmethod
    def none(cls, nodes: int) -> Self:
        return cls(np.zeros(nodes, dtype=np.int64), *np.zeros((4, nodes), dtype=bool))


def claim(
    nodes: Nodes,
    pods: Pods,
    state: State,
    promotable: Flags,
    settings: AdaptiveSettings,
    now: float,
) -> Claims:
    usage, phases = nodes.usage, state.sleep.phases
    claims = Claims.none(len(phases))
    wanted = wants(pods, settings.sleep.spare)
    if not wanted.counts:
        return claims
    waiting = len(wanted.pending_since)
    free = usage.hardware.capacity - usage.used + _SLACK
    hosts = pods.hosts[wanted.rules] & (promotable | ~wanted.performance[:, None])
    hosts &= nodes.up | (phases > int(Phase.CLOSING))
    fitting = hosts & (wanted.needs[:, :, None] <= free[:, None]).all(axis=0)

    view = View(usage, state.limits.slowdown, state.limits.saving)
    tolerated = np.where(wanted.performance, 0.0, np.inf)
    cost = costs(view, wanted.needs, wanted.performance, tolerated, settings)
    cost[:waiting] *= _DELAY[phases]
    cost[waiting:] *= _MARKUP[phases]
    cost[~fitting] = np.inf
    puzzling = _hide_refused(cost[:waiting], wanted, nodes, state, now)

    orders, offers = cost.argsort(axis=1, kind="stable"), np.isfinite(cost).sum(axis=1).tolist()
    room, performance = free.T.tolist(), wanted.performance.tolist()
    for batch, need in enumerate(wanted.needs.T.tolist()):
        rows, count = orders[batch, : offers[batch]].tolist(), wanted.counts[batch]
        placed = _fill(room, rows, need, count, alone=batch in puzzling)
        taken = list(placed)
        if batch >= waiting:
            for row in taken:
                claims.spare[row] = True
                claims.spare_performance[row] |= performance[batch]
            continue
        for row, pods_placed in placed.items():
            claims.pending[row] += pods_placed
        if (left := count - sum(placed.values())) and batch not in puzzling:
            queued_for = _nearest(wanted.needs[:, batch], hosts[batch], free, nodes, left)
            claims.contended[queued_for] = True
            taken += queued_for.tolist()
        claims.pending_performance[taken] |= performance[batch]
    return claims


def _hide_refused(cost: Floats, wanted: Wants, nodes: Nodes, state: State, now: float) -> set[int]:
    """Offer only empty nodes, one a pod, to the batches that the scheduler refuses a used one.

    That is what anti-affinity, a host port or a spread constraint asks for.
    """
    overdue = [b for b, since in enumerate(wanted.pending_since) if now - since >= PATIENCE_S]
    if not overdue:
        return set()
    sleep, occupied = state.sleep, nodes.usage.pods.any(axis=(0, 1))
    # Where pods have just been bound, the scheduler may only be working through its queue.
    settled = ~(now - np.fmax(sleep.phase_since, nodes.bound_at) < PATIENCE_S)
    offered = occupied & settled & (sleep.phases == int(Phase.AWAKE))
    pool = state.pool.classes == int(NodeClass.PERFORMANCE)
    refusing = np.isfinite(cost[overdue]) & offered & (pool | ~wanted.performance[overdue, None])
    puzzling = np.array(overdue)[refusing.any(axis=1)]
    cost[np.ix_(puzzling, occupied)] = np.inf
    return set(puzzling.tolist())


def _fill(
    room: list[list[float]], rows: list[int], need: list[float], count: int, *, alone: bool
) -> dict[int, int]:
    """Take room on those nodes in turn. Returns the pods placed on each node that is used."""
    cores, memory, gpus = need
    taken = {}
    for row in rows:
        if not count:
            break
        free = room[row]
        if cores <= free[0] and memory <= free[1] and gpus <= free[2]:
            most = min((f / n for f, n in zip(free, need, strict=True) if n), default=count)
            placed = 1 if alone else min(count, math.floor(most))
            room[row] = [f - placed * n for f, n in zip(free, need, strict=True)]
            count -= placed
            taken[row] = placed
    return taken


def _nearest(need: Floats, hosts: Flags, free: Floats, nodes: Nodes, pods: int) -> Ints:
    """The nodes that lack the least for pods that fit nowhere."""
    hardware = nodes.usage.hardware
    rows = (hosts & (need[:, None] <= hardware.capacity + _SLACK).all(axis=0)).nonzero()[0]
    lacking = ((need[:, None] - free[:, rows]) * hardware.per_unit[:, rows]).max(axis=0)
    nearest: Ints = rows[lacking.argsort(kind="stable")[: _NODES_PER_QUEUED_POD * pods]]
    return nearest
