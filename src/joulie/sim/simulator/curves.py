"""A power curve as node classes and catalogues write it: points of `loadPct` and `powerW`."""

from itertools import pairwise
from typing import Annotated

import msgspec
import numpy as np

from joulie.api.core import Model
from joulie.api.units import Watts
from joulie.sim.simulator.model_settings import MOST_WATTS

_SAMPLES = 101


class _CurvePoint(Model, frozen=True):
    """The watts at one load."""

    load_pct: Annotated[float, msgspec.Meta(ge=0, le=100)]
    power_w: Annotated[float, msgspec.Meta(ge=0, le=MOST_WATTS)]


def parse_curve(document: object) -> tuple[Watts, ...]:
    """Parse a list of points into watts at even steps of load. Raises `ValueError`.

    The curve is level beyond its outer points.
    """
    try:
        points = msgspec.convert(document, list[_CurvePoint], strict=False)
    except msgspec.ValidationError as exc:
        raise ValueError(f"{exc}; write a list of {{loadPct: 50, powerW: 400}}") from exc
    if len(points) < 2:
        raise ValueError("give at least two points")
    for before, after in pairwise(points):
        if after.load_pct <= before.load_pct or after.power_w < before.power_w:
            raise ValueError(f"at loadPct {after.load_pct:g}: load must rise and power not fall")
    if points[-1].power_w == points[0].power_w:
        raise ValueError("the last point must draw more than the first")
    loads, watts = [p.load_pct for p in points], [p.power_w for p in points]
    return tuple(np.interp(np.linspace(0, 100, _SAMPLES), loads, watts).tolist())
