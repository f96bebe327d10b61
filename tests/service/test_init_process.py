"""SIGTERM to a container's first process, in a real PID namespace."""

import shutil
import subprocess
import sys

import psutil
import pytest

AS_PID_1 = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
# Holds the program at its first import of one module, as a starved CPU would.
SITECUSTOMIZE = """
import os, sys, time

class Stall:
    def find_spec(name, *_):
        if name == os.environ["STALL_AT"]:
            print(os.getpid(), flush=True)
            time.sleep(600)

sys.meta_path.insert(0, Stall)
"""
COMMANDS = [
    *(f"joulie {name}" for name in ("agent", "controller", "extender", "simulator", "release")),
    "joulie guard --config absent.yaml",
    "joulie.guard.uninstall joulie-system joulie-guard",
]


@pytest.fixture(scope="module", autouse=True)
def pid_namespaces():
    if not shutil.which("unshare") or subprocess.run([*AS_PID_1, "true"]).returncode:
        pytest.skip("unshare cannot make a PID namespace here")


@pytest.mark.parametrize(
    ("command", "module"),
    [*((command, "aiohttp") for command in COMMANDS), ("joulie resume", "joulie.api")],
)
def test_sigterm_ends_a_command_that_is_still_importing(tmp_path, command, module):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    environ = {"PYTHONPATH": str(tmp_path), "STALL_AT": module, "KUBECONFIG": "absent"}
    with subprocess.Popen(
        [shutil.which("unshare"), *AS_PID_1[1:], sys.executable, "-m", *command.split()],
        env=environ,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
    ) as container:
        try:
            assert container.stdout.readline() == b"1\n"
            psutil.Process(container.pid).children()[0].terminate()
            assert container.wait(60) == 143
        finally:
            container.kill()
