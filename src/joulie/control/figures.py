"""The figures in a twin's status: a node's headroom and stress, predicted from its measured power.

NaN goes in for whatever was not measured, and comes out of every figure that needs it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from joulie.api.units import Celsius, Watts
from joulie.control.columns import Floats
from joulie.control.readings import FacilityReadings, PowerReadings
from joulie.control.table import NodeTable

_DESIGN_TEMPERATURE_C = 20.0


class Figures(NamedTuple):
    """What was measured on one node, and what follows from it."""

    source: str
    measured_at: float
    power_w: Watts
    trend_w_per_min: float
    headroom: float
    cooling_stress: float
    psu_stress: float
    pue: float
    air_c: Celsius = math.nan
    wall_w: Watts = math.nan
    wall_is_measured: bool = False


@dataclass(eq=False)
class FleetFigures:
    """The figures of every managed node, worked out only once someone asks for them."""

    table: NodeTable
    power: PowerReadings
    facility: FacilityReadings
    ratings: Floats  # two rows: what each node may draw under its caps, and without them
    rack_capacity_watts: Watts
    shows_air: bool  # only where the policy's scorer has a use for it
    wall_power: Callable[[], Mapping[str, tuple[Watts, bool]]] = dict  # and whether it is measured

    def of(self, node: str) -> Figures:
        """One node's figures."""
        row = self.table.rows[node]
        watts, trend, headroom, cooling, air_c = self._scored[:, row].tolist()
        psu_stress, pue = self._psu_stress.item(row), 1.05 + 0.35 * cooling / 100
        source, at = self.power.source_of(node), self.power.taken_at
        wall = self._wall.get(node, (math.nan, False))
        return Figures(source, at, watts, trend, headroom, cooling, psu_stress, pue, air_c, *wall)

    def publish(self, *, with_power: bool = True) -> None:
        """Put the figures in the table's twin columns at once, as writing each status would."""
        twins = self.table.twins
        if with_power:
            power = self._scored[:4].round(2)
            twins.power_w[:], twins.trend_w_per_min[:], twins.headroom[:] = power[:3]
            twins.cooling_stress[:] = power[3]
        if self.shows_air and self.facility.knows_air:
            twins.air_c[:] = self.facility.air_c(self.table).round(1)
        else:
            twins.air_c.fill(math.nan)
        twins.updated_at.fill(int(self.power.taken_at))
        twins.version += 1

    @cached_property
    def _scored(self) -> Floats:
        """The figures that scorers read: watts, trend, headroom, cooling stress and air."""
        (watts, trend), (capped_w, tdp_w) = self.power.columns(self.table.rows), self.ratings
        # Against unknown ratings a reading predicts nothing; it would make the node look idle.
        rated_w = np.where(np.isnan(capped_w), np.nan, watts)
        air_c = self.facility.air_c(self.table)
        stress = cooling_stress(rated_w, tdp_w, air_c)
        shown_c = air_c if self.shows_air else np.full_like(air_c, np.nan)
        return np.array([watts, trend, headroom(rated_w, capped_w), stress, shown_c])

    @cached_property
    def _wall(self) -> Mapping[str, tuple[Watts, bool]]:
        return self.wall_power()

    @cached_property
    def _psu_stress(self) -> Floats:
        feed_w = self.facility.feed_w(self.table, self.ratings[0], self.rack_capacity_watts)
        stress: Floats = np.clip(100 * feed_w / self.rack_capacity_watts, 0, 100)
        return stress


def headroom(power_w: Floats, capped_w: Floats) -> Floats:
    """The unused share of the power that the caps allow, in percent; negative above it."""
    return np.minimum(100.0, 100 - _percent_of(power_w, capped_w))


def cooling_stress(power_w: Floats, tdp_w: Floats, air_c: Floats) -> Floats:
    """The share of its cooling that a node uses, in percent. Warm air cools less."""
    warmth = np.where(np.isnan(air_c), 0.0, air_c - _DESIGN_TEMPERATURE_C)
    capacity = np.maximum(0.5, 1 - 0.02 * warmth)
    return np.minimum(100.0, np.maximum(0.0, _percent_of(power_w, tdp_w) / capacity))


def _percent_of(part: Floats, whole: Floats) -> Floats:
    return 100 * part / np.where(whole > 0, whole, np.inf)
