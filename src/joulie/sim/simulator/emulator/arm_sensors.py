"""The hwmon sensors of Ampere and NVIDIA Grace CPUs, which measure power and set no limit."""

from itertools import count

from joulie.api.units import Watts
from joulie.sim.simulator.emulator.layout import TreeLayout
from joulie.sim.simulator.emulator.tree import FileTree
from joulie.sim.world.node import NodeMeters
from joulie.sim.world.profiles.schema import HardwareSchema

_FIRST_HWMON = 200  # clear of those of HSMP and the GPUs
_GRACE_METERS = ("Module", "Grace", "CPU", "SysIO")
# Assumed: the share of a Grace socket's power that its two rails carry. The rest is its memory.
_RAILS_SHARE = 0.8
_MILLIWATT_UW = 1000


class EmulatedArmSensors:
    """The sensor files of all of a node's sockets, if its profile has any."""

    def __init__(self, layout: TreeLayout, hardware: HardwareSchema) -> None:
        self._layout, self._numbers = layout, count(_FIRST_HWMON)
        self._sockets = hardware.cpu.packages
        # Each file's socket, its share of that socket's power, and whether it adds the GPUs'.
        self._files: dict[str, tuple[int, float, bool]] = {}
        cores = hardware.physics.cpu.core_fraction
        for socket in range(self._sockets):
            if hardware.cpu.power_sensors == "apm_xgene":
                self._declare_xgene(socket, cores)
            elif hardware.cpu.power_sensors == "power_meter":
                self._declare_grace(socket, cores)
        layout.readings |= dict.fromkeys(self._files, "0")

    def publish(self, tree: FileTree, power: NodeMeters) -> None:
        """Write each sensor's power."""
        for path, (socket, share, with_gpus) in self._files.items():
            gpus: Watts = sum(power.gpus) / self._sockets if with_gpus else 0.0
            tree.publish(path, round((power.sockets[socket] * share + gpus) * 1000) * _MILLIWATT_UW)

    def _declare_xgene(self, socket: int, cores: float) -> None:
        hwmon = self._declare_hwmon(f"sys/devices/platform/APMC0D29:{socket:02x}")
        self._layout.add_fixed(
            hwmon, name="apm_xgene", power1_label="CPU power", power2_label="IO power"
        )
        self._files[f"{hwmon}/power1_input"] = socket, cores, False
        self._files[f"{hwmon}/power2_input"] = socket, 1 - cores, False

    def _declare_grace(self, socket: int, cores: float) -> None:
        shares = (1.0, 1.0, _RAILS_SHARE * cores, _RAILS_SHARE * (1 - cores))
        for index, (kind, share) in enumerate(zip(_GRACE_METERS, shares, strict=True)):
            number = socket * len(_GRACE_METERS) + index
            device = f"sys/devices/LNXSYSTM:00/LNXSYBUS:00/ACPI000D:{number:02x}"
            # The driver keeps its files in the ACPI device, and not in the hwmon directory.
            self._declare_hwmon(device)
            label = f"{kind} Power Socket {socket}"
            self._layout.add_fixed(device, name="power_meter", power1_oem_info=label)
            self._files[f"{device}/power1_average"] = socket, share, kind == "Module"

    def _declare_hwmon(self, device: str) -> str:
        hwmon = f"{device}/hwmon/hwmon{next(self._numbers)}"
        self._layout.add_class_device("hwmon", hwmon)
        self._layout.add_link(f"{hwmon}/device", device)
        return hwmon
