"""A rig for governors, and the parts of the kernel that plain files cannot play."""

import errno
import os
import time
from pathlib import Path

from tests.agent.rig import Rig
from tests.support.machine import put

LEVEL, EPP = "power_dpm_force_performance_level", "energy_performance_preference"


def cpu_preset(preset, boost=None):
    return {"cpu": {"governor": {"preset": preset, "boost": boost}}}


def gpu_preset(preset, pct=None):
    return {"gpu": {"governor": {"preset": preset, "computeClockCeilingPctOfMax": pct}}}


def word(path):
    return path.read_text().strip()


def locks(gpu):
    return word(gpu / "lock.gc"), word(gpu / "lock.mc")


def run_at(gpu, mhz):
    reasons = {
        f"clocks_{name}_reasons.active": "0x0000000000000004" for name in ("throttle", "event")
    }
    put(gpu, **{"clocks.sm": mhz}, **reasons)


def lock_calls(machine):
    return [call for call in machine.tool_calls if " -l" in call]


class GovernorRig(Rig):
    """`cpu` and `gpu` run the governors, `after` seconds later than the pass before."""

    def __init__(self, machine, environ=None, **more):
        super().__init__(machine, {"GOVERNOR_WRITES": "true"} | (environ or {}), **more)
        self.now = time.monotonic()
        for name in ("cpu_governor", "gpu_governor"):
            self.controls[name]._clock = lambda: self.now

    async def cpu(self, spec, after=20):
        self.now += after
        return await self.run("cpu_governor", spec)

    async def gpu(self, spec, after=20):
        self.now += after
        return await self.run("gpu_governor", spec)

    def writes(self, component, preset, result):
        labels = {"component": component, "preset": preset, "result": result}
        return self.metric("joulie_agent_governor_writes_total", **labels) or 0

    def state(self, component, preset):
        return self.metric("joulie_agent_governor_state", component=component, preset=preset)


def play_kernel(monkeypatch):
    """EPP under the `performance` governor, and an Instinct card's clock range."""
    real, staged = os.write, {}

    def show_ceiling(card, mhz):
        rows = f"0: 500Mhz\n1: {mhz}Mhz"
        put(card, pp_od_clk_voltage=f"OD_SCLK:\n{rows}", pp_dpm_sclk=f"S: 95Mhz *\n{rows}")

    def write(descriptor, data):
        path = Path(os.path.realpath(f"/proc/self/fd/{descriptor}"))
        directory, text = path.parent, bytes(data).decode(errors="replace").strip()
        if path.name == "scaling_governor" and text == "performance":
            put(directory, **{EPP: "performance"})
        elif path.name == EPP and word(directory / "scaling_governor") == "performance":
            raise OSError(errno.EBUSY, "Device or resource busy")
        elif path.name == LEVEL and text != "manual":
            show_ceiling(directory, 500 if text == "low" else 2100)
        elif path.name == "pp_od_clk_voltage":
            if word(directory / LEVEL) != "manual" or (text == "c" and staged[directory] <= 500):
                raise OSError(errno.EINVAL, "Invalid argument")
            if text == "c":
                show_ceiling(directory, staged[directory])
            else:
                staged[directory] = int(text.removeprefix("s 1 "))
                put(directory, pp_od_clk_voltage=word(path))
            return len(data)
        return real(descriptor, data)

    monkeypatch.setattr(os, "write", write)
