"""What a user installs: no extra, no checkout, and only the dependencies that the package names."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]


def run(*command, cwd, **environ):
    environ = {
        key: value for key, value in os.environ.items() if not key.startswith("PYTHON")
    } | environ
    result = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's sources, committed afresh."""
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Sources"]):
        run(*git, *arguments, cwd=copy, GIT_CONFIG_GLOBAL=os.devnull)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=dist)
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """One environment serves both installs, so that the dependencies are fetched once."""
    directory = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", directory, cwd=directory)
    return directory / "bin"


def test_the_wheel_holds_every_source_and_data_file(repository, wheel):
    sources = repository / "src"
    files = {str(path.relative_to(sources)) for path in sources.rglob("*") if path.is_file()}
    assert "joulie/config/catalog.yaml" in files
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("joulie/")} == files


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_replays_and_serves_kubectl(
    origin, repository, wheel, programs, cluster, tmp_path
):
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "uninstall", "--yes", "joulie-py", cwd=tmp_path)
    requirement = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    run(*pip, "install", "--no-compile", requirement, cwd=tmp_path)

    run(programs / "joulie", "replay", "--days", "0.05", "--seeds", "1", cwd=tmp_path)
    results = tmp_path / "out" / "replay"
    runs = json.loads((results / "summary.json").read_text())["runs"]
    assert len(runs) > 1
    assert all(each["jobsCompleted"] == each["jobsSubmitted"] > 0 for each in runs)
    assert "<svg" in (results / "report.html").read_text()

    cluster.add_twin("worker-1", status={"schedulableClass": "eco"})
    kubectl = [cluster.plane.binaries / "kubectl", "joulie"]
    environ = {"PATH": str(programs), "KUBECONFIG": str(cluster.kubeconfig)}
    assert "worker-1" in run(*kubectl, cwd=tmp_path, **environ)
    assert wheel.name.split("-")[1] in run(*kubectl, "version", cwd=tmp_path, **environ)
    run(programs / "python", "-c", "import joulie.plugin.top", cwd=tmp_path)
    assert (programs / "kubectl_complete-joulie").exists()
