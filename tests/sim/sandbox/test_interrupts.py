import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from joulie.sim.sandbox.interrupts import interrupt_on_termination
from joulie.sim.sandbox.processes import Processes

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
IDLE = ["sleep", "60"]


@pytest.fixture(autouse=True)
def handlers_of_a_command():
    before = {number: signal.getsignal(number) for number in SIGNALS}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupt_on_termination()
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def processes(tmp_path):
    processes = Processes(tmp_path)
    yield processes
    processes.stop_all(grace=0)


def signal_after(monkeypatch, owner, name, number):
    original = getattr(owner, name)

    def call_then_signal(*args, **kwargs):
        original(*args, **kwargs)
        signal.raise_signal(number)

    monkeypatch.setattr(owner, name, call_then_signal)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_process_is_recorded_although_a_signal_follows_its_fork(
    processes, tmp_path, monkeypatch, number
):
    signal_after(monkeypatch, subprocess.Popen, "__init__", number)
    with pytest.raises(KeyboardInterrupt):
        processes.start("etcd", IDLE)
    assert Processes(tmp_path).running() == ["etcd"]


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_does_not_cut_stopping_short(processes, monkeypatch, number):
    for name in ("etcd", "kube-apiserver"):
        processes.start(name, IDLE)
    with monkeypatch.context() as patch:
        signal_after(patch, psutil.Process, "kill", number)
        with pytest.raises(KeyboardInterrupt):
            processes.stop_all(grace=0)
    assert processes.running() == []


@pytest.mark.parametrize("second", SIGNALS)
def test_only_the_first_signal_interrupts(second):
    interrupted = []
    for number in (signal.SIGTERM, second):
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            interrupted.append(number)
    assert interrupted == [signal.SIGTERM]


def test_a_started_process_still_ends_on_sigterm(processes):
    processes.start("etcd", IDLE)
    assert processes.stop("etcd") == -signal.SIGTERM


def test_another_thread_may_start_a_process(processes):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(processes.start, "etcd", IDLE).result()
    assert processes.running() == ["etcd"]
