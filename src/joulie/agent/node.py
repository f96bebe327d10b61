"""One node's loops. Each control runs its own passes, so that a hung GPU never delays the CPU.

A pass is: survey the devices, take the orders, enforce them or give back. Reports follow apart.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from joulie.agent.inventory import summarised
from joulie.agent.journal import Journal, JournalFile
from joulie.agent.metrics import CAP_RESULTS, Metrics, NodeMetrics
from joulie.agent.reports import HEARTBEAT_SECONDS, Reports
from joulie.agent.settings import Settings
from joulie.agent.view import ClusterView
from joulie.api.core import Node, ObjectMeta
from joulie.api.hardware import HardwareStatus, ReleaseReport
from joulie.api.twin import ControlResult
from joulie.devices.faults import DeviceError
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.nodecontrol.orders import (
    Orders,
    Situation,
    ceiling_to_keep,
    has_managed_label,
    orders_for,
)
from joulie.service.lifecycle import in_background, wait_for_event

log = logging.getLogger(__name__)

_FIRST_SURVEY_SECONDS = 2.0
_BETWEEN_REPORTS_SECONDS = 0.2
_RETRY_SECONDS = 5.0
_TROUBLES = {"blocked", "error", "refused", "contended", "not-applied", "unsupported"}
_PATIENCE_UNDER_A_CEILING_SECONDS = 1.0


class Control(Protocol):
    """One thing that the agent enforces. It journals each change before making it."""

    @property
    def name(self) -> str:
        """Its field in `ControlStatus`."""

    async def survey(self, node: Node) -> None:
        """Read the devices, and change nothing."""

    async def enforce(self, orders: Orders) -> ControlResult | None:
        """Follow the spec, and give back whatever it does not ask for."""

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        """Add what the last survey found."""


@dataclass(frozen=True)
class Shared:
    """What all nodes of one process have in common."""

    settings: Settings
    client: KubeClient
    view: ClusterView
    metrics: Metrics


@dataclass
class _Lane:
    control: Control
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    surveyed: asyncio.Event = field(default_factory=asyncio.Event)
    obeyed: Orders | None = None  # those of its last finished pass
    result: ControlResult | None = None


def _is_trouble(result: ControlResult | None) -> bool:
    return result is not None and result.result in _TROUBLES


class NodeAgent:
    def __init__(
        self,
        name: str,
        shared: Shared,
        keeper: str,
        file: JournalFile | None,
        controls: Callable[[Journal, NodeMetrics], Sequence[Control]],
    ) -> None:
        self._name = name
        self._settings, self._view = shared.settings, shared.view
        self._metrics = shared.metrics.of(name)
        self._reports = Reports(shared.client, shared.view, name)
        self._journal = Journal(keeper, file, self._publish_journal)
        self._has_file = file is not None
        self._lanes = [_Lane(control) for control in controls(self._journal, self._metrics)]
        self._report_due = asyncio.Event()
        self._recovered = False
        self._stopping = False
        self._orders: Orders | None = None
        self._node = Node(ObjectMeta(name))
        self._failing_writes: set[str] = set()
        self._journalling: set[asyncio.Timeout] = set()
        self._metrics.count(self._metrics.all.pass_errors, amount=0)

    async def run(self) -> None:
        """Returns after `stop`, once the node has been given back as far as that is possible."""
        try:
            async with in_background(self._keep_reporting()):
                await asyncio.gather(*map(self._keep_passing, self._lanes))
            if self._journal.ceiling:
                log.info("leaving the power budgets' ceiling in force", extra=self._about())
            elif held := self._journal.entries():
                log.warning("leaving with settings not given back", extra=self._about(keys=[*held]))
            if self._view.node(self._name) or self._view.hardware(self._name):
                await self._report()
        finally:
            self._metrics.clear()

    def stop(self) -> None:
        self._stopping = True
        self.notice()

    def notice(self) -> None:
        """Take in the cluster's state, and wake whatever it concerns."""
        view, journal = self._view, self._journal
        hardware = view.hardware(self._name)
        if view.known and not self._recovered:
            journal.recover(hardware.status.journal if hardware else None)
            self._recovered = True
            self._orders = None  # a release seen before now was obeyed without these entries
        if view.known:
            given = hardware.spec.ceiling if hardware else None
            journal.note_ceiling(ceiling_to_keep(journal.ceiling, given, bool(view.release_id)))
        node, twin = view.node(self._name) or Node(ObjectMeta(self._name)), view.twin(self._name)
        if view.known and twin and has_managed_label(node.metadata.labels):
            journal.note_managed_twin(twin.uid)
        situation = Situation(
            known=view.known,
            timed_out=view.timed_out,
            stopping=self._stopping,
            release_id=view.release_id,
            labels=node.metadata.labels,
            twin=twin.spec if twin else None,
            twin_was_managed=twin is not None and twin.uid == journal.managed_twin,
            ceiling=journal.ceiling,
            slow_start=view.slow_start,
        )
        orders = orders_for(situation, self._settings.reserved_label)
        if (orders, node) != (self._orders, self._node):
            self._orders, self._node = orders, node
            for lane in self._lanes:
                lane.wake.set()
            self._abandon_journalling_if_moot()
        self._report_due.set()

    async def _keep_passing(self, lane: _Lane) -> None:
        while True:
            await self._pass(lane)
            if lane.obeyed and lane.obeyed.stopping:
                return
            self._report_due.set()
            await wait_for_event(lane.wake, self._settings.reconcile_interval)

    async def _pass(self, lane: _Lane) -> None:
        orders, node = self._orders, self._node
        try:
            await lane.control.survey(node)
            if self._orders is None or node != self._node:
                return  # `notice` wakes the lane for another
            await self._wait_for_first_surveys(lane)
            if (orders := self._orders) is None:
                return
            result = await lane.control.enforce(orders)
        except Exception as exc:
            log.exception("the %s pass failed", lane.control.name, extra=self._about())
            lane.surveyed.set()
            result = ControlResult("none", "error", f"internal error: {exc!r}")
        if result and result != lane.result:
            level = logging.WARNING if result.result in _TROUBLES else logging.INFO
            about = self._about(backend=result.backend, detail=result.message)
            log.log(level, "%s: %s", lane.control.name, result.result, extra=about)
        if orders and orders.ceiling and _is_trouble(result) and not _is_trouble(lane.result):
            lane.wake.set()  # the other devices must make up for this one at once
        lane.obeyed, lane.result = orders, result
        metrics = self._metrics
        if result and result.result == "error":
            metrics.count(metrics.all.pass_errors)
        if result and lane.control.name in ("cpu", "gpu"):
            metrics.choose(metrics.all.cap_result, result.result, CAP_RESULTS, lane.control.name)

    async def _wait_for_first_surveys(self, lane: _Lane) -> None:
        """Briefly, so that the first NodeHardware does not lack the slower devices."""
        if not lane.surveyed.is_set():
            lane.surveyed.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_SURVEY_SECONDS):
                    for other in self._lanes:
                        await other.surveyed.wait()

    async def _keep_reporting(self) -> None:
        for lane in self._lanes:
            await lane.surveyed.wait()
        while True:
            pause = _RETRY_SECONDS if self._failing_writes else HEARTBEAT_SECONDS / 10
            await wait_for_event(self._report_due, pause)
            await self._report()
            await asyncio.sleep(_BETWEEN_REPORTS_SECONDS)

    async def _report(self) -> None:
        self._journal.save()
        self._metrics.set(self._metrics.all.held, len(self._journal.entries()))
        # Until its copy of the journal has been read, NodeHardware must not be overwritten.
        if not self._recovered:
            return
        # Taken first, so that NodeHardware already shows what a result on the twin speaks of.
        results = {lane.control.name: lane.result for lane in self._lanes if lane.obeyed}
        writes: dict[str, Callable[[], Awaitable[object]]] = {
            "NodeHardware": lambda: self._reports.hardware(self._hardware_status),
            "NodeTwin": lambda: self._reports.results(results),
        }
        for kind, write in writes.items():
            try:
                await write()
                self._failing_writes.discard(kind)
            except KubeError as exc:
                self._note_failed_write(kind, exc)

    async def _publish_journal(self) -> None:
        if not (self._journal.ceiling and self._has_file):
            await self._store_journal()
        elif self._recovered:
            # A ceiling must hold without the API server, so for now the file alone will do.
            with suppress(DeviceError, TimeoutError):
                async with asyncio.timeout(_PATIENCE_UNDER_A_CEILING_SECONDS):
                    await self._store_journal()

    async def _store_journal(self) -> None:
        cause = "the original settings cannot be stored in NodeHardware, so nothing is changed"
        try:
            async with asyncio.timeout(None) as patience:
                self._journalling.add(patience)
                self._abandon_journalling_if_moot()
                try:
                    stored = await self._reports.hardware(self._hardware_status)
                finally:
                    self._journalling.discard(patience)
        except TimeoutError as exc:
            raise DeviceError("the plan was withdrawn before it was carried out") from exc
        except KubeError as exc:
            self._note_failed_write("NodeHardware", exc)
            raise DeviceError(cause, "the agent's log has the API server's answer") from exc
        if stored.journal is None:
            raise DeviceError(cause, "its CRD is too old: apply the CRDs of this version")

    def _abandon_journalling_if_moot(self) -> None:
        """Giving back must not wait behind a request to an API server that hangs."""
        orders = self._orders
        while self._journalling and orders and not (orders.spec or orders.ceiling):
            self._journalling.pop().reschedule(0)

    def _hardware_status(self) -> HardwareStatus:
        status = HardwareStatus()
        for lane in self._lanes:
            status = lane.control.describe(status)
        return replace(
            summarised(status),
            journal=self._journal.snapshot(),
            release=self._release_report(),
            stopped=all(lane.obeyed and lane.obeyed.stopping for lane in self._lanes),
        )

    def _release_report(self) -> ReleaseReport | None:
        release_id = self._view.release_id
        obeyed = {lane.obeyed.release_id if lane.obeyed else None for lane in self._lanes}
        if release_id is None or obeyed != {release_id}:
            return None
        if not (held := self._journal.entries()):
            return ReleaseReport(release_id, confirmed=True)
        results = (lane.result for lane in self._lanes)
        causes = [each.message for each in results if each and each.result in _TROUBLES]
        message = "; ".join(causes) or (
            f"an earlier run changed {min(held)}, which this agent is set not to write; "
            "run it with that run's settings"
        )
        return ReleaseReport(release_id, confirmed=False, message=message)

    def _note_failed_write(self, kind: str, failure: KubeError) -> None:
        self._metrics.count(self._metrics.all.write_errors, kind)
        if kind not in self._failing_writes:
            log.warning("cannot write the %s: %s", kind, failure, extra=self._about())
        self._failing_writes.add(kind)

    def _about(self, **fields: object) -> dict[str, object]:
        return {"node": self._name, **fields}
