import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.sandboxes import Sandbox
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]
# It stops nothing itself. Its descendants: a session's leader, that one's child, and a daemon.
PROGRAM = """
import os, pathlib, subprocess, sys
from joulie.sim.sandbox.processes import Processes
from joulie.sim.sandbox.reaper import leave_no_process_behind

leave_no_process_behind(grace=float(os.environ.get("GRACE", 60)))
Processes(pathlib.Path.cwd()).start("etcd", ["sh", "-c", "sleep 600 & wait"])
subprocess.run(["sh", "-c", os.environ.get("TRAP", "") + "setsid sleep 600 >/dev/null &"])
try:
    print(os.getpid(), flush=True)
    exec(input())
finally:
    exec(os.environ.get("CLEAN_UP", ""))
    print("cleaned up", flush=True)
"""


class Program:
    def __init__(self, directory, command=(sys.executable, "program.py"), **environ):
        (directory / "program.py").write_text(PROGRAM)
        self.descendants = Sandbox(directory).processes
        self.command = subprocess.Popen(
            command,
            cwd=directory,
            env={"PATH": os.environ["PATH"], **environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.pid = int(self.command.stdout.readline())
        eventually(lambda: [each.name() for each in self.descendants()].count("sleep") == 2)

    def end(self):
        """Returns the exit code and the output, and checks that nothing ran on after the exit."""
        code = self.command.wait(60)
        assert self.descendants() == []
        return code, self.command.stdout.read()


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*args, **environ):
        started.append(Program(tmp_path, *args, **environ))
        return started[-1]

    yield start
    for process in Sandbox(tmp_path).processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for program in started:
        program.command.communicate()


@pytest.mark.parametrize(("last_line", "code"), [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_descendants_end_with_the_program_and_its_exit_code_is_kept(start, last_line, code):
    program = start()
    print(last_line, file=program.command.stdin, flush=True)
    assert program.end() == (code, "cleaned up\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_interrupts_once_and_leaves_nothing(start, send, number):
    program = start(CLEAN_UP="import time; time.sleep(0.1)")
    send(program.command.pid, number)
    assert program.end() == (130, "cleaned up\n")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigkill_to_the_command_leaves_nothing(start, send):
    program = start()
    send(program.command.pid, signal.SIGKILL)
    eventually(lambda: not program.descendants())


def test_a_program_that_the_kernel_kills_leaves_nothing(start):
    program = start()
    os.kill(program.pid, signal.SIGKILL)
    assert program.end() == (137, "")


def test_a_clean_up_that_hangs_and_a_daemon_that_ignores_sigterm_are_killed(start):
    program = start(GRACE="0.2", CLEAN_UP="import time; time.sleep(600)", TRAP="trap '' TERM; ")
    program.command.terminate()
    assert program.end() == (137, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_make_leaves_nothing(start, tmp_path, number):
    recipe = f"{sys.executable} program.py"
    if number == signal.SIGTERM:
        recipe = f"for name in one two; do {recipe} || status=1; done"  # as `make bench` does
    (tmp_path / "Makefile").write_text(f"all:\n\t@{recipe}\n")
    program = start(["make"])
    program.command.send_signal(number)
    eventually(lambda: not program.descendants())


def test_every_benchmark_and_campaign_starts_under_the_reaper():
    files = [*ROOT.glob("benchmarks/bench_*.py"), *ROOT.glob("tests/faults/*.py")]
    programs = [file for file in files if '__name__ == "__main__"' in file.read_text()]
    assert len(programs) > 10
    assert [file for file in programs if "leave_no_process_behind()" not in file.read_text()] == []
