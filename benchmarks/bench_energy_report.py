"""`kubectl joulie energy` on 400 days of 2,000 namespaces, from its start to its last line."""

import json
import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.fleet import control_plane, fill
from benchmarks.report import Scoreboard
from joulie.api.energy import DAY_LABEL
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.plugin.accounts import ACCOUNTS, account
from tests.support.waiting import eventually

DAYS = 400
NAMESPACES = 2000
TARGET_SECONDS, TARGET_WEEK_SECONDS, TARGET_MB = 30, 3, 150


def measured(cluster, *args):
    """The wall seconds, the plugin's own CPU seconds and peak megabytes, and the output."""
    command = [Path(sys.executable).with_name("kubectl-joulie"), *args]
    environ, start = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}, time.perf_counter()
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    cpu = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu, usage.ru_maxrss * 1024 / 1e6, output


def main():
    board = Scoreboard(f"kubectl joulie energy: {DAYS} days of {NAMESPACES:,} namespaces")
    today, chance = datetime.now(UTC).date(), random.Random(1)
    cached = f"?resourceVersion=0&labelSelector={DAY_LABEL}="
    with control_plane() as cluster:
        fill(cluster, nodes=1, twins=True)
        _, bare_cpu, _, _ = measured(cluster, "status")
        for ago in range(DAYS):
            rows = {f"namespace-{index}": chance.uniform(0, 50) for index in range(NAMESPACES)}
            day = today - timedelta(ago)
            cluster.post(ACCOUNTS, account(day, rows, 9000, terms={"timeZone": "UTC"}))
        assert eventually(lambda: cluster.get(f"{ACCOUNTS}{cached}{day:%Y%m%d}")["items"], 600)
        for flags in ("-o json", "-o html --idle shared"):
            wall, cpu, mb, out = measured(cluster, "energy", f"--since={DAYS + 1}d", *flags.split())
            assert out.count(b"namespace-") == NAMESPACES
            board.at_most(f"All days, {flags}", wall, TARGET_SECONDS, "s")
            board.note("  CPU time of the plugin alone", cpu, "s")
            board.at_most("  Its peak memory", mb, TARGET_MB, "MB")
        wall, _, _, out = measured(cluster, "energy", "-o", "json")
        assert len(json.loads(out)["days"]) == 7
        board.at_most("The last 7 days", wall, TARGET_WEEK_SECONDS, "s")
        _, cpu, _, out = measured(cluster, "status")
        assert b" kWh since " in out
        board.note("CPU time of status on one node, without accounts", bare_cpu, "s")
        board.note("  and with them", cpu, "s")
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
