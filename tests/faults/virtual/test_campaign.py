"""One whole episode, and the command."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.virtual import __main__ as command
from tests.faults.virtual.checker import STAKES
from tests.faults.virtual.episode import Episode

SEED = 1


@pytest.fixture(scope="module")
def episode():
    episode = Episode(SEED)
    episode.run()
    return episode


@pytest.mark.slow
def test_an_episode_puts_the_promises_at_stake_and_breaks_none(episode):
    findings = episode.checker.findings
    assert list(findings.broken.values()) == []
    assert episode.world.effective.total() > 50
    assert [name for name in STAKES if not findings.stakes[name]] == []


@pytest.mark.slow
def test_a_seed_gives_the_same_trace_in_a_process_that_hashes_differently(episode):
    other = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    again = subprocess.run(
        [sys.executable, "-m", "tests.faults.virtual", "--episode", str(SEED)],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYTHONHASHSEED": other},
        capture_output=True,
        text=True,
        check=True,
    )
    assert again.stdout.splitlines() == episode.world.trace


def short_campaign(monkeypatch, *, breaks):
    async def story(episode):
        episode.world.effective["reboot"] += 1
        episode.world.note(f"drew {(drawn := episode.world.chance.random())}")
        if breaks:
            episode.checker.findings.stakes.update(STAKES)
            episode.checker.fail("shutdown", "cpu-0", f"drew {drawn}")

    monkeypatch.setattr(Episode, "_campaign", story)


def test_a_broken_promise_fails_the_command_and_says_how_to_repeat_it(monkeypatch, capsys):
    short_campaign(monkeypatch, breaks=True)
    assert command.main(["--faults", "1"]) == 1
    breach, advice, *_ = capsys.readouterr().out.splitlines()
    assert command.main(advice.removeprefix(f"Repeat it: {command.COMMAND}").split()) == 1
    *trace, last = capsys.readouterr().out.splitlines()
    assert last == breach
    assert any("BROKEN shutdown" in line for line in trace)


def test_a_campaign_fails_if_a_promise_was_never_at_stake(monkeypatch, capsys):
    short_campaign(monkeypatch, breaks=False)
    assert command.main(["--faults", "1"]) == 1
    assert "Never at stake" in capsys.readouterr().out
