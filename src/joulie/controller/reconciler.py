"""What the leading replica does: measure, plan and write, each at its own pace.

They are separate loops, so that neither a slow Prometheus nor a long queue of writes delays the
plan that lifts a cap.
"""

import asyncio
import time
from dataclasses import dataclass

from joulie.api.units import Seconds
from joulie.control.columns import NodeClass
from joulie.control.status import LONGEST_MEASURING_INTERVAL
from joulie.control.topology import Facility
from joulie.controller.cluster import ClusterCache
from joulie.controller.facility import FacilityMeter
from joulie.controller.metrics import Metrics
from joulie.controller.plan_diff import PlanDiff
from joulie.controller.planner import Plan, Planner, PowerRound
from joulie.controller.power import PowerMeter
from joulie.controller.settings import Settings
from joulie.controller.sleep.controller import NodePowerController
from joulie.controller.writer import Writer
from joulie.service.lifecycle import in_background, wait_for_event

_HEALTH_POLL: Seconds = 1.0
_LEAST_REST: Seconds = 0.05
_REST_PER_SECOND_OF_WORK = 4  # so a storm of changes takes at most a fifth of a core to plan


@dataclass(frozen=True)
class Meters:
    power: PowerMeter
    facility: FacilityMeter | None


class Reconciler:
    """One term of office. It starts from the caches and remembers nothing of an earlier one."""

    def __init__(
        self,
        settings: Settings,
        cluster: ClusterCache,
        meters: Meters,
        writer: Writer,
        sleeper: NodePowerController,
        metrics: Metrics,
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._meters = meters
        self._writer = writer
        self._sleeper = sleeper
        self._metrics = metrics
        self._planner = Planner(cluster, settings)
        self._plan = Plan()
        self._has_nodes = asyncio.Event()
        # None until first measured: a new leader must not replace good figures with none.
        self._power: PowerRound | None = None
        self._facility = None if meters.facility else Facility()

    async def run(self) -> None:
        measuring = min(self._settings.interval, LONGEST_MEASURING_INTERVAL)
        works = [self._writer.run(), self._sleeper.run(), self._measure_power_every(measuring)]
        if self._meters.facility:
            works.append(self._poll(self._meters.facility))
        self._metrics.leader.set(1)
        try:
            async with in_background(*works):
                await self._plan_on_change()
        finally:
            self._metrics.leader.set(0)
            self._metrics.show(Plan(), {})
            if self._meters.facility:
                self._meters.facility.export({})

    async def _plan_on_change(self) -> None:
        planned_for = None
        while True:
            changed = await wait_for_event(self._cluster.changed, self._until_next_look())
            circumstances = self._circumstances()
            if changed or circumstances != planned_for:
                planned_for = circumstances
                spent = self._pass()
                await asyncio.sleep(max(_LEAST_REST, _REST_PER_SECOND_OF_WORK * spent))

    def _circumstances(self) -> object:
        """What can change the plan without any object changing."""
        swaps = self._settings.partition.policy == "rule_swap_v1"
        return (
            self._cluster.can_plan(time.monotonic()),
            [informer.current for informer in self._cluster.informers],
            self._cluster.unpowered,
            time.time() >= self._plan.recheck_at and self._plan.recheck_at,
            swaps and time.time() // self._settings.interval,
            # Measurements bring regular passes, but an empty fleet has none.
            not self._plan.targets and time.time() // LONGEST_MEASURING_INTERVAL,
        )

    def _until_next_look(self) -> Seconds:
        interval = self._settings.interval
        return min(_HEALTH_POLL, interval - time.time() % interval)

    def _pass(self) -> Seconds:
        cluster, began = self._cluster, time.thread_time()
        if not cluster.can_plan(time.monotonic()):
            self._writer.follow(None)
            self._sleeper.follow(None)
            return 0.0
        cluster.nodes.expire_assumed()
        cluster.twins.expire_assumed()
        self._plan = self._planner.plan(self._power, self._facility, time.time())
        backlog = PlanDiff(cluster, self._settings, self._plan)
        self._writer.follow(backlog)
        self._sleeper.follow(self._plan)
        self._metrics.show(self._plan, backlog.updated_at)
        if self._plan.targets:
            self._has_nodes.set()
        else:
            self._has_nodes.clear()
        spent = time.thread_time() - began
        self._metrics.passes.observe(spent)
        return spent

    async def _measure_power_every(self, interval: Seconds) -> None:
        while True:
            if not self._has_nodes.is_set():
                self._power = None
                await self._has_nodes.wait()
            began, targets = time.monotonic(), self._plan.targets
            fleet = {
                node: target.intent.situation.facts
                for node, target in targets.items()
                if self._plan.sleep_phases.get(node) != "asleep"
            }
            self._power = await self._meters.power.measure(fleet)
            self._cluster.changed.set()
            for node, target in targets.items():
                if target.intent.node_class is NodeClass.DRAINING:
                    self._metrics.count_transition(
                        node, NodeClass.PERFORMANCE, NodeClass.ECO, "deferred"
                    )
            await asyncio.sleep(began + interval - time.monotonic())

    async def _poll(self, facility: FacilityMeter) -> None:
        while True:
            began = time.monotonic()
            self._facility = await facility.measure()
            self._cluster.changed.set()
            await asyncio.sleep(began + self._settings.facility.interval - time.monotonic())
