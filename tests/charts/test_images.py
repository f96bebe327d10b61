"""What goes into the two images. `make e2e` builds them; `bench_image` runs their install steps."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib

import psutil
import pytest
from packaging.requirements import Requirement

from tests.support.helm import CHARTS
from tests.support.waiting import eventually
from tools import check_image
from tools.release_tag import declared_version

ROOT = CHARTS.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def entries(lock):
    """Each pin with its hashes."""
    # Without the markers: a package that nodes need on one platform may be needed on all by a tool.
    text = re.sub(r" ; [^\\]*", " ", (ROOT / lock).read_text())
    return set(re.split(r"\n(?=\w)", text.strip()))


def names(requirements):
    return {Requirement(each.partition(" \\")[0]).name for each in requirements}


def test_the_node_image_has_the_versions_that_the_tests_run_on():
    assert entries("requirements-node.lock") < entries("requirements.lock")
    wanted = names(PROJECT["dependency-groups"]["node"])
    assert wanted < names(PROJECT["project"]["dependencies"])
    assert wanted <= names(entries("requirements-node.lock"))


def test_the_build_backend_is_pinned_by_hash():
    [backend] = PROJECT["build-system"]["requires"]
    assert PROJECT["dependency-groups"]["build"] == [backend]
    assert names([backend]) <= names(entries("requirements-build.lock"))
    assert all("--hash=sha256:" in entry for entry in entries("requirements-build.lock"))


@pytest.mark.slow
@pytest.mark.parametrize("image", check_image.IMAGES)
def test_each_image_names_every_package_that_it_imports(image):
    sources = check_image.find_sources(ROOT / "src/joulie")
    needed = check_image.needed_modules(check_image.IMAGES[image], sources)
    others = {name.partition(".")[0] for name in needed} - {"joulie", *sys.stdlib_module_names}
    projects = {"bs4": "beautifulsoup4", "yaml": "pyyaml"}
    assert "bs4" in others  # imported only inside a function
    used = {projects.get(name, name.replace("_", "-")) for name in others}
    named = {
        "node": PROJECT["dependency-groups"]["node"],
        "full": PROJECT["project"]["dependencies"],
    }
    assert used <= names(named[image]) | {"yarl"}  # its URL is part of aiohttp's interface


@pytest.mark.slow
def test_a_missing_late_import_fails_the_build(monkeypatch):
    monkeypatch.setitem(sys.modules, "bs4.dammit", None)
    with pytest.raises(ModuleNotFoundError, match="bs4"):
        check_image.main("node")


@pytest.mark.slow
def test_too_many_megabytes_fail_the_build(monkeypatch, tmp_path):
    monkeypatch.setattr(check_image.sysconfig, "get_path", lambda _: tmp_path)
    (tmp_path / "package").touch()
    os.truncate(tmp_path / "package", 60_000_000)
    check_image.main("node")
    os.truncate(tmp_path / "package", 60_100_000)
    with pytest.raises(SystemExit, match=r"60\.1 MB of packages, over 60 MB"):
        check_image.main("node")


@pytest.fixture
def make_image(tmp_path):
    """Starts `make image` where the only builders are the given scripts."""
    for program in ("make", "bash", "dirname", "sed", "sleep"):
        (tmp_path / program).symlink_to(shutil.which(program))

    def make_image(*variables, **scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        command = ["make", "--silent", "--directory", ROOT, "image", *variables]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env={"PATH": str(tmp_path)}, text=True, **pipes)

    return make_image


@pytest.mark.parametrize(
    ("engine_answers", "variables", "build"),
    [
        (True, [], "docker build"),
        (False, [], "buildah build --layers"),
        (True, ["BUILDER=buildah"], "buildah build --layers"),
    ],
)
def test_make_image_builds_both_with_the_builder_at_hand(
    make_image, engine_answers, variables, build
):
    docker = f'[ "$1" = info ] && exit {int(not engine_answers)}; echo docker "$@"'
    variables = [*variables, "IMAGE=r/j", "IMAGE_BUILD_ARGS=--build-arg BASE=b"]
    with make_image(*variables, docker=docker, buildah='echo buildah "$@"') as make:
        assert make.stdout.read().splitlines() == [
            f"{build} --build-arg BASE=b --target node --tag r/j-node:{declared_version()} .",
            f"{build} --build-arg BASE=b --target full --tag r/j:{declared_version()} .",
        ]
    assert make.returncode == 0


@pytest.mark.parametrize(
    ("variables", "scripts", "message"),
    [
        ([], {}, "needs buildah, or Docker"),
        (["BUILDER=podman"], {}, "set it to docker or buildah"),
        ([], {"buildah": "echo no space; exit 1"}, "no space"),
    ],
)
def test_make_image_stops_at_a_failure(make_image, variables, scripts, message):
    with make_image(*variables, **scripts) as make:
        assert make.stdout.read().count(message) == 1
    assert make.returncode != 0


def test_a_signal_to_make_ends_the_builder(make_image):
    with make_image(buildah="echo $$; exec sleep 100") as make:
        builder = int(make.stdout.readline())
        make.send_signal(signal.SIGTERM)
    eventually(lambda: not psutil.pid_exists(builder))
