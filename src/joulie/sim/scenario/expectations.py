"""Parses a bound on a figure, as a scenario writes it: `>= 0.9`, `< 2m`, `> 0 J`."""

import operator
import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from joulie.api.text import quoted
from joulie.api.times import parse_duration
from joulie.config.settings import number
from joulie.sim.world.inputs.documents import Scalar

Unit: TypeAlias = Literal["", "s", "J"]

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_SUFFIXES: dict[Unit, dict[str, float]] = {
    "": {"%": 0.01},
    "s": {},
    "J": {"kWh": 3.6e6, "Wh": 3600, "MJ": 1e6, "kJ": 1e3, "J": 1},
}
_EXAMPLES = {"": '">= 0.9"', "s": '"< 2m"', "J": '"< 5 kWh"'}
_PARTS = re.compile(rf"\s*({'|'.join(_OPERATORS)})?(.*)", re.DOTALL)


@dataclass(frozen=True)
class Expectation:
    """A bound on a figure, both as it was written and parsed."""

    text: str
    comparison: str
    bound: float
    unit: Unit

    def holds_for(self, figure: float | None) -> bool:
        """Return whether the figure meets the bound. A figure without data does not."""
        return figure is not None and _OPERATORS[self.comparison](figure, self.bound)


def parse_expectation(stated: Scalar, unit: Unit) -> Expectation:
    """Parse a bound, or raise `ValueError`.

    A bare value must be met exactly; `true` means at least once, and `false` never.
    """
    text = ("> 0" if stated else "== 0") if isinstance(stated, bool) else str(stated).strip()
    parts = _PARTS.fullmatch(text)
    assert parts
    try:
        return Expectation(text, parts[1] or "==", _amount(parts[2].strip(), unit), unit)
    except ValueError as exc:
        raise ValueError(
            f"{quoted(text)} is no bound on this figure; write it like {_EXAMPLES[unit]}"
        ) from exc


def _amount(text: str, unit: Unit) -> float:
    if unit == "s" and text[-1:].isalpha():
        return parse_duration(text.replace(" ", ""))
    for suffix, factor in _SUFFIXES[unit].items():
        if text.endswith(suffix):
            return number()(text.removesuffix(suffix)) * factor
    return number()(text)
