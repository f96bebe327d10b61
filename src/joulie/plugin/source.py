"""Reads the objects that a command needs: once, or through watches."""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from joulie.api.core import Model, Object
from joulie.api.errors import JoulieError
from joulie.api.twin import NodeTwin
from joulie.kube.client import KubeClient, ListPage, Scope, decode
from joulie.kube.credentials import find_credentials, from_kubeconfig
from joulie.kube.errors import Forbidden, KubeError, Malformed, NotFound
from joulie.kube.informer import Informer, keep_all
from joulie.kube.kubeconfig import NO_OVERRIDES, ConfigOverrides, kubeconfig_paths
from joulie.kube.resources import DETAILED_PODS, ENERGY_ACCOUNTS, NODE_TWINS, PODS, Resource
from joulie.plugin.rows import measured_watts

T = TypeVar("T", bound=Object)
# The first kind is the one that a command cannot do without.
ResourceScopes: TypeAlias = Mapping[Resource[Any], Scope]

HISTORY_POINTS = 12
MOST_PODS_AT_ONCE = 25_000


class _ListCount(Model, frozen=True):
    """The part of a list's metadata that says how many items remain."""

    remaining_item_count: int = 0


class _ListHead(Model, frozen=True):
    """A list of which only the number of remaining items is read."""

    metadata: _ListCount


@dataclass
class ListedObjects:
    """The objects read from the cluster, by kind.

    A kind that could not be listed is absent from `items`, and has its cause in `failures`.
    """

    items: dict[Resource[Any], list[Any]] = field(default_factory=dict)
    failures: dict[Resource[Any], KubeError] = field(default_factory=dict)
    malformed: int = 0

    def of(self, resource: Resource[T]) -> list[T]:
        """The objects of one kind; none if it could not be listed."""
        return self.items.get(resource, [])


@asynccontextmanager
async def connect(kubeconfig: str, flags: ConfigOverrides) -> AsyncIterator[KubeClient]:
    """Open a client as kubectl would: a pod's service account comes after `~/.kube/config`."""
    paths = kubeconfig_paths(os.environ, kubeconfig)
    if kubeconfig or flags != NO_OVERRIDES or Path(paths).exists():
        credentials = await from_kubeconfig(paths, flags)
    else:
        credentials = await find_credentials(os.environ)
    async with KubeClient(credentials, "kubectl-joulie") as client:
        yield client


def explain(resource: Resource[Any], failure: KubeError) -> str:
    """Tell the user why a kind could not be listed, and what to do about it."""
    if isinstance(failure, NotFound):
        return f"this cluster has no {resource.kind} CRD; install Joulie, or check the context"
    if lacks_right(failure):
        return f"you may not list {resource.plural}; ask the cluster's administrator for that right"
    if not isinstance(failure, Forbidden):
        return f"{failure}; check the connection with `kubectl cluster-info`"
    if str(failure).endswith("Unauthorized"):
        return "the API server does not accept your credentials; log in again"
    return "you may not act as that user; check --as, and `as` in the kubeconfig"


def lacks_right(failure: KubeError) -> bool:
    """Whether the API server knows the user, who may not make this request."""
    unknown = str(failure).endswith("Unauthorized") or "cannot impersonate" in str(failure)
    return isinstance(failure, Forbidden) and not unknown


async def fetch(
    client: KubeClient, scopes: ResourceScopes, *, for_tenant: bool = False
) -> ListedObjects:
    """List all kinds at once. Only a failure of the first kind is raised.

    `for_tenant` says that the command can do without the right to list even that.
    """
    objects = ListedObjects()
    await fetch_more(client, scopes, objects)
    failure = objects.failures.get(next(iter(scopes)))
    if not (for_tenant and failure and lacks_right(failure)):
        _require_first(scopes, objects)
    return objects


async def fetch_more(client: KubeClient, scopes: ResourceScopes, objects: ListedObjects) -> None:
    """Add these kinds to the objects, or the failures to list them."""

    async def read(resource: Resource[Any]) -> None:
        found = []
        try:
            async for page in _pages(client, resource, scopes[resource]):
                for item in page.items or ():
                    try:
                        found.append(decode(item, resource.model))
                    except Malformed:
                        objects.malformed += 1
            objects.items[resource] = found
        except KubeError as exc:
            objects.failures[resource] = exc

    await asyncio.gather(*map(read, scopes))


async def _pages(
    client: KubeClient, resource: Resource[Any], scope: Scope
) -> AsyncIterator[ListPage]:
    if resource.kind == PODS.kind:  # only they can be too many for one answer
        path = resource.path(scope.namespace)
        first = decode(await client.request("GET", path, query={"limit": "1"}), _ListHead)
        if first.metadata.remaining_item_count > MOST_PODS_AT_ONCE:
            async for page in client.pages(resource, scope):
                yield page
            return
    yield await client.cached_list(resource, scope)


def _require_first(scopes: Iterable[Resource[Any]], objects: ListedObjects) -> None:
    first = next(iter(scopes))
    if first not in objects.items:
        raise JoulieError(explain(first, objects.failures[first]))


class WatchCache:
    """Keeps the objects current, and each node's power at its last few measurements."""

    def __init__(self, client: KubeClient, scopes: ResourceScopes) -> None:
        self.history: dict[str, deque[float | None]] = defaultdict(
            lambda: deque(maxlen=HISTORY_POINTS)
        )
        self.now = client.now
        self.namespace = scopes[DETAILED_PODS].namespace
        self._informers = {
            resource: Informer(
                client,
                resource,
                keep_all,
                scope,
                self._record if resource is NODE_TWINS else None,
                from_cache=resource is ENERGY_ACCOUNTS,
            )
            for resource, scope in scopes.items()
        }

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the watches during the block, which starts once each kind is listed or has failed."""
        informers = self._informers.values()
        tasks = [asyncio.create_task(informer.run()) for informer in informers]
        try:
            for informer in informers:
                while not (informer.synced.is_set() or informer.failure):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(0.1):
                            await informer.synced.wait()
            _require_first(self._informers, self.objects())
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def objects(self) -> ListedObjects:
        """The objects in the caches at this moment, and the watches that are failing."""
        objects = ListedObjects()
        for resource, informer in self._informers.items():
            if informer.synced.is_set():
                objects.items[resource] = list(informer.items.values())
            if informer.failure:
                objects.failures[resource] = informer.failure
        return objects

    def _record(self, _: str, old: NodeTwin | None, new: NodeTwin | None) -> None:
        if new and (old is None or _measurement(old) != _measurement(new)):
            self.history[new.spec.node_name].append(measured_watts(new))
        elif old and not new:
            self.history.pop(old.spec.node_name, None)


def _measurement(twin: NodeTwin) -> object:
    return twin.status.last_updated, twin.status.power_measurement
