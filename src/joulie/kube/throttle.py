"""Keeps a client within its share of the API server."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from joulie.api.units import Seconds
from joulie.config.settings import integer, number, setting


@dataclass(frozen=True)
class RateLimit:
    """How many requests a client may send to the API server."""

    qps: float = setting(
        "KUBE_CLIENT_QPS", "50", number(above=0), "Requests a second to the API server."
    )
    burst: int = setting("KUBE_CLIENT_BURST", "100", integer(1), "Requests allowed in a burst.")


class TokenBucket:
    """Paces requests to a rate limit. Callers are served in the order in which they ask."""

    def __init__(self, limit: RateLimit, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = limit
        self._clock = clock
        self._tokens = float(limit.burst)
        self._counted_at = clock()

    def reserve(self) -> Seconds:
        """Take a token, and say how long to wait before using it."""
        now = self._clock()
        earned = (now - self._counted_at) * self._limit.qps
        self._tokens = min(self._limit.burst, self._tokens + earned) - 1
        self._counted_at = now
        return max(0.0, -self._tokens / self._limit.qps)

    async def wait(self) -> None:
        """Take a token, and sleep until it may be used."""
        if delay := self.reserve():
            await asyncio.sleep(delay)
