"""The leader's loop for the power budgets: from the caches to ceilings and statuses."""

import asyncio
import secrets
from collections.abc import Callable

from joulie.api.units import Seconds
from joulie.control.budgets.planner import BudgetPlan, BudgetPlanner
from joulie.controller.budgets.ceilings import CeilingWriter
from joulie.controller.budgets.statuses import BudgetStatusWriter
from joulie.controller.dependencies import Dependencies
from joulie.controller.measurements import Measurements
from joulie.kube.client import KubeClient
from joulie.kube.errors import Forbidden, NotFound
from joulie.kube.events import EventRecorder
from joulie.service.lifecycle import in_background

_LOOK: Seconds = 0.1  # at the local caches
_REST_PER_SECOND_OF_WORK = 3
# Pods and carbon intensity only steer the shares, so a new leader waits little for them.
_WAIT_FOR_INPUTS: Seconds = 3.0


class BudgetController:
    """Plans the budgets, and writes their ceilings and statuses, for one term as leader."""

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        measurements: Measurements,
        events: EventRecorder,
        leading: Callable[[], bool],
    ) -> None:
        self.plan: BudgetPlan | None = None  # None while the caches are not to be relied on
        self._cache, self._clock, self._metrics = deps.cache, deps.clock, deps.metrics.budgets
        self._measurements = measurements
        self._began = deps.clock.monotonic()
        self._planner = planner = BudgetPlanner(
            deps.cache.state, deps.settings.planning.budget_lead, secrets.token_hex(4)
        )

        def may_write() -> bool:
            return leading() and self._sees()

        self._statuses = BudgetStatusWriter(deps, client, events, may_write)
        self._ceilings = CeilingWriter(
            deps,
            client,
            may_write,
            lambda node, ceiling: planner.sent(node, ceiling, deps.clock.monotonic()),
        )

    async def run(self) -> None:
        """Work until cancelled."""
        try:
            async with in_background(self._ceilings.run(), self._statuses.run()):
                while True:
                    began = self._clock.cpu()
                    self.reconcile()
                    spent = self._clock.cpu() - began
                    await asyncio.sleep(_LOOK + _REST_PER_SECOND_OF_WORK * spent)
        finally:
            self._metrics.statuses = {}

    def reconcile(self) -> None:
        """Make one plan and, if it is a new one, hand it to those who carry it out."""
        if not self._sees() or self._awaits_inputs():
            self.plan, self._metrics.statuses = None, {}
            return
        self._cache.budgets.expire_assumed()
        last, clock, pods = self.plan, self._clock, self._cache.pods
        listing = not (pods.synced.is_set() or pods.failure)
        self.plan = plan = self._planner.plan(
            self._measurements.latest, clock.now(), clock.monotonic(), listing_pods=listing
        )
        if plan is not last:
            self._ceilings.follow(plan.ceilings)
            self._cache.set_unpowered(plan.unpowered)
            self._metrics.statuses = plan.statuses
            self._statuses.follow(plan.statuses)

    def has_watts_for(self, node: str) -> bool:
        """Whether a sleeping node may be powered on. Without a plan, only if there is no budget."""
        if self._cache.state.released:
            return True
        if self.plan:
            return self.plan.has_watts_for(node)
        # A cluster without the CRD, or without the right to it, must still wake its nodes.
        budgets = self._cache.budgets
        barred = isinstance(budgets.informer.failure, Forbidden | NotFound)
        return not budgets.items and (budgets.informer.current or barred)

    def _sees(self) -> bool:
        cache = self._cache
        needed = (cache.budgets, cache.nodes, cache.twins)
        watching = cache.hardware.current and all(each.informer.current for each in needed)
        return watching and cache.release.known

    def _awaits_inputs(self) -> bool:
        known = self._cache.pods.synced.is_set() and self._measurements.latest.facility
        return not known and self._clock.monotonic() < self._began + _WAIT_FOR_INPUTS
