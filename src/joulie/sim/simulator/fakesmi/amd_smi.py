"""Imitates amd-smi. Variant 7.2 names the limit that it sets (`ppt0`); 7.1 does not.

`amd-smi` takes `static --limit`, `metric --power`, `metric --perf-level`, `set -o`, `reset -o`,
`set --perf-level` and `set --clk-limit sclk max`, each with `-g` and `--json`. A cap out of range
exits with 0.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from .amdgpu import FakeAmdCard, find_cards
from .host import ToolExit, ToolHost, not_emulated, print_lines, whole_number, write

_SHORT_OPTIONS = {
    "static": {"-l": "--limit"},
    "metric": {"-p": "--power", "-l": "--perf-level"},
    "set": {"-o": "--power-cap", "-l": "--perf-level", "-L": "--clk-limit"},
    "reset": {"-o": "--power-cap"},
}
_REAL_BUT_ABSENT = ("list", "version", "firmware", "process", "topology", "monitor", "xgmi")
_LEVELS = {
    **{level.upper(): level for level in ("auto", "low", "high", "manual")},
    "STABLE_STD": "profile_standard",
    "STABLE_PEAK": "profile_peak",
    "STABLE_MIN_MCLK": "profile_min_mclk",
    "STABLE_MIN_SCLK": "profile_min_sclk",
    "DETERMINISM": "perf_determinism",
}
_NEEDS_ROOT = "PermissionError: Command requires elevation"


def run(arguments: list[str], host: ToolHost, variant: str) -> None:
    """Carry out one amd-smi command line."""
    command = arguments[0] if arguments else ""
    if not command or command in _REAL_BUT_ABSENT:
        raise not_emulated("amd-smi", command or "without a command")
    if command not in _SHORT_OPTIONS:
        raise _invalid(command)
    options = _parse(arguments[1:], _SHORT_OPTIONS[command])
    as_json = options.pop("--json", None) is not None
    cards = _chosen(find_cards(host), options.pop("--gpu", ["all"]))
    if not options:
        raise not_emulated("amd-smi", f"{command} without an option")
    if command in ("set", "reset") and not host.privileged:
        raise ToolExit(1, _NEEDS_ROOT, stderr=True)
    rows: list[dict[str, Any]] = [{"gpu": card.index} for card in cards]
    try:
        for card, row in zip(cards, rows, strict=True):
            for option, values in options.items():
                row |= _ACTIONS[command, option](card, values, variant)
    except OSError as exc:
        raise ToolExit(
            1, f"ValueError: Unable to {command} it: {exc.strerror}", stderr=True
        ) from exc
    if as_json:
        print_lines(json.dumps({"gpu_data": rows}, indent=4))
        return
    for row in rows:
        print_lines(f"GPU: {row.pop('gpu')}", *_indented(row, 1), "")


def _invalid(word: str) -> ToolExit:
    return ToolExit(
        1, f"Parameter '{word}' is invalid. Run 'amd-smi -h' for more info.", stderr=True
    )


def _parse(arguments: list[str], short: dict[str, str]) -> dict[str, list[str]]:
    known = short | {"-g": "--gpu"}
    options: dict[str, list[str]] = {}
    values = None
    for argument in arguments:
        name = known.get(argument, argument)
        if name in ("--json", *known.values()):
            values = options[name] = []
        elif values is None or argument.startswith("-"):
            raise _invalid(argument)
        else:
            values.append(argument)
    return options


def _chosen(cards: list[FakeAmdCard], names: list[str]) -> list[FakeAmdCard]:
    if not cards:
        raise ToolExit(1, "Drivers not loaded (amdgpu driver not found in modules)", stderr=True)
    by_name = {str(card.index): card for card in cards}
    if names == ["all"]:
        return cards
    if not names or not by_name.keys() >= set(names):
        raise _invalid(" ".join(names) or "--gpu")
    return [by_name[name] for name in names]


def _indented(values: dict[str, Any], depth: int) -> Iterator[str]:
    for key, value in values.items():
        head = f"{'    ' * depth}{key.upper()}:"
        if not isinstance(value, dict):
            yield f"{head} {value}"
        elif "unit" in value:
            yield f"{head} {value['value']} {value['unit']}"
        else:
            yield head
            yield from _indented(value, depth + 1)


def _watts(watts: float | None) -> object:
    return "N/A" if watts is None else {"value": round(watts), "unit": "W"}


def _limits(card: FakeAmdCard, _values: list[str], _variant: str) -> dict[str, Any]:
    files = {"max": "cap_max", "min": "cap_min", "socket": "cap"}
    limits = {f"{name}_power_limit": _watts(card.watts(file)) for name, file in files.items()}
    return {"limit": {"ppt0": limits}}


def _power(card: FakeAmdCard, _values: list[str], _variant: str) -> dict[str, Any]:
    return {"power": {"socket_power": _watts(card.watts("input") or card.watts("average"))}}


def _level(card: FakeAmdCard, _values: list[str], _variant: str) -> dict[str, Any]:
    name = next((name for name, level in _LEVELS.items() if level == card.level), "UNKNOWN")
    return {"perf_level": f"AMDSMI_DEV_PERF_LEVEL_{name}"}


def _set_cap(card: FakeAmdCard, values: list[str], variant: str) -> dict[str, Any]:
    kind = [] if variant == "7.1" else ["ppt0"]
    if not values or values[:-1] != kind or (watts := whole_number(values[-1])) is None:
        raise _invalid(" ".join(values) or "--power-cap")
    if not watts or not card.accepts_cap(watts):
        least, most = max(1, card.watts("cap_min") or 0), card.watts("cap_max") or 0
        return {"powercap": f"Power cap must be between {least:.0f}W and {most:.0f}W"}
    card.set_cap(watts)
    return {"powercap": f"Successfully set power cap to {watts}W"}


def _reset_cap(card: FakeAmdCard, _values: list[str], _variant: str) -> dict[str, Any]:
    if not (default := card.watts("cap_default")) or not card.accepts_cap(default):
        return {"powercap": "N/A"}
    card.set_cap(default)
    return {"powercap": f"Successfully reset power cap to {default:.0f}W"}


def _set_level(card: FakeAmdCard, values: list[str], _variant: str) -> dict[str, Any]:
    if (name := " ".join(values).upper()) not in _LEVELS:
        raise _invalid(name or "--perf-level")
    card.set_level(_LEVELS[name])
    return {"perflevel": f"Successfully set performance level {name}"}


def _limit_clock(card: FakeAmdCard, values: list[str], _variant: str) -> dict[str, Any]:
    if values[:-1] != ["sclk", "max"] or not (megahertz := whole_number(values[-1])):
        raise _invalid(" ".join(values) or "--clk-limit")
    card.set_level("manual")
    write(card.device / "pp_od_clk_voltage", f"s 1 {megahertz}\nc")
    return {"clk_limit": f"Successfully changed max of sclk to {megahertz}MHz"}


_ACTIONS: dict[tuple[str, str], Callable[[FakeAmdCard, list[str], str], dict[str, Any]]] = {
    ("static", "--limit"): _limits,
    ("metric", "--power"): _power,
    ("metric", "--perf-level"): _level,
    ("set", "--power-cap"): _set_cap,
    ("set", "--perf-level"): _set_level,
    ("set", "--clk-limit"): _limit_clock,
    ("reset", "--power-cap"): _reset_cap,
}
