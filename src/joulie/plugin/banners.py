"""What the operator must know before reading any figure, such as a pilot or a tight budget."""

from collections.abc import Sequence

from joulie.api.budgets import FEASIBLE
from joulie.api.text import counted
from joulie.plugin.demand_responses import response_banners
from joulie.plugin.layout import Line, paragraph
from joulie.plugin.snapshot import ClusterSnapshot

_OBSERVING = (
    "nothing is written. Limits and slowdowns in brackets are what would be done. "
    "To put them in force, turn off observeOnly (the agents' SIMULATE_ONLY)."
)
_NAMES_IN_A_NOTE = 3


def observing_banner(snapshot: ClusterSnapshot, width: int) -> list[Line]:
    """Say on how many nodes the agent only observes, if on any."""
    observing = sum(snapshot.limits_on(name).observe_only for name in snapshot.twins)
    nodes = f"{observing:,} of {counted(len(snapshot.twins), 'node')}"
    text = f"Observing only, on {nodes}: {_OBSERVING}"
    return paragraph(text, width, "bold blue") if observing else []


def banners(snapshot: ClusterSnapshot, width: int) -> list[Line]:
    """The lines to put above the summary."""
    summary, lines = snapshot.summary, observing_banner(snapshot, width)
    if outside := sum(row.outside_pilot for row in snapshot.node_rows):
        nodes = f"{len(snapshot.twins) - outside:,} of {counted(len(snapshot.twins), 'node')}"
        text = f"Pilot: Joulie may limit {nodes}. The others are measured at full power."
        lines += paragraph(text, width, "bold blue")
    lines += response_banners(snapshot, width)
    blocking = [row for row in snapshot.budget_rows if row.name in summary.blocking_budgets]
    texts = [
        f"The PowerBudget {row.name} blocks new pods on {counted(row.nodes or 0, 'node')}. "
        + next(each.message for each in row.conditions if each.type == FEASIBLE)
        for row in blocking[:_NAMES_IN_A_NOTE]
    ]
    if others := [row.name for row in blocking[_NAMES_IN_A_NOTE:]]:
        texts.append(f"So do the PowerBudgets {some(others)}; see `kubectl joulie budgets`.")
    if blocking and summary.observe_only_nodes:
        texts.append("A node that is only observed has no cap, so a budget counts all its watts.")
    if blocking and not summary.budget_tainted_nodes:
        texts.append("No node has a budget's taint, so only the extender holds the pods back.")
    if asleep := snapshot.kept_asleep:
        texts.append(
            f"A power budget has no watts to wake {some(asleep)}, so no new pod can start there. "
            "Raise its limit; see `kubectl joulie budgets`."
        )
    lines += [line for text in texts for line in paragraph(text, width, "bold red")]
    return [*lines, []] if lines else []


def some(names: Sequence[str]) -> str:
    """Write the first few names, and how many more there are."""
    more = len(names) - _NAMES_IN_A_NOTE
    return ", ".join(names[:_NAMES_IN_A_NOTE]) + (f" and {more:,} more" if more > 0 else "")
