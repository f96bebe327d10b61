"""The kubelet's pod-resources API for each emulated node that has GPUs."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

from joulie.api.errors import JoulieError
from joulie.sim.simulator.emulator.gpu import EmulatedGpu
from joulie.sim.simulator.emulator.grpc_server import serving
from joulie.sim.simulator.node import SimNode
from joulie.telemetry.protobuf import encode_field

_SOCKET = "state/kubelet.sock"

# Gives the indices of the GPUs that each pod on a node holds, by the pod's namespace and name.
HeldGpus: TypeAlias = Callable[[str], Mapping[tuple[str, str], Iterable[int]]]


@asynccontextmanager
async def serve_pod_resources(
    root: Path, nodes: Iterable[SimNode], held: HeldGpus
) -> AsyncIterator[None]:
    """Answer `List` on a socket in each node's tree during the block."""
    async with AsyncExitStack() as stack:
        for node in nodes:
            if node.emulator and node.emulator.gpus:
                socket = root / node.name / _SOCKET
                methods = {"/v1.PodResourcesLister/List": partial(_list, node, held)}
                try:
                    await stack.enter_async_context(serving(socket, methods))
                except OSError as exc:
                    remedy = "put SIM_HWEMU_ROOT on a file system that can hold sockets"
                    raise JoulieError(f"cannot listen on {socket}: {exc}; {remedy}") from exc
        yield


def _list(node: SimNode, held: HeldGpus) -> bytes:
    assert node.emulator
    gpus, pods = node.emulator.gpus, []
    for (namespace, name), indices in held(node.name).items():
        devices = [_device(gpus[index]) for index in indices]
        container = encode_field(1, "main") + encode_field(2, *devices)
        pods.append(encode_field(1, name) + encode_field(2, namespace) + encode_field(3, container))
    return encode_field(1, *pods)


def _device(gpu: EmulatedGpu) -> bytes:
    """A whole GPU, with the resource and the id that its vendor's device plugin gives it."""
    resource, name = {
        "nvidia": ("nvidia.com/gpu", gpu.uuid),
        "amd": ("amd.com/gpu", gpu.bus_id),
        "intel": (f"gpu.intel.com/{gpu.config.intel.driver}", f"card{gpu.card}-0"),
    }[gpu.config.vendor]
    return encode_field(1, resource) + encode_field(2, name)
