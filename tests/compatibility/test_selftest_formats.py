"""What the first `joulie selftest` wrote is still read, and still written. Never edit a sample."""

import json
import shutil
from pathlib import Path

import msgspec

from joulie.selftest.command import restore_node
from joulie.selftest.node import settings_from
from joulie.selftest.report import SelftestReport, as_json, as_sweep
from joulie.sim.world.calibration import calibrate_file
from tests.compatibility.test_world_formats import keys_and_types
from tests.support.machine import MICRO, Machine, number

SAMPLE = Path(__file__).parent / "samples" / "selftest"


def test_the_report_keeps_its_keys_and_the_sweep_its_columns():
    earlier = (SAMPLE / "report.json").read_text()
    report = msgspec.json.decode(earlier, type=SelftestReport)
    assert keys_and_types(json.loads(earlier)) <= keys_and_types(json.loads(as_json(report)))
    rows = zip(
        (SAMPLE / "sweep.csv").read_text().split("\n"), as_sweep(report).split("\n"), strict=True
    )
    assert all(written.startswith(row) for row, written in rows)


def test_the_sweep_is_still_calibrated():
    (fit,) = calibrate_file(SAMPLE / "sweep.csv").fits
    assert (fit.curve.a, fit.curve.b) == (0.9, 1.6)


def test_the_journal_of_a_killed_selftest_is_still_restored(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    machine.boot(json.loads((SAMPLE / "journal.json").read_text())["entries"][0]["bootId"])
    card = machine.amd(0, limit=402)
    (machine.state / "selftest").mkdir(parents=True)
    shutil.copy(SAMPLE / "journal.json", machine.state / "selftest")
    monkeypatch.setenv("PATH", machine.environ["PATH"])
    assert restore_node(settings_from(machine.environ)) == 1
    assert number(card / "power1_cap") == 700 * MICRO
