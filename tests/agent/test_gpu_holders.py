"""A limit for each GPU, by the pods that the kubelet says hold it."""

import logging

import msgspec
import pytest

from joulie.agent.settings import Settings
from joulie.api.core import Model
from joulie.api.hardware import Ceiling
from joulie.api.labels import digest
from joulie.api.twin import GpuGovernorIntent, GpuPowerCap
from joulie.config.settings import load
from tests.agent.governing import LEVEL, GovernorRig, lock_calls, locks, play_kernel, run_at, word
from tests.support.machine import put
from tests.support.pod_resources import PodResourcesServer, claim, plugin

CAPPED, SLOWED = {"capWattsPerGpu": 250}, {"computeClockCeilingPctOfMax": 60}
LOCKED, UNLOCKED = "345,1080", "none"


def listing(node=None, **pods):
    listed = [{"pod": digest(f"tenant/{name}")} | limit for name, limit in pods.items()]
    return {"gpu": (node or {}) | {"standardPods": listed}}


def cards(*numbers):
    return plugin("nvidia.com/gpu", *(f"GPU-0000000{number}" for number in numbers))


@pytest.fixture
def kubelet(machine):
    with PodResourcesServer().serving(machine.kubelet_socket) as server:
        server.pods = {"tenant/batch": cards(0, 1), "tenant/fast": cards(2)}
        yield server


class HoldersRig(GovernorRig):
    """Four cards of 200 to 400 W. `caps` and `clocks` make a pass, and give each card's limit."""

    def __init__(self, machine, environ=None):
        self.cards = [machine.nvidia(index) for index in range(4)]
        super().__init__(machine, environ)
        if holders := self.controls["gpu"]._holders:
            holders.clock = lambda: self.now

    async def caps(self, spec, ceiling=None, after=20):
        self.now += after
        self.result = await self.run("gpu", spec, ceiling and Ceiling("a", gpu_watts=ceiling))
        return [float(word(card / "power.limit")) for card in self.cards]

    async def clocks(self, spec, after=20):
        await self.controls["gpu"].discover(self.node)
        self.result = await self.gpu(spec, after)
        return [locks(card)[0] for card in self.cards]


@pytest.fixture
def rig(machine, kubelet):
    return HoldersRig(machine)


async def test_a_cap_follows_its_pod_and_is_given_back(rig, kubelet, machine):
    before = machine.files()
    assert await rig.caps(listing(batch=CAPPED)) == [250, 250, 400, 400]
    assert rig.result.result == "applied"
    assert rig.result.message == "250 W, 400 W on 4 GPUs; the pods' own cap is on 2 of them"
    assert sorted(rig.journal.entries()) == ["gpu/limit/0000:10:00.0", "gpu/limit/0000:11:00.0"]
    kubelet.pods = {"tenant/batch": cards(3), "tenant/fast": cards(0)}
    assert await rig.caps(listing(batch=CAPPED)) == [400, 400, 400, 250]
    await rig.caps(None)
    assert (machine.files(), rig.journal.entries()) == (before, {})


async def test_a_shared_card_gets_the_loosest_limit_of_its_holders(rig, kubelet):
    kubelet.pods = {
        "tenant/batch": plugin("nvidia.com/gpu", *(f"GPU-0000000{n}::0" for n in range(4))),
        "tenant/web": plugin("nvidia.com/gpu", "GPU-00000001::1"),
        "tenant/fast": plugin("nvidia.com/gpu", "GPU-00000002::1"),
        "tenant/unlimited": plugin("nvidia.com/gpu", "GPU-00000003::1"),
    }
    spec = listing(batch=CAPPED, web={"capWattsPerGpu": 320}, unlimited={})
    assert await rig.caps(spec) == [250, 320, 400, 400]


@pytest.mark.parametrize(
    ("node_watts", "pod_watts", "expected"),
    [(300, 250, [250, 300]), (300, 350, [300, 300]), (400, 50, [200, 400]), (900, 250, [250, 400])],
)
async def test_a_pods_cap_stays_under_the_nodes_and_within_the_range(
    rig, node_watts, pod_watts, expected
):
    spec = listing(
        {"powerCap": {"capWattsPerGpu": node_watts}}, batch={"capWattsPerGpu": pod_watts}
    )
    assert (await rig.caps(spec))[1:3] == expected


async def test_a_pod_that_may_be_on_any_card_lifts_all_limits_and_sets_none(rig, kubelet):
    kubelet.pods["tenant/other"] = plugin("nvidia.com/gpu", "GPU-00000003-4")
    assert await rig.caps(listing(batch=CAPPED)) == [400] * 4
    assert (rig.result.result, rig.hardware.gpu.holders_known) == ("error", False)
    assert "on which GPU a device of 'nvidia.com/gpu' is" in rig.result.message
    spec = listing(batch=CAPPED, other={"capWattsPerGpu": 300})
    assert await rig.caps(spec) == [300, 300, 400, 400]


async def test_a_claims_number_spares_the_card_of_that_index_too(rig, kubelet, machine):
    for index, minor in enumerate([1, 0, 2, 3]):
        information = f"Device Minor: \t {minor}"
        put(machine.proc / f"driver/nvidia/gpus/0000:1{index}:00.0", information=information)
    pods = {"tenant/a": "gpu-0", "tenant/b": "gpu-2"}
    kubelet.pods = {pod: claim("gpu.nvidia.com", device) for pod, device in pods.items()}
    assert await rig.caps(listing(a=CAPPED, b=CAPPED)) == [400, 250, 250, 400]
    kubelet.pods["tenant/fast"] = claim("gpu.nvidia.com", "gpu-1")
    assert await rig.caps(listing(a=CAPPED, b=CAPPED)) == [400, 400, 250, 400]


async def test_limits_go_at_the_first_failure_and_holders_known_after_a_minute(
    rig, kubelet, caplog
):
    caplog.set_level(logging.DEBUG, "joulie")
    spec, known = listing(batch=CAPPED | SLOWED), []
    assert (await rig.caps(spec))[0] == 250
    assert (await rig.clocks(spec))[0] == LOCKED
    kubelet.fault = "refuse"
    for _ in range(4):
        assert await rig.caps(spec) == [400] * 4
        known.append(rig.hardware.gpu.holders_known)
    assert known == [True, True, True, False]
    assert rig.result.result == "error"
    assert "the kubelet does not tell" in rig.result.message
    assert rig.result.message in rig.hardware.gpu.warnings
    assert await rig.clocks(spec) == [UNLOCKED] * 4
    assert (rig.result.result, "the kubelet does not tell" in rig.result.message) == ("error", True)
    kubelet.fault = None
    assert (await rig.caps(spec))[0] == 250
    assert (rig.hardware.gpu.holders_known, rig.hardware.gpu.warnings) == (True, ())
    assert caplog.text.count("the kubelet does not tell") == 1
    assert "tenant" not in f"{caplog.text} {rig.hardware} {rig.result}"


async def test_the_kubelet_is_asked_rarely_without_a_list_and_once_a_pass_with_one(rig, kubelet):
    for _ in range(4):
        await rig.caps({"gpu": {"powerCap": {"capPctOfMax": 60}}}, after=100)
    assert (kubelet.calls, rig.hardware.gpu.holders_known) == (2, True)
    for _ in range(3):
        await rig.caps(listing(batch=CAPPED))
        await rig.clocks(listing(batch=CAPPED))
    assert kubelet.calls == 5
    kubelet.fault = "refuse"
    for _ in range(3):
        await rig.caps(listing(batch=CAPPED), after=1)
    assert kubelet.calls == 6


async def test_without_the_socket_the_nodes_cap_holds_and_nothing_is_warned_of(machine):
    rig = HoldersRig(machine)
    assert await rig.caps({"gpu": {"powerCap": {"capPctOfMax": 60}}}) == [240] * 4
    assert (rig.result.result, rig.result.message) == ("applied", "240 W on 4 GPUs")
    assert (rig.hardware.gpu.holders_known, rig.hardware.gpu.warnings) == (False, ())


@pytest.mark.parametrize("environ", [{"SIMULATE_ONLY": "true"}, {"TELEMETRY_GPU_CONTROL": "none"}])
async def test_an_agent_that_writes_nothing_does_not_ask(machine, kubelet, environ):
    rig = HoldersRig(machine, environ)
    assert await rig.caps(listing(batch=CAPPED)) == [400] * 4
    assert await rig.clocks(listing(batch=SLOWED)) == [UNLOCKED] * 4
    assert rig.result.result == "disabled"
    assert (kubelet.calls, rig.hardware.gpu.holders_known) == (0, False)


def test_the_default_socket_is_on_the_host_that_sys_belongs_to(machine):
    def socket(**environ):
        return str(load(Settings, {"NODE_NAME": "n1"} | environ).pod_resources_socket)

    assert socket(**machine.environ) == str(machine.kubelet_socket)
    assert socket(HOST_SYS_ROOT="/host-sys") == "/var/lib/kubelet/pod-resources/kubelet.sock"


async def test_a_clock_ceiling_follows_its_pod_and_is_given_back(rig, kubelet, machine):
    before, spec = machine.files(), listing(batch=SLOWED)
    assert await rig.clocks(spec) == [LOCKED, LOCKED, UNLOCKED, UNLOCKED]
    assert (rig.result.result, rig.result.applied) == ("applied-unverified", f"-lgc {LOCKED}")
    assert rig.state("gpu", "efficient") == 1
    await rig.clocks(listing(batch=SLOWED, pending=SLOWED))
    assert rig.writes("gpu", "efficient", "applied-unverified") == 1
    kubelet.pods = {"tenant/batch": cards(1, 3), "tenant/fast": cards(0)}
    assert await rig.clocks(spec) == [UNLOCKED, LOCKED, UNLOCKED, LOCKED]
    del kubelet.pods["tenant/batch"]
    await rig.clocks(spec)
    assert (rig.result.result, machine.files(), rig.journal.entries()) == ("restored", before, {})


def ceilings(**pcts):
    return listing(**{pod: {"computeClockCeilingPctOfMax": pct} for pod, pct in pcts.items()})


async def verified(rig, spec):
    """Make passes with busy cards until the locks count as applied."""
    for card in rig.cards:
        run_at(card, 900)
    results = [(await rig.clocks(spec), rig.result.result)[1] for _ in range(4)]
    assert results == ["applied-unverified"] * 3 + ["applied"]


async def test_probes_of_one_pod_leave_the_other_cards_alone_and_the_result_applied(rig, machine):
    await verified(rig, ceilings(batch=60, fast=90))
    before = len(lock_calls(machine))
    for pct, mhz, lock in [(None, 1785, UNLOCKED), (80, 1440, "345,1440"), (60, 1080, LOCKED)] * 2:
        # The first pass still sees the clock from before the change.
        for _ in range(2):
            found = await rig.clocks(ceilings(batch=60, fast=pct), after=10)
            assert found == [LOCKED, LOCKED, lock, UNLOCKED]
            assert rig.result.result == "applied"
            run_at(rig.cards[2], mhz)
    assert {call.split()[1] for call in lock_calls(machine)[before:]} == {"00000000:12:00.0"}


async def test_a_ceiling_is_applied_at_once_after_a_probe_of_the_only_pod(rig):
    await verified(rig, ceilings(batch=60))
    assert await rig.clocks(ceilings(batch=None)) == [UNLOCKED] * 4
    assert (await rig.clocks(ceilings(batch=60)))[0] == LOCKED
    assert rig.result.result == "applied"
    run_at(rig.cards[0], 1785)
    await rig.clocks(ceilings(batch=60))
    assert rig.result.result == "not-applied"
    await rig.clocks(ceilings(batch=70))
    assert rig.result.result == "applied-unverified"


async def test_changes_at_every_pass_do_not_hide_a_lock_that_another_card_has_lost(rig):
    await verified(rig, ceilings(batch=60, fast=90))
    run_at(rig.cards[0], 1785)
    put(rig.cards[0], **{"lock.gc": UNLOCKED})
    results = []
    for pct in range(89, 74, -1):
        first = (await rig.clocks(ceilings(batch=60, fast=pct)))[0]
        results.append((rig.result.result, first))
        run_at(rig.cards[0], 900 if first == LOCKED else 1785)
    assert (results[0], results[-1]) == (("drift", UNLOCKED), ("applied", LOCKED))


@pytest.mark.parametrize(("status", "result"), [(3, "unsupported"), (4, "refused"), (255, "error")])
async def test_a_ceiling_that_one_card_turns_down_is_not_applied(rig, machine, status, result):
    await verified(rig, ceilings(batch=60))
    machine.before_each_tool_call(f'case "$*" in *"12:00.0 -lgc"*) exit {status};; esac')
    for pct in (60, 60, 70):
        assert (await rig.clocks(ceilings(batch=pct, fast=80)))[2] == UNLOCKED
        assert rig.result.result == result


async def test_the_nodes_preset_does_not_pass_for_the_ceilings_of_unknown_holders(rig, kubelet):
    spec = listing({"governor": {"preset": "efficient"}}, batch=SLOWED)
    await verified(rig, spec)
    kubelet.fault = "refuse"
    assert await rig.clocks(spec) == ["345,1425"] * 4
    assert rig.result.result == "error"
    kubelet.fault = None
    assert (await rig.clocks(spec))[0] == LOCKED
    assert rig.result.result == "applied"


async def test_a_pod_without_its_ceiling_keeps_the_result_from_applied(rig, kubelet):
    await verified(rig, ceilings(batch=60))
    spec = ceilings(batch=60, unseen=60)
    results = [(await rig.clocks(spec), rig.result.result)[1] for _ in range(5)]
    assert (results[:3], results[-1]) == (["applied"] * 3, "equivalent")
    kubelet.pods["tenant/unseen"] = cards(2)  # which `fast` holds too
    assert await rig.clocks(spec) == [LOCKED, LOCKED, UNLOCKED, UNLOCKED]
    assert rig.result.result == "equivalent"
    assert "the ceiling of 1 of the listed pods is not in force" in rig.result.message
    del kubelet.pods["tenant/fast"]
    assert (await rig.clocks(spec))[2] == LOCKED
    assert rig.result.result == "applied"


async def test_the_nodes_preset_stays_on_cards_without_a_ceiling_of_their_own(rig):
    spec = listing({"governor": {"preset": "peak"}}, batch=SLOWED, fast={})
    assert await rig.clocks(spec) == [LOCKED, LOCKED, "1785,1785", "1785,1785"]


async def test_clock_ceilings_need_governor_writes(machine, kubelet):
    rig = HoldersRig(machine, {"GOVERNOR_WRITES": "false"})
    assert await rig.clocks(listing(batch=SLOWED)) == [UNLOCKED] * 4
    assert rig.result.result == "disabled"


async def test_an_amd_card_leaves_its_ceiling_with_its_pod(machine, kubelet, monkeypatch):
    play_kernel(monkeypatch)
    amd = [machine.amd_levels(index) for index in range(2)]
    rig = GovernorRig(machine)
    await rig.controls["gpu"].discover(rig.node)
    for index, levels in enumerate([["manual", "auto"], ["auto", "manual"]]):
        kubelet.pods = {"tenant/batch": plugin("amd.com/gpu", f"0000:1{index}:00.0")}
        assert (await rig.gpu(listing(batch=SLOWED))).applied == "manual sclk_max=1260"
        assert [word(card / LEVEL) for card in amd] == levels


async def test_under_a_budget_the_listed_pods_cards_give_way_first(rig, kubelet):
    kubelet.pods["tenant/fast"] = cards(2, 3)
    for card in rig.cards:
        put(card, **{"power.draw": "399.00"})
    assert await rig.caps(listing(), ceiling=1300) == [325] * 4
    assert rig.hardware.gpu.ceiling.standard_watts is None
    assert await rig.caps(listing(batch={}), ceiling=1300) == [250, 250, 400, 400]
    assert rig.hardware.gpu.ceiling.standard_watts == 400
    assert await rig.caps(listing(batch={}), ceiling=1000) == [200, 200, 300, 300]
    assert await rig.caps(listing(batch=CAPPED), ceiling=1600) == [250, 250, 400, 400]
    held = rig.hardware.gpu.ceiling
    assert (held.most_watts, held.wanted_watts, held.standard_watts) == (1600, 1300, 100)
    kubelet.fault = "refuse"
    assert await rig.caps(listing(batch=CAPPED), ceiling=1300) == [325] * 4
    assert (rig.hardware.gpu.ceiling.id, rig.hardware.gpu.ceiling.devices) == ("a", 4)


async def test_an_agent_from_before_the_list_keeps_to_the_nodes_settings(rig):
    class EarlierGpuIntent(Model, frozen=True):
        power_cap: GpuPowerCap | None = None
        governor: GpuGovernorIntent | None = None

    sent = listing({"powerCap": {"capPctOfMax": 100}}, batch=CAPPED | SLOWED)["gpu"]
    read = msgspec.json.decode(msgspec.json.encode(sent), type=EarlierGpuIntent)
    assert await rig.caps({"gpu": msgspec.to_builtins(read)}) == [400] * 4
    assert await rig.clocks({"gpu": msgspec.to_builtins(read)}) == [UNLOCKED] * 4
