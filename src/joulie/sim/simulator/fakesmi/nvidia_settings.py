"""What nvidia-smi can set: the power limit, persistence mode and clock locks."""

import math
from collections.abc import Callable

from .host import ToolExit, ToolHost, print_lines, read, read_integer, whole_number, write
from .nvml import FakeNvidiaGpu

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


def change(
    gpus: list[FakeNvidiaGpu], option: str, value: str, host: ToolHost, *, strict: bool
) -> None:
    """Apply one option to the GPUs, which are all checked before the first is written.

    `strict` makes an unsupported setting an error instead of a warning.
    """
    what, file = SETTINGS[option]
    if not file:
        raise ToolExit(3, f"{what} is not supported for GPU {gpus[0].bus_id}.")
    prepare = _PREPARERS.get(option, _reset)
    prepared = {gpu: prepare(gpu, value) for gpu in gpus if _supports(gpu, file)}
    for gpu in gpus:
        if gpu not in prepared:
            print_lines(f"{what} is not supported for GPU {gpu.bus_id}.")
            if strict:
                raise ToolExit(3, _TERMINATING)
            print_lines("Treating as warning and moving on.")
            continue
        content, message = prepared[gpu]
        refused = f"{what} failed for GPU {gpu.bus_id}: Insufficient Permissions\n{_TERMINATING}"
        if not host.privileged:
            raise ToolExit(4, refused)
        try:
            write(gpu.directory / file, content)
        except OSError as exc:
            raise ToolExit(4, refused) from exc
        print_lines(message)
    print_lines("All done.")


def _supports(gpu: FakeNvidiaGpu, file: str) -> bool:
    current = read(gpu.directory / file)
    return current not in ("", "N/A") and not current.startswith("[")


def _power_limit(gpu: FakeNvidiaGpu, value: str) -> tuple[str, str]:
    try:
        watts = float(value)
    except ValueError:
        watts = math.nan
    if not math.isfinite(watts):
        raise ToolExit(2, f"Invalid power limit value: {value}")
    least, most = (
        (read_integer(gpu.directory / f"power_{end}_limit_mw") or 0) / 1000
        for end in ("min", "max")
    )
    if not least <= watts <= most:
        raise ToolExit(
            2,
            f"Provided power limit {watts:.2f} W is not a valid power limit which should be "
            f"between {least:.2f} W and {most:.2f} W for GPU {gpu.bus_id}\n{_TERMINATING}",
        )
    before = gpu.cell("power.limit")
    message = f"Power limit for GPU {gpu.bus_id} was set to {watts:.2f} W from {before} W."
    return str(round(watts * 1000)), message


def _persistence(gpu: FakeNvidiaGpu, value: str) -> tuple[str, str]:
    if (mode := _MODES.get(value.upper())) is None:
        raise ToolExit(2, f"Invalid persistence mode: {value}")
    if mode == gpu.cell("persistence_mode"):
        return mode, f"Persistence mode is already {mode} for GPU {gpu.bus_id}."
    return mode, f"{mode} persistence mode for GPU {gpu.bus_id}."


def _lock(name: str, key: str) -> Callable[[FakeNvidiaGpu, str], tuple[str, str]]:
    def prepare(gpu: FakeNvidiaGpu, value: str) -> tuple[str, str]:
        clocks = [whole_number(part.strip()) for part in value.split(",")]
        low, high = clocks[0], clocks[-1]
        if len(clocks) > 2 or low is None or high is None or low > high:
            raise ToolExit(2, f"Invalid clock range: {value}; give MIN[,MAX] in MHz")
        span = f'"({key}ClkMin {low}, {key}ClkMax {high})"'
        return f"{low},{high}", f"{name} clocks set to {span} for GPU {gpu.bus_id}"

    return prepare


def _reset(gpu: FakeNvidiaGpu, _value: str) -> tuple[str, str]:
    return "none", f"Clocks reset for GPU {gpu.bus_id}"


_PREPARERS: dict[str, Callable[[FakeNvidiaGpu, str], tuple[str, str]]] = {
    "-pl": _power_limit,
    "-pm": _persistence,
    "-lgc": _lock("GPU", "gpu"),
    "-lmc": _lock("Memory", "mem"),
}
