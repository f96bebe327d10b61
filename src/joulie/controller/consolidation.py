"""The requests of consolidation: a node's record with its taint, and evictions, with Events."""

import logging
from typing import Literal

from joulie.api import labels
from joulie.api.consolidation import (
    ConsolidationReason,
    ConsolidationRecord,
    record_annotation,
    record_of,
    taints_for,
)
from joulie.api.core import ObjectMeta, taints_patch
from joulie.api.text import counted
from joulie.api.twin import ConsolidationStatus
from joulie.control.pods import PodInfo
from joulie.controller.dependencies import Dependencies
from joulie.kube.client import KubeClient
from joulie.kube.events import EventRecorder
from joulie.kube.resources import HOSTS, PODS

log = logging.getLogger(__name__)


class ConsolidationWriter:
    """Carries out a `ConsolidationPlan`. Its requests raise `KubeError`."""

    def __init__(self, deps: Dependencies, client: KubeClient, events: EventRecorder) -> None:
        self._cache, self._metrics = deps.cache, deps.metrics
        self._client = client
        self._events = events

    async def store(self, name: str, record: ConsolidationRecord | None) -> None:
        """Write a node's record and its taint in one patch, so that neither is left alone."""
        node = self._cache.nodes.items[name]
        before, note = record_of(node), {labels.CONSOLIDATION_RECORD: record_annotation(record)}
        patch = taints_patch(node, taints_for(node, record), note)
        self._cache.wrote(await self._client.patch(HOSTS, name, patch))
        was_evicting = before is not None and before.phase == "evicting"
        if record and record.phase == "evicting" and not was_evicting:
            gain = f"Its pods are being moved, to save an estimated {record.gain_watts:.0f} W."
            self._announce(name, "Consolidating", gain)
        elif was_evicting and not (record and record.phase == "evicting"):
            self._announce_end(name, record)

    async def evict(self, pod: PodInfo, record: ConsolidationRecord) -> None:
        """Ask the Eviction API, which refuses if a disruption budget would be broken."""
        namespace, name = pod.key.split("/")
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            # A StatefulSet gives the same name to the replacement.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        await self._client.request("POST", PODS.path(namespace, name, "eviction"), eviction)
        self._cache.evicted[pod.node] = pod.uid
        message = (
            f"Evicted to empty the node {pod.node}, which saves an estimated "
            f"{record.gain_watts:.0f} W. The annotation {labels.CONSOLIDATE}=false forbids this."
        )
        log.info("evicted %s", pod.key, extra={"node": pod.node})
        about = ObjectMeta(name, namespace, pod.uid)
        self._events.record_about(PODS, about, "EvictedToSaveEnergy", message, "Normal")

    def announce_dry_run(
        self, node: str, old: ConsolidationStatus | None, new: ConsolidationStatus | None
    ) -> None:
        """Tell of a node that a dry run has newly found worth emptying."""
        dry_run = ConsolidationReason.DryRun.name
        if new and new.reason == dry_run and not (old and old.reason == dry_run):
            message = (
                f"Moving its {counted(len(new.moves), 'pod')} would save an estimated "
                f"{new.gain_watts or 0:.0f} W. `kubectl joulie awake` shows each move."
            )
            self._announce(node, "WouldConsolidate", message)

    def _announce_end(self, name: str, record: ConsolidationRecord | None) -> None:
        if record and not record.stopped_by:
            self._metrics.consolidations.labels("Emptied").inc()
            self._announce(name, "Consolidated", "All its pods have been replaced on other nodes.")
            return
        cause = record.stopped_by if record else "SwitchedOff"
        self._metrics.consolidations.labels(cause).inc()
        message = "Consolidation is off."
        if reason := ConsolidationReason.__members__.get(cause):
            message = f"One of its pods {reason.value}." if reason.is_about_a_pod else reason.value
        if record and record.retry_at:
            message += f" It is left alone until {record.retry_at}."
        kind: Literal["Normal", "Warning"] = "Warning" if record and record.retry_at else "Normal"
        self._announce(name, "ConsolidationStopped", message, kind)

    def _announce(
        self, node: str, reason: str, message: str, kind: Literal["Normal", "Warning"] = "Normal"
    ) -> None:
        log.info("%s: %s", reason, message, extra={"node": node})
        self._events.record(node, reason, message, kind)
