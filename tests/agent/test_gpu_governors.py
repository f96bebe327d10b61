import pytest

from joulie.agent.node import _ControlLoop
from joulie.control.presets import governors_of
from joulie.nodecontrol.desired_state import DesiredState
from joulie.nodecontrol.gpu_presets import nvidia_architecture
from tests.agent.governing import (
    LEVEL,
    GovernorRig,
    gpu_preset,
    lock_calls,
    locks,
    play_kernel,
    run_at,
    word,
)
from tests.support.machine import put, refuse

EFFICIENT = gpu_preset("efficient")
UNLOCKED = ("none", "none")
ALDEBARAN, NAVI = "0x740c", "0x7448"


def offered(rig):
    return {each.preset: (each.result, each.native) for each in rig.hardware.gpu.governor.presets}


async def test_a_ceiling_moves_with_one_call_a_gpu_and_no_api_server(machine):
    gpus, rig = [machine.nvidia(0), machine.nvidia(1)], GovernorRig(machine)
    before = machine.files()
    result = await rig.gpu(EFFICIENT)
    assert (result.backend, result.result) == ("nvidia-smi", "applied-unverified")
    assert result.applied == rig.hardware.gpu.governor.current == "-lgc 345,1425"
    assert [locks(gpu) for gpu in gpus] == [("345,1425", "none")] * 2
    assert (rig.state("gpu", "efficient"), rig.state("gpu", "auto")) == (1, 0)

    rig.publish = None
    for pct, span in ((60, "345,1065"), (1, "345,345"), (100, "345,1785")):
        calls = len(machine.tool_calls)
        await rig.gpu(gpu_preset("efficient", pct), after=0)
        assert machine.tool_calls[calls:] == [f"-i 00000000:1{i}:00.0 -lgc {span}" for i in (0, 1)]

    assert (await rig.gpu({})).result == (await rig.gpu({})).result == "restored"
    assert (machine.files(), rig.journal.entries()) == (before, {})
    assert (rig.writes("gpu", "baseline", "restored"), rig.state("gpu", "efficient")) == (1, 0)
    assert not any("-rmc" in call for call in machine.tool_calls)


@pytest.mark.parametrize(
    ("pct", "below", "above"),
    [
        (91, ("345,1620", 1911), ("345,1635", 1911)),
        (90.9, ("345,1620", 1908), ("345,1635", 1909)),
        (100 * 1500 / 1785, ("345,1500", 1764), ("345,1500", 1765)),
        (99.5, ("345,1770", 2089), ("345,1785", 2090)),
    ],
)
async def test_a_ceiling_between_two_clocks_is_rounded_as_the_twin_says(
    machine, monkeypatch, pct, below, above
):
    play_kernel(monkeypatch)
    machine.nvidia(0)
    machine.amd_levels(1)
    rig, spec = GovernorRig(machine), gpu_preset("efficient", pct)
    for round_up, (span, mhz) in ((False, below), (True, above)):
        spec["gpu"]["governor"]["roundUp"] = round_up
        assert (await rig.gpu(spec)).applied == f"-lgc {span}; manual sclk_max={mhz}"


@pytest.mark.parametrize(
    ("name", "memory", "sustained", "low", "peak"),
    [
        ("NVIDIA H100 NVL", (2619, 1593), None, "", ""),
        ("NVIDIA A100-SXM4-40GB", (1215,), None, "", ""),
        ("NVIDIA L40S", (9001, 405), "-lmc 9001,9001", " -lmc 405,405", " -lmc 9001,9001"),
    ],
)
async def test_each_nvidia_family_offers_its_presets(machine, name, memory, sustained, low, peak):
    machine.nvidia(0, name=name, memory=memory)
    rig = GovernorRig(machine, {"GOVERNOR_WRITES": "false"})
    assert await rig.gpu({}) is None
    assert offered(rig) == {
        "auto": ("equivalent", "unknown"),
        "sustained": ("applied", sustained) if sustained else ("equivalent", "unknown"),
        "efficient": ("applied", "-lgc 345,1425"),
        "low": ("applied", f"-lgc 345,345{low}"),
        "peak": ("applied", f"-lgc 1785,1785{peak}"),
    }
    info = rig.hardware.gpu.governor
    assert (info.current, info.uniform, info.writable) == ("unknown", False, True)
    assert (info.clock_ranges_mhz.graphics.max, info.clock_ranges_mhz.memory.min) == (
        1785,
        memory[-1],
    )
    assert [(d.bus_id, d.level) for d in info.baseline.devices] == [("0000:10:00.0", "unknown")]


@pytest.mark.parametrize(
    ("labels", "product", "architecture"),
    [
        ({"compute.major": "8", "compute.minor": "9"}, "H100", "ada"),
        ({"compute.major": "7", "compute.minor": "5"}, "H100", None),
        ({"compute.major": "12"}, "", "blackwell"),
        ({"family": "hopper"}, "NVIDIA RTX 6000 Ada Generation", "ada"),
        ({"family": "ada-lovelace"}, "NVIDIA GeForce RTX 4090", "ada"),
        ({}, "NVIDIA RTX A4000", None),
    ],
)
def test_the_architecture_comes_from_labels_or_whole_words(labels, product, architecture):
    labels = {f"nvidia.com/gpu.{key}": value for key, value in labels.items()}
    assert nvidia_architecture(labels, product) == architecture


async def test_only_our_own_locks_are_undone(machine):
    gpu, rig = machine.nvidia(0, name="NVIDIA L40S", **{"lock.gc": "900,900"}), GovernorRig(machine)
    assert (await rig.gpu(gpu_preset("auto"))).result == "equivalent"
    await rig.gpu(gpu_preset("sustained"))
    assert locks(gpu) == ("900,900", "2619,2619")
    await rig.gpu(EFFICIENT)
    assert locks(gpu) == ("345,1425", "none")
    for _ in range(2):
        result = await rig.gpu(gpu_preset("auto"))
        assert (result.result, result.applied, locks(gpu)) == ("applied", "unlocked", UNLOCKED)
    assert await rig.gpu({}) is None


async def test_a_lock_is_applied_after_three_busy_samples_and_is_issued_again(machine):
    gpu, rig = machine.nvidia(0), GovernorRig(machine)
    machine.before_each_tool_call('case "$*" in *throttle_reasons*) exit 2;; esac')
    assert {(await rig.gpu(EFFICIENT)).result for _ in range(4)} == {"applied-unverified"}
    run_at(gpu, 1440)
    results = [(await rig.gpu(EFFICIENT)).result for _ in range(3)]
    assert results == ["applied-unverified", "applied-unverified", "applied"]
    assert len(lock_calls(machine)) == 1
    assert (await rig.gpu(EFFICIENT, after=200)).result == "applied"
    assert len(lock_calls(machine)) == 2
    run_at(gpu, 1785)
    assert (await rig.gpu(EFFICIENT)).result == "drift"


@pytest.mark.parametrize(("busy", "last"), [(True, "applied"), (False, "applied-unverified")])
async def test_the_three_passes_that_verify_a_new_lock_come_early(machine, busy, last):
    gpu, rig = machine.nvidia(0), GovernorRig(machine)
    loop, pauses = _ControlLoop(rig.controls["gpu_governor"]), [0]
    if busy:
        run_at(gpu, 1425)
    for _ in range(4):
        loop.finish(DesiredState(None), await rig.gpu(EFFICIENT, after=pauses[-1] + 0.01))
        pauses.append(loop.pause(20))
    assert (pauses[1:], loop.result.result) == ([5, 5, 5, 20], last)


async def test_a_lock_that_busy_clocks_ignore_is_not_applied(machine):
    gpu, rig = machine.nvidia(0), GovernorRig(machine)
    run_at(gpu, 1785)
    await rig.gpu(EFFICIENT)
    assert (await rig.gpu(EFFICIENT, after=1)).result == "applied-unverified"
    assert (await rig.gpu(EFFICIENT)).result == "not-applied"
    run_at(gpu, 1200)  # under `peak`, a power limit may do that
    assert {(await rig.gpu(gpu_preset("peak"))).result for _ in range(5)} == {"applied-unverified"}


async def test_without_persistence_mode_the_lock_is_issued_on_every_pass(machine):
    gpu, rig = machine.nvidia(0, persistence_mode="Disabled"), GovernorRig(machine)
    for _ in range(3):
        put(gpu, **{"lock.gc": "none"})
        run_at(gpu, 1785)
        assert (await rig.gpu(EFFICIENT)).result == "applied-unverified"
        assert locks(gpu)[0] == "345,1425"
    run_at(gpu, 1425)
    assert [(await rig.gpu(EFFICIENT)).result for _ in range(3)][-1] == "applied"
    put(gpu, **{"lock.gc": "none"})
    await rig.gpu(EFFICIENT)
    assert locks(gpu)[0] == "345,1425"


@pytest.mark.parametrize(
    ("answer", "result", "pause"),
    [
        ("exit 2", "unsupported", 1800),
        ("exit 3", "unsupported", 1800),
        ("exit 13", "unsupported", 1800),
        ("echo It is Not Supported. All done.; exit 0", "unsupported", 1800),
        ("exit 4", "refused", None),
        ("exit 255", "error", 300),
    ],
)
async def test_a_failed_lock_is_rolled_back_on_its_gpu_and_retried(machine, answer, result, pause):
    gpus, rig = [machine.nvidia(i, name="NVIDIA L40S") for i in (0, 1)], GovernorRig(machine)
    machine.before_each_tool_call(f'case "$*" in *"10:00.0 -lmc"*) {answer};; esac')
    low = gpu_preset("low")
    failed = await rig.gpu(low)
    assert failed.result == result
    assert "0000:10:00.0" in failed.message
    assert locks(gpus[1]) == ("345,345", "1593,1593")
    assert (locks(gpus[0]) == UNLOCKED) == (result != "error")
    assert (rig.writes("gpu", "low", result), rig.state("gpu", "low")) == (1, 0)
    assert rig.hardware.gpu.governor.writable == (result != "refused")

    machine.before_each_tool_call("")
    assert (await rig.gpu(low, after=(pause or 10**6) - 1)).result == result
    assert (await rig.gpu(low, after=2)).result == ("applied-unverified" if pause else result)
    assert (await rig.gpu(gpu_preset("auto"))).result == ("applied" if pause else result)
    assert [locks(gpu) for gpu in gpus] == [UNLOCKED] * 2


async def test_a_gap_in_discovery_keeps_the_block_and_writes_nothing_but_can_unlock(machine):
    gpu, rig = machine.nvidia(0), GovernorRig(machine)
    await rig.gpu(EFFICIENT)
    machine.before_each_tool_call('case "$*" in *query*) exit 255;; esac')
    await rig.gpu(EFFICIENT)
    assert (await rig.gpu(gpu_preset("low"))).result == "error"
    assert "efficient" in offered(rig)
    assert any("clock query" in warning for warning in rig.hardware.gpu.warnings)

    restarted = GovernorRig(machine)
    assert (await restarted.gpu(EFFICIENT)).result == "error"
    assert governors_of(restarted.hardware).gpu_discovery_gap
    assert len(lock_calls(machine)) == 1
    assert (await restarted.gpu(None)).result == "restored"
    assert locks(gpu) == UNLOCKED


async def test_a_lost_gpu_fails_alone_and_is_unlocked_when_it_returns(machine):
    gpus, rig = [machine.nvidia(0), machine.nvidia(1)], GovernorRig(machine)
    await rig.gpu(EFFICIENT)
    put(gpus[0], lost="")
    await rig.gpu(EFFICIENT)
    assert (await rig.gpu(gpu_preset("efficient", 60))).result == "error"
    assert locks(gpus[1])[0] == "345,1065"
    assert (await rig.gpu(None)).message.startswith("not given back yet")
    assert locks(gpus[1]) == UNLOCKED
    (gpus[0] / "lost").unlink()
    assert (await rig.gpu(None)).result == "restored"
    assert locks(gpus[0]) == UNLOCKED


async def test_a_missing_tool_is_an_error(machine):
    machine.pci(0, "0x10de")
    result = await GovernorRig(machine).gpu(EFFICIENT)
    assert (result.result, "not on PATH" in result.message) == ("error", True)


@pytest.mark.parametrize(
    "equip",
    [
        lambda machine: machine.intel(0, power1_max=150_000_000),
        lambda machine: machine.nvidia(0, name="Tesla V100"),
        lambda machine: machine.nvidia(0, supported="    Supported Clocks : N/A"),
        lambda machine: machine.amd_levels(0, "0x66af"),
        lambda machine: machine.amd_levels(0, ceiling=None),
        lambda machine: (machine.amd_levels(0), machine.amd_levels(1, NAVI)),
    ],
)
async def test_a_preset_that_some_card_lacks_is_unsupported(machine, equip):
    equip(machine)
    before, rig = machine.files(), GovernorRig(machine)
    assert (await rig.gpu(EFFICIENT)).result == "unsupported"
    assert "efficient" not in governors_of(rig.hardware).gpu_presets
    assert (machine.files(), rig.writes("gpu", "efficient", "unsupported")) == (before, 0)


@pytest.mark.parametrize(
    ("device", "natives"),
    [
        (NAVI, ["auto", "high", None, "low", "profile_peak"]),
        (ALDEBARAN, ["auto", "high", "manual sclk_max=1680", "low", "profile_peak"]),
        ("0x74a1", ["auto", None, "manual sclk_max=1680", None, None]),
    ],
)
async def test_each_amd_family_takes_its_levels(machine, monkeypatch, device, natives):
    play_kernel(monkeypatch)
    card = machine.amd_levels(0, device)
    before, rig = machine.files(), GovernorRig(machine)
    expected = dict(zip(("auto", "sustained", "efficient", "low", "peak"), natives, strict=True))
    for preset in (*expected, "low", "efficient"):
        result, native = await rig.gpu(gpu_preset(preset)), expected[preset]
        assert (result.result, result.applied) == (
            ("applied", native) if native else ("unsupported", "")
        )
        assert word(card / LEVEL) == (native or "auto").split()[0]
        assert offered(rig) == {key: ("applied", text) for key, text in expected.items() if text}
    await rig.gpu(None)
    assert machine.files() == before


async def test_an_amd_ceiling_is_a_share_of_the_range_found_and_not_of_itself(machine, monkeypatch):
    play_kernel(monkeypatch)
    card = machine.amd_levels(0)
    for _ in range(2):
        rig = GovernorRig(machine)
        for _ in range(2):
            assert (await rig.gpu(EFFICIENT)).applied == "manual sclk_max=1680"
    info = rig.hardware.gpu.governor
    assert (info.current, info.baseline.devices[0].level) == ("manual", "auto")
    assert (info.clock_ranges_mhz.graphics.min, info.clock_ranges_mhz.graphics.max) == (500, 2100)
    await rig.gpu(gpu_preset("efficient", 90))
    assert word(card / "pp_od_clk_voltage").endswith("1: 1890Mhz")
    # The kernel refuses a range without width, and the level then goes back too.
    assert (await rig.gpu(gpu_preset("efficient", 1))).result == "unsupported"
    assert (word(card / LEVEL), rig.journal.entries()) == ("auto", {})


async def test_the_administrators_amd_ceiling_is_not_raised_and_comes_back(machine, monkeypatch):
    play_kernel(monkeypatch)
    card = machine.amd_levels(0, level="manual", ceiling=1500)
    put(
        card,
        pp_dpm_sclk="0: 500Mhz\n1: 2100Mhz",
        pp_od_clk_voltage="GFXCLK:\n0: 500Mhz *\n1: 1500Mhz",
    )
    rig = GovernorRig(machine)
    assert (await rig.gpu(EFFICIENT)).applied == "manual sclk_max=1500"
    assert (await rig.gpu(gpu_preset("efficient", 50))).result == "applied"
    await rig.gpu(gpu_preset("auto"))
    await rig.gpu(None)
    assert (word(card / LEVEL), word(card / "pp_od_clk_voltage")[-7:]) == ("manual", "1500Mhz")


async def test_an_amd_reset_is_undone_at_once_and_is_no_drift(machine):
    card, rig = machine.amd_levels(0, NAVI, ceiling=None), GovernorRig(machine)
    low = gpu_preset("low")
    await rig.gpu(low)
    await rig.gpu(low)
    for _ in range(4):
        put(card, **{LEVEL: "auto"})
        assert ((await rig.gpu(low)).result, word(card / LEVEL)) == ("applied", "low")
    put(card, **{LEVEL: "high"})
    assert (await rig.gpu(low)).result == "drift"


async def test_an_amd_card_in_reset_is_owed_and_a_sleeping_one_is_not_read(machine, monkeypatch):
    cards = [machine.amd_levels(i, NAVI, ceiling=None) for i in (0, 1)]
    rig = GovernorRig(machine)
    await rig.gpu(gpu_preset("low"))
    with monkeypatch.context() as patch:
        refuse(patch, cards[0] / LEVEL, "EPERM", "read")
        put(cards[0] / "power", runtime_status="suspended")
        assert (await rig.gpu(gpu_preset("low"))).result == "applied"
        put(cards[0] / "power", runtime_status="active")
        assert (await rig.gpu(None)).result == "error"
    assert [word(card / LEVEL) for card in cards] == ["low", "auto"]
    assert ((await rig.gpu(None)).result, word(cards[0] / LEVEL)) == ("restored", "auto")
