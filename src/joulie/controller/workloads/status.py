"""What a WorkloadPolicy's status should say."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from joulie.api.core import Condition
from joulie.api.text import counted
from joulie.api.times import format_time, stamped
from joulie.api.workload_policies import (
    ACCEPTED,
    MEASURING,
    MOST_POLICIES,
    MOST_WORKLOADS,
    WorkloadPolicy,
    WorkloadPolicyStatus,
    WorkloadReason,
    WorkloadStatus,
)
from joulie.control.state import ClusterState
from joulie.controller.settings import Settings
from joulie.controller.workloads.meter import NO_PROMETHEUS

_Reason = WorkloadReason


class _Verdict(NamedTuple):
    """A condition without its type and its time."""

    reason: str
    message: str
    holds: bool = False


_IN_FORCE = _Verdict("Accepted", "It applies to the pods that it selects.", holds=True)
_TOO_MANY = _Verdict(
    "TooManyPolicies",
    f"Only the oldest {MOST_POLICIES} policies of a namespace count; delete or merge some.",
)
_NOT_TRUSTED = _Verdict(
    _Reason.NotTrusted.name,
    "Its class, maxSlowdown and signal are ignored until the operator adds its namespace to "
    "PERFORMANCE_NAMESPACES.",
)
_NO_GPU_PODS = _Verdict(
    "NoGPUPods",
    "No pod with GPUs on a node has this as its closest policy; check its selector, and those of "
    "older policies.",
)


class PolicyReport:
    """The statuses at one moment, from the plan's `workloads` and the reading's `problems`."""

    def __init__(
        self,
        state: ClusterState,
        settings: Settings,
        workloads: Mapping[str, tuple[WorkloadStatus, ...]],
        problems: Mapping[str, str],
        now: float,
    ) -> None:
        self._state, self._settings = state, settings
        self._workloads, self._problems = workloads, problems
        self._now = now

    def status_of(self, policy: WorkloadPolicy) -> WorkloadPolicyStatus:
        """The status of a policy, which keeps the times of what has not changed in it."""
        key, generation = policy.metadata.key, policy.metadata.generation
        verdicts = {ACCEPTED: self._accepted(policy)}
        workloads: tuple[WorkloadStatus, ...] = ()
        if policy.spec.signal:
            if halt := self._halt(key):
                stored = policy.status.workloads
                workloads = tuple(self._halted(key, each, halt.reason) for each in stored)
            else:
                workloads = self._workloads[key]
            refusal = None if verdicts[ACCEPTED].holds else verdicts[ACCEPTED]
            verdicts[MEASURING] = refusal or halt or self._measuring(key, workloads)
        wanted = (
            Condition(kind, "True" if holds else "False", reason, message, None, generation)
            for kind, (reason, message, holds) in verdicts.items()
        )
        conditions = stamped(wanted, policy.status.conditions, self._now)
        pods = self._state.pods.by_policy.get(key, 0)
        return WorkloadPolicyStatus(generation, pods, workloads, conditions)

    @cached_property
    def _gpu_pods(self) -> Mapping[str, Counter[str]]:
        """The number of pods with GPUs, by policy and then by the name of the workload."""
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for key, pods in self._state.pods.gpu_workloads.items():
            name = key.partition("/")[2]
            for pod in pods.values():
                found[pod.policy][name] += 1
        return found

    def _accepted(self, policy: WorkloadPolicy) -> _Verdict:
        spec, nodes = policy.spec, self._settings.planning.nodes
        if not self._state.workload_policies.counts(policy.metadata.key):
            return _TOO_MANY
        needs_trust = spec.workload_class == "performance" or spec.max_slowdown or spec.signal
        if needs_trust and not nodes.trusts_with_performance(policy.metadata.namespace):
            return _NOT_TRUSTED
        return _IN_FORCE

    def _halt(self, key: str) -> _Verdict | None:
        """Why the plan does not follow a policy's signal at all."""
        if self._state.released:
            return _explained(_Reason.Released)
        if not self._settings.policy.policy.measures:
            return _explained(_Reason.NotAdaptive)
        return None if key in self._workloads else _explained(_Reason.NoManagedNodes)

    def _halted(self, key: str, stored: WorkloadStatus, reason: str) -> WorkloadStatus:
        """What was learned is kept, but no ceiling is in force."""
        pods = self._gpu_pods[key][stored.name]
        reason = reason if pods else _Reason.NoPods.name
        status = replace(stored.without_limit(), reason=reason, pods=pods)
        return stored if status == stored else replace(status, updated_at=format_time(self._now))

    def _measuring(self, key: str, workloads: Sequence[WorkloadStatus]) -> _Verdict:
        adaptive, running = self._settings.planning.adaptive, len(self._gpu_pods[key])
        if not (adaptive.signals and adaptive.caps):
            return _explained(_Reason.SignalsOff)
        if not self._settings.prometheus.address:
            return _Verdict("NoPrometheus", NO_PROMETHEUS)
        if not running:
            return _NO_GPU_PODS
        known = _Reason.__members__
        reasons = [known[each.reason] for each in workloads if each.pods and each.reason in known]
        measured = sum(reason.is_measured for reason in reasons)
        tally = f"The signal sets the limit of {measured} of {counted(running, 'workload')}."
        if running > MOST_WORKLOADS:
            remedy = f"A policy measures at most {MOST_WORKLOADS}; split it by its selector."
            return _Verdict("TooManyWorkloads", f"{tally} {remedy}", holds=measured > 0)
        problem = self._problems.get(key)
        if measured:
            return _Verdict("Measuring", f"{tally} {problem or ''}".strip(), holds=True)
        commonest = max(reasons, key=reasons.count, default=_Reason.NoSignal)
        if problem and commonest is _Reason.NoSignal:
            return _Verdict(commonest.name, problem)
        return _explained(commonest)


def _explained(reason: WorkloadReason) -> _Verdict:
    return _Verdict(reason.name, f"{reason.value} {reason.remedy}".strip())
