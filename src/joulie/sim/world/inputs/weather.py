"""The weather, as a scenario or a cluster spec states it."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from joulie.sim.world.facility import Climate
from joulie.sim.world.inputs.documents import Strict


class WeatherSpec(Strict, frozen=True):
    """The outdoor temperature, which follows a sine wave."""

    ambient_c: Annotated[float, Meta(ge=-60, le=60)] | None = None
    """The mean outdoor temperature in °C, by default 20."""
    amplitude_c: Annotated[float, Meta(ge=0, le=60)] | None = None
    """How many degrees it swings each way, by default 5."""
    period_h: Annotated[float, Meta(ge=1, le=1e6)] | None = None
    """The hours that one swing takes, by default 24."""

    def over(self, fallback: Climate) -> Climate:
        """Return the fallback climate with the stated figures in place of its own."""
        stated = {
            "mean_c": self.ambient_c,
            "amplitude_c": self.amplitude_c,
            "period_h": self.period_h,
        }
        return replace(fallback, **{k: value for k, value in stated.items() if value is not None})
