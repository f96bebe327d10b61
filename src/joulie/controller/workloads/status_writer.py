"""Keeps the status of each WorkloadPolicy up to date, at a pace that leaves room for the nodes."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping

from joulie.api.core import reasons_of
from joulie.api.units import Seconds
from joulie.api.workload_policies import WorkloadPolicy, WorkloadPolicyStatus, WorkloadStatus
from joulie.control.planner import Plan
from joulie.control.readings import WorkloadReadings
from joulie.controller.dependencies import Dependencies
from joulie.controller.workloads.status import PolicyReport
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.kube.patches import status_patch
from joulie.kube.resources import WORKLOAD_POLICIES

log = logging.getLogger(__name__)

_BETWEEN_ROUNDS: Seconds = 0.5
_REST_PER_SECOND_OF_WORK = 50
_BETWEEN_WRITES: Seconds = 0.05
_WRITES_IN_A_ROUND = 20  # few, so that none has aged when it goes out
_WRITES_FOR_A_NAMESPACE = 4  # in a round, so that one with many policies holds up no other
_BETWEEN_COUNTS: Seconds = 60.0  # for a status in which only `pods` or a message is new
_AFTER_A_FAILURE: Seconds = 10.0
_ROUNDS_GIVEN_TO_NODES = 20  # in a row, so that even a long rollout lets some through


class PolicyStatusWriter:
    """Writes the statuses that differ, for one term of a leader.

    `nodes_wait` says whether writes to nodes are due, which go first.
    """

    def __init__(
        self,
        deps: Dependencies,
        client: KubeClient,
        may_write: Callable[[], bool],
        nodes_wait: Callable[[], bool],
    ) -> None:
        self._settings, self._clock, self._metrics = deps.settings, deps.clock, deps.metrics
        self._state, self._policies = deps.cache.state, deps.cache.workload_policies
        self._client = client
        self._may_write, self._nodes_wait = may_write, nodes_wait
        self._workloads: Mapping[str, tuple[WorkloadStatus, ...]] = {}
        self._problems: Mapping[str, str] = {}
        # As the plan saw them. Before the first, a status stays as the last leader left it.
        self._planned: Mapping[str, WorkloadPolicy] = {}
        self._planned_version = -1
        self._written_at: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._failure = ""

    def follow(self, plan: Plan, readings: WorkloadReadings | None) -> None:
        """Work towards a plan that has just been made from these readings."""
        self._workloads, self._problems = plan.workloads, readings.problems if readings else {}
        policies = self._state.workload_policies
        if policies.version != self._planned_version:
            self._planned, self._planned_version = dict(policies.by_key), policies.version
            for times in (self._written_at, self._retry_at):
                for key in times.keys() - policies.by_key.keys():
                    del times[key]

    async def run(self) -> None:
        """Work until cancelled."""
        while True:
            for _ in range(_ROUNDS_GIVEN_TO_NODES):
                await asyncio.sleep(_BETWEEN_ROUNDS)
                if not self._nodes_wait():
                    break
            began = self._clock.cpu()
            owed = self.owed() if self._planned and self._may_write() else []
            spent = self._clock.cpu() - began
            for policy, status in owed:
                if self._may_write():
                    await self.write(policy, status)
                    await asyncio.sleep(_BETWEEN_WRITES)
            await asyncio.sleep(_REST_PER_SECOND_OF_WORK * spent)

    def owed(self) -> list[tuple[WorkloadPolicy, WorkloadPolicyStatus]]:
        """The writes of one round. The policy that has gone longest without one is first."""
        now, owed, writes = self._clock.monotonic(), [], Counter[str]()
        report = PolicyReport(
            self._state, self._settings, self._workloads, self._problems, self._clock.now()
        )
        for key in sorted(self._planned, key=lambda key: self._written_at.get(key, -math.inf)):
            policy = self._policies.items.get(key)
            if not policy or _revision(policy) != _revision(self._planned[key]):
                continue
            namespace = policy.metadata.namespace
            if writes[namespace] == _WRITES_FOR_A_NAMESPACE or now < self._retry_at.get(key, now):
                continue
            if (status := report.status_of(policy)) == policy.status:
                continue
            has_rested = now >= self._written_at.get(key, -math.inf) + _BETWEEN_COUNTS
            has_first_pod = status.pods and not policy.status.pods
            if (
                has_rested
                or has_first_pod
                or _urgent_fields(status) != _urgent_fields(policy.status)
            ):
                owed.append((policy, status))
                writes[namespace] += 1
                if len(owed) == _WRITES_IN_A_ROUND:
                    break
        return owed

    async def write(self, policy: WorkloadPolicy, status: WorkloadPolicyStatus) -> None:
        """Replace a policy's status. A failure is logged, and tried again in a later round."""
        metadata, now = policy.metadata, self._clock.monotonic()
        patch = status_patch(metadata.uid, status)
        try:
            written = await self._client.patch(
                WORKLOAD_POLICIES,
                metadata.name,
                patch,
                namespace=metadata.namespace,
                subresource="status",
            )
        except KubeError as exc:
            self._retry_at[metadata.key] = now + _AFTER_A_FAILURE
            self._metrics.writes.labels("report_policy", "error").inc()
            if type(exc).__name__ != self._failure and metadata.key in self._policies.items:
                self._failure = type(exc).__name__
                log.warning("cannot write the status of WorkloadPolicy %s: %s", metadata.key, exc)
            await asyncio.sleep(exc.retry_after)
            return
        self._failure, self._written_at[metadata.key] = "", now
        self._metrics.writes.labels("report_policy", "success").inc()
        if _revision(written) == _revision(policy):  # a newer spec is for the watch to check
            self._policies.wrote(written)


def _revision(policy: WorkloadPolicy) -> tuple[str, int]:
    return policy.metadata.uid, policy.metadata.generation


def _urgent_fields(status: WorkloadPolicyStatus) -> object:
    """What is written without delay."""
    return status.observed_generation, status.workloads, reasons_of(status.conditions)
