"""The workflows, and the steps of a release that can run here."""

import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.helm import CHARTS, pod_of, workloads
from tools.release_tag import declared_version, outputs

ROOT = CHARTS.parent
IMAGE = "registry.example.com/team/joulie-py"


@pytest.fixture
async def actionlint(pytestconfig):
    if own := shutil.which("actionlint"):
        return own
    prefix = pytestconfig.cache.mkdir("actionlint")
    if not (prefix / "bin/actionlint").exists():
        rattler = pytest.importorskip("rattler")
        try:
            platform = rattler.VirtualPackage.detect()
            records = await rattler.solve(
                ["conda-forge"], ["actionlint"], virtual_packages=platform
            )
            await rattler.install(records, prefix, show_progress=False)
        except Exception as exc:  # noqa: BLE001
            pytest.skip(f"actionlint is neither on PATH nor to be had from conda-forge: {exc}")
    return prefix / "bin/actionlint"


@pytest.mark.slow
def test_the_workflows_pass_actionlint(actionlint):
    workflows = sorted(ROOT.glob(".github/workflows/*"))
    assert workflows
    result = subprocess.run([actionlint, *workflows], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("version", "releases", "prerelease", "latest"),
    [
        ("0.2.0", {}, False, True),
        ("0.10.0", {"v0.9.0": False, "v1.0.0-rc1": True, "nightly": False}, False, True),
        ("0.2.0-rc0", {}, True, False),
        ("0.2.0", {"v0.2.0": True}, True, False),
        ("0.1.1", {"v0.2.0": False}, False, False),
    ],
)
def test_only_the_newest_stable_version_becomes_latest(version, releases, prerelease, latest):
    listed = [{"tagName": tag, "isPrerelease": marked} for tag, marked in releases.items()]
    expected = {"version": version, "prerelease": prerelease, "latest": latest}
    assert outputs(f"v{version}", version, listed) == expected


def test_versions_that_disagree_publish_nothing(tmp_path):
    with pytest.raises(SystemExit, match="change one of them"):
        outputs("v0.3.0", "0.2.0", [])
    (tmp_path / "charts/one").mkdir(parents=True)
    (tmp_path / "charts/one/Chart.yaml").write_text("{version: 0.2.0-rc1, appVersion: 0.2.0-rc1}")
    (tmp_path / "pyproject.toml").write_text('project.version = "0.2.0rc1"')
    assert declared_version(tmp_path) == "0.2.0-rc1"
    (tmp_path / "pyproject.toml").write_text('project.version = "0.2.0"')
    with pytest.raises(SystemExit, match="make them agree"):
        declared_version(tmp_path)


@pytest.fixture(scope="module")
def packed(helm, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    environ = {"HELM": helm.plane.binaries / "helm", "PATH": "/usr/bin:/bin", "HOME": dist}
    subprocess.run([ROOT / "tools/package-charts.sh", IMAGE, dist], env=environ, check=True)
    return {each.name: dist / f"{each.name}-{declared_version()}.tgz" for each in CHARTS.iterdir()}


def test_packed_charts_default_to_the_published_image(helm, packed):
    for archive in packed.values():
        values = yaml.safe_load(helm.run("helm", "show", "values", archive))
        assert values["image"]["repository"] == IMAGE


@pytest.mark.parametrize(
    ("chart", "values", "on_nodes", "elsewhere"),
    [
        ("joulie", {}, f"{IMAGE}-node", IMAGE),
        ("joulie", {"image": {"repository": "mirror/j"}}, "mirror/j", "mirror/j"),
        ("joulie", {"image": {"tag": "older"}}, IMAGE, IMAGE),
        ("joulie", {"agent": {"image": {"tag": "older"}}}, IMAGE, IMAGE),
        ("joulie", {"agent": {"image": {"repository": "mirror/j-node"}}}, "mirror/j-node", IMAGE),
        ("joulie", {"agent": {"mode": "pool"}}, IMAGE, IMAGE),
        ("joulie-guard", {}, f"{IMAGE}-node", f"{IMAGE}-node"),
        ("joulie-guard", {"image": {"repository": "mirror/j"}}, "mirror/j", "mirror/j"),
        ("joulie-guard", {"image": {"tag": "older"}}, IMAGE, IMAGE),
    ],
)
def test_the_node_image_is_the_default_only_where_it_is_known_to_exist(
    helm, packed, chart, values, on_nodes, elsewhere
):
    found = {
        (
            each["kind"] in ("DaemonSet", "StatefulSet"),
            pod_of(each)["containers"][0]["image"].partition(":")[0],
        )
        for each in workloads(helm.render(packed[chart], values))
    }
    assert found == {(True, on_nodes), (False, elsewhere)}


def test_a_release_pushes_both_images():
    workflow = yaml.safe_load((ROOT / ".github/workflows/release.yaml").read_text())
    pushes = [step.get("with", {}) for step in workflow["jobs"]["publish"]["steps"]]
    names = {
        push["target"]: set(re.findall(r"/([\w-]+):", push["tags"]))
        for push in pushes
        if push.get("push")
    }
    assert names == {"node": {"joulie-py-node"}, "full": {"joulie-py"}}
