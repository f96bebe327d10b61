"""A gRPC server on a unix socket, for unary methods whose request is empty."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error

from joulie.telemetry.grpc import CONTENT_TYPE, READ_BYTES, framed, socket_address

Methods: TypeAlias = Mapping[str, Callable[[], bytes]]

_HEADERS = [(":status", "200"), ("content-type", CONTENT_TYPE)]
_OK, _UNIMPLEMENTED = [("grpc-status", "0")], [("grpc-status", "12")]


@asynccontextmanager
async def serving(socket: Path, methods: Methods) -> AsyncIterator[None]:
    """Serve the methods, by their paths, during the block. A stale socket is replaced."""
    with socket_address(socket) as address:
        server = await asyncio.start_unix_server(partial(_serve, methods), address)
    try:
        yield
    finally:
        server.close()
        socket.unlink(missing_ok=True)


async def _serve(
    methods: Methods, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    connection = H2Connection(H2Configuration(client_side=False))
    connection.initiate_connection()
    unsent: dict[int, bytes] = {}  # by stream
    with closing(writer), suppress(H2Error, OSError):
        while data := await reader.read(READ_BYTES):
            for event in connection.receive_data(data):
                if isinstance(event, events.RequestReceived):
                    path = dict(event.headers).get(b":path", b"").decode(errors="replace")
                    if path in methods:
                        connection.send_headers(event.stream_id, _HEADERS)
                        unsent[event.stream_id] = framed(methods[path]())
                    else:
                        headers = _HEADERS + _UNIMPLEMENTED
                        connection.send_headers(event.stream_id, headers, end_stream=True)
                elif isinstance(event, events.DataReceived):
                    size = event.flow_controlled_length
                    connection.acknowledge_received_data(size, event.stream_id)
                elif isinstance(event, events.StreamReset):
                    unsent.pop(event.stream_id, None)
            rests = {stream: _send(connection, stream, body) for stream, body in unsent.items()}
            unsent = {stream: rest for stream, rest in rests.items() if rest}
            writer.write(connection.data_to_send())
            await writer.drain()


def _send(connection: H2Connection, stream: int, body: bytes) -> bytes:
    """Send as much as the client has room for, and return the rest."""
    while body:
        room = min(connection.local_flow_control_window(stream), connection.max_outbound_frame_size)
        if room <= 0:
            return body
        connection.send_data(stream, body[:room])
        body = body[room:]
    connection.send_headers(stream, _OK, end_stream=True)
    return b""
