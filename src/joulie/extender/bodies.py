"""Receives requests and sends answers, within one limit on the memory that they hold together."""

import asyncio

from aiohttp import web

from joulie.api.errors import InputError, JoulieError
from joulie.extender import wire

BODY_SECONDS = 10.0
MAX_HELD_BYTES = 192 * 2**20
# Large requests must leave this much, so that they cannot crowd out the usual small ones.
_RESERVED_BYTES = 60 * 2**20
_SMALL_BYTES = 2**20
_TOO_LARGE = (
    f"the request is larger than {wire.MAX_BODY_BYTES >> 20} MiB; "
    "set nodeCacheCapable: true in the scheduler's configuration"
)


class Busy(JoulieError):
    """Other requests hold all the memory that is set aside for them."""


class Bodies:
    """Counts the bytes of the requests that are arriving and of the answers that are leaving."""

    def __init__(self) -> None:
        self.held = 0

    async def receive(self, request: web.Request) -> bytearray:
        """Read a request's body. Raises `InputError`, `Busy` or `TimeoutError`.

        The bytes stop counting on return, so the caller must let them go before it next awaits.
        """
        if (request.content_length or 0) > wire.MAX_BODY_BYTES:
            raise wire.TooLarge(_TOO_LARGE)
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self.held += len(chunk)
                    self._check(len(body))
        except (web.RequestPayloadError, ConnectionError) as exc:
            raise InputError("the request's body is cut short or malformed; resend it") from exc
        finally:
            self.held -= len(body)
        return body

    async def send(self, request: web.Request, body: bytes) -> web.StreamResponse:
        """Send an answer in JSON, and hang up on a caller that does not take it in time."""
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        response.content_length = len(body)
        self.held += len(body)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                await response.prepare(request)
                await response.write_eof(body)
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
        finally:
            self.held -= len(body)
        return response

    def _check(self, size: int) -> None:
        if size > wire.MAX_BODY_BYTES:
            raise wire.TooLarge(_TOO_LARGE)
        if self.held > MAX_HELD_BYTES - (_RESERVED_BYTES if size > _SMALL_BYTES else 0):
            raise Busy("too many large requests are being served at once; try again")
