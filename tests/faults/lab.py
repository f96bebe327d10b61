"""A sandbox whose processes can be killed, paused and started again. It touches no others."""

import json
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.client import HTTPException

import msgspec
import psutil

from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.sim.sandbox.binaries import ensure_binaries
from joulie.sim.sandbox.control_plane import ControlPlane
from joulie.sim.sandbox.deployment import deployment_for_spec
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.sandbox.roles import ROLES
from joulie.sim.simulator.emulator.snapshot import EmulatorSnapshot
from tests.faults.relay import direct
from tests.support.waiting import eventually

_PATIENCE = 180


@contextmanager
def open_lab(directory, spec, settings, profiles=None, extender_weight=None):
    contents = deployment_for_spec(spec, None, profiles, settings)
    plane = ControlPlane(directory, ensure_binaries())
    try:
        plane.start_api()
        plane.start_controller_manager()
        endpoints = contents.start(plane, lambda _: None)
        weight = extender_weight or contents.extender_weight
        url = endpoints["extender"] if weight else ""
        plane.start_scheduler(url, weight=weight, preemptVerb="preempt")
        yield Lab(plane, endpoints)
    finally:
        started = filter(None, map(plane.processes.find, plane.processes.running()))
        offspring = [child for process in started for child in process.children(recursive=True)]
        plane.processes.stop_all(grace=0)
        for process in offspring:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Lab:
    def __init__(self, plane, endpoints):
        self.plane = plane
        self.endpoints = endpoints
        self._recipes = {}
        self._records = threading.Lock()  # `Processes` is not made for threads
        for name in plane.processes.running():
            process = plane.processes.find(name)
            self._recipes[name] = process.cmdline(), process.environ()

    @property
    def parts(self):
        return list(self._recipes)

    def tree(self, node):
        return self.plane.state / "hwemu" / node

    def add_guard(self, node, config, variables):
        name, own = f"guard-{node}", self.plane.state / "guards" / node
        own.mkdir(parents=True)
        self.set_load(node, 0)
        (own / "config.json").write_text(json.dumps(config))
        address = f"{LOOPBACK}:{free_port()}"
        environ = variables | {
            "NODE_NAME": node,
            "METRICS_ADDR": address,
            "HOST_PROC_ROOT": str(own),
            "HOST_SYS_ROOT": str(self.tree(node) / "sys"),
            "KUBECONFIG": str(self.plane.add_account(name, ROLES["guard"])),
        }
        command = [sys.executable, "-m", "joulie", "guard", "--config", own / "config.json"]
        self._recipes[name], self.endpoints[name] = (command, environ), f"http://{address}"
        self.start(name)

    def set_load(self, node, load):
        draft = self.plane.state / "guards" / node / "draft"
        draft.write_text(f"{load:.2f} 0.00 0.00 1/100 1\n")
        draft.replace(draft.with_name("loadavg"))

    def variable(self, part, name):
        return self._recipes[part][1][name]

    def is_running(self, part):
        return self.plane.processes.find(part) is not None

    def process(self, part):
        """An agent runs under a wrapper, and not at all while its node is down."""
        process = self.plane.processes.find(part)
        with suppress(psutil.NoSuchProcess):
            if process and "joulie.sim.sandbox.while_up" in process.cmdline():
                return next(iter(process.children()), None)
            return process
        return None

    def kill(self, part):
        with self._records:
            self.plane.processes.stop(part, grace=0)

    def start(self, part):
        with self._records:
            self.plane.processes.start(part, *self._recipes[part])
        self.wait_until_up(part)

    def wait_until_up(self, part):
        down = self.tree(part.removeprefix("agent-")) / "state" / "powered_down"
        eventually(
            lambda: down.exists() or not self.is_running(part) or self.is_up(part), _PATIENCE
        )

    def is_up(self, part):
        with suppress(HTTPException, OSError, KubeError):
            if part in ("etcd", "kube-apiserver"):
                return self.plane.admin.get("/apis/joulie.io/v1alpha1/nodetwins?limit=1")
            if part in self.endpoints:
                probe = "/-/ready" if part == "prometheus" else "/readyz"
                direct.open(self.endpoints[part] + probe, timeout=5).close()
            return True
        return False

    def request(self, method, path, body=None):
        """Outlasts an outage of the API server. Raises only `Conflict` and `NotFound`."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                return self.plane.admin.request(method, path, body)
            except (Conflict, NotFound):
                raise
            except (KubeError, HTTPException):
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.25)

    def simulate(self, method, path, body=None, timeout=_PATIENCE):
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.endpoints["simulator"] + path, data, method=method)
        with direct.open(request, timeout=timeout) as response:
            return response.read()

    def cards(self, timeout=_PATIENCE):
        """The GPUs that each pod holds."""
        jobs = json.loads(self.simulate("GET", "/debug/jobs", timeout=timeout))["jobs"]
        return {job["pod"]: job["gpus"] for job in jobs}

    def snapshot(self, timeout=_PATIENCE):
        page = self.simulate("GET", "/debug/emulate", timeout=timeout)
        return msgspec.json.decode(page, type=EmulatorSnapshot)
