"""The example scenarios, which `make bench` runs in full."""

from pathlib import Path

import pytest

from benchmarks.bench_agreement import differing_settings, run_in_replay
from joulie.sim.scenario.plan import read_plan

EXAMPLES = Path(__file__).parents[3] / "examples/scenarios"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_examples_are_valid(path):
    plan = read_plan(path)
    assert (plan.scenario.name, plan.notes) == (path.stem, [])


@pytest.mark.slow
def test_adaptive_has_the_same_settings_in_the_sandbox_as_in_replay(tmp_path):
    path = EXAMPLES / "adaptive-against-none.yaml"
    replayed = run_in_replay(tmp_path, path, "adaptive")["adaptive"]["settings"]
    assert differing_settings(path, "adaptive", replayed) == set()
