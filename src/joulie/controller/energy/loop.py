"""The leader's accounting: from each measurement to priced intervals, metrics and the accounts.

It is a task of its own, which planning never waits for. A term begins where the stored accounts
end, so the time in which nobody led is accounted for first.
"""

import asyncio
import logging
import math
from collections.abc import Callable

import numpy as np

from joulie.api.times import format_time, span
from joulie.api.units import DAY, Seconds
from joulie.control.energy.accountant import LONGEST_BRIDGE, EnergyAccountant
from joulie.control.energy.calibration import Calibration
from joulie.control.planner import Plan
from joulie.control.readings import PowerReadings, Readings
from joulie.controller.dependencies import Dependencies
from joulie.controller.energy.finished_pods import recall_finished_pods
from joulie.controller.energy.history import PastMeter
from joulie.controller.energy.rates import RateSource
from joulie.controller.energy.store import LONGEST_ABSENCE
from joulie.controller.energy.writer import AccountWriter
from joulie.kube.client import KubeClient
from joulie.service.lifecycle import in_background

log = logging.getLogger(__name__)

_LONGEST_RECOVERY: Seconds = DAY
_USUAL_STEPS = 20  # of a recovery, unless they would be longer than a reading can bridge
_LATE: Seconds = 2.0  # beyond two intervals, a measurement counts as missed
_REST_PER_SECOND_OF_WORK = 2  # so a recovery takes at most a third of a core


class AccountingLoop:
    """Accounts for one term as leader. `follow` is given each plan, and the readings behind it."""

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        calibration: Calibration,
        rates: RateSource,
        past: PastMeter,
        still_leading: Callable[[], bool],
    ) -> None:
        settings, cache = deps.settings, deps.cache
        self.writer = AccountWriter(deps, client, rates.terms, still_leading)
        self._deps, self._client, self._settings, self._clock = deps, client, settings, deps.clock
        self._calibration, self._rates, self._past = calibration, rates, past
        self._accountant = EnergyAccountant(
            cache.state, cache.timeline, calibration, settings.accounts, settings.saving
        )
        self._plan, self._readings = Plan(), Readings()
        self._changed = asyncio.Event()
        self._since: int | None = None  # all time before it is accounted for
        self._was_empty = False  # released, or without a node, since the last step
        self._began = math.inf  # what lies before it, another leader's metrics may have counted
        self._read_at = self._clock.monotonic()  # when a node last gave a figure

    def follow(self, plan: Plan, readings: Readings) -> None:
        """Take in a plan. Only a new measurement, or a fleet that comes or goes, means work."""
        if readings.power is not self._readings.power or not (plan.nodes and self._plan.nodes):
            self._changed.set()
        self._plan, self._readings = plan, readings
        self._was_empty |= not plan.nodes

    async def run(self) -> None:
        """Account and write until cancelled. A failure is logged, and the next reading is tried."""
        if not self._settings.accounts.enabled:
            return
        has_failed = False
        async with in_background(self.writer.run()):
            while True:
                await self._changed.wait()
                self._changed.clear()
                try:
                    await self.step()
                    has_failed = False
                except Exception:
                    self._deps.metrics.energy.failures.inc()
                    if not has_failed:
                        log.exception("cannot account for the energy; planning goes on")
                    has_failed = True

    async def step(self) -> None:
        """Account for the time up to the latest measurement."""
        now = int(self._clock.now())
        if self._since is None or abs(now - self._since) > LONGEST_ABSENCE:
            self._since = await self._resume(now)
        if self._since is None:
            return
        plan, readings = self._plan, self._readings
        if self._was_empty:
            self.writer.suspend()
            self._since, self._was_empty = max(self._since, now), not plan.nodes
            return
        if not readings.power or self._awaits_a_better(readings.power, readings):
            return
        until = int(readings.power.taken_at)
        self._began = min(self._began, until)
        missed = until - self._since > 2 * self._settings.measuring_interval + _LATE
        has_history = self._settings.node_power.source == "prometheus" and self._reads(readings)
        if missed and has_history and not await self._recover(plan, self._since, until):
            return
        await self._account(until, readings)

    async def _resume(self, now: int) -> int | None:
        since, self._began = await self.writer.resume(now), math.inf
        if since is not None and since < now:
            log.info("accounting from %s, which was %s ago", format_time(since), span(now - since))
            earliest = max(since, now - _LONGEST_RECOVERY) - self._settings.reading_window
            self._deps.cache.timeline.needed_since = earliest
            await recall_finished_pods(self._deps, self._client, earliest, now)
        elif since is not None and since > now + self._settings.measuring_interval:
            log.warning("the accounts reach to %s, and wait for this clock", format_time(since))
        return since

    def _awaits_a_better(self, power: PowerReadings, readings: Readings) -> bool:
        """Whether a later reading will tell more about the time since the last than this one."""
        source = self._settings.node_power.source
        if source == "http" and len(power.samples) == 1:
            return True  # without an earlier count of joules, it is at best the watts of an instant
        if source == "static" or self._reads(readings):
            self._read_at = self._clock.monotonic()
            return False
        return self._clock.monotonic() < self._read_at + LONGEST_BRIDGE

    def _reads(self, readings: Readings) -> bool:
        return not np.isnan(self._calibration.draw(readings).wall_w).all()

    async def _recover(self, plan: Plan, since: int, until: int) -> bool:
        """Account for the missed measurements, all but the last, from Prometheus' history.

        Returns false if it stops answering, so that the rest waits and does not become a gap.
        """
        first = max(since, until - int(_LONGEST_RECOVERY))
        step_s = max(self._settings.measuring_interval, (until - first) / _USUAL_STEPS)
        step = math.ceil(min(step_s, LONGEST_BRIDGE))
        await self._account(first, Readings())
        for at in range(first + step, until, step):
            if self._was_empty:
                break
            began = self._clock.cpu()
            if not self._reads(past := await self._past.measure(plan, at)):
                if not await self._past.answers(plan):
                    return False
                past = await self._past.measure(plan, at)  # it may have come back just now
            await self._account(at, past._replace(forecasts=self._readings.forecasts))
            await asyncio.sleep(_REST_PER_SECOND_OF_WORK * (self._clock.cpu() - began))
        return True

    async def _account(self, until: int, readings: Readings) -> None:
        assert self._since is not None
        window_s = self._settings.reading_window
        if self._was_empty:
            return
        for interval in self._accountant.account(self._since, until, readings, window_s):
            # One such figure would spoil the day's sums. The next reading bridges its time.
            if not math.isfinite(interval.total_j + interval.idle_j + sum(interval.saved_j)):
                raise ArithmeticError("a figure of the interval is not finite")
            rates = await self._rates.during(interval.start, interval.end, readings.facility)
            self.writer.add(interval, rates)
            self._since = int(interval.end)
            if interval.start >= self._began:
                self._deps.metrics.energy.count(interval, rates)
        self._deps.cache.timeline.needed_since = self._since - window_s
