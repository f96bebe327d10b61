"""Takes empty nodes through taint, recheck and shutdown, and wakes those that are needed."""

import math

import numpy as np

from joulie.api.units import DAY, Percent, Seconds
from joulie.control.adaptive.claims import Claims
from joulie.control.adaptive.settings import SleepSettings
from joulie.control.adaptive.snapshot import Nodes
from joulie.control.adaptive.state import Phase, Sleep
from joulie.control.columns import Flags, Floats, Ints

RATE_WINDOW_S: Seconds = 60.0

_AWAKE, _CLOSING, _STOPPING, _ASLEEP, _WAKING, _FAILED = map(int, Phase)


def step(nodes: Nodes, claims: Claims, last: Sleep, settings: SleepSettings, now: float) -> Sleep:
    """Each node moves by one phase at most, so every step is stored before the next is taken."""
    usage, was = nodes.usage, last.phases
    occupied = usage.pods.any(axis=(0, 1))
    awaited = claims.pending > 0
    wanted = awaited | claims.spare | occupied | ~(usage.may_sleep & settings.enabled)
    awake, closing, stopping, asleep, waking, failed = was == np.arange(len(Phase))[:, None]
    lately = now < last.phase_since + RATE_WINDOW_S
    overdue = now >= last.phase_since + settings.timeout

    # A node that is down for another reason is for its operator to look at.
    idle = awake & nodes.up & ~wanted
    idle_since = np.where(idle, np.fmin(last.idle_since, now), np.nan)
    counting = now < last.cycles_since + DAY
    sleepy = now >= idle_since + settings.after
    sleepy &= ~(counting & (last.cycles >= settings.cycles_per_day))
    sleepy = _beyond_reserve(sleepy, idle, now < last.held_until, usage.hardware.families.of_node)
    going = closing | (lately & (stopping | asleep))
    rechecked = closing & nodes.tainted & (now >= last.phase_since + settings.recheck)

    phases = was.copy()
    phases[_ration(sleepy, going, settings.sleep_pct_per_minute, -usage.hardware.idle_w)] = _CLOSING
    phases[rechecked] = _STOPPING
    phases[closing & (wanted | ~nodes.up)] = _AWAKE
    phases[(stopping | waking) & overdue] = _FAILED
    phases[stopping & nodes.off] = _ASLEEP
    rousable, urgency = asleep & wanted, np.where(awaited, -1.0, 0.0)
    phases[_ration(rousable, waking & lately, settings.wake_pct_per_minute, urgency)] = _WAKING
    # Someone else may have powered a sleeping node on.
    phases[(asleep | waking | failed) & nodes.up & ~nodes.off] = _AWAKE

    stopped = closing & (phases == _STOPPING)
    phase_since = np.where(phases == was, last.phase_since, now)
    # Spare room cannot foresee a batch, but a batch that came once tends to come again.
    hold_s = np.minimum(DAY, settings.hold_per_pod * claims.pending)
    held_until = np.where((phases == _WAKING) & awaited, phase_since + hold_s, np.nan)
    return Sleep(
        phases=phases,
        phase_since=phase_since,
        idle_since=np.where(phases == _AWAKE, idle_since, np.nan),
        cycles=np.where(stopped, last.cycles * counting + 1, last.cycles),
        cycles_since=np.where(stopped & ~counting, now, last.cycles_since),
        held_until=np.fmax(last.held_until, held_until),
    )


def _beyond_reserve(sleepy: Flags, idle: Flags, held: Flags, family: Ints) -> Flags:
    """A family keeps an idle node awake for each held one, which other work may have filled."""
    if not (sleepy.any() and held.any()):
        return sleepy
    surplus = np.bincount(family, idle * 1.0 - held).tolist()
    allowed = np.zeros_like(sleepy)
    for row in (sleepy & ~held).nonzero()[0].tolist():
        surplus[family[row]] -= 1
        allowed[row] = surplus[family[row]] >= 0
    return allowed


def _ration(asking: Flags, under_way: Flags, pct: Percent, turn: Floats) -> list[int]:
    """The rows that may go ahead, lowest turn first."""
    rows = asking.nonzero()[0]
    if not len(rows):
        return []
    allowance = max(0, math.ceil(len(asking) * pct / 100) - int(under_way.sum()))
    chosen: list[int] = rows[turn[rows].argsort(kind="stable")[:allowance]].tolist()
    return chosen
