"""Pushes metrics as OTLP JSON over HTTP, as the OTEL_* variables say."""

import asyncio
import gzip
import logging
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import suppress
from typing import Literal, TypeAlias

import aiohttp
import msgspec

from joulie.api.core import Model
from joulie.api.units import Seconds
from joulie.service.backoff import Backoff
from joulie.service.http_times import retry_after
from joulie.telemetry.otlp import MetricsRequest, ResourceMetrics
from joulie.telemetry.push_settings import PushSettings

log = logging.getLogger(__name__)

PushResult: TypeAlias = Literal["success", "partial", "error"]

RESOURCES_PER_REQUEST = 64
_RETRIED_STATUSES = (429, 502, 503, 504)
_FIRST_RETRY_SECONDS = 0.5
_ATTEMPTS = 5
_ANSWER_BYTES_READ = 4096


class _PartialSuccess(Model, frozen=True):
    """What a receiver rejected of a request that it otherwise accepted."""

    rejected_data_points: int | str = 0
    rejected_log_records: int | str = 0
    error_message: str = ""


class _ExportResponse(Model, frozen=True):
    """The body of a receiver's answer."""

    partial_success: _PartialSuccess | None = None


class Pusher:
    """Sends OTLP requests to a receiver, and retries those that it may accept later.

    Nothing is queued: points are cumulative, so the next push makes up for a lost one.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession,
        settings: PushSettings,
        sleep: Callable[[Seconds], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._session = session
        self._settings = settings
        self._sleep = sleep
        self._timeout = settings.metrics_timeout or settings.timeout
        self._gzip = (settings.metrics_compression or settings.compression) == "gzip"
        self._headers = {
            **(settings.metrics_headers or settings.headers),
            "Content-Type": "application/json",
            **({"Content-Encoding": "gzip"} if self._gzip else {}),
        }
        self._last_result: PushResult = "success"
        self.status: int | None = None  # of the last request's answer, if it had one
        self.rejected = 0  # what that answer counted as not accepted

    async def run(
        self, snapshot: Callable[[], Sequence[ResourceMetrics]], count: Callable[[PushResult], None]
    ) -> None:
        """Push at each interval, and `count` each request. Returns at once without an endpoint."""
        while url := self._settings.url:
            await self._sleep(self._settings.interval)
            resources = snapshot()
            for start in range(0, len(resources), RESOURCES_PER_REQUEST):
                count(await self.push(url, resources[start : start + RESOURCES_PER_REQUEST]))

    async def push(self, url: str, resources: Sequence[ResourceMetrics]) -> PushResult:
        """Send the resources' metrics in one request."""
        return await self.send(url, msgspec.json.encode(MetricsRequest(resources)))

    async def send(self, url: str, body: bytes, foreseen: Container[int] = ()) -> PushResult:
        """Send an encoded request, and log a change of result unless the status is `foreseen`."""
        self.status, self.rejected = None, 0
        result: PushResult
        try:
            async with asyncio.timeout(self._timeout):
                result, cause = await self._deliver(
                    url, gzip.compress(body) if self._gzip else body
                )
        except TimeoutError:
            result, cause = "error", f"not accepted within {self._timeout:g} s"
        except (aiohttp.ClientError, OSError, ValueError) as exc:
            result, cause = "error", type(exc).__name__  # its text may hold the URL's password
        if result != self._last_result and self.status not in foreseen:
            level = logging.INFO if result == "success" else logging.WARNING
            log.log(level, "OTLP push: %s", result, extra={"cause": cause})
        self._last_result = result
        return result

    async def _deliver(self, url: str, body: bytes) -> tuple[PushResult, str]:
        backoff = Backoff(_FIRST_RETRY_SECONDS)
        for attempt in range(_ATTEMPTS):
            async with self._session.post(
                url, data=body, headers=self._headers, allow_redirects=False
            ) as response:
                answer = await response.content.read(_ANSWER_BYTES_READ)
            self.status = response.status
            if 200 <= response.status < 300:
                self.rejected, cause = _rejections(answer)
                return "partial" if self.rejected else "success", cause
            pause = max(backoff.failed(), retry_after(response.headers))
            last = attempt == _ATTEMPTS - 1 or pause >= self._timeout
            if last or response.status not in _RETRIED_STATUSES:
                break
            await self._sleep(pause)
        return "error", f"HTTP {response.status}: {answer[:200].decode(errors='replace')}"


def _rejections(answer: bytes) -> tuple[int, str]:
    with suppress(msgspec.DecodeError, RecursionError, ValueError):
        if partial := msgspec.json.decode(answer, type=_ExportResponse).partial_success:
            count = int(partial.rejected_data_points) + int(partial.rejected_log_records)
            return max(0, count), partial.error_message
    return 0, ""
