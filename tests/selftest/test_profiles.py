"""The whole procedure on the emulator's profiles, in emulated time."""

import pytest

from joulie.api.errors import JoulieError
from joulie.devices import sysfs
from joulie.nodecontrol.binding import exceeds
from joulie.selftest.report import as_sweep
from tests.selftest.lab import CPU_LIMITS, H100, MI300X, SMALL, TWO_GPUS, XEON, verdicts
from tests.sim.simulator.emulator.test_powercap import PACKAGE
from tests.support.machine import MICRO, refuse

RAPL_LIMIT = "sys/class/powercap/intel-rapl:0/constraint_0_power_limit_uw"
slow = pytest.mark.slow


def check_passes(lab, report):
    assert report.proves_limits
    assert not lab.changed()
    for check in report.checks:
        if check.verdict == "skipped":
            assert check.cause
            assert check.remedy
            continue
        limits = [step.limit for step in check.steps]
        assert limits == sorted(limits, reverse=True)
        assert limits[0] < (check.found or float("inf"))
        assert exceeds(check.before.watts, check.steps[-1].watts)
        assert check.after.watts == pytest.approx(check.before.watts, rel=0.02)
        if check.unit == "W":
            assert [step.watts for step in check.steps] == pytest.approx(limits, abs=1.5)


@pytest.mark.parametrize(
    ("profile", "mechanism"),
    [
        (XEON, "rapl"),
        ("intel-xeon-2s-multidie", "rapl"),
        ("intel-xeon6-2s-tpmi", "rapl"),
        ("amd-epyc-2s-hsmp", "hsmp"),
        ("amd-epyc-2s-energy-only", None),
        ("amd-epyc-9534-2s-energy-only", None),
    ],
)
def test_each_cpu_limit_that_a_machine_has_passes(lab, profile, mechanism):
    lab.start(profile, "cpu: {coresPerSocket: 32, threadsPerCore: 1}")
    report = lab.run()
    power = "passed" if mechanism else "skipped"
    assert verdicts(report) == {"cpu-power": power, "cpu-clock": "passed"}
    assert [check.mechanism for check in report.checks] == [mechanism] * 2 + ["cpufreq"] * 2
    assert (as_sweep(report) is None) == (mechanism is None)
    check_passes(lab, report)


@pytest.mark.parametrize(
    ("profile", "clock"),
    [
        pytest.param("nvidia-l40s-4gpu", "passed", marks=slow),
        pytest.param(MI300X, "passed", marks=slow),
        ("intel-flex-170-4gpu", "skipped"),
    ],
)
def test_each_gpu_limit_that_a_machine_has_passes(lab, profile, clock):
    lab.start(profile, SMALL + "gpus: {count: 1}" if "nvidia" in profile else TWO_GPUS)
    with lab.taking_commands():
        report = lab.run(gpu_load=True, skip=CPU_LIMITS)
    assert verdicts(report) == dict.fromkeys(CPU_LIMITS, "skipped") | {
        "gpu-power": "passed",
        "gpu-clock": clock,
    }
    check_passes(lab, report)


@pytest.mark.parametrize("profile", ["vm-no-powercap", "intel-xeon6-2s-no-powercap"])
def test_a_machine_without_a_meter_proves_nothing_and_is_not_loaded(lab, profile):
    lab.start(profile, changes="")
    report = lab.run(gpu_load=True, confirm=pytest.fail)
    assert [check.verdict for check in report.checks] == ["skipped"] * 4
    assert all(check.cause and check.remedy for check in report.checks)
    assert not report.proves_limits


def test_gpus_with_a_pinned_limit_and_no_clock_ceiling_are_skipped(lab):
    lab.start("amd-radeon-pro-w7900-4gpu", TWO_GPUS)
    causes = {check.limit: check.cause for check in lab.run(gpu_load=True).checks}
    assert "already the lowest" in causes["gpu-power"]
    assert "has no efficient preset" in causes["gpu-clock"]


def test_without_a_gpu_load_no_gpu_is_touched(lab):
    lab.start(MI300X, TWO_GPUS)
    seen = set()
    lab.each_tick = lambda: seen.update(lab.limits().items() - lab.found.items())
    report = lab.run()
    assert all("--gpu-load" in check.remedy for check in report.checks if "gpu" in check.limit)
    assert seen
    assert all("cpufreq" in path for path, _ in seen)


def test_a_limit_that_reads_back_but_does_not_bind_fails_alone(lab):
    faults = [{"kind": "limitIgnored", "socket": 1}, {"kind": "limitIgnored", "gpu": 0}]
    lab.start("intel-flex-170-4gpu", TWO_GPUS, faults)
    report = lab.run(gpu_load=True, skip=["cpu-clock"])
    found = verdicts(report)
    assert (found["cpu-power"], found["gpu-power"]) == (["passed", "failed"], ["failed", "passed"])
    assert "still draws" in report.checks[1].cause
    assert not report.proves_limits
    assert as_sweep(report) is None
    assert not lab.changed()


def test_a_limit_that_binds_only_part_of_the_way_says_how_far(lab, monkeypatch):
    lab.start(XEON, changes="")
    cap_cpu = lab.physics.cap_cpu
    monkeypatch.setattr(lab.physics, "cap_cpu", lambda w, s: cap_cpu(max(w, 110), s))
    check = lab.run(skip=["cpu-clock"]).checks[0]
    assert check.verdict == "failed"
    assert check.remedy == f"it binds down to {check.steps[-2].limit:g} W, so cap it no lower"


@pytest.mark.parametrize(("least", "verdict"), [(105, "passed"), (140, "inconclusive")])
def test_a_minimum_that_intel_hides_is_no_failure(lab, monkeypatch, least, verdict):
    def write(path, value, real=sysfs.write):
        real(path, max(value, least * MICRO))

    lab.start("intel-flex-170-4gpu", SMALL + "gpus: {count: 1}")
    monkeypatch.setattr(sysfs, "write", write)
    check = lab.run(gpu_load=True, skip=CPU_LIMITS).checks[-2]
    assert (check.verdict, check.steps[-1].limit) == (verdict, least)
    assert not lab.changed()


def test_a_clock_ceiling_that_does_not_bind_fails(lab, monkeypatch):
    lab.start("amd-epyc-2s-energy-only")
    for method in ("limit_cpu_clock", "throttle_cpu"):
        monkeypatch.setattr(lab.physics, method, lambda _: None)
    assert verdicts(lab.run())["cpu-clock"] == "failed"
    assert not lab.changed()


def test_a_limit_that_sticks_after_its_restore_fails(lab, monkeypatch):
    lab.start(XEON)
    caps, cap_cpu = lab.physics.cpu_caps, lab.physics.cap_cpu
    monkeypatch.setattr(lab.physics, "cap_cpu", lambda w, s: cap_cpu(min(w, caps[s]), s))
    check = lab.run(skip=["cpu-clock"]).checks[0]
    assert (check.verdict, "once restored" in check.cause) == ("failed", True)


def test_a_load_that_fades_is_not_taken_for_a_limit_that_binds(lab):
    lab.start(XEON, faults=[{"kind": "limitIgnored"}])
    lab.each_tick = lambda: lab.limits() != lab.found and lab.work(cpu=0.05)
    assert verdicts(lab.run(skip=["cpu-clock"]))["cpu-power"] == "inconclusive"


@pytest.mark.parametrize(("activity", "cause"), [(0, "left its draw"), (0.1, "too near")])
def test_a_load_too_light_for_any_limit_is_inconclusive(lab, activity, cause):
    lab.start(MI300X, SMALL + "gpus: {count: 1, limits: {minW: 200}}")
    lab.activity["gpu"] = activity or 1e-9
    report = lab.run(gpu_load=True, skip=[*CPU_LIMITS, "gpu-clock"])
    (check,) = (check for check in report.checks if check.limit == "gpu-power")
    assert (check.verdict, check.steps, cause in check.cause) == ("inconclusive", (), True)
    assert not report.proves_limits


def test_a_bios_lock_is_skipped_with_its_cause(lab, monkeypatch):
    lab.start(XEON)
    refuse(monkeypatch, lab.rig.tree / RAPL_LIMIT, "ENODATA")
    report = lab.run()
    assert verdicts(report) == {"cpu-power": ["skipped", "passed"], "cpu-clock": "passed"}
    assert report.checks[0].cause == (
        "package-0: cannot write constraint_0_power_limit_uw: No data available"
    )
    assert "BIOS" in report.checks[0].remedy
    assert not lab.changed()


def test_a_lock_that_undoes_each_write_is_skipped_too(lab):
    locked = "{name: long_term, powerLimitUW: 165000000, rejectWrites: locked}"
    lab.start(XEON, SMALL + PACKAGE.replace("LIMIT", locked))
    report = lab.run()
    assert verdicts(report) == {"cpu-power": "skipped", "cpu-clock": "passed"}
    assert "firmware" in report.checks[0].remedy
    assert not report.not_restored
    assert not lab.changed()


def test_no_limit_ever_stands_above_the_administrators(lab):
    lab.start(XEON, changes="")
    lab.rig.write(RAPL_LIMIT, 130 * MICRO)
    lab.rig.write("sys/devices/system/cpu/cpufreq/policy0/scaling_max_freq", 1_500_000)
    lab.tick()
    lab.found, raised = lab.limits(), []
    lab.each_tick = lambda: raised.extend(
        path for path, text in lab.limits().items() if int(text) > int(lab.found[path])
    )
    report = lab.run()
    assert (report.checks[0].found, raised) == (130, [])
    check_passes(lab, report)


@pytest.mark.parametrize(
    ("profile", "work", "message"),
    [
        (XEON, {"cpu": 0.25}, "2.0 of its 8 CPUs are busy"),
        ("intel-flex-170-4gpu", {"gpu": 0.9}, "gpu0 draws"),
        pytest.param(H100, {"gpu": 0.2}, "gpu0 is .* % busy", marks=slow),
    ],
)
def test_a_node_at_work_is_refused(lab, profile, work, message):
    lab.start(profile, SMALL if profile == XEON else TWO_GPUS)
    with pytest.raises(JoulieError, match=f"not idle: {message}"):
        lab.run(confirm=lambda: lab.work(**work))
    assert not (lab.settings.state_dir / "selftest/journal.json").exists()


def test_a_node_whose_load_is_unknown_is_refused(lab):
    lab.start(XEON)
    lab.each_tick = (lab.rig.tree / "proc/stat").unlink
    with pytest.raises(JoulieError, match="cannot tell whether the node is idle"):
        lab.run()


def test_a_limit_that_cannot_be_restored_is_reported_and_stays_in_the_journal(lab, monkeypatch):
    lab.start(XEON)
    with monkeypatch.context() as patch:

        def break_once_lowered():
            if lab.limits() != lab.found:
                refuse(patch, lab.rig.tree / RAPL_LIMIT, "EIO")
                lab.each_tick = lambda: None

        lab.each_tick = break_once_lowered
        report = lab.run()
    assert "Input/output error" in report.not_restored[0]
    assert verdicts(report)["cpu-clock"] == "inconclusive"
    assert lab.changed() == {RAPL_LIMIT}
    check_passes(lab, lab.run())
    assert "Restored the 1 setting that an earlier selftest left." in lab.said
