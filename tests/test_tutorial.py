"""The tutorial's commands, run in one shell as a reader would, show what its text says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sandboxes import Sandbox

ROOT = Path(__file__).parents[1]
NEXT_STEP = "=== next step ==="


def steps_of(page):
    """The shell commands under each numbered heading."""
    sections = re.split(r"^## \d+\. ", page, flags=re.MULTILINE)[1:]
    blocks = (re.findall(r"^```sh\n(.*?)^```", each, re.MULTILINE | re.DOTALL) for each in sections)
    return {
        text.partition("\n")[0]: "".join(own) for text, own in zip(sections, blocks, strict=True)
    }


@pytest.fixture
def clone(binaries, tmp_path):
    """A directory with what the tutorial uses of a clone, already set up."""
    if not Path(sys.prefix, ".installed").exists():
        pytest.skip("`make setup` would install into this Python, which make has not set up")
    for name in ("Makefile", "pyproject.toml", "requirements.lock", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    yield tmp_path
    Sandbox(tmp_path / ".sandbox").run("down")


@pytest.mark.timeout(900)
def test_the_tutorial_works_from_start_to_end(clone):
    steps = steps_of((ROOT / "docs/tutorial.md").read_text())
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f"echo '{NEXT_STEP}'\n".join(steps.values())],
        cwd=clone,
        env=os.environ | {"KUBECACHEDIR": str(clone / "cache"), "MAKEFLAGS": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    outputs = (" ".join(each.split()) for each in result.stdout.split(NEXT_STEP))
    shown = dict(zip(steps, outputs, strict=True))

    assert "Joulie may limit 0 of 5 nodes" in shown["Start a cluster"]
    checks = shown["Ask what stands in the way"]
    assert re.findall(r"warning (\w+)", checks) == ["Policy", "Sleep", "Movable"]
    assert 9 < float(re.search(r"slowdown ([\d.]+)% at worst", shown["Limit one node"])[1]) <= 10
    assert re.search(r"Saved an estimated .* default [\d.]+ ", shown["Read what was saved"])
    assert "2 performance" in shown["Protect a job"]
    assert float(re.search(r"saving of adaptive: ([\d.]+) %", shown["Predict a week"])[1]) > 30
    assert (clone / "out/mine/report/report.html").is_file()
    assert "confirmed as found on 5 nodes" in shown["Undo everything"]
