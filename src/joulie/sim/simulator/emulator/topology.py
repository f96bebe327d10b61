"""Declares the files in /proc and sysfs that describe a node's CPUs and memory."""

from joulie.sim.simulator.emulator.layout import TreeLayout
from joulie.sim.world.profiles.schema import Cpu, HardwareSchema

BOOT_ID = "proc/sys/kernel/random/boot_id"
CPUS = "sys/devices/system/cpu"


def declare_topology(layout: TreeLayout, hardware: HardwareSchema, boot_id: str) -> None:
    """Add `cpuinfo`, `meminfo`, the boot id and each CPU's topology to the layout."""
    cpu = hardware.cpu
    flags = ["fpu", "tsc", "msr", "sse2", "ht", "lm", "avx2"]
    if hardware.cpufreq and hardware.cpufreq.hwp:
        flags += ["hwp", "hwp_epp"]
    if cpu.hypervisor:
        flags.append("hypervisor")
    numbers = range(cpu.logical_cpus)
    layout.fixed["cpuinfo"] = "\n".join(_cpuinfo(cpu, number, flags) for number in numbers)
    layout.add_link("proc/cpuinfo", "cpuinfo")
    layout.fixed["proc/meminfo"] = f"MemTotal:       {hardware.node.capacity.memory_ki} kB"
    # A reading, so that it outlasts a restart of the simulator.
    layout.readings[BOOT_ID] = boot_id

    every = f"0-{numbers[-1]}" if len(numbers) > 1 else "0"
    layout.add_fixed(CPUS, online=every, possible=every, present=every)
    layout.directories |= {"sys/class/powercap", "sys/class/hwmon", "sys/bus/pci/devices"}
    for number in numbers:
        core = number % cpu.cores_per_socket
        layout.add_fixed(
            f"{CPUS}/cpu{number}/topology",
            physical_package_id=cpu.socket_of(number),
            die_id=core * cpu.dies_per_package // cpu.cores_per_socket,
            core_id=core,
            thread_siblings_list=",".join(map(str, cpu.siblings(number))),
        )


def _cpuinfo(cpu: Cpu, number: int, flags: list[str]) -> str:
    if cpu.arm:
        return (
            f"processor\t: {number}\nFeatures\t: fp asimd\n"
            f"CPU implementer\t: {cpu.arm.implementer:#04x}\nCPU architecture: 8\n"
            f"CPU part\t: {cpu.arm.part:#05x}\n"
        )
    fields = {
        "processor": number,
        "vendor_id": cpu.vendor_id,
        "cpu family": cpu.family,
        "model\t": cpu.model,
        "model name": cpu.model_name,
        "stepping": cpu.stepping,
        "cpu MHz\t": f"{cpu.cpu_mhz:.3f}",
        "physical id": cpu.socket_of(number),
        "siblings": cpu.cores_per_socket * cpu.threads_per_core,
        "core id\t": number % cpu.cores_per_socket,
        "cpu cores": cpu.cores_per_socket,
        "flags\t": " ".join(flags),
    }
    return "".join(f"{key}\t: {value}\n" for key, value in fields.items())
