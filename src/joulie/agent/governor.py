"""A governor preset, of the CPUs or of the GPUs: journal the baseline, write, watch, restore."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Generic

from joulie.agent.mechanism import Baseline, Component, Intent, Mechanism
from joulie.agent.metrics import NodeMetrics
from joulie.agent.originals import Originals
from joulie.agent.settings import GovernorWrites
from joulie.api.core import Node
from joulie.api.hardware import HardwareStatus
from joulie.api.times import format_time
from joulie.api.twin import ControlResult
from joulie.api.units import Seconds
from joulie.devices.dials import NotApplied, Refused, Unsupported
from joulie.devices.faults import DeviceError, combined
from joulie.nodecontrol import governing
from joulie.nodecontrol.governing import Look, Plan, Standing
from joulie.nodecontrol.orders import Orders

log = logging.getLogger(__name__)

_WRITES_OFF = ControlResult("none", "disabled", "GOVERNOR_WRITES is not true")
_FINAL = ("refused", "contended")
_WORST_FIRST = (Refused, DeviceError, Unsupported, NotApplied)


class GovernorControl(Generic[Intent]):
    def __init__(
        self,
        component: Component[Intent],
        mechanism: Mechanism[Intent],
        barrier: ControlResult | None,
        originals: Originals,
        settings: GovernorWrites,
        metrics: NodeMetrics,
        clock: Callable[[], Seconds] = time.monotonic,
    ) -> None:
        """With a `barrier` it only discovers, and gives that result for any preset."""
        self.name = f"{component.name}_governor"
        self._component: Component[Intent] = component
        self._mechanism: Mechanism[Intent] = mechanism
        self._barrier = barrier
        self._originals = originals
        self._settings = settings
        self._metrics = metrics
        self._clock = clock
        self._intent: Intent | None = None
        self._plan: Plan | None = None
        self._standing: Standing | None = None
        self._refusal: Standing | None = None
        self._result: ControlResult | None = None
        self._baseline = Baseline({}, "")

    async def survey(self, node: Node) -> None:
        await self._mechanism.survey(node, self._originals.held())

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        if (values := {**self._mechanism.found, **self._originals.held()}) != self._baseline.values:
            self._baseline = Baseline(values, format_time(time.time()))
        return self._mechanism.describe(status, self._baseline, refused=self._refusal is not None)

    async def enforce(self, orders: Orders) -> ControlResult | None:
        if orders.stopping and not (self._settings.restore_on_exit or orders.release_id):
            return self._result
        intent = self._component.intent_in(orders.spec) if orders.spec else None
        if intent != self._intent:
            self._intent, self._standing, self._result = intent, None, None
        self._originals.forget_earlier_boots()
        result = self._result = await self._follow(intent, orders.reason)
        in_force = (
            intent.preset if intent and result and result.result in governing.IN_FORCE else ""
        )
        component, metrics = self._component, self._metrics
        metrics.choose(metrics.all.governor_state, in_force, component.presets, component.name)
        return result

    async def _follow(self, intent: Intent | None, reason: str) -> ControlResult | None:
        backend = self._mechanism.backend
        if self._barrier:
            return self._barrier if intent else None
        await self._undo_unrecorded()
        if intent and self._settings.enabled:
            try:
                return await self._hold(intent)
            except DeviceError as exc:
                self._standing = None
                result = exc.result if isinstance(exc, Unsupported) else "error"
                return ControlResult(backend, result, str(exc))
        if not self._originals.held():
            return _WRITES_OFF if intent else self._result
        try:
            await self._restore()
        except DeviceError as exc:
            return ControlResult(backend, "error", str(exc))
        reason = _WRITES_OFF.message if intent else reason or "the twin has no preset"
        return ControlResult(backend, "restored", reason)

    async def _hold(self, intent: Intent) -> ControlResult:
        mechanism, now = self._mechanism, self._clock()
        try:
            plan = mechanism.plan(intent, self._originals.held())
        except Unsupported:
            await self._restore()  # the preset before must not outlive its plan
            raise
        standing = self._standing
        if standing is None and self._refusal:
            await self._restore()
            standing = self._refusal
        elif standing is None or (plan != self._plan and standing.result not in _FINAL):
            standing = await self._write(intent, plan, None)
        else:
            look = Look()
            if governing.is_watched(standing):
                look = await mechanism.look(plan)
                standing = governing.after_check(standing, plan, look, now)
            if governing.write_is_due(standing, plan, look, now):
                if standing.result == "drift":
                    log.warning("writing the preset again: %s", standing.message)
                standing = await self._write(intent, plan, standing)
        self._plan, self._standing = plan, standing
        if standing.result not in governing.IN_FORCE:
            return ControlResult(mechanism.backend, standing.result, standing.message)
        if mechanism.faults:
            return ControlResult(mechanism.backend, "error", str(combined(mechanism.faults)))
        return ControlResult(mechanism.backend, standing.result, standing.message, plan.native)

    async def _write(self, intent: Intent, plan: Plan, before: Standing | None) -> Standing:
        found, held, now = self._mechanism.found, self._originals.held(), self._clock()
        touched = plan.wanted.keys() | plan.carried
        # A device that is away keeps its entries, for the restore.
        present = {_device(key) for key in found}
        leftover = {k: v for k, v in held.items() if k not in touched and _device(k) in present}
        standing = governing.after_write(before, plan, now)
        if not leftover and plan.wanted.items() <= found.items():
            return standing
        originals = {key: held.get(key) or found[key] for key in sorted(touched)}
        await self._originals.record(originals)
        faults = await self._mechanism.write({**leftover, **plan.wanted})
        self._originals.forget(leftover.keys() - faults.keys())
        if faults:
            fault = _worst(faults.values())
            standing = Standing(fault.result, now, str(fault))
            self._refusal = standing if isinstance(fault, Refused) else None
        self._count(intent.preset, standing.result)
        await self._roll_back(faults, fresh=originals.keys() - held.keys())
        return standing

    async def _roll_back(self, faults: Mapping[str, DeviceError], fresh: set[str]) -> None:
        """A device that turns down one part of a preset does not keep the others."""
        denied = {key for key, fault in faults.items() if isinstance(fault, Refused | Unsupported)}
        self._originals.forget(denied & fresh)
        devices = set(map(_device, denied))
        if rest := {k: v for k, v in self._originals.held().items() if _device(k) in devices}:
            self._originals.forget(rest.keys() - (await self._mechanism.write(rest)).keys())

    async def _restore(self) -> None:
        if not (originals := self._originals.held()):
            return
        faults = await self._mechanism.write(originals)
        self._originals.forget(originals.keys() - faults.keys())
        fault = _worst(faults.values()) if faults else None
        self._count("baseline", fault.result if fault else "restored")
        if fault:
            raise DeviceError(f"not given back yet: {fault.cause}", fault.remedy)

    async def _undo_unrecorded(self) -> None:
        """Without this, an earlier run's preset would pass for the baseline."""
        if not (self._mechanism.found and (last := self._originals.take_unrecorded())):
            return
        if last.result in (*governing.IN_FORCE, "drift"):
            log.warning(
                "both copies of the journal are lost, so the %s baseline is a guess", self.name
            )
            self._originals.assume(self._mechanism.assumed_originals(last.applied))
            with suppress(DeviceError):  # the entries stay, for the next restore
                await self._restore()

    def _count(self, preset: str, result: str) -> None:
        self._metrics.count(self._metrics.all.governor_writes, self._component.name, preset, result)


class NoGovernor(Generic[Intent]):
    """For a node that the agent does not run on."""

    def __init__(self, component: Component[Intent], result: ControlResult) -> None:
        self.name = f"{component.name}_governor"
        self._component: Component[Intent] = component
        self._result = result

    async def survey(self, node: Node) -> None:
        return

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        return status

    async def enforce(self, orders: Orders) -> ControlResult | None:
        return self._result if orders.spec and self._component.intent_in(orders.spec) else None


def _device(key: str) -> str:
    return key.partition("/")[2]


def _worst(faults: Iterable[DeviceError]) -> DeviceError:
    every = list(faults)
    kind = next((k for k in _WORST_FIRST if any(f.result == k.result for f in every)), DeviceError)
    fault = combined(every)
    return kind(fault.cause, fault.remedy)
