import os
import subprocess
import sys
from dataclasses import replace

import pytest

from joulie.api.core import Taint
from joulie.api.errors import InputError
from joulie.guard.config import GuardConfig, read_config

DETHROTTLER = """\
nodeName: ""
pollInterval: "15s"  # a comment
cooldownPeriod: "10m"
taintKey: "example.com/busy"
taintEffect: "PreferNoSchedule"
thresholds:
  load1m: 2.5
  load5m: 0
  load15m: 1
kubeconfigPath: ""
"""
LOAD = "thresholds: {load1m: 2}\n"


@pytest.fixture
def read(tmp_path):
    def read(text, node="n1", encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "config.yaml", node)

    return read


def test_the_defaults_are_those_of_kube_dethrottler(read):
    taint = Taint("kube-dethrottler/high-load", "NoSchedule", "high-load")
    assert read(LOAD) == GuardConfig("n1", 10, 300, taint, {"load1m": 2}, 0, False, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_kube_dethrottler_file_is_read_however_it_was_saved(read, encoding, newline):
    assert read(DETHROTTLER.replace("\n", newline), encoding=encoding) == replace(
        read(LOAD),
        poll_interval=15,
        cooldown_period=600,
        taint=Taint("example.com/busy", "PreferNoSchedule", "high-load"),
        thresholds={"load1m": 2.5, "load15m": 1},
    )


def test_the_file_of_a_central_kube_dethrottler_is_read_with_a_warning(read, caplog):
    config = read(
        "nodeFilter: pool=batch\n"
        "leaderElection: {enabled: true, leaseName: one, leaseDuration: 15s, retryPeriod: 2s}\n"
        "thresholds: {memory: {some: {avg60: 25, avg300: 0}}}"
    )
    assert (config.node_filter, config.thresholds) == ("pool=batch", {"memory.some.avg60": 25})
    assert "leaderElection has no effect" in caplog.text


def test_the_added_keys(read):
    config = read(
        "maxTaintedNodes: 3\ndryRun: yes\nthresholds: {io: {full: {avg60: '7.5'}}, cpu: }"
    )
    assert (config.max_tainted_nodes, config.dry_run) == (3, True)
    assert config.thresholds == {"io.full.avg60": 7.5}


def test_the_file_overrides_the_variable_and_one_of_them_is_needed(read):
    assert read(LOAD + "nodeName: n2").node_name == "n2"
    with pytest.raises(InputError, match=r"nodeName: not set.*NODE_NAME"):
        read(LOAD, node="")


def test_a_threshold_on_full_cpu_pressure_gets_a_warning(read, caplog):
    read("thresholds: {cpu: {full: {avg10: 5}}}")
    assert "use thresholds.cpu.some" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            LOAD + "pollIntervall: 1s",
            "'pollIntervall' is not a known key; did you mean 'pollInterval'",
        ),
        ("thresholds: {load1: 2}", "'thresholds.load1' is not a known key; did you mean 'load1m'"),
        ("thresholds: {io: {some: {avg30: 2}}}", "'thresholds.io.some.avg30' is not a known key"),
        ("thresholds:\nload1m: 2", "it belongs at thresholds.load1m"),
        (LOAD + "taintEffect: NoSchedul", "taintEffect: .*did you mean 'NoSchedule'"),
        (LOAD + "taintKey: two words", "taintKey: "),
        (LOAD + "taintValue: other", "taintValue: "),
        (LOAD + "pollInterval: 10", "pollInterval: '10' is not a duration"),
        (LOAD + "pollInterval: 0s", "pollInterval: 0s must be between"),
        (LOAD + "cooldownPeriod: -5m", "cooldownPeriod: -5m must not be negative"),
        (LOAD + "cooldownPeriod: [5m]", "cooldownPeriod: expected a single value"),
        (LOAD + "maxTaintedNodes: -1", "maxTaintedNodes: -1 must be at least 0"),
        (LOAD + "maxTaintedNodes: 10%", "maxTaintedNodes: '10%' is not a number"),
        (LOAD + "dryRun: perhaps", "dryRun: "),
        (LOAD + "nodeName: ../pods", "nodeName: "),
        (LOAD + LOAD, "'thresholds' appears twice"),
        ("thresholds: {load1m: -1, load5m: 1}", "thresholds.load1m: -1 must be at least 0"),
        ("thresholds: {load1m: .nan}", "thresholds.load1m: 'nan' is not a number"),
        ("thresholds: {load1m: true}", "thresholds.load1m: 'True' is not a number"),
        ("thresholds:\n  load1m: 1,5", "thresholds.load1m: '1,5' is not a number"),
        ("thresholds: {cpu: {some: {avg10: 101}}}", "cpu.some.avg10: 101 must be at most 100"),
        ("thresholds: {cpu: 20}", "thresholds.cpu: expected keys and values; the keys are some"),
        ("thresholds: {load1m: 0, load5m: 0}", "thresholds: all are zero"),
        ("", "thresholds: all are zero"),
        ("- a list", "the top level: expected keys"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=rf"config\.yaml.*{message}"):
        read(text)


def test_a_bad_file_stops_the_command_with_all_its_mistakes(tmp_path):
    (tmp_path / "config.yaml").write_text(LOAD + "taintEfect: NoExecute\npollInterval: soon")
    result = subprocess.run(
        [sys.executable, "-m", "joulie", "guard", "--config", tmp_path / "config.yaml"],
        env=os.environ | {"NODE_NAME": "n1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "did you mean 'taintEffect'" in result.stderr
    assert "pollInterval: 'soon'" in result.stderr
    assert "Traceback" not in result.stderr
