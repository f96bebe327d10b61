"""The cluster's WorkloadPolicies, and what they make of a pod."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from joulie.api.labels import digest
from joulie.api.placement_rules import MOST_ITEMS
from joulie.api.pods import parse_slowdown
from joulie.api.selectors import Selector
from joulie.api.workload_policies import (
    MOST_POLICIES,
    WorkloadPolicy,
    WorkloadPolicySpec,
)
from joulie.control.pods import PodInfo, label_map

_SILENT = WorkloadPolicySpec()


class _Candidate(NamedTuple):
    """A policy that counts, ready to be matched."""

    key: str
    selector: Selector
    spec: WorkloadPolicySpec


class WorkloadPolicies:
    """The policies by `namespace/name`, with each namespace's in the order in which they count."""

    def __init__(self) -> None:
        self.by_key: dict[str, WorkloadPolicy] = {}
        self.version = 0  # rises with every change but that of a status
        self._by_namespace: dict[str, dict[str, WorkloadPolicy]] = {}
        self._candidates: dict[str, list[_Candidate]] = {}

    def set(self, key: str, policy: WorkloadPolicy | None) -> list[Selector]:
        """Take in a policy or its deletion. Returns the selectors of the pods that it bears on."""
        namespace, old = key.partition("/")[0], self.by_key.pop(key, None)
        own = self._by_namespace.setdefault(namespace, {})
        own.pop(key, None)
        if policy:
            self.by_key[key] = own[key] = policy
        if old and policy and (old.spec, old.metadata.uid) == (policy.spec, policy.metadata.uid):
            return []
        before = self._candidates.get(namespace, [])
        oldest = sorted(own, key=lambda each: (own[each].metadata.creation_timestamp or "", each))
        known = {each.key: each for each in before if each.key != key}
        self._candidates[namespace] = after = [
            known.get(each) or _Candidate(each, own[each].spec.selector.compiled(), own[each].spec)
            for each in oldest[:MOST_POLICIES]
        ]
        if not own:
            del self._by_namespace[namespace], self._candidates[namespace]
        kept = known.keys() & {each.key for each in after}
        selectors = [each.selector for each in (*before, *after) if each.key not in kept]
        self.version += 1
        return selectors

    def counts(self, key: str) -> bool:
        """Whether a policy is among the `MOST_POLICIES` of its namespace."""
        return any(each.key == key for each in self._candidates.get(key.partition("/")[0], ()))

    def applied_to(self, pod: PodInfo) -> PodInfo:
        """The pod with what its policies state and its own annotations leave open."""
        if not (candidates := self._candidates.get(pod.namespace)):
            return pod
        tags = label_map(pod.labels)
        default = next((each for each in candidates if not each.selector.requirements), None)
        selecting = (c for c in candidates if c.selector.requirements and c.selector.matches(tags))
        if not (closest := next(selecting, default)):
            return pod
        own, usual = closest.spec, default.spec if default else _SILENT
        demand = pod.demand
        if (own.workload_class or usual.workload_class) == "performance":
            is_open = not (demand.says_standard or pod.terminating)
            demand = replace(demand, performance=demand.performance or is_open)
        if (limit := own.max_slowdown or usual.max_slowdown) and demand.max_slowdown == math.inf:
            demand = replace(demand, max_slowdown=parse_slowdown(limit))
        pod = replace(pod, demand=demand, policy=closest.key)
        consent = usual.consolidate if own.consolidate is None else own.consolidate
        if consent and len(pod.labels) > MOST_ITEMS:  # a policy that refuses may have been missed
            return pod
        return pod if consent is None else _with_consent(pod, consent)


def _with_consent(pod: PodInfo, consent: bool) -> PodInfo:
    protection = pod.protection.with_consent(consent)
    owner, workload = pod.owner, pod.workload
    if protection.opted_in and owner and owner.controller and owner.kind == "Job":
        workload = digest(f"{pod.namespace}/Job/{owner.name}")
    return replace(pod, protection=protection, workload=workload)
