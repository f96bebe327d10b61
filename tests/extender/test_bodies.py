import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from joulie.extender import bodies
from tests.support.waiting import eventually_async

MIB = 2**20


@pytest.fixture
async def served(monkeypatch):
    """Gives the count of bytes, and a way to post to a server that answers with them 16 times."""
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 5 * MIB)
    monkeypatch.setattr(bodies, "_RESERVED_BYTES", 2 * MIB)
    counted, writers = bodies.Bodies(), []

    async def handle(request):
        try:
            return await counted.send(request, bytes(await counted.receive(request)) * 16)
        except bodies.Busy:
            return web.Response(status=503)

    async def post(size, withheld=0):
        reader, writer = await asyncio.open_connection(server.host, server.port)
        head = f"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: {size + withheld}\r\n\r\n"
        writer.write(head.encode() + bytes(size))
        writers.append(writer)
        return reader

    async with RawTestServer(handle) as server:
        yield counted, post
        for writer in writers:
            writer.transport.abort()


async def test_large_requests_share_a_limit_and_leave_room_for_small_ones(served):
    counted, post = served
    await post(3 * MIB, withheld=1)
    await eventually_async(lambda: counted.held == 3 * MIB)
    assert b"503" in await (await post(2 * MIB)).readline()
    assert b"200" in await (await post(100)).readline()
    assert counted.held == 3 * MIB


async def test_an_answer_counts_until_a_caller_that_does_not_read_is_cut_off(served, monkeypatch):
    counted, post = served
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.5)
    reader = await post(2 * MIB)
    await eventually_async(lambda: counted.held == 32 * MIB, timeout=10)
    await eventually_async(lambda: counted.held == 0, timeout=10)
    assert len(await reader.read()) < 32 * MIB
