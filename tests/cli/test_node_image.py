"""The command line where only the node image's packages can be imported."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
ABSENT = [
    name.replace("-", "_")
    for name in (Requirement(each).name for each in PROJECT["project"]["dependencies"])
    if name not in PROJECT["dependency-groups"]["node"]
]
PROGRAM = f"""
import sys

class Absent:
    def find_spec(name, path, target):
        if name in {ABSENT}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent)
from joulie.cli.main import main
main()
"""
REMEDY = "which the node image leaves out; use the full image, or install joulie-py with pip"


def joulie(*arguments, cwd):
    environ = {"KUBECONFIG": str(cwd / "kubeconfig")}
    command = [sys.executable, "-c", PROGRAM, *arguments]
    return subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["controller", "replay"])
def test_a_command_of_the_full_image_says_so(command, tmp_path):
    result = joulie(command, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == f"joulie: this needs the package numpy, {REMEDY}"
    assert "Traceback" not in result.stderr


def test_so_does_a_kubeconfig_with_an_auth_provider(tmp_path):
    kubeconfig = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "it", "user": {"auth-provider": {"name": "oidc"}}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    result = joulie("resume", cwd=tmp_path)
    assert result.stderr == f"joulie: this needs the package kubernetes_asyncio, {REMEDY}\n"
