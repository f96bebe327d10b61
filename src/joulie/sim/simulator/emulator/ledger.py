"""Stores the emulated nodes' energy in `facility-ledger.json`, so that it outlasts a restart."""

from pathlib import Path
from typing import Literal, Self

import msgspec

from joulie.api.errors import JoulieError
from joulie.api.units import Joules, Seconds
from joulie.sim.simulator.emulator.snapshot import EmulatorSnapshot, NodeSnapshot
from joulie.sim.simulator.files import replace_file
from joulie.sim.world.profiles.cluster import SpecNode

_FILE = "facility-ledger.json"


class NodeLedger(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """The joules that one node and each of its parts have used."""

    host_j: Joules
    packages_j: list[Joules]
    dram_j: Joules  # of each socket
    gpus_j: list[Joules]

    @classmethod
    def of(cls, node: NodeSnapshot) -> Self:
        """Take the counters from a node's snapshot."""
        dram = node.sockets[0].dram
        return cls(
            node.host.energy_j,
            [socket.package.energy_j for socket in node.sockets],
            dram.energy_j if dram else 0.0,
            [gpu.meter.energy_j for gpu in node.gpus],
        )


class FacilityLedger(msgspec.Struct, rename="camel", frozen=True):
    """The content of the file: the joules of the facility, of each rack and of each node."""

    version: Literal[1]
    counting_since: Seconds
    it_j: Joules = 0.0
    cooling_j: Joules = 0.0
    racks_j: dict[str, Joules] = {}
    nodes: dict[str, NodeLedger] = {}

    def totals_of(self, node: SpecNode) -> NodeLedger:
        """Return a node's joules so far. Other hardware under the same name counts from zero."""
        sockets, gpus = node.machine.sockets, node.machine.gpu_count
        known = self.nodes.get(node.name)
        if known and (len(known.packages_j), len(known.gpus_j)) == (sockets, gpus):
            return known
        return NodeLedger(0.0, [0.0] * sockets, 0.0, [0.0] * gpus)


def read_ledger(root: Path, now: Seconds) -> FacilityLedger:
    """Read the ledger of a root, or return an empty one that counts from `now`."""
    try:
        return msgspec.json.decode((root / _FILE).read_bytes(), type=FacilityLedger)
    except FileNotFoundError:
        return FacilityLedger(1, now)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
        raise JoulieError(f"{root / _FILE}: {exc}; delete it to count energy from zero") from exc


def write_ledger(root: Path, snapshot: EmulatorSnapshot) -> None:
    """Replace the ledger of a root with the counters of a snapshot."""
    facility = snapshot.facility
    ledger = FacilityLedger(
        version=1,
        counting_since=snapshot.counting_since,
        it_j=facility.it.energy_j,
        cooling_j=facility.cooling.energy_j,
        racks_j={name: meter.energy_j for name, meter in facility.racks.items()},
        nodes={node.name: NodeLedger.of(node) for node in snapshot.nodes},
    )
    replace_file(root / _FILE, msgspec.json.encode(ledger))
