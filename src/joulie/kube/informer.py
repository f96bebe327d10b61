"""A cache of one kind of object, kept current by a watch.

A list is costly, so a watch that was throttled or briefly cut off resumes from its version. The
danger is a restored etcd, whose versions have gone back and name other changes. So after a lost
connection the server must confirm that it has reached our version. After a long outage it might
have reached it anew, and the informer lists again.
"""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

import msgspec

from joulie.api.core import Object, ObjectMeta
from joulie.kube.client import EVERYTHING, KubeClient, ListPage, Scope, WatchEvent, decode
from joulie.kube.errors import (
    Expired,
    Forbidden,
    KubeError,
    Malformed,
    NotFound,
    Throttled,
    Unavailable,
)
from joulie.kube.resources import Resource
from joulie.service.backoff import Backoff

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
Kept = TypeVar("Kept")

_SHORTEST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5.0
_LONGEST_RESUMED_OUTAGE_SECONDS = 15.0
# For a resumed watch to deliver what was missed, or to say that its version has expired.
_CATCH_UP_SECONDS = 0.25
_OBJECTS_BETWEEN_YIELDS = 50


def keep_all(obj: T) -> T:
    """Keep an object unchanged; the `keep` of an informer that needs all of it."""
    return obj


class Informer(Generic[T, Kept]):
    """Lists, then watches, and recovers from every failure by itself. Start it with `run`.

    `keep` reduces an object to what `items` stores: `keep_all`, a summary, or `None` to leave it
    out. It raises `ValueError` for a malformed object, which is then left out and counted.
    `on_change(key, old, new)` is called after each change to `items`. Where leaving a malformed
    object out is unsafe, `salvage` says what to store in its place. `from_cache` lists from the
    server's cache, for a few objects of a kind that is costly to read from etcd.
    """

    def __init__(
        self,
        client: KubeClient,
        resource: Resource[T],
        keep: Callable[[T], Kept | None],
        scope: Scope = EVERYTHING,
        on_change: Callable[[str, Kept | None, Kept | None], None] | None = None,
        salvage: Callable[[msgspec.Raw], Kept | None] = lambda _: None,
        from_cache: bool = False,
    ) -> None:
        self.resource = resource
        self.items: dict[str, Kept] = {}
        self.synced = asyncio.Event()  # set for good by the first complete list
        self.ever_forbidden = False
        self._ever_absent = False
        self.malformed = 0
        # Why `items` may be out of date, and since when on the monotonic clock.
        self.failure: KubeError | None = None
        self.failing_since: float | None = None
        self._client = client
        self._keep = keep
        self._scope = scope
        self._on_change = on_change
        self._salvage = salvage
        self._from_cache = from_cache
        self._version = ""
        self._version_in_doubt = False

    @property
    def current(self) -> bool:
        """Whether the cache has been filled and its watch is working."""
        return self.synced.is_set() and self.failure is None

    @property
    def answered(self) -> bool:
        """Whether the server has ever listed the kind, refused it, or said that it has none."""
        return self.synced.is_set() or self.ever_forbidden or self._ever_absent

    async def run(self) -> None:
        """List and watch until cancelled, backing off after failures."""
        backoff = Backoff(2 * _SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        while True:
            retry_after = 0.0
            try:
                await self._list_and_watch()
                backoff.reset()
            except Expired:
                self._version = ""
            except KubeError as exc:
                if not isinstance(exc, Unavailable):
                    self._version = ""
                self._version_in_doubt |= not isinstance(exc, Throttled)
                self._note_failure(exc)
                backoff.failed()
                retry_after = exc.retry_after
            pause = backoff.pause or _SHORTEST_PAUSE_SECONDS
            await asyncio.sleep(retry_after + pause * random.uniform(0.5, 1))

    async def _list_and_watch(self) -> None:
        if self._version and self._version_in_doubt:
            await self._confirm_version()
        resumed = bool(self._version)
        if not resumed:
            await self._list()
        async with self._client.watch(self.resource, self._scope, self._version) as events:
            if not resumed:
                self._note_recovery()
            caught_up = asyncio.get_running_loop().call_later(
                _CATCH_UP_SECONDS, self._note_recovery
            )
            try:
                await self._follow(events)
            finally:
                caught_up.cancel()

    async def _confirm_version(self) -> None:
        assert self.failing_since is not None
        if time.monotonic() - self.failing_since > _LONGEST_RESUMED_OUTAGE_SECONDS:
            self._version = ""
        else:
            await self._client.check_version(self.resource, self._scope, self._version)
            self._version_in_doubt = False

    async def _list(self) -> None:
        vanished = set(self.items)
        async for page in self._pages():
            for count, item in enumerate(page.items or (), start=1):
                vanished.discard(self._store(item).key)
                if count % _OBJECTS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
            version = page.metadata.resource_version
        for key in vanished:
            self._set(key, None)
        self._version, self._version_in_doubt = version, False
        self.synced.set()

    async def _pages(self) -> AsyncIterator[ListPage]:
        if self._from_cache:
            yield await self._client.cached_list(self.resource, self._scope)
        else:
            async for page in self._client.pages(self.resource, self._scope):
                yield page

    async def _follow(self, events: AsyncIterator[WatchEvent]) -> None:
        count = 0
        async for event in events:
            if event.type in ("ADDED", "MODIFIED"):
                metadata = self._store(event.object)
            else:
                metadata = decode(event.object, Object).metadata
                if event.type == "DELETED":
                    self._set(metadata.key, None)
            self._version = metadata.resource_version
            count += 1
            if count % _OBJECTS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)

    def _store(self, raw: msgspec.Raw) -> ObjectMeta:
        try:
            obj = decode(raw, self.resource.model)
            metadata, kept = obj.metadata, self._keep(obj)
        except (Malformed, ValueError) as exc:
            metadata, kept = decode(raw, Object).metadata, self._salvage(raw)
            self.malformed += 1
            log.warning("skipping %s %s: %s", self.resource.kind, metadata.key, exc)
        self._set(metadata.key, kept)
        return metadata

    def _set(self, key: str, new: Kept | None) -> None:
        old = self.items.get(key)
        if old == new:
            return
        if new is None:
            del self.items[key]
        else:
            self.items[key] = new
        if self._on_change:
            self._on_change(key, old, new)

    def _note_recovery(self) -> None:
        if self.failure:
            log.info("watching again", extra={"resource": self.resource.plural})
        self.failure = self.failing_since = None

    def _note_failure(self, failure: KubeError) -> None:
        if type(failure) is not type(self.failure):
            is_custom = ".k8s.io/" not in self.resource.api_version
            remedy = (
                "; is its CRD installed?" if isinstance(failure, NotFound) and is_custom else ""
            )
            log.warning("cannot watch %s, retrying: %s%s", self.resource.plural, failure, remedy)
        self.failure = failure
        self.ever_forbidden |= isinstance(failure, Forbidden)
        self._ever_absent |= isinstance(failure, NotFound)
        if self.failing_since is None:
            self.failing_since = time.monotonic()
