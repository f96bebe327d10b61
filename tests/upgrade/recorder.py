"""`recorder.py MACHINES LOG ARGUMENTS...` runs `joulie ARGUMENTS...` and logs the power limits.

Sampling could miss a limit that is lifted and put back at once. So this reads every emulated
machine's limits just before the process opens a file of theirs for writing or starts a GPU tool.
Every value that a limit takes is then either in the log or still in force.

Its first line of output is the directory from which it imports Joulie.
"""

import fcntl
import json
import os
import runpy
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = "sys/class/powercap/intel-rapl:?"
_GPUS = "state/nvml/gpu*"


def record(machines, log):
    """Append the state of every machine to the log."""
    # While the lock is held no agent can begin a write, so the states belong to one moment.
    with log.open("a") as lines:
        fcntl.flock(lines, fcntl.LOCK_EX)
        trees = sorted(path.parent for path in machines.glob("*/sys"))
        lines.write(json.dumps({tree.name: _state(tree) for tree in trees}) + "\n")


def history(machines, log):
    """Every logged state of the machines. The last is that of now."""
    record(machines, log)
    finished = log.read_text().rpartition("\n")[0]
    return [json.loads(line) for line in finished.splitlines()]


def _state(tree):
    state = {
        "on": not (tree / "state/powered_down").exists(),
        "cpu": [_package_watts(zone) for zone in sorted(tree.glob(_PACKAGES))],
        "gpu": [_number(gpu / "power_limit_mw") / 1e3 for gpu in sorted(tree.glob(_GPUS))],
        "ceiling": None,
    }
    with suppress(FileNotFoundError):
        journal = tree / "var/lib/joulie" / f"{tree.name}.json"
        state["ceiling"] = json.loads(journal.read_text()).get("ceiling")
    return state


def _package_watts(zone):
    if not _number(zone / "enabled"):
        return float("inf")
    return _number(zone / "constraint_0_power_limit_uw") / 1e6


def _number(path):
    # A GPU tool empties the file before it writes. An agent leaves the tail of a longer value.
    while not (words := path.read_text().split()):
        time.sleep(0.01)
    return int(words[0])


def main(machines, log, *arguments):
    sysfs = tuple(f"{path}/" for path in Path(machines).glob("*/sys"))

    def before(event, details):
        opens = event == "open" and str(details[0]).startswith(sysfs)
        if event == "subprocess.Popen" or (opens and details[2] & (os.O_WRONLY | os.O_RDWR)):
            record(Path(machines), Path(log))

    print(Path(find_spec("joulie").origin).parents[1], flush=True)  # noqa: T201
    sys.addaudithook(before)
    sys.argv[1:] = arguments
    runpy.run_module("joulie", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
