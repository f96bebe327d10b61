"""Brings Nodes, ResourceSlices and the pools' status in line with the assignment of pools."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from prometheus_client import Counter

from joulie.api.gpu_pools import GPUPool
from joulie.kube.client import KubeClient, decode
from joulie.kube.errors import Conflict, Forbidden, KubeError, NotFound, Unavailable
from joulie.kube.patches import merge_patch
from joulie.kube.resources import NODES
from joulie.sim.simulator.gpus.assignment import NodeGpus, PoolAssignment
from joulie.sim.simulator.gpus.informers import GpuInformers
from joulie.sim.simulator.gpus.kinds import POOLS, SLICES
from joulie.sim.simulator.gpus.nodes import node_patch, node_state
from joulie.sim.simulator.gpus.slices import (
    DRIVER,
    DeviceTaint,
    SliceDevice,
    SliceFeatures,
    SliceFingerprint,
    SliceSpec,
    WrittenSlice,
    fingerprint,
    metadata_of,
    name_prefix,
    slice_specs,
)
from joulie.sim.simulator.gpus.status import pool_status

log = logging.getLogger(__name__)

_WRITES_AT_ONCE = 8
_PROBE_POOL = {"name": "probe", "generation": 1, "resourceSliceCount": 1}
_PROBE_COUNTERS = {"slices": {"value": "1"}}


class _PoolWrite(NamedTuple):
    """One request to the API server on a pool's behalf."""

    pool: str
    kind: str
    send: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class _DesiredSlices:
    """The slices that a node should have. Only fingerprints are kept, as devices are large."""

    source: tuple[NodeGpus, str, SliceFeatures]
    slices: dict[str, SliceFingerprint]


class PoolPublisher:
    """Writes whatever differs between the informers' view and the assignment."""

    def __init__(self, client: KubeClient, informers: GpuInformers, writes: Counter) -> None:
        self._client = client
        self._informers = informers
        self._writes = writes
        self._features: SliceFeatures | None = None
        self._wanted: dict[str, _DesiredSlices] = {}
        self._failures: dict[str, str] = {}  # of this pass, by pool
        self._raced = False

    async def publish(self, pools: list[GPUPool], assignment: PoolAssignment) -> bool:
        """Make one pass over Nodes, slices and status, and return whether it all succeeded."""
        earlier, self._failures, self._raced = self._failures, {}, False
        await self._send(self._node_writes(assignment))
        if await self._choose_slices(assignment):
            # Deletions first, so that no device is ever offered twice.
            await self._send(self._slice_deletions(assignment))
            await self._send(self._slice_writes())
        if not self._raced:
            await self._send(self._status_writes(pools, assignment))
        for pool, failure in self._failures.items():
            if pool not in earlier:
                log.warning("cannot publish a GPUPool, retrying: %s", failure, extra={"pool": pool})
        if self._failures:
            self._features = None  # the server may have been upgraded
        return not (self._failures or self._raced)

    async def _send(self, writes: Iterator[_PoolWrite]) -> None:
        async def work() -> None:
            for pool, kind, send in writes:
                try:
                    await send()
                except (Conflict, NotFound):
                    self._raced = True  # the caches are behind
                except KubeError as exc:
                    self._failures.setdefault(pool, str(exc))
                    self._writes.labels(kind, "failed").inc()
                else:
                    self._writes.labels(kind, "written").inc()

        await asyncio.gather(*(work() for _ in range(_WRITES_AT_ONCE)))

    def _node_writes(self, assignment: PoolAssignment) -> Iterator[_PoolWrite]:
        for name, state in list(self._informers.nodes.items.items()):
            node_gpus = assignment.node_gpus.get(name)
            if state.candidate.pool not in assignment.invalid and node_patch(state, node_gpus):
                pool = node_gpus.pool if node_gpus else state.candidate.pool
                yield _PoolWrite(pool, NODES.kind, partial(self._patch_node, name, node_gpus))

    async def _patch_node(self, name: str, node_gpus: NodeGpus | None) -> None:
        """Read afresh: what is recorded as the Node's own must not come from a stale cache."""
        node = await self._client.get(NODES, name)
        if (state := node_state(node)) and (patch := node_patch(state, node_gpus)):
            patch["metadata"]["resourceVersion"] = node.metadata.resource_version
            await self._client.patch(NODES, name, patch, subresource="status")

    async def _choose_slices(self, assignment: PoolAssignment) -> bool:
        with_dra = [
            each for each in assignment.node_gpus.values() if each.layout.spec.advertise.dra
        ]
        try:
            if with_dra and self._features is None:
                self._features = await _probe_features(self._client)
            if with_dra and not self._informers.slices.synced.is_set():
                raise KubeError(f"ResourceSlices are not listed: {self._informers.slices.failure}")
        except KubeError as exc:
            remedy = "; use Kubernetes 1.34 or later, or set advertise.dra to false"
            failure = str(exc) + remedy * isinstance(exc, NotFound)
            self._failures |= {each.pool: failure for each in with_dra}
            return False
        earlier, self._wanted = self._wanted, {}
        taken: set[str] = set()
        for node_gpus in with_dra:
            assert self._features is not None
            usual = name_prefix(node_gpus, usual_is_taken=False)
            source = (
                node_gpus,
                name_prefix(node_gpus, usual_is_taken=usual in taken),
                self._features,
            )
            taken.add(usual)
            wanted = earlier.get(node_gpus.node)
            if wanted is None or wanted.source != source:
                specs = slice_specs(*source).items()
                wanted = _DesiredSlices(
                    source, {n: fingerprint(node_gpus.pool, spec) for n, spec in specs}
                )
                await asyncio.sleep(0)
            self._wanted[node_gpus.node] = wanted
        return True

    def _slice_deletions(self, assignment: PoolAssignment) -> Iterator[_PoolWrite]:
        for name, stored in list(self._informers.slices.items.items()):
            wanted = self._wanted.get(stored.node)
            if stored.pool not in assignment.invalid and not (wanted and name in wanted.slices):
                yield _PoolWrite(
                    stored.pool, SLICES.kind, partial(self._client.delete, SLICES, name)
                )

    def _slice_writes(self) -> Iterator[_PoolWrite]:
        stored = self._informers.slices.items
        for wanted in self._wanted.values():
            if all(stored.get(name) == each for name, each in wanted.slices.items()):
                continue
            node_gpus = wanted.source[0]
            for name, spec in slice_specs(*wanted.source).items():
                metadata = metadata_of(node_gpus, name)
                if name not in stored:
                    send = partial(
                        self._client.create, SLICES, {"metadata": metadata, "spec": spec}
                    )
                    yield _PoolWrite(node_gpus.pool, SLICES.kind, send)
                elif stored[name] != wanted.slices[name]:
                    lists = {"devices": spec.devices, "sharedCounters": spec.shared_counters}
                    patch = {"metadata": metadata, "spec": lists | {"pool": spec.pool}}
                    send = partial(self._client.patch, SLICES, name, patch)
                    yield _PoolWrite(node_gpus.pool, SLICES.kind, send)

    def _status_writes(
        self, pools: list[GPUPool], assignment: PoolAssignment
    ) -> Iterator[_PoolWrite]:
        for pool in pools:
            name = pool.metadata.name
            failure = self._failures.get(name, "")
            status = pool_status(pool, assignment, self._features, failure, time.time())
            if changed := merge_patch(pool.status, status):
                patch = {"metadata": {"uid": pool.metadata.uid}, "status": changed}
                send = partial(self._client.patch, POOLS, name, patch, subresource="status")
                yield _PoolWrite(name, POOLS.kind, send)


async def _probe_features(client: KubeClient) -> SliceFeatures:
    """Find out what the API server keeps of a ResourceSlice, by dry runs that store nothing."""
    tainted = SliceDevice("gpu-0", taints=[DeviceTaint("probe", "NoSchedule")])
    kept = await _dry_run(client, SliceSpec(DRIVER, _PROBE_POOL, "probe", [tainted]))
    taints = any(device.taints for device in kept.devices or ())

    consumer = SliceDevice(
        "gpu-0", consumes_counters=[{"counterSet": "gpu-0", "counters": _PROBE_COUNTERS}]
    )
    counter_set = {"name": "gpu-0", "counters": _PROBE_COUNTERS}
    try:
        kept = await _dry_run(
            client, SliceSpec(DRIVER, _PROBE_POOL, "probe", [consumer], [counter_set])
        )
    except (Forbidden, NotFound, Unavailable):
        raise
    except KubeError:
        return SliceFeatures("apart", taints)
    return SliceFeatures("beside" if kept.shared_counters else "dropped", taints)


async def _dry_run(client: KubeClient, spec: SliceSpec) -> SliceSpec:
    head = {"apiVersion": SLICES.api_version, "kind": SLICES.kind}
    body = head | {"metadata": {"generateName": "joulie-probe-"}, "spec": spec}
    answer = await client.request("POST", SLICES.path(), body, query={"dryRun": "All"})
    kept = decode(answer, WrittenSlice).spec
    assert kept is not None
    return kept
