"""Keeps each budget's status up to date, and announces changes of its conditions."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from joulie.api.budgets import FEASIBLE, BudgetStatus, PowerBudget
from joulie.api.core import reasons_of
from joulie.api.times import stamped
from joulie.api.units import Seconds
from joulie.control.budgets.status import LOWERING
from joulie.controller.dependencies import Dependencies
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.kube.events import EventRecorder
from joulie.kube.resources import POWER_BUDGETS
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)

_BETWEEN_FIGURES: Seconds = 2.0
_REST_PER_FIGURES: Seconds = 0.1  # so that hundreds of budgets leave the server to the ceilings
_BETWEEN_WRITES: Seconds = 0.01


class BudgetStatusWriter:
    """Writes the budgets' statuses, and an Event when one's conditions change."""

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        events: EventRecorder,
        may_write: Callable[[], bool],
    ) -> None:
        self._client = client
        self._budgets, self._clock = deps.cache.budgets, deps.clock
        self._events = events
        self._may_write = may_write
        self._wanted: Mapping[str, BudgetStatus] = {}
        self._wakeup = asyncio.Event()
        self._failure = ""

    def follow(self, wanted: Mapping[str, BudgetStatus]) -> None:
        """Work towards these statuses, by the name of the budget."""
        self._wanted = wanted
        self._wakeup.set()

    async def run(self) -> None:
        """Work until cancelled. New conditions go out at once, and new figures in their turn."""
        figures_due = 0.0
        while True:
            await wait_for_event(self._wakeup, _BETWEEN_FIGURES)
            figures_too, writes = self._clock.monotonic() >= figures_due, 0
            for name in list(self._wanted):
                budget, status = self._budgets.items.get(name), self._wanted.get(name)
                if not (budget and status and self._may_write()):
                    continue
                conditions = stamped(status.conditions, budget.status.conditions, self._clock.now())
                status = replace(status, conditions=conditions)
                is_urgent = _urgent_fields(status) != _urgent_fields(budget.status)
                if is_urgent or (figures_too and status != budget.status):
                    await self._write(budget, status)
                    await asyncio.sleep(_BETWEEN_WRITES)
                    writes += not is_urgent
            if figures_too:
                rest = max(_BETWEEN_FIGURES, writes * _REST_PER_FIGURES)
                figures_due = self._clock.monotonic() + rest

    async def _write(self, budget: PowerBudget, status: BudgetStatus) -> None:
        name, patch = budget.metadata.name, [{"op": "add", "path": "/status", "value": status}]
        try:
            written = await self._client.patch(POWER_BUDGETS, name, patch, subresource="status")
        except KubeError as exc:
            if type(exc).__name__ != self._failure:
                log.warning("cannot write a budget's status: %s", exc, extra={"budget": name})
            self._failure = type(exc).__name__
            await asyncio.sleep(exc.retry_after)
            return
        self._failure = ""
        self._budgets.wrote(written)
        self._announce(budget, status)

    def _announce(self, budget: PowerBudget, status: BudgetStatus) -> None:
        before = {condition.type: condition.reason for condition in budget.status.conditions}
        said = set()
        for condition in status.conditions:
            reason, holds = condition.reason, condition.status == "True"
            usual = reason == LOWERING or (holds and not (before and condition.type == FEASIBLE))
            if reason == before.get(condition.type) or reason in said or usual:
                continue
            said.add(reason)
            level = logging.INFO if holds else logging.WARNING
            log.log(level, "%s", condition.message, extra={"budget": budget.metadata.name})
            self._events.record_about(
                POWER_BUDGETS,
                budget.metadata,
                reason,
                condition.message,
                "Normal" if holds else "Warning",
            )


def _urgent_fields(status: BudgetStatus) -> object:
    return status.observed_generation, status.limit_watts, reasons_of(status.conditions)
