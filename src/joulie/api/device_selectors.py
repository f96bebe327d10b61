"""Reads the common forms of the CEL expressions by which DRA selects devices.

An expression is read as tests joined by `&&`. A test of any other form is `UNREAD` and passes, so
a device is never ruled out wrongly, and no tenant's program is ever run.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from joulie.api.quantities import parse_quantity

Value: TypeAlias = str | float | bool

DRIVER = "driver"
_LONGEST_EXPRESSION = 2048
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_TEXT = r"""["']([^"'\\]*)["']"""
_SIGN = r"(==|!=|<=|>=|<|>)"
_NAME = rf"\[{_TEXT}\](?:\.(\w+)|\[{_TEXT}\])"
_OF_DRIVER = re.compile(rf"device\.driver\s*(==|!=)\s*{_TEXT}")
_OF_ATTRIBUTE = re.compile(
    rf"device\.attributes{_NAME}\s*{_SIGN}\s*(?:{_TEXT}|(-?[0-9]{{1,18}})|(true|false))"
)
_OF_CAPACITY = re.compile(
    rf"device\.capacity{_NAME}\.compareTo\(quantity\({_TEXT}\)\)\s*{_SIGN}\s*0"
)
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|&&|\|\||//|[?()\[\]{}]""")
# With one of these, it takes a real parser to tell where a string ends.
_ODD_QUOTING = re.compile(r"\\|'{3}|\"{3}")


class DeviceTest(NamedTuple):
    """A comparison of a device's driver, attribute or capacity with a value."""

    key: str
    sign: str
    value: Value

    def matches(self, device: Mapping[str, Value]) -> bool:
        """Whether a device passes, given its properties by `attribute_key` and `capacity_key`."""
        if type(own := device.get(self.key)) is not type(self.value):
            return self.sign == "!="
        return _COMPARISONS[self.sign](own, self.value)


UNREAD = DeviceTest("", "!=", "")  # every device passes it


def attribute_key(domain: str, name: str) -> str:
    """The key of an attribute among a device's properties."""
    return f"{domain}/{name}"


def capacity_key(domain: str, name: str) -> str:
    """The key of a capacity among a device's properties."""
    return f"capacity {domain}/{name}"


def device_tests(expression: str) -> Iterator[DeviceTest]:
    """The tests that any device passes for which the expression is true."""
    return (_test(part.strip()) for part in _conjuncts(expression))


def _conjuncts(expression: str) -> list[str]:
    """The parts between the outermost `&&`, or one empty part if they need not all hold."""
    if len(expression) > _LONGEST_EXPRESSION or _ODD_QUOTING.search(expression):
        return [""]
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(expression):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if token[0] == "//" or (not depth and token[0] in ("||", "?")):
            return [""]
        if not depth and token[0] == "&&":
            parts.append(expression[start : token.start()])
            start = token.end()
    return [*parts, expression[start:]]


def _test(part: str) -> DeviceTest:
    if match := _OF_DRIVER.fullmatch(part):
        return DeviceTest(DRIVER, match[1], match[2])
    if match := _OF_ATTRIBUTE.fullmatch(part):
        domain, name, quoted_name, sign, text, number, truth = match.groups()
        value = float(number) if number else truth == "true" if truth else text
        return DeviceTest(attribute_key(domain, name or quoted_name), sign, value)
    if match := _OF_CAPACITY.fullmatch(part):
        domain, name, quoted_name, amount, sign = match.groups()
        with suppress(ValueError):
            return DeviceTest(
                capacity_key(domain, name or quoted_name), sign, parse_quantity(amount)
            )
    return UNREAD
