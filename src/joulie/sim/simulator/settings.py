"""The simulator's variables."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from joulie.api.errors import InputError
from joulie.api.selectors import Selector, parse_selector
from joulie.api.units import Celsius, Seconds
from joulie.config.settings import (
    Address,
    boolean,
    group,
    integer,
    interval,
    listen_address,
    number,
    one_of,
    optional,
    setting,
)
from joulie.sim.simulator import model_settings
from joulie.sim.simulator.bmc.settings import BmcSettings
from joulie.sim.simulator.emulator import settings as emulate_settings
from joulie.sim.simulator.emulator.settings import EmulateSettings
from joulie.sim.simulator.export.settings import ExportSettings
from joulie.sim.simulator.gpus.settings import GpuFleetSettings
from joulie.sim.simulator.model_settings import ModelSettings
from joulie.sim.simulator.runs.settings import WorkloadSettings
from joulie.sim.world.facility import Climate

log = logging.getLogger(__name__)

# Accepted for the sake of existing manifests.
WITHOUT_EFFECT = (
    *model_settings.WITHOUT_EFFECT,
    *emulate_settings.WITHOUT_EFFECT,
    "SIM_POLL_INTERVAL",
    *("SIM_SA_DT", "SIM_SA_SUBSTEP", "SIM_SA_TIMEOUT", "SIM_SA_SAMPLE_EVERY", "SIM_SA_WORKERS"),
)

_LOCAL_ADDRESS = "127.0.0.1:18080"
_POD_ADDRESS = ":18080"
_TEMPORARY = "$TMPDIR/"
_POLICIES = {"A": "none", "B": "static_partition", "C": "queue_aware_v1"}


def warn_of_variables_without_effect(environ: Mapping[str, str]) -> None:
    """Log a warning for each variable that is set but changes nothing."""
    for name in WITHOUT_EFFECT:
        if environ.get(name, "").strip():
            log.warning("%s has no effect in this simulator; see docs/reference/formats.md", name)


def wants_standalone(environ: Mapping[str, str]) -> bool:
    """Return whether `SIM_STANDALONE` is on. Loading the settings warns of a bad value."""
    try:
        return boolean(environ.get("SIM_STANDALONE", "").strip())
    except ValueError:
        return False


def _directory(text: str) -> Path | None:
    if text.startswith(_TEMPORARY):
        return Path(tempfile.gettempdir(), text.removeprefix(_TEMPORARY))
    return Path(text) if text else None


@dataclass(frozen=True)
class DebugSettings:
    """Where the debug files go, and how many events are kept."""

    directory: Path | None = setting(
        "SIM_DEBUG_PERSIST_DIR",
        f"{_TEMPORARY}joulie-simulator-debug",
        _directory,
        "Holds the debug files, or a standalone run's results; empty turns them off.",
        empty_is_a_value=True,
    )
    snapshot_interval: Seconds = setting(
        "SIM_DEBUG_SNAPSHOT_INTERVAL", "5s", interval, "Time between writes of the debug files."
    )
    events_kept: int = setting(
        "SIM_EVENT_BUFFER", "300", integer(1, 1e6), "Debug events kept in memory."
    )
    events_served: int = setting(
        "SIM_DEBUG_EVENT_LIMIT", "200", integer(1, 1e6), "Events that `/debug/events` gives."
    )


@dataclass(frozen=True)
class WeatherSettings:
    """The outdoor temperature, as a wave around its mean."""

    mean_c: Celsius = setting(
        "SIM_FACILITY_AMBIENT_TEMP_C", "20", number(-100, 100), "The mean outdoor temperature."
    )
    amplitude_c: Celsius = setting(
        "SIM_FACILITY_TEMP_AMPLITUDE_C", "5", number(0, 100), "How far it swings each way."
    )
    period_h: float = setting(
        "SIM_FACILITY_TEMP_PERIOD_H", "24", number(low=1e-6), "Hours that one swing takes."
    )

    @property
    def climate(self) -> Climate:
        """The same figures, for the physics."""
        return Climate(self.mean_c, self.amplitude_c, self.period_h)


@dataclass(frozen=True)
class StandaloneSettings:
    """The fleet and the policy of a standalone replay."""

    enabled: bool = setting(
        "SIM_STANDALONE", "false", boolean, "Replay the trace in virtual time, then exit."
    )
    inventory: Path | None = setting(
        "SIM_STANDALONE_INVENTORY", "", optional(Path), "The fleet of a standalone run."
    )
    baseline: str = setting(
        "SIM_STANDALONE_BASELINE",
        "A",
        one_of(*_POLICIES),
        "`A` is no policy, `B` `static_partition`, `C` `queue_aware_v1`.",
        fatal=True,
    )
    cpu_eco_pct: float = setting(
        "SIM_SA_CPU_ECO_PCT", "60", number(1, 100), "Its `CPU_ECO_CAP_PCT_OF_MAX`."
    )
    gpu_eco_pct: float = setting(
        "SIM_SA_GPU_ECO_PCT", "70", number(1, 100), "Its `GPU_ECO_CAP_PCT_OF_MAX`."
    )
    hp_frac: float = setting("SIM_SA_HP_FRAC", "0.3", number(0, 1), "Its `STATIC_HP_FRAC`.")
    hp_base_frac: float = setting(
        "SIM_SA_HP_BASE_FRAC", "0.3", number(0, 1), "Its `QUEUE_HP_BASE_FRAC`."
    )
    hp_min: int = setting("SIM_SA_HP_MIN", "1", integer(0), "Its `QUEUE_HP_MIN`.")
    hp_max: int = setting("SIM_SA_HP_MAX", "25", integer(0), "Its `QUEUE_HP_MAX`.")
    perf_per_hp_node: int = setting(
        "SIM_SA_PERF_PER_HP_NODE", "10", integer(1), "Its `QUEUE_PERF_PER_HP_NODE`."
    )
    reconcile_interval: Seconds = setting(
        "SIM_SA_RECONCILE_INTERVAL", "300", number(1, 1e6), "Its `RECONCILE_INTERVAL`, in seconds."
    )

    @property
    def policy(self) -> str:
        """The name of the policy that the baseline's letter stands for."""
        return _POLICIES[self.baseline]

    @property
    def policy_variables(self) -> dict[str, str]:
        """The policy's settings, under the controller's own variables."""
        return {
            "CPU_ECO_CAP_PCT_OF_MAX": str(self.cpu_eco_pct),
            "GPU_ECO_CAP_PCT_OF_MAX": str(self.gpu_eco_pct),
            "STATIC_HP_FRAC": str(self.hp_frac),
            "QUEUE_HP_BASE_FRAC": str(self.hp_base_frac),
            "QUEUE_HP_MIN": str(self.hp_min),
            "QUEUE_HP_MAX": str(self.hp_max),
            "QUEUE_PERF_PER_HP_NODE": str(self.perf_per_hp_node),
            "RECONCILE_INTERVAL": f"{self.reconcile_interval}s",
        }


@dataclass(frozen=True)
class Settings:
    """All of the simulator's variables."""

    address: Address | None = setting(
        "SIM_ADDR",
        "",
        optional(listen_address),
        f"Serves every route, without authentication. Unset: `{_LOCAL_ADDRESS}`, "
        f"or `{_POD_ADDRESS}` in a pod.",
        fatal=True,
    )
    watch_cluster: bool = setting(
        "SIM_K8S_POD_WATCH",
        "true",
        boolean,
        "Follow the cluster's nodes and pods. Off, it needs no API server and only emulates.",
    )
    node_selector: Selector = setting(
        "SIM_NODE_SELECTOR", "", parse_selector, "The nodes to model; empty means all.", fatal=True
    )
    tick: Seconds = setting("SIM_PHYSICS_TICK", "1s", interval, "Time between physics steps.")
    seed: int = setting(
        "SIM_SEED", "1", integer(), "With a pod's name, decides its hidden draw and cap response."
    )
    classes: Path | None = setting(
        "SIM_NODE_CLASS_CONFIG", "", optional(Path), "A file of node classes."
    )
    catalogue: Path | None = setting(
        "SIM_HARDWARE_CATALOG_PATH",
        "",
        optional(Path),
        "A hardware catalogue that extends or replaces the builtin one.",
    )
    workload: WorkloadSettings = group(WorkloadSettings)
    model: ModelSettings = group(ModelSettings)
    weather: WeatherSettings = group(WeatherSettings)
    debug: DebugSettings = group(DebugSettings)
    standalone: StandaloneSettings = group(StandaloneSettings)
    emulate: EmulateSettings = group(EmulateSettings)
    bmc: BmcSettings = group(BmcSettings)
    export: ExportSettings = group(ExportSettings)
    gpu_fleets: GpuFleetSettings = group(GpuFleetSettings)

    def __post_init__(self) -> None:
        model = self.model.with_both_thresholds()
        if conflicts := list(model.conflicts(lambda name: f"SIM_{name.upper()}")):
            raise InputError("\n".join(f"{each}; set both, in order" for each in conflicts))
        if self.standalone.enabled and self.emulate.enabled:
            raise InputError("SIM_STANDALONE and SIM_EMULATE are both on; choose one")

    def listen_at(self, environ: Mapping[str, str]) -> Address:
        """Return the address to serve on. By default that is loopback, except in a pod."""
        in_pod = environ.get("KUBERNETES_SERVICE_HOST")
        return self.address or listen_address(_POD_ADDRESS if in_pod else _LOCAL_ADDRESS)
