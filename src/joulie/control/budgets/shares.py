"""Shares each budget's watts among its nodes, and says which changes are safe to make now.

Every figure is a worst case in watts. An array of domains has two rows, CPUs and GPUs, and a column
for each node. Shares are max-min fair, under limits that may nest and overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from joulie.api.units import Watts
from joulie.control.budgets.coverage import Membership
from joulie.control.columns import Flags, Floats, Ints

STANDBY_WATTS: Watts = 25.0  # of a node that is off: its BMC and power supplies
# Shares move in steps, and rise only by several at a time, so that small changes move nothing.
_STEP_OF_MOST = 0.01
_STEPS_TO_RISE = 3
_ROUNDING: Watts = 1e-6
_TIE = 1e-12


class DomainWatts(NamedTuple):
    """One power domain of one node."""

    least: Watts
    most: Watts
    issued: Watts  # under the latest ceiling, confirmed or not
    committed: Watts  # under any ceiling that may be in force
    # What it needs, in the order in which that is served.
    urgent: Watts
    working: Watts
    requested: Watts

    @classmethod
    def fixed_at(cls, watts: Watts) -> Self:
        """A domain that no ceiling can move."""
        return cls._make([watts] * len(cls._fields))


class DomainColumns(NamedTuple):
    """The fields of `DomainWatts` for every node, each as an array of domains."""

    least: Floats
    most: Floats
    issued: Floats
    committed: Floats
    urgent: Floats
    working: Floats
    requested: Floats

    @classmethod
    def of(cls, cpus: Sequence[DomainWatts], gpus: Sequence[DomainWatts]) -> Self:
        """Gather the CPUs and the GPUs of each node."""

        def column(name: str) -> Floats:
            return np.array([list(map(attrgetter(name), row)) for row in (cpus, gpus)], float)

        return cls(**{name: column(name) for name in cls._fields})


@dataclass(frozen=True)
class Allocation:
    """The watts that may be handed out now."""

    issue: Floats  # of domains; what the next ceilings may allow
    reserved: Flags  # nodes that are off and may wake
    floor: Floats  # of budgets, with every cap at its lowest
    allocated: Floats  # of budgets, once the next ceilings are sent


def allocate(
    links: Membership,
    limits: Floats,
    host_overhead_watts: Floats,
    domains: DomainColumns,
    off: Flags,
    reserved: Flags,
) -> Allocation:
    """Share each budget's watts among its nodes, most urgent demand first.

    `host_overhead_watts` is given for each pair of `links`. `off` are the sleeping nodes, and
    `reserved` those of them that have been allowed to wake so far.
    """
    awake = ~off
    base = links.total(np.where(off[links.node], STANDBY_WATTS, host_overhead_watts))
    floor = base + links.sum_of(domains.least.sum(axis=0) * awake)
    to_wake = np.maximum(
        0, host_overhead_watts + domains.least.sum(axis=0)[links.node] - STANDBY_WATTS
    )
    sleepers = np.concatenate([(off & reserved).nonzero()[0], (off & ~reserved).nonzero()[0]])
    may_wake, room = admit(links, sleepers, to_wake, limits - floor)
    wanted = _steady(links, domains, _fair(links, domains, room), room, awake)

    # Only watts that no node can still be drawing are handed out.
    kept = may_wake & reserved
    in_force = base + links.sum_of(domains.committed.sum(axis=0) * awake)
    free = limits - in_force - links.total(to_wake * kept[links.node]) + _ROUNDING
    newly, free = admit(links, (may_wake & ~kept).nonzero()[0], to_wake, free)
    # A rise that stays within `committed` costs nothing, but is still barred from a budget that
    # is over: the node may in truth be lower than it has confirmed.
    rising = (wanted > domains.issued).any(axis=0) & awake
    cost = np.maximum(0, wanted - domains.committed).sum(axis=0)
    urgent = (domains.urgent > domains.issued).any(axis=0)
    order = np.concatenate([(rising & urgent).nonzero()[0], (rising & ~urgent).nonzero()[0]])
    risen, free = admit(links, order, cost[links.node], free)
    issue = np.where(risen, wanted, np.minimum(wanted, domains.issued))
    return Allocation(issue, kept | newly, floor, limits - free + _ROUNDING)


def fill(links: Membership, asked: Floats, room: Floats) -> Floats:
    """The share of what it asks that each node gets.

    All shares rise together, and a budget that runs out stops its nodes. Every budget that is the
    tightest of all its nodes' stops in the same round, so the rounds are about as many as the
    levels of nesting.
    """
    share, rising, room = np.zeros(links.nodes), asked > 0, room.copy()
    while rising.any():
        wanted = links.sum_of(asked * rising)
        level = np.divide(room, wanted, out=np.ones_like(room), where=wanted > 0).clip(0, 1)
        tightest = np.ones(links.nodes)
        np.minimum.at(tightest, links.node, level[links.budget])
        held_lower = rising[links.node] & (tightest[links.node] < level[links.budget] - _TIE)
        settled = (wanted > 0) & (links.total(held_lower.astype(float)) == 0)
        stopping = rising & (links.any_of(settled) | (tightest >= 1))
        share[stopping] = tightest[stopping]
        room -= links.sum_of(asked * share * stopping)
        rising &= ~stopping
    return share


def admit(links: Membership, order: Ints, cost: Floats, room: Floats) -> tuple[Flags, Floats]:
    """Take the nodes in `order` whose cost, given by pair, fits. Also gives the room then left."""
    taken = np.zeros(links.nodes, dtype=bool)
    taken[order] = True
    asked = links.total(cost * taken[links.node])
    if ((asked <= room) | (links.sum_of(taken.astype(float)) == 0)).all():
        return taken, room - asked
    left, budget, costs = room.tolist(), links.budget.tolist(), cost.tolist()
    starts = links.node.searchsorted(np.arange(links.nodes + 1)).tolist()
    for node in order.tolist():
        own = range(starts[node], starts[node + 1])
        if all(costs[link] <= left[budget[link]] for link in own):
            for link in own:
                left[budget[link]] -= costs[link]
        else:
            taken[node] = False
    return taken, np.array(left)


def _fair(links: Membership, domains: DomainColumns, room: Floats) -> Floats:
    share = domains.least.copy()
    for need in (domains.urgent, domains.working, domains.requested, domains.most):
        asked = need.clip(share, domains.most) - share
        given = asked * fill(links, asked.sum(axis=0), room)
        share += given
        room = room - links.sum_of(given.sum(axis=0))
    step = np.maximum(1, _STEP_OF_MOST * domains.most)
    stepped = domains.least + (share - domains.least + _ROUNDING) // step * step
    fair: Floats = np.where(share >= domains.most - _ROUNDING, domains.most, stepped)
    return fair


def _steady(
    links: Membership, domains: DomainColumns, fair: Floats, room: Floats, awake: Flags
) -> Floats:
    """A domain keeps what it has, unless it is well below its share or a budget needs the rest."""
    kept = domains.issued.clip(domains.least, domains.most)
    gain = fair - kept
    rises = (gain >= _STEPS_TO_RISE * _STEP_OF_MOST * domains.most) | (fair >= domains.most)
    wanted = np.where(rises, fair, kept)
    over = links.sum_of((wanted - domains.least).sum(axis=0) * awake) > room + _ROUNDING
    return np.where(links.any_of(over), np.minimum(wanted, fair), wanted)
