"""Formats text for messages, terminals and CSV files, so that what users wrote stays inert."""

import textwrap


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str, limit: int = 60) -> str:
    """Quote a value for an error message, cut short if it is long."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def spreadsheet_safe(text: str) -> str:
    """Stop a spreadsheet from running a CSV cell as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, such as `1 node` or `2,000 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def labelled_row(label: str, text: str, margin: int, width: int) -> str:
    """Wrap text to a width, in a column that starts at `margin` and has the label to its left."""
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=label.ljust(margin),
        subsequent_indent=" " * margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
