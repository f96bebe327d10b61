"""Runs the tool that the program's name says, once the node has all that the tool needs."""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from .host import ToolExit, ToolHost

_MODULES = {"nvidia-smi": ".nvidia_smi", "rocm-smi": ".rocm_smi", "amd-smi": ".amd_smi"}
_NOT_FOUND = 127
_HANG_POLL_SECONDS = 0.1


def main() -> None:
    """Run the tool under whose name the program was called, and exit with its code."""
    tool, host = Path(sys.argv[0]).name, ToolHost(os.environ)
    try:
        variant = _check_installed(tool, host)
        while (host.state / "tool_hang").exists():
            time.sleep(_HANG_POLL_SECONDS)
        import_module(_MODULES[tool], __package__).run(sys.argv[1:], host, variant)
    except ToolExit as end:
        if end.message:
            (sys.stderr if end.stderr else sys.stdout).write(end.message.rstrip("\n") + "\n")
        sys.exit(end.code)


def _check_installed(tool: str, host: ToolHost) -> str:
    """Gives the tool's variant."""
    path = host.state / "tools.json"
    absent = ToolExit(
        _NOT_FOUND, f"fakesmi: {tool} is not installed on this emulated node", stderr=True
    )
    try:
        listing = json.loads(path.read_bytes())
        if listing["schemaVersion"] != 1:
            raise ValueError("schemaVersion is not 1")
        if tool not in _MODULES or tool not in listing["tools"]:
            raise absent
        entry = listing["tools"][tool]
        for need in entry.get("requires") or ():
            if not any((host.rootfs / each.lstrip("/")).exists() for each in need["paths"]):
                raise ToolExit(int(need["exit"]), str(need.get("stderr") or ""), stderr=True)
        return str(entry.get("variant", ""))
    except FileNotFoundError:
        raise absent from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as exc:
        remedy = "restart the simulator without this node's tree"
        raise ToolExit(1, f"fakesmi: cannot use {path} ({exc!r}); {remedy}", stderr=True) from exc
