"""Reads the common forms of the CEL expressions by which DRA selects devices.

An expression is read as tests joined by `&&`. A test of any other form is taken to pass, so a
device is never ruled out wrongly, and no tenant's program is ever run.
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
# With one of these, the parts between `&&` need not all hold.
_NO_CONJUNCTION = re.compile(r"\|\||\?|//|\([^()]*&&|&&[^()]*\)")


class DeviceTest(NamedTuple):
    """A comparison of a device's driver, attribute or capacity with a value."""

    key: str
    sign: str
    value: Value

    def matches(self, device: Mapping[str, Value]) -> bool:
        """Whether a device passes, given its properties by `attribute_key` and `capacity_key`."""
        own = device.get(self.key)
        return type(own) is type(self.value) and _COMPARISONS[self.sign](own, self.value)


def attribute_key(domain: str, name: str) -> str:
    """The key of an attribute among a device's properties."""
    return f"{domain}/{name}"


def capacity_key(domain: str, name: str) -> str:
    """The key of a capacity among a device's properties."""
    return f"capacity {domain}/{name}"


def device_tests(expression: str) -> Iterator[DeviceTest]:
    """The tests that any device passes for which the expression is true."""
    if len(expression) > _LONGEST_EXPRESSION or _NO_CONJUNCTION.search(expression):
        return
    for part in map(str.strip, expression.split("&&")):
        if match := _OF_DRIVER.fullmatch(part):
            yield DeviceTest(DRIVER, match[1], match[2])
        elif match := _OF_ATTRIBUTE.fullmatch(part):
            domain, name, quoted_name, sign, text, number, truth = match.groups()
            value = float(number) if number else truth == "true" if truth else text
            yield DeviceTest(attribute_key(domain, name or quoted_name), sign, value)
        elif match := _OF_CAPACITY.fullmatch(part):
            domain, name, quoted_name, amount, sign = match.groups()
            with suppress(ValueError):
                key = capacity_key(domain, name or quoted_name)
                yield DeviceTest(key, sign, parse_quantity(amount))
