"""The true originals come back, whatever happens in between."""

import itertools

import msgspec
import pytest

from joulie.agent.journal import JournalFile
from joulie.api.errors import JoulieError
from joulie.api.hardware import JournalEntry, JournalRecord
from joulie.devices import sysfs
from joulie.devices.faults import DeviceError
from tests.agent.rig import Rig, cpu_pct, gpu_pct, gpu_watts
from tests.support.machine import MICRO, number, put


def watts(card):
    return number(card / "power1_cap") // MICRO


def with_rapl(machine):
    zones = [machine.zone(f"intel-rapl:{i}", f"package-{i}", 150 + i, enabled=i) for i in (0, 1)]
    files = [zone / name for zone in zones for name in ("constraint_0_power_limit_uw", "enabled")]
    return "cpu", cpu_pct, files


def with_cpufreq(machine):
    policies = [machine.policy(i, scaling_max_freq=3_000_000 + i) for i in range(4)]
    return "cpu", cpu_pct, [policy / "scaling_max_freq" for policy in policies]


def with_gpus(machine):
    intel = machine.intel(1, power1_max=0, power1_rated_max=600 * MICRO)
    return "gpu", gpu_pct, [machine.amd(0, limit=700) / "power1_cap", intel / "power1_max"]


@pytest.mark.slow
@pytest.mark.parametrize("equip", [with_rapl, with_cpufreq, with_gpus])
async def test_a_kill_between_any_two_steps_loses_nothing(machine, monkeypatch, equip):
    """A kill leaves just what is stored. So store it after each step, and restart from each."""
    control, plan, settings = equip(machine)
    journal_file = machine.state / "n1.json"
    originals = [number(path) for path in settings]
    rig, moments = Rig(machine), set()

    def remember():
        stored = journal_file.read_bytes() if journal_file.exists() else None
        moments.add((tuple(map(number, settings)), stored, rig.published))

    def then_remember(step):
        return lambda *arguments: (step(*arguments), remember())[0]

    async def publish(store=rig.publish):
        await store()
        remember()

    with monkeypatch.context() as watched:
        watched.setattr(sysfs, "write", then_remember(sysfs.write))
        watched.setattr(JournalFile, "save", then_remember(JournalFile.save))
        watched.setattr(rig, "publish", publish)
        for pct in (60, 30, 80, None, 50, 100):
            await rig.run(control, pct and plan(pct))
            await rig.publish()
    assert len({values for values, _, _ in moments}) > 5

    losses = ("nothing", "file", "published")
    for (values, stored, published), lost, first in itertools.product(moments, losses, (None, 45)):
        for path, value in zip(settings, values, strict=True):
            path.write_text(f"{value}\n")
        journal_file.unlink(missing_ok=True)
        if stored and lost != "file":
            journal_file.write_bytes(stored)
        restarted = Rig(machine, published=None if lost == "published" else published)
        if first:
            assert (await restarted.run(control, plan(first))).result == "applied"
        await restarted.run(control, None)
        assert [number(path) for path in settings] == originals, (values, stored, published, lost)
        assert restarted.journal.entries() == {}


async def test_nothing_is_written_unless_both_copies_hold_the_original(machine, monkeypatch):
    card, rig = machine.amd(0), Rig(machine)

    async def unreachable():
        raise DeviceError("NodeHardware is out of reach")

    with monkeypatch.context() as outage:
        outage.setattr(rig, "publish", unreachable)
        for _ in range(2):
            assert "NodeHardware" in (await rig.gpu(gpu_pct(60))).message
    assert (watts(card), rig.journal.entries()) == (750, {})

    put(machine.root, plain_file="")
    machine.state = machine.root / "plain_file/state"
    assert "STATE_DIR" in (await Rig(machine).gpu(gpu_pct(60))).message
    assert watts(card) == 750


async def test_reapplying_and_giving_back_need_neither_copy(machine, monkeypatch):
    card, rig = machine.amd(0, limit=700), Rig(machine)
    await rig.gpu(gpu_pct(60))

    def failing(*_):
        raise DeviceError("out of reach")

    monkeypatch.setattr(rig, "publish", failing)
    monkeypatch.setattr(JournalFile, "save", failing)
    put(card, power1_cap=750 * MICRO)
    assert ((await rig.gpu(gpu_pct(60))).result, watts(card)) == ("applied", 450)
    assert ((await rig.gpu(None)).result, watts(card)) == ("none", 700)


async def test_a_cap_never_raises_the_administrators_limit(machine):
    card, rig = machine.amd(0, limit=400), Rig(machine)
    for pct in (100, 80):
        result = await rig.gpu(gpu_pct(pct))
        assert (result.result, watts(card), rig.journal.entries()) == ("applied", 400, {})
    assert "already lower" in result.message


@pytest.mark.parametrize("restart", [False, True])
async def test_a_limit_lowered_under_our_cap_is_the_administrators(machine, restart):
    card, rig = machine.amd(0), Rig(machine)
    await rig.gpu(gpu_watts(450))
    put(card, power1_cap=300 * MICRO)
    rig = Rig(machine) if restart else rig
    for spec, expected in ((gpu_watts(450), 300), (gpu_watts(200), 200), (None, 300)):
        await rig.gpu(spec)
        assert watts(card) == expected


async def test_another_tools_passing_change_does_not_make_our_cap_the_original(machine):
    card, rig = machine.amd(0), Rig(machine)
    for found in (750, 300, 450):
        put(card, power1_cap=found * MICRO)
        await rig.gpu(gpu_watts(450))
    await rig.gpu(None)
    assert watts(card) == 750


async def test_a_driver_reload_to_a_low_default_is_not_the_administrator(machine):
    card, rig = machine.amd(0, limit=700, power1_cap_default=400 * MICRO), Rig(machine)
    await rig.gpu(gpu_watts(450))
    put(card, power1_cap=400 * MICRO)
    await rig.gpu(None)
    assert watts(card) == 700


@pytest.mark.parametrize(("after_boot", "original"), [(750, 750), (600, 600), (450, 700)])
async def test_a_reboot_makes_new_originals_unless_our_cap_survived(machine, after_boot, original):
    card = machine.amd(0, limit=700)
    await Rig(machine).gpu(gpu_watts(450))
    machine.boot("second-boot")
    put(card, power1_cap=after_boot * MICRO)
    rig = Rig(machine)
    await rig.gpu(gpu_watts(450))
    assert watts(card) == 450
    await rig.gpu(None)
    assert watts(card) == original


async def test_a_device_that_is_gone_is_owed_until_the_next_boot(machine):
    machine.amd(0)
    await Rig(machine).gpu(gpu_watts(450))
    (machine.sys / "bus/pci/devices/0000:10:00.0").unlink()
    assert (await Rig(machine).gpu(None)).result == "error"
    machine.boot("second-boot")
    rig = Rig(machine)
    assert ((await rig.gpu(None)).result, rig.journal.entries()) == ("none", {})


@pytest.mark.parametrize("damage", [b"", b"{", b"\xff\xfe", b"[]", b"[" * 100_000])
async def test_a_damaged_file_gives_way_to_the_other_copy(machine, damage):
    card, rig = machine.amd(0), Rig(machine)
    await rig.gpu(gpu_watts(450))
    (machine.state / "n1.json").write_bytes(damage)
    await Rig(machine, published=rig.published).gpu(None)
    assert watts(card) == 750


async def test_an_older_copy_does_not_bring_back_what_was_settled(machine):
    card, rig = machine.amd(0), Rig(machine)
    await rig.gpu(gpu_watts(450))
    await rig.gpu(None)
    put(card, power1_cap=600 * MICRO)
    await Rig(machine, published=rig.published).gpu(None)
    assert watts(card) == 600


async def test_a_tampered_entry_writes_nothing(machine):
    machine.amd(0)
    entries = (JournalEntry(("gpu/limit/0000:10:00.0",), "-5"), JournalEntry(("../../x",), "1"))
    before = machine.files()
    await Rig(machine, published=JournalRecord(1, 9, "node", entries=entries)).gpu(None)
    assert machine.files() == before


def test_a_newer_journal_is_not_overwritten(machine):
    put(machine.state, **{"n1.json": msgspec.json.encode(JournalRecord(2)).decode()})
    with pytest.raises(JoulieError, match="newer agent"):
        Rig(machine)
