"""The variables of emulate mode."""

from dataclasses import dataclass
from pathlib import Path

from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.config.settings import boolean, interval, optional, setting

# Accepted for the sake of existing manifests; the simulator warns of each that is set.
WITHOUT_EFFECT = ("SIM_EMULATE_WORKERS", "SIM_GPU_RECEIVER_GATE", "SIM_HWEMU_FUSE")


@dataclass(frozen=True)
class EmulateSettings:
    """Whether nodes are emulated, from which spec, where and how often."""

    enabled: bool = setting(
        "SIM_EMULATE", "false", boolean, "Emulate the nodes of the cluster spec as trees of files."
    )
    spec: Path | None = setting(
        "SIM_CLUSTER_SPEC", "", optional(Path), "The cluster spec of emulate mode."
    )
    root: Path = setting(
        "SIM_HWEMU_ROOT",
        "/var/lib/joulie-hwemu",
        Path,
        "Holds the emulated nodes' trees. One simulator at a time may use it.",
    )
    tick: Seconds = setting(
        "SIM_EMULATE_TICK", "1s", interval, "Time between two steps of the emulated nodes."
    )
    profiles_dir: Path | None = setting(
        "SIM_PROFILES_DIR", "", optional(Path), "A directory of local hardware profiles."
    )
    fakesmi_source: Path | None = setting(
        "SIM_FAKESMI_SOURCE",
        "",
        optional(Path),
        "A program to install as the emulated nodes' GPU tools, in place of the builtin one.",
    )

    def __post_init__(self) -> None:
        if self.enabled and self.spec is None:
            raise InputError("SIM_EMULATE is on, but SIM_CLUSTER_SPEC is empty; name a spec file")
