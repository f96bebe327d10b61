"""The test itself: loads the devices, lowers each limit in steps, restores it, and measures."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from msgspec.structs import replace

from joulie.api.units import Seconds, Watts
from joulie.devices.faults import Blocked, DeviceError, combined
from joulie.nodecontrol.binding import exceeds
from joulie.selftest.limits import GONE, LimitRange, SteppedLimit
from joulie.selftest.load import LoadEnded, RunningLoad
from joulie.selftest.node import NodeUnderTest
from joulie.selftest.processors import Part
from joulie.selftest.report import LimitCheck, LimitKind, MeasuredStep
from joulie.selftest.verdicts import (
    CLOCK_SHARES,
    POWER_STEPS,
    Judgement,
    choose_steps,
    judge_recovery,
    judge_step,
)

LoadStarter = Callable[[], AbstractContextManager[RunningLoad]]

_PARTS: tuple[Part, ...] = ("cpu", "gpu")
_SETTLING_SHARE = 0.4
# How often a step is written and measured before it fails. It takes a few writes to show a limit
# that is being undone, and RAPL holds a mean over a window that may be far longer than a step.
_ATTEMPTS = {"cpu-power": 12, "cpu-clock": 5, "gpu-power": 5, "gpu-clock": 3}
# In steps. A GPU's load may first have to compile its kernels or read a model.
_LONGEST_WARM_UP = {"cpu": 4, "gpu": 12}
_BUSY_SHARE_OF_RATING = 0.4
_NOT_REACHED = Judgement("inconclusive", "the selftest stopped early", "run it again")
_SEE_DOCTOR = "`joulie doctor` says what this node can measure and cap"


@dataclass(frozen=True)
class SelftestOptions:
    """What the user has chosen. A part without a load is skipped."""

    loads: Mapping[Part, LoadStarter]
    step: Seconds
    skip: Collection[str] = ()


class Selftest:
    """One run of the selftest. At every moment `checks` holds the verdicts so far."""

    def __init__(
        self, node: NodeUnderTest, options: SelftestOptions, say: Callable[[str], None]
    ) -> None:
        self._node, self._options, self._say = node, options, say
        self._checks: dict[LimitKind, dict[str, LimitCheck]] = {}
        self._rated: dict[str, Watts] = {}
        self._idle: Mapping[str, Watts] = {}

    @property
    def checks(self) -> tuple[LimitCheck, ...]:
        """One check for each limit of each device."""
        return tuple(check for checks in self._checks.values() for check in checks.values())

    def pending(self, limit: SteppedLimit) -> list[LimitCheck]:
        """The checks of a limit that have no verdict yet."""
        checks = self._checks[limit.kind].values()
        return [check for check in checks if check.cause == _NOT_REACHED.cause]

    @property
    def expected_seconds(self) -> Seconds:
        """How long the pending checks take if the loads start at once and every limit binds."""
        limits = [limit for limit in self._node.limits if self.pending(limit)]
        steps = sum(2 + (POWER_STEPS if x.unit == "W" else len(CLOCK_SHARES)) for x in limits)
        return (steps + 2 * len({limit.part for limit in limits})) * self._options.step

    async def survey(self) -> None:
        """Find out what can be tested, and give the rest its cause. It changes nothing."""
        processors = self._node.processors
        found = {part: await processors.find(part) for part in _PARTS}
        self._rated = {d.name: d.rated for part in _PARTS for d in found[part] if d.rated}
        for limit in self._node.limits:
            checks = self._checks[limit.kind] = {}
            devices, faults = found[limit.part], list(processors.faults[limit.part])
            if not (devices or faults) and limit.part in self._options.loads:
                faults = [Blocked(f"no {limit.part.upper()} was found")]
            if faults and (limit.part == "gpu" or not devices):
                name = f"{limit.part}s"
                checks[name] = LimitCheck(limit.kind, name, *_skipped(combined(faults)))
            ranges = await limit.ranges(devices) if devices else {}
            for device in devices:
                limits = ranges[device.name]
                if faults and limit.part == "cpu":
                    limits = combined(faults)
                elif not device.sensors:
                    limits = Blocked("it reports no power")
                check = LimitCheck(limit.kind, device.name, *self._at_first(limit, limits))
                if isinstance(limits, LimitRange):
                    check = replace(
                        check, mechanism=limits.mechanism, unit=limit.unit, found=limits.found
                    )
                checks[device.name] = replace(check, model=device.model or None)

    async def run(self, idle: Mapping[str, Watts], may_go_on: Callable[[], None]) -> None:
        """Test every pending limit. `may_go_on` is called often, and raises to end the run."""
        self._idle = idle
        for part in _PARTS:
            limits = [x for x in self._node.limits if x.part == part and self.pending(x)]
            if not limits:
                continue
            self._say(f"Starting the {part.upper()} load")
            try:
                with self._options.loads[part]() as load:
                    probe = _Probe(self._node, part, load, self._options.step, may_go_on)
                    await self._test_all(limits, probe)
            except LoadEnded as exc:
                words = f"; its last line was: {exc.last_words}" if exc.last_words else ""
                self._say(f"{exc}{words}")
                remedy = "use a load that runs until it is stopped"
                self._conclude_all(limits, Judgement("inconclusive", str(exc), remedy))
            except DeviceError as exc:
                self._conclude_all(limits, Judgement("inconclusive", *_skipped(exc)[1:]))

    def _at_first(self, limit: SteppedLimit, limits: LimitRange | DeviceError) -> Judgement:
        if limit.kind in self._options.skip:
            return Judgement("skipped", "you asked to skip it", f"leave out --skip {limit.kind}")
        if isinstance(limits, DeviceError):
            return _skipped(limits)
        if limit.part not in self._options.loads:
            remedy = "name a command that keeps the GPUs busy with --gpu-load"
            return Judgement("skipped", "there is no load for it", remedy)
        return _NOT_REACHED

    async def _test_all(self, limits: list[SteppedLimit], probe: "_Probe") -> None:
        try:
            await self._warm_up(probe)
            for limit in limits:
                await self._test(limit, probe)
                if causes := await self._node.restore():
                    raise DeviceError(f"an earlier limit is not restored: {causes[0]}")
        finally:
            await self._node.restore()  # before the load is ended, which may take seconds

    async def _warm_up(self, probe: "_Probe") -> None:
        """Wait until the load has raised the draw, and the draw has stopped rising."""
        earlier: dict[str, Watts] = {}
        for _ in range(_LONGEST_WARM_UP[probe.part]):
            draws, _ = await probe.measure()
            busy = any(
                exceeds(watts, self._idle.get(name, 0))
                and watts > _BUSY_SHARE_OF_RATING * self._rated.get(name, 0)
                for name, watts in draws.items()
            )
            if busy and not any(exceeds(w, earlier.get(name, 0)) for name, w in draws.items()):
                return
            earlier = draws

    async def _test(self, limit: SteppedLimit, probe: "_Probe") -> None:
        checks = self._checks[limit.kind]
        self._say(f"{limit.kind}: measuring the draw as it is")
        draws, rate = await probe.measure()
        for name, check in checks.items():
            before = MeasuredStep(None, draws[name], rate) if name in draws else None
            checks[name] = replace(check, idle_watts=self._idle.get(name), before=before)
        steps = await self._choose_steps(limit)
        for index in range(max(map(len, steps.values()), default=0)):
            values = {check.device: steps[check.device][index] for check in self.pending(limit)}
            if values:
                is_last = all(index == len(each) - 1 for each in steps.values())
                await self._step(limit, values, probe, is_last=is_last)
        if any(check.steps for check in checks.values()):
            self._say(f"{limit.kind}: restoring")
            await self._node.restore()
            await self._recover(limit, probe)

    async def _choose_steps(self, limit: SteppedLimit) -> dict[str, list[float]]:
        # Read again, since only under load does a clock show where its limit starts to bind.
        ranges = await limit.ranges(await self._node.processors.find(limit.part))
        steps = {}
        for check in self.pending(limit):
            limits = ranges.get(check.device, GONE)
            outcome = (
                choose_steps(check, limits) if isinstance(limits, LimitRange) else _faulted(limits)
            )
            if isinstance(outcome, Judgement):
                self._conclude(check, outcome)
            else:
                steps[check.device] = outcome
        return steps

    async def _step(
        self, limit: SteppedLimit, values: dict[str, float], probe: "_Probe", *, is_last: bool
    ) -> None:
        """Lower the limits and measure. As the agent's next pass would, write them again."""
        checks = self._checks[limit.kind]
        shown = ", ".join(f"{value:g}" for value in dict.fromkeys(values.values()))
        outcomes: dict[str, tuple[MeasuredStep, Judgement | None]] = {}
        for attempt in range(_ATTEMPTS[limit.kind]):
            again = ", once more" if attempt else ""
            self._say(f"{limit.kind}: limiting to {shown} {limit.unit}{again}")
            probe.check()
            taken = {}
            for name, outcome in (await limit.apply(values)).items():
                if isinstance(outcome, DeviceError):
                    del values[name]
                    self._conclude(checks[name], _faulted(outcome))
                else:
                    taken[name] = outcome
            if not taken:
                return
            draws, rate = await probe.measure()
            steps = {name: MeasuredStep(taken[name], draws.get(name), rate) for name in taken}
            outcomes = {
                name: (step, judge_step(checks[name], step, is_last=is_last))
                for name, step in steps.items()
            }
            if not any(wrong for _, wrong in outcomes.values()):
                break
        for name, (step, wrong) in outcomes.items():
            checks[name] = replace(checks[name], steps=(*checks[name].steps, step))
            if wrong:
                self._conclude(checks[name], wrong)

    async def _recover(self, limit: SteppedLimit, probe: "_Probe") -> None:
        checks = self._checks[limit.kind]
        for _ in range(_ATTEMPTS[limit.kind]):
            draws, rate = await probe.measure()
            after = {name: MeasuredStep(None, draws.get(name), rate) for name in checks}
            verdicts = {c.device: judge_recovery(c, after[c.device]) for c in self.pending(limit)}
            if all(each.verdict == "passed" for each in verdicts.values()):
                break
        for name, check in checks.items():
            checks[name] = replace(check, after=after[name]) if check.steps else check
            if name in verdicts:
                self._conclude(checks[name], verdicts[name])

    def _conclude_all(self, limits: list[SteppedLimit], judgement: Judgement) -> None:
        for limit in limits:
            for check in self.pending(limit):
                self._conclude(check, judgement)

    def _conclude(self, check: LimitCheck, judgement: Judgement) -> None:
        self._checks[check.limit][check.device] = replace(check, **judgement._asdict())
        if judgement.cause:  # in full, which the report may not hold
            self._say(f"{check.limit}: {check.device} {judgement.verdict}: {judgement.cause}")


@dataclass(frozen=True)
class _Probe:
    """Measures the CPUs or the GPUs under their load."""

    node: NodeUnderTest
    part: Part
    load: RunningLoad
    step: Seconds
    may_go_on: Callable[[], None]

    def check(self) -> None:
        self.may_go_on()
        self.load.check()

    async def measure(self) -> tuple[dict[str, Watts], float | None]:
        """Let the draw settle, and return each device's mean draw and the load's speed."""
        self.check()
        await self.node.timer.sleep(self.step * _SETTLING_SHARE)
        self.load.take_rate()
        seconds = self.step * (1 - _SETTLING_SHARE)
        draws = await self.node.processors.measure(self.part, seconds, self.check)
        rate = self.load.take_rate()
        return draws, rate and float(f"{rate:.6g}")


def _skipped(fault: DeviceError) -> Judgement:
    return Judgement("skipped", fault.cause, fault.remedy or _SEE_DOCTOR)


def _faulted(fault: DeviceError) -> Judgement:
    """A limit that may not be written cannot be tested. One that goes wrong has failed."""
    skipped = _skipped(fault)
    return skipped if isinstance(fault, Blocked) else skipped._replace(verdict="failed")
