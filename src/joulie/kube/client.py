"""Requests to the API server. Bodies are decoded into only the fields that a model names."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from joulie.api.core import Model, Object, ObjectMeta
from joulie.api.units import Seconds
from joulie.kube.credentials import Credentials
from joulie.kube.errors import Malformed, NotFound, Throttled, Unavailable, error_for
from joulie.kube.proxies import is_socks
from joulie.kube.resources import Resource
from joulie.kube.throttle import RateLimit, TokenBucket
from joulie.service.http_times import http_date, retry_after

T = TypeVar("T", bound=Object)
Decoded = TypeVar("Decoded")

_JSON = "application/json"
_ONLY_METADATA = f"{_JSON};g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
_PAGE_SIZE = 500
_SOCKS_PORT = 1080
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=10)
# The server ends each watch within this range, so silence beyond it means a dead connection.
_WATCH_SECONDS = (60, 90)
_LIST_PATIENCE: Seconds = 10.0  # how long one page may wait for a server that throttles it
# `Date` is in whole seconds and is read a little late, so a smaller difference means nothing.
_LEAST_SKEW: Seconds = 5.0


@dataclass(frozen=True)
class Scope:
    """Which objects of a kind to list or watch. The selectors are in Kubernetes' syntax."""

    namespace: str = ""
    labels: str = ""
    fields: str = ""

    @classmethod
    def named(cls, name: str, namespace: str = "") -> "Scope":
        """The scope of the one object with this name."""
        escaped = "".join("\\" + c if c in "\\,=" else c for c in name)
        return cls(namespace, fields=f"metadata.name={escaped}")

    @property
    def query(self) -> dict[str, str]:
        """The selectors, as the query parameters of a request."""
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {key: value for key, value in selectors.items() if value}


EVERYTHING = Scope()


class ListMeta(Model, frozen=True):
    """The metadata of a list: its version, and the token for its next page."""

    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class ListPage(msgspec.Struct):
    """One page of a list. Its items stay undecoded, so a malformed one does not spoil the rest."""

    metadata: ListMeta
    items: list[msgspec.Raw] | None = None


class WatchEvent(msgspec.Struct):
    """One line of a watch: the kind of change, and the undecoded object."""

    type: str
    object: msgspec.Raw


class _StatusDetails(Model, frozen=True):
    """The part of a `Status` that stands for `Retry-After` within a watch."""

    retry_after_seconds: int = 0


class _ApiStatus(msgspec.Struct):
    """The `Status` object with which the API server explains a failure."""

    code: int = 500
    message: str = ""
    details: _StatusDetails | None = None


def decode(body: bytes | bytearray | msgspec.Raw, model: type[Decoded]) -> Decoded:
    """Decode JSON into a model, or raise `Malformed`."""
    try:
        return msgspec.json.decode(body, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
        raise Malformed(f"malformed {model.__name__}: {exc}") from exc


class KubeClient:
    """An asynchronous client of the API server, to be used with `async with`.

    Every failure is a `KubeError`, and only a throttled page of a list is retried here.
    """

    def __init__(self, credentials: Credentials, manager: str, limit: RateLimit | None = None):
        """`manager` is the field manager and user agent. Without `limit`, none applies."""
        self.manager = manager
        self._credentials = credentials
        self._bucket = TokenBucket(limit) if limit else None
        self._last_date = "", 0.0  # the latest answer's `Date`, and our own time at its arrival

    async def __aenter__(self) -> Self:
        tls, self._http_proxy = self._credentials.tls, self._credentials.proxy
        self._no_answer: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        connector: aiohttp.TCPConnector
        if is_socks(self._http_proxy):
            import aiohttp_socks as socks  # late, since the node image leaves it out

            url = URL(str(self._http_proxy))
            # The proxy resolves the server's name, as it does for kubectl.
            connector = socks.ProxyConnector(
                str(url.host),
                url.port or _SOCKS_PORT,
                username=url.user,
                password=url.password,
                rdns=True,
                ssl=tls,
            )
            self._no_answer += (
                socks.ProxyError,
                socks.ProxyConnectionError,
                socks.ProxyTimeoutError,
                EOFError,
            )
            self._http_proxy = None
        else:
            connector = aiohttp.TCPConnector(ssl=tls)
        self._session = aiohttp.ClientSession(
            connector=connector,
            # Compressing costs the server more than the local network saves.
            headers={"User-Agent": self.manager, "Accept-Encoding": "identity"},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def now(self) -> float:
        """The Unix time on the API server's clock, or on ours until the server has answered.

        Compare the cluster's timestamps with this, since this machine's clock may be wrong.
        """
        date, arrived_at = self._last_date
        skew = (http_date(date) or arrived_at) - arrived_at
        return time.time() + (skew if abs(skew) >= _LEAST_SKEW else 0.0)

    async def get(self, resource: Resource[T], name: str, namespace: str = "") -> T:
        """Read one object, or raise `NotFound`."""
        return decode(await self.request("GET", resource.path(namespace, name)), resource.model)

    async def find(self, resource: Resource[T], name: str, namespace: str = "") -> T | None:
        """Read one object, or return `None` if it does not exist."""
        try:
            return await self.get(resource, name, namespace)
        except NotFound:
            return None

    async def list_all(self, resource: Resource[T], scope: Scope = EVERYTHING) -> list[T]:
        """Read every object in the scope, page by page."""
        return [
            decode(item, resource.model)
            async for page in self.pages(resource, scope)
            for item in page.items or ()
        ]

    async def create(self, resource: Resource[T], body: object, namespace: str = "") -> T:
        """Create an object from a model or a mapping, filling in its `apiVersion` and `kind`."""
        typed = {"apiVersion": resource.api_version, "kind": resource.kind}
        answer = await self.request(
            "POST",
            resource.path(namespace),
            typed | msgspec.to_builtins(body),
            query={"fieldManager": self.manager},
        )
        return decode(answer, resource.model)

    async def patch(
        self,
        resource: Resource[T],
        name: str,
        patch: Mapping[str, Any] | list[Any],
        *,
        namespace: str = "",
        subresource: str = "",
    ) -> T:
        """Patch an object and return it. A mapping is a merge patch, and a list a JSON patch.

        With `metadata.resourceVersion` in a merge patch, a newer object gives `Conflict`.
        """
        flavour = "json-patch" if isinstance(patch, list) else "merge-patch"
        answer = await self.request(
            "PATCH",
            resource.path(namespace, name, subresource),
            patch,
            query={"fieldManager": self.manager},
            content_type=f"application/{flavour}+json",
        )
        return decode(answer, resource.model)

    async def delete(
        self,
        resource: Resource[T],
        name: str,
        namespace: str = "",
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Delete an object, unless it is gone already. `options` are DeleteOptions."""
        with suppress(NotFound):
            await self.request("DELETE", resource.path(namespace, name), options)

    async def pages(self, resource: Resource[T], scope: Scope) -> AsyncIterator[ListPage]:
        """Yield the pages of a list."""
        path, query = resource.path(scope.namespace), scope.query | {"limit": str(_PAGE_SIZE)}
        read = partial(self.request, "GET", path, query=query, accept=_accept(resource, "List"))
        while True:
            page = decode(await _retry_throttled(read), ListPage)
            yield page
            if not page.metadata.continue_token:
                return
            query["continue"] = page.metadata.continue_token

    async def cached_list(self, resource: Resource[T], scope: Scope) -> ListPage:
        """Read a whole list from the server's cache, which is cheaper but may lag a little."""
        return await _retry_throttled(partial(self._cached_list, resource, scope))

    async def cached_metadata(self, resource: Resource[T], scope: Scope) -> list[ObjectMeta]:
        """Read only the objects' metadata from that cache, however large the objects are."""
        page = await self.cached_list(replace(resource, lists_metadata=True), scope)
        return [decode(item, Object).metadata for item in page.items or ()]

    async def _cached_list(self, resource: Resource[T], scope: Scope) -> ListPage:
        accept = _accept(resource, "List")
        if self._bucket:
            await self._bucket.wait()
        path, query = resource.path(scope.namespace), scope.query | {"resourceVersion": "0"}
        body = bytearray()  # grown in place: `read` would hold tens of megabytes twice
        async with self._open("GET", path, query, _REQUEST_TIMEOUT, accept=accept) as answer:
            async for chunk in answer.content.iter_any():
                body += chunk
        return decode(body, ListPage)

    async def check_version(self, resource: Resource[T], scope: Scope, version: str) -> None:
        """Raise `Expired` if the server has not reached a resource version, as after a restore.

        A watch cannot tell: the server accepts it and stays silent.
        """
        query = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan", "limit": "1"}
        await self.request("GET", resource.path(scope.namespace), query=scope.query | query)

    @asynccontextmanager
    async def watch(
        self, resource: Resource[T], scope: Scope, resource_version: str
    ) -> AsyncIterator[AsyncIterator[WatchEvent]]:
        """Watch for changes after a resource version.

        The block is entered once the server has accepted the watch. The events end when it closes
        it.
        """
        seconds = random.randint(*_WATCH_SECONDS)
        query = scope.query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": str(seconds),
        }
        timeout = aiohttp.ClientTimeout(connect=10, sock_read=seconds + 10)
        path, accept = resource.path(scope.namespace), _accept(resource)
        async with self._open("GET", path, query, timeout, accept=accept) as response:
            yield _events(response)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> bytes:
        """Send one request within the rate limit, and return the body of the answer."""
        if self._bucket:
            await self._bucket.wait()
        data = None if body is None else msgspec.json.encode(body)
        async with self._open(
            method, path, query, _REQUEST_TIMEOUT, data, content_type, accept
        ) as answer:
            return await answer.read()

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        headers = [("Content-Type", content_type), ("Accept", accept), *credentials.impersonation]
        if authorization := await credentials.authorization():
            headers.append(("Authorization", authorization))
        try:
            async with self._session.request(
                method,
                URL(credentials.server.rstrip("/") + path, encoded=True).with_query(query),
                data=data,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                proxy=self._http_proxy,
                server_hostname=credentials.tls_server_name,
            ) as response:
                self._last_date = response.headers.get("Date", ""), time.time()
                if response.status == 401:
                    credentials.rejected()
                if response.status >= 300:
                    cause = _explanation(await response.read()) or response.reason
                    pause = retry_after(response.headers)
                    raise error_for(response.status, f"{method} {path}: {cause}", pause)
                yield response
        except self._no_answer as exc:
            cause = str(exc) or "timed out"
            raise Unavailable(
                f"no answer from the API server {credentials.server}: {cause}"
            ) from exc


def _accept(resource: Resource[T], suffix: str = "") -> str:
    return _ONLY_METADATA + suffix if resource.lists_metadata else _JSON


async def _retry_throttled(read: Callable[[], Awaitable[Decoded]]) -> Decoded:
    """Repeat a throttled read after `Retry-After`, so that a long list need not start again."""
    patience = _LIST_PATIENCE
    while True:
        try:
            return await read()
        except Throttled as exc:
            if not 0 < exc.retry_after <= patience:
                raise
            pause = max(exc.retry_after, 1.0)
        patience -= pause
        await asyncio.sleep(pause)


def _explanation(body: bytes) -> str:
    try:
        return decode(body, _ApiStatus).message
    except Malformed:
        return body[:200].decode(errors="replace").strip()


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[WatchEvent]:
    # Not `readline`: an object may be far longer than its limit.
    unfinished = b""
    async for chunk in response.content.iter_any():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            event = decode(line, WatchEvent)
            if event.type == "ERROR":
                status = decode(event.object, _ApiStatus)
                pause = status.details.retry_after_seconds if status.details else 0
                raise error_for(status.code, status.message, pause)
            yield event
