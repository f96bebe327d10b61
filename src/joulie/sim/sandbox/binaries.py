"""Fetches the control plane's programs from conda-forge into the user's cache, once."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from pathlib import Path

from joulie.api.errors import InputError, JoulieError

_PACKAGES = (
    "kubernetes-server 1.34.*",
    "kubernetes-client 1.34.*",
    "etcd",
    "kubernetes-helm",
    "prometheus",
)
_NEEDED = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "prometheus")


def cache_directory() -> Path:
    """Return Joulie's directory in the user's cache, creating it if need be."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "joulie"
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def ensure_binaries() -> Path:
    """Return the directory of the control plane's programs, installing them if need be.

    `JOULIE_SANDBOX_BIN` names a directory to use instead.
    """
    if own := os.environ.get("JOULIE_SANDBOX_BIN"):
        if missing := [name for name in _NEEDED if not shutil.which(name, path=own)]:
            raise InputError(f"JOULIE_SANDBOX_BIN: {own} lacks {', '.join(missing)}; add them")
        return Path(own).absolute()

    cache = cache_directory()
    prefix = cache / f"control-plane-{hashlib.sha256(repr(_PACKAGES).encode()).hexdigest()[:8]}"
    complete = prefix / ".complete"
    with (cache / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            sys.stderr.write(f"Installing the control plane (about 800 MB, once) into {prefix}\n")
            asyncio.run(_install(prefix, cache / "packages"))
            complete.touch()
    return prefix / "bin"


async def _install(prefix: Path, package_cache: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            ["conda-forge"], _PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(
            records, prefix, cache_dir=package_cache, show_progress=sys.stderr.isatty()
        )
    except Exception as exc:  # rattler's errors share no narrower base
        raise JoulieError(
            f"cannot install the control plane from conda-forge: {exc}; check the network, "
            "or set JOULIE_SANDBOX_BIN to a directory that holds " + ", ".join(_NEEDED)
        ) from exc
