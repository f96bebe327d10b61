"""The feedback loop that sets one workload's clock ceiling from its signal."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from joulie.api.times import parse_time
from joulie.api.units import Seconds
from joulie.api.workload_policies import Objective, WorkloadReason, WorkloadStatus
from joulie.control.slowdown.comparison import ProbeComparison
from joulie.control.slowdown.energy import GpuCard
from joulie.control.slowdown.estimate import SlowdownEstimate, clock_pct_of, cut_of
from joulie.control.slowdown.objective import ObjectiveGuard
from joulie.control.slowdown.signal import Samples, ScrapeInterval, SignalHistory

_AIM = 0.97  # of the limit. The gap keeps noise from moving the clock back and forth.
_LARGEST_STEP, _SMALLEST_STEP = 0.05, 0.005
_TRIAL_CUT = 0.011  # for a service that has no bound to start from
_ENERGY_SLACK = 0.05  # the least energy is a flat minimum, not worth following closely
_NOISY = 0.5  # a margin over this share of the limit is too wide to go by
_PRECISE = 0.125  # with a margin under this share of the limit, more probes would gain little
_NEW_LOAD = 1.25  # times the latency at which a service was last compared
# These are in windows.
_LONGEST_REST, _LONGEST_REST_WHILE_IMPRECISE, _EXPIRY, _RETRY = 30, 8, 90, 8
_Reason = WorkloadReason


class LoopInputs(NamedTuple):
    """What one step of the loop depends on, beside the signal."""

    now: float
    limit: float  # the slowdown that the workload allows
    bound_cut: float  # what it would get without a signal
    autoscaler_cut: float  # the most that its autoscaler would not answer
    card: GpuCard
    splits: bool  # whether its replicas work apart, so that some can be a reference for others
    enforced: bool  # whether every agent reports the limit as applied
    failing: bool  # whether any is silent or reports a failure, be it to set or to lift a limit


class FeedbackLoop:
    """Steps a clock ceiling down as far as comparisons show to be safe, and up as soon as not.

    `clock_pct` is `None` while the workload is to have the bound. At each reading, call `observe`
    and then either `step` or `fall_back`.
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
        self._window, self._signal = window, SignalHistory(window)
        self._interval: ScrapeInterval | None = None  # that the last reading has closed
        self._comparison: ProbeComparison | None = None
        self._is_confirmed = False  # whether the estimate is known to hold for the present pods
        self._is_retrying = False  # whether the last comparison showed nothing
        self._moved_at = self._retry_at = -math.inf
        self._compare_at, self._rest, self._comparisons = now, 0.0, 0
        self._best_cut = self._compared_pace = math.nan
        is_running = stored and stored.pods and stored.reason != _Reason.Learning.name
        if stored and is_running and stored.clock_ceiling_pct and self.estimate:
            # A new leader needs two readings before it knows better.
            self.clock_pct, self._signal.heard_at = stored.clock_ceiling_pct, now - window / 2
            self._moved_at, self._is_confirmed = now, True
            self.reason = _Reason.__members__.get(stored.reason, _Reason.SlowdownLimit)

    @property
    def reference(self) -> frozenset[str] | None:
        """The only pods that keep the ceiling during a probe; `None` outside one."""
        comparison = self._comparison
        return comparison.reference if comparison and comparison.is_probing else None

    def observe(self, samples: Samples, now: float) -> None:
        """Take in a reading. The objective is watched even while the workload has the bound."""
        if interval := self._signal.add(samples, now):
            self.guard.follow(self._signal.recent, now, limited=self.clock_pct != 100)
        self._interval = interval

    def fall_back(self, reason: WorkloadReason, now: float) -> None:
        """Leave the workload to the bound, unless its objective keeps it at full speed."""
        self.clock_pct, self.reason, self._comparison = None, reason, None
        if now < self.guard.held_until:
            self.clock_pct, self.reason = 100.0, _Reason.ObjectiveAtRisk

    def doubt(self, now: float) -> None:
        """Go back to the bound until a comparison agrees, since the work may be another now."""
        self._is_confirmed, self._comparison = False, None
        self._compare_soon(now)

    def step(self, inputs: LoopInputs) -> None:
        """Decide on the ceiling, and on whether to probe."""
        now, signal = inputs.now, self._signal
        is_settled = self.reference is None and now - self._moved_at >= self._window / 2
        is_due = is_settled and (self.clock_pct or 100) < 100
        if not signal.is_fresh(now):
            self.fall_back(_Reason.NoSignal, now)
        elif signal.recent and not self.guard.can_judge(signal.recent[-1].total):
            self.fall_back(_Reason.NoSuchBucket, now)
        elif inputs.failing or (is_due and not inputs.enforced):
            # A limit that is not set, or not lifted, would be measured to cost nothing.
            self._retry_at = now + _RETRY * self._window
            self.fall_back(_Reason.NotEnforced, now)
        elif now < self._retry_at and not inputs.enforced:
            self.fall_back(_Reason.NotEnforced, now)
        else:
            self._retry_at = -math.inf
            if self._interval and self._comparison:
                self._follow(self._comparison, self._interval, inputs)
            self._decide(inputs)

    def _compare_soon(self, now: float) -> None:
        self._compare_at, self._rest = now, 0.0

    def _follow(
        self, comparison: ProbeComparison, interval: ScrapeInterval, inputs: LoopInputs
    ) -> None:
        now, was_probing = inputs.now, comparison.is_probing
        comparison.add(interval, now)
        if was_probing:
            self._moved_at = now
        if not comparison.is_over:
            return
        cut, self._comparison = cut_of(self.clock_pct or 100), None
        found = comparison.result(cut, queues=inputs.card.serves)
        is_beyond_bound = self._is_confirmed and cut > max(inputs.bound_cut, _TRIAL_CUT)
        if is_beyond_bound and not (found and found.margin < inputs.limit):
            # The work may have changed midway. It gets one more try at this clock.
            if self._is_retrying:
                self.doubt(now)
            self._is_retrying = not self._is_retrying
            self._compare_soon(now)
            return
        self._is_retrying, self._compared_pace = False, self._signal.pace
        # Probes cost savings, so they grow rare unless they let the clock go lower.
        share = self.estimate.margin / math.log1p(inputs.limit) if self.estimate else math.inf
        longest = _LONGEST_REST_WHILE_IMPRECISE if _PRECISE < share <= _NOISY else _LONGEST_REST
        self._rest = min(longest, 2 * self._rest or 1)
        self._compare_at = now + self._rest * self._window
        if found:
            self._learn(found, inputs)

    def _learn(self, found: SlowdownEstimate, inputs: LoopInputs) -> None:
        known, self._best_cut = self.estimate, math.nan
        if known and self._is_confirmed:
            self.estimate, self.measured_at = known.updated(found), inputs.now
        elif known and found.margin <= _NOISY * inputs.limit and known.agrees_with(found):
            # What earlier pods have taught holds, so go straight there and check it.
            self.clock_pct, self.measured_at = None, inputs.now
            self._compare_soon(inputs.now)
        else:
            self.estimate, self.measured_at = found, inputs.now
        self._is_confirmed = True

    def _decide(self, inputs: LoopInputs) -> None:
        now, allowed = inputs.now, math.log1p(inputs.limit)
        if self._is_confirmed and not 0 <= now - self.measured_at < _EXPIRY * self._window:
            self.doubt(now)
        safe, _ = self._deepest(allowed, _ENERGY_SLACK, inputs)
        aim, self.reason = self._deepest(_AIM * allowed, 0.0, inputs)
        if self.clock_pct is None:
            self._move(min(aim, max(inputs.bound_cut, self._known_cut)), now)
        elif (cut := cut_of(self.clock_pct)) > safe + 1e-9:
            self._move(aim, now)
        elif cut_of(clock_pct_of(aim)) - cut >= _SMALLEST_STEP - 1e-4:
            self._step_down(cut, aim, now)
        if self._comparison or self.clock_pct == 100:
            return
        before = self._changed_intervals(allowed, inputs)
        if before or now >= self._compare_at:
            recent = self._signal.recent
            pods = sorted(recent[-1].by_pod) if inputs.splits and recent else []
            self._comparison = ProbeComparison(
                self._next_reference(pods), self._window, now, before
            )

    def _changed_intervals(self, allowed: float, inputs: LoopInputs) -> Sequence[ScrapeInterval]:
        """The last intervals, if they all show other work or load than was last compared.

        Beyond the bound, the limit may be what makes the difference, so a probe follows at once.
        """
        cut, estimate = cut_of(self.clock_pct or 100), self.estimate
        if not (estimate and cut > inputs.bound_cut):
            return ()
        latest = self._signal.since(self._moved_at)
        if inputs.card.serves:
            is_new = all(each.total.latency > _NEW_LOAD * estimate.latency for each in latest)
        else:
            tolerance = allowed / 2 + abs(cut - estimate.cut)
            changes = [math.log(each.pace / self._compared_pace) for each in latest]
            is_new = any(all(sign * each > tolerance for each in changes) for sign in (1, -1))
        return latest if is_new else ()

    def _step_down(self, cut: float, aim: float, now: float) -> None:
        if self.guard.is_near:
            self.reason = _Reason.NearObjective
            return
        self.reason = _Reason.SteppingDown if self._is_confirmed else self.reason
        if self._comparison or now < self._moved_at + 0.9 * self._window:
            return
        self._move(deeper := min(aim, cut + _LARGEST_STEP), now)
        if deeper > self._known_cut + 3 * _SMALLEST_STEP:
            self._compare_soon(now)

    @property
    def _known_cut(self) -> float:
        return self.estimate.cut if self.estimate and self._is_confirmed else 0.0

    def _deepest(
        self, allowed: float, energy_slack: float, inputs: LoopInputs
    ) -> tuple[float, WorkloadReason]:
        """The deepest cut that nothing speaks against, and what does against a deeper one."""
        if inputs.now < self.guard.held_until:
            return 0.0, _Reason.ObjectiveAtRisk
        estimate = self.estimate if self._is_confirmed else None
        bound, limit = inputs.bound_cut, math.log1p(inputs.limit)
        is_refuted = estimate and estimate.rules_out(max(bound, _TRIAL_CUT), limit)
        if estimate is None or (estimate.margin > _NOISY * limit and not is_refuted):
            trial = min(_TRIAL_CUT, limit / 4) if inputs.now >= self._compare_at else 0.0
            choices = [(max(bound, trial), _Reason.NoisySignal if estimate else _Reason.Learning)]
        else:
            if self.clock_pct == 100 and self._best_cut < _SMALLEST_STEP:
                # No comparison comes at full speed, but the draw may have grown.
                self._best_cut = inputs.card.best_cut(estimate, 100)
            elif math.isnan(self._best_cut):
                self._best_cut = inputs.card.best_cut(estimate, clock_pct_of(estimate.cut))
            measured = estimate.deepest_cut(allowed, self._signal.latency, inputs.card.steepest)
            choices = [
                (self._best_cut + energy_slack, _Reason.LeastEnergy),
                (measured if is_refuted else max(bound, measured), _Reason.SlowdownLimit),
            ]
        return min(*choices, (inputs.autoscaler_cut, _Reason.Autoscaler), key=lambda each: each[0])

    def _move(self, cut: float, now: float) -> None:
        self.clock_pct, self._moved_at, self._comparison = clock_pct_of(cut), now, None

    def _next_reference(self, pods: Sequence[str]) -> frozenset[str]:
        """Half of the replicas, and the other half the next time."""
        self._comparisons += 1
        return frozenset(pods[self._comparisons % 2 :: 2] if len(pods) > 1 else ())
