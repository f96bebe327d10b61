"""The CPU times of an emulated node, and the load that a process can put on it."""

import fcntl

import pytest

XEON, H100 = "intel-xeon-2s-rapl", "nvidia-h100-sxm-4gpu"


def cpu_times(rig):
    """Each row's busy and idle ticks."""
    rows = [line.split() for line in rig.read("proc/stat").splitlines()]
    return {row[0]: (int(row[1]), int(row[4])) for row in rows}


async def test_the_cpu_times_follow_the_load_and_outlast_a_restart(rig):
    await rig.start(XEON, spec={"defaults": {"baseLoad": {"cpuUtil": 0.25}}})
    rig.tick(4)
    each = {f"cpu{number}": (100, 300) for number in range(96)}
    assert cpu_times(rig) == {"cpu": (9600, 28800)} | each
    await rig.restart()
    rig.tick(4)
    assert cpu_times(rig)["cpu95"] == (200, 600)


@pytest.mark.parametrize(("part", "cpu", "gpus_busy"), [("cpu", 1, False), ("gpu", 0, True)])
async def test_a_lock_loads_the_node_for_as_long_as_it_is_held(rig, part, cpu, gpus_busy):
    await rig.start(H100, spec={"defaults": {"baseLoad": {"cpuUtil": 0.25}}})
    before = rig.gpu_watts
    with (rig.tree / f"state/busy_{part}").open("w") as lock:
        assert rig.tick().cpu_utilization == 0.25
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert (rig.tick().cpu_utilization, min(rig.gpu_watts) > 500) == (cpu, gpus_busy)
    assert (rig.tick().cpu_utilization, rig.gpu_watts) == (0.25, before)
