"""Leader election on a Lease.

No replica trusts another's clock: a lease has run out once it has been seen unchanged for its
duration. A leader gives up well before that, counting from when it sent its last good renewal.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec import field

from joulie.api.core import Model, Object
from joulie.api.units import Seconds
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.kube.resources import Resource

log = logging.getLogger(__name__)

DURATION = 15
RENEW_DEADLINE: Seconds = 10.0
_RENEW_EVERY: Seconds = 2.0
_LOOK_EVERY: Seconds = 1.0
_ATTEMPT_TIMEOUT: Seconds = 4.0


class LeaseSpec(Model, frozen=True):
    """Who holds a Lease, and for how long."""

    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    """A `coordination.k8s.io` Lease."""

    spec: LeaseSpec = field(default_factory=LeaseSpec)


LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", Lease)


def lease_time() -> str:
    """The present time to the microsecond, which is the only form that a Lease accepts."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


async def patch_lease(client: KubeClient, lease: Lease, spec: dict[str, Any]) -> Lease:
    """Patch a Lease's spec, or raise `Conflict` if it has changed since it was read."""
    meta = lease.metadata
    patch = {"metadata": {"resourceVersion": meta.resource_version}, "spec": spec}
    return await client.patch(LEASES, meta.name, patch, namespace=meta.namespace)


class LeaderElector:
    """Competes for one Lease, so that a single replica leads at a time.

    The client should have no rate limit, so that no renewal waits behind other requests.
    """

    def __init__(
        self,
        client: KubeClient,
        namespace: str,
        name: str,
        identity: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._clock = clock
        self._seen: Lease | None = None
        self._seen_since = 0.0
        self._held_until = -math.inf
        self._trouble: type[Exception] | None = None

    def held(self) -> bool:
        """Whether this replica leads. Ask before each write, since the process may have paused."""
        return self._clock() < self._held_until

    async def acquire(self) -> None:
        """Wait until this replica holds the lease."""
        while not await self.attempt():  # noqa: ASYNC110 (time passing is what frees a lease)
            await asyncio.sleep(_LOOK_EVERY)

    async def keep(self) -> None:
        """Renew the lease, and return once it is no longer held."""
        while self.held():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._held_until - self._clock()):
                    await asyncio.sleep(_RENEW_EVERY)
                    await self.attempt()

    async def resign(self) -> None:
        """Let a standby take over without waiting. Call it only after the last write."""
        if self.held():
            self._held_until = -math.inf
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(_ATTEMPT_TIMEOUT):
                    # Read again: a renewal may have been cut short after it was stored.
                    lease = await self._client.get(LEASES, self._name, self._namespace)
                    if lease.spec.holder_identity == self._identity:
                        await patch_lease(self._client, lease, {"holderIdentity": ""})

    async def attempt(self) -> bool:
        """Take or renew the lease if that is allowed, and say whether it is held."""
        try:
            async with asyncio.timeout(_ATTEMPT_TIMEOUT):
                await self._take_or_renew()
        except Conflict:
            pass
        except (KubeError, TimeoutError) as exc:
            if type(exc) is not self._trouble:
                remedy = "; is POD_NAMESPACE right?" if isinstance(exc, NotFound) else ""
                log.warning("cannot hold the Lease: %s%s", str(exc) or "timed out", remedy)
            self._trouble = type(exc)
        else:
            self._trouble = None
        return self.held()

    async def _take_or_renew(self) -> None:
        began = self._clock()
        if self.held():
            # One round trip and not two, since a busy process is slow to take each answer.
            with suppress(Conflict, NotFound):
                await self._write(self._seen, began)
                return
        lease = await self._client.find(LEASES, self._name, self._namespace)
        if self._is_free(lease):
            await self._write(lease, began)
        else:
            self._held_until = -math.inf

    async def _write(self, lease: Lease | None, began: float) -> None:
        """Write this replica's name over that version of the Lease."""
        now = lease_time()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": DURATION,
            "renewTime": now,
        }
        if lease is None:
            body = {"metadata": {"name": self._name}, "spec": spec | {"acquireTime": now}}
            self._seen = await self._client.create(LEASES, body, self._namespace)
        else:
            if lease.spec.holder_identity != self._identity:
                spec |= {"acquireTime": now, "leaseTransitions": lease.spec.lease_transitions + 1}
            self._seen = await patch_lease(self._client, lease, spec)
        self._held_until = began + RENEW_DEADLINE

    def _is_free(self, lease: Lease | None) -> bool:
        # A deleted Lease stays taken for its term, since its holder may still be at work.
        if lease and (self._seen is None or self._seen.spec != lease.spec):
            self._seen, self._seen_since = lease, self._clock()
        if self._seen is None or self._seen.spec.holder_identity in (None, "", self._identity):
            return True
        term = self._seen.spec.lease_duration_seconds or DURATION
        return self._clock() - self._seen_since >= term
