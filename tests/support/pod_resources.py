"""The kubelet's pod-resources API, served by the real gRPC and protobuf libraries."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from joulie.telemetry.grpc import socket_address

SERVICE = "v1.PodResourcesLister"
# The names and numbers of k8s.io/kubelet's podresources/v1/api.proto. A star repeats a field.
_MESSAGES = {
    "Response": ["1 pod_resources Pod*"],
    "Pod": ["1 name string", "2 namespace string", "3 containers Container*"],
    "Container": [
        *("1 name string", "2 devices Devices*", "3 cpu_ids int64*", "4 memory Memory*"),
        "5 dynamic_resources Claim*",
    ],
    "Devices": ["1 resource_name string", "2 device_ids string*"],
    "Memory": ["1 memory_type string", "2 size uint64"],
    "Claim": ["2 claim_name string", "3 claim_namespace string", "4 claim_resources Claimed*"],
    "Claimed": [
        *("1 cdi_devices CdiDevice*", "2 driver_name string", "3 pool_name string"),
        "4 device_name string",
    ],
    "CdiDevice": ["1 name string"],
}


def _response_class():
    file = descriptor_pb2.FileDescriptorProto(name="api.proto", package="v1", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, kind in map(str.split, fields):
            label = "LABEL_REPEATED" if kind.endswith("*") else "LABEL_OPTIONAL"
            kind = kind.removesuffix("*")
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=int(number), label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("v1.Response"))


Response = _response_class()


def plugin(resource, *ids):
    """A container with devices of a device plugin."""
    return {"devices": [{"resource_name": resource, "device_ids": ids}]}


def claim(driver, device, *cdi_names):
    """A container with a device of a ResourceClaim."""
    cdi = [{"name": name} for name in cdi_names]
    claimed = {"driver_name": driver, "pool_name": "n1", "device_name": device, "cdi_devices": cdi}
    return {"dynamic_resources": [{"claim_name": "gpu", "claim_resources": [claimed]}]}


class PodResourcesServer:
    """`pods` has the one container of each pod, by `namespace/name`."""

    def __init__(self):
        self.pods = {}
        self.calls = 0
        self.fault = None  # "refuse", "hang", or the bytes to answer with
        self._stopping = threading.Event()

    @contextmanager
    def serving(self, socket):
        socket.parent.mkdir(parents=True, exist_ok=True)
        methods = {"List": grpc.unary_unary_rpc_method_handler(self._list)}
        with socket_address(socket) as address, ThreadPoolExecutor(2) as threads:
            server = grpc.server(threads, [grpc.method_handlers_generic_handler(SERVICE, methods)])
            server.add_insecure_port(f"unix:{address}")
            server.start()
            try:
                yield self
            finally:
                self._stopping.set()
                server.stop(None).wait()

    def _list(self, request, context):
        self.calls += 1
        if self.fault == "refuse":
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        if self.fault == "hang":
            self._stopping.wait()
        if isinstance(self.fault, bytes):
            return self.fault
        pods = [
            {"namespace": key.split("/")[0], "name": key.split("/")[1], "containers": [container]}
            for key, container in self.pods.items()
        ]
        return Response(pod_resources=pods).SerializeToString()
