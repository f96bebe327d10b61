"""Removes one safeguard at a time from a copy of the source, and requires the checker to notice.

python -m tests.faults.safeguards [NAME...]
"""

import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joulie
from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.faults.campaign import open_campaign
from tests.support.scratch import scratch_directory

SOURCE = Path(joulie.__file__).parent
_MOST_SECONDS = 240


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
    "wake-for-pending-pods": Safeguard(
        "stranded",
        (("control/sleep.py", "in demand.spare or name in demand.pending", "in demand.spare"),),
        (("pod for a sleeping node", "pinned"),),
    ),
    "start-held-jobs": Safeguard(
        "late Job",
        (("controller/grid/job_patcher.py", "start and _start(job, start, now)", "None"),),
        (("add a node", "new"),),
    ),
    "resume-suspended-jobs": Safeguard(
        "lost Job",
        (("controller/grid/job_patcher.py", " or info.uid in self._resume:", ":"),),
        (("add a node", "new"),),
    ),
    "account-for-the-outage": Safeguard(
        "energy",
        (("controller/energy/loop.py", "await self.writer.resume(now), math", "now, math"),),
        (("kill a service", "controller"),),
    ),
    "untaint-unmanaged-nodes": Safeguard(
        "taints",
        (("control/taints.py", "in before.items() ^ ranks.items() if rank}", "in ()}"),),
        (("relabel a node", "web-1"), ("relabel a node", "web-2"), ("relabel a node", "gpu-2")),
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
            until = time.monotonic() + _MOST_SECONDS
            while safeguard.burst and not noticed() and time.monotonic() < until:
                campaign.burst_of(*safeguard.burst)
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
