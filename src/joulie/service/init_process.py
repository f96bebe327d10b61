"""Lets a container's first process end on SIGTERM. It is imported first, so it imports little."""

import os
import signal


def exit_on_sigterm() -> None:
    """Give PID 1 the default action that other processes have, until a service installs its own.

    Linux discards a signal for which PID 1 has no handler, and the kubelet sends only one.
    """
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
