"""Environment variables, each declared once with its type, default and meaning.

A settings class is a frozen dataclass whose fields are `setting(...)` or `group(...)`. Called
without arguments it gives the defaults; `load` reads it from an environment, and the settings
page is generated from `declared`. Rules that span variables go in `__post_init__`.
"""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import urlsplit

from joulie.api.errors import InputError, suggestion
from joulie.api.selectors import is_label_key
from joulie.api.text import quoted
from joulie.api.times import parse_duration
from joulie.api.units import Seconds, clamp

log = logging.getLogger(__name__)

T = TypeVar("T")
Word = TypeVar("Word", bound=str)


@dataclass(frozen=True)
class Variable:
    """The declaration of one environment variable, as `setting` records it."""

    name: str
    default: str
    parse: Callable[[str], Any]
    meaning: str
    fatal: bool
    aliases: tuple[str, ...]
    empty_is_a_value: bool


def setting(
    name: str,
    default: str,
    parse: Callable[[str], T],
    meaning: str,
    *,
    fatal: bool = False,
    aliases: tuple[str, ...] = (),
    empty_is_a_value: bool = False,
) -> T:
    """Declare a variable. A value that `parse` refuses keeps the default, or is `fatal`."""
    variable = Variable(name, default, parse, meaning, fatal, aliases, empty_is_a_value)
    return dataclasses.field(default_factory=lambda: parse(default), metadata={"env": variable})


def group(settings: type[T]) -> T:
    """Include another settings class."""
    return dataclasses.field(default_factory=settings, metadata={"group": settings})


def load(settings: type[T], environ: Mapping[str, str]) -> T:
    """Build a settings class from an environment."""
    values = {}
    for field in dataclasses.fields(cast(Any, settings)):
        if "group" in field.metadata:
            values[field.name] = load(field.metadata["group"], environ)
        else:
            values[field.name] = _read(field.metadata["env"], environ)
    return settings(**values)


def declared(settings: type) -> Iterator[Variable]:
    """Yield every variable of a settings class, those of its groups included."""
    for field in dataclasses.fields(settings):
        if "group" in field.metadata:
            yield from declared(field.metadata["group"])
        else:
            yield field.metadata["env"]


def _read(variable: Variable, environ: Mapping[str, str]) -> Any:
    for name in (variable.name, *variable.aliases):
        text = environ.get(name, "").strip()
        if not text and not (variable.empty_is_a_value and name in environ):
            continue
        if name != variable.name:
            log.warning("%s is deprecated; set %s instead", name, variable.name)
        try:
            return variable.parse(text)
        except ValueError as exc:
            if variable.fatal:
                raise InputError(f"{name}: {exc}") from exc
            log.warning("%s: %s; keeping the default %r", name, exc, variable.default)
            break
    return variable.parse(variable.default)


def boolean(text: str) -> bool:
    """Parse `true`, `1`, `yes` or `on`, or their opposites."""
    if text.lower() in ("true", "1", "yes", "on"):
        return True
    if text.lower() in ("false", "0", "no", "off"):
        return False
    raise ValueError(f"{quoted(text)} is neither true nor false")


def number(
    low: float = -math.inf, high: float = math.inf, *, above: float = -math.inf
) -> Callable[[str], float]:
    """Make a parser of finite numbers from `low` to `high`, or strictly `above` a bound."""

    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise ValueError(f"{quoted(text)} is not a number")
        if value <= above:
            raise ValueError(f"{text} must be above {above:g}")
        if not low <= value <= high:
            bound = f"at least {low:g}" if value < low else f"at most {high:g}"
            raise ValueError(f"{text} must be {bound}")
        return value

    return parse


def integer(low: float = -math.inf, high: float = math.inf) -> Callable[[str], int]:
    """Make a parser of whole numbers from `low` to `high`."""

    def parse(text: str) -> int:
        value = number(low, high)(text)
        if not value.is_integer():
            raise ValueError(f"{text} must be a whole number")
        return int(value)

    return parse


def fraction(text: str) -> float:
    """Parse a number, and clamp it to between 0 and 1."""
    return clamp(number()(text), 0.0, 1.0)


def percentage(text: str) -> float:
    """Parse a number above 0 and at most 100."""
    return number(high=100, above=0)(text)


def duration(text: str) -> Seconds:
    """Parse a duration of zero or more."""
    if (seconds := parse_duration(text)) < 0:
        raise ValueError(f"{text} must not be negative")
    return seconds


def interval(text: str) -> Seconds:
    """Parse a duration above zero."""
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError(f"{text} must be longer than zero")
    return seconds


def one_of(*words: Word) -> Callable[[str], Word]:
    """Make a parser that takes one of the words, in any letter case."""

    def parse(text: str) -> Word:
        for word in words:
            if word.lower() == text.lower():
                return word
        raise ValueError(f"{quoted(text)} is unknown ({suggestion(text, words)})")

    return parse


def optional(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    """Make a parser that gives `None` for empty text."""
    return lambda text: parse(text) if text else None


def comma_list(text: str) -> tuple[str, ...]:
    """Split text at commas, leaving out empty items."""
    return tuple(item for part in text.split(",") if (item := part.strip()))


def label_key(text: str) -> str:
    """Check that the text is a Kubernetes label key."""
    if not is_label_key(text):
        raise ValueError(f"{quoted(text)} is not a label key, such as example.com/name")
    return text


def http_url(text: str) -> str:
    """Check that the text is an `http` or `https` URL."""
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        # Not cited: a URL may hold a password.
        raise ValueError("not a URL; write it like http://host:port/path")
    return text


class Address(NamedTuple):
    """A host and port to listen on."""

    host: str | None  # None: every interface
    port: int


def listen_address(text: str) -> Address:
    """Parse `HOST:PORT`, or `:PORT` for every interface."""
    host, colon, port = text.rpartition(":")
    if not colon or not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ValueError(f"{quoted(text)} is not an address; write :8080 or 127.0.0.1:8080")
    return Address(host.strip("[]") or None, int(port))
