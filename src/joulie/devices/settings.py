"""The drivers' variables, which the agent and `joulie doctor` share."""

from dataclasses import dataclass

from joulie.api.units import Seconds
from joulie.config.settings import interval, setting


@dataclass(frozen=True)
class ToolSettings:
    timeout: Seconds = setting(
        "GPU_TOOL_TIMEOUT", "5s", interval, "How long one call of `nvidia-smi` may take."
    )
