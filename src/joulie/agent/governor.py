"""Enforces a governor preset: journals the baseline, writes, watches for drift and restores."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Generic

from joulie.agent.governor_backend import (
    GovernorBackend,
    GovernorBaseline,
    GovernorComponent,
    GovernorIntent,
)
from joulie.agent.governor_journal import GovernorJournal
from joulie.agent.metrics import NodeMetrics
from joulie.agent.settings import GovernorWrites
from joulie.api.core import Node
from joulie.api.hardware import HardwareStatus
from joulie.api.times import format_time
from joulie.api.twin import ControlResult
from joulie.api.units import Seconds
from joulie.devices.enum_settings import NotApplied, Unsupported, WriteRefused
from joulie.devices.faults import DeviceError, combined
from joulie.nodecontrol import governor_state
from joulie.nodecontrol.desired_state import DesiredState
from joulie.nodecontrol.governor_state import ObservedState, PresetCheck, PresetPlan

log = logging.getLogger(__name__)

_WRITES_OFF = ControlResult("none", "disabled", "GOVERNOR_WRITES is not true")
_FINAL = ("refused", "contended")
_WORST_FIRST = (WriteRefused, DeviceError, Unsupported, NotApplied)


class GovernorControl(Generic[GovernorIntent]):
    """Keeps the twin's preset in force on the CPUs or on the GPUs, and reports its result."""

    def __init__(
        self,
        component: GovernorComponent[GovernorIntent],
        backend: GovernorBackend[GovernorIntent],
        fixed_result: ControlResult | None,
        journal: GovernorJournal,
        settings: GovernorWrites,
        metrics: NodeMetrics,
        clock: Callable[[], Seconds] = time.monotonic,
    ) -> None:
        """With a `fixed_result` it only discovers, and reports that result for any preset."""
        self.name = f"{component.name}_governor"
        self._component: GovernorComponent[GovernorIntent] = component
        self._backend: GovernorBackend[GovernorIntent] = backend
        self._fixed_result = fixed_result
        self._journal = journal
        self._settings = settings
        self._metrics = metrics
        self._clock = clock
        self._intent: GovernorIntent | None = None
        self._plan: PresetPlan | None = None
        self._observed: ObservedState | None = None
        self._refusal: ObservedState | None = None
        self._result: ControlResult | None = None
        self._verified_preset = ""  # whose locks busy clocks have been seen to stay inside
        self._baseline = GovernorBaseline({}, "")

    def recover(self, stored: HardwareStatus) -> None:
        """Do nothing: all that a governor must remember is in the journal."""

    async def discover(self, node: Node) -> None:
        """Read the governor settings of the devices."""
        await self._backend.discover(node, self._journal.held())

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        """Add the governor's state to the status, with the baseline that a restore would set."""
        if (values := {**self._backend.found, **self._journal.held()}) != self._baseline.values:
            self._baseline = GovernorBaseline(values, format_time(time.time()))
        return self._backend.describe(status, self._baseline, refused=self._refusal is not None)

    async def enforce(self, desired: DesiredState) -> ControlResult | None:
        """Apply the desired preset or restore the baseline; `None` means nothing to report."""
        if desired.stopping and not (self._settings.restore_on_exit or desired.release_id):
            return self._result
        spec, reason, to_set = desired.spec, desired.reason, self._component.to_set
        intent = self._component.intent_in(spec) if spec else None
        shortfall = None
        if spec and intent and to_set and self._settings.enabled and not self._fixed_result:
            intent, shortfall = await to_set(spec)
            reason = "no device is known to need the preset"
        if intent != self._intent:
            if not self._only_adjusts(intent):
                self._observed = None
            self._intent, self._result = intent, None
        self._journal.forget_earlier_boots()
        result = self._result = await self._reconcile(intent, reason)
        in_force = (
            intent.preset if intent and result and result.result in governor_state.IN_FORCE else ""
        )
        component, metrics = self._component, self._metrics
        metrics.set_state(metrics.all.governor_state, in_force, component.presets, component.name)
        return _with_shortfall(result, shortfall, self._backend.name) if shortfall else result

    def _only_adjusts(self, intent: GovernorIntent | None) -> bool:
        """Whether a new intent only moves clock ceilings of a preset that has been written."""
        both = (self._intent, intent)
        has_ceilings = all(each and each.preset == "efficient" for each in both)
        return bool(has_ceilings and self._observed and governor_state.is_watched(self._observed))

    async def _reconcile(self, intent: GovernorIntent | None, reason: str) -> ControlResult | None:
        name = self._backend.name
        if self._fixed_result:
            return self._fixed_result if intent else None
        await self._undo_unrecorded()
        if intent and self._settings.enabled:
            try:
                return await self._keep_in_force(intent)
            except DeviceError as exc:
                self._observed, self._verified_preset = None, ""
                result = exc.result if isinstance(exc, Unsupported) else "error"
                return ControlResult(name, result, str(exc))
        if not self._journal.held():
            return _WRITES_OFF if intent else self._result
        try:
            await self._restore()
        except DeviceError as exc:
            return ControlResult(name, "error", str(exc))
        reason = _WRITES_OFF.message if intent else reason or "the twin has no preset"
        return ControlResult(name, "restored", reason)

    async def _keep_in_force(self, intent: GovernorIntent) -> ControlResult:
        backend, now = self._backend, self._clock()
        try:
            plan = backend.plan(intent, self._journal.held())
        except Unsupported:
            await self._restore()  # the preset before must not outlive its plan
            raise
        observed = self._observed
        if observed is None and self._refusal:
            await self._restore()
            observed = self._refusal
        elif observed and self._plan and plan != self._plan and self._only_adjusts(intent):
            observed = await self._adjust(intent, self._plan, plan, observed)
        elif observed is None or (plan != self._plan and observed.result not in _FINAL):
            observed = await self._write(intent, plan, None)
        else:
            check = PresetCheck()
            if governor_state.is_watched(observed):
                observed, check = await self._check(plan, observed, now)
            if governor_state.write_is_due(observed, plan, check, now):
                if observed.result == "drift":
                    log.warning("writing the preset again: %s", observed.message)
                observed = await self._write(intent, plan, observed)
        self._plan, self._observed = plan, observed
        if observed.result == "applied" and plan.write_only:
            self._verified_preset = intent.preset
        if observed.result not in governor_state.IN_FORCE:
            self._verified_preset = ""
            return ControlResult(backend.name, observed.result, observed.message)
        if backend.faults:
            return ControlResult(backend.name, "error", str(combined(backend.faults)))
        return ControlResult(backend.name, observed.result, observed.message, plan.native)

    async def _check(
        self, plan: PresetPlan, observed: ObservedState, now: Seconds
    ) -> tuple[ObservedState, PresetCheck]:
        check = await self._backend.check(plan)
        observed = governor_state.after_check(observed, plan, check, now)
        if observed.result == "contended":
            self._journal.forget(check.changed)  # a restore must leave them to that tool
        return observed, check

    async def _adjust(
        self, intent: GovernorIntent, old: PresetPlan, plan: PresetPlan, observed: ObservedState
    ) -> ObservedState:
        """Write the devices whose ceilings have moved, and treat the others as in any pass.

        Otherwise frequent changes on one card would keep the others from ever being checked.
        """
        now = self._clock()
        moved = {_device(key) for key, _ in plan.wanted.items() ^ old.wanted.items()}
        kept = {key: value for key, value in plan.wanted.items() if _device(key) not in moved}
        written = await self._write(intent, plan, observed if kept else None, skip=kept.keys())
        if not (kept and governor_state.is_watched(written)):
            return written
        check = PresetCheck()
        if governor_state.is_settled(observed, plan, now):
            observed, check = await self._check(replace(plan, wanted=kept), observed, now)
        if governor_state.write_is_due(observed, plan, check, now):
            observed = await self._write(intent, plan, observed)
        return replace(observed, changed_at=now)

    async def _write(
        self,
        intent: GovernorIntent,
        plan: PresetPlan,
        before: ObservedState | None,
        skip: Collection[str] = (),
    ) -> ObservedState:
        found, held, now = self._backend.found, self._journal.held(), self._clock()
        touched = plan.wanted.keys() | plan.side_effects
        # A device that is away keeps its entries, for the restore.
        present = {_device(key) for key in found}
        leftover = {k: v for k, v in held.items() if k not in touched and _device(k) in present}
        verified = intent.preset == self._verified_preset
        observed = governor_state.after_write(before, plan, now, verified=verified)
        if not leftover and plan.wanted.items() <= found.items():
            return observed
        originals = {key: held.get(key) or found[key] for key in sorted(touched)}
        try:
            await self._journal.record(originals)
        except DeviceError:
            await self._write_stored(plan, originals)
            raise
        wanted = {key: value for key, value in plan.wanted.items() if key not in skip}
        faults = await self._backend.write(leftover | wanted)
        self._journal.forget(leftover.keys() - faults.keys())
        if faults:
            fault = _worst(faults.values())
            observed = ObservedState(fault.result, now, str(fault))
            self._refusal = observed if isinstance(fault, WriteRefused) else None
        self._count(intent.preset, observed.result)
        await self._roll_back(faults, fresh=originals.keys() - held.keys())
        return observed

    async def _write_stored(self, plan: PresetPlan, originals: Mapping[str, str]) -> None:
        """Give the preset to the devices whose originals are all stored, and restore the others."""
        journal = self._journal
        unstored = {_device(k) for k, value in originals.items() if not journal.is_stored(k, value)}
        stored = {key: value for key, value in originals.items() if _device(key) not in unstored}
        await journal.record(stored)
        back = {key: value for key, value in journal.held().items() if key not in stored}
        if values := back | {key: value for key, value in plan.wanted.items() if key in stored}:
            journal.forget(back.keys() - (await self._backend.write(values)).keys())

    async def _roll_back(self, faults: Mapping[str, DeviceError], fresh: set[str]) -> None:
        """Restore each device that turned down one part of a preset, so that none keeps half."""
        denied = {
            key for key, fault in faults.items() if isinstance(fault, WriteRefused | Unsupported)
        }
        self._journal.forget(denied & fresh)
        devices = set(map(_device, denied))
        if rest := {k: v for k, v in self._journal.held().items() if _device(k) in devices}:
            self._journal.forget(rest.keys() - (await self._backend.write(rest)).keys())

    async def _restore(self) -> None:
        if not (originals := self._journal.held()):
            return
        faults = await self._backend.write(originals)
        self._journal.forget(originals.keys() - faults.keys())
        fault = _worst(faults.values()) if faults else None
        self._count("baseline", fault.result if fault else "restored")
        if fault:
            raise DeviceError(f"not given back yet: {fault.cause}", fault.remedy)

    async def _undo_unrecorded(self) -> None:
        """Undo the preset of a run whose journal is lost, or it would pass for the baseline."""
        if not (self._backend.found and (last := self._journal.take_unrecorded())):
            return
        if last.result in (*governor_state.IN_FORCE, "drift"):
            log.warning(
                "both copies of the journal are lost, so the %s baseline is a guess", self.name
            )
            self._journal.assume(self._backend.assumed_originals(last.applied))
            with suppress(DeviceError):  # the entries stay, for the next restore
                await self._restore()

    def _count(self, preset: str, result: str) -> None:
        self._metrics.count(self._metrics.all.governor_writes, self._component.name, preset, result)


class NullGovernorControl(Generic[GovernorIntent]):
    """The governor control of a node that the agent does not run on. It changes nothing."""

    def __init__(self, component: GovernorComponent[GovernorIntent], result: ControlResult) -> None:
        self.name = f"{component.name}_governor"
        self._component: GovernorComponent[GovernorIntent] = component
        self._result = result

    def recover(self, stored: HardwareStatus) -> None:
        """Do nothing, as there is nothing to remember."""

    async def discover(self, node: Node) -> None:
        """Do nothing: the devices are out of reach."""
        return

    def describe(self, status: HardwareStatus) -> HardwareStatus:
        """Leave the status as it is."""
        return status

    async def enforce(self, desired: DesiredState) -> ControlResult | None:
        """Give the fixed result if the twin has a preset, and else `None`."""
        return self._result if desired.spec and self._component.intent_in(desired.spec) else None


def _with_shortfall(
    result: ControlResult | None, shortfall: ControlResult, backend: str
) -> ControlResult | None:
    """The worse of two results. Only a failure speaks louder than a restore, or than silence."""
    outcome = result.result if result else "restored"
    is_sound = outcome in (*governor_state.IN_FORCE, "restored")
    if outcome == "applied" or (is_sound and shortfall.result == "error"):
        applied = result.applied if result else ""
        return ControlResult(backend, shortfall.result, shortfall.message, applied)
    return result


def _device(key: str) -> str:
    return key.partition("/")[2]


def _worst(faults: Iterable[DeviceError]) -> DeviceError:
    every = list(faults)
    kind = next((k for k in _WORST_FIRST if any(f.result == k.result for f in every)), DeviceError)
    fault = combined(every)
    return kind(fault.cause, fault.remedy)
