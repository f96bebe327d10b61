"""The objects of a GPU fleet as users write them, and its series as Prometheus reads them."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import node_manifest

DRIVER = "gpu.ghostgpu.dev"
UTIL = "DCGM_FI_DEV_GPU_UTIL"
POWER = "DCGM_FI_DEV_POWER_USAGE"
TEMPERATURE = "DCGM_FI_DEV_GPU_TEMP"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
XID = "DCGM_FI_DEV_XID_ERRORS"

NOTEBOOKS_IDLE = {
    "whenAllocated": {"gpuUtil": 90},
    "workloads": [
        {"podSelector": {"matchLabels": {"job": "notebook"}}, "gpuUtil": 4, "fbUsedPercent": 95}
    ],
}


def _custom(kind, name, spec):
    head = {"apiVersion": "ghostgpu.dev/v1alpha1", "kind": kind}
    return head | {"metadata": {"name": name}, "spec": spec}


def model(**spec):
    usual = {"productName": "NVIDIA-H100-SXM", "memory": "80Gi", "computeCapability": "9.0"}
    return _custom("GPUModel", "h100", usual | spec)


def pool(name="east", **spec):
    return _custom("GPUPool", name, {"modelRef": "h100", "gpusPerNode": 2} | spec)


def node(name="n1", labels=None, resources=None):
    manifest = node_manifest(name, labels, resources, annotations={"kwok.x-k8s.io/node": "fake"})
    return {"apiVersion": "v1", "kind": "Node"} | manifest


def pod(name, *, on="", limits=None, claim="", labels=None):
    """A sidecar comes first, so that picking the first container would be wrong."""
    resources = {"limits": limits or {}, "claims": [{"name": "gpu"}] if claim else []}
    spec = {
        "nodeName": on,
        "containers": [
            {"name": "logs", "image": "none"},
            {"name": "train", "image": "none", "resources": resources},
        ],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": claim}] if claim else [],
    }
    metadata = {"name": name, "namespace": "default", "labels": labels or {"job": name}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def holding(name, *devices, on="n1", labels=None):
    """A pod and its claim, as the scheduler leaves them."""
    results = [{"request": "gpu", "driver": DRIVER, "pool": on, "device": d} for d in devices]
    claim = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "default"},
        "status": {
            "allocation": {"devices": {"results": results}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": name}],
        },
    }
    return pod(name, on=on, claim=name, labels=labels), claim


class Scrape:
    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def select(self, name, **labels):
        """As in PromQL, an empty value asks for the label's absence."""
        return [
            sample
            for sample in self.samples
            if sample.name.removesuffix("_total") == name
            and all(sample.labels.get(key, "") == value for key, value in labels.items())
        ]

    def values(self, name, **labels):
        return [sample.value for sample in self.select(name, **labels)]

    def cards(self, name):
        return self.values(name, GPU_I_ID="")

    def pods(self):
        """The holder of each card or instance."""
        return [sample.labels.get("pod") for sample in self.select(UTIL)]
