"""The page of `waste`: the workloads that reserve what they do not use."""

from collections.abc import Iterator

from joulie.api.text import counted
from joulie.plugin import cells
from joulie.plugin.cells import watts
from joulie.plugin.layout import Column, Line, Page, paragraph, span, table
from joulie.plugin.overview import missing_data_notes
from joulie.plugin.rows import Excess, WasteRow, WasteSummary
from joulie.plugin.snapshot import ClusterSnapshot
from joulie.plugin.usage import CPU_QUANTILE, LEAST_COVERAGE
from joulie.plugin.waste import WasteReport

_COLUMNS: list[Column[WasteRow]] = [
    Column("NAMESPACE", lambda row: span(row.namespace), least=9),
    Column("KIND", lambda row: span(row.kind)),
    Column("WORKLOAD", lambda row: span(row.name), least=14),
    Column("PODS", lambda row: span(f"{row.pods:,}"), right=True),
    Column("CPU", lambda row: _excess(row.cpu), right=True),
    Column("MEMORY GiB", lambda row: _excess(row.memory_gib), right=True),
    Column("IDLE GPUS", lambda row: span(_amount(row.idle_gpus) if row.idle_gpus else "-"), True),
    Column("AT STAKE", lambda row: span(watts(row.at_stake_w)), right=True),
]
_LEGEND = (
    "CPU and MEMORY give the busiest pod's measured use, and each pod's request. Use is the "
    f"{100 * CPU_QUANTILE:.0f}th percentile of cores, and the peak of memory. AT STAKE is an "
    "estimate of the idle power that the unused part reserves. It is saved only when the room "
    "that is freed lets a node sleep."
)


def waste_page(snapshot: ClusterSnapshot, report: WasteReport, width: int) -> Page:
    """Lay out the total, what could not be judged, and the workloads."""
    summary, rows = report
    head = paragraph(_headline(report), width)
    for note in _gaps(summary):
        head += paragraph(f"! {note}", width, "yellow")
    head += missing_data_notes(snapshot, width)
    if not rows:
        return Page(head, [])
    titles, *body = table(_COLUMNS, rows, width, ("KIND",))
    return Page([*head, [], titles], [*body, [], *paragraph(_LEGEND, width, "dim")])


def _headline(report: WasteReport) -> str:
    summary, rows = report
    window = f"the last {cells.age(summary.window_seconds)}"
    if not summary.pods:
        return "No pods on managed nodes."
    if not (summary.cpu.judged or summary.memory.judged or summary.gpu.judged):
        return f"No pod has enough readings in {window}, so nothing is known of waste."
    if not rows:
        return f"No request was far above use in {window}, and no GPU was seen to be idle."
    workloads = counted(len({(row.namespace, row.kind, row.name) for row in rows}), "workload")
    known = summary.at_stake_w is not None
    stake = f", with an estimated {watts(summary.at_stake_w)} at stake" * known
    return f"{workloads} reserved far more than was used in {window}{stake}."


def _gaps(summary: WasteSummary) -> Iterator[str]:
    for what, counts, exporter in (
        ("CPU", summary.cpu, "the kubelets' cAdvisor"),
        ("Memory", summary.memory, "the kubelets' cAdvisor"),
        ("GPU", summary.gpu, "dcgm-exporter, with its pod labels"),
    ):
        pods = counted(counts.judged + counts.too_few + counts.none, "pod")
        gaps = [f"{counts.none:,} had no readings"] * bool(counts.none)
        few = f"{counts.too_few:,} had readings for under {LEAST_COVERAGE:.0%} of the time"
        gaps += [few] * bool(counts.too_few)
        remedy = ""
        if not counts.judged:
            remedy = " Try a shorter --since." if counts.too_few else f" Scrape {exporter}."
        if gaps:
            yield f"{what}: of {pods}, {' and '.join(gaps)}.{remedy}"


def _excess(excess: Excess | None) -> Line:
    if excess is None:
        return span("-", "dim")
    return span(f"{_amount(excess.used)} of {_amount(excess.requested)}")


def _amount(value: float) -> str:
    return f"{round(value, 2 if value < 10 else 0):g}"
