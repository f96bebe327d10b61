"""A small node in a temporary directory: sysfs and /proc trees, and a scripted nvidia-smi."""

import errno
import os
import shlex
from pathlib import Path

MICRO = 1_000_000
ENERGY_RANGE = 262143328850
XEON = "Intel(R) Xeon(R) Platinum 8260 CPU @ 2.40GHz"
PREFERENCES = "default performance balance_performance balance_power power"

# Each GPU is a directory with a file for each field. `before` is run first, to script a fault.
_NVIDIA_SMI = r"""#!/bin/sh
PATH=/usr/bin:/bin
cd {directory}
echo "$*" >> calls
[ -f before ] && . ./before
while [ $# -gt 0 ]; do
  case $1 in
    -i) only=$2; shift;;
    -pl) watts=$2; shift;;
    -L) list=1;;
    -q) table=1;;
    -lgc|-lmc) lock=${{1#-l}}; span=$2; shift;;
    -rgc|-rmc) lock=${{1#-r}}; span=none;;
    --query-gpu=*) fields=$(echo "${{1#*=}}" | tr , ' ');;
  esac
  shift
done
for gpu in gpu*; do
  read -r index < $gpu/index; read -r uuid < $gpu/uuid; read -r bus < $gpu/pci.bus_id
  case $only in ""|"$index"|"$uuid"|"$bus") ;; *) continue;; esac
  if [ -f $gpu/lost ]; then
    echo "Unable to determine the device handle for GPU$bus: Unknown Error"
    [ -n "$list" ] || exit 15
  elif [ -n "$list" ]; then
    echo "GPU $index: card (UUID: $uuid)"
    [ ! -f $gpu/migs ] || cat $gpu/migs
  elif [ -n "$watts" ]; then
    printf '%.2f\n' "$watts" > $gpu/new && mv $gpu/new $gpu/power.limit
    echo "All done."
  elif [ -n "$lock" ]; then
    echo "$span" > $gpu/new.$lock && mv $gpu/new.$lock $gpu/lock.$lock
    echo "All done."
  elif [ -n "$table" ]; then
    echo "GPU $bus"; cat $gpu/supported
  else
    row=
    for field in $fields; do read -r cell < $gpu/$field; row="$row, $cell"; done
    rows="$rows${{row#, }}
"
  fi
done
printf %s "$rows"
"""


def put(directory, **files):
    """Replaces each file whole, so that a running agent never sees half of one."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        if value is not None:
            (directory / ".draft").write_text(f"{value}\n")
            (directory / ".draft").replace(directory / name)
    return directory


def number(path):
    return int(path.read_text().split()[0])


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def refuse(monkeypatch, path, code, verb="write"):
    """Make the kernel answer a read or a write of one file with an error number."""
    real, target = getattr(os, verb), os.path.realpath(path)

    def failing(descriptor, *arguments):
        if os.path.realpath(f"/proc/self/fd/{descriptor}") == target:
            raise OSError(getattr(errno, code), os.strerror(getattr(errno, code)))
        return real(descriptor, *arguments)

    monkeypatch.setattr(os, verb, failing)


class Machine:
    def __init__(self, root: Path):
        self.root = root
        self.sys, self.proc, self.bin, self.nvml = (
            put(root / name) for name in ("sys", "proc", "bin", "nvml")
        )
        self.state = root / "state"
        self.kubelet_socket = root / "var/lib/kubelet/pod-resources/kubelet.sock"
        self.boot("first-boot")

    @property
    def environ(self):
        paths = {"HOST_SYS_ROOT": self.sys, "HOST_PROC_ROOT": self.proc}
        paths |= {"STATE_DIR": self.state, "PATH": self.bin}
        return {name: str(path) for name, path in paths.items()}

    def boot(self, boot_id):
        put(self.proc / "sys/kernel/random", boot_id=boot_id)

    def files(self):
        """Every setting on the machine, to compare before and after."""
        trees = (self.sys, self.nvml)
        paths = [Path(d, name) for tree in trees for d, _, names in os.walk(tree) for name in names]
        return {
            str(path.relative_to(self.root)): path.read_text().strip()
            for path in paths
            if path.name not in ("calls", "before")
        }

    def cpus(self, sockets=2, per_socket=2, model=XEON, vendor="GenuineIntel"):
        count, cpus = sockets * per_socket, self.sys / "devices/system/cpu"
        put(cpus, online=f"0-{count - 1}")
        blocks = []
        for cpu in range(count):
            put(cpus / f"cpu{cpu}/topology", physical_package_id=cpu // per_socket)
            blocks.append(
                f"processor\t: {cpu}\nvendor_id\t: {vendor}\nmodel name\t: {model}\n"
                f"physical id\t: {cpu // per_socket}\nflags\t\t: fpu hwp\n"
            )
        put(self.proc, cpuinfo="\n".join(blocks))

    def zone(self, directory, name, limit=165, tdp=165, enabled=1, **more):
        """A powercap zone, linked as the kernel links it. Without `limit` it only measures."""
        kind = directory.partition(":")[0]
        zone = self.sys / "devices/virtual/powercap" / kind / directory
        files = {"name": name, "energy_uj": 0, "max_energy_range_uj": ENERGY_RANGE}
        if limit is not None:
            files |= {
                "enabled": enabled,
                "constraint_0_name": "long_term",
                "constraint_0_power_limit_uw": round(limit * MICRO),
                "constraint_0_max_power_uw": tdp * MICRO,
            }
        put(zone, **files | more)
        link(self.sys / "class/powercap" / directory, zone)
        link(zone / "subsystem", self.sys / "class/powercap")
        return zone

    def hsmp(self, socket, limit=360, most=400):
        return put(
            self.sys / f"devices/platform/amd_hsmp/hwmon/hwmon{9 + socket}",
            name="amd_hsmp_hwmon",
            power1_input=200 * MICRO,
            power1_cap=limit * MICRO,
            power1_cap_max=most * MICRO,
        )

    def hwmon(self, number, device, in_device=False, **files):
        """A hwmon device. Older drivers keep their files in the device that it belongs to."""
        parent = self.sys / "devices/platform" / device
        hwmon = put(parent / f"hwmon/hwmon{number}")
        link(hwmon / "device", parent)
        link(self.sys / f"class/hwmon/hwmon{number}", hwmon)
        return put(parent if in_device else hwmon, **files)

    def policy(self, index, cpus=None, **more):
        files = {
            "scaling_driver": "intel_pstate",
            "affected_cpus": cpus or index,
            "cpuinfo_min_freq": 800_000,
            "cpuinfo_max_freq": 3_900_000,
            "base_frequency": 2_400_000,
            "scaling_min_freq": 800_000,
            "scaling_max_freq": 3_900_000,
            "scaling_cur_freq": 2_000_000,
        }
        cpu = self.sys / "devices/system/cpu"
        policy = put(cpu / f"cpufreq/policy{index}", **files | more)
        link(cpu / f"cpu{index}/cpufreq", policy)
        return policy

    def governed(self, index, driver="intel_pstate", governor="powersave", epp="power", **more):
        """A policy with a governor. Without `epp` it has no preference files."""
        active = driver in ("intel_pstate", "amd-pstate-epp")
        files = {
            "scaling_driver": driver,
            "scaling_governor": governor,
            "scaling_available_governors": "performance powersave"
            + ("" if active else " conservative ondemand schedutil"),
            "energy_performance_preference": epp,
            "energy_performance_available_preferences": epp and PREFERENCES,
        }
        return self.policy(index, **files | more)

    def pci(self, index, vendor, device="0x0000", kind="0x030200"):
        address = f"0000:{0x10 + index:02x}:00.0"
        path = self.sys / f"devices/pci0000:{0x10 + index:02x}" / address
        put(path, vendor=vendor, device=device, **{"class": kind})
        link(self.sys / "bus/pci/devices" / address, path)
        return path

    def amd(self, index, limit=750, least=0, most=750, device="0x74a1", **more):
        files = {
            "name": "amdgpu",
            "power1_input": 300 * MICRO,
            "power1_cap": None if limit is None else limit * MICRO,
            "power1_cap_min": least * MICRO,
            "power1_cap_max": most * MICRO,
        }
        card = self.pci(index, "0x1002", device, "0x120000")
        return put(card / f"hwmon/hwmon{index + 2}", **files | more)

    def intel(self, index, driver="i915", **files):
        card = self.pci(index, "0x8086", "0x56c0", "0x038000")
        return put(card / f"hwmon/hwmon{index + 2}", name=driver, **files)

    def amd_levels(self, index, device="0x74a1", level="auto", ceiling=2100):
        """An AMD card with performance levels. Gives its device directory."""
        return put(
            self.amd(index, device=device).parent.parent,
            power_dpm_force_performance_level=level,
            pp_dpm_sclk=f"S: 95Mhz *\n0: 500Mhz\n1: {ceiling or 2100}Mhz",
            pp_dpm_mclk="0: 900Mhz *\n1: 1300Mhz",
            pp_od_clk_voltage=ceiling and f"OD_SCLK:\n0: 500Mhz\n1: {ceiling}Mhz",
        )

    def nvidia(self, index, limit=400, least=200, most=400, memory=(2619, 1593), **more):
        graphics = [f"{'':12}Graphics     : {mhz} MHz" for mhz in range(1785, 344, -15)]
        supported = ["\n".join([f"{'':8}Memory       : {mhz} MHz", *graphics]) for mhz in memory]
        self.pci(index, "0x10de")
        self.tool(_NVIDIA_SMI.format(directory=shlex.quote(str(self.nvml))))
        fields = {
            "index": index,
            "uuid": f"GPU-0000000{index}",
            "pci.bus_id": f"00000000:{0x10 + index:02X}:00.0",
            "name": "NVIDIA H100 NVL",
            "power.min_limit": f"{least:.2f}",
            "power.max_limit": f"{most:.2f}",
            "power.default_limit": f"{most:.2f}",
            "power.limit": f"{limit:.2f}",
            "enforced.power.limit": f"{most:.2f}",
            "power.draw": "231.40",
            "persistence_mode": "Enabled",
            "clocks.sm": 345,
            "clocks.mem": memory[0],
            "clocks_throttle_reasons.active": "0x0000000000000001",
            "clocks_event_reasons.active": "0x0000000000000001",
            "supported": "\n".join(["    Supported Clocks", *supported]),
            "lock.gc": "none",
            "lock.mc": "none",
        }
        return put(self.nvml / f"gpu{index}", **fields | more)

    def tool(self, script):
        put(self.bin, **{"nvidia-smi": script})
        (self.bin / "nvidia-smi").chmod(0o755)

    def before_each_tool_call(self, script):
        put(self.nvml, before=script)

    @property
    def tool_calls(self):
        calls = self.nvml / "calls"
        return calls.read_text().splitlines() if calls.exists() else []
