"""Measures several sensors over one stretch of time, by the same rules as the agent's meter."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from joulie.api.units import Seconds, Watts
from joulie.devices.faults import DeviceError
from joulie.devices.model import Sensor
from joulie.nodecontrol.metering import (
    EnergyCounter,
    count_energy,
    count_power,
    max_plausible_watts,
)

# Sensors, each with the rated watts of its device.
Sensors = Mapping[Sensor, Watts | None]
Samples = Mapping[Sensor, Watts | DeviceError]


@dataclass(frozen=True)
class PowerSampler:
    seconds: Seconds
    clock: Callable[[], Seconds] = time.monotonic
    sleep: Callable[[Seconds], None] = time.sleep

    def measure(self, sensors: Sensors) -> Samples:
        first = {
            sensor: self._read(sensor, rated, EnergyCounter()) for sensor, rated in sensors.items()
        }
        if any(
            sensor.counter and isinstance(energy, EnergyCounter) for sensor, energy in first.items()
        ):
            self.sleep(self.seconds)
        samples: dict[Sensor, Watts | DeviceError] = {}
        for sensor, energy in first.items():
            if sensor.counter and isinstance(energy, EnergyCounter):
                energy = self._read(sensor, sensors[sensor], energy)
            samples[sensor] = energy if isinstance(energy, DeviceError) else _watts(sensor, energy)
        return samples

    def _read(
        self, sensor: Sensor, rated: Watts | None, energy: EnergyCounter
    ) -> EnergyCounter | DeviceError:
        try:
            reading = sensor.read()
        except DeviceError as exc:
            return exc
        if sensor.counter:
            return count_energy(
                energy, reading, self.clock(), sensor.wraps_at, max_plausible_watts(rated)
            )
        return count_power(energy, reading, self.clock(), max_plausible_watts(rated))


def _watts(sensor: Sensor, energy: EnergyCounter) -> Watts | DeviceError:
    if energy.watts is None:
        return DeviceError("the reading is impossible for this device, or its counter was reset")
    if sensor.counter and not energy.watts:
        return DeviceError("the energy counter stands still", "try a longer --sample")
    return energy.watts
