"""The drivers' variables, which the agent, the guard and `joulie doctor` share."""

from dataclasses import dataclass
from pathlib import Path

from joulie.api.units import Seconds
from joulie.config.settings import interval, setting

_HOST_MOUNT = Path("/host-sys")


def _sys_root(text: str) -> Path:
    return Path(text) if text else _HOST_MOUNT if _HOST_MOUNT.is_dir() else Path("/sys")


@dataclass(frozen=True)
class HostRoots:
    """Where the host's `/sys` and `/proc` are mounted."""

    sys: Path = setting(
        "HOST_SYS_ROOT",
        "",
        _sys_root,
        "The host's whole `/sys`. Unset: `/host-sys` if it exists, else `/sys`.",
    )
    proc: Path = setting("HOST_PROC_ROOT", "/proc", Path, "The host's `/proc`.")


@dataclass(frozen=True)
class ToolSettings:
    """How the GPU vendor's tool is run."""

    timeout: Seconds = setting(
        "GPU_TOOL_TIMEOUT",
        "5s",
        interval,
        "How long one call of `nvidia-smi` may take. It is then killed, and no other call starts "
        "until it has gone.",
    )
