import asyncio
import json
import signal
import subprocess
import sys

import pytest
from aiohttp import web

from joulie.api.errors import JoulieError
from joulie.config.settings import Address
from joulie.service.http import listening
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.processes import LOOPBACK, free_port

SLOW_TO_STOP = """
import asyncio, logging, sys
from joulie.service.lifecycle import run_service

async def serve():
    try:
        print("up", flush=True)
        await asyncio.Event().wait()
    finally:
        print("cleaning", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        logging.getLogger("joulie.test").info("clean", extra={"node": "a\\nb"})

run_service("test", serve)
"""
SIGNALLED_AS_A_WAIT_ENDS = """
import asyncio, signal, sys
from joulie.service.lifecycle import run_service, wait_for_event

async def serve():
    signal.raise_signal(signal.SIGTERM)
    for _ in range(int(sys.argv[1])):
        await asyncio.sleep(0)
    for _ in range(10):
        await wait_for_event(asyncio.Event(), 0)
    sys.exit("the signal was lost")

run_service("test", serve)
"""
FILLS_A_CACHE = """
import asyncio, gc, sys
from joulie.service.lifecycle import run_service

async def serve():
    await asyncio.sleep(0)
    before = gc.get_stats()[2]["collections"]
    cache = [[] for _ in range(300_000)]
    sys.exit(gc.get_stats()[2]["collections"] - before)

run_service("test", serve)
"""
LEAVES_A_CYCLE = """
import asyncio, gc, weakref
from joulie.service import lifecycle

async def serve():
    await asyncio.sleep(0)
    cycle, freed = asyncio.Event(), asyncio.Event()
    cycle.itself = cycle
    weakref.finalize(cycle, freed.set)
    del cycle
    await freed.wait()

gc.disable()
lifecycle._BETWEEN_COLLECTIONS_SECONDS = 0
lifecycle.run_service("test", serve)
"""


def test_a_second_signal_does_not_cut_the_clean_up_short():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", SLOW_TO_STOP], text=True, **pipes) as service:
        for expected in ("up\n", "cleaning\n"):
            assert service.stdout.readline() == expected
            service.send_signal(signal.SIGTERM)
        _, log = service.communicate("go on\n")
    entries = [json.loads(line) for line in log.splitlines()]
    assert [entry["message"] for entry in entries] == ["starting", "clean", "stopped"]
    assert (entries[1]["node"], service.returncode) == ("a\nb", 0)


@pytest.mark.parametrize("loop_turns", ["0", "1", "2"])
def test_a_signal_is_obeyed_in_the_instant_that_a_timeout_expires(loop_turns):
    command = [sys.executable, "-c", SIGNALLED_AS_A_WAIT_ENDS, loop_turns]
    service = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert service.returncode == 0, service.stderr


def test_garbage_is_freed_though_too_few_objects_are_made_for_python_to_look():
    assert subprocess.run([sys.executable, "-c", LEAVES_A_CYCLE], timeout=60).returncode == 0


async def test_failed_background_work_ends_the_service_with_its_own_error():
    async def fail():
        raise JoulieError("broken")

    with pytest.raises(JoulieError, match="broken"):
        async with in_background(fail()):
            await asyncio.Event().wait()


async def test_a_taken_port_names_its_variable():
    address = Address(LOOPBACK, free_port())
    async with listening(web.Application(), address, "FIRST"):
        with pytest.raises(JoulieError, match="set SECOND"):
            async with listening(web.Application(), address, "SECOND"):
                pass


def test_new_objects_alone_start_no_full_collection():
    assert subprocess.run([sys.executable, "-c", FILLS_A_CACHE], timeout=60).returncode == 0
