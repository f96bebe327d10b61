"""What the watches on WorkloadPolicies share. Tenants write these, so none may break a watch."""

import msgspec

from joulie.api.core import Object
from joulie.api.pods import parse_slowdown
from joulie.api.times import parse_duration
from joulie.api.workload_policies import WorkloadPolicy, WorkloadPolicySpec
from joulie.kube.client import decode
from joulie.kube.errors import Malformed


class _Stated(Object, frozen=True):
    """A policy without its status."""

    spec: WorkloadPolicySpec = msgspec.field(default_factory=WorkloadPolicySpec)


def checked_policy(policy: WorkloadPolicy) -> WorkloadPolicy:
    """The policy itself. Raises `ValueError` if its spec cannot be followed."""
    spec = policy.spec
    spec.selector.compiled()
    if spec.max_slowdown:
        parse_slowdown(spec.max_slowdown)
    if spec.signal and spec.signal.objective:
        parse_duration(spec.signal.objective.threshold)
    return policy


def salvaged_policy(raw: msgspec.Raw) -> WorkloadPolicy | None:
    """A policy whose status cannot be read still gives its pods their class."""
    try:
        stated = decode(raw, _Stated)
        return checked_policy(WorkloadPolicy(stated.metadata, spec=stated.spec))
    except (Malformed, ValueError):
        return None
