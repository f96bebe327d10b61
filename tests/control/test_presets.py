from dataclasses import replace

import pytest

from joulie.api.hardware import GpuGovernorBaseline, GpuGovernorInfo, GpuInfo, HardwareStatus
from joulie.api.twin import CpuGovernorIntent, GpuGovernorIntent
from joulie.config.settings import load
from joulie.control.columns import NodeClass
from joulie.control.facts import NodeFacts
from joulie.control.presets import (
    GovernorSettings,
    GovernorSupport,
    cpu_preset,
    governors_of,
    gpu_preset,
)

PERFORMANCE, ECO, DRAINING = NodeClass.PERFORMANCE, NodeClass.ECO, NodeClass.DRAINING
CPU_NODE = NodeFacts(reported=True, cpu_model="any")
ABLE = GovernorSupport(
    cpu_presets=frozenset({"performance", "efficiency"}),
    cpu_boost=True,
    gpu_presets=frozenset({"auto", "sustained", "efficient"}),
    gpu_raw_model="NVIDIA H100 NVL",
)
MODELS = "GPU_GOVERNOR_MODEL_PRESETS_JSON"
ONLY_MULTI = {
    "GPU_GOVERNOR_PERFORMANCE_PRESET": "sustained",
    "GPU_GOVERNOR_SUSTAINED_ONLY_MULTI_GPU": "true",
}


def settings(**environ):
    return load(GovernorSettings, {"GOVERNOR_CONTROL": "all"} | environ)


@pytest.mark.parametrize(
    ("node_class", "environ", "planned", "reason"),
    [
        (ECO, {}, ("efficiency",), "EcoProfile"),
        (ECO, {"CPU_GOVERNOR_ECO_BOOST": "off"}, ("efficiency", "off"), "EcoProfile"),
        (DRAINING, {"CPU_GOVERNOR_ECO_BOOST": "off"}, ("performance",), "DrainingPerformancePods"),
        (PERFORMANCE, {"GOVERNOR_CONTROL": "CPU"}, ("performance",), "PerformanceProfile"),
        (ECO, {"GOVERNOR_CONTROL": "gpu"}, None, "GovernorControlOff"),
        (ECO, {"CPU_GOVERNOR_ECO_PRESET": "balanced"}, None, "PresetNotListed"),
    ],
)
def test_cpu_presets(node_class, environ, planned, reason):
    intent, finding = cpu_preset(CPU_NODE, ABLE, node_class, settings(**environ))
    assert intent == (planned and CpuGovernorIntent(*planned))
    assert (finding.holds, finding.reason) == (bool(planned), reason)
    assert finding.message


def test_boost_needs_a_switch():
    without = replace(ABLE, cpu_boost=False)
    intent, _ = cpu_preset(CPU_NODE, without, ECO, settings(CPU_GOVERNOR_ECO_BOOST="off"))
    assert intent == CpuGovernorIntent("efficiency")


def test_gpu_nodes_get_a_cpu_preset_only_on_request(gpu_node):
    assert cpu_preset(gpu_node, ABLE, ECO, settings())[1].reason == "GPUNodeCPUGovernorUnset"
    assert cpu_preset(gpu_node, ABLE, ECO, settings(CPU_GOVERNOR_ON_GPU_NODES="true"))[0]


@pytest.mark.parametrize(
    ("node_class", "environ", "planned", "reason"),
    [
        (ECO, {}, ("efficient", 80), "EcoProfile"),
        (ECO, {"GPU_GOVERNOR_ECO_CEILING_PCT_OF_MAX": "70"}, ("efficient", 70), "EcoProfile"),
        (ECO, {"GPU_GOVERNOR_ECO_PRESET": ""}, None, "NoPresetConfigured"),
        (ECO, {"GPU_GOVERNOR_ECO_PRESET": "low"}, None, "PresetNotListed"),
        (ECO, {"GOVERNOR_CONTROL": "cpu"}, None, "GovernorControlOff"),
        (DRAINING, {}, None, "NoPresetConfigured"),
        (PERFORMANCE, ONLY_MULTI, None, "NoMultiGPUPod"),
        (ECO, {MODELS: '{"NVIDIA_H100_NVL": {"eco": "Auto"}}'}, ("auto",), "ModelPreset"),
        (ECO, {MODELS: '{"NVIDIA H100 NVL": {"eco": ""}}'}, None, "NoPresetConfigured"),
        (ECO, {MODELS: '{"L40S": {"eco": "auto"}}'}, ("efficient", 80), "EcoProfile"),
        (
            ECO,
            {MODELS: '{"NVIDIA_H100_NVL": {"eco": "turbo", "ecoCeilingPctOfMax": 65}}'},
            ("efficient", 65),
            "EcoProfile",
        ),
    ],
)
def test_gpu_presets(gpu_node, node_class, environ, planned, reason):
    intent, finding = gpu_preset(
        gpu_node, ABLE, node_class, settings(**environ), multi_gpu_pod=False
    )
    assert intent == (planned and GpuGovernorIntent(*planned))
    assert (finding.holds, finding.reason) == (bool(planned), reason)
    assert finding.message


def test_sustained_for_a_pod_of_several_gpus(gpu_node):
    intent, finding = gpu_preset(
        gpu_node, ABLE, PERFORMANCE, settings(**ONLY_MULTI), multi_gpu_pod=True
    )
    assert (intent.preset, finding.reason) == ("sustained", "MultiGPUPodRunning")


def test_a_preset_outlasts_a_gap_in_discovery(gpu_node):
    gap = HardwareStatus(gpu=GpuInfo(governor=GpuGovernorInfo(baseline=GpuGovernorBaseline())))
    intent, finding = gpu_preset(gpu_node, governors_of(gap), ECO, settings(), multi_gpu_pod=False)
    assert (intent.preset, finding.reason) == ("efficient", "GovernorDiscoveryGap")


def test_a_misspelt_field_is_named(caplog):
    assert settings(**{MODELS: '{"L40S": {"ecco": "low"}}'}).gpu_models == {"L40S": {}}
    assert "did you mean 'eco'" in caplog.text
