"""The PromQL of each preset, under each way in which Prometheus may spell OpenTelemetry's names."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from joulie.telemetry.otlp import NODE_NAME

Translation: TypeAlias = Literal[
    "UnderscoreEscapingWithSuffixes",
    "NoUTF8EscapingWithSuffixes",
    "UnderscoreEscapingWithoutSuffixes",
    "NoTranslation",
]
PowerPreset: TypeAlias = Literal["otel", "kepler", "kepler-legacy", "custom"]
FacilityPreset: TypeAlias = Literal["otel", "legacy", "custom"]
PowerScope: TypeAlias = Literal["components", "host"]

_PLAIN_LABEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLAIN_METRIC = re.compile(r"[A-Za-z_:][A-Za-z0-9_:]*")
_BARE_METRIC = re.compile(r"[A-Za-z_:][A-Za-z0-9_:.]*")
_SUFFIXES = {"energy": "_joules_total", "power": "_watts", "ambient_temperature": "_celsius"}
_STEPS_IN_A_MEAN = 10
_ZONE, _RACK = "joulie.cooling_zone.name", "joulie.rack.name"

# Each facility input: how a bare metric name is aggregated, and by which attribute.
FACILITY_INPUTS = {
    "ambient_temp": ("avg", ""),
    "it_power": ("sum", ""),
    "cooling_power": ("sum", ""),
    "zone_ambient_temp": ("avg", _ZONE),
    "rack_power": ("sum", _RACK),
    "node_inlet_temp": ("avg", NODE_NAME),
    "carbon_intensity": ("avg", ""),
}
_LEGACY_METRICS = {
    "ambient_temp": "datacenter_ambient_temperature_celsius",
    "it_power": "datacenter_total_it_power_watts",
    "cooling_power": "datacenter_cooling_power_watts",
}


@dataclass(frozen=True)
class Query:
    """A PromQL expression, and how to read its result."""

    text: str
    key: str = ""  # the label that tells the series apart; none for a single value
    gpus: str = ""  # counts, by the same key, the GPUs that have a sample now


@dataclass(frozen=True)
class Dialect:
    """How one Prometheus spells OpenTelemetry's names, and the window for rates."""

    translation: Translation
    window_seconds: int

    def label(self, attribute: str) -> str:
        """Spell an attribute as a label's name."""
        escapes = self.translation.startswith("Underscore")
        return attribute.replace(".", "_") if escapes else attribute

    def series(self, metric: str, *matchers: str) -> str:
        """Write the selector of an OpenTelemetry metric, with its unit's suffix if one is used."""
        suffixed = self.translation.endswith("WithSuffixes")
        suffix = _SUFFIXES[metric.rpartition(".")[2]] if suffixed else ""
        return _selector(self.label(metric) + suffix, *matchers)

    def rate(self, selector: str) -> str:
        """Write `rate()` of a selector over the window."""
        units = (("h", 3600), ("m", 60), ("s", 1))
        unit, size = next(u for u in units if self.window_seconds % u[1] == 0)
        return f"rate({selector}[{self.window_seconds // size}{unit}])"


def for_node(template: str, node: str) -> str:
    """Put a node's name, escaped for a PromQL string, in place of `{node}`."""
    return template.replace("{node}", json.dumps(node)[1:-1])


def one_of(names: Iterable[str]) -> str:
    """Write a PromQL string whose regular expression matches these names and no other."""
    # Escaping more than this would hide from Prometheus that it is a plain list.
    escaped = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", name) for name in sorted(set(names)))
    return json.dumps("|".join(escaped), ensure_ascii=False)


def tagged(term: str, label: str, value: str) -> str:
    """Give a term's series one more label, so that `or` keeps them beside another term's."""
    return f'label_replace({term}, "{label}", "{value}", "", "")'


def otel_power(dialect: Dialect, scope: PowerScope, node_label: str, *, joined: bool) -> Query:
    """Query each node's watts from `hw.*` metrics. With `joined`, `target_info` names the node."""
    key = node_label or dialect.label(NODE_NAME)
    node = _name(key)
    kind, part = _name(dialect.label("hw.type")), _name(dialect.label("hw.id"))

    def each(by: str, *terms: str) -> str:
        counter, gauge = (_join(term, node) if joined else term for term in terms)
        # `max`, so that two producers on one node do not double its power.
        return f"max by ({by}) ({counter}) or on ({by}) max by ({by}) ({gauge})"

    if scope == "host":
        energy = dialect.rate(dialect.series("hw.host.energy"))
        return Query(each(node, energy, dialect.series("hw.host.power")), key)
    by, wanted = f"{node}, {kind}, {part}", f'{kind}=~"cpu|gpu"'
    energy = dialect.rate(dialect.series("hw.energy", wanted))
    watts = each(by, energy, dialect.series("hw.power", wanted))
    gpus = each(by, *(dialect.series(name, f'{kind}="gpu"') for name in ("hw.energy", "hw.power")))
    return Query(f"sum by ({node}) ({watts})", key, f"count by ({node}) ({gpus})")


def kepler_power(dialect: Dialect, node_label: str) -> Query:
    """Query each node's CPU and GPU watts from Kepler's present metrics."""
    packages = '{zone=~"package(-[0-9]+-die-[0-9]+)?"}'
    counters = {
        "cpu_active": "kepler_node_cpu_active_joules_total" + packages,
        "cpu_idle": "kepler_node_cpu_idle_joules_total" + packages,
        "gpu": "kepler_node_gpu_joules_total",
    }
    return _sum_of_rates(dialect, counters, node_label or "node_name")


def legacy_kepler_power(dialect: Dialect, scope: PowerScope, node_label: str) -> Query:
    """Query each node's watts from the metrics of Kepler before its rewrite."""
    key = node_label or "exported_instance"
    if scope == "host":
        return Query(_aggregate("sum", key, dialect.rate("kepler_node_platform_joules_total")), key)
    counters = {"cpu": "kepler_node_package_joules_total", "gpu": "kepler_node_gpu_joules_total"}
    return _sum_of_rates(dialect, counters, key)


def custom_power(dialect: Dialect, query: str, node_label: str) -> Query:
    """Sum a user's query by node."""
    key = node_label or dialect.label(NODE_NAME)
    return Query(_user_sum(key, query), key)


def mean_by(key: str, query: str, window_s: float) -> Query:
    """Sum a user's query by a label, and average that over a window, where it still has a value."""
    now, milliseconds = _user_sum(key, query), round(1000 * window_s)
    mean = f"avg_over_time(({now})[{milliseconds}ms:{milliseconds // _STEPS_IN_A_MEAN or 1}ms])"
    return Query(f"({mean} or {now}) and {now}", key)


def facility_query(
    dialect: Dialect, name: str, preset: FacilityPreset, override: str
) -> Query | None:
    """Build the query of one facility input from an override or the preset; `None` if neither."""
    operator, attribute = FACILITY_INPUTS[name]
    key = dialect.label(attribute)
    text = override or (_LEGACY_METRICS.get(name, "") if preset == "legacy" else "")
    if _BARE_METRIC.fullmatch(text):
        text = _aggregate(operator, key, _selector(text))
    elif not text and preset == "otel":
        text = _otel_facility(dialect).get(name, "")
    return Query(text, key) if text else None


def _otel_facility(dialect: Dialect) -> dict[str, str]:
    def power(meter: str, key: str = "") -> str:
        counter = _aggregate("sum", key, dialect.rate(dialect.series(f"{meter}.energy")))
        gauge = _aggregate("sum", key, dialect.series(f"{meter}.power"))
        return f"{counter} or on ({_name(key)}) {gauge}" if key else f"{counter} or {gauge}"

    node = _name(dialect.label(NODE_NAME))
    named, unnamed = (
        dialect.series("hw.host.ambient_temperature", f'{node}{test}""') for test in ("!=", "=")
    )
    zones = dialect.series("joulie.cooling_zone.ambient_temperature")
    return {
        "ambient_temp": f"avg({dialect.series('joulie.facility.ambient_temperature')})",
        "it_power": power("joulie.facility.it"),
        "cooling_power": power("joulie.facility.cooling"),
        "zone_ambient_temp": _aggregate("avg", dialect.label(_ZONE), zones),
        "rack_power": power("joulie.rack", dialect.label(_RACK)),
        "node_inlet_temp": f"max by ({node}) ({named} or {_join(unnamed, node)})",
    }


def _sum_of_rates(dialect: Dialect, counters: dict[str, str], key: str) -> Query:
    # `rate` drops the metric's name, and `or` would then drop series whose other labels agree.
    parts = (
        tagged(dialect.rate(counter), "joulie_component", component)
        for component, counter in counters.items()
    )
    return Query(_aggregate("sum", key, " or ".join(parts)), key)


def _user_sum(key: str, query: str) -> str:
    # A comment at the end would swallow the closing bracket.
    return _aggregate("sum", key, query + "\n" * ("#" in query))


def _join(term: str, node: str) -> str:
    targets = f"max by (job, instance, {node}) (target_info and on (job, instance) {term})"
    return f"{term} * on (job, instance) group_left ({node}) {targets}"


def _aggregate(operator: str, key: str, term: str) -> str:
    return f"{operator} by ({_name(key)}) ({term})" if key else f"{operator}({term})"


def _selector(metric: str, *matchers: str) -> str:
    if not _PLAIN_METRIC.fullmatch(metric):
        metric, matchers = "", (json.dumps(metric), *matchers)
    return metric + ("{" + ", ".join(matchers) + "}" if matchers else "")


def _name(label: str) -> str:
    return label if _PLAIN_LABEL.fullmatch(label) else json.dumps(label)
