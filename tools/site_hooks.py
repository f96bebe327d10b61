"""MkDocs' hooks for the manual's site."""

import re

_LONGEST_UNBROKEN = 28


def _breakable(match):
    """Let a long name wrap after a dot, a slash or an underscore."""
    name = match[1]
    if len(name) > _LONGEST_UNBROKEN:
        name = re.sub(r"(?<=[._/])(?=\w)", "<wbr>", name)
    return f"<code>{name}</code>"


def on_post_page(output, page, **_):
    """Help the tables to fit the window. The search index has read the page before this."""
    if page.url.startswith("reference/"):
        output = output.replace("<table>", "<table data-reference>")
    return re.sub(r"<code>([^<]*)</code>", _breakable, output)
