"""The HTTP telemetry contract: a simulated node's power as OTLP, or as the legacy JSON."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from joulie.api.times import format_time
from joulie.api.units import Seconds
from joulie.sim.simulator.emulator.snapshot import NodeSnapshot
from joulie.sim.simulator.gpu_load import gpu_utilization
from joulie.sim.simulator.node import SimNode
from joulie.sim.world.models import gpu_vendor
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.tasks import Task
from joulie.telemetry import otlp

_BOUND = 0.7  # the intensity from which work is named after what holds it back
_FREE = 0.3


def otlp_document(node: SimNode) -> otlp.MetricsRequest:
    """Return a label-based node's CPU, GPU and wall power as OTLP gauges."""
    hardware = node.hardware
    power, now = hardware.power, hardware.now
    components = [otlp.point(sum(power.sockets), {"hw.id": "cpu", "hw.type": "cpu"}, now)]
    components += [
        otlp.point(watts, {"hw.id": f"gpu{index}", "hw.type": "gpu"}, now)
        for index, watts in enumerate(power.gpus)
    ]
    metrics = [
        otlp.gauge("hw.power", "W", components),
        otlp.gauge("hw.host.power", "W", [otlp.point(power.wall, {"hw.id": "host"}, now)]),
    ]
    resource = {"service.name": "joulie-simulator", otlp.NODE_NAME: hardware.machine.name}
    return otlp.MetricsRequest([otlp.resource_metrics(resource, metrics)])


def legacy_document(node: SimNode) -> dict[str, Any]:
    """Return a label-based node in the legacy format.

    Power is constant between changes, so each average equals its instant figure.
    """
    hardware, origins = node.hardware, node.description.origins
    return {
        "node": hardware.machine.name,
        "ts": format_time(hardware.now),
        "packagePowerWatts": hardware.power.processors,
        "instantPackagePowerWatts": hardware.power.processors,
        "cpu": _legacy_cpu(node),
        "gpu": _legacy_gpu(hardware),
        "hardwareModel": {key.replace("gpu.p", "gpuP"): text for key, text in origins.items()},
        "pods": {
            "running": len(hardware.tasks),
            "byIntentClass": Counter(task.job.workload_class for task in hardware.tasks),
        },
    }


def emulated_legacy_document(node: NodeSnapshot, time: Seconds) -> dict[str, Any]:
    """Return an emulated node's power in the legacy format."""
    cpu_watts = sum(socket.package.power_w for socket in node.sockets)
    gpu_watts = sum(gpu.meter.power_w for gpu in node.gpus)
    return {
        "node": node.name,
        "ts": format_time(time),
        "packagePowerWatts": cpu_watts + gpu_watts,
        "cpu": {"packagePowerWatts": cpu_watts, "utilization": node.cpu_utilization},
        "gpu": {"present": bool(node.gpus), "count": len(node.gpus), "powerWattsTotal": gpu_watts},
    }


def _legacy_cpu(node: SimNode) -> dict[str, Any]:
    hardware = node.hardware
    watts, cap = sum(hardware.power.sockets), node.cpu_cap_watts
    cool_watts, _ = hardware.socket.operate(
        hardware.cpu_load, hardware.cpu_caps[0], throttled=hardware.cpu_throttled
    )
    memory = _mean(hardware.tasks, _memory_intensity, lambda task: task.job.cores)
    io = _mean(hardware.tasks, lambda t: t.job.profile.io_intensity or 0, lambda t: t.job.cores)
    return {
        "packagePowerWatts": watts,
        "instantPowerWatts": watts,
        "utilization": hardware.cpu_load,
        "memoryIntensity": memory,
        "ioIntensity": io,
        "workClass": f"cpu.{_work_class(memory, io)}" if hardware.tasks else "",
        "freqScale": hardware.cpu_clock,
        "throttlePct": node.throttle_pct,
        "thermalThrottlePct": 100 * (1 - hardware.power.sockets[0] / cool_watts) if watts else 0.0,
        "temperatureC": max(hardware.socket_temperatures),
        "capWatts": cap,
        "targetCapWatts": cap,
        "raplCapWatts": cap,
        "capSaturated": watts > cap and not math.isclose(watts, cap),
    }


def _legacy_gpu(hardware: PhysicalNode) -> dict[str, Any]:
    machine, tasks = hardware.machine, _on_gpus(hardware)
    watts, cap = sum(hardware.power.gpus), min(hardware.gpu_caps, default=0.0)

    def mean(figure: Callable[[Task], float]) -> float:
        return _mean(tasks, figure, lambda task: len(task.gpus))

    memory = mean(_memory_intensity)
    return {
        "present": machine.gpu_count > 0,
        "vendor": gpu_vendor(machine),
        "product": machine.gpu_product or machine.gpu_model,
        "count": machine.gpu_count,
        "powerWatts": watts,
        "powerWattsTotal": watts,
        "avgPowerWattsTotal": watts,
        "capWattsPerGpuApplied": cap,
        "capWattsPerGpuTarget": cap,
        "utilization": gpu_utilization(hardware),
        "memoryIntensity": memory,
        "cpuFeedIntensity": mean(lambda task: task.traits.feed_intensity),
        "workClass": f"gpu.{_work_class(memory, 0)}" if tasks else "",
        "perfMultiplier": mean(lambda task: task.gpu.speed) if tasks else 1.0,
        "temperatureC": fmean(hardware.gpu_temperatures) if machine.gpu_count else None,
    }


def _on_gpus(hardware: PhysicalNode) -> list[Task]:
    return [t for t in hardware.tasks if t.gpus and not t.paused and t.gpu.done_s > hardware.now]


def _memory_intensity(task: Task) -> float:
    """Where unstated, it is what the job's drawn response to the clock implies."""
    profile = task.job.profile
    if profile.memory_intensity is None and profile.io_intensity is None:
        return max(0.0, 1 - task.traits.cpu_speed_exponent)
    return profile.memory_intensity or 0.0


def _mean(
    tasks: Sequence[Task], figure: Callable[[Task], float], weight: Callable[[Task], float]
) -> float:
    total = sum(map(weight, tasks))
    return sum(figure(task) * weight(task) for task in tasks) / total if total else 0.0


def _work_class(memory: float, io: float) -> str:
    if max(memory, io) >= _BOUND:
        return "io_bound" if io > memory else "memory_bound"
    return "compute_bound" if max(memory, io) < _FREE else "mixed"
