import pytest

from joulie.sim.sandbox.processes import LOOPBACK, free_port
from tests.sim.simulator.gpus.manifests import DRIVER, Scrape, model, pod
from tests.support.cluster import GPU_MODELS, GPU_POOLS, NODES, PODS, SLICES, http_get
from tests.support.waiting import eventually

CLASSES = "/apis/resource.k8s.io/v1/deviceclasses"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


class Fleet:
    """The simulator beside the real API server, with one GPUModel and a DeviceClass."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.address = f"{LOOPBACK}:{free_port()}"
        cluster.post(GPU_MODELS, model())
        selectors = [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]
        cluster.post(CLASSES, {"metadata": {"name": "gpu"}, "spec": {"selectors": selectors}})

    def start(self, **environ):
        environ |= {"SIM_GPU_METRICS_ADDR": self.address, "SIM_PHYSICS_TICK": "100ms"}
        self.simulator = self.cluster.start("simulator", environ)

    def add(self, *manifests):
        paths = {"Node": NODES, "GPUPool": GPU_POOLS, "Pod": PODS}
        for manifest in manifests:
            self.cluster.post(paths[manifest["kind"]], manifest)

    def add_claiming_pod(self, name, profile="", count=1):
        expression = f'device.attributes["{DRIVER}"].migProfile == "{profile}"'
        selectors = [{"cel": {"expression": expression}}] if profile else []
        exactly = {"deviceClassName": "gpu", "count": count, "selectors": selectors}
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        self.cluster.post(CLAIMS, {"metadata": {"name": name}, "spec": spec})
        self.add(pod(name, claim=name))

    def release(self, name):
        """As the controller manager does once a claim's pod is gone."""
        self.cluster.delete(f"{PODS}/{name}")
        self.cluster.patch(f"{CLAIMS}/{name}/status", {"status": None})

    def is_placed(self, name):
        """Waits for the scheduler's verdict."""
        conditions = eventually(lambda: self.cluster.get(f"{PODS}/{name}")["status"]["conditions"])
        return conditions[0]["status"] == "True"

    def status(self, name="east", reason="Reconciled"):
        """Waits for that verdict on the pool's current spec."""

        def current():
            found = self.cluster.get(f"{GPU_POOLS}/{name}")
            assert found["status"]["observedGeneration"] == found["metadata"]["generation"]
            assert found["status"]["conditions"][0]["reason"] == reason, found["status"]
            return found["status"]

        return eventually(current)

    def edit(self, name="east", **spec):
        self.cluster.patch(f"{GPU_POOLS}/{name}", {"spec": spec})

    def node(self, name="n1"):
        return self.cluster.get(f"{NODES}/{name}")

    def slices(self):
        return {item["metadata"]["name"]: item for item in self.cluster.get(SLICES)["items"]}

    def scrape(self):
        return Scrape(http_get(f"http://{self.address}/metrics"))


@pytest.fixture
def fleet(cluster):
    yield Fleet(cluster)
    cluster.plane.processes.stop("kube-scheduler", grace=0)
    for claim in cluster.get(CLAIMS)["items"]:
        cluster.patch(f"{CLAIMS}/{claim['metadata']['name']}", {"metadata": {"finalizers": None}})
    cluster.delete(CLAIMS)
    cluster.delete(CLASSES)
