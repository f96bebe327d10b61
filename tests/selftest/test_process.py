"""The real command in wall time: how it asks, how it ends, and what a kill leaves."""

import json
import os
import shlex
import signal
import sys

import pytest
from typer.testing import CliRunner

from joulie.api.errors import InputError
from joulie.cli.app import app
from joulie.selftest import node
from tests.selftest.lab import H100, MI300X, SMALL, XEON, children_of, proc_file
from tests.support.command import joulie

pytestmark = pytest.mark.slow

ONE_GPU = SMALL + "gpus: {count: 1}"
GPUS_ONLY = ("--yes", "--skip=cpu-power", "--skip=cpu-clock")
# One child stays in the process group, and one leaves it, as torchrun's workers do.
FAMILY = """
import subprocess, time
for own_session in (False, True):
    subprocess.Popen(["/bin/sleep", str(300 + own_session)], start_new_session=own_session)
time.sleep(300)
"""


def python(script, *arguments):
    return "--gpu-load=" + shlex.join([sys.executable, "-S", "-c", script, *arguments])


def watcher_of(process):
    (pid,) = (pid for pid in children_of(process) if "watcher" in proc_file(pid, "cmdline"))
    return pid


def report_in(lab):
    return json.loads((lab.directory / "joulie-selftest/report.json").read_text())


def journal_of(lab):
    return json.loads((lab.settings.state_dir / "selftest/journal.json").read_text())


def test_it_goes_on_only_after_a_typed_yes(lab):
    # Without RAPL the draw is read in watts, so it does not depend on when the emulator ticks.
    lab.start("amd-epyc-2s-hsmp", "cpu: {coresPerSocket: 32, threadsPerCore: 1}\npowercap: null")
    status, _, errors = lab.finish(lab.spawn())
    assert (status, "pass --yes" in errors) == (2, True)
    assert "for about 1 minute" in errors
    assert "cpu-power of cpu0, cpu1, through hsmp" in errors

    keyboard, terminal = os.openpty()
    os.write(keyboard, b"y\n")
    status, _, errors = lab.finish(lab.spawn(stdin=terminal))
    assert (status, "not confirmed" in errors) == (1, True)
    assert not (lab.settings.state_dir / "selftest/journal.json").exists()
    assert not (lab.directory / "joulie-selftest").exists()

    os.write(keyboard, b"yes\n")
    process = lab.spawn(stdin=terminal)
    lab.until(lab.changed)
    process.send_signal(signal.SIGINT)
    status, table, _ = lab.finish(process)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert (status, "Stopped early: it got SIGINT." in table) == (1, True)
    assert not lab.changed()
    assert not lab.started()
    assert report_in(lab)["checks"][-1]["verdict"] == "inconclusive"


def test_it_passes_on_a_bare_emulator_tree_as_the_manual_says(lab):
    lab.start("amd-epyc-2s-hsmp", "cpu: {coresPerSocket: 32, threadsPerCore: 1}\npowercap: null")
    load = f"--cpu-load=/usr/bin/flock {lab.rig.tree}/state/busy_cpu /bin/sleep 300"
    status, table, errors = lab.finish(lab.spawn("--yes", "--skip=cpu-clock", load), part=None)
    assert (status, "2 passed" in table) == (0, True), errors
    assert not lab.changed()
    assert not lab.started()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_restores_without_the_watcher(lab, number):
    lab.start(MI300X, ONE_GPU)
    process = lab.spawn(*GPUS_ONLY, python(FAMILY))
    lab.until(lab.changed, "gpu")
    os.kill(watcher_of(process), signal.SIGSTOP)
    process.send_signal(number)
    assert lab.finish(process, "gpu")[0] == 1
    assert not lab.changed()
    assert not lab.started()
    assert report_in(lab)["stoppedEarly"] == f"it got {number.name}"


def test_after_a_kill_the_watcher_ends_the_load_and_restores(lab):
    lab.start(H100, ONE_GPU)
    process = lab.spawn(*GPUS_ONLY, "--skip=gpu-power", python(FAMILY))
    lab.until(lab.changed, "gpu")
    process.send_signal(signal.SIGSTOP)
    assert sum("sleep" in line for line in lab.started().values()) == 3
    watcher = watcher_of(process)
    process.kill()
    lab.until(lambda: not proc_file(watcher, "cmdline"), "gpu")
    assert not lab.changed()
    assert not lab.started()
    assert not journal_of(lab).get("entries")
    assert "its limits are restored" in process.communicate()[1]


def test_after_both_are_killed_the_load_dies_and_the_journal_restores(lab, monkeypatch):
    lab.start(MI300X, ONE_GPU)
    process = lab.spawn(*GPUS_ONLY, python(FAMILY))
    lab.until(lab.changed, "gpu")
    process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(node, "_LOCK_SECONDS", 0)
    assert "another selftest" in str(CliRunner().invoke(app, ["selftest", "--restore"]).exception)
    watcher = watcher_of(process)
    os.kill(watcher, signal.SIGKILL)
    process.kill()
    lab.until(lambda: [*lab.started().values()] == ["/bin/sleep\x00301\x00"], "gpu")
    assert lab.changed()
    assert joulie("selftest", "--restore").stdout == "Restored 1 setting.\n"
    assert not lab.changed()
    assert not lab.started()


def test_a_load_that_fails_is_named_and_its_secrets_stay_out_of_the_report(lab, monkeypatch):
    lab.start(MI300X, ONE_GPU)
    monkeypatch.setenv("API_TOKEN", "planted-in-the-environment")
    script = "import os, sys; print(os.environ['API_TOKEN'], sys.argv[1]); sys.exit(3)"
    process = lab.spawn(*GPUS_ONLY, "-o", "json", python(script, "planted;$HOME"))
    status, output, errors = lab.finish(process, "gpu")
    assert status == 1
    assert "its last line was: planted-in-the-environment planted;$HOME" in errors
    assert json.loads(output) == report_in(lab)
    assert "planted" not in output
    check = report_in(lab)["checks"][-1]
    assert (check["verdict"], check["cause"]) == (
        "inconclusive",
        "the load ended early, with exit status 3",
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpu-load", "'open"], "--gpu-load: No closing quotation"),
        (["--gpu-load", " "], "--gpu-load: the command is empty"),
        (["--gpu-load", "gpu_burn 60"], "'gpu_burn' is not a program on PATH"),
        (["--cpu-load", "stress-ng --cpu 0"], "--cpu-load: 'stress-ng' is not a program"),
        (["--cpu-load", "/bin/sleep 9", "--cpu-threads", "2"], "leave it out with --cpu-load"),
        (["--gpu-work-line", "step"], "needs --gpu-load"),
        (["--gpu-load", "/bin/sleep 9", "--gpu-work-line", "("], "--gpu-work-line: missing"),
        (["--step", "10ms"], "--step: from 1s"),
        (["--step", "soon"], "--step: "),
        (["--out", "earlier"], "earlier/sweep.csv exists"),
        (["--out", "earlier/sweep.csv/below"], "--out: .*Not a directory"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(lab, arguments, message):
    lab.start(XEON)
    (lab.directory / "earlier").mkdir()
    (lab.directory / "earlier/sweep.csv").touch()
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["selftest", "--yes", *arguments], catch_exceptions=False)
