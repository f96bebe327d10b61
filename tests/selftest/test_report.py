"""The report is safe to attach, and `joulie calibrate` reads the sweep as it is."""

import json
import os
import socket

import pytest
import yaml
from typer.testing import CliRunner

from joulie.api.errors import InputError, JoulieError
from joulie.cli.app import app
from joulie.selftest.command import save
from joulie.selftest.report import as_json, as_sweep, as_table
from joulie.sim.world.calibration import calibrate_file, write_calibrated_profile
from tests.selftest.lab import CURVE, H100, TWO_GPUS, XEON, EmulatedLoad
from tests.support.machine import put, refuse


@pytest.mark.slow
def test_calibrate_finds_the_curve_of_the_emulated_gpus_in_the_sweep(lab):
    lab.start(H100, TWO_GPUS)
    report = lab.run(gpu_load=True, skip=["cpu-clock", "gpu-clock"])
    _, sweep = save(report, lab.directory / "out")
    profile = lab.directory / "measured/lab.yaml"
    flags = ["-o", "json", "--write-profile", str(profile), "--extends", H100]
    result = CliRunner().invoke(app, ["calibrate", str(sweep), *flags], catch_exceptions=False)
    document = json.loads(result.stdout)
    cpus, gpus = document["workloads"]
    assert gpus["name"] == "joulie-selftest-gpu/nvidia h100 80gb hbm3/2/nvidia-smi"
    assert (cpus["limits"], gpus["limits"], document["leftOutMedianRmsePct"]) == (5, 5, None)
    curve = yaml.safe_load(profile.read_text())["physics"]["gpu"]["capCurve"]
    assert (curve["a"], curve["b"]) == pytest.approx((CURVE.a, CURVE.b), abs=0.02)
    with pytest.raises(JoulieError, match="File exists"):
        save(report, lab.directory / "out")


def test_a_sweep_of_cpus_is_fitted_but_makes_no_gpu_profile(lab):
    lab.start(XEON)
    _, sweep = save(lab.run(), lab.directory / "out")
    calibration = calibrate_file(sweep)
    assert calibration.median_rmse_pct < 1
    with pytest.raises(InputError, match="measures only CPUs"):
        write_calibrated_profile(lab.directory / "lab.yaml", H100, calibration, sweep)


@pytest.mark.parametrize("rate", [lambda _: None, lambda load: load._physics.now % 1000 + 1])
def test_a_rate_that_is_unknown_or_drifts_gives_no_sweep(lab, monkeypatch, rate):
    lab.start(XEON)
    monkeypatch.setattr(EmulatedLoad, "take_rate", rate)
    report = lab.run()
    assert report.proves_limits
    assert as_sweep(report) is None


@pytest.mark.slow
def test_nothing_in_the_report_identifies_the_machine(lab, monkeypatch):
    lab.start(H100, TWO_GPUS, [{"kind": "gpuLost", "gpu": 1}])
    tree = lab.rig.tree
    put(tree / "proc/sys/kernel", hostname="secret-7.corp.example", osrelease="6.8.0-secret-7")
    uuids = [path.read_text().strip() for path in tree.glob("state/nvml/gpu*/uuid")]
    boot_id = (tree / "proc/sys/kernel/random/boot_id").read_text().strip()
    limit = tree / "sys/class/powercap/intel-rapl:0/constraint_0_power_limit_uw"
    refuse(monkeypatch, limit, "EIO")
    tool = f"""#!/bin/sh
case "$*" in *-pl*) echo "serial 1650123; ask 10.1.2.3 about {uuids[0]}"; exit 255;; esac
exec {tree}/bin/nvidia-smi "$@"
"""
    tools = put(lab.directory / "secret tools", **{"nvidia-smi": tool})
    (tools / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tools))

    report = lab.run(gpu_load=True, skip=["cpu-clock", "gpu-clock"])
    shared = as_json(report) + as_table(report, 1000)
    in_full = "\n".join(lab.said)
    assert all(text in in_full for text in (str(lab.directory), "1650123", uuids[0]))
    planted = ["secret", "1650123", "10.1.2.3", *uuids, boot_id, *lab.directory.parts[2:]]
    planted += [f'"{socket.gethostname()}"', os.environ["NODE_NAME"]]
    assert [text for text in planted if text in shared] == []
    useful = ["6.8.0-HOST", "NVIDIA H100 80GB HBM3", "constraint_0_power_limit_uw", "with 255"]
    assert [text for text in useful if text not in shared] == []
    assert report.system.nvidia_driver
