"""One fleet, one clock and one account, with nodes of both kinds."""

import asyncio

import pytest

from joulie.sim.simulator.clock import PeriodicTask, keep_ticking
from joulie.sim.simulator.descriptions import NodeDescription
from joulie.sim.simulator.runs.energy import RunEnergy
from joulie.sim.world.jobs import Job, PodDetails, WorkProfile
from joulie.sim.world.machines import Machine
from tests.sim.simulator.emulator.rig import Rig
from tests.support.scratch import scratch_directory

PLAIN = NodeDescription(Machine("plain", "AMD_EPYC_9654", 2, 192, 512), fake=True)


@pytest.fixture
async def rig():
    """The emulated `n-0` and the label-based `plain`, both with Nodes."""
    with scratch_directory() as directory:
        rig = Rig(directory)
        facility = {"ambientC": 35, "amplitudeC": 0}
        await rig.start("nvidia-h100-sxm-4gpu", rack="r1", spec={"facility": facility})
        rig.fleet.sync_nodes({"n-0": rig.fleet.nodes["n-0"].description, "plain": PLAIN})
        yield rig
        await rig.stop()


async def test_the_totals_cover_every_node_and_the_ledger_the_emulated_ones(rig):
    emulated = rig.tick(10)
    plain, totals = rig.fleet.hardware("plain"), rig.fleet.add_up()
    assert totals.joules_by_node == pytest.approx(
        {"n-0": emulated.host.energy_j, "plain": 10 * plain.power.wall}
    )
    assert totals.joules == pytest.approx(sum(totals.joules_by_node.values()))
    assert totals.power.it_watts == pytest.approx(emulated.host.power_w + plain.power.wall)
    assert (totals.ambient_c, totals.gpu_utilization) == (35, pytest.approx(1))
    facility = rig.emulator.snapshot.facility
    assert facility.it.energy_j == pytest.approx(emulated.host.energy_j)
    assert 0 < facility.cooling.power_w < totals.power.cooling_watts

    await rig.restart()
    assert rig.fleet.add_up().joules == pytest.approx(emulated.host.energy_j)


def start(node, namespace, seconds, cores, gpus=0):
    work = (0, seconds) if gpus else (seconds, 0)
    profile, pod = WorkProfile(cpu_utilization=0.5), PodDetails(namespace)
    return node.add(Job(namespace, 0, *work, cores, 1, gpus, profile=profile, pod=pod))


async def test_a_namespace_is_charged_its_reservation_and_its_work_until_its_pod_ends(rig):
    plain = rig.fleet.hardware("plain")
    empty_w = plain.power.wall
    task = start(plain, "a", seconds=4, cores=48)
    pod_w = empty_w / 4 + (plain.power.wall - empty_w)
    rig.tick(2)
    assert rig.fleet.account.pods.cpu_seconds == {task: pytest.approx(2 * 24)}
    rig.tick(8)
    lived_s = task.end_s - (rig.now - 10)
    assert rig.fleet.add_up().shares.namespaces == {"a": pytest.approx(lived_s * pod_w)}
    assert rig.fleet.account.pods.cpu_seconds == {}


async def test_namespaces_idle_and_the_base_load_add_up_to_the_wall(rig):
    node, plain_w = rig.fleet.hardware("n-0"), rig.fleet.hardware("plain").power.wall
    base_load, busy_w = node.background, node.power.wall
    rig.tick(10)
    node.set_background(None)
    empty_w, shares = node.power.wall, rig.fleet.add_up().shares
    assert shares.background == pytest.approx(10 * (busy_w - empty_w), rel=1e-3)
    assert shares.idle == pytest.approx(10 * (empty_w + plain_w), rel=1e-3)

    node.set_background(base_load)
    start(node, "whole", 100, node.machine.cores, gpus=4)
    rig.fleet.sync_nodes({})
    rig.tick(10)
    totals = rig.fleet.add_up()
    assert totals.shares[1:] == pytest.approx(shares[1:])
    assert totals.shares.namespaces["whole"] + sum(shares[1:]) == pytest.approx(totals.joules)


async def test_a_run_is_charged_what_the_facility_books(rig):
    records = {}
    run = RunEnergy(rig.fleet, records)
    run.charge({})
    for seconds, described in ((3, None), (4, {"plain": PLAIN}), (5, None)):
        rig.tick(seconds)
        if described:
            in_cluster_j = rig.node.host.energy_j
            rig.fleet.sync_nodes(described)
        run.charge({})
    booked = rig.fleet.add_up().joules_by_node
    assert {name: record.wall_joules for name, record in records.items()} == pytest.approx(
        {"n-0": in_cluster_j, "plain": booked["plain"]}
    )
    assert [record.profile for record in records.values()] == ["nvidia-h100-sxm-4gpu", "default"]
    assert rig.fleet.hardware("n-0").background, "its base load is back once it has left the run"


async def test_a_tree_shows_the_same_however_many_steps_lie_between_its_ticks(rig):
    first = rig.tick(10)
    for _ in range(9):
        rig.now += 1
        rig.fleet.advance(rig.now)
    second = rig.tick()
    assert second.host.energy_j == pytest.approx(2 * first.host.energy_j, rel=1e-3)
    assert second.sockets[0].dram.energy_j == pytest.approx(2 * first.sockets[0].dram.energy_j)
    assert int(rig.read("state/nvml/gpu0/power_draw_mw")) == pytest.approx(
        1000 * second.gpus[0].meter.power_w, abs=1
    )


async def test_a_booted_node_has_its_new_boot_id_before_its_tree_is_synced(rig):
    node = rig.fleet.nodes["n-0"]
    before = node.boot_id
    node.hardware.shut_down(1)
    rig.tick()
    node.hardware.power_on(1)
    rig.fleet.advance(rig.now + 1)
    assert (rig.fleet.ready_node("n-0"), node.boot_id != before) == (node, True)
    assert rig.tick(2).boot_id == rig.read("proc/sys/kernel/random/boot_id") == node.boot_id


async def test_tasks_with_different_periods_share_the_steps(monkeypatch):
    now, seen = [0.0], []

    async def sleep(seconds):
        now[0] += seconds
        if now[0] > 6:
            raise asyncio.CancelledError

    monkeypatch.setattr(asyncio, "sleep", sleep)
    tasks = [PeriodicTask(2, lambda: seen.append("a")), PeriodicTask(3, lambda: seen.append("b"))]
    with pytest.raises(asyncio.CancelledError):
        await keep_ticking(seen.append, tasks, lambda: now[0])
    assert seen == [0, "a", "b", 2, "a", 3, "b", 4, "a", 6, "a", "b"]
