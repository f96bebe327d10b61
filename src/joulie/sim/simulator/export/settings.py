"""The variables of the export."""

from dataclasses import dataclass
from pathlib import Path

from joulie.api.text import quoted
from joulie.config.settings import boolean, comma_list, group, one_of, setting
from joulie.telemetry.push_settings import LogPushSettings, PushSettings

EXPORTERS = ("kepler-0.7", "kepler-0.12", "dcgm-4.8.4", "amd-dme-1.5.2")
"""Each name in `SIM_EXPORTERS` is served at `/exporters/<name>/metrics`.

- `kepler-0.7` gives `kepler_node_<part>_joules_total` by `mode`, for nodes with RAPL. Its idle
  share is the model's, which the real Kepler can only estimate.
- `kepler-0.12` gives `kepler_node_cpu_joules_total` and `kepler_node_cpu_watts` by `zone`, with
  their active and idle parts.
- `dcgm-4.8.4` gives the power, energy and utilization of NVIDIA GPUs, with the `namespace` and
  `pod` of each holder. Unlike a real card's, the utilization does not rise under a limit.
- `amd-dme-1.5.2` gives `gpu_package_power`, `gpu_power_usage`, `gpu_energy_consumed` and
  `gpu_gfx_activity` of AMD GPUs.
"""
_AS_DEBUG_DIRECTORY = "$SIM_DEBUG_PERSIST_DIR"


def _strict_boolean(text: str) -> bool:
    if text in ("1", "t", "T", "true", "TRUE", "True"):
        return True
    if text in ("0", "f", "F", "false", "FALSE", "False"):
        return False
    raise ValueError(f"{quoted(text)} is neither true nor false")


def _exporters(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(one_of(*EXPORTERS), comma_list(text))))


def _hostname_label(text: str) -> str:
    if text not in ("hostname", "Hostname"):
        raise ValueError(f"{quoted(text)} is neither hostname nor Hostname")
    return text


@dataclass(frozen=True)
class ExportSettings:
    """Which exporters are imitated, and where OTLP is written and pushed."""

    exporters: tuple[str, ...] = setting(
        "SIM_EXPORTERS",
        "",
        _exporters,
        f"Exporters to imitate for the emulated nodes, from {', '.join(EXPORTERS)}.",
        fatal=True,
    )
    kepler_gpus: bool = setting(
        "SIM_KEPLER012_GPU", "false", boolean, "Give `kepler-0.12` series for NVIDIA GPUs."
    )
    dcgm_hostname_label: str = setting(
        "SIM_DCGM_HOSTNAME_LABEL",
        "hostname",
        _hostname_label,
        "The node's label in `dcgm-4.8.4`: `hostname` or `Hostname`.",
        fatal=True,
    )
    file_directory: str = setting(
        "SIM_OTEL_FILE_DIR",
        _AS_DEBUG_DIRECTORY,
        str,
        "Holds `events.jsonl`; empty turns it off.",
        empty_is_a_value=True,
    )
    file_metrics: bool = setting(
        "SIM_OTEL_FILE_METRICS",
        "false",
        _strict_boolean,
        "Also write each export to `metrics.jsonl`. Only `true`, `t`, `1` or their opposites.",
        fatal=True,
    )
    instance: str = setting(
        "POD_NAME", "", str, "The simulator's own `service.instance.id`; unset is the host name."
    )
    push: PushSettings = group(PushSettings)
    logs: LogPushSettings = group(LogPushSettings)

    def directory(self, debug_directory: Path | None) -> Path | None:
        """Return the directory of the OTLP files, or `None` if none are written."""
        if self.file_directory == _AS_DEBUG_DIRECTORY:
            return debug_directory
        return Path(self.file_directory) if self.file_directory else None
