"""The faults that rest on a trick do what they say, and so do the removals of safeguards."""

import os
import subprocess
import sys

import pytest

from joulie.agent.journal import JournalFile
from joulie.api.hardware import JournalRecord
from joulie.devices.faults import Blocked
from tests.faults import safeguards
from tests.faults.clocks import Clocks
from tests.faults.faults import disk_full

TELLS_THE_TIME = """
import sys, time
for _ in sys.stdin:
    print(time.time(), flush=True)
"""


def test_a_running_services_clock_jumps_and_returns(tmp_path):
    clocks = Clocks(tmp_path / "clocks")
    (tmp_path / "joulie.py").write_text(TELLS_THE_TIME)
    with subprocess.Popen(
        [sys.executable, "-m", "joulie", "agent"],
        env=os.environ | clocks.variables | {"NODE_NAME": "n"},
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as service:

        def days():
            service.stdin.write(b"\n")
            return float(service.stdout.readline()) / 86400

        true = days()
        for offset in (1000, -3, 0):
            clocks.set("agent-n", 86400 * offset)
            assert round(days() - true) == offset


def test_a_full_disk_refuses_the_journal_and_keeps_what_it_has(tmp_path):
    file, (old, new) = JournalFile(tmp_path, "n"), (JournalRecord(1, n, "k") for n in (1, 2))
    file.save(old)
    with disk_full(tmp_path, "n"):
        with pytest.raises(Blocked, match="No space left on device"):
            file.save(new)
        assert file.load() == old
    file.save(new)
    assert file.load() == new


def test_each_safeguard_is_where_the_campaign_would_remove_it():
    for safeguard in safeguards.SAFEGUARDS.values():
        for file, text, _ in safeguard.edits:
            assert (safeguards.SOURCE / file).read_text().count(text) == 1, file
