"""Keeps each DemandResponse's status up to date, and announces its phases and its troubles."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec.structs import replace

from joulie.api.core import reasons_of
from joulie.api.demand_response import (
    FEASIBLE,
    MEASURED,
    TARGET_MET,
    DemandResponse,
    DemandResponseStatus,
)
from joulie.api.times import parse_time, stamped
from joulie.api.units import HOUR, Seconds
from joulie.control.planner import Plan
from joulie.controller.dependencies import Dependencies
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.kube.events import EventRecorder
from joulie.kube.patches import status_patch
from joulie.kube.resources import DEMAND_RESPONSES
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)

_TICK: Seconds = 1.0
_BETWEEN_FIGURES: Seconds = 15.0
_BETWEEN_DISTANT_FIGURES: Seconds = 600.0  # while the start is over an hour away
_AFTER_A_FAILURE: Seconds = 5.0
_BETWEEN_WRITES: Seconds = 0.02


class ResponseStatusWriter:
    """Writes the statuses of the plan, for one term of a leader."""

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        events: EventRecorder,
        may_write: Callable[[], bool],
    ) -> None:
        self._responses, self._clock, self._metrics = deps.cache.responses, deps.clock, deps.metrics
        self._client, self._events, self._may_write = client, events, may_write
        # These three are by UID, since an object may be replaced by another of its name.
        self._wanted: dict[str, DemandResponseStatus] = {}
        self._written_at: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._wakeup = asyncio.Event()
        self._failure = ""

    def follow(self, plan: Plan) -> None:
        """Work towards a plan that has just been made."""
        former, self._wanted = self._wanted, {}
        for name, response in self._responses.items.items():
            uid = response.metadata.uid
            # The last status of one that is over must go out, even if no later plan repeats it.
            last = former[uid] if uid in former and former[uid].phase == "Completed" else None
            if status := plan.shedding.statuses.get(name, last):
                self._wanted[uid] = status
        for times in (self._written_at, self._retry_at):
            for uid in times.keys() - self._wanted.keys():
                del times[uid]
        self._wakeup.set()

    async def run(self) -> None:
        """Work until cancelled."""
        while True:
            await wait_for_event(self._wakeup, _TICK)
            for name in list(self._responses.items):
                if await self.write(name):
                    await asyncio.sleep(_BETWEEN_WRITES)

    async def write(self, name: str) -> bool:
        """Send a status if one is due: at once for a new phase or condition, else in its turn."""
        response, now = self._responses.items.get(name), self._clock.monotonic()
        if not response or (uid := response.metadata.uid) not in self._wanted:
            return False
        stored, wanted = response.status, self._wanted[uid]
        conditions = stamped(wanted.conditions, stored.conditions, self._clock.now())
        status = replace(wanted, conditions=conditions)
        is_distant = self._clock.now() + HOUR < (parse_time(response.spec.start) or 0.0)
        can_wait = is_distant and status.preview == stored.preview
        rest_s = _BETWEEN_DISTANT_FIGURES if can_wait else _BETWEEN_FIGURES
        has_rested = now >= self._written_at.get(uid, -math.inf) + rest_s
        is_due = _urgent_fields(status) != _urgent_fields(stored) or (
            has_rested and status != stored
        )
        if not (is_due and now >= self._retry_at.get(uid, now) and self._may_write()):
            return False
        patch = status_patch(uid, status)
        try:
            written = await self._client.patch(DEMAND_RESPONSES, name, patch, subresource="status")
        except KubeError as exc:
            self._retry_at[uid] = now + _AFTER_A_FAILURE + exc.retry_after
            self._metrics.writes.labels("report_demand_response", "error").inc()
            if type(exc).__name__ != self._failure and name in self._responses.items:
                self._failure = type(exc).__name__
                log.warning("cannot write the status of DemandResponse %s: %s", name, exc)
            return True
        self._failure, self._written_at[uid] = "", now
        self._metrics.writes.labels("report_demand_response", "success").inc()
        self._responses.wrote(written)
        for kind, reason, message in _announcements(response, status):
            level = logging.INFO if kind == "Normal" else logging.WARNING
            log.log(level, "%s", message, extra={"demandResponse": name})
            self._events.record_about(DEMAND_RESPONSES, response.metadata, reason, message, kind)
        return True


def _urgent_fields(status: DemandResponseStatus) -> object:
    """What is written without delay."""
    return status.observed_generation, status.phase, reasons_of(status.conditions)


def _announcements(
    response: DemandResponse, status: DemandResponseStatus
) -> Iterator[tuple[Literal["Normal", "Warning"], str, str]]:
    if status.phase and status.phase != response.status.phase:
        dry = " This is a dry run, which sheds nothing." * response.spec.dry_run
        yield "Normal", status.phase, _phase_message(response, status) + dry
    failed = {each.type for each in response.status.conditions if each.status == "False"}
    for each in status.conditions:
        if each.status == "False" and each.type in {FEASIBLE, MEASURED} - failed:
            yield "Warning", each.reason, each.message


def _phase_message(response: DemandResponse, status: DemandResponseStatus) -> str:
    spec, watts = response.spec, status.target_watts
    target = "its target" if watts is None else f"{watts:,.0f} W"
    match status.phase:
        case "Pending":
            return f"Its window is from {spec.start} to {spec.end}."
        case "Shedding":
            return f"Power is being brought under {target} until {spec.end}."
        case "Recovering":
            return "Its window has ended, and power returns gradually."
    outcome = (f" {each.message}" for each in status.conditions if each.type == TARGET_MET)
    return "It is over." + "".join(outcome)
