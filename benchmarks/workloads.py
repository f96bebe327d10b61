"""Pods of about 13 kB, as ReplicaSets and a DaemonSet make them.

Creating tens of thousands through the API server would take longer than a whole benchmark. So it
stores one pod of each shape, and copies of those go straight into etcd, where it finds them.
"""

import base64
import itertools
import json
import time
import uuid
from contextlib import contextmanager
from threading import Event, Thread
from typing import NamedTuple

import msgspec
import urllib3

from benchmarks.fleet import is_eco, machine, node_name
from joulie.api.times import format_time, parse_time
from joulie.api.units import DAY
from tests.support.cluster import PODS, pod_manifest

_REPLICAS = 10
_COPIES_AT_ONCE = 100  # within etcd's limits on a transaction
_REGISTRY = "/registry/pods/default/"
_ZONE = "topology.kubernetes.io/zone"
_HOST = "kubernetes.io/hostname"
# A copy replaces these with texts of the same length, which keeps the stored protobuf valid.
_APP, _SUFFIX, _NODE = "app-xxxxx", "zzzzzz", "node-yyyyy"


class Shape(NamedTuple):
    """What tells one workload's pods from another's."""

    cores: int = 1
    gpu_vendor: str = ""
    performance: bool = False
    rule: str = ""  # "spread" or "anti-affinity"
    daemon: bool = False


def manifest(shape, app, suffix, node=None):
    """A pod with a sidecar, probes, volumes and an environment."""
    requests = {"cpu": str(shape.cores), "memory": "8Gi"}
    if shape.gpu_vendor:
        requests[f"{shape.gpu_vendor}.com/gpu"] = "1"
    pod = pod_manifest(f"{app}-{suffix}", performance=shape.performance, requests=requests)
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["labels"] = {
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/instance": f"{app}-production",
        "app.kubernetes.io/version": "2.14.3",
        "app.kubernetes.io/managed-by": "Helm",
        "pod-template-hash": "7d9c6b8f54",
    }
    metadata["annotations"] |= {"checksum/config": "5e" * 32, "prometheus.io/scrape": "true"}
    kind = "DaemonSet" if shape.daemon else "ReplicaSet"
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": app, "controller": True}
    metadata["ownerReferences"] = [owner]
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    common = {
        "image": f"registry.example.com/team/{app}:2.14.3",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}-of-{app}"} for n in range(20)],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
        "livenessProbe": probe,
        "readinessProbe": probe,
    }
    sidecar = {"name": "proxy", "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}}
    spec["containers"] = [spec["containers"][0] | common, sidecar | common]
    spec["volumes"] = [{"name": "config", "configMap": {"name": app}}]
    spec |= {"restartPolicy": "Always", "nodeName": node}
    peers = {"labelSelector": {"matchLabels": {"app.kubernetes.io/name": app}}}
    if shape.rule == "spread":
        spec["topologySpreadConstraints"] = [
            peers | {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"}
            for key in (_ZONE, _HOST)
        ]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    if shape.rule == "anti-affinity":
        spec["affinity"] = {"podAntiAffinity": {required: [peers | {"topologyKey": _HOST}]}}
    if shape.daemon:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        spec["affinity"] = {"nodeAffinity": {required: {"nodeSelectorTerms": [term]}}}
    return pod


def add_running(cluster, pod):
    """Create a bound pod, and report it running as its kubelet would."""
    name, began = pod["metadata"]["name"], format_time(time.time() - DAY)
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status = {
        "phase": "Running",
        "startTime": began,
        "conditions": [{"type": t, "status": "True", "lastTransitionTime": began} for t in kinds],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": f"{container['image']}@sha256:{'4f' * 32}",
                "containerID": f"containerd://{'9a' * 32}",
                "ready": True,
                "state": {"running": {"startedAt": began}},
            }
            for container in pod["spec"]["containers"]
        ],
    }
    cluster.post(PODS, pod)
    return cluster.patch(f"{PODS}/{name}/status", {"status": status})


def add_pods(cluster, *, nodes, pods, nearly_empty):
    """Add a DaemonSet, and ReplicaSets for the rest of `pods`, all running since yesterday.

    Each of the last `nearly_empty` nodes gets one pod beside the DaemonSet's. Returns the names of
    those pods, and the mean size of all in bytes of JSON.
    """
    full = nodes - nearly_empty
    last = [(Shape(), "app-extra", index) for index in range(full, nodes)]
    wanted = [*last, *((Shape(daemon=True), "app-agent", index) for index in range(nodes))]
    wanted += _replicas(pods - len(wanted), full)
    etcd = _Etcd(cluster.plane)
    originals = {shape: _Original(cluster, etcd, shape) for shape in {each[0] for each in wanted}}
    copies = (
        originals[shape].copy(app, f"{number:06}", node_name(index))
        for number, (shape, app, index) in enumerate(wanted)
    )
    while some := dict(itertools.islice(copies, _COPIES_AT_ONCE)):
        etcd.put(some)
    size = sum(originals[shape].size for shape, _, _ in wanted) / len(wanted)
    return [f"{app}-{number:06}" for number, (_, app, _) in enumerate(last)], size


def _replicas(pods, nodes):
    """Each pod's shape, workload and node. Replicas are on nodes of one kind."""
    by_kind = {}
    for index in range(nodes):
        vendor = machine(index).gpu_entry.vendor if machine(index).gpus else ""
        by_kind.setdefault((vendor, is_eco(index)), []).append(index)
    sets = [
        (vendor, eco, alike[first : first + _REPLICAS])
        for (vendor, eco), alike in by_kind.items()
        for first in range(0, len(alike), _REPLICAS)
    ]

    def every_pod():
        for number, (vendor, eco, indices) in enumerate(itertools.cycle(sets)):
            layer, rule = number // len(sets), ("", "", "", "spread", "anti-affinity")[number % 5]
            shape = Shape(1 + number % 4, vendor if layer < 3 else "", not eco and layer % 2 == 0)
            yield from ((shape._replace(rule=rule), f"app-{number:05}", index) for index in indices)

    return itertools.islice(every_pod(), pods)


@contextmanager
def churn(cluster, nodes, per_second=2):
    """During the block, so many pods start each second on the first `nodes`, and as many end."""
    over = Event()

    def replace_pods():
        last = None
        for number in itertools.count():
            if last:
                cluster.delete(f"{PODS}/{last}")
            if over.is_set():
                return
            pod = manifest(Shape(), "app-churn", number, node_name(number % nodes))
            last = add_running(cluster, pod)["metadata"]["name"]
            over.wait(1 / per_second)

    thread = Thread(target=replace_pods, daemon=True)
    thread.start()
    try:
        yield
        assert thread.is_alive(), "the API server refused a pod"
    finally:
        over.set()
        thread.join()


class _Original:
    """One pod as the API server has stored it, but created a day earlier."""

    def __init__(self, cluster, etcd, shape):
        pod = add_running(cluster, manifest(shape, _APP, _SUFFIX, _NODE))
        metadata = pod["metadata"]
        created = int(parse_time(metadata["creationTimestamp"]))
        stored = etcd.get(_REGISTRY + metadata["name"])
        assert _varint(created) in stored
        self.size = len(msgspec.json.encode(pod))
        self._stored = stored.replace(_varint(created), _varint(created - int(DAY)))
        self._uid = metadata["uid"]
        cluster.delete(f"{PODS}/{metadata['name']}")

    def copy(self, app, suffix, node):
        """The key and the value of a copy."""
        stored, texts = self._stored, {_APP: app, _SUFFIX: suffix, _NODE: node}
        for old, new in (texts | {self._uid: str(uuid.uuid4())}).items():
            assert len(old) == len(new), new
            stored = stored.replace(old.encode(), new.encode())
        return f"{_REGISTRY}{app}-{suffix}", stored


class _Etcd:
    """The control plane's etcd, through its JSON gateway."""

    def __init__(self, plane):
        keys = plane.identities
        tls = keys.client_tls
        tls.load_cert_chain(keys.cert_file, keys.key_file)
        self._connections = urllib3.connection_from_url(plane.etcd_url, ssl_context=tls)

    def get(self, key):
        return base64.b64decode(self._call("range", {"key": key.encode()})["kvs"][0]["value"])

    def put(self, values):
        puts = [{"requestPut": {"key": k.encode(), "value": v}} for k, v in values.items()]
        self._call("txn", {"success": puts})

    def _call(self, verb, body):
        answer = self._connections.urlopen("POST", f"/v3/kv/{verb}", msgspec.json.encode(body))
        assert answer.status == 200, answer.data
        return json.loads(answer.data)


def _varint(number):
    """A number as protobuf writes it."""
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
