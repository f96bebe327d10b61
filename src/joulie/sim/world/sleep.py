"""The power states of a server, and what switching it off and on costs. Every figure is assumed."""

from enum import Enum

from joulie.api.units import Seconds, Watts

ASLEEP_WATTS: Watts = 10.0  # the BMC and the power supplies' standby
SHUTDOWN_S: Seconds = 60.0  # at the idle draw
BOOT_S: Seconds = 300.0
BOOT_CPU_LOAD = 0.5  # memory training, firmware and start-up run without power management


class PowerState(Enum):
    """Whether a server is on, off or on the way between. The values are Redfish's."""

    ON = "On"
    STOPPING = "PoweringOff"
    OFF = "Off"
    BOOTING = "PoweringOn"
