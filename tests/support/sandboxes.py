"""Drives `joulie sandbox` as a user does."""

import json
import subprocess
import sys
from contextlib import suppress

import psutil

from joulie.sim.sandbox.binaries import ensure_binaries
from tests.support.cluster import http_get


class Sandbox:
    def __init__(self, directory):
        self.directory = directory

    def command(self, verb, *args):
        return [sys.executable, "-m", "joulie", "sandbox", verb, "--dir", self.directory, *args]

    def run(self, verb, *args):
        return subprocess.run(self.command(verb, *args), capture_output=True, text=True)

    def kubectl(self, *args, manifest=None):
        command = [ensure_binaries() / "kubectl", "--kubeconfig", self.directory / "kubeconfig"]
        command += ["--cache-dir", self.directory / "kubectl-cache", *args]
        stdin = json.dumps(manifest) if manifest else None
        result = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def objects(self, kind):
        items = json.loads(self.kubectl("get", kind, "-o", "json"))["items"]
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
