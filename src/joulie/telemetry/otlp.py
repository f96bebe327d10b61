"""OTLP metrics as JSON: the part of the schema that power measurements use."""

from collections.abc import Mapping, Sequence

from msgspec import field

from joulie.api.core import Model

DELTA = 1
CUMULATIVE = 2
NODE_NAME = "k8s.node.name"


class AnyValue(Model, frozen=True):
    """An attribute's value, of which only strings are read."""

    string_value: str | None = None


class Attribute(Model, frozen=True):
    """One key and value of a resource or a data point."""

    key: str = ""
    value: AnyValue = field(default_factory=AnyValue)


class DataPoint(Model, frozen=True):
    """One value at one time. Its integers may be strings or numbers, and `"NaN"` is legal."""

    attributes: Sequence[Attribute] = ()
    start_time_unix_nano: str | int | float | None = None
    time_unix_nano: str | int | float | None = None
    as_double: float | str | None = None
    as_int: str | int | None = None


class Gauge(Model, frozen=True):
    """The points of a metric that gives a present value, such as power."""

    data_points: Sequence[DataPoint] = ()


class Sum(Model, frozen=True):
    """The points of a metric that adds up, such as energy."""

    data_points: Sequence[DataPoint] = ()
    aggregation_temporality: int | str = 0
    is_monotonic: bool = False


class Metric(Model, frozen=True):
    """A named metric, which is either a gauge or a sum."""

    name: str = ""
    unit: str = ""
    gauge: Gauge | None = None
    sum: Sum | None = None


class InstrumentationScope(Model, frozen=True):
    """The program that produced some metrics."""

    name: str = ""


class ScopeMetrics(Model, frozen=True):
    """The metrics of one producer."""

    scope: InstrumentationScope | None = None
    metrics: Sequence[Metric] = ()


class OtlpResource(Model, frozen=True):
    """The thing that was measured, such as a node, described by attributes."""

    attributes: Sequence[Attribute] = ()


class ResourceMetrics(Model, frozen=True):
    """All metrics of one resource."""

    resource: OtlpResource = field(default_factory=OtlpResource)
    scope_metrics: Sequence[ScopeMetrics] = ()
    schema_url: str = ""


class MetricsRequest(Model, frozen=True):
    """The body of a request to `v1/metrics`."""

    resource_metrics: Sequence[ResourceMetrics]


def attributes_of(attributes: Sequence[Attribute]) -> dict[str, str]:
    """The attributes that have text values, as a dictionary."""
    return {item.key: item.value.string_value for item in attributes if item.value.string_value}


def point(
    value: float, attributes: Mapping[str, str], now: float, since: float | None = None
) -> DataPoint:
    """Make a data point. Times are Unix seconds, and `since` is when a counter was zero."""
    start = None if since is None else _nanoseconds(since)
    return DataPoint(_attributes(attributes), start, _nanoseconds(now), as_double=float(value))


def gauge(name: str, unit: str, points: Sequence[DataPoint]) -> Metric:
    """Make a gauge metric."""
    return Metric(name, unit, gauge=Gauge(points))


def counter(name: str, unit: str, points: Sequence[DataPoint]) -> Metric:
    """Make a cumulative sum that only rises."""
    return Metric(name, unit, sum=Sum(points, CUMULATIVE, is_monotonic=True))


def resource_metrics(attributes: Mapping[str, str], metrics: Sequence[Metric]) -> ResourceMetrics:
    """Wrap metrics as Joulie's own, for the resource with these attributes."""
    scope = ScopeMetrics(InstrumentationScope("joulie"), metrics)
    return ResourceMetrics(OtlpResource(_attributes(attributes)), [scope])


def _attributes(values: Mapping[str, str]) -> list[Attribute]:
    return [Attribute(key, AnyValue(value)) for key, value in values.items()]


def _nanoseconds(unix_seconds: float) -> str:
    return str(round(unix_seconds * 1e6) * 1000)
