"""The page of `awake`: the nodes that are awake, grouped by what keeps them so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from joulie.api.consolidation import ConsolidationReason
from joulie.api.text import counted
from joulie.plugin.awake import AwakeReport
from joulie.plugin.cells import watts
from joulie.plugin.consolidation import MOVING, about_pod, move_text
from joulie.plugin.layout import Line, Page, labelled, paragraph, span, wrap_parts
from joulie.plugin.overview import NO_NODES, missing_data_notes
from joulie.plugin.rows import AwakeRow, AwakeSummary
from joulie.plugin.snapshot import ClusterSnapshot, total

_PROTECTED_SHOWN = 3
_LEAST_TEXT_WIDTH = 44
_WASTE = (
    "Requests keep nodes awake too. `kubectl joulie waste` lists those that are far above use, "
    "and GPUs that are held but idle."
)


def awake_page(snapshot: ClusterSnapshot, report: AwakeReport, width: int) -> Page:
    """Lay out the totals, and then each reason with its nodes and its remedy."""
    notes = missing_data_notes(snapshot, width)
    if not snapshot.twins:
        return Page([*paragraph(NO_NODES, width), *notes], [])
    head = [line for text in _totals(report) for line in paragraph(text, width)]
    for note in _doubts(snapshot):
        notes += paragraph(f"! {note}", width, "yellow")
    groups = defaultdict(list)
    for row in sorted(report.nodes, key=lambda row: -(row.idle_w or 0)):
        groups[row.reason].append(row)

    def order(reason: str) -> tuple[int, float]:
        place = MOVING.index(reason) if reason in MOVING else len(MOVING)
        return place, -sum(row.idle_w or 0 for row in groups[reason])

    names = max((len(row.name) for row in report.nodes), default=0)
    body = [line for key in sorted(groups, key=order) for line in _group(groups[key], names, width)]
    return Page([*head, *notes], [*body, [], *paragraph(_WASTE, width, "dim")])


def _totals(report: AwakeReport) -> Iterator[str]:
    summary, known = report.summary, sum(row.idle_w is not None for row in report.nodes)
    awake = f"Awake: {summary.awake_nodes:,} of {counted(summary.managed_nodes, 'managed node')}"
    some = f" on {known:,} of them" * (known < summary.awake_nodes)
    power = f", with an estimated {watts(summary.idle_w)} of idle power{some}" * bool(known)
    yield f"{awake}{power}."
    if summary.nodes_to_empty:
        yield _gain(summary)
    if not summary.consolidation_reported and any(row.pods for row in report.nodes):
        pods = sum(row.pods or 0 for row in report.nodes)
        protected = sum(len(row.protected_pods) for row in report.nodes)
        yield (
            f"No node reports consolidation. Of {counted(pods, 'pod')}, {protected:,} may not be "
            "moved. ADAPTIVE_CONSOLIDATE would move the rest where that empties a node, and "
            "CONSOLIDATE_DRY_RUN shows those moves here."
        )


def _gain(summary: AwakeSummary) -> str:
    nodes, moves = counted(summary.nodes_to_empty, "node"), counted(summary.moves, "move")
    return f"Emptying {nodes} takes {moves}, and saves an estimated {watts(summary.gain_w)}."


def _doubts(snapshot: ClusterSnapshot) -> Iterator[str]:
    if stale := sum(row.stale for row in snapshot.node_rows):
        yield f"The status of {counted(stale, 'node')} is old. Check that the controller runs."
    if snapshot.pods_known and not snapshot.disruption_budgets_known:
        yield "PodDisruptionBudgets cannot be listed, so more pods may be protected than are shown."


def _group(rows: Sequence[AwakeRow], names: int, width: int) -> list[Line]:
    first, idle_w = rows[0], total(row.idle_w for row in rows)
    title = [
        span(first.reason, "bold"),
        span(counted(len(rows), "node")),
        span(f"{watts(idle_w)} idle") if idle_w is not None else [],
    ]
    lines = [[], *wrap_parts(title, width)]
    for row in rows:
        label = span(f"  {row.name:<{names}} {watts(row.idle_w):>7}  ")
        indent = len(label[0].text)
        beside = width - indent >= _LEAST_TEXT_WIDTH
        indent = indent if beside else 4
        text = [
            line
            for sentence, style in _sentences(row)
            for line in paragraph(sentence, width - indent, style)
        ]
        lines.append(label + text.pop(0) if beside else label)
        lines += [span(" " * indent) + line for line in text]
    if first.remedy:
        lines += labelled("  Remedy", paragraph(first.remedy, width - 10, "green"), 10)
    return lines


def _sentences(row: AwakeRow) -> Iterator[tuple[str, str]]:
    """Yield each line of text about a node, with its style."""
    yield row.message, ""
    if row.reason in MOVING:
        waking = f", and wakes {row.wakes}" if row.wakes else ""
        yield f"That saves an estimated {watts(row.gain_w)}{waking}.", ""
        yield from ((move_text(move), "cyan") for move in row.moves)
        return
    others = [each for each in row.protected_pods if each.pod != row.pod]
    for each in others[:_PROTECTED_SHOWN]:
        yield about_pod(ConsolidationReason[each.reason], each.pod), "dim"
    if (more := len(others) - _PROTECTED_SHOWN) > 0:
        yield f"{counted(more, 'other pod')} may not be moved; see `kubectl joulie pods`.", "dim"
