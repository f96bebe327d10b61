import msgspec

from joulie.api.core import Node
from joulie.api.hardware import HardwareStatus
from joulie.api.units import WattRange
from joulie.config.catalog import builtin_catalog
from joulie.control.facts import describe


def facts(labels=None, hardware=None):
    node = {"metadata": {"labels": labels or {}}, "status": {"capacity": {"cpu": "32"}}}
    status = None if hardware is None else msgspec.convert(hardware, HardwareStatus)
    return describe(msgspec.convert(node, Node), status, builtin_catalog())


def test_labels_give_the_family_but_no_tdp_without_an_agent():
    labelled = facts({"nvidia.com/gpu.product": "NVIDIA-L40S-SHARED", "nvidia.com/gpu.count": "4"})
    assert (labelled.family, labelled.cpu_tdp, labelled.gpu_tdp) == ("gpu:NVIDIA_L40S", 0, 0)


def test_unknown_hardware_still_has_a_family():
    assert facts().family == "cpu:unknown-cpu"
    assert facts({"joulie.io/hw.cpu-model": "Z80"}).family == "cpu:Z80"
    assert facts({"joulie.io/hw.gpu-count": "1"}).family == "gpu:unknown-gpu"


def test_the_agent_outranks_labels_and_the_catalogue():
    cpu = {"rawModel": "AMD EPYC 9654", "sockets": 2, "capRange": {"maxWattsPerSocket": 300}}
    node = facts({"joulie.io/hw.cpu-model": "Xeon-Gold-6530"}, {"cpu": cpu})
    assert (node.family, node.socket_range) == ("cpu:AMD_EPYC_9654", WattRange(0, 300))
    assert node.cpu_cap_per_socket


def test_the_catalogue_fills_missing_ranges():
    node = facts(hardware={"cpu": {"model": "AMD_EPYC_9655", "sockets": 2}})
    assert (node.socket_range, node.cpu_tdp) == (WattRange(220, 400), 800)
    assert not node.cpu_cap_per_socket
    assert facts(hardware={}).cpu_tdp == 5 * 32


def test_two_die_packages_count_once():
    gpu = {"count": 8, "powerDomains": 4, "capRangePerGpu": {"maxWatts": 560}}
    assert facts(hardware={"gpu": gpu}).gpu_tdp == 4 * 560
