"""`make e2e`: builds the images, boots two guests, and installs the charts on their kubelets."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from joulie.sim.sandbox.binaries import ensure_binaries
from joulie.sim.sandbox.reaper import leave_no_process_behind
from tests.e2e import guest, images
from tests.e2e.cluster import RealCluster
from tests.e2e.walkthrough import Walkthrough

# Each program, and the Debian package that has it.
_PROGRAMS = {
    "buildah": "buildah",
    "mmdebstrap": "mmdebstrap",
    "qemu-system-x86_64": "qemu-system-x86",
    "mke2fs": "e2fsprogs",
    "socat": "socat",
}


def say(line):
    print(line, flush=True)  # noqa: T201


def main():
    parser = argparse.ArgumentParser(prog="make e2e", description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path("out/e2e"), help="where logs are kept")
    parser.add_argument("--gpus-only", action="store_true", help="run only the step with GPUs")
    options = parser.parse_args()
    logs = options.logs
    if missing := [package for name, package in _PROGRAMS.items() if not shutil.which(name)]:
        sys.exit(f"make e2e needs more programs: apt-get install {' '.join(missing)}")
    if os.geteuid() or platform.machine() != "x86_64":
        sys.exit("make e2e needs root on x86-64, to build the images and the guests' disk")

    with tempfile.TemporaryDirectory(prefix="joulie-e2e-") as name:
        directory = Path(name)
        (directory / "logs").mkdir()
        cluster = RealCluster(directory, ensure_binaries())
        try:
            with timed("in all"), cluster.bmc.serving():
                run(cluster, options.gpus_only)
        except Exception:
            with suppress(Exception):  # whatever failed may be what would tell us
                cluster.save_state()
            raise
        finally:
            cluster.plane.processes.stop_all(grace=0)
            shutil.copytree(directory / "logs", logs, dirs_exist_ok=True)
            say(f"The logs are in {logs}.")
    say("Every step passed.")


def run(cluster, gpus_only):
    with timed("build the images"):
        guest.unpack_root(cluster.root, cluster.plane.binaries / "kubelet")
        images.build(cluster.directory, cluster.root)
    with timed("boot the guests"):
        cluster.start()
    with timed("import the images"):
        cluster.import_images()
    walkthrough = Walkthrough(cluster)
    for step in [walkthrough.limit_each_gpu] if gpus_only else walkthrough.steps:
        with timed(step.__name__.replace("_", " ")):
            step()


@contextmanager
def timed(title):
    started = time.monotonic()
    yield
    say(f"{time.monotonic() - started:5.0f} s  {title}")


if __name__ == "__main__":
    leave_no_process_behind()
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
