"""`sushy-emulator --fake`, with TLS and a password: a Redfish service that we did not write."""

import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import bcrypt

from joulie.sim.sandbox.identities import Identities
from joulie.sim.sandbox.processes import LOOPBACK, Processes, free_port
from tests.support.redfish import System
from tests.support.waiting import eventually

USERNAME, PASSWORD = "joulie", "s3cret"
_SYSTEMS = 32
# The fake driver takes a random 1 to 11 s over each change of power.
_WITHOUT_DELAYS = (
    "import random; random.randint = lambda *_: 0; "
    "from sushy_tools.emulator.main import main; main()"
)


class Sushy:
    def __init__(self, port, ca, states):
        self.ca = ca
        self._port = port
        self._unused = states

    def system(self, identity):
        address = f"https://{LOOPBACK}:{self._port}/redfish/v1/Systems/{identity}"
        return System(address, USERNAME, PASSWORD, self.ca)

    def take(self, state="On"):
        """A system that no test has used: its UUID, and the keys of a Secret for it."""
        identity = next(each for each, initial in self._unused.items() if initial == state)
        del self._unused[identity]
        account = {"username": USERNAME, "password": PASSWORD, "ca.crt": self.ca}
        return identity, {"address": self.system(identity).address} | account


@contextmanager
def sushy_emulator(directory, *, delays):
    keys, port = Identities(directory / "keys"), free_port()
    states = {str(uuid.uuid4()): "On" if number else "Off" for number in range(_SYSTEMS)}
    digest = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
    (directory / "accounts").write_text(f"{USERNAME}:{digest}\n")
    config = {
        "AUTH_FILE": str(directory / "accounts"),
        "STATE_DIR": str(directory / "state"),
        "FAKE_SYSTEMS": [
            {"uuid": each, "name": f"system-{each}", "power_state": state, "nics": []}
            for each, state in states.items()
        ],
    }
    lines = (f"SUSHY_EMULATOR_{key} = {value!r}\n" for key, value in config.items())
    (directory / "sushy.conf").write_text("".join(lines))
    program = [Path(sys.executable).with_name("sushy-emulator")]
    command = program if delays else [sys.executable, "-c", _WITHOUT_DELAYS]
    command += ["--fake", "--config", directory / "sushy.conf", "-i", LOOPBACK, "-p", port]
    command += ["--ssl-certificate", keys.cert_file, "--ssl-key", keys.key_file]
    processes = Processes(directory)
    processes.start("sushy", [str(word) for word in command], {"TMPDIR": str(directory)})
    try:
        sushy = Sushy(port, keys.ca_file.read_text(), states)
        eventually(lambda: sushy.system(next(iter(states))).state)
        yield sushy
    finally:
        processes.stop_all(grace=0)
