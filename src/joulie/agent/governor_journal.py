"""Keeps a governor's baseline in the journal, and copes with a journal that is lost."""

from collections.abc import Iterable, Mapping

from joulie.agent.journal import Journal, JournalFile, SavedSetting
from joulie.agent.view import ClusterView
from joulie.api.twin import ControlResult, ControlStatus
from joulie.nodecontrol.limit_updates import same_boot


class LostJournalDetector:
    """Notices, once at the start, that both copies of the journal are gone.

    The twin's last results are then the only trace of what an earlier run changed.
    """

    def __init__(self) -> None:
        self._checked = False
        self._last = ControlStatus()

    def check(self, view: ClusterView, node: str, file: JournalFile) -> None:
        """Look for the two copies. Call it before the node's agent starts writing them anew."""
        if self._checked or not view.known:
            return
        self._checked = True
        hardware, twin = view.hardware(node), view.twin(node)
        if twin and not (hardware and hardware.status.journal) and file.load() is None:
            self._last = twin.reported

    def last_result(self, control: str) -> ControlResult | None:
        """What the earlier run last reported for a control, if its journal is lost."""
        result: ControlResult | None = getattr(self._last, control)
        return result


class GovernorJournal:
    """One governor's part of the journal: the original values that a restore puts back.

    What was written is not recorded, so a changed preset need not wait for the API server.
    """

    def __init__(
        self, component: str, journal: Journal, lost: LostJournalDetector, boot_id: str
    ) -> None:
        self._component = component
        self._prefix = f"{component}/governor/"
        self._journal = journal
        self._lost: LostJournalDetector | None = lost
        self._boot_id = boot_id

    def held(self) -> dict[str, str]:
        """The original value of each setting that the agent has changed."""
        entries = self._journal.entries(self._prefix)
        return {key.removeprefix(self._prefix): entry.original for key, entry in entries.items()}

    async def record(self, originals: Mapping[str, str]) -> None:
        """Store originals before a write. If this raises `DeviceError`, do not write."""
        await self._journal.record(self._entries(originals))

    def is_stored(self, key: str, original: str) -> bool:
        """Whether the journal has this original already, so that the setting may be written."""
        return self._journal.has_original(*self._entries({key: original}).popitem())

    def assume(self, originals: Mapping[str, str]) -> None:
        """Store guessed originals, without waiting for the API server."""
        self._journal.amend(self._entries(originals))

    def forget(self, keys: Iterable[str]) -> None:
        """Drop the entries of settings that are back as they were found."""
        self._journal.forget(self._prefix + key for key in keys)

    def forget_earlier_boots(self) -> None:
        """Drop the entries from before a reboot, which resets every governor."""
        entries = self._journal.entries(self._prefix).items()
        self._journal.forget(k for k, e in entries if not same_boot(e.boot_id, self._boot_id))

    def take_unrecorded(self) -> ControlResult | None:
        """Return, once only, the last result of an earlier run whose journal is lost."""
        result = self._lost.last_result(f"{self._component}_governor") if self._lost else None
        if result:
            self._lost = None
        return result

    def _entries(self, originals: Mapping[str, str]) -> dict[str, SavedSetting]:
        return {
            self._prefix + key: SavedSetting(v, (), self._boot_id) for key, v in originals.items()
        }
