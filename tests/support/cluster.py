"""A test's handle on the real control plane, and on Joulie's services as real processes."""

import shutil
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from joulie.kube.errors import NotFound
from joulie.kube.release import MARKER_NAME, MARKER_NAMESPACE
from joulie.sim.sandbox.processes import LOOPBACK, Processes, free_port
from joulie.sim.sandbox.roles import ROLES

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
PDBS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
TWINS = "/apis/joulie.io/v1alpha1/nodetwins"
HARDWARE = "/apis/joulie.io/v1alpha1/nodehardwares"
BUDGETS = "/apis/joulie.io/v1alpha1/powerbudgets"
RESPONSES = "/apis/joulie.io/v1alpha1/demandresponses"
ACCOUNTS = "/apis/joulie.io/v1alpha1/energyaccounts"
POLICIES = "/apis/joulie.io/v1alpha1/namespaces/default/workloadpolicies"
GPU_MODELS = "/apis/ghostgpu.dev/v1alpha1/gpumodels"
GPU_POOLS = "/apis/ghostgpu.dev/v1alpha1/gpupools"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
MARKERS = f"/api/v1/namespaces/{MARKER_NAMESPACE}/configmaps"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def http_get(url):
    with _direct.open(url, timeout=30) as response:
        return response.read().decode()


def node_manifest(name, labels=None, resources=None, **metadata):
    capacity = {"cpu": "64", "memory": "256Gi", "pods": "110"} | (resources or {})
    labels = {"joulie.io/managed": "true", "kubernetes.io/hostname": name} | (labels or {})
    return {
        "metadata": {"name": name, "labels": labels, **metadata},
        "status": {"capacity": capacity, "allocatable": capacity},
    }


def pod_manifest(name, *, performance=False, requests=None, **spec):
    annotations = {"joulie.io/workload-class": "performance"} if performance else {}
    amounts = requests or {"cpu": "1"}
    resources = {"requests": amounts, "limits": amounts}
    containers = [{"name": "work", "image": "none", "resources": resources}]
    return {
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"containers": containers, "restartPolicy": "Never", **spec},
    }


@dataclass
class Service:
    name: str
    address: str  # of /healthz, /readyz and /metrics
    processes: Processes

    @property
    def url(self):
        return f"http://{self.address}"

    @property
    def process(self):
        return self.processes.find(self.name)

    @property
    def log(self):
        return self.processes.log_file(self.name).read_text()

    @property
    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def metric(self, name, /, **labels):
        """The sum of the matching samples, or None if there are none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(http_get(f"{self.url}/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def stop(self):
        """SIGTERM; gives the exit code."""
        return self.processes.stop(self.name, grace=60)

    def kill(self):
        self.processes.stop(self.name, grace=0)


class Cluster:
    """`get`, `post` and `patch` take API paths and plain dictionaries, as administrator."""

    def __init__(self, plane):
        self.plane = plane
        self.kubeconfig = plane.kubeconfig
        self.get, self.post, self.patch = plane.admin.get, plane.admin.post, plane.admin.patch
        self._services = []

    def find(self, path):
        try:
            return self.get(path)
        except NotFound:
            return None

    def delete(self, path):
        """One object, or a whole collection, at once."""
        self.plane.admin.request("DELETE", path, {"gracePeriodSeconds": 0})

    def add_node(self, name, labels=None, resources=None, **metadata):
        return self.post(NODES, node_manifest(name, labels, resources, **metadata))

    def add_pod(self, name, **details):
        return self.post(PODS, pod_manifest(name, **details))

    def add_twin(self, name, spec=None, status=None):
        spec = {"nodeName": name, "profile": "eco"} | (spec or {})
        return self._add(TWINS, "NodeTwin", name, spec, status)

    def add_hardware(self, name, status=None):
        return self._add(HARDWARE, "NodeHardware", name, {"nodeName": name}, status)

    def add_policy(self, name, spec):
        head = {"apiVersion": "joulie.io/v1alpha1", "kind": "WorkloadPolicy"}
        return self.post(POLICIES, head | {"metadata": {"name": name}, "spec": spec})

    def _add(self, path, kind, name, spec, status):
        head = {"apiVersion": "joulie.io/v1alpha1", "kind": kind, "metadata": {"name": name}}
        created = self.post(path, head | {"spec": spec})
        return self.patch(f"{path}/{name}/status", {"status": status}) if status else created

    def set_release_marker(self):
        return self.post(MARKERS, {"metadata": {"name": MARKER_NAME}})

    def clear_release_marker(self):
        if self.find(f"{MARKERS}/{MARKER_NAME}"):
            self.delete(f"{MARKERS}/{MARKER_NAME}")

    def start(self, command, environ=None, *, args=(), name=None, wait=True):
        """Run `joulie COMMAND` with only the rights of its role, until `/readyz` answers."""
        name = name or command
        address = f"{LOOPBACK}:{free_port()}"
        defaults = {"SIM_ADDR" if command == "simulator" else "METRICS_ADDR": address}
        if command == "simulator":
            defaults["SIM_DEBUG_PERSIST_DIR"] = ""
            defaults["SIM_GPU_METRICS_ADDR"] = f"{LOOPBACK}:{free_port()}"
        if "KUBECONFIG" not in (environ or {}):
            defaults["KUBECONFIG"] = self.plane.add_account(f"joulie-{command}", ROLES[command])
        environ = {key: str(value) for key, value in (defaults | (environ or {})).items()}
        processes = self.plane.processes
        processes.log_file(name).unlink(missing_ok=True)
        processes.start(name, [sys.executable, "-m", "joulie", command, *args], environ)
        service = Service(name, address, processes)
        self._services.append(service)
        if wait:
            processes.wait_until_ready(name, f"{service.url}/readyz")
        return service

    def stop_apiserver(self):
        self.plane.processes.stop("kube-apiserver", grace=0)

    def reset(self):
        processes = self.plane.processes
        for service in self._services:
            print(f"--- log of {service.name}\n{service.log[-6000:]}")  # noqa: T201
            service.kill()
        for name in set(processes.running()) - {"etcd", "kube-apiserver"}:
            processes.stop(name, grace=0)
        shutil.rmtree(self.plane.state / "prometheus", ignore_errors=True)
        if not processes.find("kube-apiserver"):
            self.plane.start_apiserver()
        for collection in (
            PODS,
            NODES,
            TWINS,
            HARDWARE,
            BUDGETS,
            RESPONSES,
            ACCOUNTS,
            POLICIES,
            EVENTS,
            LEASES,
            GPU_POOLS,
            GPU_MODELS,
            SLICES,
        ):
            self.delete(collection)
        self.clear_release_marker()
