import asyncio

import pytest

from joulie.sim.simulator.emulator.settings import EmulateSettings
from tests.sim.simulator.emulator.rig import emulated_fleet

SPEC = """\
apiVersion: sim.joulie.io/v1alpha1
kind: ClusterSpec
metadata: {name: lab}
spec:
  defaults: {baseLoad: {cpuUtil: 0.5}}
  facility: {coolingZones: [{name: east, offsetC: 2}]}
  pools:
    - {name: nv, profile: nvidia-h100-sxm-4gpu, count: 1, rack: r1, coolingZone: east,
       baseLoad: {gpuUtil: 0.8}}
    - {name: amd, profile: amd-radeon-pro-w7900-4gpu, count: 1, rack: r1}
    - {name: vm, profile: vm-no-powercap, count: 1}
"""


@pytest.fixture(scope="session")
def snapshots(tmp_path_factory):
    """Of the nodes nv-0, amd-0 and vm-0, ten seconds apart."""
    directory, clock = tmp_path_factory.mktemp("export"), [1.8e9]
    (spec := directory / "spec.yaml").write_text(SPEC)
    settings = EmulateSettings(enabled=True, spec=spec, root=directory / "root")
    fleet, emulator = emulated_fleet(settings, lambda: clock[0])

    async def steps():
        taken = []
        async with emulator.opened():
            for _ in range(3):
                fleet.advance(clock[0])
                taken.append(emulator.sync())
                clock[0] += 10
        return taken

    return asyncio.run(steps())
