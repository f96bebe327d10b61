"""Gives each of Joulie's services a wall clock that the campaign can set, and no other process.

Python imports this at its start, since the campaign puts this directory on PYTHONPATH. The offset
is in a file of the service's name, and is read each time, so that the clock can jump.
"""

import os
import sys
import time

if sys.orig_argv[1:3] == ["-m", "joulie"] and (_directory := os.environ.get("CAMPAIGN_CLOCKS")):
    _part = "-".join(filter(None, [sys.orig_argv[3], os.environ.get("NODE_NAME")]))
    _file = os.open(f"{_directory}/{_part}", os.O_RDONLY | os.O_CREAT, 0o600)
    _true_time_ns = time.time_ns
    time.time_ns = lambda: _true_time_ns() + 10**9 * int(os.pread(_file, 32, 0) or 0)
    time.time = lambda: time.time_ns() / 1e9
