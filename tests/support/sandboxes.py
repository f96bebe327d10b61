"""Drives `joulie sandbox` as a user does."""

import base64
import json
import ssl
import subprocess
import sys
from contextlib import suppress
from functools import cache

import psutil

from joulie.sim.sandbox.admin import Admin
from joulie.sim.sandbox.binaries import ensure_binaries
from tests.support.cluster import ACCOUNTS, EVENTS, HARDWARE, NODES, PODS, TWINS, http_get
from tests.support.command import joulie

# Tests poll these, which costs far more through kubectl.
_POLLED = {
    "nodes": NODES,
    "pods": PODS,
    "events": EVENTS,
    "nodetwins": TWINS,
    "nodehardwares": HARDWARE,
    "energyaccounts": ACCOUNTS,
}


@cache
def _admin_of(kubeconfig):
    config = json.loads(kubeconfig)
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
    return Admin(cluster["server"], ssl.create_default_context(cadata=authority), user["token"])


class Sandbox:
    def __init__(self, directory):
        self.directory = directory

    def command(self, verb, *args):
        return [sys.executable, "-m", "joulie", "sandbox", verb, "--dir", self.directory, *args]

    def run(self, verb, *args):
        return subprocess.run(self.command(verb, *args), capture_output=True, text=True)

    def joulie(self, *args):
        """Run a command such as `release` on the sandbox's cluster. It must succeed."""
        done = joulie(*args, "--kubeconfig", self.directory / "kubeconfig")
        assert done.returncode == 0, done.stdout + done.stderr

    def kubectl(self, *args, manifest=None):
        command = [ensure_binaries() / "kubectl", "--kubeconfig", self.directory / "kubeconfig"]
        command += ["--cache-dir", self.directory / "kubectl-cache", *args]
        stdin = json.dumps(manifest) if manifest else None
        result = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def objects(self, kind):
        if kind in _POLLED:
            return self.objects_at(_POLLED[kind])
        items = json.loads(self.kubectl("get", kind, "-o", "json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def objects_at(self, path):
        items = _admin_of((self.directory / "kubeconfig").read_text()).get(path)["items"]
        for item in items:
            item["metadata"].pop("managedFields", None)  # as kubectl does
        return {item["metadata"]["name"]: item for item in items}

    def get(self, part, path):
        endpoints = json.loads((self.directory / "endpoints.json").read_text())["endpoints"]
        return http_get(endpoints[part] + path)

    def processes(self):
        """Found by their working directory, not by the sandbox's own records."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.directory):
                    found.append(process)
        return found
