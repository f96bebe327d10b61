"""Chooses a node's CPU and GPU governor presets. Nothing replaces a preset that the node lacks."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import msgspec

from joulie.api.errors import suggestion
from joulie.api.hardware import CpuGovernorInfo, GpuGovernorInfo, HardwareStatus
from joulie.api.twin import CpuGovernorIntent, CpuPreset, GpuGovernorIntent, GpuPreset, Switch
from joulie.api.units import Percent
from joulie.config.settings import boolean, one_of, optional, percentage, setting
from joulie.control.columns import NodeClass
from joulie.control.conditions import CLASS_REASONS, DesiredCondition
from joulie.control.facts import NodeFacts

log = logging.getLogger(__name__)

GovernorControl: TypeAlias = Literal["off", "cpu", "gpu", "all"]

NOT_LISTED = "PresetNotListed"
CPU_PRESET, GPU_PRESET = "CPUGovernorPreset", "GPUGovernorPreset"
_CLOCK_CEILING = "ecoCeilingPctOfMax"

_cpu_preset = one_of(*get_args(CpuPreset))
_gpu_preset = optional(one_of(*get_args(GpuPreset)))
_MODEL_FIELDS = {"performance": _gpu_preset, "eco": _gpu_preset, _CLOCK_CEILING: percentage}


def _model_presets(text: str) -> Mapping[str, Mapping[str, Any]]:
    try:
        models = msgspec.convert(json.loads(text), dict[str, dict[str, Any]])
    except (msgspec.ValidationError, ValueError, RecursionError) as exc:
        shape = '{"MODEL": {"performance": "sustained", "eco": ""}}'
        raise ValueError(f"{exc}; write it like {shape}") from exc
    return {model: _usable_fields(model, fields) for model, fields in models.items()}


def _usable_fields(model: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    usable = {}
    for name, value in fields.items():
        try:
            if name not in _MODEL_FIELDS:
                raise ValueError(f"unknown field ({suggestion(name, _MODEL_FIELDS)})")
            if value is not None:
                usable[name] = _MODEL_FIELDS[name](str(value).strip())
        except ValueError as exc:
            log.warning("GPU_GOVERNOR_MODEL_PRESETS_JSON: ignoring %s of %s: %s", name, model, exc)
    return usable


@dataclass(frozen=True)
class GovernorSettings:
    """Which governor presets the nodes of each profile get."""

    control: GovernorControl = setting(
        "GOVERNOR_CONTROL",
        "off",
        one_of(*get_args(GovernorControl)),
        "Which governor presets to plan: `off`, `cpu`, `gpu` or `all`. A node gets only those "
        "that its NodeHardware lists. `adaptive` needs `gpu` or `all` for its clock ceilings, "
        "and ignores the presets that are set for eco nodes.",
    )
    cpu_performance: CpuPreset = setting(
        "CPU_GOVERNOR_PERFORMANCE_PRESET",
        "performance",
        _cpu_preset,
        "CPU preset of performance nodes: `performance`, `balanced` or `efficiency`.",
    )
    cpu_eco: CpuPreset = setting(
        "CPU_GOVERNOR_ECO_PRESET", "efficiency", _cpu_preset, "CPU preset of eco nodes."
    )
    cpu_eco_boost: Switch | None = setting(
        "CPU_GOVERNOR_ECO_BOOST",
        "",
        optional(one_of(*get_args(Switch))),
        "Turbo on eco nodes that have the switch: `on` or `off`. Unset leaves it alone.",
    )
    cpu_on_gpu_nodes: bool = setting(
        "CPU_GOVERNOR_ON_GPU_NODES", "false", boolean, "Plan a CPU preset for GPU nodes too."
    )
    gpu_performance: GpuPreset | None = setting(
        "GPU_GOVERNOR_PERFORMANCE_PRESET",
        "",
        _gpu_preset,
        "GPU preset of performance nodes: `auto`, `sustained`, `efficient`, `low` or `peak`.",
    )
    gpu_eco: GpuPreset | None = setting(
        "GPU_GOVERNOR_ECO_PRESET",
        "efficient",
        _gpu_preset,
        "GPU preset of eco nodes. Set but empty plans none.",
        empty_is_a_value=True,
    )
    gpu_ceiling_pct: Percent = setting(
        "GPU_GOVERNOR_ECO_CEILING_PCT_OF_MAX", "80", percentage, "Clock ceiling of `efficient`."
    )
    gpu_models: Mapping[str, Mapping[str, Any]] = setting(
        "GPU_GOVERNOR_MODEL_PRESETS_JSON",
        "{}",
        _model_presets,
        'Presets by GPU model, like `{"NVIDIA_L40S": {"performance": "sustained", "eco": '
        '"efficient", "ecoCeilingPctOfMax": 70}}`. A model is named by its product label, its '
        "catalogue key or the name that its agent reports. A field that is left out keeps the "
        'general setting, and `""` plans no preset.',
    )
    sustained_only_multi_gpu: bool = setting(
        "GPU_GOVERNOR_SUSTAINED_ONLY_MULTI_GPU",
        "false",
        boolean,
        "Plan `sustained` only while a pod of two or more GPUs runs on the node.",
    )


@dataclass(frozen=True, slots=True)
class GovernorSupport:
    """The presets and switches that a node's agent says it can set."""

    cpu_presets: frozenset[str] = frozenset()
    cpu_boost: bool = False
    gpu_presets: frozenset[str] = frozenset()
    gpu_raw_model: str = ""
    gpu_discovery_gap: bool = False
    gpu_writable: bool = True


def governors_of(hardware: HardwareStatus | None) -> GovernorSupport:
    """Read from a node's NodeHardware what its agent can set, which without one is nothing."""
    if hardware is None:
        return GovernorSupport()
    cpu = hardware.cpu.governor or CpuGovernorInfo()
    gpu = hardware.gpu.governor or GpuGovernorInfo()
    return GovernorSupport(
        cpu_presets=frozenset(entry.preset for entry in cpu.presets),
        cpu_boost=cpu.boost is not None,
        gpu_presets=frozenset(entry.preset for entry in gpu.presets),
        gpu_raw_model=hardware.gpu.raw_model,
        gpu_discovery_gap=gpu.baseline is not None and not gpu.mechanism,
        gpu_writable=gpu.writable is not False,
    )


def cpu_preset(
    facts: NodeFacts, governors: GovernorSupport, node_class: NodeClass, settings: GovernorSettings
) -> tuple[CpuGovernorIntent | None, DesiredCondition]:
    """Choose a node's CPU preset, or none, and give the condition that says why."""
    if settings.control not in ("cpu", "all"):
        return None, DesiredCondition(CPU_PRESET, False, "GovernorControlOff")
    if facts.gpu_count and not settings.cpu_on_gpu_nodes:
        return None, DesiredCondition(CPU_PRESET, False, "GPUNodeCPUGovernorUnset")
    eco = node_class is NodeClass.ECO
    preset = settings.cpu_eco if eco else settings.cpu_performance
    if preset not in governors.cpu_presets:
        return None, DesiredCondition(CPU_PRESET, False, NOT_LISTED, preset)
    boost = settings.cpu_eco_boost if eco and governors.cpu_boost else None
    return CpuGovernorIntent(preset, boost), DesiredCondition(
        CPU_PRESET, True, CLASS_REASONS[node_class]
    )


def gpu_preset(
    facts: NodeFacts,
    governors: GovernorSupport,
    node_class: NodeClass,
    settings: GovernorSettings,
    *,
    multi_gpu_pod: bool,
) -> tuple[GpuGovernorIntent | None, DesiredCondition]:
    """Choose a node's GPU preset, or none, and give the condition that says why.

    A preset for the node's GPU model wins over that of its profile.
    """
    if settings.control not in ("gpu", "all"):
        return None, DesiredCondition(GPU_PRESET, False, "GovernorControlOff")
    if not facts.gpu_count:
        return None, DesiredCondition(GPU_PRESET, False, "NoGPU")

    names = (facts.gpu_product, facts.gpu_model, facts.gpu_former_model, governors.gpu_raw_model)
    entry = next((settings.gpu_models[n] for n in names if n in settings.gpu_models), {})
    eco = node_class is NodeClass.ECO
    profile = "eco" if eco else "performance"
    preset = entry.get(profile, settings.gpu_eco if eco else settings.gpu_performance)
    reason = "ModelPreset" if profile in entry else CLASS_REASONS[node_class]
    if preset is None:
        return None, DesiredCondition(GPU_PRESET, False, "NoPresetConfigured")
    if preset == "sustained" and settings.sustained_only_multi_gpu:
        if not multi_gpu_pod:
            return None, DesiredCondition(GPU_PRESET, False, "NoMultiGPUPod")
        reason = "MultiGPUPodRunning"
    if governors.gpu_discovery_gap:
        # Withdrawing the preset would make the agent restore, then set it again moments later.
        reason = "GovernorDiscoveryGap"
    elif preset not in governors.gpu_presets:
        return None, DesiredCondition(GPU_PRESET, False, NOT_LISTED, preset)
    ceiling = entry.get(_CLOCK_CEILING, settings.gpu_ceiling_pct) if preset == "efficient" else None
    return GpuGovernorIntent(preset, ceiling), DesiredCondition(GPU_PRESET, True, reason)


def takes_clock_ceiling(support: GovernorSupport, settings: GovernorSettings) -> bool:
    """Whether the settings allow a GPU clock ceiling, and the node's agent lists it."""
    is_listed = "efficient" in support.gpu_presets and support.gpu_writable
    return is_listed and settings.control in ("gpu", "all")
