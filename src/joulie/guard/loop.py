"""One node's guard: read, decide, act, report."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from joulie.api.errors import JoulieError
from joulie.guard.ceiling import Ceiling
from joulie.guard.config import Config
from joulie.guard.metrics import Metrics
from joulie.guard.reports import Cause, Reporter, explain
from joulie.guard.sensors import Sensors
from joulie.guard.settings import Settings
from joulie.guard.tainter import Tainter
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError, NotFound, Unavailable
from joulie.kube.events import EventRecorder
from joulie.kube.release import ReleaseWatch
from joulie.nodecontrol.overload import Assessment, Cooldown, Wish, assess, cool, decide
from joulie.service.lifecycle import in_background, wait_for_event

log = logging.getLogger(__name__)

# Between passes, so that a writer who fights over the taint cannot make us spin.
_SHORTEST_PAUSE_SECONDS = 0.5
# With the flush of Events, within a pod's default grace period of 30 s.
_WITHDRAWAL_SECONDS = 20.0
_IDLE_WITHDRAWAL_SECONDS = 3.0


class Guard:
    def __init__(
        self,
        client: KubeClient,
        config: Config,
        settings: Settings,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._clock = clock
        self._changed = asyncio.Event()
        self._sensors = Sensors(config.thresholds, settings.roots)
        self._events = EventRecorder(client)
        self._report = Reporter(config, self._events, metrics)
        self._release = ReleaseWatch(client, self._changed.set)
        self._ceiling = None
        if config.max_tainted_nodes and not config.dry_run:
            self._ceiling = Ceiling(client, config, settings.namespace, clock, self._report.cleared)
        self._tainter = Tainter(client, config, self._ceiling, self._changed.set)
        self._cooldown = Cooldown()

    def is_ready(self) -> bool:
        return self._release.known and self._config.node_name in self._tainter.watch.items

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        async with in_background(
            self._tainter.watch.run(), self._release.run(), self._events.run()
        ):
            yield

    async def run(self) -> None:
        """Until cancelled, which takes the taint off."""
        pause = min(_SHORTEST_PAUSE_SECONDS, self._config.poll_interval)
        async with self.watching():
            try:
                while True:
                    await self.step()
                    await asyncio.sleep(pause)
                    rest = self._config.poll_interval - pause if self._release.known else 0
                    await wait_for_event(self._changed, rest)
            finally:
                await self._withdraw()

    async def step(self) -> None:
        config, assessment = self._config, self._assess()
        # The cooldown belongs to a taint, so one that we come to adopt gets all of it.
        cooldown = self._cooldown if self._report.tainted else Cooldown()
        self._cooldown = cool(cooldown, assessment, self._clock(), config.poll_interval)
        if not self._release.known:
            return
        wish, cause = decide(assessment, self._cooldown, config.cooldown_period), Cause.COOLDOWN
        if self._release.release_id:
            wish, cause = Wish.CLEAR, Cause.RELEASE
        try:
            await self._act(wish, assessment, cause)
        except KubeError as exc:
            self._report.api_result(exc)
        else:
            self._report.api_result(None)

    def _assess(self) -> Assessment:
        assessment = assess(self._sensors.read(), self._config.thresholds)
        self._report.readings(assessment)
        return assessment

    async def _act(self, wish: Wish, assessment: Assessment, cause: Cause) -> None:
        outcome = await self._tainter.converge(wish, explain(assessment))
        self._report.outcome(outcome, assessment, cause)
        if self._ceiling and not outcome.tainted and not outcome.held_back:
            await self._ceiling.give_back()

    async def _withdraw(self) -> None:
        assessment = self._assess()
        urgent = self._report.tainted or assessment.overloaded
        try:
            async with asyncio.timeout(_WITHDRAWAL_SECONDS if urgent else _IDLE_WITHDRAWAL_SECONDS):
                await self._insist_on_clearing(assessment)
        except NotFound:
            log.info("the node is gone")
        except (KubeError, TimeoutError) as exc:
            failure = str(exc) or "the API server did not answer in time"
            node, taint = self._config.node_name, self._config.taint
            if self._report.tainted:
                raise JoulieError(
                    f"{node} is still tainted ({failure}); start the guard again, or run "
                    f"`kubectl taint node {node} {taint.key}:{taint.effect}-`"
                ) from exc
            log.warning("could not tidy up before stopping: %s", failure)

    async def _insist_on_clearing(self, assessment: Assessment) -> None:
        while True:
            with suppress(Unavailable, Conflict):
                return await self._act(Wish.CLEAR, assessment, Cause.SHUTDOWN)
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
