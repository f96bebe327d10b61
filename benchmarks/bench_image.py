"""Runs the Dockerfile's install steps without a container engine, and measures both images.

Their `/opt/joulie` becomes a temporary directory. It fetches the locked packages, for arm64 too.
"""

import json
import math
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
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tools.check_image import IMAGES, megabytes

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip"]
ARM = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_27", "_2_28", "_2_34")]


def run(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def run_stage(name, work):
    """The stage's `/src` is `work/NAME`, and its `/opt/joulie` is `work/NAME.venv`."""
    directory, target = work / name, work / f"{name}.venv"
    directory.mkdir()
    environ = os.environ | {"PATH": f"{work / 'base/bin'}{os.pathsep}{os.defpath}"}
    stages = (ROOT / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")
    [stage] = [each for each in stages if f" AS {name}\n" in each]
    sent = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for instruction, rest in re.findall(r"^(COPY|RUN) (.*)", stage, re.MULTILINE):
        if instruction == "RUN":
            run("sh", "-c", rest.replace("/opt/joulie", str(target)), cwd=directory, env=environ)
        elif other := re.fullmatch(r"--from=(\S+) /src/(\S+) (\S+)", rest):
            shutil.copytree(work / other[1] / other[2], directory / other[3])
        else:
            for source in sent if rest == ". ." else rest.split()[:-1]:
                assert source in sent, f".dockerignore keeps {source} out"
                (directory / source).parent.mkdir(exist_ok=True)
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, directory / source)
    return target


def locked_versions():
    lines = re.findall(r"^(\w.*) \\$", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    pins = (pin for pin in map(Requirement, lines) if not pin.marker or pin.marker.evaluate())
    return {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}


def check_packages(board, image, target):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = (
        project["dependency-groups"]["dev"] + project["project"]["optional-dependencies"]["sandbox"]
    )
    # kubernetes_asyncio needs urllib3 too.
    unwanted = {canonicalize_name(Requirement(extra).name) for extra in extras} - {"urllib3"}
    listed = json.loads(run(*PIP, "--python", target / "bin/python", "list", "--format=json"))
    installed = {canonicalize_name(each["name"]): each["version"] for each in listed}
    del installed["joulie-py"]
    board.note(f"{image}: packages", len(installed))
    unlocked = installed.items() - locked_versions().items()
    board.at_most(f"{image}: not at the locked version", len(unlocked), 0)
    board.at_most(f"{image}: for development or the sandbox", len(unwanted & installed.keys()), 0)
    size, limit = megabytes(target / "lib"), IMAGES[image].max_megabytes
    if math.isinf(limit):
        board.note(f"{image}: size", size, "MB")
    else:
        board.at_most(f"{image}: size", size, limit, "MB")
    run(target / "bin/joulie", "--version", cwd=target)


def main():
    board = Scoreboard("The images' install steps, in clean virtual environments")
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        run(sys.executable, "-m", "venv", work / "base")
        run_stage("wheel", work)
        for image in IMAGES:
            check_packages(board, image, run_stage(f"{image}-packages", work))

        options = ["--no-deps", "--only-binary=:all:", "--dest", work / "arm64", *ARM]
        run(*PIP, "download", *options, "--requirement", ROOT / "requirements.lock")
        board.note("locked wheels for arm64", len(list((work / "arm64").iterdir())))
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
