import asyncio
import errno
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from inotify_simple import INotify

from joulie.api.errors import JoulieError
from joulie.sim.simulator.clock import PeriodicTask, keep_ticking
from joulie.sim.simulator.emulator.settings import EmulateSettings
from joulie.sim.world.jobs import Job, WorkProfile
from tests.sim.simulator.emulator.rig import CPU, RAPL, emulated_fleet
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually_async

XEON = "intel-xeon-2s-rapl"
LIMIT, ENERGY = f"{RAPL}:0/constraint_0_power_limit_uw", f"{RAPL}:0/energy_uj"


async def test_a_restart_resumes_limits_and_counters_and_adds_what_is_missing(rig):
    await rig.start("nvidia-h100-sxm-4gpu", rack="r1")
    rig.write(LIMIT, 150_000_000)
    rig.write("state/nvml/gpu1/power_limit_mw", 300_000)
    rig.write(f"{CPU}/cpufreq/policy*/scaling_max_freq", 2_900_000)
    rig.tick()
    rig.tick(100)
    kept = (ENERGY, LIMIT, "state/nvml/gpu1/total_energy_mj", "proc/sys/kernel/random/boot_id")
    before = rig.emulator.snapshot, [(rig.read(f), (rig.tree / f).stat().st_ino) for f in kept]
    await rig.stop()
    (rig.tree / f"{RAPL}:0/name").unlink()
    rig.now += 3600
    rig.events.clear()
    await rig.restart()
    assert [(rig.read(f), (rig.tree / f).stat().st_ino) for f in kept] == before[1]
    assert rig.node.host == before[0].nodes[0].host
    assert rig.emulator.snapshot.facility == before[0].facility
    assert rig.emulator.snapshot.counting_since == before[0].counting_since
    (ready,) = (event.attributes for event in rig.events)
    assert (ready["joulie.sim.tree.resumed"], ready["joulie.sim.tree.added"]) == (True, 1)
    assert rig.tick().sockets[0].package.energy_j == pytest.approx(
        before[0].nodes[0].sockets[0].package.energy_j + 150
    )


async def test_another_profile_or_other_values_stop_the_start_and_name_each_node(rig):
    await rig.start("vm-no-powercap", count=2)
    with pytest.raises(JoulieError, match=r"(?s)node n-0: .*vm-no-powercap, not intel.*node n-1"):
        await rig.start(XEON, count=3)
    assert not (rig.root / "n-2").exists()
    with pytest.raises(JoulieError, match="n-0: its profile or overrides changed"):
        await rig.start("vm-no-powercap", overrides={"nfd": "absent"})
    shutil.rmtree(rig.tree)
    await rig.start(XEON)
    assert rig.node.profile == XEON


async def test_a_new_source_for_the_same_values_resumes(rig):
    await rig.start("vm-no-powercap", changes="cpu: {stepping: 7}")
    await rig.start("vm-no-powercap", changes='cpu: {stepping: {v: 7, src: "assumed:other"}}')
    assert rig.events[-1].attributes["joulie.sim.tree.resumed"]


@pytest.mark.parametrize("entry", ["n-0", "n-0/sys/devices", "n-0/state/.tmp"])
async def test_a_link_in_place_of_a_directory_stops_the_start_and_is_not_followed(rig, entry):
    await rig.start("vm-no-powercap")
    await rig.stop()
    outside = rig.directory / "outside"
    outside.mkdir()
    (outside / "mine").touch()
    shutil.rmtree(rig.root / entry)
    (rig.root / entry).symlink_to(outside)
    with pytest.raises(JoulieError, match="node n-0"):
        await rig.restart()
    assert [path.name for path in outside.iterdir()] == ["mine"]


async def test_a_directory_that_is_no_tree_is_left_alone(rig):
    rig.tree.mkdir(parents=True)
    (rig.tree / "notes").touch()
    with pytest.raises(JoulieError, match="no tree of ours"):
        await rig.start(XEON)


async def test_a_second_emulator_is_refused(rig):
    await rig.start("vm-no-powercap")
    with pytest.raises(JoulieError, match="another simulator is using"):
        await rig.another()[1].opened().__aenter__()


async def test_an_empty_file_keeps_its_value_and_is_refilled_later(rig):
    await rig.start(XEON)
    rig.write_and_tick(LIMIT, 100_000_000)
    (rig.tree / LIMIT).write_text("")
    rig.tick()
    assert (rig.read(LIMIT), rig.cpu_watts[0]) == ("", pytest.approx(100))
    rig.tick(2)
    assert (rig.read(LIMIT), rig.outcomes) == ("100000000", ["restored"])


async def test_changes_to_other_files_are_undone(rig):
    await rig.start(XEON)
    driver = rig.tree / CPU / "cpufreq/policy0/scaling_driver"
    driver.chmod(0o644)
    driver.write_text("other")
    (rig.tree / LIMIT).unlink()
    rig.tick()
    assert {path.read_text() for path in rig.tree.glob(f"{CPU}/cpufreq/*/scaling_driver")} == {
        "intel_pstate\n"
    }
    assert rig.read(LIMIT) == "165000000"
    assert set(rig.outcomes) == {"restored"}
    rig.tick()
    assert not rig.events


@pytest.mark.parametrize("call", ["__init__", "add_watch"])
async def test_writes_are_found_without_inotify_too(rig, monkeypatch, caplog, call):
    def exhausted(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(INotify, call, exhausted)
    await rig.start(XEON)
    assert rig.write_and_tick(LIMIT, 120_060_000) == ("120000000", "quantized")
    assert "raise fs.inotify.max_user_watches" in caplog.text


@pytest.mark.slow
async def test_a_write_is_found_after_the_inotify_queue_has_overflowed(rig):
    await rig.start(XEON)
    capacity = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if capacity > 2**17:
        pytest.skip("this kernel's queue takes too long to fill")
    # Two files in turn, since the kernel merges an event with the one before it.
    for index in range(capacity + 1):
        (rig.tree / f"{RAPL}:0/noise{index % 2}").write_text("x")
    assert rig.write_and_tick(LIMIT, 120_060_000) == ("120000000", "quantized")


async def test_a_broken_tree_leaves_the_other_nodes_running(rig):
    await rig.start(XEON, count=2)
    shutil.rmtree(rig.tree)
    (rig.root / "n-1" / LIMIT).write_text("100000000")
    rig.tick()
    assert rig.emulator.snapshot.nodes[1].sockets[0].package.power_w == pytest.approx(100)


async def test_the_base_load_fills_only_what_pods_leave_free(rig):
    await rig.start("nvidia-h100-sxm-4gpu", baseLoad={"cpuUtil": 0.2, "gpuUtil": 0.5})
    job = Job("a", 0, 0, 1e6, 64, 1, gpus=1, profile=WorkProfile(1, 1))
    rig.fleet.hardware("n-0").add(job)
    node = rig.tick()
    assert node.cpu_utilization == pytest.approx(0.6)
    assert [gpu.utilization for gpu in node.gpus] == pytest.approx([1, 0.5, 0.5, 0.5])
    assert rig.gpu_watts[0] > rig.gpu_watts[1] > node.gpus[1].idle_w


async def test_the_facility_adds_up_its_nodes(rig):
    await rig.start(XEON, count=2, rack="r1")
    rig.tick(50)
    snapshot = rig.emulator.snapshot
    facility, hosts = snapshot.facility, [node.host for node in snapshot.nodes]
    assert facility.it == facility.racks["r1"]
    assert facility.it.energy_j == pytest.approx(50 * sum(host.power_w for host in hosts))
    assert facility.cooling.energy_j == pytest.approx((facility.pue - 1) * facility.it.energy_j)


async def test_a_node_that_differs_from_the_spec_is_told_once_for_each_change(rig):
    await rig.start("vm-no-powercap")
    rig.events.clear()
    for profiles in ({}, {}, {"n-0": XEON}, {"n-0": XEON}, {"n-0": "vm-no-powercap"}, {}):
        own = rig.fleet.nodes["n-0"].description
        rig.fleet.sync_nodes({n: replace(own, annotated_profile=p) for n, p in profiles.items()})
        rig.emulator.report_mismatches()
    told = [event.attributes["error.type"] for event in rig.events]
    assert told == ["node_missing", "profile_mismatch", "node_missing"]


async def test_a_late_tick_is_counted_and_the_next_books_the_time(tmp_path):
    spec, snapshots, overruns, clock = write_spec(tmp_path, pool("vm-no-powercap")), [], [], [0.0]
    settings = EmulateSettings(True, spec, tmp_path / "root")
    fleet, emulator = emulated_fleet(settings, lambda: clock[0])

    def sync():
        snapshots.append(emulator.sync())
        clock[0] += 5 if len(snapshots) == 1 else 0.001

    task = PeriodicTask(0.01, sync, lambda: overruns.append(len(snapshots)))
    async with emulator.opened():
        running = asyncio.create_task(keep_ticking(fleet.advance, [task], lambda: clock[0]))
        await eventually_async(lambda: len(snapshots) >= 3)
        running.cancel()
    assert overruns == [1]
    host = snapshots[1].nodes[0].host
    assert host.energy_j == pytest.approx(5 * host.power_w, rel=1e-3)
