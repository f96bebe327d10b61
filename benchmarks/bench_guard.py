"""The guard's resident memory, after tainting, untainting and being scraped many times."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.fleet import control_plane
from benchmarks.report import Scoreboard
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.reaper import leave_no_process_behind
from joulie.sim.sandbox.roles import ROLES
from tests.guard.rig import BUSY, CALM, Host
from tests.support.cluster import Service
from tests.support.waiting import eventually

CYCLES = 25
TARGET_MB = 60

# `joulie guard`, but for the place of the service account, which only root could write.
AS_IN_A_POD = """
import pathlib, sys
from joulie.cli.main import main
from joulie.kube import credentials
credentials.SERVICE_ACCOUNT_DIR = pathlib.Path(sys.argv.pop(1))
main()
"""


def peak_megabytes(plane, host, python_args, environ):
    guard = Service("guard", f"{LOOPBACK}:{free_port()}", plane.processes)
    environ = host.environ | environ | {"METRICS_ADDR": guard.address}
    command = [sys.executable, *python_args, "guard", "--config", host.config_file]
    plane.processes.start(guard.name, command, environ)
    plane.processes.wait_until_ready(guard.name, f"{guard.url}/readyz")
    for load in [BUSY, CALM] * CYCLES:
        host.set_load(load)
        eventually(lambda load=load: guard.metric("joulie_guard_tainted") == (load == BUSY))
    peak = guard.peak_megabytes
    guard.stop()
    return peak


def measure(cluster, directory, board):
    plane = cluster.plane
    cluster.add_node("n1")
    host = Host(directory, "n1")
    host.configure(pollInterval="50ms", cooldownPeriod="100ms", maxTaintedNodes=3)
    kubeconfig = plane.add_account("joulie-guard", ROLES["guard"])
    host.write("account/token", json.loads(kubeconfig.read_text())["users"][0]["user"]["token"])
    host.write("account/ca.crt", plane.identities.ca_file.read_text())
    in_cluster = {
        "KUBERNETES_SERVICE_HOST": LOOPBACK,
        "KUBERNETES_SERVICE_PORT": plane.server.rpartition(":")[2],
    }
    for name, python_args, environ in (
        ("a service account", ["-c", AS_IN_A_POD, host.root / "account"], in_cluster),
        ("a kubeconfig", ["-m", "joulie"], {"KUBECONFIG": kubeconfig}),
    ):
        peak = peak_megabytes(plane, host, python_args, environ)
        board.at_most(f"peak resident memory with {name}", peak, TARGET_MB, "MB")


def main():
    board = Scoreboard(f"Guard, over {CYCLES} taints and removals")
    with tempfile.TemporaryDirectory() as directory, control_plane() as cluster:
        measure(cluster, Path(directory), board)
    board.finish()


if __name__ == "__main__":
    leave_no_process_behind()
    main()
