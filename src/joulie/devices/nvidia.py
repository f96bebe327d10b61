"""NVIDIA GPUs, through nvidia-smi. A separate process can be abandoned when the driver hangs."""

import re
from dataclasses import dataclass
from functools import partial

from joulie.api.text import printable
from joulie.api.units import Watts
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.model import (
    MICRO,
    POWER_SLACK,
    GpuDevice,
    IntSetting,
    PowerLimit,
    Sensor,
    gpu_key,
)
from joulie.devices.tool import ToolOutput, VendorTool

# All that a wrapper in place of the tool has to answer.
_BASIC_FIELDS = (
    "index",
    "power.min_limit",
    "power.max_limit",
    "power.limit",
    "power.draw",
    "name",
    "power.default_limit",
)
_FIELDS = (*_BASIC_FIELDS, "uuid", "pci.bus_id", "enforced.power.limit", "persistence_mode")
_QUERY_NOT_UNDERSTOOD = (0, 1, 2)
BUS_ID = re.compile(r"0{0,4}([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", re.IGNORECASE)
_LISTED = re.compile(r"^GPU [0-9]+: .*\(UUID: (GPU-[-0-9A-Za-z]+)\)", re.MULTILINE)
_LISTED_MIG = re.compile(r"\(UUID: (MIG-[-0-9A-Za-z]+)\)")
_LOST = re.compile(r"^Unable to determine the device handle.*", re.MULTILINE)
_WATTS = re.compile(r"[0-9]{1,6}(\.[0-9]+)?")
_VERSION_MISMATCH = 18
_OTHER_ERROR = 255
_RESET = "reset the GPU or reboot the node"
_REMEDIES = {
    3: "this GPU does not support it",
    4: "run as root, in a privileged container",
    9: "load the NVIDIA driver",
    12: "give the container the driver's libraries, as the NVIDIA runtime does",
    14: "the GPU's infoROM is corrupt: ask its vendor",
    15: _RESET,
    _VERSION_MISMATCH: "the driver was upgraded: restart the pod, or else the node",
    _OTHER_ERROR: "if the tool works on the host, the container lost its GPUs: restart the pod",
}


@dataclass(frozen=True)
class NvidiaListing:
    """The GPUs that `nvidia-smi` lists, and those that it has lost."""

    gpus: tuple[GpuDevice, ...]
    lost: tuple[DeviceError, ...]  # one for each GPU that is there but does not answer


def failure(answer: ToolOutput) -> DeviceError:
    """Turn a failed call into a fault, with the remedy for its exit status."""
    said = printable(answer.text.strip().partition("\n")[0][:160])
    kind = Blocked if answer.status in (3, 4) else DeviceError
    cause = f"nvidia-smi exited with {answer.status}" + (f": {said}" if said else "")
    return kind(cause, _REMEDIES.get(answer.status, ""), answer.status)


def needs_new_container(fault: DeviceError) -> bool:
    """Whether this is how the tool fails in a container with an old library, or without devices."""
    lost_access = fault.code == _OTHER_ERROR and "Failed to initialize NVML" in fault.cause
    return lost_access or fault.code == _VERSION_MISMATCH


def query(
    tool: VendorTool, fields: tuple[str, ...], *only: str
) -> tuple[ToolOutput, list[dict[str, str]]]:
    """Run `--query-gpu` and parse its rows. `fields` start with `index` and include `name`."""
    answer = tool.run(*only, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = (_row(line, fields) for line in answer.text.splitlines())
    return answer, [row for row in rows if row]


class NvidiaGpus:
    """Discovers the power limits and readings of NVIDIA GPUs."""

    def __init__(self, tool: VendorTool) -> None:
        self._tool = tool
        # Settled by the first answer, since the fields decide how a GPU is named in the journal.
        self._choices: list[tuple[str, ...]] = [_FIELDS, _BASIC_FIELDS]

    def discover(self) -> NvidiaListing:
        """List the GPUs, or raise `DeviceError` if none can be read."""
        for fields in self._choices:
            answer, rows = query(self._tool, fields)
            if rows or answer.status not in _QUERY_NOT_UNDERSTOOD:
                break
        lost = _lost_in(answer)
        if answer.status != 0:
            # One GPU off the bus can fail the call for all.
            listing = self._tool.run("-L")
            lost = _lost_in(listing) or lost
            if uuids := _LISTED.findall(listing.text):
                rows = self._query_each(fields, uuids, lost)
        if not rows:
            raise failure(answer) if answer.status else DeviceError("nvidia-smi lists no GPU")
        self._choices = [fields]
        return NvidiaListing(tuple(self._gpu(row, fields) for row in rows), tuple(lost))

    def _query_each(
        self, fields: tuple[str, ...], uuids: list[str], lost: list[DeviceError]
    ) -> list[dict[str, str]]:
        rows = []
        for uuid in uuids:
            answer, found = query(self._tool, fields, "-i", uuid)
            rows += found
            if not found:
                lost.append(DeviceError(f"{uuid}: {failure(answer).cause}", _RESET))
        return rows

    def _gpu(self, row: dict[str, str], fields: tuple[str, ...]) -> GpuDevice:
        # Indices change across boots and when a GPU is lost, so they are the last resort.
        address = BUS_ID.fullmatch(row.get("pci.bus_id", ""))
        uuid = row["uuid"] if row.get("uuid", "").startswith("GPU-") else ""
        bus_id = address[1].lower() if address else uuid or row["index"]
        selector = address[0] if address else bus_id
        least, most, limit, default, enforced, draw = (
            _watts(row.get(field, ""))
            for field in (
                *("power.min_limit", "power.max_limit", "power.limit", "power.default_limit"),
                *("enforced.power.limit", "power.draw"),
            )
        )
        device = partial(GpuDevice, "nvidia", bus_id, row["name"], uuid=uuid, index=row["index"])
        sensor = None if draw is None else Sensor(lambda: draw)
        if least is None or not most or not limit or least > most:
            cells = ", ".join(printable(row[field][:30]) for field in _BASIC_FIELDS[1:4])
            kind = DeviceError if "error" in cells.lower() or "reset" in cells.lower() else Blocked
            fault = kind(f"nvidia-smi gives its minimum, maximum and limit as {cells}")
            return device(sensor=sensor, fault=fault)
        setting = IntSetting(
            gpu_key(bus_id),
            f"GPU {bus_id}",
            round(limit * MICRO),
            read=partial(self._read_limit, fields, selector, row["index"]),
            write=partial(self._write_limit, selector),
            slack=POWER_SLACK,
            default=round(default * MICRO) if default else None,
            unit="µW",
            persistent=row.get("persistence_mode") == "Enabled",
        )
        return device(
            PowerLimit(setting, least, most),
            sensor,
            enforced_watts=enforced if enforced and enforced < limit else None,
        )

    def _read_limit(self, fields: tuple[str, ...], selector: str, index: str) -> int:
        answer, rows = query(self._tool, fields, "-i", selector)
        # A wrapper may ignore `-i` and answer for all.
        mine = rows if len(rows) == 1 else [row for row in rows if row["index"] == index]
        if mine and (watts := _watts(mine[0]["power.limit"])):
            return round(watts * MICRO)
        raise failure(answer) if answer.status else DeviceError("its limit cannot be read back")

    def _write_limit(self, selector: str, microwatts: int) -> None:
        answer = self._tool.run("-i", selector, "-pl", f"{microwatts / MICRO:g}")
        if answer.status != 0:
            raise failure(answer)
        if "not supported" in answer.text.lower():
            raise DeviceError("nvidia-smi says that changing its limit is not supported")


class MigParents:
    """Finds the GPU that a MIG device is part of. Its UUID never moves to another GPU."""

    def __init__(self, tool: VendorTool) -> None:
        self._tool = tool
        self._parents: dict[str, str] = {}

    def parent_of(self, uuid: str) -> str:
        """The parent's UUID, or nothing. Raises `DeviceError` if the tool does not run."""
        if uuid not in self._parents:
            parts = _LISTED.split(self._tool.run("-L").text)
            self._parents = {
                mig: gpu
                for gpu, below in zip(parts[1::2], parts[2::2], strict=True)
                for mig in _LISTED_MIG.findall(below)
            }
        return self._parents.get(uuid, "")


def _row(line: str, fields: tuple[str, ...]) -> dict[str, str] | None:
    """Parse one line of a query, or give `None` if it is no row. Only the name may hold commas."""
    cells = line.split(",")
    extra = len(cells) - len(fields)
    if extra < 0 or not re.fullmatch(r"[0-9]{1,4}", cells[0].strip()):
        return None
    name = fields.index("name")
    cells[name : name + extra + 1] = [",".join(cells[name : name + extra + 1])]
    return {field: cell.strip() for field, cell in zip(fields, cells, strict=True)}


def _watts(cell: str) -> Watts | None:
    return float(cell) if _WATTS.fullmatch(cell) else None


def _lost_in(answer: ToolOutput) -> list[DeviceError]:
    return [DeviceError(printable(line[:160]), _RESET) for line in _LOST.findall(answer.text)]
