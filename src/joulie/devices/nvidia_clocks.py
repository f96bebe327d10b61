"""NVIDIA clock locks, through nvidia-smi. No query shows a lock. Clocks are in MHz."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from joulie.devices.enum_settings import EnumSetting, Unsupported, WriteRefused
from joulie.devices.faults import DeviceError
from joulie.devices.nvidia import BUS_ID, failure, query
from joulie.devices.tool import VendorTool

LOCK_FLAGS = {"graphics": "-lgc", "memory": "-lmc"}
_RESET_FLAGS = {"graphics": "-rgc", "memory": "-rmc"}
_CLOCK_FIELDS = {"graphics": "clocks.sm", "memory": "clocks.mem"}
# Newer drivers have renamed it.
_REASON_FIELDS = ("clocks_throttle_reasons.active", "clocks_event_reasons.active")
_BAD_ARGUMENT, _GPU_LOST = 2, 15
_KINDS: dict[int, type[DeviceError]] = {
    2: Unsupported,
    3: Unsupported,
    13: Unsupported,
    4: WriteRefused,
}
_IDLE = 0x1
_SECTION = re.compile(rf"^GPU {BUS_ID.pattern}\s*$", re.IGNORECASE | re.MULTILINE)
_LOCK = re.compile(r"[0-9]+,[0-9]+")


@dataclass(frozen=True)
class NvidiaCard:
    """One NVIDIA GPU and the clocks that it supports."""

    bus_id: str
    name: str
    graphics: tuple[int, ...]  # the supported clocks, rising
    memory: tuple[int, ...]


@dataclass(frozen=True)
class ClockSample:
    """The clocks at which one GPU runs, from which a lock is inferred."""

    clocks: Mapping[str, int]  # by domain; none while the GPU is idle
    volatile: bool  # without persistence mode, the locks go whenever the GPU is unused


class NvidiaClocks:
    """Reads NVIDIA GPUs' clocks, and locks them."""

    def __init__(self, tool: VendorTool) -> None:
        self._tool = tool
        self._reason_fields: Sequence[str] = _REASON_FIELDS

    def discover(self, on_bus: Sequence[str]) -> tuple[list[NvidiaCard], list[DeviceError]]:
        """List the cards, and any faults. Raises `DeviceError` if the tool does not run."""
        cards, fault = self._cards()
        if fault is None:
            return cards, []
        # One GPU off the bus can fail the call for all.
        each = [
            self._cards("-i", _selector(bus_id)) for bus_id in on_bus if fault.code == _GPU_LOST
        ]
        return [card for cards, _ in each for card in cards], [fault]

    def sample(self) -> dict[str, ClockSample]:
        """Read each GPU's present clocks, by bus id. Raises `DeviceError`."""
        for reasons in self._reason_fields:
            fields = ("index", "name", "pci.bus_id", "persistence_mode", reasons)
            answer, rows = query(self._tool, (*fields, *_CLOCK_FIELDS.values()))
            if answer.status != _BAD_ARGUMENT:
                break
        if not rows:
            raise failure(answer)
        self._reason_fields = (reasons,)
        return {_bus_id(row): _sample(row, row[reasons]) for row in rows}

    def setting(self, domain: str, bus_id: str) -> EnumSetting:
        """The lock of one clock domain. It takes `MIN,MAX`, and any other value undoes it."""
        return EnumSetting(domain, bus_id, None, None, (partial(self._write, domain, bus_id),))

    def _cards(self, *only: str) -> tuple[list[NvidiaCard], DeviceError | None]:
        answer, rows = query(self._tool, ("index", "name", "pci.bus_id"), *only)
        if answer.status == 0:
            answer = self._tool.run(*only, "-q", "-d", "SUPPORTED_CLOCKS")
        if answer.status != 0:
            return [], failure(answer)
        parts = _SECTION.split(answer.text)
        tables = dict(zip(map(str.lower, parts[1::2]), parts[2::2], strict=True))
        return [
            NvidiaCard(bus_id, row["name"], *(_clocks(tables.get(bus_id), d) for d in LOCK_FLAGS))
            for row in rows
            if (bus_id := _bus_id(row))
        ], None

    def _write(self, domain: str, bus_id: str, value: str) -> None:
        locking = _LOCK.fullmatch(value)
        action = (LOCK_FLAGS[domain], value) if locking else (_RESET_FLAGS[domain],)
        answer = self._tool.run("-i", _selector(bus_id), *action)
        unsupported = "not supported" in answer.text.lower()
        # Where there can be no lock, there is none to undo.
        if (answer.status == 0 and not unsupported) or (unsupported and not locking):
            return
        fault = failure(answer)
        kind = Unsupported if unsupported else _KINDS.get(answer.status, DeviceError)
        raise kind(f"GPU {bus_id}: {fault.cause}", fault.remedy, fault.code)


def _selector(bus_id: str) -> str:
    return bus_id.upper().rjust(len("00000000:00:00.0"), "0")


def _bus_id(row: Mapping[str, str]) -> str:
    return address[1].lower() if (address := BUS_ID.fullmatch(row["pci.bus_id"])) else ""


def _clocks(table: str | None, domain: str) -> tuple[int, ...]:
    found = re.findall(rf"^ +{domain.title()} +: ([0-9]{{1,5}}) MHz", table or "", re.MULTILINE)
    return tuple(sorted(set(map(int, found))))


def _sample(row: Mapping[str, str], reasons: str) -> ClockSample:
    busy = re.fullmatch(r"0x[0-9A-Fa-f]{1,16}", reasons) and not int(reasons, 16) & _IDLE
    cells = {domain: row[field] for domain, field in _CLOCK_FIELDS.items() if busy}
    clocks = {d: int(cell) for d, cell in cells.items() if re.fullmatch(r"[0-9]{1,5}", cell)}
    return ClockSample(clocks, row["persistence_mode"] == "Disabled")
