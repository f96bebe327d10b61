"""Shares each budget's watts among its nodes, and says which changes are safe to make now.

Every figure is a worst case in watts. An array of sides has two rows, CPUs and GPUs.
"""

from dataclasses import dataclass

import numpy as np

from joulie.api.units import Watts
from joulie.control.budgets.filling import Links, admit, fill
from joulie.control.columns import Flags, Floats

STANDBY_WATTS: Watts = 25.0  # of a node that is off: its BMC and power supplies
# Shares move in steps, and rise only by several at a time, so that small changes move nothing.
_STEP_OF_MOST = 0.01
_STEPS_TO_RISE = 3
_ROUNDING: Watts = 1e-6


@dataclass(frozen=True)
class Sides:
    least: Floats
    most: Floats
    needs: Floats  # tiers of sides, served in order
    issued: Floats  # under the latest ceiling, confirmed or not
    committed: Floats  # under any ceiling that may be in force


@dataclass(frozen=True)
class Allocation:
    issue: Floats  # of sides; what the next ceilings may allow
    reserved: Flags  # nodes that are off and may wake
    floor: Floats  # of budgets, with every cap at its lowest
    allocated: Floats  # of budgets, once the next ceilings are sent


def allocate(
    links: Links, limits: Floats, beside: Floats, sides: Sides, off: Flags, reserved: Flags
) -> Allocation:
    """`beside` is by link. `reserved` are the nodes that have been allowed to wake so far."""
    awake = ~off
    base = links.total(np.where(off[links.node], STANDBY_WATTS, beside))
    floor = base + links.sum_of(sides.least.sum(axis=0) * awake)
    to_wake = np.maximum(0, beside + sides.least.sum(axis=0)[links.node] - STANDBY_WATTS)
    sleepers = np.concatenate([(off & reserved).nonzero()[0], (off & ~reserved).nonzero()[0]])
    may_wake, room = admit(links, sleepers, to_wake, limits - floor)
    wanted = _steady(links, sides, _fair(links, sides, room), room, awake)

    # Only watts that no node can still be drawing are handed out.
    kept = may_wake & reserved
    in_force = base + links.sum_of(sides.committed.sum(axis=0) * awake)
    free = limits - in_force - links.total(to_wake * kept[links.node]) + _ROUNDING
    newly, free = admit(links, (may_wake & ~kept).nonzero()[0], to_wake, free)
    # A rise that stays within `committed` costs nothing, but is still barred from a budget that
    # is over: the node may in truth be lower than it has confirmed.
    rising = (wanted > sides.issued).any(axis=0) & awake
    cost = np.maximum(0, wanted - sides.committed).sum(axis=0)
    urgent = (sides.needs[0] > sides.issued).any(axis=0)
    order = np.concatenate([(rising & urgent).nonzero()[0], (rising & ~urgent).nonzero()[0]])
    risen, free = admit(links, order, cost[links.node], free)
    issue = np.where(risen, wanted, np.minimum(wanted, sides.issued))
    return Allocation(issue, kept | newly, floor, limits - free + _ROUNDING)


def _fair(links: Links, sides: Sides, room: Floats) -> Floats:
    share = sides.least.copy()
    for need in (*sides.needs, sides.most):
        asked = need.clip(share, sides.most) - share
        given = asked * fill(links, asked.sum(axis=0), room)
        share += given
        room = room - links.sum_of(given.sum(axis=0))
    step = np.maximum(1, _STEP_OF_MOST * sides.most)
    stepped = sides.least + (share - sides.least + _ROUNDING) // step * step
    fair: Floats = np.where(share >= sides.most - _ROUNDING, sides.most, stepped)
    return fair


def _steady(links: Links, sides: Sides, fair: Floats, room: Floats, awake: Flags) -> Floats:
    """A side keeps what it has, unless it is well below its share or a budget needs the rest."""
    kept = sides.issued.clip(sides.least, sides.most)
    gain = fair - kept
    rises = (gain >= _STEPS_TO_RISE * _STEP_OF_MOST * sides.most) | (fair >= sides.most)
    wanted = np.where(rises, fair, kept)
    over = links.sum_of((wanted - sides.least).sum(axis=0) * awake) > room + _ROUNDING
    return np.where(links.any_of(over), np.minimum(wanted, fair), wanted)
