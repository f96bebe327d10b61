"""Reads power budgets for a replay, from a scenario's list or from PowerBudget manifests."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from joulie.api.budgets import BudgetSelector, BudgetSpec, CarbonStep, Expression, Window
from joulie.api.daily import zone_named
from joulie.api.errors import InputError
from joulie.api.times import parse_time
from joulie.sim.world.inputs.documents import convert
from joulie.sim.world.inputs.objects import manifests_in, validate_named

MAX_BUDGETS = 1000


class _StrictExpression(Expression, frozen=True, forbid_unknown_fields=True):
    """A selector's expression that refuses unknown keys."""


class _StrictSelector(BudgetSelector, frozen=True, forbid_unknown_fields=True):
    """A node selector that refuses unknown keys."""

    match_expressions: tuple[_StrictExpression, ...] = ()


class _StrictWindow(Window, frozen=True, forbid_unknown_fields=True):
    """A time window that refuses unknown keys."""


class _StrictCarbonStep(CarbonStep, frozen=True, forbid_unknown_fields=True):
    """A carbon step that refuses unknown keys."""


class NamedBudget(BudgetSpec, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A PowerBudget's spec with its name. A misspelt key is an error, as under `kubectl`."""

    name: Annotated[str, Meta(min_length=1, max_length=253)]
    node_selector: _StrictSelector
    windows: Annotated[tuple[_StrictWindow, ...], Meta(max_length=64)] = ()
    carbon_steps: Annotated[tuple[_StrictCarbonStep, ...], Meta(max_length=16)] = ()

    @property
    def lowest_limit(self) -> float:
        """The lowest limit, in watts, that any window or carbon step can bring."""
        others = [w.limit_watts for w in self.windows] + [s.limit_watts for s in self.carbon_steps]
        return min([self.limit_watts, *others])


def read_budgets(path: Path) -> tuple[NamedBudget, ...]:
    """Read the PowerBudgets in a file of manifests, ignoring other kinds."""
    budgets = []
    for where, kind, body in manifests_in(path):
        if kind != "powerbudget":
            continue
        spec, metadata = body.get("spec"), body.get("metadata")
        if not (isinstance(spec, dict) and isinstance(metadata, dict) and "name" in metadata):
            raise InputError(f"{where}: a PowerBudget needs metadata.name and a spec")
        budgets.append(convert(spec | {"name": metadata["name"]}, NamedBudget, f"{where}, spec"))
    if not budgets:
        raise InputError(f"{path}: no PowerBudget; save `kubectl get powerbudgets -o yaml`")
    return validate_budgets(budgets, str(path))


def validate_budgets(budgets: Iterable[NamedBudget], source: str) -> tuple[NamedBudget, ...]:
    """Return the budgets, or raise `InputError` for one that the API server would refuse."""
    return validate_named(budgets, _fault, source, "budget", MAX_BUDGETS)


def _fault(budget: NamedBudget) -> str:
    if zone_named(budget.time_zone) is None:
        return "timeZone is unknown; name one like Europe/Zurich"
    for rule in budget.node_selector.match_expressions:
        if (rule.operator in ("In", "NotIn")) != bool(rule.values):
            return "nodeSelector: In and NotIn need values; Exists and DoesNotExist take none"
    for index, window in enumerate(budget.windows):
        stated = [date for date in (window.not_before, window.not_after) if date is not None]
        dates = [date for date in map(parse_time, stated) if date is not None]
        if len(dates) < len(stated):
            return f"windows[{index}]: write a date like 2024-01-01T17:00:00Z"
        if len(dates) == 2 and dates[0] >= dates[1]:
            return f"windows[{index}]: notAfter must be later than notBefore"
        daily = window.start and window.end and window.start not in (window.end, "24:00")
        if not (daily or (dates and not (window.start or window.end or window.days))):
            return f"windows[{index}]: give a start and a different end, or only dates"
    return ""
