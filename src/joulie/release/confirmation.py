"""Whether a node has confirmed a release."""

from joulie.api.hardware import HardwareStatus
from joulie.api.twin import ControlStatus

_SILENT = (
    "its agent has not answered; start it, or delete the NodeHardware and NodeTwin if it is gone"
)


def unconfirmed_reason(
    release_id: str, hardware: HardwareStatus | None, reported: ControlStatus | None
) -> str | None:
    """Why the node's hardware may not be as it was found; `None` if it is."""
    if hardware is None:
        return _SILENT if reported and _shows_writes(reported) else None
    if (report := hardware.release) and report.id == release_id:
        if report.confirmed:
            return None
        return report.message or "its agent could not give everything back"
    if not hardware.stopped:
        return _SILENT
    if hardware.journal and hardware.journal.entries:
        return "its agent stopped before it had given everything back; start it again"
    return None


def _shows_writes(reported: ControlStatus) -> bool:
    return any(result.backend not in ("", "none") for result in reported.results)
