"""The built-in CPU load. It prints a line for each equal unit of work, until it is killed."""

import hashlib
import os
import sys
import threading

# Hashing releases the interpreter's lock, so one small process can keep hundreds of CPUs busy.
_BLOCK_BYTES = 16 * 2**20
_BLOCKS_PER_LINE = 2


def _work(block: bytes) -> None:
    while True:
        for _ in range(_BLOCKS_PER_LINE):
            hashlib.sha512(block).digest()
        os.write(sys.stdout.fileno(), b"hashed\n")


def main(threads: int) -> None:
    """Start the threads at the lowest priority, so that the kubelet and the meter still run."""
    os.nice(19)
    block = os.urandom(_BLOCK_BYTES)
    for _ in range(threads):
        threading.Thread(target=_work, args=(block,)).start()


if __name__ == "__main__":
    main(int(sys.argv[1]))
