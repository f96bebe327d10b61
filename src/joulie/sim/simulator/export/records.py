"""An event as an OTLP log record, in JSON."""

from collections.abc import Mapping
from typing import Any

from joulie.sim.simulator.emulator.snapshot import SimEvent
from joulie.sim.simulator.export.points import SCHEMA_URL

_SEVERITIES = {"INFO": 9, "WARN": 13, "ERROR": 17}


def resource_logs(event: SimEvent, resource: Mapping[str, str]) -> dict[str, Any]:
    """Return an event as a `ResourceLogs` with one record."""
    nanoseconds = str(round(event.time * 1e6) * 1000)
    record = {
        "eventName": event.name,
        "timeUnixNano": nanoseconds,
        "observedTimeUnixNano": nanoseconds,
        "severityNumber": _SEVERITIES[event.level],
        "severityText": event.level,
        "body": {"stringValue": event.message},
        "attributes": _attributes(event.attributes),
    }
    return {
        "resource": {"attributes": _attributes(resource)},
        "scopeLogs": [{"scope": {"name": "joulie"}, "logRecords": [record]}],
        "schemaUrl": SCHEMA_URL,
    }


def _attributes(values: Mapping[str, str | int | bool]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def _value(value: str | int | bool) -> dict[str, str | bool]:
    if isinstance(value, bool):
        return {"boolValue": value}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}
