"""Writes ceilings to NodeHardware, each against the version of the spec that it replaces.

So a request that is held up on its way can never land on top of a later one.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping

from joulie.api.hardware import Ceiling, NodeHardware
from joulie.api.units import Seconds
from joulie.controller.dependencies import Dependencies
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.kube.resources import NODE_HARDWARES
from joulie.kube.throttle import RateLimit, TokenBucket
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)

_IN_FLIGHT = 32
_RETRY: Seconds = 1.0


class CeilingWriter:
    """Sends the ceilings that are owed, within `BUDGET_QPS`. `tried` hears of each attempt."""

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        may_write: Callable[[], bool],
        tried: Callable[[str, Ceiling], None],
    ) -> None:
        self._client = client
        self._state, self._metrics = deps.cache.state, deps.metrics.budgets
        limit = RateLimit(deps.settings.budget_qps, _IN_FLIGHT)
        self._bucket = TokenBucket(limit, deps.clock.monotonic)
        self._may_write = may_write
        self._tried = tried
        self._owed: dict[str, Ceiling] = {}
        self._busy: set[str] = set()
        self._replaced: dict[str, tuple[str, int]] = {}  # the watch may still show these
        self._failing: set[str] = set()
        self._wakeup = asyncio.Event()

    def follow(self, owed: Mapping[str, Ceiling]) -> None:
        """Work towards these ceilings, by node, which are in order of urgency."""
        self._owed = dict(owed)
        self._replaced = {
            node: version
            for node, version in self._replaced.items()
            if (hardware := self._state.node(node).hardware) and _version(hardware) == version
        }
        self._failing &= owed.keys()
        self._wakeup.set()

    async def run(self) -> None:
        """Work until cancelled."""
        slots = asyncio.Semaphore(_IN_FLIGHT)
        async with asyncio.TaskGroup() as sending:
            while True:
                await wait_for_event(self._wakeup, _RETRY)
                owed = self._owed
                for node in owed:
                    if not self._is_due(node):
                        continue
                    await slots.acquire()
                    await self._bucket.wait()
                    if owed is not self._owed or not self._may_write():
                        slots.release()
                        break
                    self._busy.add(node)
                    sending.create_task(self._send(node, owed[node], slots))

    def _is_due(self, node: str) -> bool:
        hardware = self._state.node(node).hardware
        if hardware is None or node in self._busy or hardware.spec.ceiling == self._owed.get(node):
            return False
        return _version(hardware) != self._replaced.get(node)

    async def _send(self, node: str, ceiling: Ceiling, slots: asyncio.Semaphore) -> None:
        try:
            pause = await self._write(node, ceiling)
        finally:
            slots.release()
        self._tried(node, ceiling)
        if pause:
            await asyncio.sleep(pause)
        self._busy.discard(node)
        if self._owed.get(node, ceiling) != ceiling:
            self._wakeup.set()

    async def _write(self, node: str, ceiling: Ceiling) -> Seconds:
        """Returns how long to wait before another attempt, which is 0 after a success."""
        if (hardware := self._state.node(node).hardware) is None:
            return _RETRY
        uid, generation = version = _version(hardware)
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "test", "path": "/metadata/generation", "value": generation},
            {"op": "add", "path": "/spec/ceiling", "value": ceiling},
        ]
        try:
            stored = await self._client.patch(NODE_HARDWARES, hardware.metadata.name, patch)
            if stored.spec.ceiling is None:
                raise KubeError("NodeHardware's CRD is too old: apply the CRDs of this version")
        except KubeError as exc:
            self._metrics.writes.labels("error").inc()
            if node not in self._failing:
                log.warning("cannot write a ceiling, retrying: %s", exc, extra={"node": node})
            self._failing.add(node)
            return max(_RETRY, exc.retry_after)
        self._metrics.writes.labels("success").inc()
        self._replaced[node] = version
        return 0.0


def _version(hardware: NodeHardware) -> tuple[str, int]:
    return hardware.metadata.uid, hardware.metadata.generation
