"""What `joulie bmc check` has found, as JSON and for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import msgspec

from joulie.api.text import counted, labelled_row, printable
from joulie.devices.faults import DeviceError

FORMAT_VERSION = 1

CheckName: TypeAlias = Literal[
    "secret", "connection", "certificate", "login", "identity", "power", "resets", "record"
]
Result: TypeAlias = Literal["ok", "warning", "failed"]

_MARGIN = 24
_NOT_PROVED = (
    "This check only reads. It cannot tell whether the account may reset the system, or whether "
    "the operating system acts on the power button; the first sleep shows both."
)


class Check(msgspec.Struct, rename="camel", frozen=True):
    """The outcome of one check."""

    name: CheckName
    result: Result
    detail: str
    remedy: str = ""


class Certificate(msgspec.Struct, rename="camel", frozen=True):
    """The certificate that a BMC shows, trusted or not."""

    subject: str
    issuer: str
    names: list[str]
    not_before: str
    not_after: str
    fingerprint: str


class Suggestion(msgspec.Struct, rename="camel", frozen=True):
    """Commands for the operator to run, quoted for a POSIX shell, and when to run them."""

    when: str
    commands: list[str]


class BmcFinding(msgspec.Struct, rename="camel"):
    """One BMC's checks, up to the first that made the others impossible."""

    node: str | None = None
    address: str | None = None
    works: bool = True
    certificate: Certificate | None = None
    checks: list[Check] = []
    suggestions: list[Suggestion] = []

    def add(self, name: CheckName, result: Result, detail: str, remedy: str = "") -> None:
        """Note a check's outcome."""
        self.checks.append(Check(name, result, detail, remedy))
        self.works &= result != "failed"

    def fail(self, name: CheckName, fault: DeviceError) -> None:
        """Note a check that has failed."""
        self.add(name, "failed", fault.cause, fault.remedy)

    @property
    def failed(self) -> list[CheckName]:
        """The checks that have failed."""
        return [check.name for check in self.checks if check.result == "failed"]


class BmcReport(msgspec.Struct, rename="camel", frozen=True):
    """The whole report."""

    version: int
    bmcs: list[BmcFinding]


def describe(findings: Sequence[BmcFinding], width: int) -> str:
    """Write the report for a person. Of many BMCs, those that pass every check get only a row."""
    detailed = [
        f for f in findings if len(findings) == 1 or any(c.result != "ok" for c in f.checks)
    ]
    blocks = [list(_details(finding, width)) for finding in detailed]
    if len(findings) > 1:
        blocks.append(list(_summary(findings)))
    if any(finding.works for finding in findings):
        blocks.append(textwrap.wrap(_NOT_PROVED, width))
    return "\n\n".join("\n".join(block) for block in blocks)


def _details(finding: BmcFinding, width: int) -> Iterator[str]:
    subject = " at ".join(filter(None, (finding.node, finding.address)))
    yield printable(f"{subject}: {'works' if finding.works else 'will not work'}")
    for check in finding.checks:
        yield _row(f"  {check.name:<13}{check.result}", check.detail, width)
        if check.remedy:
            yield _row("", f"Remedy: {check.remedy}", width)
    if shown := finding.certificate:
        yield ""
        yield _row("  subject", shown.subject or "none", width)
        yield _row("  issuer", shown.issuer or "none", width)
        yield _row("  names", ", ".join(shown.names) or "none", width)
        yield _row("  valid", f"from {shown.not_before} to {shown.not_after}", width)
        yield _row("  SHA-256 fingerprint", shown.fingerprint, width)
    for suggestion in finding.suggestions:
        yield ""
        yield textwrap.fill(suggestion.when, width, initial_indent="  ", subsequent_indent="  ")
        yield from (f"    {printable(command)}" for command in suggestion.commands)


def _summary(findings: Sequence[BmcFinding]) -> Iterator[str]:
    rows = [("NODE", "RESULT", "FINGERPRINT")]
    for finding in findings:
        result = "works" if finding.works else f"failed: {', '.join(finding.failed)}"
        fingerprint = finding.certificate.fingerprint if finding.certificate else "-"
        rows.append((printable(finding.node or ""), result, fingerprint))
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    yield from (f"{node:<{first}}  {result:<{second}}  {pin}" for node, result, pin in rows)
    yield f"{sum(finding.works for finding in findings):,} of {counted(len(findings), 'BMC')} work."


def _row(label: str, text: str, width: int) -> str:
    return labelled_row(label, text, _MARGIN, max(width, 2 * _MARGIN))
