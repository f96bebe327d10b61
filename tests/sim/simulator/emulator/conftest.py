import pytest

from tests.sim.simulator.emulator.rig import Rig
from tests.support.scratch import scratch_directory


@pytest.fixture
async def rig():
    with scratch_directory() as directory:
        rig = Rig(directory)
        yield rig
        await rig.stop()
