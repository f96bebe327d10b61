import pytest
import yaml

from joulie.sim.world.profiles.library import ProfileLibrary
from tests.support.command import joulie
from tests.support.specs import pool, write_spec

H100 = "nvidia-h100-sxm-4gpu"


@pytest.mark.slow
def test_a_spec_is_validated_listed_and_rendered(tmp_path):
    spec = write_spec(tmp_path, pool(H100, count=2, rack="r1"))
    assert "Nodes: 2" in joulie("clusterspec", "validate", "-spec", spec).stdout
    rows = joulie("clusterspec", "list", "--spec", spec).stdout.splitlines()
    assert rows[2].split() == ["n-1", "n", H100, "r1", "-"]
    nodes = yaml.safe_load_all(joulie("clusterspec", "render-nodes", "--spec", spec).stdout)
    assert [node["metadata"]["name"] for node in nodes] == ["n-0", "n-1"]


def test_a_bad_spec_is_bad_input(tmp_path):
    result = joulie("clusterspec", "validate", "--spec", write_spec(tmp_path, pool("x", count=0)))
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 2)


@pytest.mark.slow
def test_calibrate_writes_a_profile_with_the_curve_and_overwrites_nothing(tmp_path):
    sweep, target = tmp_path / "sweep.csv", tmp_path / "profiles" / "lab.yaml"
    rows = [
        f"d,n,8,adam,{w},{100 / (1 - 0.8 * (1 - w / 600) ** 2)},{w}" for w in range(200, 601, 100)
    ]
    header = "dataset,network,batch_size,optimizer,power_limit,time_per_epoch,average_power"
    sweep.write_text("\n".join([header, *rows]))
    command = ("calibrate", sweep, "--write-profile", target, "--extends")
    assert "has no GPUs" in joulie(*command, "intel-xeon-2s-rapl").stderr
    assert joulie(*command, H100).returncode == 0
    profile = ProfileLibrary(target.parent).get("lab")
    curve = profile.hardware.physics.gpu.cap_curve
    assert (curve.a, curve.b) == pytest.approx((0.8, 2))
    assert (profile.sources["sweep"].kind, profile.hardware.gpus.count) == ("measured", 4)
    assert "File exists" in joulie(*command, H100).stderr
