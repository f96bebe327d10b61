"""The real Helm on the test control plane, and what it renders and installs."""

import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from joulie.api.times import format_time
from joulie.kube.errors import Forbidden
from tests.support.waiting import eventually

CHARTS = Path(__file__).parents[2] / "charts"
_APIS = {"Job": "batch", "DaemonSet": "apps", "Deployment": "apps", "StatefulSet": "apps"}


def parse(text):
    return [manifest for manifest in yaml.load_all(text, yaml.CSafeLoader) if manifest]


def find(manifests, kind, name=None):
    [manifest] = [
        each
        for each in manifests
        if each["kind"] == kind and name in (None, each["metadata"]["name"])
    ]
    return manifest


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def workloads(manifests, service=None):
    found = (each for each in manifests if "template" in each.get("spec", ()))
    return [each for each in found if service in (None, service_of(each))]


def service_of(workload):
    return pod_of(workload)["containers"][0]["command"][1]


def variables_of(workload):
    [container] = pod_of(workload)["containers"]
    return {each["name"]: each.get("value") for each in container.get("env", ())}


def verdict(client, method, path, body):
    """The API server's reason for refusing a write, or None. Nothing is stored."""
    try:
        client.request(method, f"{path}?dryRun=All", body)
    except Forbidden as refusal:
        return str(refusal)
    return None


def await_policy(client, method, path, body):
    """A new admission policy takes a moment to come into force."""
    eventually(lambda: "ValidatingAdmissionPolicy" in (verdict(client, method, path, body) or ""))


class Helm:
    def __init__(self, plane, home):
        self.plane = plane
        self._environ = {"KUBECONFIG": plane.kubeconfig, "HOME": home, "GOGC": "400"}

    def start(self, program, *args):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [self.plane.binaries / program, *args]
        return subprocess.Popen(command, env=self._environ, text=True, **pipes)

    def attempt(self, program, *args, stdin=""):
        with self.start(program, *args) as process:
            output = process.communicate(stdin)
        return subprocess.CompletedProcess(args, process.returncode, *output)

    def run(self, program, *args, stdin=""):
        result = self.attempt(program, *args, stdin=stdin)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def render(self, chart, values=None, *options):
        """`chart` is a name, or the path of a packed chart."""
        name = chart if isinstance(chart, str) else "packed"
        arguments = ["template", name, CHARTS / chart, "--namespace=home", "--values=-", *options]
        return parse(self.run("helm", *arguments, stdin=json.dumps(values or {})))

    def refusal(self, chart, values):
        arguments = ["template", CHARTS / chart, "--values=-"]
        result = self.attempt("helm", *arguments, stdin=json.dumps(values))
        assert result.returncode != 0
        return result.stderr

    def install(self, chart, namespace, values=None, *, crds=False, charts=CHARTS, reuse=False):
        """Or upgrade. The release is named after the chart. The control plane has the CRDs."""
        arguments = ["upgrade", "--install", chart, charts / chart, "--create-namespace"]
        arguments += [f"--namespace={namespace}", "--values=-", "--output=json"]
        arguments += ["--reuse-values" if reuse else "--reset-values"] + ["--skip-crds"] * (
            not crds
        )
        release = json.loads(self.run("helm", *arguments, stdin=json.dumps(values or {})))
        notes = release["info"]["notes"]
        return Release(self, chart, namespace, notes, parse(release["manifest"]))


@dataclass
class Release:
    helm: Helm
    name: str
    namespace: str
    notes: str
    manifests: list

    def path(self, kind, name):
        return f"/apis/{_APIS[kind]}/v1/namespaces/{self.namespace}/{kind.lower()}s/{name}"

    def workload(self, kind, name):
        """As the API server holds it, once it does."""
        return eventually(lambda: self.helm.plane.admin.get(self.path(kind, name)))

    def complete(self, job):
        """Record that a hook's Job has succeeded, without running it."""
        now = format_time(time.time())
        conditions = [
            {"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")
        ]
        status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
        self.helm.plane.admin.patch(f"{self.path('Job', job)}/status", {"status": status})

    def block_of_notes(self, first_line):
        block = self.notes[self.notes.index(f"  {first_line}") :].partition("\n\n")[0]
        return yaml.safe_load(block)

    @contextmanager
    def start_uninstall(self):
        with self.helm.start("helm", "uninstall", self.name, "-n", self.namespace) as process:
            try:
                yield process
            finally:
                process.kill()

    def discard(self):
        options = [f"--namespace={self.namespace}", "--no-hooks", "--ignore-not-found"]
        self.helm.run("helm", "uninstall", self.name, *options)
