"""What `joulie selftest` reports: a JSON file, a table, and a sweep for `joulie calibrate`.

The classes are the JSON format, so add fields to them and never remove one.
"""

import csv
import io
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from joulie.api.text import printable, spreadsheet_safe
from joulie.api.units import Watts

VERSION = 1

LimitKind: TypeAlias = Literal["cpu-power", "cpu-clock", "gpu-power", "gpu-clock"]
Verdict: TypeAlias = Literal["passed", "failed", "inconclusive", "skipped"]

_SWEEP_COLUMNS = (
    *("dataset", "network", "batch_size", "optimizer"),
    *("power_limit", "time_per_epoch", "average_power", "selftest_version"),
)
# A load whose speed without a limit changes by more than this cannot show what a limit costs.
_STEADY_RATE = 0.1
_TOOL_OUTPUT = re.compile(r"(exited with -?[0-9]+): .*", re.DOTALL)
_GPU_UUID = re.compile(r"\b(GPU|MIG)-[0-9A-Fa-f][-0-9A-Fa-f]{7,}")
_PATH = re.compile(r"(?<![\w.])(?:/[^\s/;,]+)+/(?=[^\s/;,])")
_DETAIL = " " * 4


class _ReportPart(msgspec.Struct, rename="camel", frozen=True):
    """The base of the report's parts. `None` is unknown, and is written as null."""


class MeasuredStep(_ReportPart, frozen=True):
    """A device's mean draw under one value of its limit, and the speed of the whole load."""

    limit: float | None  # `None`: as it was found
    watts: Watts | None
    work_per_second: float | None = None


class LimitCheck(_ReportPart, frozen=True):
    """The test of one limit on one device."""

    limit: LimitKind
    device: str
    verdict: Verdict
    cause: str = ""
    remedy: str = ""
    model: str | None = None
    mechanism: str | None = None
    unit: str | None = None  # of `found` and of each step's limit
    found: float | None = None
    idle_watts: Watts | None = None
    before: MeasuredStep | None = None
    steps: tuple[MeasuredStep, ...] = ()
    after: MeasuredStep | None = None


class SystemFacts(_ReportPart, frozen=True):
    """The software and the processors that were tested."""

    joulie: str
    kernel: str | None
    cpu_model: str | None
    sockets: int | None
    online_cpus: int | None
    cpufreq_driver: str | None
    nvidia_driver: str | None


class SelftestReport(_ReportPart, frozen=True):
    """The whole report."""

    version: int
    system: SystemFacts
    step_seconds: float
    checks: tuple[LimitCheck, ...]
    stopped_early: str | None = None
    not_restored: tuple[str, ...] = ()

    @property
    def proves_limits(self) -> bool:
        """Whether some limit passed, all others were skipped, and everything is restored."""
        verdicts = {check.verdict for check in self.checks} - {"skipped"}
        return verdicts == {"passed"} and not (self.stopped_early or self.not_restored)


def redacted(report: SelftestReport, replacements: Mapping[str, str]) -> SelftestReport:
    """Take out of the report's free text whatever could identify the machine.

    Tools' output, UUIDs and directories go, and each of `replacements` where it is a whole word.
    """

    def clean(text: str) -> str:
        text = _TOOL_OUTPUT.sub(r"\1", text)
        for secret in sorted(filter(None, replacements), key=len, reverse=True):
            pattern = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
            text = re.sub(pattern, replacements[secret], text)
        return _PATH.sub("", _GPU_UUID.sub("a GPU", text))

    kernel = report.system.kernel
    return replace(
        report,
        system=replace(report.system, kernel=kernel and clean(kernel)),
        checks=tuple(replace(check, cause=clean(check.cause)) for check in report.checks),
        stopped_early=report.stopped_early and clean(report.stopped_early),
        not_restored=tuple(map(clean, report.not_restored)),
    )


def as_json(report: SelftestReport) -> str:
    """Write the report as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(report)).decode() + "\n"


def as_table(report: SelftestReport, width: int) -> str:
    """Write the report for a person at a terminal of the given width."""
    lines = [f"{'LIMIT':<11}{'DEVICE':<8}{'VERDICT':<14}DRAW UNDER LOAD"]
    for check in report.checks:
        head = f"{check.limit:<11}{check.device:<8}{check.verdict:<14}"
        lines.append((head + _draws(check)).rstrip())
        steps = ", ".join(f"{s.limit:g} {check.unit}: {_watts(s)}" for s in check.steps)
        details = {"steps": steps, "cause": check.cause, "remedy": check.remedy}
        lines += [_detail(label, text, width) for label, text in details.items() if text]
    counts = Counter(check.verdict for check in report.checks)
    lines += ["", ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) + "."]
    if not counts["passed"]:
        lines.append("No limit was shown to bind.")
    if report.stopped_early:
        lines.append(printable(f"Stopped early: {report.stopped_early}."))
    lines += [printable(f"NOT RESTORED: {cause}.") for cause in report.not_restored]
    if report.not_restored:
        lines.append("Run `joulie selftest --restore`, or reboot the node.")
    return "\n".join(lines)


def as_sweep(report: SelftestReport) -> str | None:
    """Write the power limits that passed as a CSV file; `None` if no speed was measured."""
    rows = [
        row
        for kind in ("cpu-power", "gpu-power")
        for row in _sweep_rows([check for check in report.checks if check.limit == kind])
    ]
    if not rows:
        return None
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_SWEEP_COLUMNS, *rows])
    return text.getvalue()


def _sweep_rows(checks: Sequence[LimitCheck]) -> Iterator[tuple[object, ...]]:
    """Yield one row for each step, with the devices' mean: the speed is that of all of them."""
    passed = [check for check in checks if check.verdict == "passed"]
    if not passed or any(check.verdict != "passed" and _is_loaded(check) for check in checks):
        return
    series = [[s for s in (check.before, *check.steps, check.after) if s] for check in passed]
    rates = [step.work_per_second or 0.0 for step in series[0]]
    if not all(rates) or abs(rates[-1] / rates[0] - 1) > _STEADY_RATE:
        return
    part = passed[0].limit.partition("-")[0]
    models = " + ".join(sorted({check.model or "unknown" for check in passed}))
    identity = (f"joulie-selftest-{part}", spreadsheet_safe(printable(models)), len(passed))
    highest = fmean(
        max(check.found or 0, steps[0].watts or 0)
        for check, steps in zip(passed, series, strict=True)
    )
    for rate, steps in zip(rates, zip(*series, strict=True), strict=True):
        limit = fmean(step.limit or highest for step in steps)
        watts = fmean(step.watts or 0 for step in steps)
        figures = (f"{limit:.1f}", f"{1 / rate:.6g}", f"{watts:.1f}")
        yield (*identity, passed[0].mechanism, *figures, VERSION)


def _is_loaded(check: LimitCheck) -> bool:
    """Whether a device did part of the work, which an unknown draw leaves possible."""
    watts, idle = check.before and check.before.watts, check.idle_watts
    return not (watts and idle) or watts > 1.5 * idle


def _draws(check: LimitCheck) -> str:
    if not (check.before and check.steps):
        return _watts(check.before) if check.before else ""
    text = f"{_watts(check.before)}, limited {_watts(check.steps[-1])}"
    return f"{text}, restored {_watts(check.after)}" if check.after else text


def _watts(step: MeasuredStep) -> str:
    return "unknown" if step.watts is None else f"{step.watts:.0f} W"


def _detail(label: str, text: str, width: int) -> str:
    head = f"{_DETAIL}{label:<7}"
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
