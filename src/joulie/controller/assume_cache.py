"""A watch cache that shows the controller's own writes at once.

The watch trails a write. Planning from the object as it was before would repeat the write, or
undo it.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import msgspec

from joulie.api.core import Object
from joulie.api.units import Seconds
from joulie.kube.client import KubeClient
from joulie.kube.informer import Informer
from joulie.kube.resources import Resource
from joulie.service.clock import Clock

T = TypeVar("T", bound=Object)

# By then a watch has caught up or been restarted, so the server's word is the better one.
_LONGEST_ASSUMED: Seconds = 120.0


class _AssumedWrite(NamedTuple):
    """A write that the watch has not shown yet, and will not while it shows an older version."""

    uid: str
    version: float
    since: float


class AssumeCache(Generic[T]):
    """The objects of one kind, each at the newer of its watched and its written version."""

    def __init__(
        self,
        client: KubeClient,
        resource: Resource[T],
        clock: Clock,
        keep: Callable[[T], T],
        on_change: Callable[[str, T | None, T | None], None],
        salvage: Callable[[msgspec.Raw], T | None] = lambda _: None,
    ) -> None:
        self.items: dict[str, T] = {}
        self.informer: Informer[T, T] = Informer(
            client, resource, self._kept, on_change=self._watched, salvage=salvage
        )
        self._keep = keep
        self._clock = clock
        self._on_change = on_change
        self._assumed: dict[str, _AssumedWrite] = {}
        self._last_watched = 0

    def wrote(self, obj: T) -> None:
        """Take in the server's answer to a request."""
        name = obj.metadata.key
        watched = self.informer.items.get(name)
        # The watch may have shown the write already, and even the object's deletion after it.
        seen = [_version(each) for each in (watched, self.items.get(name)) if each]
        if max([self._last_watched, *seen]) < _version(obj):
            self._assumed[name] = _AssumedWrite(
                obj.metadata.uid, _version(obj), self._clock.monotonic()
            )
            self._set(name, obj)

    def deleted(self, obj: T) -> None:
        """Take in the news that the object is gone."""
        name, uid = obj.metadata.key, obj.metadata.uid
        if name in self.items and self.items[name].metadata.uid == uid:
            self._assumed[name] = _AssumedWrite(uid, float("inf"), self._clock.monotonic())
            self._set(name, None)

    def expire_assumed(self) -> None:
        """Go back to the watch's word on the writes that it should long have shown."""
        cutoff = self._clock.monotonic() - _LONGEST_ASSUMED
        for name in [name for name, write in self._assumed.items() if write.since < cutoff]:
            del self._assumed[name]
            self._set(name, self.informer.items.get(name))

    def _kept(self, obj: T) -> T:
        """When the watch shows a write of ours, the copy from the answer serves for both."""
        new, held = self._keep(obj), self.items.get(obj.metadata.key)
        return held if held is not None and held == new else new

    def _watched(self, name: str, old: T | None, new: T | None) -> None:
        if new:
            self._last_watched = _version(new)
        if write := self._assumed.get(name):
            if new is None:
                behind = old is not None and old.metadata.uid != write.uid
            elif write.version == float("inf"):
                behind = new.metadata.uid == write.uid
            else:
                behind = _version(new) < write.version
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
            self._on_change(name, old, new)


def _version(obj: Object) -> int:
    return int(obj.metadata.resource_version)
