"""The options and the output that several commands share."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from joulie.api.text import printable


class Output(StrEnum):
    """The values of `--output`."""

    TABLE = "table"
    JSON = "json"


OutputOption: TypeAlias = Annotated[
    Output, typer.Option("--output", "-o", case_sensitive=False, help="The form of the result.")
]
ProfilesDir: TypeAlias = Annotated[
    Path | None,
    typer.Option(
        "--profiles-dir",
        "-profiles-dir",
        metavar="DIR",
        envvar="SIM_PROFILES_DIR",
        help="A directory of local hardware profiles.",
    ),
]


def print_notes(notes: Iterable[object]) -> None:
    """Print each note on standard error."""
    for note in notes:
        typer.echo(f"Note: {printable(str(note))}", err=True)
