"""The steps of emptying one node, as changes to its record.

    evicting -> emptied -> ended
        |                   ^
        +-------------------+

The node has a NoSchedule taint until its record is `ended`. Each eviction is written into the
record before it is asked for, and names its pod by UID. So a new leader can ask for it again, wait
for the same replacement, and count it against the same limits.
"""

import math

from msgspec.structs import replace

from joulie.api.consolidation import (
    MOST_EVICTIONS,
    ConsolidationRecord,
    PastEviction,
)
from joulie.api.times import format_time, parse_time
from joulie.api.units import DAY, HOUR, Seconds, Watts
from joulie.control.consolidation.movable import MEMORY
from joulie.control.pods import PodInfo

_FIRST_BACKOFF: Seconds = HOUR
_LONGEST_BACKOFF: Seconds = DAY
_MOST_DOUBLINGS = 10


def begun(
    last: ConsolidationRecord | None, gain_w: Watts, wakes: str, now: float
) -> ConsolidationRecord:
    """The record of a new attempt, which keeps what the last one has left to remember."""
    kept = [each for each in last.evictions if now < _time(each.at) + MEMORY] if last else []
    failures = last.failures if last else 0
    gain_w = float(round(gain_w))
    return ConsolidationRecord("evicting", format_time(now), gain_w, wakes, (*kept,), "", failures)


def evicting(
    record: ConsolidationRecord, pod: PodInfo, ready: int, now: float
) -> ConsolidationRecord:
    """The record with the eviction of a pod whose workload has so many Ready pods."""
    evictions = (*record.evictions, PastEviction(pod.workload, format_time(now), ready))
    kept = evictions[-MOST_EVICTIONS:]
    return replace(record, since=format_time(now), evictions=kept, under_way=pod.uid)


def with_replacement(record: ConsolidationRecord, uid: str) -> ConsolidationRecord:
    """The record once a pod has been created in the place of the evicted one."""
    *earlier, last = record.evictions
    return replace(record, evictions=(*earlier, replace(last, replacement_uid=uid)))


def replaced(record: ConsolidationRecord, now: float) -> ConsolidationRecord:
    """The record once its last eviction has been made good."""
    *earlier, last = record.evictions
    evictions = (*earlier, replace(last, ready=0))
    return replace(record, since=format_time(now), evictions=evictions, under_way="")


def withdrawn(record: ConsolidationRecord) -> ConsolidationRecord:
    """The record without its last eviction, which never took place."""
    return replace(record, evictions=record.evictions[:-1], under_way="")


def emptied(record: ConsolidationRecord, now: float) -> ConsolidationRecord:
    """The record of a node whose last pod has been replaced."""
    return replace(record, phase="emptied", since=format_time(now), wakes="", failures=0)


def ended(
    record: ConsolidationRecord, now: float, stopped_by: str = "", *, failed: bool = False
) -> ConsolidationRecord:
    """The record of a node that loses its taint. After a failure it is left alone for a while."""
    failures, retry_at = record.failures, None
    if failed:
        retry_at = format_time(now + min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2**failures))
        failures = min(failures + 1, _MOST_DOUBLINGS)
    return ConsolidationRecord(
        "ended", format_time(now), 0.0, "", record.evictions, "", failures, retry_at, stopped_by
    )


def last_step_at(record: ConsolidationRecord) -> float:
    """When the record last moved on."""
    return _time(record.since)


def backs_off(record: ConsolidationRecord | None, now: float) -> bool:
    """Whether the node is still left alone. A clock that is set back does not prolong that."""
    return record is not None and now < _time(record.retry_at) <= now + _LONGEST_BACKOFF


def expires_at(record: ConsolidationRecord) -> float:
    """When a record that is `ended` bears on nothing any more."""
    ends = (_time(each.at) + MEMORY for each in record.evictions[-1:])
    # The count of failures outlasts the back-off, so that the next one can be longer.
    return max([_time(record.retry_at) + _LONGEST_BACKOFF, last_step_at(record) + HOUR, *ends])


def _time(text: str | None) -> float:
    return parse_time(text) or -math.inf
