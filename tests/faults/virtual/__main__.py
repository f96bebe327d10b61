"""The fault campaign in virtual time: see docs/contributing/faults.md."""

import argparse
import random
import sys
from collections import Counter
from functools import partial

from tests.faults.virtual.checker import STAKES, Findings
from tests.faults.virtual.episode import Episode
from tests.faults.virtual.faults import WEIGHTS

COMMAND = "python -m tests.faults.virtual"
_HOW = "excused", "not excused"
say = partial(print, flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="gives the seeds of the episodes")
    parser.add_argument("--faults", type=int, default=10_000, help="the least number of faults")
    parser.add_argument("--episode", type=int, help="run only this episode, and print its trace")
    options = parser.parse_args(arguments)
    if options.episode is None:
        return campaign(options.seed, options.faults)
    episode = Episode(options.episode)
    broken = episode.run().broken
    say(*episode.world.trace, *broken.values(), sep="\n")
    return int(bool(broken))


def campaign(seed, least_faults):
    seeds, faults, findings = random.Random(seed), Counter(), Findings()
    episodes = broken = seconds = 0
    while faults.total() < least_faults:
        episode = Episode(own_seed := seeds.randrange(10**9))
        found = episode.run()
        findings.add(found)
        faults += episode.world.effective
        episodes, broken = episodes + 1, broken + len(found.broken)
        seconds += episode.world.now
        if found.broken:
            say(*found.broken.values(), f"Repeat it: {COMMAND} --episode {own_seed}", sep="\n")
    say(f"Fault campaign in virtual time, seed {seed}: {episodes} episodes, {seconds / 3600:.1f} h")
    _table("Faults that took effect", {name: faults[name] for name in WEIGHTS})
    _table("At stake", {name: findings.stakes[name] for name in STAKES})
    _table("Seconds of a budget", _with_zeros(findings.seconds), digits=1)
    _table("Highest, unclipped", dict(sorted(findings.highest.items())), digits=1)
    untried = [name for name in STAKES if not findings.stakes[name]]
    if untried:
        say(f"Never at stake, so nothing is shown: {', '.join(untried)}. Ask for more faults.")
    say(f"{faults.total():,} faults, {broken} broken promises")
    return int(bool(broken or untried))


def _with_zeros(seconds):
    over = [f"{what} over, {how}" for what in ("hardware limits", "wall power") for how in _HOW]
    return {state: seconds[state] for state in ("in all", "with an excuse at hand", *over)}


def _table(title, figures, digits=0):
    say(title)
    for name, figure in figures.items():
        say(f"  {name:<50}{figure:>10,.{digits}f}")


if __name__ == "__main__":
    sys.exit(main())
