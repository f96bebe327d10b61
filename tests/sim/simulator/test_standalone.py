import json
import os
import subprocess
import sys

import pytest

INVENTORY = """\
nodes:
  - {node_name_prefix: cpu, replicas: 4, cpu: AMD EPYC 9654, cpu_sockets: 2, cpu_cores: 192,
     memory_gib: 512}
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "nodes.yaml").write_text(INVENTORY)
    job = {"type": "job", "podTemplate": {"requests": {"cpu": "180"}}, "work": {"cpuUnits": 2e5}}
    jobs = [job | {"jobId": f"j{i}", "submitTimeOffsetSec": 10 * i} for i in range(8)]
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    usual = {
        "SIM_STANDALONE": "yes",
        "SIM_STANDALONE_INVENTORY": "nodes.yaml",
        "SIM_WORKLOAD_TRACE_PATH": "trace.jsonl",
        "SIM_DEBUG_PERSIST_DIR": "out",
    }

    def run(**environ):
        command, environ = (
            [sys.executable, "-m", "joulie", "simulator"],
            os.environ | usual | environ,
        )
        return subprocess.run(command, env=environ, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.slow
def test_a_standalone_run_replays_the_trace_with_the_stated_figures(run, tmp_path):
    ended = run(
        SIM_STANDALONE_BASELINE="b",
        SIM_SA_HP_FRAC="0",
        SIM_SA_CPU_ECO_PCT="40",
        SIM_P_MAX_W="2000",
        SIM_SA_DT="1",
    )
    assert ended.returncode == 0, ended.stderr
    assert "SIM_SA_DT has no effect" in ended.stderr
    runs = {r["policy"]: r for r in json.loads((tmp_path / "out/summary.json").read_text())["runs"]}
    assert {policy: r["jobsCompleted"] for policy, r in runs.items()} == {
        "none": 8,
        "static_partition": 8,
    }
    assert runs["none"]["peakPowerW"] > 4 * 1000
    assert runs["static_partition"]["horizonSeconds"] > runs["none"]["horizonSeconds"]
    assert 'CPU_ECO_CAP_PCT_OF_MAX: "40' in (tmp_path / "out/values.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "environ",
    [
        {"SIM_STANDALONE_INVENTORY": ""},
        {"SIM_STANDALONE_BASELINE": "D"},
        {"SIM_EMULATE": "true", "SIM_CLUSTER_SPEC": "spec.yaml"},
    ],
)
def test_a_bad_setting_is_named(run, environ):
    ended = run(**environ)
    assert (ended.returncode, next(iter(environ)) in ended.stderr) == (2, True)
