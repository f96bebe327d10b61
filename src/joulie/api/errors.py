"""The two failures that reach a user as a message and an exit code, never as a traceback."""

import difflib
from collections.abc import Iterable


class JoulieError(Exception):
    """The work could not be done. The message gives the cause and the remedy."""

    exit_code = 1


class InputError(JoulieError):
    """A file, flag or variable is wrong. The message names it."""

    exit_code = 2


def suggestion(word: str, known: Iterable[str]) -> str:
    """Word the remedy for an unknown word: the nearest known one, or else the list of them."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower, n=1)
    if nearest:
        return f"did you mean {by_lower[nearest[0]]!r}?"
    return f"use one of: {', '.join(by_lower.values())}"
