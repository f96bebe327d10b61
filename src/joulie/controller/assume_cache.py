"""A watch cache that shows the controller's own writes at once.

The watch trails a write. Planning from the object as it was before would repeat the write, or
undo it.
"""

import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import msgspec

from joulie.api.core import Object
from joulie.api.units import Seconds
from joulie.kube.client import KubeClient
from joulie.kube.informer import Informer
from joulie.kube.resources import Resource

T = TypeVar("T", bound=Object)

# By then a watch has caught up or been restarted, so the server's word is the better one.
_LONGEST_ASSUMED: Seconds = 120.0


class _AssumedWrite(NamedTuple):
    """The watch is behind while it shows this object at an older version."""

    uid: str
    version: float
    since: float


class AssumeCache(Generic[T]):
    def __init__(
        self,
        client: KubeClient,
        resource: Resource[T],
        keep: Callable[[T], T],
        on_change: Callable[[T | None, T | None], None],
        salvage: Callable[[msgspec.Raw], T | None] = lambda _: None,
    ) -> None:
        self.items: dict[str, T] = {}
        self.informer: Informer[T, T] = Informer(
            client, resource, keep, on_change=self._watched, salvage=salvage
        )
        self._on_change = on_change
        self._assumed: dict[str, _AssumedWrite] = {}
        self._last_watched = 0

    def wrote(self, obj: T) -> None:
        """Take in the server's answer to a request."""
        name = obj.metadata.name
        watched = self.informer.items.get(name)
        # The watch may have shown the write already, and even the object's deletion after it.
        seen = [_version(each) for each in (watched, self.items.get(name)) if each]
        if max([self._last_watched, *seen]) < _version(obj):
            self._assumed[name] = _AssumedWrite(obj.metadata.uid, _version(obj), time.monotonic())
            self._set(name, obj)

    def deleted(self, obj: T) -> None:
        name, uid = obj.metadata.name, obj.metadata.uid
        if name in self.items and self.items[name].metadata.uid == uid:
            self._assumed[name] = _AssumedWrite(uid, float("inf"), time.monotonic())
            self._set(name, None)

    def expire_assumed(self) -> None:
        cutoff = time.monotonic() - _LONGEST_ASSUMED
        for name in [name for name, lead in self._assumed.items() if lead.since < cutoff]:
            del self._assumed[name]
            self._set(name, self.informer.items.get(name))

    def _watched(self, name: str, old: T | None, new: T | None) -> None:
        if new:
            self._last_watched = _version(new)
        if lead := self._assumed.get(name):
            if new is None:
                behind = old is not None and old.metadata.uid != lead.uid
            elif lead.version == float("inf"):
                behind = new.metadata.uid == lead.uid
            else:
                behind = _version(new) < lead.version
            if behind:
                return
            del self._assumed[name]
        self._set(name, new)

    def _set(self, name: str, new: T | None) -> None:
        old = self.items.get(name)
        if new is None:
            self.items.pop(name, None)
        else:
            self.items[name] = new
        if old != new:
            self._on_change(old, new)


def _version(obj: Object) -> int:
    return int(obj.metadata.resource_version)
