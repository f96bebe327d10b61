"""Tells people what the guard did and why: in Events, metrics and the log."""

import logging
import math
import time
from enum import StrEnum
from typing import Literal

from joulie.api.core import Node, Taint
from joulie.api.labels import GUARD_ANNOTATION
from joulie.api.times import format_time
from joulie.guard import marks
from joulie.guard.config import GuardConfig
from joulie.guard.metrics import Metrics
from joulie.guard.tainter import TaintResult
from joulie.kube.events import EventRecorder
from joulie.nodecontrol.overload import Assessment, ThresholdCheck

log = logging.getLogger(__name__)


class RemovalCause(StrEnum):
    """Why a taint was removed. The values are those of the metric's `cause` label."""

    COOLDOWN = "cooldown"
    SHUTDOWN = "shutdown"
    RELEASE = "release"
    QUOTA = "ceiling"  # the label's value is public
    RECONFIGURED = "reconfigured"
    NODE_FILTER = "node_filter"
    EXTERNAL = "external"
    SILENT_GUARD = "silent_guard"


_BECAUSE = {
    RemovalCause.COOLDOWN: "the node stayed calm for the cooldown period",
    RemovalCause.SHUTDOWN: "the guard is stopping",
    RemovalCause.RELEASE: "Joulie is released",
    RemovalCause.QUOTA: "maxTaintedNodes leaves no room for it",
    RemovalCause.RECONFIGURED: "taintKey or taintEffect has changed",
    RemovalCause.NODE_FILTER: "the node does not match nodeFilter",
    RemovalCause.EXTERNAL: "another writer took it off",
    RemovalCause.SILENT_GUARD: (
        "its guard fell silent and another node needs its share of maxTaintedNodes"
    ),
}


def explain(assessment: Assessment) -> str:
    """The text of the annotation that goes with a taint."""
    origin = "Overloaded" if assessment.overloaded else "Found tainted"
    return f"{origin} at {format_time(time.time())}: {_describe(assessment)}"


def _describe(assessment: Assessment) -> str:
    exceeded = [check for check in assessment.checks if check.exceeded]
    return "; ".join(map(_describe_check, exceeded or assessment.checks))


def _describe_check(check: ThresholdCheck) -> str:
    unit = " per CPU" if check.name.startswith("load") else "%"
    value = "unknown" if check.value is None else f"{check.value:.2f}{unit}"
    relation = "above the threshold of" if check.exceeded else "with a threshold of"
    return f"{check.name} is {value}, {relation} {check.threshold:g}"


def _format_taint(taint: Taint) -> str:
    return f"{taint.key}:{taint.effect}"


class GuardReporter:
    """Turns what the guard reads and does into Events, metrics and log lines."""

    def __init__(self, config: GuardConfig, events: EventRecorder, metrics: Metrics) -> None:
        self.tainted = False  # as last reported
        self._config = config
        self._events = events
        self._metrics = metrics
        self._dry_run = str(config.dry_run).lower()
        self._held_back = False
        self._trigger: ThresholdCheck | None = None
        self._failure: type[Exception] | None = None
        metrics.tainted.labels(self._dry_run)
        for name, threshold in config.thresholds.items():
            metrics.threshold.labels(name).set(threshold)
            # From zero, or `increase()` would miss the first.
            metrics.taints.labels(name, f"{threshold:g}", self._dry_run)
            metrics.removals.labels(name, f"{threshold:g}", RemovalCause.COOLDOWN, self._dry_run)

    def readings(self, assessment: Assessment) -> None:
        """Export the latest readings."""
        for check in assessment.checks:
            value = math.nan if check.value is None else check.value
            self._metrics.reading.labels(check.name).set(value)

    def result(self, result: TaintResult, assessment: Assessment, cause: RemovalCause) -> None:
        """Report what a pass changed. `cause` is why the taint went, if this guard removed it."""
        node, taint = self._config.node_name, self._config.taint
        readings, worst = _describe(assessment), assessment.checks[0]
        trigger = self._trigger or worst
        for outdated in result.outdated:
            self._removed(node, outdated, RemovalCause.RECONFIGURED, readings, trigger)
        if self.tainted and not result.was_tainted:
            self._removed(node, taint, RemovalCause.EXTERNAL, readings, trigger)
        if result.was_tainted and not result.tainted:
            cause = RemovalCause.QUOTA if result.held_back else cause
            self._removed(node, taint, cause, readings, trigger)
        elif result.tainted and not result.was_tainted:
            self._trigger = worst
            self._metrics.taints.labels(worst.name, f"{worst.threshold:g}", self._dry_run).inc()
            self._emit(node, "TaintAdded", f"Added {_format_taint(taint)}: {readings}", "Warning")
        elif result.tainted and not self.tainted:
            self._trigger = worst
            self._emit(node, "TaintAdopted", f"Found {_format_taint(taint)} in place: {readings}")
        if result.held_back and not self._held_back:
            message = f"No room under maxTaintedNodes ({self._config.max_tainted_nodes})"
            self._emit(node, "TaintHeldBack", f"{message}: {readings}", "Warning")
        self.tainted, self._held_back = result.tainted, result.held_back
        self._metrics.tainted.labels(self._dry_run).set(result.tainted)
        self._metrics.held_back.set(result.held_back)

    def cleared(self, node: Node) -> None:
        """Report the untainting of a dead guard's node, with the reason from its annotation."""
        why = node.metadata.annotations.get(GUARD_ANNOTATION, "No reason was recorded")
        for taint in marks.owned_taints(node, self._config.taint):
            self._removed(node.metadata.name, taint, RemovalCause.SILENT_GUARD, why, None)

    def api_result(self, failure: Exception | None) -> None:
        """Count a failed pass, and log each kind of failure once, however long it lasts."""
        if failure:
            self._metrics.api_errors.inc()
            if type(failure) is not self._failure:
                log.warning("%s; trying again at each poll", failure)
        elif self._failure:
            log.info("the API server accepts our requests again")
        self._failure = type(failure) if failure else None

    def _removed(
        self,
        node: str,
        taint: Taint,
        cause: RemovalCause,
        readings: str,
        trigger: ThresholdCheck | None,
    ) -> None:
        labels = (trigger.name, f"{trigger.threshold:g}") if trigger else ("", "")
        self._metrics.removals.labels(*labels, cause, self._dry_run).inc()
        message = f"Removed {_format_taint(taint)} because {_BECAUSE[cause]}: {readings}"
        self._emit(node, "TaintRemoved", message)

    def _emit(
        self, node: str, reason: str, message: str, kind: Literal["Normal", "Warning"] = "Normal"
    ) -> None:
        if self._config.dry_run:
            reason, message, kind = (
                f"DryRun{reason}",
                f"Dry run, node unchanged. {message}",
                "Normal",
            )
        log.info(message, extra={"node": node, "reason": reason})
        self._events.record(node, reason, message, kind)
