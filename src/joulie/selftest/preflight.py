"""Decides whether the selftest may use this node: it must be idle, and free of Joulie's limits."""

import fcntl
from pathlib import Path

from joulie.agent.journal import JournalFile
from joulie.api.errors import JoulieError
from joulie.api.units import Seconds, Watts
from joulie.devices.load import Unreadable, read_kernel_file
from joulie.nodecontrol.limit_updates import same_boot
from joulie.selftest.node import NodeUnderTest

# Room for a kubelet and the usual DaemonSets.
_IDLE_CPU_SHARE = 0.05
_IDLE_CPUS = 0.5
_IDLE_GPU_PCT = 10
_IDLE_SHARE_OF_RATING = 0.5
_DRAIN = "drain the node, and stop whatever else runs on it"


def check_agent(node: NodeUnderTest) -> None:
    """Raise `JoulieError` if an agent holds limits here, or might write without the lock."""
    state_dir = node.settings.state_dir
    for path in sorted(state_dir.glob("*.json")):
        if not path.with_suffix(".lock").exists():
            continue  # no agent's journal
        if (record := JournalFile(state_dir, path.stem).load()) is None:
            raise JoulieError(
                "the agent's journal is unreadable, so it may hold limits; restart the agent"
            )
        if record.ceiling:
            raise JoulieError(
                "a power budget has a ceiling on this node; "
                "take the node out of the budget, or run `joulie release`"
            )
        if any(same_boot(entry.boot_id, node.host.boot_id) for entry in record.entries):
            raise JoulieError(
                "Joulie holds limits on this node; label it "
                f"{node.settings.reserved_label}=true, and its agent gives them back"
            )
    if any(map(_is_held, state_dir.glob("*.lock"))) and not _is_held(node.files.agent_lock):
        raise JoulieError(
            "this node's agent is too old to wait for a selftest; upgrade it, or stop it"
        )


async def measure_idle(node: NodeUnderTest, seconds: Seconds) -> dict[str, Watts]:
    """Return each device's draw at rest, or raise `JoulieError` if the node is at work.

    The load average would not do: it stays high for minutes after a drain or another selftest.
    """
    processors, proc = node.processors, node.settings.roots.proc
    busy_before, total_before, _ = _cpu_times(proc)
    watts = await processors.measure("cpu", seconds, lambda: None)
    busy, total, cpus = _cpu_times(proc)
    if total <= total_before:
        raise JoulieError(
            f"cannot tell whether the node is idle: {proc}/stat stands still; check HOST_PROC_ROOT"
        )
    busy_cpus = cpus * (busy - busy_before) / (total - total_before)
    if busy_cpus > max(_IDLE_CPUS, _IDLE_CPU_SHARE * cpus):
        raise JoulieError(
            f"the node is not idle: {busy_cpus:.1f} of its {cpus} CPUs are busy; {_DRAIN}"
        )
    if not (gpus := await processors.find("gpu")):
        return watts
    watts |= await processors.measure("gpu", seconds, lambda: None)
    utilisation = await processors.gpu_utilisation()
    for gpu in gpus:
        draw, pct = watts.get(gpu.name), utilisation.get(gpu.name)
        if pct is not None and pct > _IDLE_GPU_PCT:
            raise JoulieError(f"the node is not idle: {gpu.name} is {pct} % busy; {_DRAIN}")
        if pct is None and draw and gpu.rated and draw > _IDLE_SHARE_OF_RATING * gpu.rated:
            raise JoulieError(
                f"the node is not idle: {gpu.name} draws {draw:.0f} of {gpu.rated:g} W; {_DRAIN}"
            )
    return watts


def _cpu_times(proc_root: Path) -> tuple[int, int, int]:
    """The ticks that all CPUs have been busy, all their ticks, and the number of CPUs."""
    path = proc_root / "stat"
    try:
        rows = [line.split() for line in read_kernel_file(path).splitlines()]
        # User, nice, system, idle, iowait, irq and softirq. Guests' time is part of the first two.
        ticks = [int(cell) for cell in rows[0][1:8]]
        idle = ticks[3] + ticks[4]
    except (Unreadable, IndexError, ValueError) as exc:
        raise JoulieError(
            f"cannot tell whether the node is idle: {path} gives no CPU times; check HOST_PROC_ROOT"
        ) from exc
    cpus = sum(row[0].startswith("cpu") for row in rows[1:] if row)
    return sum(ticks) - idle, sum(ticks), max(1, cpus)


def _is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as exc:
        return isinstance(exc, BlockingIOError)
    return False
