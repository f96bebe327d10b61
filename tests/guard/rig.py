"""Guards on the real API server, with a temporary /proc and a clock that the test moves."""

import json
from pathlib import Path

from prometheus_client import CollectorRegistry

from joulie.api.labels import GUARD_ANNOTATION
from joulie.devices.settings import HostRoots
from joulie.guard.config import read_config
from joulie.guard.loop import Guard
from joulie.guard.metrics import Metrics
from joulie.guard.settings import Settings
from joulie.kube.client import KubeClient
from tests.support.cluster import EVENTS, LEASES, NODES

KEY = "kube-dethrottler/high-load"
TAINT = {"key": KEY, "value": "high-load", "effect": "NoSchedule"}
FOREIGN = {"key": "example.com/other", "value": "x", "effect": "PreferNoSchedule"}
BUSY, CALM = 3.0, 0.5
CPUS = 64


class Host:
    """A node's files: `/proc` and `/sys` in one directory, and the config."""

    def __init__(self, root: Path, name):
        self.root, self.name = root / name, name
        self.roots = HostRoots(sys=self.root, proc=self.root)
        self.config_file = self.root / "config.yaml"
        self.write("devices/system/cpu/online", f"0-{CPUS - 1}\n")
        self.set_load(CALM)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").replace(path)

    def set_load(self, per_cpu):
        self.write("loadavg", f"{per_cpu * CPUS:.2f} 1.00 1.00 9/2210 77\n")

    def configure(self, **config):
        self.write("config.yaml", json.dumps({"thresholds": {"load1m": 2}} | config))

    @property
    def environ(self):
        return {"NODE_NAME": self.name, "HOST_PROC_ROOT": self.root, "HOST_SYS_ROOT": self.root}


class TappedClient(KubeClient):
    """The real client. A test's `before(method, path, body)` runs ahead of each request."""

    before = None

    async def request(self, method, path, body=None, **options):
        if self.before:
            await self.before(method, path, body)
        return await super().request(method, path, body, **options)


class SteppedGuard:
    """Takes a pass only when told to, so one that is told nothing is paused or dead."""

    def __init__(self, client, host, now, namespace):
        self.client, self.host, self.now = client, host, now
        self.registry = CollectorRegistry()
        settings = Settings(namespace=namespace, roots=host.roots)
        config = read_config(host.config_file, host.name)
        self.guard = Guard(client, config, settings, Metrics(self.registry), lambda: self.now)

    async def poll(self, load=None, times=1):
        """Each poll comes 10 s after the last."""
        if load is not None:
            self.host.set_load(load)
        for _ in range(times):
            self.now += 10
            await self.guard.step()

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in self.registry.collect()
            for sample in family.samples
            if sample.name == f"joulie_guard_{name}" and labels.items() <= sample.labels.items()
        )


class View:
    """What `kubectl` would show."""

    def __init__(self, cluster):
        self._get, self._post = cluster.get, cluster.post

    def taints(self, name="n1"):
        return self._get(f"{NODES}/{name}")["spec"].get("taints", [])

    def annotations(self, name="n1"):
        return self._get(f"{NODES}/{name}")["metadata"].get("annotations", {})

    def why(self, name="n1"):
        return self.annotations(name).get(GUARD_ANNOTATION)

    def tainted(self):
        nodes = self._get(NODES)["items"]
        return {n["metadata"]["name"] for n in nodes if TAINT in n["spec"].get("taints", [])}

    def holders(self):
        specs = (lease["spec"] for lease in self._get(LEASES)["items"])
        return {spec["holderIdentity"] for spec in specs if "holderIdentity" in spec}

    def allowed(self, account, verb, resource, **attributes):
        spec = {
            "user": f"system:serviceaccount:{account}",
            "resourceAttributes": {"verb": verb, "resource": resource, **attributes},
        }
        review = self._post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    def messages(self, reason, name="n1"):
        return [
            event["message"]
            for event in self._get(EVENTS)["items"]
            if (event["reason"], event["involvedObject"]["name"]) == (reason, name)
        ]


def adds_taint(body):
    return TAINT["key"] in str(body and body.get("spec"))
