"""Protobuf's wire format, for messages of which only strings and nested messages matter."""

from collections import defaultdict
from typing import Self

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


class Message:
    """One decoded message. Its nested messages are decoded only when they are asked for.

    The constructor and every method raise `ValueError` on bytes that are no such message.
    """

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[bytes]] = defaultdict(list)
        end = 0
        while end < len(data):
            tag, start = _read_varint(data, end)
            number, kind = divmod(tag, 8)
            if kind == _DELIMITED:
                size, start = _read_varint(data, start)
                end = start + size
                self._fields[number].append(data[start:end])
            elif kind == _VARINT:
                _, end = _read_varint(data, start)
            elif kind in _FIXED_BYTES:
                end = start + _FIXED_BYTES[kind]
            else:
                raise ValueError(f"field {number} has the unknown wire type {kind}")
        if end > len(data):
            raise ValueError("the message ends within a field")

    def messages(self, number: int) -> list[Self]:
        """The messages of a repeated field."""
        return [type(self)(each) for each in self._fields[number]]

    def strings(self, number: int) -> list[str]:
        """The strings of a repeated field."""
        return [each.decode(errors="replace") for each in self._fields[number]]

    def string(self, number: int) -> str:
        """A field's string, which is empty if the field is absent."""
        return "".join(self.strings(number)[-1:])


def encode_field(number: int, *values: str | bytes) -> bytes:
    """Encode a field once for each value, which is a string or an encoded message."""
    encoded = (value.encode() if isinstance(value, str) else value for value in values)
    tag = _varint(number * 8 + _DELIMITED)
    return b"".join(tag + _varint(len(each)) + each for each in encoded)


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and the position after it."""
    value = 0
    for index, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("a number has no end")


def _varint(value: int) -> bytes:
    rest, low = divmod(value, 0x80)
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])
