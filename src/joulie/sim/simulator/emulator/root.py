"""The directory that holds the trees: its lock, the GPU tool, and whose tree each one is.

This is version 1 of the layout under `SIM_HWEMU_ROOT`.

- `<node>/sys/` holds powercap, cpufreq, the CPU topology, PCI, DRM and hwmon. An agent takes it as
  `HOST_SYS_ROOT` and `HWEMU_SYS_ROOT`.
- `<node>/proc/` holds `cpuinfo`, `meminfo`, `stat` and the boot id. An agent takes it as
  `HOST_PROC_ROOT`.
- `<node>/bin/` holds the GPU tools, as links to `lib/fakesmi`. It belongs in an agent's `PATH`.
- `<node>/state/` holds what those tools read and write. An agent takes it as `HWEMU_STATE_ROOT`.
  `powered_down` exists there while the node is not up.
- `<node>/state/hwemu.json` has `version`, `node`, `profile` and a `digest` of the profile's values.
- `<node>/state/kubelet.sock` serves the pod-resources API of a node with GPUs, and names each card
  as a whole one. An agent takes it as `POD_RESOURCES_SOCKET`.
- `<node>/state/busy_cpu` and `busy_gpu` put a full load on the node while a process holds an
  exclusive `flock` on them, as `joulie selftest` does.
- `<node>/dev/nvidiactl` marks an NVIDIA node.
- `facility-ledger.json` has `version`, `countingSince` and the joules of the site, each rack and
  each node's parts.
"""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from joulie.api.errors import InputError, JoulieError
from joulie.sim.simulator.emulator import disk
from joulie.sim.simulator.emulator.layout import READ_ONLY
from joulie.sim.simulator.fakesmi.executable import executable
from joulie.sim.world.profiles.cluster import SpecNode

_IDENTITY = "state/hwemu.json"
_DRAFT = ".hwemu.json"


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Make the root if need be, and keep other simulators out of it during the block."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = os.open(root / ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    except OSError as exc:
        raise InputError(f"SIM_HWEMU_ROOT: {root}: {exc.strerror}; choose another") from exc
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as exc:
            remedy = "stop it, or set SIM_HWEMU_ROOT otherwise"
            raise JoulieError(f"another simulator is using {root}; {remedy}") from exc
        yield
    finally:
        os.close(lock)


def install_fakesmi(root: Path, source: Path | None) -> None:
    """Put the fake GPU tool in the root's `lib`: the builtin one, or the program at `source`."""
    try:
        program = source.read_bytes() if source else executable()
    except OSError as exc:
        raise InputError(f"SIM_FAKESMI_SOURCE: {source}: {exc.strerror}; or unset it") from exc
    target, draft = root / "lib" / "fakesmi", root / "lib" / ".fakesmi"
    if not target.is_file() or target.read_bytes() != program:
        target.parent.mkdir(exist_ok=True)
        draft.write_bytes(program)
        draft.chmod(0o755)
        draft.replace(target)


def claim_trees(root: Path, nodes: Iterable[SpecNode]) -> None:
    """Mark each node's directory as its own. If any is another's, none is touched."""
    identities = {root / node.name: _identity(node) for node in nodes}
    found = ((path, _difference(path, identity)) for path, identity in identities.items())
    if lines := [mismatch(path, difference) for path, difference in found if difference]:
        raise JoulieError("\n".join(lines))
    for path, identity in identities.items():
        if not (path / _IDENTITY).exists():
            (path / _IDENTITY).parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(identity) + "\n"
            disk.replace(str(path / _IDENTITY), str(root / _DRAFT), text, READ_ONLY)


def mismatch(directory: Path, difference: str) -> str:
    """Return the message, with its remedy, for a tree that cannot be resumed."""
    return (
        f"node {directory.name}: {difference}; stop the agent that uses {directory}, "
        "delete that directory, and start again"
    )


def _identity(node: SpecNode) -> dict[str, object]:
    return {"version": 1, "node": node.name, "profile": node.pool.profile, "digest": node.digest}


def _difference(directory: Path, wanted: dict[str, object]) -> str:
    state = directory / "state"
    if directory.is_symlink() or state.is_symlink() or directory.is_file():
        return "its tree is not a plain directory"
    try:
        found = dict(json.loads((directory / _IDENTITY).read_bytes()))
    except FileNotFoundError:
        is_bare = all(entry == state for entry in directory.glob("*"))
        return "" if is_bare else f"its directory has no {_IDENTITY}, so it is no tree of ours"
    except (OSError, ValueError, TypeError):
        return f"its {_IDENTITY} cannot be read"
    for key in ("version", "node", "profile"):
        if found.get(key) != wanted[key]:
            return f"its tree was made for {key} {found.get(key)}, not {wanted[key]}"
    return "" if found == wanted else "its profile or overrides changed since its tree was made"
