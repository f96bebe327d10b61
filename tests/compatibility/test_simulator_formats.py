"""The simulator reads what an earlier version stored.

`samples/emulator` is an emulator root as commit 9412cc8 left it, stopped in the middle of a run.
Of each node's tree only `hwemu.json` is kept, and the emulator makes the rest again.
"""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from joulie.sim.simulator.emulator.settings import EmulateSettings
from joulie.sim.simulator.runs.store import RunStore, read_jobs
from tests.sim.simulator.emulator.rig import emulated_fleet
from tests.sim.simulator.runs.rig import Rig
from tests.support.scratch import scratch_directory

SAMPLE = Path(__file__).parent / "samples" / "emulator"


def stored(directory, path):
    return json.loads((directory / "root" / path).read_text())


@pytest.fixture
def copy():
    with scratch_directory() as directory:
        yield shutil.copytree(SAMPLE, directory / "emulator")


async def test_the_trees_are_recognised_and_the_ledger_goes_on(copy):
    ledger, now = stored(SAMPLE, "facility-ledger.json"), 1.9e9
    settings = EmulateSettings(True, copy / "spec.yaml", copy / "root")
    fleet, emulator = emulated_fleet(settings, lambda: now)
    async with emulator.opened():
        emulator.sync()
        assert stored(copy, "facility-ledger.json") == ledger
        fleet.advance(now + 10)
        snapshot = emulator.sync()
    for name in ("web-0", "gpu-0"):
        identity = f"{name}/state/hwemu.json"
        assert stored(copy, identity) == stored(SAMPLE, identity)
    facility = snapshot.facility
    assert snapshot.counting_since == ledger["countingSince"]
    assert facility.it.energy_j == pytest.approx(ledger["itJ"] + 10 * facility.it.power_w, rel=1e-3)
    assert facility.racks["r2"].energy_j > ledger["racksJ"]["r2"] > 0


def test_a_run_is_read_whole_and_does_only_the_work_that_was_left(copy):
    document = stored(SAMPLE, "_runs/first/run.json")
    record, trace = RunStore(copy / "root" / "_runs").current()
    assert json.loads(msgspec.json.encode(record)) == document

    rig = Rig(read_jobs(trace, record.options, [], v1=True).jobs, record)
    quick, slow = record.jobs
    left_s, charged_j = slow.cpu_left_seconds, slow.cpu_joules
    rig.resume_pod(slow)
    rig.step(0, 100)
    assert (rig.run.over, quick.state, slow.state) == (True, "completed", "completed")
    assert slow.ended_seconds == pytest.approx(document["elapsedSeconds"] + left_s)
    assert slow.cpu_joules > charged_j > 0
