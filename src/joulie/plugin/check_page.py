"""The page of `check`: each question's result, and under it the findings with their remedies."""

from collections import Counter
from collections.abc import Sequence

from joulie.api.text import counted
from joulie.plugin.banners import some
from joulie.plugin.check import ClusterCheck, Finding
from joulie.plugin.layout import Line, Page, labelled, paragraph, span
from joulie.plugin.obstacles import Result
from joulie.plugin.overview import missing_data_notes
from joulie.plugin.snapshot import ClusterSnapshot

_STYLES: dict[Result, str] = {
    "ok": "green",
    "warning": "yellow",
    "failed": "bold red",
    "skipped": "dim",
}
_INDENT = 9


def check_page(snapshot: ClusterSnapshot, checks: Sequence[ClusterCheck], width: int) -> Page:
    """Lay out the checks, and end with their count by result."""
    body: list[Line] = []
    for check in checks:
        title = paragraph(f"{check.name.capitalize()}: {check.message}", width - _INDENT)
        title = [span(check.name.capitalize(), "bold")] if check.findings else title
        body.append(span(check.result.ljust(_INDENT), _STYLES[check.result]) + title[0])
        found = [line for each in check.findings for line in _lines(each, width - _INDENT - 2)]
        body += labelled("", title[1:], _INDENT) + labelled("", found, _INDENT + 2)
    results = Counter(check.result for check in checks)
    summary = ", ".join(f"{results[name]} {name}" for name in _STYLES if results[name])
    nodes = f" of {counted(len(snapshot.twins), 'managed node')}" * bool(snapshot.twins)
    closing = f"Checks{nodes}: {summary}."
    return Page(missing_data_notes(snapshot, width), [*body, [], *paragraph(closing, width)])


def _lines(finding: Finding, width: int) -> list[Line]:
    nodes = finding.nodes and f"{counted(len(finding.nodes), 'node')} ({some(finding.nodes)}): "
    remedy = paragraph(finding.remedy, width - 10, "green")
    return paragraph(f"{nodes or ''}{finding.message}", width) + labelled("  Remedy", remedy, 10)
