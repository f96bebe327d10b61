"""Checks the rules of a hardware profile that span several fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from joulie.api.quantities import parse_quantity
from joulie.api.selectors import is_label_key, is_label_value
from joulie.api.text import quoted
from joulie.sim.world.profiles.gpu_schema import Gpus
from joulie.sim.world.profiles.schema import Cpufreq, HardwareSchema, Subzone, TaintSpec
from joulie.sim.world.validation import Problems

MAX_LOGICAL_CPUS = 4096
_MOST_ZONES = 8
_ZONE_NAME = re.compile(r"package-.+|psys|core|uncore|dram")
_ZONE_FILE = re.compile(r"name|enabled|(max_)?energy_.*|constraint_.*|subsystem|device")


def check_hardware(hardware: HardwareSchema, problems: Problems) -> None:
    """Record every way in which a profile's values contradict each other or the emulator."""
    if hardware.cpu.logical_cpus > MAX_LOGICAL_CPUS:
        problems.add("cpu", f"more than {MAX_LOGICAL_CPUS:,} logical CPUs; state fewer")
    _check_node(hardware, problems)
    _check_powercap(hardware, problems)
    if hardware.cpu.power_sensors and not hardware.cpu.arm:
        problems.add("cpu.powerSensors", "only Arm CPUs have them; add cpu.arm or remove it")
    if len(hardware.pci) > 15:
        problems.add("pci", "more than 15 devices; list fewer")
    if hardware.cpufreq:
        _check_cpufreq(hardware.cpufreq, problems)
    if hardware.hsmp:
        caps = {"capDefaultUW": hardware.hsmp.cap_default_uw, "capMaxUW": hardware.hsmp.cap_max_uw}
        _check_order("hsmp", caps, problems)
    cpu, gpu = hardware.physics.cpu, hardware.physics.gpu
    _check_order("physics.cpu", {"idlePkgW": cpu.idle_pkg_w, "maxPkgW": cpu.max_pkg_w}, problems)
    _check_order("physics.gpu", {"idleW": gpu.idle_w, "naturalMaxW": gpu.natural_max_w}, problems)
    if hardware.gpus:
        _check_gpus(hardware.gpus, problems)
        check_exposure(hardware.gpus, "gpus", problems)


def check_labels(labels: Mapping[str, str], path: str, problems: Problems) -> None:
    """Record each label whose key or value Kubernetes would refuse."""
    for key, value in labels.items():
        if not is_label_key(key):
            problems.add(f"{path}.{key}", "not a label key; write it like example.com/name")
        elif not is_label_value(value):
            rule = "at most 63 letters, digits and inner - _ ."
            problems.add(f"{path}.{key}", f"{quoted(value)} is no label value; use {rule}")


def check_taints(
    taints: Sequence[TaintSpec], path: str, problems: Problems, earlier: Iterable[TaintSpec] = ()
) -> None:
    """Record each taint that is malformed, or that repeats another or one of the `earlier` ones."""
    seen = {(taint.key, taint.effect) for taint in earlier}
    for index, taint in enumerate(taints):
        where = f"{path}[{index}]"
        if not is_label_key(taint.key):
            problems.add(f"{where}.key", "not a taint key; write it like example.com/name")
        elif (taint.key, taint.effect) in seen:
            problems.add(where, "the node already has this key with this effect; remove it")
        if not is_label_value(taint.value):
            problems.add(f"{where}.value", "use at most 63 letters, digits and inner - _ .")
        seen.add((taint.key, taint.effect))


def check_exposure(gpus: Gpus, path: str, problems: Problems) -> None:
    """Record a problem if these GPUs cannot be offered to pods in the way that is stated."""
    where = f"{path}.exposure"
    if gpus.exposure.startswith(("mig", "timeslice")) and gpus.vendor != "nvidia":
        problems.add(where, f"{gpus.exposure} needs NVIDIA GPUs; use whole or dra")
    elif gpus.exposure.startswith("timeslice") and not gpus.timeslice_replicas:
        problems.add(f"{path}.timesliceReplicas", f"{gpus.exposure} needs it; add it")
    elif gpus.exposure.startswith("mig"):
        if not gpus.mig_capable:
            problems.add(where, f"{gpus.product} has no MIG; choose another exposure")
        elif not gpus.mig_profile or not gpus.mig_devices_per_gpu:
            problems.add(where, f"{gpus.exposure} needs migProfile and migDevicesPerGPU; add them")
        elif int(gpus.mig_profile[0]) * gpus.mig_devices_per_gpu > 7:
            problems.add(f"{path}.migDevicesPerGPU", "together they take over 7 slices; lower it")


def _check_order(path: str, rising: Mapping[str, float | None], problems: Problems) -> None:
    stated = [
        (key, value)
        for key, value in rising.items()
        if value is not None and not problems.covers(f"{path}.{key}")
    ]
    for (key, value), (next_key, next_value) in pairwise(stated):
        if value > next_value:
            problems.add(f"{path}.{key}", f"{value:g} is above {next_key}; correct one of them")


def _check_node(hardware: HardwareSchema, problems: Problems) -> None:
    node = hardware.node
    for name, group in node.labels.items():
        check_labels(group.values, f"node.labels.{name}.values", problems)
    check_taints(node.taints, "node.taints", problems)
    cores = node.capacity.cpu or hardware.cpu.logical_cpus
    amounts = {
        "reserved.cpu": (node.reserved.cpu, cores),
        "reserved.memory": (node.reserved.memory, node.capacity.memory_ki * 1024),
        **{f"extendedResources.{k}": (v, 2**62) for k, v in node.extended_resources.items()},
    }
    for key, (quantity, capacity) in amounts.items():
        with problems.at(f"node.{key}"):
            if capacity and not 0 <= parse_quantity(quantity) < capacity:
                raise ValueError("must be at least 0, and below the capacity")
    for key in node.extended_resources:
        if "/" not in key or not is_label_key(key):
            problems.add(f"node.extendedResources.{key}", "name it like example.com/device")


def _check_powercap(hardware: HardwareSchema, problems: Problems) -> None:
    types = hardware.powercap.control_types
    if len({each.name for each in types}) < len(types):
        problems.add("powercap.controlTypes", "two have one name; merge their zones")
    for type_index, control_type in enumerate(types):
        for index, zone in enumerate(control_type.zones):
            path = f"powercap.controlTypes[{type_index}].zones[{index}]"
            if max(len(control_type.zones), len(zone.children)) > _MOST_ZONES:
                problems.add(path, f"more than {_MOST_ZONES} kinds of zone; list fewer")
            _check_zone(zone, path, problems)
            if zone.is_package and zone.repeat == "once" and hardware.cpu.sockets > 1:
                problems.add(f"{path}.repeat", "a package repeats; use per-package or per-die")
            for child_index, child in enumerate(zone.children):
                _check_zone(child, f"{path}.children[{child_index}]", problems)


def _check_zone(zone: Subzone, path: str, problems: Problems) -> None:
    if not _ZONE_NAME.fullmatch(zone.name_format):
        names = "package-%d, package-%d-die-%d, psys, core, uncore or dram"
        problems.add(f"{path}.nameFormat", f"{quoted(zone.name_format)} is unknown; use {names}")
    if len({each.name for each in zone.constraints}) < len(zone.constraints):
        problems.add(f"{path}.constraints", "two have one name; remove one")
    if zone.max_energy_range_uj and zone.max_energy_range_uj * 1000 < zone.energy_unit_nj:
        problems.add(f"{path}.maxEnergyRangeUJ", "is less than one energy unit; raise it")
    for name in filter(_ZONE_FILE.fullmatch, zone.extra_files):
        problems.add(f"{path}.extraFiles.{name}", "the emulator writes that file; remove it")


def _check_cpufreq(cpufreq: Cpufreq, problems: Problems) -> None:
    least, most = {"cpuinfoMinKHz": cpufreq.min_khz}, {"cpuinfoMaxKHz": cpufreq.max_khz}
    _check_order("cpufreq", {**least, "baseKHz": cpufreq.base_khz, **most}, problems)
    if any(not cpufreq.min_khz <= khz <= cpufreq.max_khz for khz in cpufreq.available_khz):
        problems.add("cpufreq.availableKHz", "must lie from cpuinfoMinKHz to cpuinfoMaxKHz")
    if cpufreq.bios_limit_khz not in (None, *cpufreq.available_khz):
        problems.add("cpufreq.biosLimitKHz", "must be one of availableKHz")
    problems.require_one_of("cpufreq.governor", cpufreq.governor, cpufreq.governors)
    if cpufreq.epp:
        problems.require_one_of("cpufreq.epp.default", cpufreq.epp.default, cpufreq.epp.words)
    for governor in cpufreq.tunables:
        if re.fullmatch(r"boost|policy[0-9]+", governor):
            problems.add(f"cpufreq.tunables.{governor}", "not a governor; remove it")


def _check_gpus(gpus: Gpus, problems: Problems) -> None:
    limits = gpus.limits
    for key, watts in (("defaultW", limits.default_w), ("currentW", limits.current_w)):
        rising = {"minW": limits.min_w, key: watts, "maxW": limits.max_w}
        _check_order("gpus.limits", rising, problems)
    if gpus.vendor == "nvidia" and not gpus.clocks:
        problems.add("gpus.clocks", "NVIDIA GPUs need it; add it")
    if gpus.labeller == "gfd" and gpus.vendor != "nvidia":
        problems.add("gpus.labeller", "gfd labels only NVIDIA GPUs; use listed")
    elif gpus.labeller == "gfd" and not is_label_value(
        f"{gpus.product.replace(' ', '-')}-MIG-7g.999gb"
    ):
        problems.add("gpus.product", "makes no label; use at most 50 letters, digits and spaces")
    if gpus.secondary_dies and (gpus.vendor != "amd" or gpus.count % 2):
        problems.add("gpus.secondaryDies", "needs an even count of AMD GPUs")
    ranges = [("clocks.sm", gpus.clocks.sm), ("clocks.mem", gpus.clocks.mem)] if gpus.clocks else []
    for key, clock in ranges:
        _check_order(f"gpus.{key}", {"minMHz": clock.min_mhz, "maxMHz": clock.max_mhz}, problems)
    if dpm := gpus.dpm:
        sclk = {"minMHz": dpm.tables.sclk.min_mhz, "maxMHz": dpm.tables.sclk.max_mhz}
        _check_order("gpus.dpm.tables.sclk", sclk, problems)
        problems.require_one_of("gpus.dpm.default", dpm.default, dpm.levels.accept)
        if modes := dpm.power_profiles:
            problems.require_one_of("gpus.dpm.powerProfiles.default", modes.default, modes.modes)
