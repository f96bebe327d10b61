"""A cluster of emulated machines on which Kubernetes' own controllers roll the chart's pods out."""

import sys
from contextlib import contextmanager

from joulie.api import labels
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.sandbox.deployment import add_bmcs
from joulie.sim.sandbox.emulation import read_emulation
from joulie.sim.world.manifests import system_uuid
from tests.support.cluster import NODES, Cluster, http_get
from tests.support.helm import Helm
from tests.support.kubelet import Kubelet
from tests.support.scratch import scratch_directory
from tests.support.specs import write_spec
from tests.support.waiting import eventually
from tests.upgrade import recorder

NAMESPACE = "joulie-system"
CONTROL_NODE = "control"
_PATIENCE = 180
# The chart says where these are.
_MOUNTED = ("AGENT_MODE", "NODE_NAME", "STATE_DIR", "HOST_SYS_ROOT")


@contextmanager
def open_site(binaries, pools, images):
    """The control plane is the site's own, since it starts without Joulie's CRDs."""
    with scratch_directory() as directory:
        plane = ControlPlane(directory, binaries)
        try:
            plane.start_etcd()
            plane.start_apiserver()
            plane.start_controller_manager()
            plane.start_scheduler()
            yield Site(plane, write_spec(directory, *pools, defaults={"kwok": False}), images)
        finally:
            for log in sorted(directory.glob("logs/joulie-*")):
                print(f"--- {log.name}\n{log.read_text()[-4000:]}")  # noqa: T201
            plane.processes.stop_all(grace=0)


class Site:
    """The nodes' kubelets act only within `until`, so a test can hold any of them back.

    `images` gives the source tree of each image tag.
    """

    def __init__(self, plane, spec, images):
        self.cluster, self.helm = Cluster(plane), Helm(plane, spec.parent)
        self.machines, self._limits_log = plane.state / "hwemu", plane.state / "limits.jsonl"
        self._kubelet, self._images = Kubelet(plane, self.machines), images
        self._emulation = read_emulation(spec, None)
        self._containers, self._node_statuses = {}, {}
        self.nodes = [CONTROL_NODE, *self._emulation.cluster.nodes]

        self.cluster.post("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        self.cluster.add_node(CONTROL_NODE, {labels.MANAGED: "false"})
        for node in self._emulation.manifests():
            self.cluster.post(NODES, node)
        environ = self._emulation.simulator_variables(plane.state)
        environ |= add_bmcs(plane, self._emulation.cluster.nodes, NAMESPACE)
        environ |= {"SIM_SHUTDOWN_TIME": "1s", "SIM_BOOT_TIME": "2s", "SIM_EMULATE_TICK": "250ms"}
        self.cluster.start("simulator", environ)
        self.until(lambda: self._node_statuses.keys() == set(self.nodes))

    def until(self, check, nodes=None):
        """Let these nodes' kubelets, or all, work until `check` gives something true."""

        def attempt():
            pods = self.cluster.get("/api/v1/pods")["items"]
            for node in self.nodes if nodes is None else nodes:
                self._report_node(node)
                for pod in pods:
                    if pod["spec"].get("nodeName") == node:
                        self._sync_pod(pod)
            return check()

        return eventually(attempt, _PATIENCE, pause=0.2)

    def is_on(self, node):
        return not (self.machines / node / "state/powered_down").exists()

    def running(self, command):
        """The image tag of each process that runs `joulie COMMAND`, by node."""
        found = {}
        for pod, container in self._containers.values():
            if container.process and pod["spec"]["containers"][0]["command"][1] == command:
                found.setdefault(pod["spec"]["nodeName"], []).append(_tag(pod))
        return found

    def history(self):
        return recorder.history(self.machines, self._limits_log)

    def _report_node(self, node):
        status = {"conditions": [{"type": "Ready", "status": str(self.is_on(node))}]}
        if node != CONTROL_NODE:
            boot_id = (self.machines / node / "proc/sys/kernel/random/boot_id").read_text().strip()
            status["nodeInfo"] = {"bootID": boot_id, "systemUUID": system_uuid(node)}
        if status != self._node_statuses.get(node):
            self.cluster.patch(f"{NODES}/{node}/status", {"status": status})
            self._node_statuses[node] = status

    def _sync_pod(self, pod):
        name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
        deleted = "deletionTimestamp" in pod["metadata"]
        if (deleted or not self.is_on(node)) and name in self._containers:
            self._containers.pop(name)[1].stop()
        if not self.is_on(node):
            # No kubelet is there to finish a deletion. Kubernetes marks such a pod as not ready.
            self._report_pod(pod, pod["status"]["phase"], ready=False)
        elif deleted:
            self.cluster.delete(_path(pod))
        elif pod["metadata"]["namespace"] != NAMESPACE:
            self._report_pod(pod, "Running", ready=True)
        elif name not in self._containers:
            self._containers[name] = pod, self._run(pod)
        elif (container := self._containers[name][1]).process:
            self._report_pod(pod, "Running", ready=_is_ready(container))
        elif pod["status"]["phase"] in ("Pending", "Running"):
            if container.stop() or pod["spec"]["restartPolicy"] == "Always":
                raise RuntimeError(f"{name} has failed:\n{container.log}")
            self._report_pod(pod, "Succeeded", ready=False)

    def _run(self, pod):
        node, sources = pod["spec"]["nodeName"], self._images[_tag(pod)] / "src"
        environ = {"PYTHONPATH": sources}
        if node != CONTROL_NODE:
            host = self._emulation.prepare_agent(self.cluster.plane.state, node)
            environ |= {name: value for name, value in host.items() if name not in _MOUNTED}
        launcher = [sys.executable, recorder.__file__, self.machines, self._limits_log]
        container = self._kubelet.run(pod, environ=environ, launcher=launcher, wait=False)
        if eventually(lambda: container.log.partition("\n")[0], _PATIENCE) != str(sources):
            raise RuntimeError(f"this is not the code in {sources}:\n{container.log}")
        return container

    def _report_pod(self, pod, phase, *, ready):
        conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
        if (pod["status"]["phase"], conditions.get("Ready")) != (phase, str(ready)):
            status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
            self.cluster.patch(f"{_path(pod)}/status", {"status": status})


def _path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def _tag(pod):
    return pod["spec"]["containers"][0]["image"].rpartition(":")[2]


def _is_ready(container):
    try:
        return bool(container.address) and http_get(f"{container.url}/readyz") is not None
    except OSError:
        return False
