"""`joulie selftest` from start to end: the plan, the guarded run, and the files that it leaves."""

import asyncio
import math
from collections.abc import Callable
from pathlib import Path

from joulie.agent.settings import Settings
from joulie.api.errors import InputError, JoulieError
from joulie.api.text import counted
from joulie.selftest.node import NodeUnderTest, lock_node
from joulie.selftest.preflight import check_agent, measure_idle
from joulie.selftest.procedure import Selftest, SelftestOptions
from joulie.selftest.processors import Timer
from joulie.selftest.report import VERSION, SelftestReport, as_json, as_sweep, redacted
from joulie.selftest.watcher import STOP_SIGNALS, clean_up, watched

_REPORT, _SWEEP = "report.json", "sweep.csv"
_LONGEST_IDLE_SAMPLE = 3.0


def restore_node(settings: Settings) -> int:
    """Undo what a killed selftest left, and return the number of settings that it had changed."""
    with lock_node(settings):
        count, causes = clean_up(settings)
    if causes:
        raise JoulieError(
            f"not restored: {'; '.join(causes)}; run `joulie selftest --restore` again, or reboot"
        )
    return count


def check_output_directory(directory: Path) -> None:
    """Refuse a directory that holds an earlier run's results."""
    for path in (directory / _REPORT, directory / _SWEEP):
        if path.is_symlink() or path.exists():
            raise InputError(f"--out: {path} exists; move it, or name another directory")


def run_selftest(
    settings: Settings,
    options: SelftestOptions,
    confirm: Callable[[], None],
    say: Callable[[str], None],
    timer: Timer,
) -> SelftestReport:
    """Show the plan and, unless `confirm` raises, test the node. The report is safe to share."""
    if count := restore_node(settings):
        say(f"Restored the {counted(count, 'setting')} that an earlier selftest left.")
    with lock_node(settings):
        if report := asyncio.run(_show_plan(NodeUnderTest(settings, timer), options, say)):
            return report
    confirm()
    # The node is read anew, since anything may have happened while the question stood.
    with lock_node(settings) as lock, watched(settings, lock) as check_watcher:
        return asyncio.run(_run(NodeUnderTest(settings, timer), options, say, check_watcher))


def save(report: SelftestReport, directory: Path) -> list[Path]:
    """Write the report, and the sweep if there is one. Returns the files."""
    texts = {directory / _REPORT: as_json(report), directory / _SWEEP: as_sweep(report)}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            if text:
                with path.open("x", encoding="utf-8") as file:
                    file.write(text)
    except OSError as exc:
        raise JoulieError(f"cannot write {exc.filename or directory}: {exc.strerror}") from exc
    return [path for path, text in texts.items() if text]


async def _show_plan(
    node: NodeUnderTest, options: SelftestOptions, say: Callable[[str], None]
) -> SelftestReport | None:
    """Say what the run will do. If there is nothing to test, return the report at once."""
    check_agent(node)
    test = Selftest(node, options, say)
    await test.survey()
    if not (limits := [limit for limit in node.limits if test.pending(limit)]):
        return await _report(node, options, test, None, [])
    minutes = counted(math.ceil(test.expected_seconds / 60), "minute")
    say(f"The selftest runs this node at full power for about {minutes}.")
    say("It lowers each of these limits in steps, and then restores it:")
    for limit in limits:
        checks = test.pending(limit)
        devices = ", ".join(check.device for check in checks)
        say(f"  {limit.kind} of {devices}, through {checks[0].mechanism}")
        if limit.kind == "gpu-clock" and checks[0].mechanism == "nvidia-smi":
            say("    This removes any clock lock of your own. To keep one: --skip gpu-clock")
    skipped = ((check.limit, check.cause) for check in test.checks if check.verdict == "skipped")
    for kind, cause in dict.fromkeys(skipped):
        say(f"It skips {kind}: {cause}.")
    say(f"It writes to {node.settings.roots.sys}, and keeps the original values in")
    say(f"{node.settings.state_dir}, which must be the agent's STATE_DIR on the host.")
    return None


async def _run(
    node: NodeUnderTest,
    options: SelftestOptions,
    say: Callable[[str], None],
    check_watcher: Callable[[], None],
) -> SelftestReport:
    def may_go_on() -> None:
        check_watcher()
        check_agent(node)

    may_go_on()
    if causes := await node.restore():
        raise JoulieError(f"an earlier selftest's limits are not restored: {'; '.join(causes)}")
    test, stopped = Selftest(node, options, say), None
    await test.survey()
    say("Checking that the node is idle")
    idle = await measure_idle(node, min(options.step, _LONGEST_IDLE_SAMPLE))
    running = asyncio.create_task(test.run(idle, may_go_on))

    def stop(cause: str) -> None:
        nonlocal stopped
        if not stopped:  # only once, so that a second signal cannot cut the restore short
            stopped = cause
            running.cancel()

    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop, f"it got {number.name}")
    try:
        await running
    except JoulieError as exc:
        stopped = str(exc)
    except asyncio.CancelledError:
        if not stopped:
            raise
    finally:
        causes = await node.restore()
    return await _report(node, options, test, stopped, causes)


async def _report(
    node: NodeUnderTest,
    options: SelftestOptions,
    test: Selftest,
    stopped: str | None,
    not_restored: list[str],
) -> SelftestReport:
    facts = await node.facts()
    report = SelftestReport(VERSION, facts, options.step, test.checks, stopped, (*not_restored,))
    return redacted(report, node.identifiers())
