"""Measures several sensors over one stretch of time, by the same rules as the agent's meter."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from joulie.api.units import Seconds, Watts
from joulie.devices.faults import DeviceError
from joulie.devices.parts import Sensor
from joulie.nodecontrol.metering import Tally, believable_watts, count_energy, count_power

# Sensors, each with the rated watts of its device.
Sensors = Mapping[Sensor, Watts | None]
Samples = Mapping[Sensor, Watts | DeviceError]


@dataclass(frozen=True)
class Sampler:
    seconds: Seconds
    clock: Callable[[], Seconds] = time.monotonic
    sleep: Callable[[Seconds], None] = time.sleep

    def measure(self, sensors: Sensors) -> Samples:
        first = {sensor: self._read(sensor, rated, Tally()) for sensor, rated in sensors.items()}
        if any(sensor.counter and isinstance(tally, Tally) for sensor, tally in first.items()):
            self.sleep(self.seconds)
        samples: dict[Sensor, Watts | DeviceError] = {}
        for sensor, tally in first.items():
            if sensor.counter and isinstance(tally, Tally):
                tally = self._read(sensor, sensors[sensor], tally)
            samples[sensor] = tally if isinstance(tally, DeviceError) else _watts(sensor, tally)
        return samples

    def _read(self, sensor: Sensor, rated: Watts | None, tally: Tally) -> Tally | DeviceError:
        try:
            reading = sensor.read()
        except DeviceError as exc:
            return exc
        if sensor.counter:
            return count_energy(
                tally, reading, self.clock(), sensor.wraps_at, believable_watts(rated)
            )
        return count_power(tally, reading, self.clock(), believable_watts(rated))


def _watts(sensor: Sensor, tally: Tally) -> Watts | DeviceError:
    if tally.watts is None:
        return DeviceError("the reading is impossible for this device, or its counter was reset")
    if sensor.counter and not tally.watts:
        return DeviceError("the energy counter stands still", "try a longer --sample")
    return tally.watts
