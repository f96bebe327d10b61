"""Notices, once at the start, that both copies of the journal are gone."""

from joulie.agent.journal import JournalFile
from joulie.agent.view import ClusterView
from joulie.api.twin import ControlResult, ControlStatus


class LostJournalDetector:
    """The twin's last results are then the only trace of what an earlier run changed."""

    def __init__(self) -> None:
        self._checked = False
        self._last = ControlStatus()

    def check(self, view: ClusterView, node: str, file: JournalFile) -> None:
        """Call before the node's agent hears of the cluster, as it then writes both anew."""
        if self._checked or not view.known:
            return
        self._checked = True
        hardware, twin = view.hardware(node), view.twin(node)
        if twin and not (hardware and hardware.status.journal) and file.load() is None:
            self._last = twin.reported

    def last_result(self, control: str) -> ControlResult | None:
        result: ControlResult | None = getattr(self._last, control)
        return result
