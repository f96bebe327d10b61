"""Nodes whose BMCs are systems of sushy-emulator, or the simulator's."""

import subprocess
import sys
import uuid

from joulie.api import labels
from joulie.sim.sandbox.roles import ROLES
from tests.controller.harness import Harness
from tests.support.cluster import NODES
from tests.support.waiting import eventually

SECRETS = "/api/v1/namespaces/default/secrets"
VOLUMES = "/api/v1/persistentvolumes"
THEIRS = {"key": "example.com/theirs", "effect": "PreferNoSchedule"}
EAGER = {
    "POLICY_TYPE": "adaptive",
    "POD_NAMESPACE": "default",
    "ADAPTIVE_SLEEP": "true",
    "SLEEP_AFTER": "0s",
    "SLEEP_RECHECK": "1s",
    "SLEEP_SPARE": "0",
    "SLEEP_MAX_PCT_PER_MINUTE": "100",
    "WAKE_MAX_PCT_PER_MINUTE": "100",
}


class Machines(Harness):
    """The test is the kubelet: a node stays Ready until it says otherwise."""

    def __init__(self, cluster, sushy):
        super().__init__(cluster)
        self._sushy = sushy
        self.bmcs = {}

    def rack(self, name, tags=None, *, system_uuid=None, secret=True):
        identity, keys = self._sushy.take()
        self.bmcs[name] = self._sushy.system(identity)
        self.add(name, labels={labels.SLEEP: "true"} | (tags or {}))
        self.cluster.patch(f"{NODES}/{name}", {"spec": {"taints": [THEIRS]}})
        self.boot(name, systemUUID=system_uuid or identity)
        if secret:
            metadata = {"name": name, "labels": {labels.BMC: "true"}}
            self.cluster.post(SECRETS, {"metadata": metadata, "stringData": keys | {"node": name}})

    def boot(self, name, **info):
        ready = [{"type": "Ready", "status": "True"}]
        status = {"conditions": ready, "nodeInfo": {"bootID": str(uuid.uuid4())} | info}
        self.cluster.patch(f"{NODES}/{name}/status", {"status": status})

    def phase(self, name):
        return self.status(name).get("sleep", {}).get("phase", "awake")

    def until(self, phase, *names):
        eventually(lambda: all(self.phase(name) == phase for name in names))

    def powered(self):
        return {name for name, bmc in self.bmcs.items() if bmc.state == "On"}

    def is_unmarked(self, name):
        node = self.cluster.get(f"{NODES}/{name}")
        recorded = labels.SLEEP_RECORD in node["metadata"].get("annotations", {})
        return node["spec"]["taints"] == [THEIRS] and not recorded

    def release(self, *args):
        kubeconfig = self.cluster.plane.add_account("joulie-release", ROLES["release"])
        command = [sys.executable, "-m", "joulie", "release", "--kubeconfig", kubeconfig, *args]
        return subprocess.run(command, capture_output=True, text=True)
