"""Small GPU trees, written apart from the emulator, and fakesmi run on them as a real process."""

import json
import subprocess

from joulie.sim.simulator.fakesmi.executable import executable
from tests.support.machine import put

TOOLS = ("nvidia-smi", "rocm-smi", "amd-smi")


class GpuTree:
    def __init__(self, root):
        self.root, self.state = root, root / "state"
        self.environ = {"HWEMU_SYS_ROOT": str(root / "sys"), "HWEMU_STATE_ROOT": str(self.state)}
        self.list_tools({tool: {"variant": "7.2"} for tool in TOOLS})
        (program := root / "fakesmi").write_bytes(executable())
        program.chmod(0o755)
        for tool in TOOLS:
            (root / tool).symlink_to(program.name)

    def list_tools(self, tools):
        put(self.state, **{"tools.json": json.dumps({"schemaVersion": 1, "tools": tools})})

    def add_nvidia(self, index, **changes):
        files = {
            "name": "NVIDIA H100 NVL",
            "uuid": f"GPU-{index:08x}-aaaa-bbbb-cccc-dddddddddddd",
            "pci_bus_id": f"00000000:{0x10 + index:02X}:00.0",
            "power_min_limit_mw": 200_000,
            "power_max_limit_mw": 400_000,
            "power_default_limit_mw": 310_000,
            "power_limit_mw": 400_000,
            "enforced_power_limit_mw": 400_000,
            "power_draw_mw": 58_604,
            "utilization_gpu_pct": 7,
            "clocks_sm_mhz": 345,
            "persistence_mode": "Enabled",
            "locked_gpu_clocks": "none",
            "locked_mem_clocks": "[N/A]",
            "supported_clocks": "memory 2619 1593\ngraphics 1785 345",
        }
        put(self.state / "nvml", driver_version="590.48.01")
        put(directory := self.state / "nvml" / f"gpu{index}", **files | changes)
        return directory

    def add_amd(self, index, **hwmon):
        device = self.root / "sys/class/drm" / f"card{index}" / "device"
        put(
            device,
            vendor="0x1002",
            device="0x74a1",
            product_name="AMD Instinct MI300X",
            vbios_version="113-M3000100-102",
            power_dpm_force_performance_level="auto",
            pp_od_clk_voltage="",
            pp_power_profile_mode=" 0 BOOTUP_DEFAULT*\n 5 COMPUTE",
        )
        watts = {"cap": 750, "cap_min": 0, "cap_max": 750, "cap_default": 750, "input": 120} | hwmon
        files = {f"power1_{name}": w * 10**6 for name, w in watts.items() if w is not None}
        put(device / "hwmon" / f"hwmon{index + 2}", **files)
        put(self.state / "amdgpu" / f"card{index}", gfx_version="gfx942")
        return device

    def start(self, command, **environ):
        tool, *arguments = command.split()
        return subprocess.Popen(
            [self.root / tool, *arguments],
            env=self.environ | environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, command, **environ):
        """The exit code, standard output and standard error."""
        process = self.start(command, **environ)
        output, errors = process.communicate(timeout=60)
        return process.returncode, output, errors

    def output(self, command):
        code, output, errors = self.run(command)
        assert (code, errors) == (0, "")
        return output
