"""Reads the DemandResponses of a replay: from manifests, a scenario's list or a short phrase."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from joulie.api.demand_response import DemandResponseSpec
from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.times import parse_duration, parse_time
from joulie.api.units import DAY
from joulie.sim.world.inputs.documents import convert
from joulie.sim.world.inputs.objects import manifests_in, validate_named

MAX_RESPONSES = 32

_PHRASE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(%|w|kw|mw) at (\S+) for (\S+)")
_WATTS = {"w": 1, "kw": 1000, "mw": 1_000_000}


class NamedResponse(DemandResponseSpec, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A DemandResponse's spec with its name. Its start and end may be durations from time 0."""

    name: Annotated[str, Meta(min_length=1, max_length=253)]

    @property
    def is_dated(self) -> bool:
        """Whether its times are dates."""
        return parse_time(self.start) is not None

    @property
    def times(self) -> tuple[int, int]:
        """Its start and end, in seconds from 1970 if it is dated. Raises `ValueError`."""
        if not self.is_dated:
            return round(parse_duration(self.start)), round(parse_duration(self.end))
        if (end := parse_time(self.end)) is None:
            raise ValueError("only its start is a date")
        return round(parse_time(self.start) or 0), round(end)


def read_responses(given: str) -> tuple[NamedResponse, ...]:
    """Read `--demand-response`: a file of manifests, or a phrase like `25% at 36h for 3h`."""
    words = " ".join(given.lower().split())
    if not os.path.lexists(given) and re.search(r"^$|%|\s(at|for)\s", words):
        source = f"--demand-response {quoted(given)}"
        return validate_responses([_of_phrase(words, source)], source)
    responses = []
    for where, kind, body in manifests_in(Path(given)):
        if kind != "demandresponse":
            continue
        spec, metadata = body.get("spec"), body.get("metadata")
        name = isinstance(metadata, dict) and (metadata.get("name") or metadata.get("generateName"))
        if not (isinstance(spec, dict) and name):
            raise InputError(f"{where}: a DemandResponse needs metadata.name and a spec")
        responses.append(convert(spec | {"name": name}, NamedResponse, f"{where}, spec"))
    if not responses:
        raise InputError(f"{given}: no DemandResponse; save `kubectl get demandresponses -o yaml`")
    return validate_responses(responses, given)


def validate_responses(
    responses: Iterable[NamedResponse], source: str
) -> tuple[NamedResponse, ...]:
    """Return the objects, or raise `InputError` for one that the API server would refuse."""
    return validate_named(responses, _fault, source, "DemandResponse", MAX_RESPONSES)


def _of_phrase(words: str, source: str) -> NamedResponse:
    if not (match := _PHRASE.fullmatch(words)):
        examples = "'25% at 36h for 3h' or '80kW at 36h for 3h'"
        raise InputError(f"{source}: give a file, or write it like {examples}")
    amount, unit, start, length = match.groups()
    try:
        end_s = parse_duration(start) + parse_duration(length)
    except ValueError as exc:
        raise InputError(f"{source}: {exc}") from exc
    key, scale = ("reducePercent", 1) if unit == "%" else ("targetWatts", _WATTS[unit])
    spec = {"name": "peak", "start": start, "end": f"{end_s:.0f}s", key: float(amount) * scale}
    return convert(spec, NamedResponse, source)


def _fault(response: NamedResponse) -> str:
    try:
        start, end = response.times
    except ValueError:
        return "write both start and end like 2024-01-02T17:00:00Z, or both from time 0, like 36h"
    if start <= 0:
        return "start must be later than time 0"
    if start >= end:
        return "end must be later than start"
    if end - start > 7 * DAY:
        return "a window lasts at most 168h"
    if (response.target_watts is None) == (response.reduce_percent is None):
        return "give either targetWatts or reducePercent"
    durations = {
        "baselineWindow": response.baseline_window,
        "rampIn": response.ramp_in,
        "rampOut": response.ramp_out,
        "recovery": response.recovery,
    }
    too_long = (key for key, text in durations.items() if parse_duration(text) > DAY)
    return next((f"{key}: give at most 24h" for key in too_long), "")
