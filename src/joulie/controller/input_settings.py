"""The environment variables of the measured inputs: power, the facility and workloads."""

import json
import re
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.times import parse_duration
from joulie.api.units import Seconds
from joulie.config.settings import boolean, http_url, one_of, optional, setting
from joulie.telemetry.promql import FacilityPreset, PowerPreset, PowerScope

PowerSourceName: TypeAlias = Literal["static", "prometheus", "http"]

_CARBON_UNIT = re.compile(r"(g|kg|t|lbs?) ?(?:co2(?:eq?)?)? ?/ ?(kwh|mwh)")
_LABEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_GRAMS = {"g": 1.0, "kg": 1e3, "t": 1e6, "lb": 453.59237, "lbs": 453.59237}


@dataclass(frozen=True)
class NodePowerSettings:
    """Where the nodes' measured power is read from, and what it covers."""

    source: PowerSourceName = setting(
        "NODE_POWER_SOURCE",
        "static",
        one_of(*get_args(PowerSourceName)),
        "Where node power comes from: `prometheus`, `http`, or `static` for nowhere.",
        aliases=("OPERATOR_NODE_POWER_SOURCE",),
    )
    named_preset: PowerPreset | None = setting(
        "NODE_POWER_PRESET",
        "",
        optional(one_of(*get_args(PowerPreset))),
        "Which series to read. `otel` reads `hw.energy` or else `hw.power`, as the agent exports "
        "them. `kepler` is for Kepler 0.10 and later, `kepler-legacy` for 0.7 to 0.9, and "
        "`custom` for a query of your own. Unset: `custom` with a query, else `otel`.",
        fatal=True,
    )
    scope: PowerScope = setting(
        "NODE_POWER_SCOPE",
        "components",
        one_of(*get_args(PowerScope)),
        "What a reading covers: `components` (CPU packages and GPUs) or `host` (the whole "
        "machine). With `host`, headroom reads lower and `adaptive` caps no CPUs. The preset "
        "`kepler` has no `host`.",
        fatal=True,
    )
    node_label: str = setting(
        "NODE_POWER_NODE_LABEL",
        "",
        str,
        "The label of a series that holds the node's name. Unset: `node_name` for `kepler`, "
        "`exported_instance` for `kepler-legacy`, and otherwise `k8s.node.name` as Prometheus "
        "spells it.",
    )
    address: str | None = setting(
        "NODE_POWER_PROMETHEUS_ADDRESS",
        "",
        optional(http_url),
        "Replaces `PROMETHEUS_ADDRESS` for node power.",
        aliases=("OPERATOR_NODE_POWER_PROMETHEUS_ADDRESS",),
    )
    query: str = setting(
        "NODE_POWER_PROMETHEUS_QUERY",
        "",
        str,
        "PromQL that gives watts, which are summed by node. With `{node}` in it, it runs once "
        "for each node instead, which is slow in a large fleet.",
        aliases=("OPERATOR_NODE_POWER_PROMETHEUS_QUERY",),
    )
    endpoint: str | None = setting(
        "NODE_POWER_HTTP_ENDPOINT",
        "",
        optional(http_url),
        "URL of a node's `otel` metrics as OTLP JSON, with `{node}` for its name. The deprecated "
        'form `{"packagePowerWatts": 250}` is read too. An answer may take 5 s, and one whose '
        "timestamp has stood still for 5 minutes counts as unknown.",
        aliases=("OPERATOR_NODE_POWER_HTTP_ENDPOINT",),
    )

    @property
    def preset(self) -> PowerPreset:
        """The preset in force: the one named, else `custom` if there is a query, else `otel`."""
        return self.named_preset or ("custom" if self.query else "otel")

    def __post_init__(self) -> None:
        if self.query and self.preset != "custom":
            raise InputError(
                f"NODE_POWER_PRESET={self.preset} brings its own query; "
                "unset it or NODE_POWER_PROMETHEUS_QUERY"
            )
        if self.preset == "custom" and not self.query:
            raise InputError("NODE_POWER_PRESET=custom needs NODE_POWER_PROMETHEUS_QUERY")
        if self.preset == "kepler" and self.scope == "host":
            raise InputError(
                "NODE_POWER_SCOPE=host is not available with NODE_POWER_PRESET=kepler; "
                "use components, or a custom query"
            )


def _bmc_interval(text: str) -> Seconds:
    if not 1 <= (seconds := parse_duration(text)) <= 240:
        raise ValueError(f"{text} must be from 1s to 4m")
    return seconds


@dataclass(frozen=True)
class HostPowerSettings:
    """The meters that read whole nodes, at the wall."""

    query: str = setting(
        "HOST_POWER_QUERY",
        "",
        str,
        "PromQL that gives watts at the wall, as from a PDU. A node's series are added up.",
    )
    node_label: str = setting(
        "HOST_POWER_NODE_LABEL", "node", str, "The label of those series that holds the node."
    )
    otel: bool = setting(
        "HOST_POWER_OTEL",
        "true",
        boolean,
        "For the other nodes, read `hw.host.energy` or `hw.host.power` from `NODE_POWER_SOURCE`.",
    )
    bmc: bool = setting(
        "HOST_POWER_BMC",
        "false",
        boolean,
        "For the nodes still without a meter, ask the BMC that their Secret names.",
    )
    bmc_interval: Seconds = setting(
        "HOST_POWER_BMC_INTERVAL", "30s", _bmc_interval, "Time between polls of a BMC, 1s to 4m."
    )


def _grams_per_kwh(unit: str) -> float:
    if not (match := _CARBON_UNIT.fullmatch(unit.lower())):
        raise ValueError(f"{quoted(unit)} is unknown; write it like gCO2eq/kWh or lbsCO2/MWh")
    return _GRAMS[match[1]] / (1000 if match[2] == "mwh" else 1)


@dataclass(frozen=True)
class FacilitySettings:
    """The queries that give the building's temperatures, power and carbon intensity."""

    enabled: bool = setting(
        "ENABLE_FACILITY_METRICS", "false", boolean, "Read the facility's inputs from Prometheus."
    )
    address: str | None = setting(
        "FACILITY_PROMETHEUS_ADDRESS",
        "",
        optional(http_url),
        "Replaces `PROMETHEUS_ADDRESS` for the facility. With neither: "
        "`http://prometheus-operated.monitoring:9090`.",
    )
    interval: Seconds = setting(
        "FACILITY_POLL_INTERVAL", "30s", parse_duration, "Time between polls; above zero."
    )
    preset: FacilityPreset = setting(
        "FACILITY_PRESET",
        "otel",
        one_of(*get_args(FacilityPreset)),
        "Which series to read: `otel`, `legacy`, or `custom` for only the queries that are set. "
        "`legacy` reads `datacenter_ambient_temperature_celsius`, "
        "`datacenter_total_it_power_watts` and `datacenter_cooling_power_watts`.",
        fatal=True,
    )
    ambient_temp: str = setting(
        "FACILITY_AMBIENT_TEMP_QUERY",
        "",
        str,
        "Outdoor temperature in °C: a metric's name, or PromQL that gives one value.",
        aliases=("FACILITY_AMBIENT_TEMP_METRIC",),
    )
    it_power: str = setting(
        "FACILITY_IT_POWER_QUERY",
        "",
        str,
        "The facility's IT power in W: a metric's name, or PromQL that gives one value.",
        aliases=("FACILITY_IT_POWER_METRIC",),
    )
    cooling_power: str = setting(
        "FACILITY_COOLING_POWER_QUERY",
        "",
        str,
        "The facility's cooling power in W: a metric's name, or PromQL that gives one value.",
        aliases=("FACILITY_COOLING_POWER_METRIC",),
    )
    zone_ambient_temp: str = setting(
        "FACILITY_ZONE_AMBIENT_TEMP_QUERY",
        "",
        str,
        "Air temperature in °C: a metric's name, or PromQL that gives one series for each "
        "`joulie.cooling_zone.name`.",
    )
    rack_power: str = setting(
        "FACILITY_RACK_POWER_QUERY",
        "",
        str,
        "Rack power in W: a metric's name, or PromQL that gives one series for each "
        "`joulie.rack.name`.",
    )
    node_inlet_temp: str = setting(
        "FACILITY_NODE_INLET_TEMP_QUERY",
        "",
        str,
        "Inlet temperature in °C: a metric's name, or PromQL that gives one series for each "
        "`k8s.node.name`.",
    )
    carbon_intensity: str = setting(
        "FACILITY_CARBON_INTENSITY_QUERY",
        "",
        str,
        "The grid's carbon intensity. The energy accounts and a power budget's `carbonSteps` go "
        "by it, and it is exported as a metric.",
    )
    carbon_grams_per_kwh: float = setting(
        "FACILITY_CARBON_INTENSITY_UNIT",
        "gCO2eq/kWh",
        _grams_per_kwh,
        "That query's unit: `g`, `kg`, `t` or `lbs`, per `kWh` or `MWh`.",
        fatal=True,
    )
    carbon_signal: str | None = setting(
        "FACILITY_CARBON_INTENSITY_SIGNAL",
        "",
        optional(one_of("marginal", "average")),
        "`marginal` or `average`; needed with the query.",
        fatal=True,
    )

    def __post_init__(self) -> None:
        if self.interval <= 0:
            raise InputError("FACILITY_POLL_INTERVAL must be longer than zero, such as 30s")
        if self.carbon_intensity and not self.carbon_signal:
            raise InputError(
                "FACILITY_CARBON_INTENSITY_QUERY needs FACILITY_CARBON_INTENSITY_SIGNAL: "
                "marginal or average"
            )


def _label_name(text: str) -> str:
    if not _LABEL.fullmatch(text):
        raise ValueError(f"{quoted(text)} is not a label's name; use letters, digits and _")
    return text


def _matchers(text: str) -> tuple[str, ...]:
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError(f"{quoted(text)} is not like cluster=prod,region=eu")
    return tuple(
        f"{_label_name(name.strip())}={json.dumps(value.strip(), ensure_ascii=False)}"
        for name, _, value in pairs
    )


@dataclass(frozen=True)
class WorkloadSeriesSettings:
    """The labels by which the series of this cluster's pods are found in Prometheus."""

    namespace: str = setting(
        "SIGNAL_NAMESPACE_LABEL",
        "namespace",
        _label_name,
        "The label of a signal's series that holds its pod's namespace.",
        fatal=True,
    )
    pod: str = setting(
        "SIGNAL_POD_LABEL",
        "pod",
        _label_name,
        "The label of a signal's series that holds its pod's name.",
        fatal=True,
    )
    matchers: tuple[str, ...] = setting(
        "SIGNAL_CLUSTER_LABELS",
        "",
        _matchers,
        "Labels that tell this cluster's series of pods and GPUs from those of other clusters "
        "in the same Prometheus, like `cluster=prod`.",
        fatal=True,
    )
