"""A device plugin: `device_plugin.py DIRECTORY RESOURCE ID...`. It runs in the node image.

A container finds the ids that the kubelet has given it in the variable DEVICES.
"""

import asyncio
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from joulie.telemetry import grpc
from joulie.telemetry.protobuf import Message, encode_field

ENDPOINT = "fake.sock"


def answer(method, request, ids):
    """The field numbers are those of k8s.io/kubelet's deviceplugin/v1beta1/api.proto."""
    if method == "ListAndWatch":
        return encode_field(1, *(encode_field(1, x) + encode_field(2, "Healthy") for x in ids))
    if method == "Allocate":
        given = [" ".join(container.strings(1)) for container in Message(request).messages(1)]
        variables = [encode_field(1, "DEVICES") + encode_field(2, each) for each in given]
        return encode_field(1, *(encode_field(1, each) for each in variables))
    return b""


async def serve(ids, reader, writer):
    connection = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
    connection.initiate_connection()
    methods, bodies = {}, defaultdict(bytes)
    while data := await reader.read(grpc.READ_BYTES):
        for event in connection.receive_data(data):
            if isinstance(event, events.RequestReceived):
                methods[event.stream_id] = dict(event.headers)[":path"].rpartition("/")[2]
            elif isinstance(event, events.DataReceived):
                bodies[event.stream_id] += event.data
            elif isinstance(event, events.StreamEnded):
                stream = event.stream_id
                request = bodies[stream][len(grpc.framed(b"")) :]
                headers = [(":status", "200"), ("content-type", grpc.CONTENT_TYPE)]
                connection.send_headers(stream, headers)
                connection.send_data(stream, grpc.framed(answer(methods[stream], request, ids)))
                if (
                    methods[stream] != "ListAndWatch"
                ):  # whose end would mean that the plugin is gone
                    connection.send_headers(stream, [("grpc-status", "0")], end_stream=True)
        writer.write(connection.data_to_send())


async def main(directory, resource, *ids):
    server = await asyncio.start_unix_server(partial(serve, ids), Path(directory, ENDPOINT))
    request = encode_field(1, "v1beta1") + encode_field(2, ENDPOINT) + encode_field(3, resource)
    kubelet, method = Path(directory, "kubelet.sock"), "/v1beta1.Registration/Register"
    await grpc.call(kubelet, method, request, timeout=120, most_bytes=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
