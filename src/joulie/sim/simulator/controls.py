"""The HTTP control contract: what each action does to a label-based node."""

from typing import Any, Literal, NamedTuple

from joulie.api.core import Model
from joulie.api.times import format_time
from joulie.api.units import Seconds, clamp, round_half_away
from joulie.sim.simulator.node import SimNode


class ControlRequest(Model, frozen=True):
    """The body of `POST /control/{node}`: an action and its value."""

    action: str = ""
    cap_watts: float = 0.0
    throttle_pct: float = 0.0
    cap_watts_per_gpu: float = 0.0


class ControlResponse(NamedTuple):
    """Whether an action was applied, and if not, why."""

    result: Literal["applied", "blocked", "error"]
    message: str = ""


def _cap_cpu(node: SimNode, control: ControlRequest) -> ControlResponse:
    if control.cap_watts <= 0:
        return ControlResponse("error", "capWatts must be above 0")
    if control.cap_watts < (least := node.description.cpu_caps.least):
        return ControlResponse("error", f"capWatts must be at least {least:g}")
    node.cap_cpus(control.cap_watts)
    return ControlResponse("applied")


def _throttle_cpu(node: SimNode, control: ControlRequest) -> ControlResponse:
    node.throttle_pct = round_half_away(clamp(control.throttle_pct, 0, 100))
    node.hardware.throttle_cpu(node.throttle_pct / 100)
    return ControlResponse("applied")


def _cap_gpus(node: SimNode, control: ControlRequest) -> ControlResponse:
    if not node.hardware.machine.gpu_count:
        return ControlResponse("blocked", "the node has no GPU")
    if control.cap_watts_per_gpu < (least := node.hardware.gpu.min_cap_watts):
        return ControlResponse("error", f"capWattsPerGpu must be at least {least:g}")
    node.hardware.cap_gpu(control.cap_watts_per_gpu)
    return ControlResponse("applied")


ACTIONS = {
    "rapl.set_power_cap_watts": _cap_cpu,
    "dvfs.set_throttle_pct": _throttle_cpu,
    "gpu.set_power_cap_watts": _cap_gpus,
    "gpu.set_clock_policy": lambda *_: ControlResponse(
        "blocked", "clock policies are not modelled"
    ),
}
"""`POST /control/{node}` takes these actions. A cap above the maximum is clamped.

- `rapl.set_power_cap_watts` takes `capWatts`, for all sockets together.
- `dvfs.set_throttle_pct` takes `throttlePct`, from 0 to 100.
- `gpu.set_power_cap_watts` takes `capWattsPerGpu`.
- `gpu.set_clock_policy` is always `blocked`.
"""


def apply(node: SimNode, control: ControlRequest, now: Seconds) -> ControlResponse:
    """Carry out an action on a label-based node, and record it as the node's last."""
    action = ACTIONS.get(control.action)
    outcome = action(node, control) if action else ControlResponse("error", "unsupported action")
    node.last_action = control.action if action else "unknown"
    node.last_result, node.last_update = outcome.result, now
    return outcome


def state_of(node: SimNode) -> dict[str, Any]:
    """Return a label-based node's limits, load and last control, as the routes show them."""
    hardware = node.hardware
    gpu_cap = min(hardware.gpu_caps, default=0.0)
    return {
        "capWatts": node.cpu_cap_watts,
        "throttlePct": node.throttle_pct,
        "targetThrottlePct": node.throttle_pct,
        "freqScale": hardware.cpu_clock,
        "cpuUtil": hardware.cpu_load,
        "podsRunning": len(hardware.tasks),
        "gpuCapWattsPerGpuApplied": gpu_cap,
        "gpuCapWattsPerGpuTarget": gpu_cap,
        "lastAction": node.last_action,
        "lastResult": node.last_result,
        "lastUpdate": None if node.last_update is None else format_time(node.last_update),
        "simTime": format_time(hardware.now),
    }
