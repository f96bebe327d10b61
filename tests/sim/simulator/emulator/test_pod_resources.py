"""The emulated kubelet's pod-resources API, as the real gRPC library and the agent read it."""

import asyncio

import grpc
import pytest

from joulie.devices.gpu_names import GpuNames
from joulie.devices.gpus import GpuFinder
from joulie.devices.nvidia import MigParents
from joulie.devices.settings import HostRoots
from joulie.devices.tool import VendorTool
from joulie.kube.pod_resources import list_pod_devices
from joulie.sim.simulator.emulator.pod_resources import serve_pod_resources
from joulie.telemetry.grpc import socket_address
from tests.support.pod_resources import SERVICE, Response

SMALL = "cpu: {coresPerSocket: 2}\n"


def serving(rig, held):
    return serve_pod_resources(rig.root, rig.fleet.nodes.values(), {"n-0": held}.get)


def call(socket, method):
    # Without probing, the window stays at 64 KiB, so that a long answer has to wait for room.
    options = [("grpc.http2.bdp_probe", 0)]
    with socket_address(socket) as path, grpc.insecure_channel(f"unix:{path}", options) as channel:
        return Response.FromString(channel.unary_unary(f"/{SERVICE}/{method}")(b"", timeout=30))


async def test_a_real_client_reads_each_pods_cards(rig):
    await rig.start("nvidia-h100-sxm-4gpu", changes=SMALL)
    held = {("team", "train"): (1, 3)} | {("team", f"{'x' * 200}{n}"): () for n in range(1000)}
    socket = rig.tree / "state/kubelet.sock"
    async with serving(rig, held):
        train, *others = (await asyncio.to_thread(call, socket, "List")).pod_resources
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            await asyncio.to_thread(call, socket, "GetAllocatableResources")
    assert (train.namespace, train.name, len(others)) == ("team", "train", 1000)
    devices = [(each.resource_name, *each.device_ids) for each in train.containers[0].devices]
    assert devices == [("nvidia.com/gpu", rig.node.gpus[index].uuid) for index in (1, 3)]
    assert not socket.exists()


@pytest.mark.parametrize("profile", ["amd-instinct-mi300x-8gpu", "intel-flex-170-4gpu"])
async def test_the_agent_finds_the_card_that_the_emulator_means(rig, profile):
    await rig.start(profile, changes=SMALL)
    async with serving(rig, {("team", "train"): (2,)}):
        (device,) = await list_pod_devices(rig.tree / "state/kubelet.sock", 30)
    roots = HostRoots(rig.tree / "sys", rig.tree / "proc")
    tool = VendorTool("nvidia-smi", str(rig.tree / "bin"), 30)
    names = GpuNames(GpuFinder(roots.sys, tool).discover().gpus, roots, MigParents(tool))
    assert names.place(device.source, device.name).cards == {rig.node.gpus[2].bus_id}
