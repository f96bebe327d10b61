"""The pieces of a generated page, in Markdown that GitHub and MkDocs both render."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
NOTICE = "Generated from the code by `make generate`."


def document(title, *parts):
    return "\n\n".join([f"# {title}", f"<!-- {NOTICE} -->", *filter(None, parts)]) + "\n"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(prose(cell).replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def prose(text):
    """Put text on one line, and keep a `<` outside backticks from opening an HTML tag."""
    return re.sub(r"(`[^`]*`)|<", lambda match: match[1] or "&lt;", " ".join(text.split()))


def code(value):
    """Write a value as it would stand in YAML, in backticks."""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def choices(values):
    *others, last = map(code, values)
    return f"One of {', '.join(others)} or {last}." if others else f"Always {last}."


def bounds(low=None, high=None, above=None, below=None):
    """Say in a sentence what range a number must be in, if any."""
    if low is not None and high is not None:
        return f"From {low:,} to {high:,}."
    limits = {"at least": low, "above": above, "at most": high, "below": below}
    words = " and ".join(f"{word} {limit:,}" for word, limit in limits.items() if limit is not None)
    return words and f"{words.capitalize()}."


def anchor(heading):
    return "#" + re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
