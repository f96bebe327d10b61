"""The limit that a node's plan puts on the GPUs of one pod."""

from joulie.api import labels
from joulie.api.hardware import GpuInfo
from joulie.api.twin import GpuIntent, GpuPodLimit, GpuPowerCap, NodeTwin
from joulie.plugin.cells import percent, watts
from joulie.plugin.rows import GpuLimitRow, LimitRow

_EFFICIENT_CEILING_PCT = 80.0  # of the preset `efficient`, unless the plan gives one


def limited_pods(twin: NodeTwin) -> list[GpuPodLimit]:
    """The node's standard pods that have a limit of their own."""
    listed = twin.spec.gpu.standard_pods if twin.spec.gpu else ()
    return [each for each in listed if own_limit(each).limited]


def own_limit(listed: GpuPodLimit) -> GpuLimitRow:
    """A standard pod's limit, without that of its node."""
    return _row(True, listed.cap_watts_per_gpu, None, listed.compute_clock_ceiling_pct_of_max)


def gpu_limit_of(pod_key: str, plan: GpuIntent | None, gpus: GpuInfo | None) -> GpuLimitRow:
    """The limit for the GPUs of the pod `namespace/name`. `gpus` is the agent's report, if read."""
    plan, digest = plan or GpuIntent(), labels.digest(pod_key)
    cap_w, cap_pct = _binding_cap(plan.power_cap or GpuPowerCap(), gpus)
    listed = next((each for each in plan.standard_pods if each.pod == digest), None)
    if listed and (gpus is None or gpus.holders_known):
        cap_w = min(filter(None, (cap_w, listed.cap_watts_per_gpu)), default=None)
        return _row(True, cap_w, cap_pct, listed.compute_clock_ceiling_pct_of_max)
    return _row(False, cap_w, cap_pct, *preset_limit(plan))


def preset_limit(plan: GpuIntent) -> tuple[float | None, bool]:
    """The clock ceiling of the node's preset, and whether that holds the lowest clocks."""
    governor = plan.governor
    if governor and governor.preset == "efficient":
        return governor.compute_clock_ceiling_pct_of_max or _EFFICIENT_CEILING_PCT, False
    return None, bool(governor and governor.preset == "low")


def pod_limit_text(limit: GpuLimitRow) -> str:
    """Write all limits on a pod's GPUs, in brackets those that are not in force."""
    planned = f"({limit_text(limit)})" if limit.only_planned else limit_text(limit)
    parts = (
        limit.budget_cap_w and f"budget {watts(limit.budget_cap_w)}",
        limit.other_cap_w and f"other {watts(limit.other_cap_w)}",
        limit.is_planned and planned,
    )
    return ", ".join(part for part in parts if part) or "none"


def limit_text(limit: GpuLimitRow | LimitRow) -> str:
    """Write a limit in a few words."""
    parts = (
        limit.cap_w and watts(limit.cap_w),
        limit.cap_pct and f"power {percent(limit.cap_pct)}",
        limit.clock_ceiling_pct and f"clocks {percent(limit.clock_ceiling_pct)}",
        limit.lowest_clocks and "lowest clocks",
    )
    return ", ".join(part for part in parts if part) or "none"


def _binding_cap(cap: GpuPowerCap, gpus: GpuInfo | None) -> tuple[float | None, float | None]:
    """The node's cap in watts or else in percent. One at the cards' maximum is none."""
    in_watts, in_percent = cap.cap_watts_per_gpu, cap.cap_pct_of_max
    if in_watts is None:
        return None, None if in_percent == 100 else in_percent
    most = gpus.cap_range_per_gpu.max_watts if gpus and gpus.cap_range_per_gpu else None
    binds = in_watts < most if most else in_percent != 100
    return in_watts if binds else None, None


def _row(
    own: bool, cap_w: float | None, cap_pct: float | None, ceiling: float | None, low: bool = False
) -> GpuLimitRow:
    ceiling = None if ceiling == 100 else ceiling
    return GpuLimitRow(bool(cap_w or cap_pct or ceiling or low), own, cap_w, cap_pct, ceiling, low)
