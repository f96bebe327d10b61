"""The leader's loop for the power budgets: from the caches to ceilings and statuses."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from joulie.api.budgets import PowerBudget
from joulie.api.hardware import Ceiling
from joulie.api.units import Seconds
from joulie.control.budgets.allocator import BudgetAllocator
from joulie.control.budgets.coverage import Coverage, tabulate
from joulie.control.budgets.ratings import NodeLiveness
from joulie.control.budgets.schedule import limit_at, steady_carbon
from joulie.control.budgets.status import budget_statuses
from joulie.controller.assume_cache import AssumeCache
from joulie.controller.budgets.metrics import Metrics
from joulie.controller.budgets.reporter import BudgetStatusWriter
from joulie.controller.budgets.requests import Requests
from joulie.controller.budgets.sender import CeilingWriter
from joulie.controller.budgets.survey import Survey
from joulie.controller.cluster import ClusterCache
from joulie.controller.reconciler import Meters
from joulie.controller.settings import Settings
from joulie.kube.client import KubeClient
from joulie.kube.errors import Forbidden, NotFound
from joulie.kube.events import EventRecorder
from joulie.kube.informer import whole
from joulie.kube.resources import POWER_BUDGETS
from joulie.service.lifecycle import in_background

_LOOK: Seconds = 0.1  # at the local caches
_REST_PER_SECOND_OF_WORK = 3
_LONGEST_WITHOUT_PASS: Seconds = 10.0
# Pods and carbon intensity only steer the shares, so a new leader waits little for them.
_WAIT_FOR_INPUTS: Seconds = 3.0


def watch_budgets(client: KubeClient) -> AssumeCache[PowerBudget]:
    return AssumeCache(client, POWER_BUDGETS, whole, lambda *_: None)


@dataclass(frozen=True)
class Dependencies:
    """What outlasts a term of office."""

    settings: Settings
    client: KubeClient
    cluster: ClusterCache
    budgets: AssumeCache[PowerBudget]
    meters: Meters
    metrics: Metrics


class BudgetController:
    def __init__(
        self, around: Dependencies, events: EventRecorder, leading: Callable[[], bool]
    ) -> None:
        settings, client, cluster = around.settings, around.client, around.cluster
        self._around = around
        self._allocator = books = BudgetAllocator(secrets.token_hex(4))
        self._coverage = Coverage()
        self._survey = Survey(cluster, settings)
        self._requests = Requests(client, settings.profile_label)
        self._reporter = BudgetStatusWriter(
            client, around.budgets, events, lambda: leading() and self._sees()
        )
        self._sender = CeilingWriter(
            client,
            cluster,
            settings.budgets.qps,
            around.metrics,
            lambda: leading() and self._sees(),
            lambda node, ceiling: books.sent(node, ceiling, time.monotonic()),
        )
        self._carbon = math.nan
        self._waiting = False
        cluster.unpowered_is_stale = True

    async def run(self) -> None:
        try:
            async with in_background(self._sender.run(), self._reporter.run()):
                await self._pass_while(lambda: not self._around.budgets.items)
                self._around.cluster.unpowered_is_stale = True
                # Only a cluster with budgets pays for this second watch of the pods.
                async with in_background(self._requests.informer.run()):
                    await self._wait_for_inputs()
                    await self._pass_while(lambda: True)
        finally:
            self._around.metrics.statuses = {}

    def _sees(self) -> bool:
        cluster = self._around.cluster
        needed = (self._around.budgets, cluster.nodes, cluster.twins)
        watching = cluster.hardware.current and all(each.informer.current for each in needed)
        return watching and cluster.release.known

    def _may_have_budgets(self) -> bool:
        """A cluster without the CRD, or without the right to it, must still wake its nodes."""
        budgets = self._around.budgets
        barred = isinstance(budgets.informer.failure, Forbidden | NotFound)
        return bool(budgets.items) or not (budgets.informer.current or barred)

    async def _wait_for_inputs(self) -> None:
        facility, until = self._around.meters.facility, time.monotonic() + _WAIT_FOR_INPUTS
        while time.monotonic() < until:
            if self._requests.informer.synced.is_set() and not (
                facility and facility.carbon is None
            ):
                return
            await asyncio.sleep(_LOOK)

    async def _pass_while(self, condition: Callable[[], bool]) -> None:
        planned_for = None
        while condition():
            began = time.thread_time()
            if not self._sees():
                planned_for = None
                self._around.metrics.statuses = {}
                self._around.cluster.unpowered_is_stale = self._may_have_budgets()
            elif (circumstances := self._circumstances()) != planned_for or self._waiting:
                planned_for = circumstances
                self._pass()
            await asyncio.sleep(_LOOK + _REST_PER_SECOND_OF_WORK * (time.thread_time() - began))

    def _circumstances(self) -> object:
        """Cheap to take and to compare, since unchanged objects are the same objects."""
        around, now = self._around, time.time()
        cluster, budgets = around.cluster, around.budgets.items
        if not budgets:
            return now // _LONGEST_WITHOUT_PASS
        facility = around.meters.facility
        reading = facility.carbon if facility else None
        self._carbon = steady_carbon(math.nan if reading is None else reading, self._carbon)
        timed = any(b.spec.windows or b.spec.carbon_steps for b in budgets.values())
        return (
            now // (1 if timed else _LONGEST_WITHOUT_PASS),
            cluster.release.release_id,
            around.meters.power.latest,
            [budget.metadata.generation for budget in budgets.values()],
            [budget.metadata.uid for budget in budgets.values()],
            [each.copy() for each in (cluster.nodes.items, cluster.hardware.items)],
            [each.copy() for each in (cluster.twins.items, self._requests.loads)],
        )

    def _pass(self) -> None:
        around, now = self._around, time.time()
        cluster, lead = around.cluster, around.settings.budgets.lead
        around.budgets.expire_assumed()
        budgets = list(around.budgets.items.values())
        specs = [budget.spec for budget in budgets]
        labels = {name: node.metadata.labels for name, node in cluster.nodes.items.items()}
        covering = self._coverage.follow(specs, labels)
        members = self._survey.members(
            {name: [specs[row] for row in rows] for name, rows in covering.items()},
            self._requests.loads,
            now,
        )
        table = tabulate(specs, members, covering)
        planned = [limit_at(spec, now, self._carbon, lead) for spec in specs]
        outcome = self._allocator.plan(table, [limit.watts for limit in planned], time.monotonic())
        self._waiting = outcome.waiting

        released = bool(cluster.release.release_id)
        self._sender.follow({} if released else outcome.unsent | self._lifts(covering))
        unpowered = frozenset(
            member.name
            for member, reserved in zip(members, outcome.allocation.reserved.tolist(), strict=True)
            if member.liveness is NodeLiveness.OFF and not reserved
        )
        cluster.unpowered_is_stale = False
        if unpowered != cluster.unpowered:
            cluster.unpowered = unpowered
            cluster.changed.set()
        limits = [limit_at(spec, now, self._carbon) for spec in specs]
        judged = budget_statuses(
            table, outcome, limits, planned, around.meters.power.latest, released
        )
        around.metrics.statuses = statuses = {
            budget.metadata.name: replace(status, observed_generation=budget.metadata.generation)
            for budget, status in zip(budgets, judged, strict=True)
        }
        self._reporter.follow(statuses)

    def _lifts(self, covering: dict[str, tuple[int, ...]]) -> dict[str, Ceiling]:
        """For the nodes that have a ceiling and no budget. One without a Node may still be on."""
        cluster, lifts = self._around.cluster, {}
        for hardware in cluster.hardware.items.values():
            node, given, status = hardware.spec.node_name, hardware.spec.ceiling, hardware.status
            if given:
                bound = bool(given.cpu_watts_per_socket or given.gpu_watts)
            else:
                bound = bool(status.cpu.ceiling or status.gpu.ceiling)
            if bound and node not in covering and node in cluster.nodes.items:
                lifts[node] = self._allocator.lifting()
        return lifts
