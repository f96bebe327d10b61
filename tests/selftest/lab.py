"""An emulated node for the selftest, whose time and loads are injected or real."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from joulie.devices import sysfs
from joulie.selftest import command
from joulie.selftest.load import MARK, end_marked
from joulie.selftest.node import settings_from
from joulie.selftest.procedure import SelftestOptions
from joulie.selftest.processors import Timer
from joulie.selftest.watcher import mark_of
from joulie.sim.sandbox.emulation import read_emulation
from joulie.sim.world.fitted import CapCurve
from joulie.sim.world.jobs import Job
from joulie.sim.world.traits import draw_traits
from tests.sim.simulator.emulator.rig import Rig

XEON, H100 = "intel-xeon-2s-rapl", "nvidia-h100-sxm-4gpu"
MI300X = "amd-instinct-mi300x-8gpu"
SMALL = "cpu: {coresPerSocket: 2}\n"
TWO_GPUS = SMALL + "gpus: {count: 2}\n"
CURVE = CapCurve(0.9, 1.6)  # of the GPUs' load
CPU_LIMITS = ("cpu-power", "cpu-clock")
_SETTINGS = (
    "sys/class/powercap/*/constraint_*_power_limit_uw",
    "sys/class/powercap/*/enabled",
    "sys/class/hwmon/*/power?_cap",
    "sys/class/hwmon/*/power?_max",
    "sys/devices/system/cpu/cpufreq/policy*/scaling_m??_freq",
    "sys/bus/pci/devices/*/power_dpm_force_performance_level",
    "sys/bus/pci/devices/*/pp_od_clk_voltage",
    "state/nvml/gpu*/power_limit_mw",
    "state/nvml/gpu*/locked_*_clocks",
)


class EmulatedLoad:
    """Its speed is what the physics leaves it."""

    def __init__(self, physics, part):
        self._physics, self._part = physics, part

    def check(self):
        pass

    def take_rate(self):
        node = self._physics
        if self._part == "cpu":
            return 100 * node.cpu_clock
        limits = zip(node.gpu_caps, node.gpu_clock_limits, strict=True)
        return sum(node.gpu.operate(node.background.gpu_activity, CURVE, *x)[1] for x in limits)


class Lab:
    def __init__(self, directory, monkeypatch):
        self.directory, self._monkeypatch = directory, monkeypatch
        self.rig, self.said, self.processes = Rig(directory), [], []
        self.each_tick = lambda: None
        self.activity = {"cpu": 1.0, "gpu": 0.95}  # of each load

    def start(self, profile, changes=SMALL, faults=()):
        spec = {"defaults": {}, "faults": [{"node": "n-0"} | fault for fault in faults]}
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self.rig.start(profile, changes=changes, spec=spec))
        self.physics = self.rig.fleet.nodes["n-0"].hardware
        profiles = self.directory / "profiles" if changes else None
        emulation = read_emulation(self.directory / "spec.yaml", profiles)
        (self.directory / "hwemu").symlink_to(self.rig.root)
        for name, value in emulation.prepare_agent(self.directory, "n-0").items():
            self._monkeypatch.setenv(name, value)
        self._monkeypatch.setenv("GPU_TOOL_TIMEOUT", "60s")
        self.settings = settings_from(os.environ)
        self.tick()
        self.found = self.limits()

    def close(self):
        """After a failure too, leave none of the processes that the test caused."""
        for process in self.processes:
            for pid in children_of(process) if process.poll() is None else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.kill()
            end_marked(mark_of(self.settings))
            process.communicate()
        if hasattr(self, "physics"):
            self._loop.run_until_complete(self.rig.stop())
            self._loop.close()

    def limits(self):
        tree = self.rig.tree
        paths = [path for pattern in _SETTINGS for path in tree.glob(pattern)]
        return {str(path.relative_to(tree)): path.read_text() for path in paths}

    def changed(self):
        """The files that differ from what was found, once the emulator has taken every write."""
        self.tick(0.01)
        return {path for path, text in self.limits().items() if self.found[path] != text}

    def tick(self, seconds=1.0):
        self.rig.tick(0)  # limits bind from the moment of their write
        self.rig.tick(seconds)
        self.each_tick()

    def work(self, cpu=0.0, gpu=0.0):
        traits = draw_traits(Job("load", 0, 0, 0, 0, 0), 1)
        traits = replace(traits, cpu_utilization=cpu, gpu_activity=gpu, gpu_curve=CURVE)
        self.physics.set_background(traits if cpu or gpu else None)

    @contextmanager
    def load(self, part):
        self.work(**{part: self.activity[part]})
        try:
            yield EmulatedLoad(self.physics, part)
        finally:
            self.work()

    def run(self, gpu_load=False, skip=(), confirm=lambda: None):
        """The whole selftest in this process and in emulated time, but without its watcher."""

        async def sleep(seconds):
            self.tick(seconds)
            await asyncio.sleep(0)

        loads = {part: partial(self.load, part) for part in ("cpu", "gpu")[: 1 + gpu_load]}
        self._monkeypatch.setattr(command, "watched", lambda *_: nullcontext(lambda: None))
        options, timer = SelftestOptions(loads, 2.0, skip), Timer(lambda: self.rig.now, sleep)
        return command.run_selftest(self.settings, options, confirm, self.said.append, timer)

    @contextmanager
    def taking_commands(self):
        """amdgpu answers a command within its write, and the emulator only at a tick."""

        def write(path, value, real=sysfs.write):
            real(path, value)
            self.rig.tick(0)

        with self._monkeypatch.context() as patch:
            patch.setattr(sysfs, "write", write)
            yield

    def spawn(self, *arguments, **options):
        """The real command, with a single thread of load."""
        assert os.environ["HOST_SYS_ROOT"].startswith(str(self.directory))
        words = [sys.executable, "-m", "joulie", "selftest", "--step=1s"]
        if not any(each.startswith("--cpu-load") for each in arguments):
            words.append("--cpu-threads=1")
        options = {"stdin": subprocess.DEVNULL} | options
        process = subprocess.Popen(
            [*words, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self.processes.append(process)
        return process

    def until(self, condition, part="cpu"):
        """Run in wall time. That part of the emulated node, if any, is busy while a load is."""
        deadline, last = time.monotonic() + 120, time.monotonic()
        while not condition():
            assert last < deadline
            if part:
                loaded = any("nvidia-smi" not in line for line in self.started().values())
                self.work(**{part: self.activity[part] * loaded})
            time.sleep(0.03)
            now = time.monotonic()
            self.tick(now - last)
            last = now

    def finish(self, process, part="cpu"):
        self.until(lambda: process.poll() is not None, part)
        return process.returncode, *process.communicate()

    def started(self):
        """The command line of each process that carries this node's mark, by its id."""
        mark = f"{MARK}={mark_of(self.settings)}"
        return {
            pid: proc_file(pid, "cmdline") or "nvidia-smi"
            for pid in pids()
            if mark in proc_file(pid, "environ").split("\0")
        }


def pids():
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]  # noqa: PTH208


def children_of(process):
    return [pid for pid in pids() if f"PPid:\t{process.pid}\n" in proc_file(pid, "status")]


def proc_file(pid, name):
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return ""


def verdicts(report):
    """The verdict of each limit, or a list of them where its devices differ."""
    found = {}
    for check in report.checks:
        found.setdefault(check.limit, []).append(check.verdict)
    return {limit: each[0] if len(set(each)) == 1 else each for limit, each in found.items()}
