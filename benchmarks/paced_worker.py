"""A process that hashes and waits, counts its steps, and computes only as fast as a GPU's clock.

It may compute for `duty` of the time at the card's top clock, and for proportionally less under a
ceiling. Its waits do not depend on the clock. The counter is served on two ports, so that one can
go on when SIGUSR1 has closed the other.
"""

import argparse
import hashlib
import signal
import statistics
import time
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, start_http_server

COUNTER = "steps_total"
STEP_SECONDS = 0.005  # short, so that whole steps hardly round the count of a second
CATCH_UP_SECONDS = 0.5
# After a longer sleep the hashing itself is slower, so a ceiling would cost more than its share.
NAP_SECONDS = 0.0005
TRIAL_BYTES = 100_000


def clock_of(card):
    """An emulated card's ceiling as a share of its top clock; None in the midst of a write."""
    lock = (card / "locked_gpu_clocks").read_text().strip()
    if lock == "none":
        return 1.0
    top = int((card / "clocks_max_sm_mhz").read_text())
    return int(lock.split(",")[1]) / top if lock else None


def compute(data):
    """Gives the CPU time that it took."""
    began = time.thread_time()
    hashlib.md5(data, usedforsecurity=False).digest()
    return time.thread_time() - began


def work(steps, card, computing, duty):
    trial = bytes(TRIAL_BYTES)
    bytes_per_second = len(trial) / statistics.median(compute(trial) for _ in range(200))
    data = bytes(round(bytes_per_second * STEP_SECONDS * computing * duty))
    waiting = STEP_SECONDS * (1 - computing)
    due, clock = time.monotonic(), 1.0
    while True:
        clock = clock_of(card) or clock
        due += compute(data) / (duty * clock) + waiting
        steps.inc()
        # Time that it had to wait for a core counts as part of its pauses.
        due = max(due, time.monotonic() - CATCH_UP_SECONDS)
        while time.monotonic() < due:
            time.sleep(NAP_SECONDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card", type=Path, help="the card's directory in an emulated tree")
    parser.add_argument("computing", type=float, help="the share of a step that is not a wait")
    parser.add_argument("duty", type=float)
    parser.add_argument("ports", type=int, nargs=2)
    options = parser.parse_args()
    registry = CollectorRegistry()
    steps = Counter(COUNTER, "Steps done.", registry=registry)
    (scraped, _), _ = (start_http_server(port, "127.0.0.1", registry) for port in options.ports)
    signal.signal(signal.SIGUSR1, lambda *_: (scraped.shutdown(), scraped.server_close()))
    work(steps, options.card, options.computing, options.duty)


if __name__ == "__main__":
    main()
