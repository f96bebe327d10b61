"""A running workload with a signal: its feedback loop, its limit and its status."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.json import encode
from msgspec.structs import replace

from joulie.api.labels import digest
from joulie.api.times import format_time, parse_time
from joulie.api.units import DAY, Seconds, Watts
from joulie.api.workload_policies import MOST_WORKLOADS, Signal, WorkloadReason, WorkloadStatus
from joulie.control.slowdown.loop import FeedbackLoop

_STATUS_INTERVAL: Seconds = 600.0
_REMEMBERED_FOR: Seconds = 14 * DAY


class SignalSetup(NamedTuple):
    """How a workload is measured. What is learned holds for no other way."""

    policy: str
    signal: Signal
    capped: bool  # one of its nodes sets no clock ceiling, so all its cards get caps


class MeasuredCeiling(NamedTuple):
    """The clock ceiling that a workload's signal allows."""

    clock_pct: float
    reference: frozenset[str] | None  # during a probe, the only pods that keep it
    limit: float  # the slowdown that it was chosen for
    cap_w: Watts | None  # in the ceiling's place, on the first of its nodes


class MeasuredWorkload:
    """What a leader keeps of one workload for as long as it has pods."""

    def __init__(
        self, setup: SignalSetup, stored: WorkloadStatus | None, window: Seconds, now: float
    ) -> None:
        self.setup, signal = setup, setup.signal
        # An objective changes nothing of what has been measured.
        self._digest = digest(encode([replace(signal, objective=None), setup.capped]).decode())
        stored = stored if stored and stored.signal_digest == self._digest else None
        self.loop = FeedbackLoop(signal.objective, stored, window, now)
        self.ceiling: MeasuredCeiling | None = None
        self._revisions: set[object] | None = None
        self._limited_s, self._counted_at = float(stored.limited_seconds if stored else 0), now
        self._reported: object = None
        self._reported_at = -math.inf

    def follow_revisions(self, revisions: set[object], now: float) -> None:
        """Take in what its pods are made from. A rollout may have changed what they do."""
        if self._revisions not in (None, revisions):
            self.loop.doubt(now)
        self._revisions = revisions

    def count_time(self, now: float) -> None:
        """Add the time since the last call, if the workload was under a ceiling."""
        if self.ceiling and self.ceiling.clock_pct < 100 and self.ceiling.reference != frozenset():
            self._limited_s += max(0.0, now - self._counted_at)
        self._counted_at = now

    def new_status(self, name: str, pods: int, now: float) -> WorkloadStatus | None:
        """Its status, if that is due. One without `pods` is its last."""
        loop, held_until = self.loop, self.loop.guard.held_until
        basis = loop.reason, loop.clock_pct, loop.estimate, held_until, pods
        if basis == self._reported and 0 <= now - self._reported_at < _STATUS_INTERVAL:
            return None
        self._reported, self._reported_at, estimate = basis, now, loop.estimate
        status = WorkloadStatus(
            name=name,
            reason=loop.reason.name,
            updated_at=format_time(now),
            pods=pods,
            clock_ceiling_pct=loop.clock_pct,
            power_cap_watts=self.ceiling.cap_w if self.ceiling else None,
            limited_seconds=round(self._limited_s),
            measured=estimate.stored(loop.measured_at, self.setup.capped) if estimate else None,
            signal_digest=self._digest,
            held_until=format_time(held_until) if now < held_until else None,
        )
        return status if pods else without_pods(status, now)


def without_pods(status: WorkloadStatus, now: float) -> WorkloadStatus:
    """The status of a workload that is only remembered."""
    if (reason := WorkloadReason.NoPods.name) == status.reason:
        return status
    return replace(status.without_limit(), reason=reason, updated_at=format_time(now), pods=0)


def worth_keeping(statuses: Iterable[WorkloadStatus], now: float) -> tuple[WorkloadStatus, ...]:
    """The running workloads, and then those that were measured most recently, by name."""

    def measured_at(status: WorkloadStatus) -> float:
        return (status.measured and parse_time(status.measured.measured_at)) or -math.inf

    kept = [each for each in statuses if each.pods or now - measured_at(each) < _REMEMBERED_FOR]
    kept.sort(key=lambda each: (each.pods > 0, measured_at(each)), reverse=True)
    return tuple(sorted(kept[:MOST_WORKLOADS], key=lambda each: each.name))
