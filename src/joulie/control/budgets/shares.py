"""Shares each budget's watts among its nodes, and says which changes are safe to make now.

Every figure is a worst case in watts. An array of domains has two rows, CPUs and GPUs.
"""

from dataclasses import dataclass

import numpy as np

from joulie.api.units import Watts
from joulie.control.budgets.filling import Membership, admit, fill
from joulie.control.columns import Flags, Floats

STANDBY_WATTS: Watts = 25.0  # of a node that is off: its BMC and power supplies
# Shares move in steps, and rise only by several at a time, so that small changes move nothing.
_STEP_OF_MOST = 0.01
_STEPS_TO_RISE = 3
_ROUNDING: Watts = 1e-6


@dataclass(frozen=True)
class DomainColumns:
    least: Floats
    most: Floats
    needs: Floats  # tiers of domains, served in order
    issued: Floats  # under the latest ceiling, confirmed or not
    committed: Floats  # under any ceiling that may be in force


@dataclass(frozen=True)
class Allocation:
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
    """`beside` is by link. `reserved` are the nodes that have been allowed to wake so far."""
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
    urgent = (domains.needs[0] > domains.issued).any(axis=0)
    order = np.concatenate([(rising & urgent).nonzero()[0], (rising & ~urgent).nonzero()[0]])
    risen, free = admit(links, order, cost[links.node], free)
    issue = np.where(risen, wanted, np.minimum(wanted, domains.issued))
    return Allocation(issue, kept | newly, floor, limits - free + _ROUNDING)


def _fair(links: Membership, domains: DomainColumns, room: Floats) -> Floats:
    share = domains.least.copy()
    for need in (*domains.needs, domains.most):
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
