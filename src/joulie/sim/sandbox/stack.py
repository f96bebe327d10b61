"""Brings a whole sandbox up, and takes it down."""

import fcntl
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from joulie.api.errors import InputError, JoulieError
from joulie.sim.sandbox.binaries import ensure_binaries
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.sandbox.processes import Processes

if TYPE_CHECKING:  # `down` needs none of the simulation
    from joulie.sim.sandbox.deployment import SandboxDeployment

_LOCK_FILE = "sandbox.lock"
_OWN_ENTRIES = ("state", "logs", "kubeconfig", "endpoints.json")


def up(
    directory: Path, deployment: "SandboxDeployment | None", announce: Callable[[str], None]
) -> dict[str, str]:
    """Start a bare control plane, or one with contents, and give the URL of each part.

    Whatever ends this early, an interrupt included, stops all that it had started.
    """
    binaries = ensure_binaries()
    with _claimed(directory):
        plane = ControlPlane(directory, binaries)
        try:
            announce("etcd and kube-apiserver")
            plane.start_api()
            endpoints = {"kube-apiserver": plane.server}
            announce("kube-controller-manager")
            plane.start_controller_manager()
            if deployment:
                endpoints |= deployment.start(plane, announce)
            # Last, so that no pod is placed before the extender can answer for it.
            announce("kube-scheduler")
            weight = deployment.extender_weight if deployment else 0
            url = endpoints.get("extender", "") if weight else ""
            plane.start_scheduler(url, weight=weight, preemptVerb="preempt")
            document = json.dumps({"version": 1, "endpoints": endpoints}, indent=2)
            (directory / "endpoints.json").write_text(document + "\n")
        except BaseException:
            plane.processes.stop_all(grace=0)
            raise
    return endpoints


def down(directory: Path) -> int:
    """Stop every process, keep the logs, and give the number stopped."""
    if not (directory / _LOCK_FILE).is_file():
        return 0
    with _locked(directory):
        processes = Processes(directory)
        running = len(processes.running())
        processes.stop_all()
        _remove(directory, "state", "kubeconfig", "endpoints.json")
    return running


@contextmanager
def _claimed(directory: Path) -> Iterator[None]:
    """Clear out an earlier sandbox, but never files of the same names that are not ours."""
    if not (directory / _LOCK_FILE).exists():
        for name in _OWN_ENTRIES:
            if (directory / name).exists():
                raise InputError(f"{directory / name} is in the way; choose another --dir")
    with _locked(directory):
        if Processes(directory).running():
            raise JoulieError(f"a sandbox already runs in {directory}; `joulie sandbox down` first")
        _remove(directory, *_OWN_ENTRIES)
        yield


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = (directory / _LOCK_FILE).open("w")
    except OSError as exc:
        raise InputError(f"{directory}: {exc.strerror}; choose another --dir") from exc
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _remove(directory: Path, *names: str) -> None:
    for path in (directory / name for name in names):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
