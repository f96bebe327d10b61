"""What nvidia-smi can set: the power limit, persistence mode and clock locks."""

import math
from collections.abc import Callable

from .host import Exit, Host, read, read_integer, say, whole_number, write
from .nvml import Gpu

# Each option: what its messages call it, and the file that it writes.
SETTINGS = {
    "-pl": ("Changing power management limit", "power_limit_mw"),
    "-pm": ("Setting persistence mode", "persistence_mode"),
    "-lgc": ("Setting locked GPU clocks", "locked_gpu_clocks"),
    "-rgc": ("Resetting locked GPU clocks", "locked_gpu_clocks"),
    "-lmc": ("Setting locked Memory clocks", "locked_mem_clocks"),
    "-rmc": ("Resetting locked Memory clocks", "locked_mem_clocks"),
    "-ac": ("Setting applications clocks", ""),
    "-rac": ("Resetting applications clocks", ""),
}
_MODES = {"0": "Disabled", "DISABLED": "Disabled", "1": "Enabled", "ENABLED": "Enabled"}
_TERMINATING = "Terminating early due to previous errors."


def change(gpus: list[Gpu], option: str, value: str, host: Host, *, strict: bool) -> None:
    """Every GPU is checked before the first is written. `strict` makes a warning an error."""
    what, file = SETTINGS[option]
    if not file:
        raise Exit(3, f"{what} is not supported for GPU {gpus[0].bus_id}.")
    plan = _PLANS.get(option, _reset)
    plans = {gpu: plan(gpu, value) for gpu in gpus if _supports(gpu, file)}
    for gpu in gpus:
        if gpu not in plans:
            say(f"{what} is not supported for GPU {gpu.bus_id}.")
            if strict:
                raise Exit(3, _TERMINATING)
            say("Treating as warning and moving on.")
            continue
        content, message = plans[gpu]
        refused = f"{what} failed for GPU {gpu.bus_id}: Insufficient Permissions\n{_TERMINATING}"
        if not host.privileged:
            raise Exit(4, refused)
        try:
            write(gpu.directory / file, content)
        except OSError as exc:
            raise Exit(4, refused) from exc
        say(message)
    say("All done.")


def _supports(gpu: Gpu, file: str) -> bool:
    current = read(gpu.directory / file)
    return current not in ("", "N/A") and not current.startswith("[")


def _power_limit(gpu: Gpu, value: str) -> tuple[str, str]:
    try:
        watts = float(value)
    except ValueError:
        watts = math.nan
    if not math.isfinite(watts):
        raise Exit(2, f"Invalid power limit value: {value}")
    least, most = (
        (read_integer(gpu.directory / f"power_{end}_limit_mw") or 0) / 1000
        for end in ("min", "max")
    )
    if not least <= watts <= most:
        raise Exit(
            2,
            f"Provided power limit {watts:.2f} W is not a valid power limit which should be "
            f"between {least:.2f} W and {most:.2f} W for GPU {gpu.bus_id}\n{_TERMINATING}",
        )
    before = gpu.cell("power.limit")
    message = f"Power limit for GPU {gpu.bus_id} was set to {watts:.2f} W from {before} W."
    return str(round(watts * 1000)), message


def _persistence(gpu: Gpu, value: str) -> tuple[str, str]:
    if (mode := _MODES.get(value.upper())) is None:
        raise Exit(2, f"Invalid persistence mode: {value}")
    if mode == gpu.cell("persistence_mode"):
        return mode, f"Persistence mode is already {mode} for GPU {gpu.bus_id}."
    return mode, f"{mode} persistence mode for GPU {gpu.bus_id}."


def _lock(name: str, key: str) -> Callable[[Gpu, str], tuple[str, str]]:
    def plan(gpu: Gpu, value: str) -> tuple[str, str]:
        clocks = [whole_number(part.strip()) for part in value.split(",")]
        low, high = clocks[0], clocks[-1]
        if len(clocks) > 2 or low is None or high is None or low > high:
            raise Exit(2, f"Invalid clock range: {value}; give MIN[,MAX] in MHz")
        span = f'"({key}ClkMin {low}, {key}ClkMax {high})"'
        return f"{low},{high}", f"{name} clocks set to {span} for GPU {gpu.bus_id}"

    return plan


def _reset(gpu: Gpu, _value: str) -> tuple[str, str]:
    return "none", f"Clocks reset for GPU {gpu.bus_id}"


_PLANS: dict[str, Callable[[Gpu, str], tuple[str, str]]] = {
    "-pl": _power_limit,
    "-pm": _persistence,
    "-lgc": _lock("GPU", "gpu"),
    "-lmc": _lock("Memory", "mem"),
}
