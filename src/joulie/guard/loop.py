"""Runs one node's guard, which reads the load, decides on the taint, writes it and reports."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from joulie.api.core import Node
from joulie.api.errors import JoulieError
from joulie.devices.load import LoadAverages, Unreadable, load_per_cpu
from joulie.devices.pressure import read_pressure
from joulie.devices.settings import HostRoots
from joulie.guard.config import GuardConfig
from joulie.guard.metrics import Metrics
from joulie.guard.quota import TaintQuota
from joulie.guard.reports import GuardReporter, RemovalCause, explain
from joulie.guard.settings import Settings
from joulie.guard.tainter import Tainter
from joulie.kube.client import KubeClient, Scope
from joulie.kube.errors import Conflict, KubeError, NotFound, Unavailable
from joulie.kube.events import EventRecorder
from joulie.kube.informer import Informer
from joulie.kube.release import ReleaseWatch
from joulie.kube.resources import NODES
from joulie.nodecontrol.overload import (
    Assessment,
    Cooldown,
    TaintAction,
    advance_cooldown,
    assess,
    decide,
)
from joulie.service.lifecycle import in_background, wait_for_event

log = logging.getLogger(__name__)

# Between passes, so that a writer who fights over the taint cannot make us spin.
_SHORTEST_PAUSE_SECONDS = 0.5
# With the flush of Events, within a pod's default grace period of 30 s.
_UNTAINT_SECONDS = 20.0
_IDLE_UNTAINT_SECONDS = 3.0


class LoadReader:
    """Takes the load and pressure readings that have thresholds."""

    def __init__(self, names: Iterable[str], roots: HostRoots) -> None:
        self._sources = {
            "load" if n in LoadAverages._fields else n.partition(".")[0] for n in names
        }
        self._roots = roots
        self._failing: set[str] = set()

    def read(self) -> dict[str, float]:
        """Return the readings by name, leaving out those that cannot be taken."""
        readings: dict[str, float] = {}
        for source in self._sources:
            try:
                readings |= self._read(source)
            except Unreadable as exc:
                if source not in self._failing:
                    log.warning("%s; until it can be read, a taint's cooldown stands still", exc)
                self._failing.add(source)
            else:
                if source in self._failing:
                    log.info("readable again", extra={"source": source})
                self._failing.discard(source)
        return readings

    def _read(self, source: str) -> dict[str, float]:
        if source == "load":
            return load_per_cpu(self._roots.proc, self._roots.sys)._asdict()
        return read_pressure(self._roots.proc, source)


class Guard:
    """Taints one node while it is overloaded, and untaints it after the cooldown."""

    def __init__(
        self,
        client: KubeClient,
        config: GuardConfig,
        settings: Settings,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._clock = clock
        self._changed = asyncio.Event()
        self._load = LoadReader(config.thresholds, settings.roots)
        self._events = EventRecorder(client)
        self._report = GuardReporter(config, self._events, metrics)
        self._release = ReleaseWatch(client, self._changed.set)
        self._quota = None
        if config.max_tainted_nodes and not config.dry_run:
            self._quota = TaintQuota(
                client, config, settings.namespace, clock, self._report.cleared
            )
        self._tainter = Tainter(client, config, self._quota, self._changed.set)
        self._cooldown = Cooldown()
        self._retry_at = -math.inf
        self._selected: Informer[Node, bool] | None = None  # holds the node if it passes the filter
        if config.node_filter:
            scope = replace(Scope.named(config.node_name), labels=config.node_filter)
            self._selected = Informer(
                client, NODES, lambda _: True, scope, lambda *_: self._changed.set()
            )

    @property
    def _informed(self) -> bool:
        """Whether it is known if a release or `nodeFilter` forbids the taint."""
        return self._release.known and (not self._selected or self._selected.synced.is_set())

    def is_ready(self) -> bool:
        """Whether the node and the release marker have been read."""
        return self._informed and self._config.node_name in self._tainter.watch.items

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Run the watches and send Events during the block."""
        watches = [watch.run() for watch in (self._tainter.watch, self._selected) if watch]
        async with in_background(*watches, self._release.run(), self._events.run()):
            yield

    async def run(self) -> None:
        """Take a step at each poll or change until cancelled, and then remove the taint."""
        pause = min(_SHORTEST_PAUSE_SECONDS, self._config.poll_interval)
        async with self.watching():
            try:
                while True:
                    await self.step()
                    await asyncio.sleep(pause)
                    rest = self._config.poll_interval - pause if self._informed else 0
                    await wait_for_event(self._changed, rest)
            finally:
                await self._untaint_on_exit()

    async def step(self) -> None:
        """Take the readings, and bring the taint in line with them once."""
        config, assessment = self._config, self._assess()
        # The cooldown belongs to a taint, so one that we come to adopt gets all of it.
        cooldown = self._cooldown if self._report.tainted else Cooldown()
        self._cooldown = advance_cooldown(cooldown, assessment, self._clock(), config.poll_interval)
        if not self._informed or self._clock() < self._retry_at:
            return
        action, cause = (
            decide(assessment, self._cooldown, config.cooldown_period),
            RemovalCause.COOLDOWN,
        )
        if self._release.release_id:
            action, cause = TaintAction.CLEAR, RemovalCause.RELEASE
        elif self._selected and not self._selected.items:
            action, cause = TaintAction.CLEAR, RemovalCause.NODE_FILTER
        try:
            await self._act(action, assessment, cause)
        except KubeError as exc:
            self._retry_at = self._clock() + exc.retry_after
            self._report.api_result(exc)
        else:
            self._report.api_result(None)

    def _assess(self) -> Assessment:
        assessment = assess(self._load.read(), self._config.thresholds)
        self._report.readings(assessment)
        return assessment

    async def _act(self, action: TaintAction, assessment: Assessment, cause: RemovalCause) -> None:
        result = await self._tainter.converge(action, explain(assessment))
        self._report.result(result, assessment, cause)
        if self._quota and not result.tainted and not result.held_back:
            await self._quota.give_back()

    async def _untaint_on_exit(self) -> None:
        assessment = self._assess()
        urgent = self._report.tainted or assessment.overloaded
        try:
            async with asyncio.timeout(_UNTAINT_SECONDS if urgent else _IDLE_UNTAINT_SECONDS):
                await self._untaint_with_retries(assessment)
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

    async def _untaint_with_retries(self, assessment: Assessment) -> None:
        while True:
            with suppress(Unavailable, Conflict):
                return await self._act(TaintAction.CLEAR, assessment, RemovalCause.SHUTDOWN)
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
