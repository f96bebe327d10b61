"""The agent's own meter: energy and power of each CPU package and each GPU."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from joulie.agent.worker import Worker
from joulie.api.units import Joules, Seconds, Watts
from joulie.devices.faults import DeviceError
from joulie.devices.parts import Sensor
from joulie.nodecontrol.metering import Tally, believable_watts, count_energy, count_power, missed
from joulie.telemetry import otlp

# Samples are at most 5 s apart, so an older one means that the reads hang.
_STALE_SECONDS = 20.0
_READ_SECONDS = 10.0


@dataclass(frozen=True)
class Source:
    """One component. Its sensors are keyed by something that outlasts a driver reload."""

    id: str
    name: str
    sensors: Mapping[str, Sensor]
    rated: Watts | None = None


@dataclass(frozen=True)
class Part:
    id: str
    name: str
    joules: Joules
    watts: Watts


@dataclass(frozen=True)
class Sample:
    parts: tuple[Part, ...] = ()
    unmeasured: int = 0
    zones: tuple[tuple[str, Tally], ...] = ()  # the RAPL zones behind the parts
    taken_at: Seconds = 0.0

    @property
    def watts(self) -> Watts | None:
        """A sum with a part missing would be too low, so it is unknown."""
        return (
            sum(part.watts for part in self.parts) if self.parts and not self.unmeasured else None
        )


class Meter:
    """A component without a believable sample is left out: a flat counter would read as 0 W."""

    def __init__(
        self, kind: Literal["cpu", "gpu"], clock: Callable[[], Seconds] = time.monotonic
    ) -> None:
        self.kind = kind
        self._clock = clock
        self._worker = Worker(kind.upper(), _READ_SECONDS)
        self._sources: Sequence[Source] = ()
        self._lost = 0
        self._connected = asyncio.Event()
        self._tallies: dict[str, Tally] = {}
        self._sample = Sample()

    def connect(self, sources: Sequence[Source], lost: int = 0) -> None:
        """Take the sensors of a new survey. `lost` counts the devices that it could not list."""
        self._sources, self._lost = sources, lost
        self._connected.set()

    async def run(self, period: Seconds) -> None:
        await self._connected.wait()
        while True:
            with suppress(DeviceError):
                await self._worker.call(self.sample)
            await asyncio.sleep(period)

    def latest(self) -> Sample:
        if self._clock() - self._sample.taken_at > _STALE_SECONDS:
            return Sample(unmeasured=len(self._sources) + self._lost)
        return self._sample

    def sample(self) -> None:
        """Blocks while it reads every sensor."""
        sources, lost = self._sources, self._lost
        parts, zones = [], []
        for source in sources:
            tallies = {key: self._read(key, s, source.rated) for key, s in source.sensors.items()}
            zones += [item for item in tallies.items() if item[0].startswith("intel-rapl")]
            watts = [tally.watts for tally in tallies.values() if tally.watts is not None]
            if watts and len(watts) == len(tallies):
                joules = sum(tally.joules for tally in tallies.values())
                parts.append(Part(source.id, source.name, joules, sum(watts)))
        unmeasured = lost + len(sources) - len(parts)
        self._sample = Sample(tuple(parts), unmeasured, tuple(zones), self._clock())

    def _read(self, key: str, sensor: Sensor, rated: Watts | None) -> Tally:
        tally, ceiling = self._tallies.get(key, Tally()), believable_watts(rated)
        try:
            reading = sensor.read()
        except DeviceError:
            tally = missed(tally)
        else:
            if sensor.counter:
                tally = count_energy(tally, reading, self._clock(), sensor.wraps_at, ceiling)
            else:
                tally = count_power(tally, reading, self._clock(), ceiling)
        self._tallies[key] = tally
        return tally


def as_otlp(
    meters: Sequence[Meter], resource: Mapping[str, str], since: float, now: float
) -> list[otlp.ResourceMetrics]:
    """Empty while nothing is measured. Times are Unix seconds."""
    parts = [
        (part, {"hw.id": part.id, "hw.type": meter.kind, "hw.name": part.name})
        for meter in meters
        for part in meter.latest().parts
    ]
    energy = [otlp.point(part.joules, attributes, now, since) for part, attributes in parts]
    power = [otlp.point(part.watts, attributes, now) for part, attributes in parts]
    metrics = [otlp.counter("hw.energy", "J", energy), otlp.gauge("hw.power", "W", power)]
    return [otlp.resource_metrics(resource, metrics)] if parts else []
