"""What lies between one service and the stored objects: events one way, and writes the other.

A service is given a `Channel` in the place of its client. The faults of messages act here.
"""

import asyncio
import re
from collections import deque
from contextlib import asynccontextmanager
from functools import lru_cache, partial

import msgspec

from joulie.kube.client import ListMeta, ListPage, WatchEvent, decode
from joulie.kube.errors import Conflict, Expired, KubeError, NotFound, Throttled, Unavailable
from joulie.service.clock import Clock
from tests.faults.virtual.store import key_of, value_at
from tests.faults.virtual.world import NO_EXCUSE

CUT_OFF = "cut off"
EVENT_FAULTS = LOST, LATE, REPEATED = "events lost", "events late", "events repeated"
WRITE_FAULTS = FAILS, THROTTLED, CONFLICTS, SLOW, LANDS_LATE, UNANSWERED = (
    "write fails",
    "write throttled",
    "write conflicts",
    "write is slow",
    "write reports failure and lands late",
    "write lands and reports failure",
)
_ONE_WAY = 0.002, 0.03
_CPU_PER_READING = 0.1  # the loops rest by what they spend, so this is a busy machine


def _raw(value):
    return msgspec.Raw(msgspec.json.encode(value))


@lru_cache
def _tests(scope):
    """The scope's tests of equality. The accounts' ranges of days all cover an episode."""
    terms = partial(re.findall, r"([^,!=]+)(!?=)([^,]*)")
    tests = [(key.split("."), op, value) for key, op, value in terms(scope.fields)]
    return tests + [(("metadata", "labels", k), op, value) for k, op, value in terms(scope.labels)]


def _within(scope, value):
    return all((value_at(value, path) == own) == (op == "=") for path, op, own in _tests(scope))


class _Watch:
    """The events of one kind on their way, which keep their order."""

    def __init__(self, world, party, kind, scope):
        self._world, self._party, self._kind, self._scope = world, party, kind, scope
        self._latency = world.chance.uniform(*_ONE_WAY)
        self._on_the_way, self._arrived = deque(), asyncio.Queue()
        self._last_due, self._is_broken = 0.0, False

    def __aiter__(self):
        return self

    async def __anext__(self):
        if isinstance(item := await self._arrived.get(), KubeError):
            raise item
        return item

    def tell(self, revision):
        if self._is_broken or not _within(self._scope, revision.value):
            return
        world, due = self._world, self._world.now + self._latency
        event = WatchEvent("DELETED" if revision.deleted else "MODIFIED", _raw(revision.value))
        fault = world.armed(self._party, EVENT_FAULTS, self._kind)
        if fault and fault.name == LOST:
            world.strike(fault)
            self._is_broken = True
            self._send(Expired("the version is too old"), fault.until)
            return
        if fault and fault.name == LATE:
            due += fault.seconds
            world.strike(fault, due)
        self._send(event, due)
        if fault and fault.name == REPEATED:  # as it is in Kubernetes: by a list that follows it
            world.strike(fault, NO_EXCUSE)
            self._is_broken = True
            self._send(Expired("the version is too old"), due)

    def cut(self):
        self._is_broken = True
        self._on_the_way.clear()
        self._arrived.put_nowait(Unavailable("the watch was cut"))

    def _send(self, item, due):
        self._last_due = max(self._last_due, due)
        self._on_the_way.append(item)
        self._world.loop.call_at(self._last_due, self._arrive)

    def _arrive(self):
        if self._on_the_way:
            self._arrived.put_nowait(self._on_the_way.popleft())


class Channel:
    """One process's clock and connection. Once it `is_dead`, nothing more comes of it."""

    manager = "joulie"

    def __init__(self, world, cluster, party, skew):
        self.is_dead, self._cpu = False, 0.0
        self.clock = Clock(lambda: self.now() + skew(), world.loop.time, self._spend)
        self._world, self._cluster, self._store, self._party = world, cluster, cluster.store, party
        self._watches = []

    def now(self):
        return self._world.epoch + self._world.loop.time()

    def cut(self):
        for watch in self._watches:
            watch.cut()

    @asynccontextmanager
    async def watch(self, resource, scope, version):
        kind = resource.kind
        await self._read(kind, lambda: None)
        watch = _Watch(self._world, self._party, kind, scope)
        for revision in self._store.history[kind]:
            if revision.version > int(version):
                watch.tell(revision)
        self._watches.append(watch)
        self._store.listeners[kind].append(watch.tell)
        try:
            yield watch
        finally:
            self._watches.remove(watch)
            self._store.listeners[kind].remove(watch.tell)

    async def check_version(self, resource, *_):
        await self._read(resource.kind, lambda: None)

    async def pages(self, resource, scope):
        kind = resource.kind
        yield await self._read(kind, lambda: self._page(self._store.objects[kind], scope))

    async def cached_list(self, resource, scope):
        world, kind = self._world, resource.kind

        def read():
            objects = self._store.objects[kind]
            if fault := world.armed(self._party, (LATE,), kind):
                if (stale := self._store.as_of(kind, world.now - fault.seconds)) != objects:
                    world.strike(fault)
                objects = stale
            return self._page(objects, scope)

        return await self._read(kind, read)

    async def cached_metadata(self, resource, scope):
        page = await self.cached_list(resource, scope)
        return [decode(item, resource.model).metadata for item in page.items]

    async def get(self, resource, name, namespace=""):
        read = partial(self._store.get, resource.kind, key_of(name, namespace))
        return decode(_raw(await self._read(resource.kind, read, name)), resource.model)

    async def find(self, resource, name, namespace=""):
        try:
            return await self.get(resource, name, namespace)
        except NotFound:
            return None

    async def create(self, resource, body, namespace=""):
        if resource.kind == "Event":
            return None
        body = msgspec.to_builtins(body)
        write = partial(self._store.create, resource.kind, body)
        stored = await self._write(resource.kind, body["metadata"]["name"], "create", write)
        return decode(_raw(stored), resource.model)

    async def patch(self, resource, name, patch, *, namespace="", subresource=""):
        kind, key = resource.kind, key_of(name, namespace)
        write = partial(self._store.patch, kind, key, patch, subresource)
        stored = await self._write(kind, key, f"patch {subresource}".strip(), write)
        return decode(_raw(stored), resource.model)

    async def delete(self, resource, name, namespace="", options=None):
        kind, key = resource.kind, key_of(name, namespace)
        write = partial(self._cluster.delete, kind, key, options)
        try:
            await self._write(kind, key, "delete", write)
        except NotFound:
            return

    async def request(self, _method, _path, body):
        """An eviction is the one request that the services make by hand."""
        assert body["kind"] == "Eviction"
        key = key_of(**body["metadata"])
        write = partial(self._cluster.evict, key, body["deleteOptions"])
        await self._write("Pod", key, "evict", write)

    def _spend(self):
        self._cpu += _CPU_PER_READING
        return self._cpu

    def _page(self, objects, scope):
        items = [_raw(value) for value in objects.values() if _within(scope, value)]
        return ListPage(ListMeta(str(self._store.version)), items)

    async def _begin(self, *what):
        if not self.is_dead:
            await self._world.loop.in_order(self._party, *what)
        if self.is_dead:
            raise Unavailable("the process is dead")
        if fault := self._world.armed(self._party, (CUT_OFF,)):
            self._world.strike(fault)
            await self._travel()
            raise Unavailable("no route to the API server")

    def _travel(self):
        return asyncio.sleep(self._world.chance.uniform(*_ONE_WAY))

    async def _read(self, kind, read, name=""):
        await self._begin(kind, name, "read")
        back = self._world.chance.uniform(*_ONE_WAY)
        await self._travel()
        answer = read()
        await asyncio.sleep(back)
        return answer

    async def _write(self, kind, key, verb, write):
        await self._begin(kind, key, verb)
        world = self._world
        fault = world.armed(self._party, WRITE_FAULTS, kind)
        name, there = fault and fault.name, world.chance.uniform(*_ONE_WAY)
        if name in (SLOW, LANDS_LATE):
            there += fault.seconds
        if name not in (None, CONFLICTS):
            world.strike(fault, world.now + there)
        if name in (FAILS, THROTTLED):
            await self._travel()
            raise Unavailable("etcd timed out") if name == FAILS else Throttled("too many requests")
        # A request that is on its way lands whatever becomes of its sender.
        answer, back = world.loop.create_future(), world.chance.uniform(*_ONE_WAY)
        world.loop.call_later(there, self._land, (kind, key, verb), write, fault, answer)
        if name == LANDS_LATE:
            await self._travel()
            raise Unavailable("the connection was reset")
        outcome = await asyncio.shield(answer)
        await asyncio.sleep(back)
        if name == UNANSWERED:
            raise Unavailable("the connection was reset")
        if isinstance(outcome, KubeError):
            raise outcome
        return outcome

    def _land(self, what, write, fault, answer):
        (kind, key, verb), world = what, self._world
        is_raced = fault and fault.name == CONFLICTS and self._cluster.meddle(kind, key)
        try:
            outcome = write()
        except KubeError as exc:
            outcome = exc
        if is_raced and isinstance(outcome, Conflict):
            world.strike(fault, world.now)
        result = f"refused: {outcome}" if isinstance(outcome, KubeError) else self._store.version
        world.note(f"{self._party} {verb} {kind} {key}: {result}")
        answer.set_result(outcome)
