"""The WorkloadPolicies that the owners of a replay's GPU workloads write for their signals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from joulie.api.budgets import Expression
from joulie.api.core import ObjectMeta
from joulie.api.workload_policies import (
    MOST_WORKLOADS,
    Objective,
    PolicySelector,
    Signal,
    WorkloadPolicy,
    WorkloadPolicySpec,
)
from joulie.sim.replay.objects import SIGNAL_LABEL, namespace_of, signal_label
from joulie.sim.world.jobs import Job

_PROGRESS = Signal(progress="steps_total")


def signal_policies(pods: Iterable[Job]) -> Iterator[WorkloadPolicy]:
    """Yield a policy for each namespace's jobs, and as few as can measure all its services."""
    selected: defaultdict[tuple[str, Signal], set[str]] = defaultdict(set)
    for pod in pods:
        if pod.gpus and pod.signal:
            stated = pod.signal.objective
            objective = stated and Objective(stated.threshold, stated.percentile)
            latency = Signal(latency="request_duration_seconds", objective=objective)
            selected[namespace_of(pod), latency if pod.service else _PROGRESS].add(
                signal_label(pod)
            )
    for number, ((namespace, signal), values) in enumerate(selected.items()):
        for first in range(0, len(values), MOST_WORKLOADS):
            some = tuple(sorted(values)[first : first + MOST_WORKLOADS])
            selector = PolicySelector(match_expressions=(Expression(SIGNAL_LABEL, "In", some),))
            yield WorkloadPolicy(
                ObjectMeta(f"signal-{number}-{first}", namespace=namespace),
                spec=WorkloadPolicySpec(selector, signal=signal),
            )
