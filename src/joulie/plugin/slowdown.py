"""What is allowed and measured of one pod's slowdown. It needs numpy, so import it late."""

import math
from collections.abc import Iterator

from joulie.api import labels
from joulie.api.core import Condition, find_condition
from joulie.api.pod_details import DetailedPod
from joulie.api.pods import Demand
from joulie.api.text import quoted
from joulie.api.twin import NodeTwin
from joulie.api.workload_policies import (
    ACCEPTED,
    MEASURING,
    WorkloadPolicy,
    WorkloadReason,
    WorkloadStatus,
)
from joulie.control.pods import PodInfo, workload_key
from joulie.plugin.rows import Explanation, LimitBasis, PodRow, SlowdownRow, Source
from joulie.plugin.snapshot import ClusterSnapshot

_NO_BOUND = "ServiceWithoutBound"
_NOT_ADAPTIVE = Explanation(
    reason="NotAdaptive", message="Only POLICY_TYPE=adaptive keeps to a slowdown limit."
)
_OBSERVING = Explanation(
    reason="ObserveOnly", message="Joulie only observes its node, and writes no limit."
)
_NOT_IN_FORCE = Explanation(
    reason="NotInForce",
    message="The limits that are planned for its node are not in force.",
    remedy="See why with `kubectl joulie node`.",
)
_NO_GPUS = Explanation(reason="NoGPUs", message="A signal sets only the limit of pods with GPUs.")
_NO_STATUS = Explanation(
    reason="NoStatus", message="The controller has not yet reported on this workload's signal."
)


def slowdown_of(snapshot: ClusterSnapshot, row: PodRow) -> SlowdownRow:
    """Join a pod, its policies, what its closest one has measured, and its node's plan."""
    pod = next(
        each
        for each in snapshot.detailed_pods_on(row.node)
        if (each.metadata.namespace, each.metadata.name) == (row.namespace, row.name)
    )
    policies, own, twin = snapshot.policies, snapshot.own_terms(pod), snapshot.twins.get(row.node)
    closest, default = (policies.closest(pod), policies.default(pod)) if policies else (None, None)
    limit = policies.demand(pod, own).max_slowdown if policies else own.max_slowdown
    try:
        info = PodInfo.of(pod, labels.POWER_PROFILE)
    except ValueError:
        info = PodInfo(pod.metadata.key, own, namespace=row.namespace)
    workload = workload_key(info).partition("/")[2]
    listed = closest.status.workloads if closest and closest.spec.signal else ()
    status = next((each for each in listed if each.name == workload), None)
    has_gpus = bool(row.gpus or row.gpu_limit or (status and status.pods))
    limits, on_gpus = snapshot.limits_on(row.node), row.gpu_limit and row.gpu_limit.is_planned
    sheds = limits.demand_response("cpu") or (on_gpus and limits.demand_response("gpu"))
    may_be_spared = row.pod_class == "standard" and not sheds
    spared = _why_left_alone(info, twin, has_gpus) if may_be_spared else None
    adaptive = twin.status.adaptive if twin else None
    basis = "none" if spared else _basis(row, twin, status)
    reasons = [*_signal_reasons(closest, status, has_gpus), *filter(None, [spared])]
    if twin and not adaptive and all(each.reason != _NOT_ADAPTIVE.reason for each in reasons):
        reasons.append(_NOT_ADAPTIVE)
    ceiling = status.clock_ceiling_pct if status else None
    runs_free = adaptive and row.gpu_limit and not row.gpu_limit.is_planned
    predicts = adaptive and basis in ("bound", "predicted")
    predicted, planned = adaptive.predicted_slowdown_pct if adaptive and predicts else None, None
    if limits.held_by_budget("cpu") or (has_gpus and limits.held_by_budget("gpu")):
        basis, predicted, planned = "budget", None, predicted
    elif sheds:
        basis, predicted, planned = "demandResponse", None, predicted
    elif limits.only_planned and basis != "none":
        basis, predicted, planned = "none", None, predicted
        reasons.append(_OBSERVING if limits.observe_only else _NOT_IN_FORCE)
    known = snapshot.policies_known
    return SlowdownRow(
        workload=workload,
        policy=closest.metadata.name if closest else "" if known else None,
        default_policy=default.metadata.name if default else "",
        class_source=_class_source(pod, own, closest, default) or ("operator" if known else None),
        limit_pct=round(100 * limit, 6) if math.isfinite(limit) else None,
        limit_source=_limit_source(own, closest, default) or ("operator" if known else None),
        basis=basis,
        measured=status.measured if status else None,
        predicted_pct=predicted,
        planned_pct=planned,
        clock_ceiling_pct=ceiling,
        power_cap_watts=status.power_cap_watts if status else None,
        probing=bool(runs_free and ceiling and ceiling < 100),
        left_alone=spared is not None,
        limited_seconds=status.limited_seconds if status else None,
        held_until=status.held_until if status else None,
        updated_at=status.updated_at if status else None,
        reasons=tuple(reasons),
    )


def _class_source(
    pod: DetailedPod, own: Demand, closest: WorkloadPolicy | None, default: WorkloadPolicy | None
) -> Source | None:
    stated = pod.metadata.annotations.get(labels.WORKLOAD_CLASS, "").strip().lower()
    if own.performance or own.says_standard:
        return "nodeRules" if own.performance and stated != "performance" else "annotation"
    if closest and closest is not default and closest.spec.workload_class:
        return "policy"
    return "namespaceDefault" if default and default.spec.workload_class else None


def _limit_source(
    own: Demand, closest: WorkloadPolicy | None, default: WorkloadPolicy | None
) -> Source | None:
    if math.isfinite(own.max_slowdown):
        return "annotation"
    if closest and closest is not default and closest.spec.max_slowdown:
        return "policy"
    return "namespaceDefault" if default and default.spec.max_slowdown else None


def _basis(row: PodRow, twin: NodeTwin | None, status: WorkloadStatus | None) -> LimitBasis | None:
    """What the limit on the pod's hardware rests on; `None` if that cannot be told."""
    if status and status.clock_ceiling_pct == 100:
        return "none"
    if status and status.clock_ceiling_pct:
        # Until a comparison is good enough to go by, the loop keeps to the bound.
        unproven = (WorkloadReason.Learning.name, WorkloadReason.NoisySignal.name)
        return "measured" if status.measured and status.reason not in unproven else "bound"
    if twin is None:
        return None
    if not (adaptive := twin.status.adaptive):
        return "fixed" if row.node_class == "eco" else "none"
    if row.gpu_limit:
        return "bound" if row.gpu_limit.is_planned else "none"
    return "predicted" if adaptive.cpu_cap_watts else "none"


def _why_left_alone(pod: PodInfo, twin: NodeTwin | None, has_gpus: bool) -> Explanation | None:
    if not (twin and (adaptive := twin.status.adaptive) and pod.serves):
        return None
    if has_gpus:
        digest = labels.digest(pod.key)
        listed = (each for each in adaptive.unlimited_services if each.pod == digest)
        return next((_explained(each.reason) for each in listed), None)
    cap = find_condition(twin.status.conditions, "CPUEcoCap")
    return _told(cap) if cap and cap.reason == _NO_BOUND else None


def _signal_reasons(
    policy: WorkloadPolicy | None, status: WorkloadStatus | None, has_gpus: bool
) -> Iterator[Explanation]:
    if policy is None:
        return
    accepted = find_condition(policy.status.conditions, ACCEPTED)
    measuring = find_condition(policy.status.conditions, MEASURING)
    halt = measuring if measuring and measuring.status == "False" else None
    if accepted and accepted.status == "False":
        yield _told(accepted)
    elif not policy.spec.signal:
        return
    elif not has_gpus:
        yield _NO_GPUS
    elif status and status.pods and not (halt and halt.reason == status.reason):
        yield _explained(status.reason)
        if halt and halt.reason not in WorkloadReason.__members__:
            yield _told(halt)  # the cause behind that of each workload
    else:
        # The condition may know more than the reason's sentence, such as Prometheus' answer.
        yield _told(halt) if halt else _NO_STATUS


def _explained(name: str) -> Explanation:
    if reason := WorkloadReason.__members__.get(name):
        return Explanation(reason=name, message=reason.value, remedy=reason.remedy)
    message = f"The controller says {quoted(name)}, which is new to this plugin."
    return Explanation(reason=name, message=message, remedy="Upgrade the plugin.")


def _told(condition: Condition) -> Explanation:
    known = WorkloadReason.__members__.get(condition.reason)
    remedy = known.remedy if known else ""
    return Explanation(
        reason=condition.reason,
        message=condition.message or condition.reason,
        remedy="" if remedy in condition.message else remedy,
    )
