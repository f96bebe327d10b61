"""The flags of `kubectl joulie energy`."""

import re
from datetime import date
from enum import StrEnum
from typing import Annotated, TypeAlias

import typer

from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.plugin.energy.query import EnergyQuery

_PERIODS = "1d for today, 7d or 2w for the last days, or a first day like 2026-11-15"


class PluginOutput(StrEnum):
    """The values of the plugin's `--output`."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


class GroupedBy(StrEnum):
    """The values of `--by`."""

    NAMESPACE = "namespace"
    WORKLOAD = "workload"
    NODE = "node"
    TEAM = "team"


class IdleShown(StrEnum):
    """The values of `--idle`."""

    APART = "apart"
    SHARED = "shared"


OutputOption: TypeAlias = Annotated[
    PluginOutput,
    typer.Option("--output", "-o", case_sensitive=False, help="csv and html are for `energy`."),
]
Since: TypeAlias = Annotated[
    str,
    typer.Option(
        metavar="PERIOD",
        help="For `waste`: the window; by default 24h. "
        "For `energy`: days, weeks or the first day, like 30d, 2w or 2026-11-15; by default 7d.",
    ),
]
Month: TypeAlias = Annotated[
    str, typer.Option(metavar="YYYY-MM", help="For `energy`: one calendar month.")
]
By: TypeAlias = Annotated[
    GroupedBy | None,
    typer.Option(case_sensitive=False, help="For `energy`: the rows; by default namespaces."),
]
Idle: TypeAlias = Annotated[
    IdleShown | None,
    typer.Option(
        case_sensitive=False,
        help="For `energy`: whether idle energy is shared among the rows; by default apart.",
    ),
]


def read_query(
    command: str,
    since: str,
    month: str,
    by: GroupedBy | None,
    idle: IdleShown | None,
    namespace: str,
    output: PluginOutput,
) -> EnergyQuery | None:
    """What `energy` is asked for. Any other command gives `None`, and may not have its flags."""
    if command != "energy":
        form = output in (PluginOutput.CSV, PluginOutput.HTML)
        given = {"--month": month, "--by": by, "--idle": idle, f"--output {output}": form}
        for flag in filter(given.get, given):
            raise InputError(f"{flag} is for energy only")
        if since and command != "waste":
            raise InputError("--since is for waste and energy only")
        return None
    if since and month:
        raise InputError("--since and --month each name the period; give only one")
    if namespace and by in (GroupedBy.NODE, GroupedBy.TEAM):
        raise InputError(f"--namespace: a {by}'s energy is not kept by namespace; leave it out")
    if by is GroupedBy.NODE and idle is IdleShown.APART:
        raise InputError("--idle apart: a node's energy includes its idle energy; leave it out")
    return EnergyQuery(
        since=_month(month.strip()) if month else _since(since.strip() or "7d"),
        one_month=bool(month),
        by=(by or GroupedBy.NAMESPACE).value,
        shares_idle=idle is IdleShown.SHARED and by is not GroupedBy.NODE,
        namespace=namespace,
        form=output.value,
    )


def _since(text: str) -> int | date:
    if (count := re.fullmatch(r"([0-9]{1,4})([dw])", text)) and int(count[1]):
        return int(count[1]) * (7 if count[2] == "w" else 1)
    if first := _date(text):
        return first
    if re.fullmatch(r"(?:[0-9]+d)?(?:[0-9.]+(?:ms|[hms]))+|[0-9]*\.[0-9]+d", text[:64]):
        raise InputError(f"--since {text[:64]}: accounts are kept by whole days; give {_PERIODS}")
    raise InputError(f"--since: {quoted(text)} is not a period; give {_PERIODS}")


def _month(text: str) -> date:
    if first := _date(f"{text}-01"):
        return first
    raise InputError(f"--month: {quoted(text)} is not a month; write it like 2026-11")


def _date(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if re.fullmatch(r"[12].{3}-..-..", text) else None
    except ValueError:
        return None
