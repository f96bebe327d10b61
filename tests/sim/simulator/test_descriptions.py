import logging

import msgspec
import pytest
import yaml

from joulie.api.core import Node
from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.sim.simulator.controls import ControlRequest, apply
from joulie.sim.simulator.descriptions import NodeDescriber
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.readings import legacy_document
from joulie.sim.simulator.settings import Settings
from joulie.sim.world.facility import Climate
from joulie.sim.world.jobs import Job, WorkProfile
from tests.support.cluster import node_manifest

EPYC = {"joulie.io/hw.cpu-model": "AMD_EPYC_9654", "joulie.io/hw.cpu-sockets": "2"}
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-NVL", "nvidia.com/gpu.count": "2"}
FULL = Job("full", 0, 1e6, 0, 192, 1, profile=WorkProfile(1))
ON_GPU = Job("gpu", 0, 0, 1e6, 1, 1, gpus=1, profile=WorkProfile(1, 1))


@pytest.fixture
def start(tmp_path):
    """A fleet of the one node `n`, and that node."""

    def start(labels=EPYC, model=None, catalogue=None, **variables):
        environ = {f"SIM_{name.upper()}": str(value) for name, value in variables.items()}
        files = {
            "SIM_NODE_CLASS_CONFIG": model and {"classes": [{"name": "c", "model": model}]},
            "SIM_HARDWARE_CATALOG_PATH": catalogue and {"catalogVersion": "v1", **catalogue},
        }
        for name, document in files.items():
            if document is not None:
                (tmp_path / name).write_text(yaml.safe_dump(document) if document else "")
                environ[name] = str(tmp_path / name)
        node = msgspec.convert(node_manifest("n", labels, {"cpu": "192"}), Node)
        fleet = SimFleet(1, Climate(), now=0)
        fleet.sync_nodes({"n": NodeDescriber.of(load(Settings, environ)).describe(node)})
        return fleet, fleet.nodes["n"]

    return start


def cpu(node):
    return legacy_document(node)["cpu"]


def gpu_catalogue(least, most):
    official = {"minBoardPowerW": least, "maxBoardPowerW": most}
    return {"gpuModels": {"NVIDIA_H100_NVL": {"official": official}}}


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, (200, 400)),
        ({"catalogue": {}}, (200, 400)),
        ({"catalogue": gpu_catalogue(150, 380)}, (150, 380)),
        ({"catalogue": gpu_catalogue(150, 380), "gpu_max_watts_per_gpu": 360}, (150, 360)),
        ({"gpu_max_watts_per_gpu": 360, "model": {"gpu": {"maxWattsPerGpu": 340}}}, (200, 340)),
        ({"gpu_max_watts_per_gpu": 360, "model": {"gpu": {"maxWattsPerGpu": 0}}}, (200, 360)),
        ({"gpu_max_watts_per_gpu": -1, "gpu_min_cap_watts_per_gpu": 120}, (120, 400)),
        ({"gpu_max_watts_per_gpu": 180}, (180, 180)),
    ],
)
def test_a_class_beats_a_variable_which_beats_the_catalogue(start, stated, expected):
    gpu = start(EPYC | H100, **stated)[1].hardware.gpu
    assert (gpu.min_cap_watts, gpu.max_cap_watts) == expected


def test_what_hardware_a_node_has(start):
    def machine(labels, **stated):
        return start(labels, **stated)[1].hardware.machine

    assert machine({}, cpu_sockets=1).sockets == 1
    assert machine(EPYC, cpu_sockets=1).sockets == 2
    assert machine(EPYC, model={"cpuSockets": 4}).sockets == 4
    assert machine(EPYC, model={"cpuModel": "Xeon Gold 6530"}).cpu_model == "INTEL_XEON_GOLD_6530"
    added = machine(EPYC, gpu_count=4, gpu_product="L40S")
    assert (added.gpu_count, added.gpu_model) == (4, "NVIDIA_L40S")
    assert machine(EPYC, gpu_count=1, gpu_vendor="AMD").gpu_model == "AMD_INSTINCT_MI300X"
    assert machine({"joulie.io/hw.gpu-count": "3"}, model={"gpu": {"count": 8}}).gpu_count == 3


def test_stated_watts_are_those_of_the_whole_node(start):
    _, node = start(base_idle_w=80, model={"pMaxW": 900})
    assert cpu(node)["packagePowerWatts"] == pytest.approx(80)
    node.hardware.add(FULL)
    assert cpu(node)["packagePowerWatts"] == pytest.approx(900)


def test_a_two_socket_curve_is_scaled_by_the_sockets_and_a_class_curve_is_not(start):
    points = [{"loadPct": 0, "powerW": 100}, {"loadPct": 100, "powerW": 700}]
    entry = {"official": {"tdpW": 300, "baseGHz": 2, "boostGHz": 3}}
    labels = {"joulie.io/hw.cpu-model": "Lab-9000"}

    def full_watts(entry, **stated):
        _, node = start(labels, catalogue={"cpuModels": {"LAB_9000": entry}}, **stated)
        node.hardware.add(FULL)
        return cpu(node)["packagePowerWatts"]

    assert 2 * 300 * 0.6 < full_watts(entry) < 2 * 300
    entry["measuredCurves"] = {"node2S": {"points": points}}
    assert full_watts(entry) == pytest.approx(700)
    assert full_watts(entry, cpu_sockets=1) == pytest.approx(350)
    assert full_watts(entry, p_max_w=500) == pytest.approx(500)
    assert full_watts(entry, cpu_sockets=1, model={"cpuPowerCurve": points}) == pytest.approx(700)


def test_cpu_caps_start_stated_and_stay_in_their_range(start):
    _, node = start(default_cap_w=450, rapl_cap_min_w=60, cpu_socket_cap_max_w=280)
    node.hardware.add(FULL)
    assert cpu(node)["packagePowerWatts"] == pytest.approx(450)

    def cap(watts):
        return apply(node, ControlRequest("rapl.set_power_cap_watts", watts), now=0)

    assert cap(59) == ("error", "capWatts must be at least 60")
    assert (cap(9000).result, cpu(node)["capWatts"]) == ("applied", 560)
    assert not cpu(node)["capSaturated"]
    cap(60)
    assert cpu(node)["capSaturated"]


def heat(fleet, seconds):
    for _ in range(seconds):
        fleet.advance(fleet.now + 1)


def test_temperature_lags_toward_ambient_plus_power_and_by_default_throttles_nothing(start):
    fleet, node = start(cpu_ambient_temp_c=30, cpu_watts_per_delta_c=8, cpu_thermal_tau_ms=4000)
    cold = cpu(node)["temperatureC"]
    node.hardware.add(FULL)
    assert cpu(node)["temperatureC"] == cold
    settled = 30 + cpu(node)["packagePowerWatts"] / 8
    heat(fleet, 4)
    assert (cpu(node)["temperatureC"] - cold) / (settled - cold) == pytest.approx(0.632, abs=1e-3)
    heat(fleet, 100)
    assert cpu(node)["temperatureC"] == pytest.approx(settled)
    assert (settled > 100, cpu(node)["thermalThrottlePct"]) == (True, 0)


@pytest.mark.parametrize("threshold", [{"start_c": 85}, {"full_c": 97}])
def test_either_threshold_turns_throttling_on_once_the_cpu_is_hot(start, threshold):
    variables = {f"cpu_thermal_throttle_{name}": value for name, value in threshold.items()}
    fleet, node = start(cpu_watts_per_delta_c=8, **variables)
    task = node.hardware.add(FULL)
    heat(fleet, 2)
    assert (task.speed, cpu(node)["thermalThrottlePct"]) == (1, 0)
    heat(fleet, 300)
    assert 85 < cpu(node)["temperatureC"] < 97
    assert cpu(node)["thermalThrottlePct"] > 10
    assert cpu(node)["freqScale"] < 1


def test_a_hot_gpu_slows_its_job(start):
    model = {"gpu": {"wattsPerDeltaC": 4, "thermalThrottleStartC": 70, "thermalThrottleFullC": 80}}
    fleet, node = start(EPYC | H100, model)
    node.hardware.add(ON_GPU)
    assert legacy_document(node)["gpu"]["perfMultiplier"] == 1
    heat(fleet, 300)
    assert 70 < node.hardware.gpu_temperatures[0] < 80
    assert legacy_document(node)["gpu"]["perfMultiplier"] < 0.95


def test_variables_that_contradict_each_other_stop_the_start_together(start):
    with pytest.raises(InputError, match=r"(?s)SIM_P_MAX_W.*SIM_GPU_THERMAL_THROTTLE_FULL_C \(92"):
        start(base_idle_w=500, p_max_w=400, gpu_thermal_throttle_start_c=95)


def test_substitutes_are_declared(start, caplog):
    with caplog.at_level(logging.WARNING):
        _, node = start({"joulie.io/hw.cpu-model": "Z80"})
    assert "is its substitute" in caplog.text
    assert legacy_document(node)["hardwareModel"]["cpuProvenance"] == "stand-in"


def test_the_energy_of_a_departed_node_stays_counted(start):
    fleet, node = start()
    fleet.advance(10)
    fleet.sync_nodes({})
    fleet.advance(20)
    assert fleet.add_up().joules == pytest.approx(10 * node.hardware.power.wall)
