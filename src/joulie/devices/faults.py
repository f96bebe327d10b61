"""Why a device could not be read or set, and what an operator can do about it."""

from collections.abc import Sequence

_FAULTS_CITED = 4


class DeviceError(Exception):
    """A device could not be read or set. The failure may pass, so try again on the next pass."""

    result = "error"

    def __init__(self, cause: str, remedy: str = "", code: int | None = None) -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy
        self.code = code  # the error number, or a tool's exit status


class Blocked(DeviceError):
    """The device cannot do this, or we may not: use another way until someone acts."""

    result = "blocked"


def unreachable(key: str) -> DeviceError:
    """The fault for a journalled setting whose device is not there."""
    remedy = "it is given back when it returns, and a reboot resets it"
    return DeviceError(f"{key} cannot be reached", remedy)


def combined(faults: Sequence[DeviceError]) -> DeviceError:
    """Join several faults into one that fits a status. It is `Blocked` only if all of them are."""
    causes = list(dict.fromkeys(fault.cause for fault in faults))
    if len(causes) > _FAULTS_CITED:
        causes[_FAULTS_CITED:] = [f"and {len(causes) - _FAULTS_CITED} more"]
    remedies = dict.fromkeys(fault.remedy for fault in faults if fault.remedy)
    kind = Blocked if all(isinstance(fault, Blocked) for fault in faults) else DeviceError
    return kind("; ".join(causes), "; ".join(remedies))
