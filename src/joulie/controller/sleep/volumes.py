"""Which nodes hold a persistent volume that no other node can serve."""

from collections import Counter
from collections.abc import Set
from typing import NamedTuple, TypeVar

from joulie.api.core import Node
from joulie.api.labels import HOSTNAME
from joulie.api.selectors import Requirement
from joulie.api.volumes import VolumeInfo

T = TypeVar("T")


class _Pins(NamedTuple):
    """What ties one volume to nodes."""

    # All that its affinity asks for. A CSI driver of local disks names the node under its own key.
    values: set[str]
    # The terms of a volume that is surely local, but names no host.
    terms: set[tuple[Requirement, ...]]


class LocalVolumes:
    """The PersistentVolumes that are tied to a node."""

    def __init__(self) -> None:
        self.version = 0  # rises whenever `on` may answer differently
        self._values: Counter[str] = Counter()
        self._terms: Counter[tuple[Requirement, ...]] = Counter()

    def on(self, node: Node) -> bool:
        """Whether the node holds such a volume."""
        tags = node.metadata.labels
        return (
            node.metadata.name in self._values
            or tags.get(HOSTNAME) in self._values
            or any(all(test.matches(tags) for test in term) for term in self._terms)
        )

    def replace(self, old: VolumeInfo | None, new: VolumeInfo | None) -> None:
        """Take in a volume that has come, changed or gone."""
        gone, come = _pins(old), _pins(new)
        changed = _recount(self._values, gone.values, come.values)
        self.version += _recount(self._terms, gone.terms, come.terms) or changed


def _recount(counts: Counter[T], gone: Set[T], come: Set[T]) -> bool:
    """Returns whether a key has been added or removed."""
    changed = any(key not in counts for key in come)
    counts.update(come)
    counts.subtract(gone)
    for key in gone:
        if not counts[key]:
            del counts[key]
            changed = True
    return changed


def _pins(volume: VolumeInfo | None) -> _Pins:
    pins = _Pins(set(), set())
    if volume is None:
        return pins
    for term in volume.affinity:
        wanted = [e for e in (*term.match_expressions, *term.match_fields) if e.operator == "In"]
        pins.values.update(value for each in wanted for value in each.values)
        names_a_host = any(each.key in (HOSTNAME, "metadata.name") for each in wanted)
        if volume.local and not names_a_host:
            pins.terms.add(tuple(e.requirement for e in term.match_expressions))
    return pins
