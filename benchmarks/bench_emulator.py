"""A tick of 200 busy two-socket nodes, on the file system of the temporary directory."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.simulator.emulator.settings import EmulateSettings
from tests.sim.simulator.emulator.rig import emulated_fleet
from tests.support.specs import pool, write_spec

NODES = 200
TICKS = 60


async def measure(directory, board):
    nodes = pool("intel-xeon-2s-rapl", count=NODES, baseLoad={"cpuUtil": 0.9})
    settings = EmulateSettings(True, write_spec(directory, nodes), directory / "root")
    now = time.time()
    fleet, emulator = emulated_fleet(settings, lambda: now)

    def tick_ms(capped=(), watts=0):
        nonlocal now
        now += 1
        for index in capped:
            for zone in (settings.root / f"n-{index}").glob("sys/class/powercap/intel-rapl:?"):
                (zone / "constraint_0_power_limit_uw").write_text(f"{watts}000000")
        began = time.perf_counter()
        fleet.advance(now)
        emulator.sync()
        return 1000 * (time.perf_counter() - began)

    began = time.perf_counter()
    async with emulator.opened():
        tick_ms()
        board.note("making the trees, and the first tick", time.perf_counter() - began, "s")
        before_s = time.process_time()
        ticks = [tick_ms() for _ in range(TICKS)]
        board.note("tick, mean CPU time", 1000 * (time.process_time() - before_s) / TICKS, "ms")
        board.at_most("tick, median", statistics.median(ticks), 100, "ms")
        board.at_most("tick, 95th percentile", statistics.quantiles(ticks, n=20)[-1], 100, "ms")
        ticks = [tick_ms(range(start, start + 5), 100) for start in range(0, NODES, 5)]
        board.at_most(
            "tick in which 5 nodes are capped, median", statistics.median(ticks), 100, "ms"
        )
        board.note("tick in which every node is capped anew", tick_ms(range(NODES), 80), "ms")
        board.note("resident memory", psutil.Process().memory_info().rss / 2**20, "MiB")


if __name__ == "__main__":
    leave_no_process_behind()
    board = Scoreboard(f"Emulator: {NODES} nodes of 96 CPUs")
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(measure(Path(directory), board))
    board.finish()
