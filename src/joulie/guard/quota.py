"""Keeps to `maxTaintedNodes` with that many Leases, each the right to have one node tainted.

No clock decides whether the quota holds. It rests on two orders of steps, each of whose writes
fails if the object has changed since it was read:

To taint, a guard sees the record on the node, renews the Lease, and patches that version of the
node. To take a Lease over, it reads the Lease, clears its holder's node, and writes that version of
the Lease.

If the renewal comes after the Lease was read, the Lease is not passed on. If it comes before, the
clearing finds the record, and so either removes the taint or voids the patch that would add it.
Time only says when a holder counts as dead, and each guard measures that on its own clock.
"""

import math
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from joulie.api.core import Node
from joulie.guard import marks
from joulie.guard.config import GuardConfig
from joulie.kube.client import KubeClient, Scope
from joulie.kube.errors import Conflict, Forbidden, KubeError, NotFound
from joulie.kube.lease import LEASES, Lease, lease_time, patch_lease
from joulie.kube.resources import NODES

_LABEL = "joulie.io/guard-slot"
"""Lease label: The guards set it on the Leases by which they share their quota of tainted nodes."""
_POLLS_PER_LIFETIME = 6
_SHORTEST_LIFETIME_SECONDS = 10
_RENEWALS_PER_LIFETIME = 3


@dataclass(frozen=True)
class _HeldLease:
    """The Lease that this guard holds, and when it last renewed it."""

    slot: Lease
    renewed_at: float


class TaintQuota:
    """Takes, renews and gives back one of the Leases, which are called slots here.

    When it takes a slot from a dead guard, `on_cleared` is given that guard's node as it was just
    before its taint was removed.
    """

    def __init__(
        self,
        client: KubeClient,
        config: GuardConfig,
        namespace: str,
        clock: Callable[[], float],
        on_cleared: Callable[[Node], None],
    ) -> None:
        self._client = client
        self._config = config
        self._namespace = namespace
        self._clock = clock
        self._on_cleared = on_cleared
        self._names = [f"joulie-guard-{index}" for index in range(config.max_tainted_nodes)]
        self._lifetime = math.ceil(
            max(_POLLS_PER_LIFETIME * config.poll_interval, _SHORTEST_LIFETIME_SECONDS)
        )
        self._held: _HeldLease | None = None
        self._may_hold = True  # an earlier run, or a write that got no answer, may have left one
        self._first_seen: dict[str, float] = {}  # by a Lease's resource version

    @property
    def held(self) -> bool:
        """Whether this guard holds a slot, as far as it knows."""
        return self._held is not None

    async def hold(self) -> bool:
        """Keep this guard's slot or get one, and say whether it has one.

        `Conflict` means that another guard was quicker, so ask again.
        """
        if not self._held:
            return await self._acquire()
        if self._clock() - self._held.renewed_at >= self._lifetime / _RENEWALS_PER_LIFETIME:
            await self.renew()
        return True

    async def renew(self) -> None:
        """Prove that the slot is still ours, or raise `Conflict`."""
        assert self._held
        try:
            await self._take(self._held.slot)
        except (Conflict, NotFound) as exc:
            self._held = None
            raise Conflict(f"the slot may be lost: {exc}") from exc

    async def give_back(self) -> None:
        """Free this guard's slot, and any that an earlier run left."""
        self._held = None
        if self._may_hold:
            await marks.retry_on_conflict(self._give_back)
            self._may_hold = False

    async def _give_back(self) -> None:
        for slot in await self._list():
            if slot.spec.holder_identity == self._config.node_name:
                await self._clear(self._config.node_name)
                await patch_lease(self._client, slot, {"holderIdentity": None})

    async def _acquire(self) -> bool:
        slots = await self._list()
        ours = [s for s in slots if s.spec.holder_identity == self._config.node_name]
        free = [s for s in slots if not s.spec.holder_identity]
        unmade = list(set(self._names) - {slot.metadata.name for slot in slots})
        silent = [slot for slot in slots if self._is_silent(slot)]
        if not (ours or free or unmade or silent):
            return False
        self._may_hold = True
        # At random, so that guards which arrive together seldom want the same one.
        if ours or free:
            await self._take(random.choice(ours or free))
        elif unmade:
            await self._create(random.choice(unmade))
        else:
            slot = random.choice(silent)
            if cleared := await self._clear(str(slot.spec.holder_identity)):
                self._on_cleared(cleared)
            await self._take(slot)
        return True

    async def _list(self) -> list[Lease]:
        try:
            listed = await self._client.list_all(LEASES, Scope(self._namespace, labels=_LABEL))
        except KubeError:
            self._first_seen = {}  # the holders may have been cut off as well
            raise
        slots = [slot for slot in listed if slot.metadata.name in self._names]
        now = self._clock()
        versions = (slot.metadata.resource_version for slot in slots)
        self._first_seen = {version: self._first_seen.get(version, now) for version in versions}
        return slots

    def _is_silent(self, slot: Lease) -> bool:
        unchanged_for = self._clock() - self._first_seen[slot.metadata.resource_version]
        return unchanged_for > (slot.spec.lease_duration_seconds or self._lifetime)

    async def _clear(self, name: str) -> Node | None:
        """Untaint a node, and return it as it was if it had a taint to remove."""
        node = await self._client.find(NODES, name)
        if node is None:
            return None
        await marks.unmark(self._client, node, self._config.taint)
        return node if marks.owned_taints(node, self._config.taint) else None

    async def _create(self, name: str) -> None:
        body = {"metadata": {"name": name, "labels": {_LABEL: "v1"}}, "spec": self._claim()}
        self._held = _HeldLease(
            await self._client.create(LEASES, body, self._namespace), self._clock()
        )

    async def _take(self, slot: Lease) -> None:
        self._held = _HeldLease(await patch_lease(self._client, slot, self._claim()), self._clock())

    def _claim(self) -> dict[str, object]:
        return {
            "holderIdentity": self._config.node_name,
            "leaseDurationSeconds": self._lifetime,
            # No guard reads it. It makes each renewal a change.
            "renewTime": lease_time(),
        }


async def delete_slots(client: KubeClient, namespace: str) -> None:
    """Delete the Leases, once the guards have stopped."""
    # The chart grants the rights only for its own Leases, and none if it has had no quota.
    with suppress(Forbidden):
        for slot in await client.list_all(LEASES, Scope(namespace, labels=_LABEL)):
            with suppress(Forbidden):
                await client.delete(LEASES, slot.metadata.name, namespace)
