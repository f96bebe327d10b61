"""Estimates what Joulie saves."""

from collections.abc import Set

from joulie.api.units import Watts
from joulie.control.columns import Floats
from joulie.control.energy.attribution import PodColumns, Shares
from joulie.control.energy.calibration import NodeDraw
from joulie.control.energy.settings import Lever
from joulie.control.energy.totals import Saving
from joulie.control.state import ClusterState


class SavingEstimator:
    """Compares the fleet's draw with the baseline's."""

    def __init__(
        self, state: ClusterState, levers: Set[Lever], asleep_w: Watts, *, what_if: bool
    ) -> None:
        self._state = state

    def estimate(
        self, pods: PodColumns, shares: Shares, draw: NodeDraw, wall_w: Floats, now: float
    ) -> Saving:
        """The watts that are saved by one measurement."""
        is_down = ~self._state.table.awake
        sleep_w = float((draw.idle_w - wall_w) @ is_down)
        return Saving(sleep_w, margin=abs(sleep_w) / 4)
