"""Structured logs: one JSON object a line on standard error. `extra=` adds fields."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from joulie.config.settings import one_of, setting

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "taskName"}


@dataclass(frozen=True)
class LogSettings:
    """How much a service logs."""

    level: str = setting(
        "LOG_LEVEL",
        "info",
        one_of("debug", "info", "warning", "error"),
        "`debug`, `info`, `warning` or `error`.",
    )


class JsonFormatter(logging.Formatter):
    """Formats each log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        """Write the record's time, level, logger, message, extra fields and exception."""
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def log_as_json() -> None:
    """Send all logs and warnings to standard error, as JSON."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(capture=True)
