"""The plan for every node, which is also all that the policy remembers.

Each column is one field of the twin, so a restarted controller reads its state back from there.
A value changes only when something happens to the node, never just because time passes.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np

from joulie.control.columns import Floats, Ints, NodeClass


class Phase(IntEnum):
    """In every phase but the first, the node carries the sleep taint."""

    AWAKE = 0
    CLOSING = 1  # waiting for the recheck
    STOPPING = 2  # ask its BMC for a graceful shutdown, once
    ASLEEP = 3
    WAKING = 4  # power it on
    FAILED = 5  # it did not stop or wake in time: report it, and power it on if it is off


class Reason(IntEnum):
    """Why a node has its class."""

    NoPerformanceDemand = 0
    PerformanceDemand = 1
    PerformanceSpare = 2
    PendingPerformancePod = 3
    PerformanceHold = 4
    PerformanceSlot = 5
    NoPerformanceSlot = 6
    DrainingPerformancePods = 7


@dataclass(frozen=True)
class Pool:
    classes: Ints  # of NodeClass
    reasons: Ints  # of Reason; only shown, never read back
    surplus_since: Floats  # NaN: needed, or not in the pool


@dataclass(frozen=True)
class Limits:
    """NaN: no such limit. A node has one at most."""

    gpu_clock_pct: Floats  # the ceiling of the `efficient` preset
    gpu_cap_w: Floats  # for each GPU
    cpu_cap_w: Floats  # for all packages together
    cpu_cap_at: Floats  # when that was last set or lifted; NaN: never
    slowdown: Floats  # predicted for the pod that suffers most, as a fraction
    saving: Floats  # predicted, as a fraction of the energy of a unit of work


@dataclass(frozen=True)
class Sleep:
    phases: Ints  # of Phase
    phase_since: Floats  # NaN: it has always been awake
    idle_since: Floats  # empty and not needed; NaN otherwise
    cycles: Ints  # power-offs in the 24 hours from `cycles_since`
    cycles_since: Floats  # NaN: never
    # Pods had to wait for its last boot, so an idle node is kept awake until then. NaN: never.
    held_until: Floats = field(default_factory=lambda: np.array(np.nan))


@dataclass(frozen=True)
class State:
    pool: Pool
    limits: Limits
    sleep: Sleep

    @classmethod
    def initial(cls, nodes: int) -> Self:
        """That of nodes without twins. Fill in what the twins hold."""

        def unset() -> Floats:
            return np.full(nodes, np.nan)

        def zeros() -> Ints:
            return np.zeros(nodes, dtype=np.int64)

        return cls(
            Pool(np.full(nodes, int(NodeClass.UNKNOWN)), zeros(), unset()),
            Limits(unset(), unset(), unset(), unset(), np.zeros(nodes), np.zeros(nodes)),
            Sleep(zeros(), unset(), unset(), zeros(), unset(), unset()),
        )
