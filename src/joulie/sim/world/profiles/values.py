"""Types of value that profiles and specs share. Their patterns keep file names within a tree."""

from typing import Annotated, TypeAlias

from msgspec import Meta

Name: TypeAlias = Annotated[
    str,
    Meta(
        pattern=r"\A[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\Z",
        description="at most 63 lower-case letters, digits and inner dashes",
    ),
]
FileName: TypeAlias = Annotated[
    str,
    Meta(
        pattern=r"\A[A-Za-z0-9][-A-Za-z0-9_]{0,63}\Z",
        description="one word of at most 64 letters, digits, dashes and underscores",
    ),
]
Line: TypeAlias = Annotated[
    str, Meta(pattern=r"\A[ -~]{0,200}\Z", description="one line of at most 200 ASCII characters")
]
Natural: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=2**62)]
Wattage: TypeAlias = Annotated[float, Meta(ge=0, le=5000)]
# YAML reads 0x10de without quotes as a number.
Hex: TypeAlias = (
    Annotated[int, Meta(ge=0, le=0xFFFFFF)]
    | Annotated[str, Meta(pattern=r"\A0x[0-9a-fA-F]{4,6}\Z")]
)


def hex_digits(value: int | str, width: int) -> str:
    """Format a PCI identifier as `width` hexadecimal digits, without `0x`."""
    return f"{value if isinstance(value, int) else int(value, 16):0{width}x}"
