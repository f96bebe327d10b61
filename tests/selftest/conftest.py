"""No test here can reach this machine's /sys or a real GPU tool, even if it forgets to say so."""

import os

import pytest

from joulie.devices import sysfs
from joulie.selftest import node
from tests.selftest.lab import Lab
from tests.support.machine import Machine
from tests.support.scratch import scratch_directory


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    """An empty machine is in the environment, which real processes inherit too."""
    with scratch_directory() as directory:
        for name, value in Machine(directory / "empty").environ.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(directory)

        def confined(path):
            assert os.path.realpath(path).startswith(f"{directory.resolve()}/"), path

        def host_devices(settings, search_path, real=node.HostDevices):
            for path in (settings.roots.sys, settings.state_dir, *search_path.split(":")):
                confined(path)
            return real(settings, search_path)

        def write(path, value, real=sysfs.write):
            confined(path)
            real(path, value)

        monkeypatch.setattr(node, "HostDevices", host_devices)
        monkeypatch.setattr(sysfs, "write", write)
        yield directory


@pytest.fixture
def lab(scratch, monkeypatch):
    lab = Lab(scratch, monkeypatch)
    yield lab
    lab.close()
