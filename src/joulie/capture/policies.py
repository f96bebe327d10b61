"""Gives a captured pod what its WorkloadPolicies state, as the controller would."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from joulie.api import labels
from joulie.api.pod_details import DetailedPod
from joulie.api.workload_policies import Signal
from joulie.capture.objects import WorkloadPod
from joulie.config.services import ServiceSpec, SignalSpec
from joulie.control.pods import PodInfo
from joulie.control.workload_policies import WorkloadPolicies


def terms_of(pod: WorkloadPod, policies: WorkloadPolicies) -> PodInfo:
    """The pod as the controller knows it. Raises `ValueError` on a malformed quantity."""
    status = replace(DetailedPod().status, start_time=pod.status.start_time)
    metadata = replace(pod.metadata, deletion_timestamp=None)  # which would drop its class
    detailed = DetailedPod(metadata=metadata, spec=pod.spec, status=status)
    return policies.applied_to(PodInfo.of(detailed, labels.POWER_PROFILE))


def with_terms(template: ServiceSpec, terms: PodInfo) -> ServiceSpec:
    """The template with a pod's class, slowdown limit and protection.

    An opt-out that runs out does not count.
    """
    demand, protection = terms.demand, terms.protection
    return replace(
        template,
        workload_class="performance" if demand.performance else "",
        max_slowdown=demand.max_slowdown if math.isfinite(demand.max_slowdown) else None,
        movable=template.movable and protection.reason is None and protection.until < math.inf,
    )


def signal_of(terms: PodInfo, policies: WorkloadPolicies) -> Signal | None:
    """The signal that the controller would follow for a pod."""
    policy = policies.by_key.get(terms.policy)
    return policy.spec.signal if policy and terms.demand.gpus else None


def with_signal(template: ServiceSpec, signal: Signal | None) -> ServiceSpec:
    """A service's template with its latency signal.

    An objective means nothing without the service's own latency, which a capture does not learn.
    """
    return replace(template, signal=SignalSpec()) if signal and not signal.progress else template


def signal_notes(signal: Signal | None, *, serves: bool) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of a note for what a capture leaves out of a signal."""
    if signal and not serves:
        yield "signalIgnored", "A job's signal is left out, so replay gives it the bound"
    elif signal and signal.objective:
        yield "objectiveIgnored", "Its latency signal is kept, but its objective is left out"
