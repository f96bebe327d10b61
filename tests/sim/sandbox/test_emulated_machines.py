"""The real agent on every builtin profile, under the real controller and Prometheus.

One sandbox goes through three stages, and each test judges what was seen at them.
"""

import json
import time
from itertools import pairwise
from typing import NamedTuple

import pytest

from joulie.sim.world.profiles.library import ProfileLibrary
from tests.support.sandboxes import Sandbox
from tests.support.scratch import scratch_directory
from tests.support.specs import pool, write_spec

pytestmark = pytest.mark.timeout(900)


class Expected(NamedTuple):
    logical_cpus: int
    cpu_backend: str
    gpus: int = 0
    gpu_backend: str = ""
    capped_watts: float | None = None  # of each GPU, or else of each socket: 60 % of its maximum
    metered: bool = True


PROFILES = {
    "amd-epyc-2s-energy-only": Expected(384, "dvfs"),
    "amd-epyc-2s-hsmp": Expected(384, "hsmp", capped_watts=240),
    "amd-epyc-2s-hsmp-360w": Expected(384, "hsmp", capped_watts=216),
    "amd-epyc-9534-2s-energy-only": Expected(256, "dvfs"),
    "amd-instinct-mi300x-8gpu": Expected(384, "dvfs", 8, "host-amd", 450),
    "amd-radeon-pro-w7900-4gpu": Expected(256, "dvfs", 4, "host-amd"),
    "ampere-altra-2s": Expected(160, "dvfs"),
    "intel-flex-170-4gpu": Expected(128, "rapl", 4, "host-intel", 90),
    "intel-xeon-2s-multidie": Expected(224, "rapl", capped_watts=240),
    "intel-xeon-2s-psys": Expected(128, "rapl", capped_watts=162),
    "intel-xeon-2s-rapl": Expected(96, "rapl", capped_watts=99),
    "intel-xeon-2s-unclamped": Expected(96, "rapl", capped_watts=99),
    "intel-xeon-6530-2s-rapl": Expected(128, "rapl", capped_watts=162),
    "intel-xeon6-2s-no-powercap": Expected(344, "dvfs", metered=False),
    "intel-xeon6-2s-tpmi": Expected(344, "rapl", capped_watts=210),
    "nvidia-grace-2s": Expected(144, "dvfs"),
    "nvidia-h100-nvl-8gpu": Expected(96, "rapl", 8, "host-nvidia", 240),
    "nvidia-h100-sxm-4gpu": Expected(128, "rapl", 4, "host-nvidia", 420),
    "nvidia-h100-sxm-8gpu": Expected(96, "rapl", 8, "host-nvidia", 420),
    "nvidia-l40s-4gpu": Expected(256, "dvfs", 4, "host-nvidia", 210),
    "vm-no-powercap": Expected(8, "none", metered=False),
}
# One has nothing to cap, and the other's driver accepts a single limit.
UNMOVED = ("vm-no-powercap", "amd-radeon-pro-w7900-4gpu")
RATE_WINDOW_S = 15
# A stalled process moves energy from one reading to the next, so only the ends of this are noisy.
METERING_S = 90
SETTINGS = {
    "STATIC_HP_FRAC": "1",
    "CPU_PERFORMANCE_CAP_PCT_OF_MAX": "60",
    "GPU_PERFORMANCE_CAP_PCT_OF_MAX": "60",
    "PROMETHEUS_RATE_WINDOW": f"{RATE_WINDOW_S}s",
    "SIM_EMULATE_TICK": "500ms",
    "GPU_TOOL_TIMEOUT": "60s",
}
SETTING_FILES = (
    "sys/class/powercap/*/constraint_?_power_limit_uw",
    "sys/class/powercap/*/enabled",
    "sys/class/hwmon/*/power?_cap",
    "sys/class/hwmon/*/power?_max",
    "sys/devices/system/cpu/cpufreq/policy*/scaling_m??_freq",
    "state/nvml/*/power_limit_mw",
    "state/nvml/*/persistence_mode",
)


class Seen(NamedTuple):
    sockets: list[float]  # watts, by the emulator's ledger
    gpus: list[float]
    joules: float  # of both together
    time: float  # of the emulator's tick
    hardware: dict
    twin: dict

    @property
    def watts(self):
        return sum(self.sockets) + sum(self.gpus)

    @property
    def measured(self):
        return self.twin.get("powerMeasurement", {}).get("measuredNodePowerW")


class Energy(NamedTuple):
    """A node's joules over the metering window."""

    by_twin: float
    by_ledger: float


class Story(NamedTuple):
    before: dict[str, Seen]
    capped: dict[str, Seen]
    after: dict[str, Seen]
    energy: dict[str, Energy]
    files_before: dict
    files_after: dict


def look(sandbox):
    hardware, twins = sandbox.objects("nodehardwares"), sandbox.objects("nodetwins")
    snapshot = json.loads(sandbox.get("simulator", "/debug/emulate"))
    return {
        node["profile"]: Seen(
            [socket["package"]["powerW"] for socket in node["sockets"]],
            [gpu["meter"]["powerW"] for gpu in node["gpus"]],
            sum(socket["package"]["energyJ"] for socket in node["sockets"])
            + sum(gpu["meter"]["energyJ"] for gpu in node["gpus"]),
            snapshot["time"],
            hardware.get(node["name"], {}).get("status", {}),
            twins.get(node["name"], {}).get("status", {}),
        )
        for node in snapshot["nodes"]
    }


def settled(read, sandbox, holds):
    """Also gives what it read at the deadline, so that a profile fails only its own tests."""
    deadline = time.monotonic() + 150
    while True:
        found = read(sandbox)
        if all(holds(*item) for item in found.items()) or time.monotonic() > deadline:
            return found
        time.sleep(1)


def setting_files(sandbox):
    trees = {name: sandbox.directory / "state" / "hwemu" / f"{name}-0" for name in PROFILES}
    return {
        name: {path: path.read_text() for pattern in SETTING_FILES for path in tree.glob(pattern)}
        for name, tree in trees.items()
    }


def metered_energy(sandbox):
    """Integrates each twin's watts over one window, which is fixed before anything is read."""
    time.sleep(2 * RATE_WINDOW_S)  # until no twin shows a rate from before the caps
    end, looks = time.monotonic() + METERING_S, [look(sandbox)]
    while time.monotonic() < end:
        time.sleep(2)
        looks.append(look(sandbox))

    def energy(seen):
        by_twin = sum((a.measured or 0) * (b.time - a.time) for a, b in pairwise(seen))
        return Energy(by_twin, seen[-1].joules - seen[0].joules)

    return {name: energy([each[name] for each in looks]) for name in PROFILES}


def tell_story(sandbox):
    before = settled(look, sandbox, lambda _, seen: seen.hardware)
    files_before = setting_files(sandbox)

    def is_capped(name, seen):
        fell = name in UNMOVED or seen.watts < 0.9 * before[name].watts
        if watts := PROFILES[name].capped_watts:
            fell = max(seen.gpus or seen.sockets) == pytest.approx(watts)
        parts = ("cpu", "gpu") if seen.gpus else ("cpu",)
        results = [seen.twin.get("controlStatus", {}).get(part, {}).get("result") for part in parts]
        return fell and {*results} <= {"applied", "blocked"} and "powerMeasurement" in seen.twin

    sandbox.kubectl("label", "nodes", "--all", "joulie.io/reserved-")
    capped = settled(look, sandbox, is_capped)
    energy = metered_energy(sandbox)
    sandbox.kubectl("label", "nodes", "--all", "joulie.io/reserved=true")
    after = settled(look, sandbox, lambda n, seen: seen.watts == pytest.approx(before[n].watts))
    files_after = settled(setting_files, sandbox, lambda name, files: files == files_before[name])
    return Story(before, capped, after, energy, files_before, files_after)


@pytest.fixture(scope="module")
def directory():
    with scratch_directory() as path:
        yield path


@pytest.fixture(scope="module")
def story(binaries, directory):
    defaults = {"baseLoad": {"cpuUtil": 1, "gpuUtil": 1}, "labels": {"joulie.io/reserved": "true"}}
    pools = (pool(name, name) for name in PROFILES)
    spec = write_spec(directory, *pools, defaults=defaults, facility={"amplitudeC": 0})
    sandbox = Sandbox(directory / "sandbox")
    try:
        up = sandbox.run("up", "--spec", spec, *(f"--set={k}={v}" for k, v in SETTINGS.items()))
        assert up.returncode == 0, up.stderr
        return tell_story(sandbox)
    finally:
        sandbox.run("down")


@pytest.mark.parametrize("name", ProfileLibrary().names)
def test_the_agent_discovers_caps_and_restores(story, name):
    expected, before, capped = PROFILES[name], story.before[name], story.capped[name]
    assert before.hardware["cpu"]["totalCores"] == expected.logical_cpus
    assert before.hardware["gpu"].get("count", 0) == expected.gpus
    assert before.hardware["capabilities"]["cpuTelemetry"] == expected.metered

    control = capped.twin["controlStatus"]
    assert control["cpu"]["backend"] == expected.cpu_backend
    if expected.cpu_backend == "none":
        assert control["cpu"]["result"] == "blocked"
        assert "no RAPL package zone" in control["cpu"]["message"]
    else:
        assert control["cpu"]["result"] == "applied"
    if expected.gpus:
        assert control["gpu"]["backend"] == expected.gpu_backend
        assert control["gpu"]["result"] == "applied"
    if name in UNMOVED:
        assert capped.watts == pytest.approx(before.watts)
    else:
        assert capped.watts < 0.9 * before.watts
    if expected.capped_watts:
        devices = capped.gpus or capped.sockets
        assert devices == pytest.approx([expected.capped_watts] * len(devices))

    assert story.after[name].watts == pytest.approx(before.watts)
    assert story.files_after[name] == story.files_before[name]
    assert story.files_before[name] or expected.cpu_backend == "none"


@pytest.mark.parametrize("name", PROFILES)
def test_a_twin_measures_the_ledgers_energy_within_5_percent(story, name):
    by_twin, by_ledger = story.energy[name]
    if PROFILES[name].metered:
        assert by_twin / by_ledger == pytest.approx(1, abs=0.05)
    else:
        assert (story.capped[name].measured, by_twin) == (None, 0)
