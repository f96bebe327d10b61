"""A real load: its work is counted, and its end is noticed."""

import asyncio
import re
import sys
from itertools import count
from types import SimpleNamespace

import pytest

from joulie.selftest import load
from joulie.selftest.load import LoadEnded, cpu_load_command, run_load
from tests.support.waiting import eventually_async

# It never flushes, and it waits for each turn, so that each step arrives alone.
STEPPER = """
import os, sys, time
for step in range(4):
    while not os.path.exists(f"turn-{step}"):
        time.sleep(0.005)
    print(f"loss is fine\\nstep {step}")
time.sleep(300)
"""


@pytest.mark.parametrize(("pattern", "rate"), [(re.compile("^step [0-9]$"), 0.5), (None, None)])
async def test_only_lines_that_the_user_named_count_as_work(scratch, monkeypatch, pattern, rate):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with run_load([sys.executable, "-S", "-c", STEPPER], pattern, str(scratch)) as running:
        with monkeypatch.context() as patch:
            patch.setattr(load, "time", SimpleNamespace(monotonic=count(0, 2).__next__))
            for step in range(4):
                (scratch / f"turn-{step}").touch()
                await eventually_async(lambda: running._last == f"step {step}")  # noqa: B023
        assert running.take_rate() == rate
        assert running.take_rate() is None


@pytest.mark.slow
async def test_the_cpu_load_counts_its_work(scratch):
    with run_load(cpu_load_command(1), re.compile("^hashed$"), str(scratch)) as running:
        await eventually_async(lambda: len(running._reads) >= 3, timeout=200)
        assert running.take_rate() > 0
    with pytest.raises(LoadEnded, match="signal 15"):
        running.check()


async def test_a_program_that_cannot_start_says_why(scratch):
    with pytest.raises(LoadEnded, match="cannot be started: Permission denied"):  # noqa: SIM117
        with run_load([str(scratch)], None, str(scratch)):
            await asyncio.sleep(0)
