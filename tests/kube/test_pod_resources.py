"""The client of the kubelet's pod-resources API, against the real gRPC library's server."""

import asyncio
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.kube.pod_resources import PodDevice, list_pod_devices
from joulie.telemetry.grpc import GrpcError, socket_address
from joulie.telemetry.protobuf import Message, encode_field
from tests.support.pod_resources import PodResourcesServer, claim, plugin


@pytest.fixture
def socket(tmp_path):
    return tmp_path / ("longer than an address can be " * 4) / "kubelet.sock"


@pytest.fixture
def kubelet(socket):
    with PodResourcesServer().serving(socket) as server:
        yield server


async def test_it_reads_plugins_and_claims_and_passes_over_the_rest(kubelet, socket):
    pinned = {"cpu_ids": range(200), "memory": [{"memory_type": "memory", "size": 2**40}]}
    kubelet.pods = {
        "a/web": pinned,
        "a/train": plugin("nvidia.com/gpu", "GPU-1", "GPU-2") | pinned,
        "b/serve": claim("gpu.nvidia.com", "gpu-3", "k8s.gpu.nvidia.com/claim=uid-gpu-3"),
    }
    assert await list_pod_devices(socket, 30) == {
        PodDevice("a/train", "nvidia.com/gpu", "GPU-1"),
        PodDevice("a/train", "nvidia.com/gpu", "GPU-2"),
        PodDevice("b/serve", "gpu.nvidia.com", "gpu-3", ("k8s.gpu.nvidia.com/claim=uid-gpu-3",)),
    }


@pytest.mark.parametrize("pods", [0, 1000])
async def test_an_answer_may_be_empty_or_longer_than_the_flow_control_window(kubelet, socket, pods):
    kubelet.pods = {f"a/{'x' * 200}{n}": plugin("amd.com/gpu", "id") for n in range(pods)}
    assert {each.pod for each in await list_pod_devices(socket, 30)} == kubelet.pods.keys()


@pytest.mark.parametrize(
    ("fault", "timeout", "message"),
    [
        ("refuse", 30, "status .8.*rate limit"),
        ("hang", 0.05, "no answer in 0.05 s"),
        (b"\x0a\x7f", 30, "ends within a field"),
        (encode_field(9, bytes(2**20)), 30, "longer than 1,048,576 bytes"),
    ],
    ids=["refused", "hanging", "cut short", "too long"],
)
async def test_a_bad_answer_is_an_error(kubelet, socket, fault, timeout, message):
    kubelet.fault = fault
    with pytest.raises(GrpcError, match=message):
        await list_pod_devices(socket, timeout)


async def test_a_socket_that_is_absent_or_no_grpc_server_is_an_error(tmp_path):
    async def greet(reader, writer):
        with closing(writer):
            await reader.read(1000)
            writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with pytest.raises(GrpcError, match="No such file"):
        await list_pod_devices(tmp_path / "absent/kubelet.sock", 30)
    with socket_address(tmp_path / "other.sock") as address:
        server = await asyncio.start_unix_server(greet, address)
    with closing(server), pytest.raises(GrpcError, match=r"not HTTP/2|closed the connection"):
        await list_pod_devices(tmp_path / "other.sock", 30)


@given(st.binary(max_size=30), st.text())
def test_any_bytes_are_a_message_or_a_value_error(data, text):
    with suppress(ValueError):
        Message(data).messages(1)
    assert Message(encode_field(1, data) + encode_field(300, text)).string(300) == text
