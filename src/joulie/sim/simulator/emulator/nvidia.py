"""An NVIDIA GPU. Its driver has no sysfs, so its state lies in files that fakesmi serves."""

from collections.abc import Iterator, Mapping
from functools import partial

from joulie.api.units import Joules, Watts
from joulie.sim.simulator.emulator.counters import EnergyCounterFile
from joulie.sim.simulator.emulator.gpu import EmulatedGpu, GpuActivity
from joulie.sim.simulator.emulator.layout import (
    Adjustment,
    TreeLayout,
    WritableAttribute,
    WriteRejected,
    parse_number,
)
from joulie.sim.simulator.emulator.snapshot import GovernorSnapshot
from joulie.sim.simulator.emulator.tree import FileTree, WriteResult
from joulie.sim.simulator.fakesmi.nvml import ALIASES, FIELDS, UNAVAILABLE
from joulie.sim.world.profiles.cluster import SpecNode
from joulie.sim.world.profiles.rendering import NVIDIA_DRIVER_VERSION

_SM_STEP_MHZ = 15
_IDLE, _LOCKED, _POWER_CAP = 0x1, 0x2, 0x4  # the reasons that NVML gives for a low clock
_READINGS = (
    *("enforced_power_limit_mw", "power_draw_mw", "utilization_gpu_pct"),
    *("clocks_sm_mhz", "clocks_mem_mhz", "pstate", "clocks_event_reasons"),
)


class EmulatedNvidiaGpu(EmulatedGpu):
    """One NVIDIA GPU, whose NVML state is a directory of files."""

    def __init__(self, layout: TreeLayout, spec: SpecNode, index: int) -> None:
        super().__init__(layout, spec, index, "nvidia")
        config = self.config
        assert config.clocks
        self._clocks = clocks = config.clocks
        sm_steps = range(clocks.sm.max_mhz, clocks.sm.min_mhz - 1, -_SM_STEP_MHZ)
        self._steps = {
            "gpu": sorted(clocks.supported.sm_mhz or sm_steps),
            "mem": sorted(clocks.supported.mem_mhz or {clocks.mem.min_mhz, clocks.mem.max_mhz}),
        }
        self._limit_mw = round(config.limits.current * 1000)
        self._persistent = config.persistence_mode == "enabled"
        self._locks: dict[str, tuple[int, int]] = {}
        self._directory = f"state/nvml/gpu{index}"
        self._counter = EnergyCounterFile(
            layout, f"{self._directory}/total_energy_mj", 10**6, 2**64, 10**6
        )

        # A field that the GPU does not support is a fixed file that holds the driver's word for it.
        self._tokens = {
            file: token
            for field, token in config.field_support.items()
            if (file := FIELDS.get(ALIASES.get(field, field), ("", ""))[0]).isidentifier()
        }
        if config.exposure.startswith("mig"):
            self._tokens["utilization_gpu_pct"] = UNAVAILABLE
        if not clocks.mem.runtime_lock:
            self._tokens["locked_mem_clocks"] = UNAVAILABLE
        self._declare(layout)

    def _declare(self, layout: TreeLayout) -> None:
        directory, limits = self._directory, self.config.limits
        layout.fixed |= {"dev/nvidiactl": "", "state/nvml/driver_version": NVIDIA_DRIVER_VERSION}
        layout.add_fixed(
            directory,
            name=self.config.product,
            uuid=self.uuid,
            pci_bus_id=f"0000{self.bus_id}".upper(),
            power_min_limit_mw=round(limits.min_w * 1000),
            power_max_limit_mw=round(limits.max_w * 1000),
            power_default_limit_mw=round(limits.default * 1000),
            clocks_max_sm_mhz=self._clocks.sm.max_mhz,
            clocks_max_mem_mhz=self._clocks.mem.max_mhz,
            supported_clocks="\n".join(
                " ".join([word, *map(str, reversed(self._steps[domain]))])
                for word, domain in (("memory", "mem"), ("graphics", "gpu"))
            ),
        )
        layout.add_fixed(directory, **self._tokens)
        writable = {
            "power_limit_mw": WritableAttribute(
                self.component, lambda: self._limit_mw, self._write_limit, True
            ),
            "persistence_mode": WritableAttribute(
                self.component, self._show_persistence, self._write_persistence
            ),
        }
        for domain in self._steps:
            show, write = partial(self._show_lock, domain), partial(self._write_lock, domain)
            writable[f"locked_{domain}_clocks"] = WritableAttribute(self.component, show, write)
        layout.writable |= {
            f"{directory}/{f}": k for f, k in writable.items() if f not in self._tokens
        }
        layout.readings |= {f"{directory}/{f}": "0" for f in _READINGS if f not in self._tokens}

    @property
    def limit(self) -> Watts:
        """The power limit."""
        return self._limit_mw / 1000

    @property
    def top_mhz(self) -> int:
        """The graphics clock that it sustains without limits."""
        return self._clocks.sm.sustained_max_mhz or self._clocks.sm.max_mhz

    @property
    def clock_ceiling_mhz(self) -> int:
        """The top of the locked range of graphics clocks, or else the highest clock."""
        return self._range("gpu")[1]

    @property
    def governor(self) -> GovernorSnapshot:
        """The clock locks in force, as a preset and as nvidia-smi's options."""
        flags = {"gpu": "-lgc", "mem": "-lmc"}
        native = " ".join(f"{flags[domain]} {self._show_lock(domain)}" for domain in self._locks)
        if not native:
            return GovernorSnapshot("auto", "unlocked")
        (low, high), steps = self._range("gpu"), self._steps["gpu"]
        if "gpu" not in self._locks:
            preset = "sustained" if self._range("mem")[0] == self._steps["mem"][-1] else "custom"
        elif low == steps[0]:
            preset = "low" if high == low else "efficient"
        else:
            preset = "peak" if low == steps[-1] else "custom"
        return GovernorSnapshot(preset, native)

    def reload(self, joules: Joules) -> None:
        """Return every setting to its default, and the energy counter to zero."""
        self._limit_mw = round(self.config.limits.default * 1000)
        self._persistent = self.config.persistence_mode == "enabled"
        self._locks.clear()
        self._counter.restart(joules)

    def resume(self, tree: FileTree) -> None:
        """Take up the energy counter of an existing tree, and clear its `lost` marker."""
        self._counter.resume()
        tree.set_marker(f"{self._directory}/lost", False)

    def reset_idle(self) -> Iterator[WriteResult]:
        """Forget and yield the limit and the clock locks, unless persistence mode is on."""
        if self._persistent:
            return
        forgotten = []
        if self._limit_mw != (default := round(self.config.limits.default * 1000)):
            forgotten.append(("power_limit_mw", str(self._limit_mw), str(default)))
            self._limit_mw = default
        if self._clocks.locks_reset_on_deinit:
            forgotten += [(f"locked_{d}_clocks", self._show_lock(d), "none") for d in self._locks]
            self._locks.clear()
        for file, was, now in forgotten:
            path = f"{self._directory}/{file}"
            yield WriteResult("cap.reset", self.component, path, "reset-persistence-off", was, now)

    def set_lost(self, tree: FileTree, lost: bool) -> None:
        """Set or clear the marker that makes nvidia-smi fail for this GPU."""
        self.lost = lost
        tree.set_marker(f"{self._directory}/lost", lost)

    def clocks_mhz(self, activity: GpuActivity) -> Mapping[str, int]:
        """Return the graphics and memory clocks at this activity, within their locks."""
        clocks, busy = self._clocks, activity.utilization > 0
        wanted = {
            "gpu": round(self.top_mhz * activity.clock) if busy else clocks.sm.idle_mhz or 0,
            "mem": clocks.mem.max_mhz if busy else clocks.mem.idle_mhz or 0,
        }
        found = {}
        for domain, name in (("gpu", "graphics"), ("mem", "memory")):
            low, high = self._range(domain)
            holds_floor = not activity.capped and (busy or clocks.lock_floor_at_idle)
            floor = low if holds_floor else 0
            found[name] = self._step(domain, max(floor, min(wanted[domain], high)))
        return found

    def publish(self, tree: FileTree, activity: GpuActivity, enforced: Watts) -> None:
        """Write each reading that the GPU supports, and the energy counter."""
        clocks, busy = self.clocks_mhz(activity), activity.utilization > 0
        reasons = _POWER_CAP * activity.capped | _LOCKED * (self.clock_limit < 1) if busy else _IDLE
        values = (
            *(round(enforced * 1000), round(activity.mean_watts * 1000)),
            *(round(activity.utilization * 100), clocks["graphics"], clocks["memory"]),
            *("P0" if busy else self._clocks.idle_pstate, f"0x{reasons:016X}"),
        )
        for file, value in zip(_READINGS, values, strict=True):
            if file not in self._tokens:
                tree.publish(f"{self._directory}/{file}", value)
        self._counter.publish(tree, activity.joules)

    def _step(self, domain: str, mhz: int) -> int:
        steps = self._steps[domain]
        return next((step for step in reversed(steps) if step <= mhz), steps[0])

    def _range(self, domain: str) -> tuple[int, int]:
        return self._locks.get(domain) or (self._steps[domain][0], self._steps[domain][-1])

    def _write_limit(self, text: str) -> Adjustment:
        wanted, limits = parse_number(text), self.config.limits
        if not limits.min_w <= wanted / 1000 <= limits.max_w:
            raise WriteRejected("reverted_out_of_range")
        self._limit_mw = wanted
        return None

    def _show_persistence(self) -> str:
        return "Enabled" if self._persistent else "Disabled"

    def _write_persistence(self, text: str) -> Adjustment:
        if text not in ("Enabled", "Disabled"):
            raise WriteRejected("parse_error")
        self._persistent = text == "Enabled"
        return None

    def _show_lock(self, domain: str) -> str:
        return ",".join(map(str, self._locks[domain])) if domain in self._locks else "none"

    def _write_lock(self, domain: str, text: str) -> Adjustment:
        if text == "none":
            self._locks.pop(domain, None)
            return None
        first, _, second = text.partition(",")
        low, high = parse_number(first), parse_number(second)
        if low > high:
            raise WriteRejected("einval")
        self._locks[domain] = self._step(domain, low), self._step(domain, high)
        return None if self._locks[domain] == (low, high) else "quantized"
