"""The OTEL_* variables, which say where and how metrics and logs are pushed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.config.settings import http_url, integer, one_of, optional, setting
from joulie.telemetry.pairs import parse_headers, parse_pairs


def _milliseconds(text: str) -> Seconds:
    return integer(1)(text) / 1000


_compression = one_of("none", "gzip")
_PER_SIGNAL = "The same for metrics alone; it wins."


@dataclass(frozen=True)
class PushSettings:
    """OpenTelemetry's standard variables for pushing metrics."""

    base_endpoint: str | None = setting(
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "",
        optional(http_url),
        "Base URL of an OTLP receiver; `v1/metrics` is appended. Without one nothing is pushed.",
        fatal=True,
    )
    metrics_endpoint: str | None = setting(
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT",
        "",
        optional(http_url),
        "Full URL, used as given; it wins. For Prometheus it ends in `/api/v1/otlp/v1/metrics`.",
        fatal=True,
    )
    protocol: str = setting(
        "OTEL_EXPORTER_OTLP_PROTOCOL",
        "http/json",
        str.lower,
        "Only `http/json`. With an endpoint set, any other stops the start.",
    )
    metrics_protocol: str = setting(
        "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "", str.lower, _PER_SIGNAL
    )
    headers: Mapping[str, str] = setting(
        "OTEL_EXPORTER_OTLP_HEADERS",
        "",
        parse_headers,
        "Request headers, like `key=value,key=value`.",
    )
    metrics_headers: Mapping[str, str] = setting(
        "OTEL_EXPORTER_OTLP_METRICS_HEADERS", "", parse_headers, _PER_SIGNAL
    )
    timeout: Seconds = setting(
        "OTEL_EXPORTER_OTLP_TIMEOUT",
        "10000",
        _milliseconds,
        "Milliseconds for one request, its retries included.",
    )
    metrics_timeout: Seconds | None = setting(
        "OTEL_EXPORTER_OTLP_METRICS_TIMEOUT", "", optional(_milliseconds), _PER_SIGNAL
    )
    compression: str = setting(
        "OTEL_EXPORTER_OTLP_COMPRESSION", "none", _compression, "`none` or `gzip`."
    )
    metrics_compression: str | None = setting(
        "OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "", optional(_compression), _PER_SIGNAL
    )
    interval: Seconds = setting(
        "OTEL_METRIC_EXPORT_INTERVAL", "60000", _milliseconds, "Milliseconds between pushes."
    )
    exporter: str = setting(
        "OTEL_METRICS_EXPORTER", "otlp", one_of("otlp", "none"), "`none` turns the push off."
    )
    disabled: bool = setting(
        "OTEL_SDK_DISABLED",
        "false",
        lambda text: text.lower() == "true",
        "`true`, and no other word, turns the push off.",
    )
    service_name: str = setting(
        "OTEL_SERVICE_NAME", "", str, "`service.name`. Unset: `joulie-` and the service."
    )
    attributes: Mapping[str, str] = setting(
        "OTEL_RESOURCE_ATTRIBUTES",
        "",
        parse_pairs,
        "More resource attributes, like `key=value`. They cannot replace the node's identity.",
    )

    def __post_init__(self) -> None:
        if self.url and (self.metrics_protocol or self.protocol) != "http/json":
            name = f"OTEL_EXPORTER_OTLP_{'METRICS_' if self.metrics_protocol else ''}PROTOCOL"
            raise InputError(f"{name}: only http/json is supported; set that, or unset it")

    @property
    def url(self) -> str | None:
        """Where metrics go, or `None` if nothing is to be pushed."""
        if self.disabled or self.exporter == "none":
            return None
        base = self.base_endpoint
        return self.metrics_endpoint or (base and f"{base.rstrip('/')}/v1/metrics")

    def resource(self, service: str, identity: Mapping[str, str]) -> dict[str, str]:
        """The resource attributes: the defaults, then the user's, and `identity` above all."""
        named = {"service.name": self.service_name} if self.service_name else {}
        defaults = {"service.name": service, "service.namespace": "joulie"}
        return {**defaults, **self.attributes, **named, **identity}


_FOR_LOGS = "The same for logs alone; it wins."


@dataclass(frozen=True)
class LogPushSettings:
    """OpenTelemetry's variables for logs, for a service that pushes them beside its metrics."""

    endpoint: str | None = setting(
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
        "",
        optional(http_url),
        "Full URL for logs, in place of the base and `v1/logs`.",
        fatal=True,
    )
    protocol: str = setting("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "", str.lower, _FOR_LOGS)
    headers: Mapping[str, str] = setting(
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS", "", parse_headers, _FOR_LOGS
    )
    timeout: Seconds | None = setting(
        "OTEL_EXPORTER_OTLP_LOGS_TIMEOUT", "", optional(_milliseconds), _FOR_LOGS
    )
    compression: str | None = setting(
        "OTEL_EXPORTER_OTLP_LOGS_COMPRESSION", "", optional(_compression), _FOR_LOGS
    )
    exporter: str = setting(
        "OTEL_LOGS_EXPORTER", "otlp", one_of("otlp", "none"), "`none` turns the push of logs off."
    )

    def over(self, general: PushSettings) -> PushSettings:
        """What a `Pusher` of logs needs: the general settings, with these as its signal's own."""
        base = general.base_endpoint
        url = self.endpoint or (base and f"{base.rstrip('/')}/v1/logs")
        pushing = url and self.exporter != "none" and not general.disabled
        if pushing and self.protocol not in ("", "http/json"):
            raise InputError("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL: only http/json is supported")
        return replace(
            general,
            metrics_endpoint=url,
            metrics_protocol=self.protocol,
            metrics_headers=self.headers,
            metrics_timeout=self.timeout,
            metrics_compression=self.compression,
            exporter=self.exporter,
        )
