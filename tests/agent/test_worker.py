import itertools
import threading

import pytest

from joulie.agent.worker import DriverWorker
from joulie.devices.faults import DeviceError


async def test_a_call_that_hangs_is_an_error_and_is_never_overtaken():
    worker, stuck, calls = DriverWorker("GPU", timeout=0.05), threading.Event(), []
    for work in (stuck.wait, lambda: calls.append("too early")):
        with pytest.raises(DeviceError, match="has not answered"):
            await worker.call(work)
    stuck.set()
    assert calls == []


async def test_a_long_call_is_waited_for_while_it_makes_progress():
    steps, done = itertools.count(), threading.Event()

    def progress():
        if (step := next(steps)) > 10:
            done.set()
        return step

    assert await DriverWorker("GPU", 0.01, progress).call(done.wait)


async def test_a_bug_in_a_driver_is_one_more_fault():
    worker = DriverWorker("GPU", timeout=60)
    with pytest.raises(DeviceError, match="ZeroDivisionError"):
        await worker.call(lambda: 1 / 0)
    assert await worker.call(lambda: 7) == 7
