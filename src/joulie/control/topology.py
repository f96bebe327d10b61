"""What the building means for each node: the air that it breathes and the feed that it shares."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from joulie.api.units import Celsius, Watts
from joulie.control.columns import Floats


class Place(NamedTuple):
    node: str
    rack: str = ""
    zone: str = ""


@dataclass(frozen=True)
class Facility:
    """One poll of the building's meters. What it did not read is NaN or absent."""

    outdoor_c: Celsius = math.nan
    it_w: Watts = math.nan
    zone_c: Mapping[str, Celsius] = field(default_factory=dict)
    rack_w: Mapping[str, Watts] = field(default_factory=dict)
    inlet_c: Mapping[str, Celsius] = field(default_factory=dict)


def ambient_c(places: Sequence[Place], facility: Facility) -> Floats:
    """The most local temperature known: the node's inlet, its zone, the outdoor air."""
    inlets, zones, outdoor = facility.inlet_c, facility.zone_c, facility.outdoor_c
    return np.array([inlets.get(p.node, zones.get(p.zone, outdoor)) for p in places], dtype=float)


def feed_w(places: Sequence[Place], budget_w: Floats, facility: Facility) -> Floats:
    """The rack's meter, else its nodes' budgets; without a rack, the facility's IT load.

    One unknown budget makes the sum unknown, since a part would pass for a lightly loaded rack.
    """
    planned: defaultdict[str, Watts] = defaultdict(float)
    for place, watts in zip(places, budget_w.tolist(), strict=True):
        planned[place.rack] += watts
    feeds = {**planned, **facility.rack_w, "": facility.it_w}
    return np.array([feeds[place.rack] for place in places], dtype=float)
