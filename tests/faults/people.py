"""The people and other controllers of the cluster, with a record of what they asked for."""

import base64
import copy
import itertools
import json
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

from joulie.api import labels
from joulie.kube.errors import Conflict, NotFound
from tests.faults import fleet
from tests.support.cluster import BUDGETS, NODES, PODS, pod_manifest

_MARKS_PER_NODE = 3
_BMC_SECRETS = "/api/v1/namespaces/joulie-system/secrets"


class Terms(NamedTuple):
    limit: float
    members: frozenset


def marks_of(node):
    """A Node's labels and taints, as text."""
    taints = node["spec"].get("taints", ())
    return {f"label {key}={value}" for key, value in node["metadata"]["labels"].items()} | {
        f"taint {taint['key']}:{taint['effect']}" for taint in taints
    }


def pod_template(seconds=None, *, performance=False, cores=1, gpus=0, **spec):
    """A pod that keeps its processors busy for so long, or else until it is deleted."""
    requests = {"cpu": str(cores)} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    spec = {"nodeSelector": {fleet.SITE: "lab"}} | spec
    tolerated = (labels.FAKE_NODE, "nvidia.com/gpu")
    spec["tolerations"] = [{"key": key, "operator": "Exists"} for key in tolerated]
    pod = pod_manifest("", performance=performance, requests=requests, **spec)
    notes = pod["metadata"]["annotations"]
    notes |= {"sim.joulie.io/cpu-util-pct": "100", "sim.joulie.io/gpu-util-pct": "100"}
    notes |= {"sim.joulie.io/duration": f"{seconds:.1f}s"} if seconds else {}
    return pod


class People:
    """A change to a budget's terms is recorded before it is made, and a new mark after."""

    def __init__(self, lab, prometheus, bmcs, clocks):
        self.lab, self.prometheus, self.bmcs, self.clocks = lab, prometheus, bmcs, clocks
        # Each of these is replaced whole. `truth.Objects` says what they are.
        self.services, self.jobs, self.removed, self.windows = {}, frozenset(), frozenset(), ()
        self.limits = {name: budget.most_limit for name, budget in fleet.BUDGETS.items()}
        self.found = {n["metadata"]["name"]: n for n in lab.request("GET", NODES)["items"]}
        self._labels = {name: dict(n["metadata"]["labels"]) for name, n in self.found.items()}
        self._foreign = {}  # by the Node's uid; each value is replaced whole
        self._hindrances = Counter()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        for node in self.found.values():
            self._note_foreign(node)

    def hand_over(self):
        for name in fleet.NODES:
            opted = "false" if name in fleet.ALWAYS_AWAKE else "true"
            self._relay_bmc(name)
            self.relabel(name, {labels.SLEEP: opted, labels.CONSOLIDATE: opted})
            self.found[name] = self.relabel(name, {labels.RESERVED: None})
        for name, budget in fleet.BUDGETS.items():
            self.lab.request(
                "POST", BUDGETS, fleet.budget_manifest(name, budget, self.limits[name])
            )

    def terms(self):
        with self._lock:
            return {
                name: Terms(
                    self.limits[name],
                    frozenset(n for n, own in self._labels.items() if budget.label in own.items()),
                )
                for name, budget in fleet.BUDGETS.items()
            }

    def foreign_marks(self):
        return dict(self._foreign)

    def hindrances(self):
        with self._lock:
            return frozenset(+self._hindrances)

    @contextmanager
    def hindering(self, what):
        with self._lock:
            self._hindrances[what] += 1
        try:
            yield
        finally:
            with self._lock:
                self._hindrances[what] -= 1

    def set_limit(self, budget, watts):
        self.limits[budget] = watts
        self.lab.request("PATCH", f"{BUDGETS}/{budget}", {"spec": {"limitWatts": watts}})

    def relabel(self, node, changes):
        with self._lock:
            self._labels[node] = self._labels[node] | changes
        return self.lab.request("PATCH", f"{NODES}/{node}", {"metadata": {"labels": changes}})

    def delete_node(self, node):
        """Raises `Conflict` if the Node has changed since it was read."""
        name, version = node["metadata"]["name"], node["metadata"]["resourceVersion"]
        with self._lock:
            self._labels[name] = {}
        with suppress(NotFound):
            options = {"preconditions": {"resourceVersion": version}}
            self.lab.request("DELETE", f"{NODES}/{name}", options)

    def register(self, name):
        """As its kubelet would: without anything that was added to the Node before."""
        node = copy.deepcopy(self.found[name])
        node["metadata"] = {key: node["metadata"][key] for key in ("name", "labels", "annotations")}
        with self._lock:
            self._labels[name] = node["metadata"]["labels"]
        with suppress(Conflict):
            self._note_foreign(self.lab.request("POST", NODES, node))

    def mark(self, name):
        """Adds a foreign label and taint, and takes away the oldest pair."""
        key = f"example.com/mark-{next(self._numbers):06}"
        with suppress(Conflict, NotFound):
            node = self.lab.request("GET", f"{NODES}/{name}")
            metadata, taints = node["metadata"], node["spec"].get("taints", [])
            ours = sorted(each for each in metadata["labels"] if each.startswith(key[:-6]))
            old = ours[: max(0, len(ours) + 1 - _MARKS_PER_NODE)]
            known = self._foreign.get(metadata["uid"], frozenset())
            kept = frozenset(mark for mark in known if not any(each in mark for each in old))
            self._foreign[metadata["uid"]] = kept
            taints = [taint for taint in taints if taint["key"] not in old]
            patch = {
                "metadata": {
                    "resourceVersion": metadata["resourceVersion"],
                    "labels": dict.fromkeys(old) | {key: "kept"},
                },
                "spec": {"taints": [*taints, {"key": key, "effect": "PreferNoSchedule"}]},
            }
            self.lab.request("PATCH", f"{NODES}/{name}", patch)
            new = {f"label {key}=kept", f"taint {key}:PreferNoSchedule"}
            self._foreign[metadata["uid"]] = kept | new

    def end_back_offs(self):
        """A node whose consolidation has failed would be left alone for the rest of the campaign.

        Only a controller that is down forgets that with the record.
        """
        for node in self.lab.request("GET", NODES)["items"]:
            record = node["metadata"].get("annotations", {}).get(labels.CONSOLIDATION_RECORD, "")
            if "retryAt" in record and '"ended"' in record:
                patch = {"metadata": {"annotations": {labels.CONSOLIDATION_RECORD: None}}}
                with suppress(NotFound):
                    self.lab.request("PATCH", f"{NODES}/{node['metadata']['name']}", patch)

    def pending_shutdowns(self):
        """The Nodes whose record says `stopping` while their machines run, with that record."""
        running = {each.name for each in self.lab.snapshot().nodes if each.power_state == "On"}
        found = set()
        for node in self.lab.request("GET", NODES)["items"]:
            record = node["metadata"].get("annotations", {}).get(labels.SLEEP_RECORD, "")
            if node["metadata"]["name"] in running and '"stopping"' in record:
                found.add((node["metadata"]["name"], record))
        return found

    def skip_sleep_timeout(self, name, text):
        """Backdates a sleep record. A short SLEEP_TIMEOUT would run out with a skewed clock."""
        record = json.loads(text)
        record["sleep"]["since"] = "2000-01-01T00:00:00Z"
        patch = {"metadata": {"annotations": {labels.SLEEP_RECORD: json.dumps(record)}}}
        self.lab.request("PATCH", f"{NODES}/{name}", patch)

    def submit(self, seconds, **details):
        pod = pod_template(seconds, **details)
        name = pod["metadata"]["name"] = f"pod-{next(self._numbers)}"
        with suppress(Conflict):
            self.lab.request("POST", PODS, pod)
        return name

    def delete(self, path):
        with suppress(NotFound):
            options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            self.lab.request("DELETE", path, options)

    def _relay_bmc(self, node):
        secret = self.lab.request("GET", f"{_BMC_SECRETS}/{node}")
        address = base64.b64decode(secret["data"]["address"]).decode()
        change = {"address": address.replace(self.bmcs.upstream, self.bmcs.address)}
        self.lab.request("PATCH", f"{_BMC_SECRETS}/{node}", {"stringData": change})

    def _note_foreign(self, node):
        marks = frozenset(mark for mark in marks_of(node) if " joulie.io/" not in mark)
        self._foreign[node["metadata"]["uid"]] = marks
