"""The agent's own meter: energy and power of each CPU package, each GPU and the whole host."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from joulie.agent.worker import DriverWorker
from joulie.api.units import Joules, Seconds, Watts
from joulie.devices.faults import DeviceError
from joulie.devices.model import Sensor
from joulie.nodecontrol.metering import (
    EnergyCounter,
    count_reading,
    missed,
)
from joulie.telemetry import otlp

# Samples are at most 5 s apart, so an older one means that the reads hang.
_STALE_SECONDS = 20.0
_READ_SECONDS = 10.0


@dataclass(frozen=True)
class MeteredDevice:
    """A CPU package, a GPU or the host. Its sensors' keys outlast a driver reload."""

    id: str
    name: str
    sensors: Mapping[str, Sensor]
    rated: Watts | None = None


@dataclass(frozen=True)
class DeviceEnergy:
    """The energy that one device has used since the agent started, and its latest power."""

    id: str
    name: str
    joules: Joules
    watts: Watts
    joules_before: Joules | None  # at the sample before; `None` if no interval was measured
    sensors: tuple[str, ...] = ()  # the keys of the sensors behind it


@dataclass(frozen=True)
class MeterSample:
    """One reading of all of a meter's devices, with a count of those that gave none."""

    parts: tuple[DeviceEnergy, ...] = ()
    unmeasured: int = 0
    zones: tuple[tuple[str, EnergyCounter], ...] = ()  # the RAPL zones behind the parts
    taken_at: Seconds = 0.0
    interval: Seconds = 0.0  # since the sample before

    @property
    def watts(self) -> Watts | None:
        """The power of all devices, or `None` if any is missing: that sum would be too low."""
        return (
            sum(part.watts for part in self.parts) if self.parts and not self.unmeasured else None
        )


class EnergyMeter:
    """Samples the energy and power of a node's CPU packages, of its GPUs, or of the host.

    A device without a plausible sample is left out, because a flat counter would read as 0 W.
    """

    def __init__(
        self, kind: Literal["cpu", "gpu", "host"], clock: Callable[[], Seconds] = time.monotonic
    ) -> None:
        self.kind = kind
        self._clock = clock
        self._worker = DriverWorker(kind.upper(), _READ_SECONDS)
        self._sources: Sequence[MeteredDevice] = ()
        self._lost = 0
        self._connected = asyncio.Event()
        self._counters: dict[str, EnergyCounter] = {}
        self._sample = MeterSample()

    def connect(self, sources: Sequence[MeteredDevice], lost: int = 0) -> None:
        """Take the sensors of a new discovery. `lost` counts the devices that it missed."""
        self._sources, self._lost = sources, lost
        self._connected.set()

    async def run(self, period: Seconds) -> None:
        """Sample once in each period, from the first `connect` until cancelled."""
        await self._connected.wait()
        while True:
            with suppress(DeviceError):
                await self._worker.call(self.sample)
            await asyncio.sleep(period)

    def latest(self) -> MeterSample:
        """The latest sample, or an empty one if that is stale."""
        if self._clock() - self._sample.taken_at > _STALE_SECONDS:
            return MeterSample(unmeasured=len(self._sources) + self._lost)
        return self._sample

    def exported_joules(self, sample: MeterSample, part: DeviceEnergy) -> Joules | None:
        """A device's energy counter as it is exported now, or `None` before its second reading.

        It runs one sample behind and rises evenly. If it rose in steps, two scrapes could see
        the same value, and `rate()` would then miss a whole interval.
        """
        if (before := part.joules_before) is None:
            return None
        age = self._clock() - sample.taken_at
        share = age / sample.interval if age < sample.interval else 1.0
        # Rounding must not overshoot: Prometheus takes any later fall for a counter reset.
        return min(part.joules, before + share * (part.joules - before))

    def sample(self) -> None:
        """Read every sensor once. It blocks, so `run` calls it on a worker's thread."""
        sources, lost = self._sources, self._lost
        parts, zones = [], []
        for source in sources:
            earlier = [self._counters.get(key, EnergyCounter()) for key in source.sensors]
            counters = {key: self._read(key, s, source.rated) for key, s in source.sensors.items()}
            zones += [item for item in counters.items() if item[0].startswith("intel-rapl")]
            watts = [energy.watts for energy in counters.values() if energy.watts is not None]
            if watts and len(watts) == len(counters):
                joules = sum(energy.joules for energy in counters.values())
                # A first reading of watts gives power, but no energy yet.
                measured = all(e.reading is not None or e.watts is not None for e in earlier)
                before = sum(energy.joules for energy in earlier) if measured else None
                parts.append(
                    DeviceEnergy(source.id, source.name, joules, sum(watts), before, (*counters,))
                )
        unmeasured, now = lost + len(sources) - len(parts), self._clock()
        interval = now - self._sample.taken_at
        self._sample = MeterSample(tuple(parts), unmeasured, tuple(zones), now, interval)

    def _read(self, key: str, sensor: Sensor, rated: Watts | None) -> EnergyCounter:
        energy = self._counters.get(key, EnergyCounter())
        try:
            energy = count_reading(energy, sensor, sensor.read(), self._clock(), rated)
        except DeviceError:
            energy = missed(energy)
        self._counters[key] = energy
        return energy


def as_otlp(
    meters: Sequence[EnergyMeter], resource: Mapping[str, str], since: float, now: float
) -> list[otlp.ResourceMetrics]:
    """The meters' latest samples as OTLP, or nothing without any. Times are Unix seconds."""
    energy: dict[str, list[otlp.DataPoint]] = defaultdict(list)
    power: dict[str, list[otlp.DataPoint]] = defaultdict(list)
    for meter in meters:
        sample, is_host = meter.latest(), meter.kind == "host"
        prefix, kind = ("hw.host", {}) if is_host else ("hw", {"hw.type": meter.kind})
        for part in sample.parts:
            attributes = {"hw.id": part.id, **kind, "hw.name": part.name}
            power[prefix].append(otlp.point(part.watts, attributes, now))
            if (joules := meter.exported_joules(sample, part)) is not None:
                energy[prefix].append(otlp.point(joules, attributes, now, since))
    metrics = [otlp.counter(f"{prefix}.energy", "J", points) for prefix, points in energy.items()]
    metrics += [otlp.gauge(f"{prefix}.power", "W", points) for prefix, points in power.items()]
    return [otlp.resource_metrics(resource, metrics)] if power else []
