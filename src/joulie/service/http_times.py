"""The times that an HTTP answer states, read without trusting this machine's clock."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from joulie.api.units import Seconds


def http_date(text: str) -> float | None:
    """The Unix time in a header such as `Date`, or `None` if it holds none."""
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(text).timestamp()
    return None


def retry_after(headers: Mapping[str, str]) -> Seconds:
    """How long an answer asks its client to wait; 0 if it does not say."""
    text = headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]{1,9}", text):
        return float(text)
    if (until := http_date(text)) is None:
        return 0.0
    return max(0.0, until - (http_date(headers.get("Date", "")) or time.time()))
