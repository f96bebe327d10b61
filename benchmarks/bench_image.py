"""Runs the Dockerfile's build stage without a container engine, and checks what it installs.

Its `/opt/joulie` becomes a temporary directory. It fetches the locked packages, for arm64 too.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.report import Scoreboard

ROOT = Path(__file__).parents[1]
MODULES = [
    *(f"joulie.{name}.main" for name in ("agent", "controller", "extender", "guard", "simulator")),
    "joulie.guard.uninstall",
    "joulie.release.cluster",
]
ARM = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_27", "_2_28", "_2_34")]


def run(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def build(work, target):
    run(sys.executable, "-m", "venv", work / "base")
    environ = os.environ | {"PATH": f"{work / 'base/bin'}{os.pathsep}{os.defpath}"}
    stage = (ROOT / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")[1]
    sent = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for instruction, rest in re.findall(r"^(COPY|RUN) (.*)", stage, re.MULTILINE):
        if instruction == "RUN":
            run("sh", "-c", rest.replace("/opt/joulie", str(target)), cwd=work, env=environ)
            continue
        *sources, destination = rest.split()
        for source in sources:
            assert source in sent, f".dockerignore keeps {source} out"
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, work / destination)


def locked_versions():
    lines = re.findall(r"^(\w.*) \\$", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    pins = (pin for pin in map(Requirement, lines) if not pin.marker or pin.marker.evaluate())
    return {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}


def main():
    board = Scoreboard("The image's install steps, in a clean virtual environment")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = (
        project["dependency-groups"]["dev"] + project["project"]["optional-dependencies"]["sandbox"]
    )
    with tempfile.TemporaryDirectory() as directory:
        work, target = Path(directory, "build"), Path(directory, "joulie")
        build(work, target)
        shutil.rmtree(work)
        pip = [sys.executable, "-m", "pip"]
        listed = json.loads(run(*pip, "--python", target / "bin/python", "list", "--format=json"))
        installed = {canonicalize_name(each["name"]): each["version"] for each in listed}
        del installed["joulie-py"]
        unwanted = {canonicalize_name(Requirement(extra).name) for extra in extras}
        board.note("packages", len(installed))
        board.at_most(
            "not at the locked version", len(installed.items() - locked_versions().items()), 0
        )
        board.at_most("for development or the sandbox", len(unwanted & installed.keys()), 0)
        size = sum(path.lstat().st_size for path in target.rglob("*"))
        board.note("size", size / 1e6, "MB")
        run(target / "bin/python", "-I", "-c", f"import {', '.join(MODULES)}", cwd=directory)
        run(target / "bin/joulie", "clusterspec", "profiles", cwd=directory)

        options = ["--no-deps", "--only-binary=:all:", "--dest", work, *ARM]
        run(*pip, "download", *options, "--requirement", ROOT / "requirements.lock")
        board.note("locked wheels for arm64", len(list(work.iterdir())))
    board.finish()


if __name__ == "__main__":
    main()
