"""Stands in for the kubelet: runs a workload's pod as a local process.

The process has the command, the variables and a pod-bound token of the manifest. Only what ties
it to a machine changes: volumes lie under a temporary root, and it listens on free loopback ports.
"""

import itertools
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from joulie.api.times import format_time
from joulie.kube.errors import NotFound
from joulie.sim.sandbox.admin import Admin
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from tests.support.cluster import Service
from tests.support.helm import pod_of
from tests.support.waiting import eventually

_PROGRAMS = {"joulie": [sys.executable, "-m", "joulie"], "python": [sys.executable]}
_serial = itertools.count()


@dataclass
class Pod:
    path: str
    kubeconfig: Path
    client: Admin  # with the pod's token


@dataclass
class Container(Service):
    addresses: dict  # by the port's name


class Kubelet:
    """`root / NODE` is a node's file system."""

    def __init__(self, plane, root):
        self._plane, self.root = plane, root
        self._pods, self._started = [], []

    def admit(self, workload, node, name=None):
        return self._identify(self._create(workload, node, name))

    def _create(self, workload, node, name):
        name = name or f"{workload['metadata']['name']}-{next(_serial)}"
        pods = f"/api/v1/namespaces/{workload['metadata']['namespace']}/pods"
        spec = pod_of(workload) | {"nodeName": node}
        pod = self._plane.admin.post(pods, {"metadata": {"name": name}, "spec": spec})
        self._pods.append(f"{pods}/{name}")
        return pod

    def _identify(self, pod):
        plane, name = self._plane, pod["metadata"]["name"]
        core = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}}
        grant = plane.admin.post(
            f"{core}/serviceaccounts/{pod['spec']['serviceAccountName']}/token", request
        )
        token = grant["status"]["token"]
        kubeconfig = plane.state / f"{name}.kubeconfig"
        plane.identities.write_kubeconfig(kubeconfig, plane.server, token)
        client = Admin(plane.server, plane.identities.client_tls, token)
        return Pod(f"{core}/pods/{name}", kubeconfig, client)

    def start(self, workload, node, *, name=None, environ=None, wait=True):
        """Create a pod of the workload on the node, and run it."""
        return self.run(self._create(workload, node, name), environ=environ, wait=wait)

    def run(self, pod, *, environ=None, launcher=None, wait=True):
        """Run a pod that is bound to a node.

        `environ` stands for what the container's own file system would provide, and `launcher`
        for the program that its command names.
        """
        name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
        [container] = pod["spec"]["containers"]
        mounts = self._mounts(pod["spec"], pod["metadata"]["namespace"], node)
        ports = {
            f":{port['containerPort']}": (port["name"], f"{LOOPBACK}:{free_port()}")
            for port in container.get("ports", ())
        }

        def localised(text):
            assert not re.match(rf"\w+://(?!{re.escape(LOOPBACK)}:)", text), "not a test's server"
            assert text in ports or not re.fullmatch(r":\d+", text), "not a port of the container"
            for inside, outside in mounts.items():
                if text.startswith("/") and Path(text).is_relative_to(inside):
                    return str(outside / Path(text).relative_to(inside))
            return ports[text][1] if text in ports else text

        fields = {"spec.nodeName": node, "metadata.name": name}
        variables = {
            each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            if "valueFrom" in each
            else localised(each.get("value", ""))
            for each in container.get("env", ())
        }
        # No PATH, so that no real GPU tool is found.
        variables |= {"PATH": self.root, "TMPDIR": self.root}
        variables["KUBECONFIG"] = self._identify(pod).kubeconfig
        variables = {key: str(value) for key, value in (variables | (environ or {})).items()}
        program, *arguments = map(localised, container["command"] + container.get("args", []))
        processes = self._plane.processes
        processes.log_file(name).unlink(missing_ok=True)
        processes.start(name, [*(launcher or _PROGRAMS[program]), *arguments], variables)
        addresses = dict(ports.values())
        probed = container.get("readinessProbe", {}).get("httpGet", {}).get("port")
        self._started.append(Container(name, addresses.get(probed), processes, addresses))
        if wait:
            for probe in (container[key]["httpGet"] for key in ("readinessProbe", "livenessProbe")):
                url = f"http://{addresses[probe['port']]}{probe['path']}"
                processes.wait_until_ready(name, url)
        return self._started[-1]

    def finish_job(self, job, container):
        """Wait for the container's exit, and record it as the Job controller would."""
        eventually(lambda: not container.process, timeout=180)
        succeeded, now = container.stop() == 0, format_time(time.time())
        types = ("SuccessCriteriaMet", "Complete") if succeeded else ("FailureTarget", "Failed")
        status = {"startTime": now, "conditions": [{"type": t, "status": "True"} for t in types]}
        status |= {"succeeded": 1, "completionTime": now} if succeeded else {"failed": 1}
        path = "/apis/batch/v1/namespaces/{namespace}/jobs/{name}/status"
        self._plane.admin.patch(path.format(**job["metadata"]), {"status": status})
        return succeeded

    def run_job(self, job, node):
        container = self.start(job, node, wait=False)
        self.finish_job(job, container)
        return container

    def mounts(self, workload, node):
        """The local path of each mount point."""
        return self._mounts(pod_of(workload), workload["metadata"]["namespace"], node)

    def _mounts(self, spec, namespace, node):
        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        return {
            mount["mountPath"]: self._provide(volumes[mount["name"]], namespace, node)
            for mount in spec["containers"][0].get("volumeMounts", ())
        }

    def _provide(self, volume, namespace, node):
        if host_path := volume.get("hostPath"):
            path = self.root / node / host_path["path"].lstrip("/")
            if host_path["type"] == "DirectoryOrCreate":
                path.mkdir(parents=True, exist_ok=True)
            assert path.is_file() if host_path["type"] == "File" else path.is_dir(), host_path
            return path
        path = self.root / f"volume-{next(_serial)}"
        path.mkdir()
        if source := volume.get("configMap"):
            maps = f"/api/v1/namespaces/{namespace}/configmaps"
            try:
                for key, text in self._plane.admin.get(f"{maps}/{source['name']}")["data"].items():
                    (path / key).write_text(text)
            except NotFound:
                assert source.get("optional"), source
        return path

    def clear(self):
        for container in self._started:
            print(f"--- log of {container.name}\n{container.log[-4000:]}")  # noqa: T201
            container.kill()
        for path in self._pods:
            self._plane.admin.request("DELETE", path, {"gracePeriodSeconds": 0})
