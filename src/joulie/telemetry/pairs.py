"""Lists like `key=value,key=value`, in which variables give headers and attributes."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from joulie.config.settings import comma_list

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")


def parse_pairs(text: str) -> Mapping[str, str]:
    """Parse `key=value,key=value`. An error never cites the text, which may hold a token."""
    items = [item.partition("=") for item in comma_list(text)]
    if not all(key.strip() and equals for key, equals, _ in items):
        raise ValueError("write it like key=value,key=value")
    return {unquote(key.strip()): unquote(value.strip()) for key, _, value in items}


def parse_headers(text: str) -> Mapping[str, str]:
    """Parse such a list, and check that HTTP allows each name and value."""
    headers = parse_pairs(text)
    if not all(_HEADER_NAME.fullmatch(name) and v.isprintable() for name, v in headers.items()):
        raise ValueError("a name or value has a character that HTTP does not allow")
    return headers
