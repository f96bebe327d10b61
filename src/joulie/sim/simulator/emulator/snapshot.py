"""What the emulator tells the rest of the simulator: a snapshot at each tick, and events.

Energy is counted from the making of a tree, across restarts, and never falls. Power is that of
the instant. `None` stands for a figure that the hardware does not have.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from joulie.api.units import Celsius, Joules, Seconds, Watts


class _SnapshotStruct(Struct, frozen=True, rename="camel", gc=False):
    """The base of the snapshots: immutable, and in camel case as JSON."""


class MeterSnapshot(_SnapshotStruct, frozen=True):
    """The power of a part, and the energy that it has used."""

    power_w: Watts
    energy_j: Joules


class LimitSnapshot(_SnapshotStruct, frozen=True):
    """A power limit, as it was requested and as the hardware enforces it."""

    requested_w: Watts  # what the files show
    enforced_w: Watts


class GovernorSnapshot(_SnapshotStruct, frozen=True):
    """The clock settings of a socket or a GPU, as a preset and in the vendor's own words."""

    preset: str  # the vendor-neutral name, or `custom`
    native: str


class SocketSnapshot(_SnapshotStruct, frozen=True):
    """One CPU socket at a tick."""

    package: MeterSnapshot
    idle_w: Watts
    core: MeterSnapshot | None  # within the package's figure; None without a RAPL zone for it
    dram: MeterSnapshot | None  # beside the package's figure; likewise
    limit: LimitSnapshot | None
    clock_hz: int | None
    clock_limit_hz: int | None  # the least of what the governor and the cap allow
    max_clock_hz: int | None
    governor: GovernorSnapshot | None
    temperature_c: Celsius


class GpuSnapshot(_SnapshotStruct, frozen=True):
    """One GPU at a tick."""

    vendor: str  # nvidia, amd or intel
    product: str
    uuid: str
    bus_id: str  # as sysfs spells it: 0000:10:00.0
    lost: bool
    meter: MeterSnapshot
    idle_w: Watts
    utilization: float  # from 0 to 1
    limit: LimitSnapshot | None
    clocks_hz: Mapping[str, int]  # by domain: graphics, memory
    clock_limit_hz: int | None  # of the graphics domain, as are the next
    max_clock_hz: int | None
    governor: GovernorSnapshot | None
    temperature_c: Celsius


class NodeSnapshot(_SnapshotStruct, frozen=True):
    """One emulated node at a tick."""

    name: str
    profile: str
    pool: str
    rack: str  # empty: none
    cooling_zone: str
    virtual: bool  # a VM, which can measure nothing of itself
    has_rapl: bool
    cpu_vendor: str  # as /proc/cpuinfo spells it
    cpu_model: str
    cpu_utilization: float
    inlet_c: Celsius
    host: MeterSnapshot  # at the wall
    sockets: tuple[SocketSnapshot, ...]
    gpus: tuple[GpuSnapshot, ...]
    power_state: str = "On"  # as Redfish spells it
    boot_id: str = ""


class FacilitySnapshot(_SnapshotStruct, frozen=True):
    """The air, and the power and energy of the emulated nodes, their racks and their cooling."""

    ambient_c: Celsius
    pue: float
    it: MeterSnapshot
    cooling: MeterSnapshot
    zones_c: Mapping[str, Celsius]
    racks: Mapping[str, MeterSnapshot]


class EmulatorSnapshot(_SnapshotStruct, frozen=True):
    """All emulated nodes and their facility at a tick, as `/debug/emulate` serves them."""

    cluster: str
    time: Seconds  # Unix time of the step
    counting_since: Seconds  # when the energy counters were zero
    nodes: tuple[NodeSnapshot, ...]
    facility: FacilitySnapshot


class SimEvent(_SnapshotStruct, frozen=True):
    """Something that happened to a node, the facility or a run, for the OTLP logs.

    `name` and the keys of `attributes` are spelt out: `joulie.sim.cap.applied`, `hw.id`.
    """

    name: str
    level: Literal["INFO", "WARN"]
    time: Seconds
    node: str  # empty: the facility
    message: str
    attributes: Mapping[str, str | int | bool]
