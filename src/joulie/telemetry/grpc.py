"""Unary gRPC calls over a unix socket. grpcio itself would not fit in the agent's memory."""

import asyncio
import os
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from h2 import events
from h2.connection import H2Connection
from h2.exceptions import H2Error

from joulie.api.text import quoted
from joulie.api.units import Seconds

CONTENT_TYPE = "application/grpc"
READ_BYTES = 2**16
_PREFIX = struct.Struct(">?I")  # whether a message is compressed, and its length
_STREAM = 1


class GrpcError(Exception):
    """A call got no answer that can be used."""


def framed(message: bytes) -> bytes:
    """A message as gRPC sends it."""
    return _PREFIX.pack(False, len(message)) + message


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for a socket that fits the 107 bytes of an address, however long its path is."""
    directory = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


async def call(
    socket: Path, method: str, request: bytes, *, timeout: Seconds, most_bytes: int
) -> bytes:
    """Call a method on a connection of its own, and return the answer. Raises `GrpcError`."""
    try:
        async with asyncio.timeout(timeout):
            with socket_address(socket) as address:
                reader, writer = await asyncio.open_unix_connection(address)
            with closing(writer):
                return await _exchange(reader, writer, _Call(method, request, most_bytes))
    except TimeoutError as exc:
        raise GrpcError(f"no answer in {timeout:g} s") from exc
    except OSError as exc:
        raise GrpcError(exc.strerror or str(exc)) from exc
    except H2Error as exc:
        raise GrpcError("the answer is not HTTP/2") from exc


class _Call:
    """The state of one call. It does no I/O."""

    def __init__(self, method: str, request: bytes, most_bytes: int) -> None:
        self.connection = connection = H2Connection()
        self.ended = False
        self._most_bytes = most_bytes
        self._body = bytearray()
        self._headers: dict[bytes, bytes] = {}
        pseudo = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
        headers = pseudo | {"content-type": CONTENT_TYPE, "te": "trailers"}
        connection.initiate_connection()
        connection.send_headers(_STREAM, list(headers.items()))
        connection.send_data(_STREAM, framed(request), end_stream=True)

    def receive(self, data: bytes) -> None:
        for event in self.connection.receive_data(data):
            if isinstance(event, events.ResponseReceived | events.TrailersReceived):
                self._headers.update(event.headers)
            elif isinstance(event, events.DataReceived):
                self._body += event.data
                if len(self._body) > _PREFIX.size + self._most_bytes:
                    raise GrpcError(f"the answer is longer than {self._most_bytes:,} bytes")
                self.connection.acknowledge_received_data(event.flow_controlled_length, _STREAM)
            elif isinstance(event, events.StreamEnded):
                self.ended = True
                return
            elif isinstance(event, events.StreamReset | events.ConnectionTerminated):
                raise GrpcError("the server broke the call off")

    def answer(self) -> bytes:
        status, said = (
            self._headers.get(name, b"").decode(errors="replace")
            for name in (b"grpc-status", b"grpc-message")
        )
        if status != "0":
            raise GrpcError(f"gRPC status {quoted(status)}: {quoted(said)}")
        message = bytes(self._body[_PREFIX.size :])
        if self._body[: _PREFIX.size] != _PREFIX.pack(False, len(message)):
            raise GrpcError("the answer is not one uncompressed message")
        return message


async def _exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, call: _Call
) -> bytes:
    while not call.ended:
        writer.write(call.connection.data_to_send())
        await writer.drain()
        if not (data := await reader.read(READ_BYTES)):
            raise GrpcError("the server closed the connection")
        call.receive(data)
    return call.answer()
