"""Removes one safeguard at a time from a copy of the source, and requires the checker to notice.

python -m tests.faults.safeguards [NAME...]
"""

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joulie
from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.faults.campaign import open_campaign
from tests.support.scratch import scratch_directory

SOURCE = Path(joulie.__file__).parent
_MOST_BURSTS = 8


class Safeguard(NamedTuple):
    promise: str
    edits: tuple[tuple[str, str, str], ...]  # a file, a text in it, and what replaces that
    burst: tuple[tuple[str, str], ...] = ()  # without one, only the release can show it


SAFEGUARDS = {
    "ceiling-outlasts-twin": Safeguard(
        "budget",
        (("nodecontrol/desired_state.py", "now.stopping, now.ceiling)", "now.stopping, None)"),),
        (("cordon a node", "gpu-0"), ("cordon a node", "gpu-1"), ("change a limit", "gpu-rack")),
    ),
    "look-for-pods": Safeguard(
        "sleep",
        (
            ("controller/sleep/bound_pods.py", "not _is_daemon_or_static(pod):", "False:"),
            (
                "controller/sleep/controller.py",
                "self._state.pods.on(name).occupied else",
                "False else",
            ),
            ("control/sleep.py", " or self._state.pods.on(name).occupied:", ":"),
        ),
        (("pod on a closing node", "late"),),
    ),
    "keep-other-taints": Safeguard(
        "foreign marks",
        (("guard/marks.py", "[t for t in node.spec.taints if t not in owned]", "[]"),),
        (("overload a node", "load-web-0"),),
    ),
    "lift-for-performance": Safeguard(
        "performance",
        (
            # Waiting pods too, or the node would be promoted before the pod reaches it.
            (
                "controller/cache.py",
                "set_pod(key, new)",
                "set_pod(key, new and replace(new, demand=Demand(False, *new.requests)))",
            ),
        ),
        (("performance pod on an eco node", "extender"),),
    ),
    "remember-the-original": Safeguard(
        "release",
        (("agent/limit_writer.py", "(str(record.original)", "(str(record.written[-1])"),),
    ),
}


def copy_without(safeguard, directory):
    package = directory / "joulie"
    shutil.copytree(SOURCE, package)
    for file, old, new in safeguard.edits:
        (package / file).write_text((package / file).read_text().replace(old, new))


def failures_without(safeguard):
    def noticed():
        return [each for each in campaign.failures if each.startswith(safeguard.promise)]

    with scratch_directory() as directory:
        copy_without(safeguard, directory / "source")
        os.environ["PYTHONPATH"] = str(directory / "source")  # for the services
        with open_campaign(directory, 1, partial(print, flush=True)) as campaign:
            campaign.converge()
            for _ in range(_MOST_BURSTS):
                if noticed() or not (safeguard.burst and campaign.burst_of(*safeguard.burst)):
                    break
            if not safeguard.burst:
                campaign.release()
    return noticed()


def main():
    names = sys.argv[1:] or list(SAFEGUARDS)
    if unknown := set(names) - SAFEGUARDS.keys():
        sys.exit(f"no safeguard {min(unknown)}; choose from {', '.join(SAFEGUARDS)}")
    found = {name: failures_without(SAFEGUARDS[name]) for name in names}
    board = Scoreboard("Failures with a safeguard removed")
    for name, failures in found.items():
        board.at_least(f"{name}: {SAFEGUARDS[name].promise}", len(failures), 1)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
