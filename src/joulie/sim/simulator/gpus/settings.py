"""The variables of the GPU fleets."""

from dataclasses import dataclass
from typing import Literal

from joulie.config.settings import Address, listen_address, setting


def _address(text: str) -> Address | Literal["auto", "off"]:
    match text.lower():
        case "auto":
            return "auto"
        case "off":
            return "off"
    return listen_address(text)


@dataclass(frozen=True)
class GpuFleetSettings:
    """Where the GPUPools' DCGM series are served."""

    metrics_address: Address | Literal["auto", "off"] = setting(
        "SIM_GPU_METRICS_ADDR",
        "auto",
        _address,
        "Serves the DCGM series of the GPUPools: an address, or `off`. `auto` is `:9400` in a pod "
        "and `127.0.0.1:9400` elsewhere, and only warns if that port is taken.",
        fatal=True,
    )
