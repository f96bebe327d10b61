"""Runs one node's controls, each in its own loop, so that a hung GPU never delays the CPU.

A pass discovers the devices and enforces the desired state. Another task reports the results.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from joulie.agent.inventory import with_summary
from joulie.agent.journal import Journal, JournalFile
from joulie.agent.metrics import CAP_RESULTS, Metrics, NodeMetrics
from joulie.agent.settings import Settings
from joulie.agent.status import HEARTBEAT_SECONDS, StatusWriter
from joulie.agent.view import ClusterView
from joulie.api.core import Node, ObjectMeta
from joulie.api.hardware import HardwareStatus, ReleaseReport
from joulie.api.twin import ControlResult
from joulie.api.units import Seconds
from joulie.devices.faults import DeviceError
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.nodecontrol.desired_state import (
    AgentInputs,
    DesiredState,
    ceiling_to_keep,
    desired_state_for,
    has_managed_label,
)
from joulie.nodecontrol.governor_state import LOCK_SETTLE_SECONDS, SAMPLES_TO_VERIFY
from joulie.service.lifecycle import in_background, wait_for_event

log = logging.getLogger(__name__)

_FIRST_DISCOVERY_SECONDS = 2.0
_BETWEEN_REPORTS_SECONDS = 0.2
_RETRY_SECONDS = 5.0
_FAILED_RESULTS = {"blocked", "error", "refused", "contended", "not-applied", "unsupported"}
_JOURNAL_TIMEOUT_UNDER_CEILING_SECONDS = 1.0


class HardwareControl(Protocol):
    """One thing that the agent enforces. It journals each change before making it."""

    @property
    def name(self) -> str:
        """The control's field in `ControlStatus`."""

    def recover(self, stored: HardwareStatus) -> None:
        """Go on from what an earlier agent wrote in NodeHardware, beside the journal."""

    async def discover(self, node: Node) -> None:
        """Read the devices, and change nothing."""

    async def enforce(self, desired: DesiredState) -> ControlResult | None:
        """Follow the desired state, and give back whatever it does not ask for."""

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        """Add what the last discovery found to NodeHardware's status."""


@dataclass(frozen=True)
class AgentContext:
    """What all nodes of one process have in common."""

    settings: Settings
    client: KubeClient
    view: ClusterView
    metrics: Metrics


@dataclass
class _ControlLoop:
    """The state of one control's loop: when to wake it, and how its last pass ended."""

    control: HardwareControl
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    discovery_done: asyncio.Event = field(default_factory=asyncio.Event)
    enforced: DesiredState | None = None  # those of its last finished pass
    result: ControlResult | None = None
    passes: int = 0  # since the desired state last changed

    def finish(self, desired: DesiredState | None, result: ControlResult | None) -> None:
        """Note how a pass has ended."""
        self.passes = self.passes + 1 if desired == self.enforced else 1
        self.enforced, self.result = desired, result

    def pause(self, interval: Seconds) -> Seconds:
        """The time to the next pass. The controller waits for a new clock lock to be verified."""
        unverified = self.result is not None and self.result.result == "applied-unverified"
        is_verifying = unverified and self.passes <= SAMPLES_TO_VERIFY
        return min(interval, LOCK_SETTLE_SECONDS) if is_verifying else interval


def _is_failure(result: ControlResult | None) -> bool:
    return result is not None and result.result in _FAILED_RESULTS


class NodeAgent:
    """Brings one node's hardware to its desired state, and reports the results to the cluster."""

    def __init__(
        self,
        name: str,
        context: AgentContext,
        keeper: str,
        file: JournalFile | None,
        controls: Callable[[Journal, NodeMetrics], Sequence[HardwareControl]],
        boot_id: str = "",
    ) -> None:
        self._name, self._boot_id = name, boot_id
        self._settings, self._view = context.settings, context.view
        self._metrics = context.metrics.of(name)
        self._status = StatusWriter(context.client, context.view, name)
        self._journal = Journal(keeper, file, self._publish_journal)
        self._has_file = file is not None
        self._loops = [_ControlLoop(control) for control in controls(self._journal, self._metrics)]
        self._report_due = asyncio.Event()
        self._recovered = False
        self._stopping = False
        self._desired: DesiredState | None = None
        self._node = Node(ObjectMeta(name))
        self._failing_writes: set[str] = set()
        self._journal_writes: set[asyncio.Timeout] = set()
        self._metrics.count(self._metrics.all.pass_errors, amount=0)

    async def run(self) -> None:
        """Run until `stop` is called and the node has been given back as far as possible."""
        try:
            async with in_background(self._run_reporter()):
                await asyncio.gather(*map(self._run_loop, self._loops))
            if self._journal.ceiling:
                log.info("leaving the power budgets' ceiling in force", extra=self._log_fields())
            elif held := self._journal.entries():
                log.warning(
                    "leaving with settings not given back", extra=self._log_fields(keys=[*held])
                )
            if self._view.node(self._name) or self._view.hardware(self._name):
                await self._report()
        finally:
            self._metrics.clear()

    def stop(self) -> None:
        """Start giving the node back, after which `run` returns."""
        self._stopping = True
        self.handle_change()

    def handle_change(self) -> None:
        """Take in the cluster's state, and wake whatever it concerns."""
        view, journal = self._view, self._journal
        hardware = view.hardware(self._name)
        if view.known and not self._recovered:
            stored = hardware.status if hardware else HardwareStatus()
            journal.recover(stored.journal)
            for loop in self._loops:
                loop.control.recover(stored)
            self._recovered = True
            self._desired = None  # a release seen before now was enforced without these entries
        if view.known:
            given = hardware.spec.ceiling if hardware else None
            journal.note_ceiling(ceiling_to_keep(journal.ceiling, given, bool(view.release_id)))
        node, twin = view.node(self._name) or Node(ObjectMeta(self._name)), view.twin(self._name)
        if view.known and twin and has_managed_label(node.metadata.labels):
            journal.note_managed_twin(twin.uid)
        inputs = AgentInputs(
            known=view.known,
            timed_out=view.timed_out,
            stopping=self._stopping,
            release_id=view.release_id,
            labels=node.metadata.labels,
            twin=twin.spec if twin else None,
            twin_was_managed=twin is not None and twin.uid == journal.managed_twin,
            ceiling=journal.ceiling,
            slow_start=view.slow_start,
            ceiling_in_doubt=not view.known and journal.may_trail_hardware(self._boot_id),
        )
        desired = desired_state_for(inputs, self._settings.reserved_label)
        if (desired, node) != (self._desired, self._node):
            self._desired, self._node = desired, node
            for loop in self._loops:
                loop.wake.set()
            self._cancel_unneeded_journal_writes()
        self._report_due.set()

    async def _run_loop(self, loop: _ControlLoop) -> None:
        while True:
            await self._reconcile(loop)
            if loop.enforced and loop.enforced.stopping:
                return
            self._report_due.set()
            await wait_for_event(loop.wake, loop.pause(self._settings.reconcile_interval))

    async def _reconcile(self, loop: _ControlLoop) -> None:
        desired, node = self._desired, self._node
        try:
            await loop.control.discover(node)
            if self._desired is None or node != self._node:
                return  # `handle_change` wakes the loop for another
            await self._wait_for_first_discovery(loop)
            if (desired := self._desired) is None:
                return
            result = await loop.control.enforce(desired)
        except Exception as exc:
            log.exception("the %s pass failed", loop.control.name, extra=self._log_fields())
            loop.discovery_done.set()
            result = ControlResult("none", "error", f"internal error: {exc!r}")
        if result and result != loop.result:
            level = logging.WARNING if result.result in _FAILED_RESULTS else logging.INFO
            about = self._log_fields(backend=result.backend, detail=result.message)
            log.log(level, "%s: %s", loop.control.name, result.result, extra=about)
        if desired and desired.ceiling and _is_failure(result) and not _is_failure(loop.result):
            loop.wake.set()  # the other devices must make up for this one at once
        loop.finish(desired, result)
        metrics = self._metrics
        if result and result.result == "error":
            metrics.count(metrics.all.pass_errors)
        if result and loop.control.name in ("cpu", "gpu"):
            metrics.set_state(metrics.all.cap_result, result.result, CAP_RESULTS, loop.control.name)

    async def _wait_for_first_discovery(self, loop: _ControlLoop) -> None:
        """Wait briefly for the other controls, so that the first NodeHardware is complete."""
        if not loop.discovery_done.is_set():
            loop.discovery_done.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_DISCOVERY_SECONDS):
                    for other in self._loops:
                        await other.discovery_done.wait()

    async def _run_reporter(self) -> None:
        for loop in self._loops:
            await loop.discovery_done.wait()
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
        results = {loop.control.name: loop.result for loop in self._loops if loop.enforced}
        writes: dict[str, Callable[[], Awaitable[object]]] = {
            "NodeHardware": lambda: self._status.hardware(self._hardware_status),
            "NodeTwin": lambda: self._status.results(results),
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
                async with asyncio.timeout(_JOURNAL_TIMEOUT_UNDER_CEILING_SECONDS):
                    await self._store_journal()

    async def _store_journal(self) -> None:
        cause = "the original settings cannot be stored in NodeHardware, so nothing is changed"
        try:
            async with asyncio.timeout(None) as timeout:
                self._journal_writes.add(timeout)
                self._cancel_unneeded_journal_writes()
                try:
                    stored = await self._status.hardware(self._hardware_status)
                finally:
                    self._journal_writes.discard(timeout)
        except TimeoutError as exc:
            raise DeviceError("the plan was withdrawn before it was carried out") from exc
        except KubeError as exc:
            self._note_failed_write("NodeHardware", exc)
            raise DeviceError(cause, "the agent's log has the API server's answer") from exc
        if stored.journal is None:
            raise DeviceError(cause, "its CRD is too old: apply the CRDs of this version")

    def _cancel_unneeded_journal_writes(self) -> None:
        """Cancel journal writes once nothing is to be set, so that giving back need not wait."""
        desired = self._desired
        while self._journal_writes and desired and not (desired.spec or desired.ceiling):
            self._journal_writes.pop().reschedule(0)

    def _hardware_status(self) -> HardwareStatus:
        status = HardwareStatus()
        for loop in self._loops:
            status = loop.control.describe(status)
        return replace(
            with_summary(status),
            journal=self._journal.snapshot(),
            release=self._release_report(),
            stopped=all(loop.enforced and loop.enforced.stopping for loop in self._loops),
        )

    def _release_report(self) -> ReleaseReport | None:
        release_id = self._view.release_id
        enforced = {loop.enforced.release_id if loop.enforced else None for loop in self._loops}
        if release_id is None or enforced != {release_id}:
            return None
        if not (held := self._journal.entries()):
            return ReleaseReport(release_id, confirmed=True)
        results = (loop.result for loop in self._loops)
        causes = [each.message for each in results if each and each.result in _FAILED_RESULTS]
        message = "; ".join(causes) or (
            f"an earlier run changed {min(held)}, which this agent is set not to write; "
            "run it with that run's settings"
        )
        return ReleaseReport(release_id, confirmed=False, message=message)

    def _note_failed_write(self, kind: str, failure: KubeError) -> None:
        self._metrics.count(self._metrics.all.write_errors, kind)
        if kind not in self._failing_writes:
            log.warning("cannot write the %s: %s", kind, failure, extra=self._log_fields())
        self._failing_writes.add(kind)

    def _log_fields(self, **fields: object) -> dict[str, object]:
        return {"node": self._name, **fields}
