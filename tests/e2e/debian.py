"""Debian root file systems for the images' base and for the guests, built once and cached."""

import hashlib

from joulie.sim.sandbox.binaries import cache_directory
from tests.e2e.commands import run

_SUITE = "bookworm"  # its Python is 3.11, as in the Dockerfile's own base
BASE = (
    "python3",
    "python3-pip",
    "python3-venv",
    "python-is-python3",
    "libstdc++6",
    "ca-certificates",
)
GUEST = (
    "linux-image-amd64",
    "systemd-sysv",
    "dbus",  # logind needs it to act on the power button
    "udev",
    "qemu-guest-agent",
    "containerd",
    "runc",
    "containernetworking-plugins",
    "iptables",
    "busybox-static",
)


def tarball(directory, packages):
    """The path of a tar file that holds the essential packages and these."""
    key = hashlib.sha256(repr((_SUITE, packages)).encode()).hexdigest()[:8]
    path = cache_directory() / f"debian-{key}.tar"
    if not path.exists():
        draft = path.with_suffix(".draft.tar")
        options = ["--variant=essential", f"--include={','.join(packages)}"]
        run(directory, "mmdebstrap", *options, _SUITE, draft)
        draft.replace(path)
    return path
