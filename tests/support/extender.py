"""Asks a running extender as kube-scheduler would, and builds the objects that it reads."""

import http.client
import json
import time
from contextlib import closing
from dataclasses import dataclass

from joulie.api.times import format_time
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from tests.support.cluster import Service, pod_manifest

# Two 360 W sockets of 96 cores, and four 400 W GPUs.
GPU_SERVER = {
    "cpu": {"sockets": 2, "totalCores": 192, "capRange": {"maxWattsPerSocket": 360}},
    "gpu": {"count": 4, "capRangePerGpu": {"maxWatts": 400}},
}


def twin_status(node_class="performance", watts=0.0, budget=2320.0, *, age=0, **measurement):
    power = {"source": "http", "measuredNodePowerW": watts, "nodeCappedPowerW": budget}
    return {
        "schedulableClass": node_class,
        "predictedPowerHeadroomScore": 100 * (budget - watts) / budget,
        "predictedCoolingStressScore": 100 * watts / 2320 / 0.9,
        "powerMeasurement": power | {"nodeTdpW": 2320} | measurement,
        "lastUpdated": format_time(time.time() - age),
    }


def asked_pod(name="asked", **details):
    pod = pod_manifest(name, **details)
    pod["metadata"]["namespace"] = "default"
    return pod


@dataclass
class Extender:
    service: Service
    address: str

    @classmethod
    def start(cls, cluster, environ=None, **options):
        environ = {"EXTENDER_ADDR": f"{LOOPBACK}:{free_port()}"} | (environ or {})
        return cls(cluster.start("extender", environ, **options), environ["EXTENDER_ADDR"])

    @property
    def url(self):
        return f"http://{self.address}"

    def send(self, path, body=None, headers=None):
        """Gives the status and the body. Without a body it is a GET."""
        data = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, data, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def ask(self, path, body=None):
        status, answer = self.send(path, body)
        assert status == 200, answer
        return json.loads(answer)

    def passing(self, names, pod=None):
        pod = pod or asked_pod(performance=True)
        return self.ask("/filter", {"Pod": pod, "Nodes": None, "NodeNames": names})["nodenames"]

    def scores(self, names, pod=None):
        question = {"Pod": pod or asked_pod(), "Nodes": None, "NodeNames": names}
        return [entry["score"] for entry in self.ask("/prioritize", question)]

    def explained(self, name):
        return {node["nodeName"]: node for node in self.ask("/debug/scoring")["nodes"]}[name]
