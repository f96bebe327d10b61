"""Kubernetes resource quantities: `500m`, `16Gi`, `1e3`."""

import re
from functools import lru_cache

from joulie.api.text import quoted

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)


@lru_cache(maxsize=4096)
def parse_quantity(quantity: str | float) -> float:
    """Parse a quantity into base units (cores, bytes or devices), or raise `ValueError`."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{quoted(str(quantity))} is not a quantity; write it like 4, 500m or 8Gi")
    number, exponent, suffix = match.groups()
    if suffix in _BINARY:
        return float(number) * float(_BINARY[suffix])
    return float(f"{number}e{exponent or _DECIMAL[suffix]}")
