import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from typer.testing import CliRunner

from joulie.api.errors import InputError
from joulie.cli.backfill import app
from tests.sim.simulator.gpus.manifests import ENERGY, POWER, UTIL, holding, model, node, pod, pool
from tests.sim.simulator.gpus.prometheus import by_pod
from tests.support.promtool import find_promtool

EXAMPLE = Path(__file__).parents[4] / "examples" / "gpu-fleet.yaml"
BRIEFLY = ("--days", "0.125", "--step", "1h", "--end", "2030-01-01T00:00:00Z")


def backfill(*args):
    return CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)


def test_a_day_long_rule_picks_the_notebook_and_not_the_trainer(cluster, tmp_path):
    promtool = find_promtool()
    history = tmp_path / "history.om"
    command = [sys.executable, "-m", "joulie", "backfill", EXAMPLE, "--days=1.1", "--step=4m"]
    subprocess.run([*command, "--label", "job=dcgm", "--out", history], check=True)
    blocks = cluster.plane.state / "prometheus"
    subprocess.run(
        [promtool, "tsdb", "create-blocks-from", "openmetrics", history, blocks], check=True
    )
    prometheus = cluster.plane.start_prometheus({})

    day = f'{UTIL}{{pod!="",job="dcgm"}}[24h]'
    assert by_pod(prometheus, f"avg_over_time({day}) < 10") == {"notebook": 4}
    assert by_pod(prometheus, f"avg_over_time({day}) >= 10") == {"trainer": 90}
    assert by_pod(prometheus, f"count_over_time({day})")["notebook"] >= 359
    watts = by_pod(prometheus, f"avg_over_time({POWER}[24h])")
    assert by_pod(prometheus, f"rate({ENERGY}[24h]) / 1000") == pytest.approx(watts, rel=0.01)


def test_a_cluster_gives_the_same_history_as_its_manifests(fleet, cluster, tmp_path, monkeypatch):
    manifests = [node(), pool(), pod("a", on="n1", limits={"nvidia.com/gpu": "1"})]
    fleet.add(*manifests)
    (tmp_path / "list.json").write_text(json.dumps({"items": [model(), *manifests]}))
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    text = backfill(*BRIEFLY).stdout
    assert text == backfill(tmp_path / "list.json", *BRIEFLY).stdout
    samples = next(text_string_to_metric_families(text)).samples
    points = [(float(s.timestamp), s.value) for s in samples if s.labels.get("pod") == "a"]
    assert points == [(1893456000 - 3600 * hours, 100) for hours in (3, 2, 1, 0)]


def test_a_pod_that_holds_nothing_is_pointed_out(tmp_path):
    unplaced = pod("unplaced", limits={"nvidia.com/gpu": 1})
    (tmp_path / "more.yaml").write_text(yaml.safe_dump_all([unplaced, *holding("b", "gpu-9")]))
    notes = backfill(EXAMPLE, tmp_path / "more.yaml", *BRIEFLY).stderr
    assert [line.split("'")[1] for line in notes.splitlines()] == ["default/unplaced", "default/b"]


@pytest.mark.parametrize(
    ("manifests", "args", "message"),
    [
        ([model(), node()], [], "no GPUPool"),
        ([model(), pool()], [], "no Node matches"),
        ([pool(), node()], [], "no GPUModel 'h100'"),
        ([model(), pool(modelRef="H100"), node()], [], "correct modelRef to one of 'h100'"),
        ([pool(gpuPerNode=1)], [], "document 1: .*did you mean 'gpusPerNode'"),
        ([pool(), pool(gpusPerNode=3)], [], "document 2: 'east' was given before"),
        ([{"spec": {}}], [], "no kind"),
        (None, ["--days", "nan"], "--days"),
        (None, ["--step", "1ms"], "--step"),
        (None, ["--end", "yesterday"], "--end"),
        (None, ["--label", "pod=x"], "--label"),
        (None, ["--metric", "DCGM_FI_DEV_GPU_UTL"], f"did you mean '{UTIL}'"),
        (None, ["--metric", POWER], "reports none"),
        (None, ["--days", "366"], "50,000,000 is the limit"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, manifests, args, message):
    file, out = tmp_path / "fleet.yaml", tmp_path / "out"
    file.write_text(yaml.safe_dump_all(manifests or [model(), pool(gpusPerNode=16), node()]))
    with pytest.raises(InputError, match=message):
        backfill(file, *args, "--out", out)
    assert not out.exists()
