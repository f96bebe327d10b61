"""What was skipped, changed or assumed while reading a command's input."""

from collections.abc import Iterable

import typer

from joulie.api.text import printable


def print_notes(notes: Iterable[object]) -> None:
    """Print each note on standard error."""
    for note in notes:
        typer.echo(f"Note: {printable(str(note))}", err=True)
