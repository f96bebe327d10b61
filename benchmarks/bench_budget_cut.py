"""A binding PowerBudget is cut by a quarter, on busy emulated nodes with real agents."""

import time

from benchmarks.report import Scoreboard
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.faults.lab import open_lab
from tests.support.cluster import BUDGETS
from tests.support.scratch import scratch_directory
from tests.support.specs import pool, write_spec
from tests.support.waiting import eventually

CUTS = 5
FIRST_LIMIT_OF_UNCAPPED = 0.95
WATCH_SECONDS = 10
WITHOUT_CONTROLLER_SECONDS = 30
POOLS = (pool("nvidia-h100-sxm-4gpu", "gpu", 4), pool("intel-xeon-2s-rapl", "web", 2))
# No policy caps a reserved node, so only the budget holds these back.
DEFAULTS = {"baseLoad": {"cpuUtil": 1, "gpuUtil": 1}, "labels": {"joulie.io/reserved": "true"}}
SETTINGS = {"SIM_EMULATE_TICK": "250ms", "RECONCILE_INTERVAL": "20s"}


def wall_watts(lab):
    return lab.snapshot().facility.it.power_w


def watch(lab, seconds):
    """(seconds from now, watts at the wall)"""
    began, readings = time.monotonic(), []
    while time.monotonic() - began < seconds:
        watts = wall_watts(lab)
        readings.append((time.monotonic() - began, watts))
        time.sleep(0.1)
    return readings


def set_limit(lab, watts):
    lab.request("PATCH", f"{BUDGETS}/site", {"spec": {"limitWatts": watts}})


def cut(lab, before, after):
    """Gives the watts before the cut, and the time from which they stayed under it."""
    set_limit(lab, before)
    eventually(lambda: after < wall_watts(lab) <= before)
    drawn = watch(lab, 5)[-1][1]
    began = time.monotonic()
    set_limit(lab, after)
    writing = time.monotonic() - began
    readings = watch(lab, 1.5 * WATCH_SECONDS)
    last_over = max((i for i, (_, watts) in enumerate(readings) if watts > after), default=-1)
    return drawn, writing + readings[min(last_over + 1, len(readings) - 1)][0]


def main():
    board = Scoreboard("A budget cut by 25 %: 4 GPU and 2 CPU nodes, emulated, at full load")
    with scratch_directory() as directory:
        spec = write_spec(directory, *POOLS, defaults=DEFAULTS)
        with open_lab(directory, spec, SETTINGS) as lab:
            uncapped = wall_watts(lab)
            before = round(FIRST_LIMIT_OF_UNCAPPED * uncapped)
            after = round(0.75 * before)
            head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget"}
            budget = {
                "metadata": {"name": "site"},
                "spec": {"nodeSelector": {}, "limitWatts": before},
            }
            lab.request("POST", BUDGETS, head | budget)
            drawn, seconds = zip(*(cut(lab, before, after) for _ in range(CUTS)), strict=True)
            lab.kill("controller")
            orphaned = watch(lab, WITHOUT_CONTROLLER_SECONDS)
            lab.start("controller")
            restarted = watch(lab, WATCH_SECONDS)
    board.note("wall power without a budget", uncapped, "W")
    board.at_most("wall power under the first limit", max(drawn), before, "W")
    board.note(f"time until under the cut limit, best of {CUTS}", min(seconds), "s")
    board.at_most(f"time until under the cut limit, worst of {CUTS}", max(seconds), 10, "s")
    for name, readings in (("with the controller killed", orphaned), ("after it", restarted)):
        board.at_most(f"highest wall power {name}", max(w for _, w in readings), after, "W")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
