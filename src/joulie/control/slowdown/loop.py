"""The feedback loop that sets one workload's clock ceiling from its signal."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from joulie.api.times import parse_time
from joulie.api.units import Seconds
from joulie.api.workload_policies import Objective, WorkloadReason, WorkloadStatus
from joulie.control.readings import SignalSample
from joulie.control.slowdown.comparison import ProbeComparison, Rates, ScrapeInterval, Scrapes
from joulie.control.slowdown.energy import GpuCard
from joulie.control.slowdown.estimate import SlowdownEstimate, clock_pct_of, cut_of
from joulie.control.slowdown.objective import ObjectiveGuard

_AIM = 0.97  # of the limit. The gap keeps noise from moving the clock back and forth.
_LARGEST_STEP, _SMALLEST_STEP = 0.05, 0.005
_TRIAL_CUT = 0.011  # for a service that has no bound to start from
_ENERGY_SLACK = 0.05  # the least energy is a flat minimum, not worth following closely
_NOISY = 0.5  # a margin over this share of the limit is too wide to go by
_RECENT_INTERVALS = 4
_LATENCY_JUMP = 1.15  # of one interval over the recent mean, beyond which it is not noise
_PRECISE = 0.125  # with a margin under this share of the limit, more probes would gain little
# These three are in windows.
_LONGEST_REST, _LONGEST_REST_WHILE_IMPRECISE, _EXPIRY = 30, 8, 90
_Reason = WorkloadReason


class LoopInputs(NamedTuple):
    """What one step of the loop depends on."""

    now: float
    samples: Mapping[str, SignalSample]  # of the workload's pods that have one
    limit: float  # the slowdown that it allows
    bound_cut: float  # what it would get without a signal
    autoscaler_cut: float  # the most that its autoscaler would not answer
    card: GpuCard
    splits: bool  # whether its replicas work apart, so that some can be a reference for others
    enforced: bool  # whether every agent reports the limit as applied


class FeedbackLoop:
    """Steps a clock ceiling down as far as comparisons show to be safe, and up as soon as not.

    `clock_pct` is `None` while the workload is to have the bound.
    """

    def __init__(
        self,
        objective: Objective | None,
        stored: WorkloadStatus | None,
        window: Seconds,
        now: float,
    ) -> None:
        measured = stored and stored.measured
        self.estimate = SlowdownEstimate.of(measured) if measured else None
        self.measured_at = (measured and parse_time(measured.measured_at)) or now
        self.clock_pct: float | None = None
        self.reason = _Reason.NoSignal
        held_until = (stored and parse_time(stored.held_until)) or -math.inf
        self.guard = ObjectiveGuard(objective, window, held_until)
        self._window = window
        self._scrapes = Scrapes()
        self._recent: deque[ScrapeInterval] = deque(maxlen=_RECENT_INTERVALS)
        self._comparison: ProbeComparison | None = None
        self._heard_at = self._moved_at = -math.inf
        self._trusted_until = now + _EXPIRY * window
        self._compare_at, self._rest, self._comparisons = now, 0.0, 0
        self._best_cut = math.nan
        if stored and stored.pods and stored.clock_ceiling_pct and self.estimate:
            # A new leader needs two readings before it knows better.
            self.clock_pct, self._heard_at = stored.clock_ceiling_pct, now - window / 2
            self._moved_at = now
            self.reason = _Reason.__members__.get(stored.reason, _Reason.Learning)

    @property
    def reference(self) -> frozenset[str] | None:
        """The only pods that keep the ceiling during a probe; `None` outside one."""
        comparison = self._comparison
        return frozenset(comparison.reference) if comparison and comparison.is_probing else None

    def fall_back(self, reason: WorkloadReason, now: float) -> None:
        """Leave the workload to the bound, unless its objective keeps it at full speed."""
        self.clock_pct, self.reason, self._comparison = None, reason, None
        if now < self.guard.held_until:
            self.clock_pct, self.reason = 100.0, _Reason.ObjectiveAtRisk

    def compare_soon(self, now: float) -> None:
        """Check what is known without delay, since the work may be another now."""
        self._compare_at, self._rest = now, 0.0

    def step(self, inputs: LoopInputs) -> None:
        """Take in a reading, and decide."""
        now, is_limited = inputs.now, (self.clock_pct or 100) < 100
        fresh = {key: each for key, each in inputs.samples.items() if each.age < self._window}
        if interval := self._scrapes.interval(fresh, now):
            self._heard_at = now
            self._recent.append(interval)
            self.guard.follow(self._recent, now, limited=is_limited)
        if not 0 <= now - self._heard_at < self._window:
            self._recent.clear()
            self.fall_back(_Reason.NoSignal, now)
        elif self._recent and not self.guard.can_judge(self._recent[-1].total):
            self.fall_back(_Reason.NoSuchBucket, now)
        elif is_limited and self._should_be_enforced(now) and not inputs.enforced:
            # A ceiling that is not in force would be measured to cost nothing.
            self.fall_back(_Reason.NotEnforced, now)
        elif self.reason is not _Reason.NotEnforced or inputs.enforced or not inputs.bound_cut:
            if interval and self._comparison:
                self._follow(self._comparison, interval, inputs)
            self._decide(inputs)

    def _should_be_enforced(self, now: float) -> bool:
        return self.reference is None and now - self._moved_at >= self._window / 2

    def _follow(
        self, comparison: ProbeComparison, interval: ScrapeInterval, inputs: LoopInputs
    ) -> None:
        now, was_probing = inputs.now, comparison.is_probing
        comparison.add(interval, now)
        if was_probing:
            self._moved_at = now
        if not comparison.is_over:
            return
        found = comparison.result(cut_of(self.clock_pct or 100), queues=inputs.card.serves)
        if found:
            self.estimate = self.estimate.updated(found) if self.estimate else found
            self.measured_at, self._trusted_until = now, now + _EXPIRY * self._window
            self._best_cut = math.nan
        # Probes cost savings, so they grow rare unless they let the clock go lower.
        doubt = self.estimate.margin / math.log1p(inputs.limit) if self.estimate else math.inf
        longest = _LONGEST_REST_WHILE_IMPRECISE if _PRECISE < doubt <= _NOISY else _LONGEST_REST
        self._comparison, self._rest = None, min(longest, 2 * self._rest or 1)
        self._compare_at = now + self._rest * self._window

    def _decide(self, inputs: LoopInputs) -> None:
        now, allowed = inputs.now, math.log1p(inputs.limit)
        if now >= self._trusted_until:
            self.estimate = None
        latency = self._latency()
        safe, _ = self._deepest(allowed, latency, _ENERGY_SLACK, inputs)
        aim, self.reason = self._deepest(_AIM * allowed, latency, 0.0, inputs)
        if self.clock_pct is None:
            self._move(min(aim, max(inputs.bound_cut, self._known_cut)), now)
        elif (cut := cut_of(self.clock_pct)) > safe + 1e-9:
            self._move(aim, now)
        elif cut_of(clock_pct_of(aim)) - cut >= _SMALLEST_STEP - 1e-4:
            self._step_down(cut, aim, now)
        if self._comparison is None and now >= self._compare_at and self.clock_pct != 100:
            pods = sorted(self._recent[-1].by_pod) if inputs.splits and self._recent else []
            self._comparison = ProbeComparison(self._next_reference(pods), self._window, now)

    def _step_down(self, cut: float, aim: float, now: float) -> None:
        if self.guard.is_near:
            self.reason = _Reason.NearObjective
            return
        self.reason = _Reason.SteppingDown if self.estimate else self.reason
        if self._comparison or now < self._moved_at + 0.9 * self._window:
            return
        self._move(deeper := min(aim, cut + _LARGEST_STEP), now)
        if deeper > self._known_cut + 3 * _SMALLEST_STEP:
            self.compare_soon(now)

    @property
    def _known_cut(self) -> float:
        return self.estimate.cut if self.estimate else 0.0

    def _deepest(
        self, allowed: float, latency: Seconds, energy_slack: float, inputs: LoopInputs
    ) -> tuple[float, WorkloadReason]:
        """The deepest cut that nothing speaks against, and what does against a deeper one."""
        if inputs.now < self.guard.held_until:
            return 0.0, _Reason.ObjectiveAtRisk
        estimate, bound, limit = self.estimate, inputs.bound_cut, math.log1p(inputs.limit)
        is_refuted = estimate and estimate.rules_out(max(bound, _TRIAL_CUT), limit)
        if estimate is None or (estimate.margin > _NOISY * limit and not is_refuted):
            trial = min(_TRIAL_CUT, limit / 4) if inputs.now >= self._compare_at else 0.0
            choices = [(max(bound, trial), _Reason.NoisySignal if estimate else _Reason.Learning)]
        else:
            if math.isnan(self._best_cut):
                self._best_cut = inputs.card.best_cut(estimate)
            measured = estimate.deepest_cut(allowed, latency, inputs.card.steepest)
            choices = [
                (self._best_cut + energy_slack, _Reason.LeastEnergy),
                (measured if is_refuted else max(bound, measured), _Reason.SlowdownLimit),
            ]
        return min(*choices, (inputs.autoscaler_cut, _Reason.Autoscaler), key=lambda each: each[0])

    def _latency(self) -> Seconds:
        """The recent mean, unless the latest interval is far above it."""
        if not (recent := self._recent):
            return math.nan
        mean = Rates.total(each.total for each in recent).latency
        return max(mean, recent[-1].total.latency / _LATENCY_JUMP)

    def _move(self, cut: float, now: float) -> None:
        self.clock_pct, self._moved_at, self._comparison = clock_pct_of(cut), now, None

    def _next_reference(self, pods: Sequence[str]) -> frozenset[str]:
        """Half of the replicas, and the other half the next time."""
        self._comparisons += 1
        return frozenset(pods[self._comparisons % 2 :: 2] if len(pods) > 1 else ())
