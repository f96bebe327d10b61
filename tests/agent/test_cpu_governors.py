import shutil

import pytest
from prometheus_client import CollectorRegistry

from joulie.agent.controls import ControlFactory
from joulie.agent.metrics import Metrics
from joulie.agent.settings import Settings
from joulie.config.catalog import builtin_catalog
from joulie.config.settings import load
from joulie.devices.faults import DeviceError
from tests.agent.governing import EPP, GovernorRig, cpu_preset, play_kernel, word
from tests.agent.rig import Rig, cpu_pct
from tests.support.machine import number, put, refuse

PRESETS = ("performance", "balanced", "efficiency")
EFFICIENCY, PERFORMANCE = cpu_preset("efficiency"), cpu_preset("performance")
GOVERNOR = "scaling_governor"
WITH_EPP = ("powersave epp=balance_performance", "powersave epp=balance_power")


def generic(machine, index=0, **more):
    return machine.governed(index, "acpi-cpufreq", "ondemand", None, **more)


@pytest.mark.parametrize(
    ("driver", "files", "balanced", "efficiency"),
    [
        ("intel_pstate", {}, *WITH_EPP),
        (
            "amd-pstate-epp",
            {
                f"{EPP}": "performance",
                GOVERNOR: "performance",
                "energy_performance_available_preferences": "performance",
            },
            *WITH_EPP,
        ),
        ("intel_pstate", {"epp": None}, "powersave", "~powersave"),
        (
            "intel_pstate",
            {"energy_performance_available_preferences": "default balance_power"},
            "~powersave",
            WITH_EPP[1],
        ),
        (
            "intel_cpufreq",
            {},
            "schedutil epp=balance_performance",
            "conservative epp=balance_power",
        ),
        ("amd-pstate", {}, "schedutil", "conservative"),
        (
            "cppc_cpufreq",
            {"epp": None, "scaling_available_governors": "performance schedutil"},
            "schedutil",
            "~schedutil",
        ),
        (
            "acpi-cpufreq",
            {"epp": None, "scaling_available_governors": "performance powersave ondemand"},
            "~ondemand",
            None,
        ),
    ],
)
async def test_each_driver_has_its_presets(machine, driver, files, balanced, efficiency):
    """`~` marks an equivalent."""
    policy, rig = machine.governed(0, driver, **files), GovernorRig(machine)
    before, listed = machine.files(), []
    for preset, text in zip(PRESETS, ("performance", balanced, efficiency), strict=True):
        result = await rig.cpu(cpu_preset(preset))
        if text is None:
            assert (result.result, machine.files()) == ("unsupported", before)
            continue
        listed.append((preset, "equivalent" if text[0] == "~" else "applied", text.lstrip("~")))
        assert (result.backend, result.result, result.applied) == ("cpufreq", *listed[-1][1:])
        governor, _, epp = result.applied.partition(" epp=")
        assert word(policy / GOVERNOR) == governor
        assert not epp or word(policy / EPP) == epp
    assert [(p.preset, p.result, p.native) for p in rig.hardware.cpu.governor.presets] == listed
    await rig.cpu(None)
    assert machine.files() == before


async def test_the_governor_goes_first_and_a_preference_that_it_pinned_comes_back(
    machine, monkeypatch
):
    play_kernel(monkeypatch)
    machine.governed(0, epp="64")
    machine.governed(1, governor="performance", epp="performance")
    before, rig = machine.files(), GovernorRig(machine)
    for plans in ([PERFORMANCE], [EFFICIENCY], [PERFORMANCE, EFFICIENCY, PERFORMANCE]):
        assert {(await rig.cpu(plan)).result for plan in plans} == {"applied"}
        assert (await rig.cpu(None)).result == "restored"
        assert machine.files() == before


async def test_the_baseline_follows_discovery_until_the_first_write(machine):
    policies = [machine.governed(index) for index in range(5)]
    put(machine.sys / "devices/system/cpu/intel_pstate", status="active", no_turbo=0)
    rig = GovernorRig(machine)

    def baseline():
        groups = rig.hardware.cpu.governor.baseline.groups
        return [(each.policies, each.governor, each.epp, each.boost) for each in groups]

    assert await rig.cpu({}) is None
    assert baseline() == [("0-4", "powersave", "power", "on")]
    put(policies[3], scaling_governor="performance")
    await rig.cpu({})
    info = rig.hardware.cpu.governor
    assert (info.driver_mode, info.current, info.epp.current) == ("active", "mixed", "power")
    found = [("0-2,4", "powersave", "power", "on"), ("3", "performance", "power", "on")]
    await rig.cpu(cpu_preset("efficiency", "off"))
    assert (baseline(), rig.hardware.cpu.governor.boost.state) == (found, "off")
    rig = GovernorRig(machine)
    await rig.cpu(PERFORMANCE)
    assert baseline() == found


@pytest.mark.parametrize(
    ("driver", "node", "own", "scope", "text", "off"),
    [
        (
            "intel_cpufreq",
            ("intel_pstate/no_turbo", 0),
            None,
            "no-turbo",
            "no_turbo=1",
            ("1", None),
        ),
        ("acpi-cpufreq", ("cpufreq/boost", 1), None, "global", "boost=0", ("0", None)),
        ("amd-pstate", ("cpufreq/boost", 1), 1, "per-cpu", "boost=0", ("1", "0")),
    ],
)
async def test_boost_is_touched_only_when_asked(machine, driver, node, own, scope, text, off):
    policy = machine.governed(0, driver, epp=None, boost=own)
    switch = machine.sys / "devices/system/cpu" / node[0]
    put(switch.parent, **{switch.name: node[1]})
    rig = GovernorRig(machine)
    assert (await rig.cpu(cpu_preset("performance", "off"))).applied == f"performance {text}"
    assert (word(switch), own and word(policy / "boost")) == off
    assert rig.hardware.cpu.governor.boost.scope == scope
    await rig.cpu(PERFORMANCE)
    assert rig.hardware.cpu.governor.boost.state == "on"
    put(switch.parent, **{switch.name: 1 - node[1]})
    await rig.cpu(None)
    assert rig.hardware.cpu.governor.boost.state == "off"
    await rig.cpu(cpu_preset("performance", "on"))
    assert word(switch) == str(node[1])


async def test_what_the_node_lacks_is_unsupported(machine):
    rig = GovernorRig(machine)
    assert ((await rig.cpu(EFFICIENCY)).result, rig.hardware.cpu.governor) == ("unsupported", None)
    policy = generic(machine)
    assert (await rig.cpu(cpu_preset("efficiency", "off"))).result == "unsupported"
    assert word(policy / GOVERNOR) == "ondemand"


@pytest.mark.parametrize(
    ("code", "result", "pause"),
    [
        *((code, "unsupported", 1800) for code in ("EINVAL", "EOPNOTSUPP", "EBUSY")),
        *((code, "refused", None) for code in ("EACCES", "EPERM", "EROFS")),
        ("EIO", "error", 300),
    ],
)
async def test_each_error_number_has_its_result_and_pause(
    machine, monkeypatch, code, result, pause
):
    policies, rig = [generic(machine, 0), generic(machine, 1)], GovernorRig(machine)
    with monkeypatch.context() as patch:
        refuse(patch, policies[0] / GOVERNOR, code)
        assert (await rig.cpu(EFFICIENCY)).result == result
    assert [word(policy / GOVERNOR) for policy in policies] == ["ondemand", "conservative"]
    assert rig.hardware.cpu.governor.writable == bool(pause)
    assert (await rig.cpu(EFFICIENCY, after=(pause or 10**6) - 1)).result == result
    assert (await rig.cpu(EFFICIENCY, after=2)).result == ("applied" if pause else result)
    assert rig.writes("cpu", "efficiency", result) == 1
    assert (await rig.cpu(None)).result == "restored"


async def test_a_write_that_does_not_last_is_not_applied(machine, monkeypatch):
    policy, rig = generic(machine), GovernorRig(machine)
    with monkeypatch.context() as patch:
        patch.setattr("joulie.devices.sysfs.write", lambda *_: None)
        assert (await rig.cpu(PERFORMANCE)).result == "not-applied"
    assert (await rig.cpu(EFFICIENCY)).result == "applied"  # a new intent does not wait
    put(policy, scaling_governor="ondemand")
    assert (await rig.cpu(EFFICIENCY)).result == "not-applied"
    assert (await rig.cpu(EFFICIENCY, after=1700)).result == "not-applied"
    assert (await rig.cpu(EFFICIENCY, after=100)).result == "applied"


@pytest.mark.parametrize(("calm", "last"), [(0, "contended"), (900, "applied")])
async def test_the_third_drift_in_half_an_hour_ends_the_fight(machine, calm, last):
    policy, rig = generic(machine), GovernorRig(machine)
    await rig.cpu(EFFICIENCY)
    await rig.cpu(EFFICIENCY)
    put(policy, scaling_governor="performance")
    drifted = await rig.cpu(EFFICIENCY)
    assert (drifted.result, rig.state("cpu", "efficiency")) == ("drift", 0)
    assert "scaling/0 reads performance, not conservative" in drifted.message
    assert (await rig.cpu(EFFICIENCY, after=250)).result == "drift"
    assert (await rig.cpu(EFFICIENCY)).result == "applied"
    for expected in ("applied", last):
        put(policy, scaling_governor="performance")
        assert (await rig.cpu(EFFICIENCY, after=301 + calm)).result == expected
    assert (await rig.cpu(EFFICIENCY, after=10**6)).result == last
    assert word(policy / GOVERNOR) == ("performance" if last == "contended" else "conservative")
    assert (await rig.cpu(cpu_preset("balanced"))).result == "applied"
    await rig.cpu(None)
    assert word(policy / GOVERNOR) == ("performance" if last == "contended" else "ondemand")


async def test_an_offline_policy_is_skipped_revisited_and_owed(machine, monkeypatch):
    policies, rig = [generic(machine, 0), generic(machine, 1)], GovernorRig(machine)
    for plan, offline, online, governor in (
        (EFFICIENCY, "applied", "applied", "conservative"),
        (None, "error", "restored", "ondemand"),
    ):
        with monkeypatch.context() as patch:
            refuse(patch, policies[0] / GOVERNOR, "EBUSY", "read")
            assert (await rig.cpu(plan)).result == offline
        assert word(policies[1] / GOVERNOR) == governor != word(policies[0] / GOVERNOR)
        assert (await rig.cpu(plan)).result == online
        assert word(policies[0] / GOVERNOR) == governor


async def test_a_garbage_file_fails_its_own_policy_alone(machine):
    policies = [generic(machine, 0, scaling_governor="\0 ?"), generic(machine, 1)]
    assert (await GovernorRig(machine).cpu(EFFICIENCY)).result == "error"
    assert [word(policy / GOVERNOR) for policy in policies] == ["\0 ?", "conservative"]


async def test_nothing_is_written_before_both_copies_hold_the_baseline(machine):
    policy, rig = generic(machine), GovernorRig(machine)

    async def fail():
        raise DeviceError("no API server")

    rig.publish = fail
    assert ((await rig.cpu(EFFICIENCY)).result, word(policy / GOVERNOR)) == ("error", "ondemand")
    del rig.publish
    assert (await rig.cpu(EFFICIENCY)).result == "applied"


@pytest.mark.parametrize("lost", ["file", "published"])
async def test_writes_off_undoes_an_earlier_run_once_from_either_copy(machine, lost):
    policy, first = generic(machine), GovernorRig(machine)
    await first.cpu(EFFICIENCY)
    if lost == "file":
        shutil.rmtree(machine.state)
    published = first.published if lost == "file" else None
    rig = GovernorRig(machine, {"GOVERNOR_WRITES": "false"}, published=published)
    assert ((await rig.cpu(EFFICIENCY)).result, word(policy / GOVERNOR)) == ("restored", "ondemand")
    put(policy, scaling_governor="schedutil")
    assert ((await rig.cpu(EFFICIENCY)).result, word(policy / GOVERNOR)) == (
        "disabled",
        "schedutil",
    )


async def test_a_reboot_makes_a_new_baseline(machine):
    policy = generic(machine)
    await GovernorRig(machine).cpu(EFFICIENCY)
    machine.boot("second-boot")
    put(policy, scaling_governor="schedutil")
    rig = GovernorRig(machine)
    assert (await rig.cpu(EFFICIENCY)).result == "applied"
    await rig.cpu(None)
    assert word(policy / GOVERNOR) == "schedutil"


@pytest.mark.parametrize(
    ("environ", "backend", "result"),
    [
        ({"SIMULATE_ONLY": "true"}, "none", "disabled"),
        ({"TELEMETRY_CPU_CONTROL": "none"}, "none", "disabled"),
        ({"TELEMETRY_CPU_CONTROL": "http"}, "http", "unsupported"),
    ],
)
async def test_some_settings_only_discover(machine, environ, backend, result):
    policy = generic(machine)
    await GovernorRig(machine).cpu(PERFORMANCE)
    rig = GovernorRig(machine, environ)
    outcome = await rig.cpu(EFFICIENCY)
    assert (outcome.backend, outcome.result) == (backend, result)
    assert await rig.cpu(None) is None
    assert word(policy / GOVERNOR) == rig.hardware.cpu.governor.current == "performance"


async def test_a_pool_says_unsupported(machine):
    rig = GovernorRig(machine)
    factory = ControlFactory(load(Settings, {"AGENT_MODE": "pool"}), builtin_catalog(), None, None)
    controls = factory.controls("n1", rig.journal, Metrics(CollectorRegistry()).of("n1"))
    rig.controls = {control.name: control for control in controls}
    assert (await rig.cpu(EFFICIENCY)).result == "unsupported"
    assert await rig.gpu(EFFICIENCY) is None


async def test_a_throttle_begun_while_boost_is_off_does_not_keep_boost_off(machine):
    """With boost off, the kernel shows the base clock as the ceiling, whatever was asked for."""
    policy = machine.governed(0, scaling_max_freq=2_400_000)
    put(machine.sys / "devices/system/cpu/intel_pstate", no_turbo=1)
    rig = Rig(machine)
    await rig.cpu(cpu_pct(50))
    assert number(policy / "scaling_max_freq") == 1_500_000
    assert (await rig.cpu(None)).result == "none"
    assert number(policy / "scaling_max_freq") >= 3_900_000
