"""The variables of the power budgets."""

from dataclasses import dataclass

from joulie.api.units import HOUR, Seconds
from joulie.config.settings import duration, number, setting


def _lead(text: str) -> Seconds:
    if (seconds := duration(text)) > HOUR:
        raise ValueError("a budget is lowered at most 1h ahead")
    return seconds


@dataclass(frozen=True)
class BudgetSettings:
    lead: Seconds = setting(
        "BUDGET_LEAD", "1m", _lead, "How long before a window its lower limit is applied."
    )
    qps: float = setting(
        "BUDGET_QPS",
        "1000",
        number(above=0),
        "Ceilings written in a second, apart from `KUBE_CLIENT_QPS`.",
    )
