"""The knobs of the policies. Services and replay load the same classes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import msgspec

from joulie.api.core import Model
from joulie.api.units import Percent, Watts
from joulie.config.settings import (
    boolean,
    fraction,
    integer,
    number,
    one_of,
    percentage,
    setting,
)

PolicyType: TypeAlias = Literal["static_partition", "queue_aware_v1", "rule_swap_v1", "adaptive"]
POLICY_TYPES: tuple[PolicyType, ...] = get_args(PolicyType)


@dataclass(frozen=True)
class PartitionSettings:
    policy: PolicyType = setting(
        "POLICY_TYPE",
        "static_partition",
        one_of(*POLICY_TYPES),
        "How nodes are split: `static_partition`, `queue_aware_v1`, `rule_swap_v1` or `adaptive`.",
    )
    static_share: float = setting(
        "STATIC_HP_FRAC", "0.5", fraction, "Share of performance nodes under `static_partition`."
    )
    queue_base_share: float = setting(
        "QUEUE_HP_BASE_FRAC",
        "0.6",
        fraction,
        "Least share of performance nodes under `queue_aware_v1`.",
    )
    queue_min_nodes: int = setting(
        "QUEUE_HP_MIN", "1", integer(), "Fewest performance nodes under `queue_aware_v1`."
    )
    queue_max_nodes: int = setting(
        "QUEUE_HP_MAX",
        "1000000",
        integer(),
        "Most performance nodes under `queue_aware_v1`; 0 or less means no limit.",
    )
    queue_pods_per_node: int = setting(
        "QUEUE_PERF_PER_HP_NODE", "10", integer(), "Performance pods that one node serves."
    )


class GpuModelCaps(Model, frozen=True):
    max_cap_watts: float
    min_cap_watts: float = 1.0


def _model_caps(text: str) -> Mapping[str, GpuModelCaps]:
    try:
        return msgspec.convert(json.loads(text), dict[str, GpuModelCaps])
    except (ValueError, RecursionError) as exc:
        shape = '{"PRODUCT": {"minCapWatts": 200, "maxCapWatts": 400}}'
        raise ValueError(f"{exc}; write it like {shape}") from exc


@dataclass(frozen=True)
class CapSettings:
    cpu_performance_pct: Percent = setting(
        "CPU_PERFORMANCE_CAP_PCT_OF_MAX", "100", percentage, "CPU cap of performance nodes."
    )
    cpu_eco_pct: Percent = setting(
        "CPU_ECO_CAP_PCT_OF_MAX", "60", percentage, "CPU cap of eco nodes without GPUs."
    )
    cpu_absolute: bool = setting(
        "CPU_WRITE_ABSOLUTE_CAPS", "false", boolean, "Plan CPU caps in watts, not percent."
    )
    cpu_performance_watts: Watts = setting(
        "PERFORMANCE_CAP_WATTS",
        "5000",
        number(low=1),
        "CPU cap in watts of performance nodes, and of every GPU node.",
    )
    cpu_eco_watts: Watts = setting(
        "ECO_CAP_WATTS", "120", number(low=1), "CPU cap in watts of eco nodes without GPUs."
    )
    cpu_eco_on_uncappable_gpu_nodes: bool = setting(
        "CPU_ECO_CAP_ON_UNCAPPABLE_GPU_NODES",
        "false",
        boolean,
        "Cap the CPUs of a node whose GPUs cannot be capped, as if it had none.",
    )
    gpu_performance_pct: Percent = setting(
        "GPU_PERFORMANCE_CAP_PCT_OF_MAX",
        "100",
        number(high=100),
        "GPU cap of performance nodes; 0 or less plans none.",
    )
    gpu_eco_pct: Percent = setting(
        "GPU_ECO_CAP_PCT_OF_MAX",
        "60",
        number(high=100),
        "GPU cap of eco nodes; 0 or less plans none.",
    )
    gpu_absolute: bool = setting(
        "GPU_WRITE_ABSOLUTE_CAPS", "false", boolean, "Also plan GPU caps in watts."
    )
    gpu_model_caps: Mapping[str, GpuModelCaps] = setting(
        "GPU_MODEL_CAPS_JSON",
        "{}",
        _model_caps,
        "`minCapWatts` and `maxCapWatts` by product, for GPUs of no other known range.",
    )


@dataclass(frozen=True)
class TwinSettings:
    rack_capacity_watts: Watts = setting(
        "RACK_CAPACITY_WATTS", "50000", number(above=0), "The power at which PSU stress is 100."
    )


@dataclass(frozen=True)
class ScoreSettings:
    cpu_coefficient: float = setting(
        "MARGINAL_CPU_UTIL_COEFF",
        "0.7",
        number(low=0),
        "Share of their rated power that a pod's cores are expected to draw.",
    )
    gpu_standard_coefficient: float = setting(
        "MARGINAL_GPU_UTIL_COEFF_STANDARD",
        "0.65",
        number(low=0),
        "The same for a standard pod's GPUs.",
    )
    gpu_performance_coefficient: float = setting(
        "MARGINAL_GPU_UTIL_COEFF_PERFORMANCE",
        "0.85",
        number(low=0),
        "The same for a performance pod's GPUs.",
    )
