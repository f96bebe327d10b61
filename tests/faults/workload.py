"""The tenants' work: waves of pods, services with disruption budgets, and flexible Jobs."""

import itertools
from contextlib import suppress

from joulie.api import labels
from joulie.api.times import format_time
from joulie.kube.errors import Conflict
from tests.faults import truth
from tests.faults.people import pod_template
from tests.support.cluster import PODS, RESPONSES

_DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
_DISRUPTION_BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
_MOST_PODS = 7
_WAVE_SECONDS = 60
_ROUND_SECONDS = 2 * _WAVE_SECONDS
_REPLICAS = 4
_WINDOW_SECONDS, _RAMP_SECONDS = 30, 2


class Workload:
    """Pods come in waves, so that nodes have cause both to sleep and to wake.

    Beside them, each round of two waves has services, which consolidation may move once the first
    wave has ebbed, and a DemandResponse, which suspends some Jobs and keeps others held.
    """

    def __init__(self, people, rng, counts):
        self._people, self._rng, self._counts = people, rng, counts
        self._began, self._numbers = truth.now(), itertools.count()
        steps = [
            (0, self._add_suspendable_job),
            (0, self._add_suspendable_job),
            (5, self._ask_for_a_cut),
            (15, self._add_held_job),
            (20, self._add_service),
            (25, self._add_held_job),
            (75, self._add_service),
            (110, self._delete_services),
        ]
        starts = itertools.count(self._began, _ROUND_SECONDS)
        self._steps = ((start + after, step) for start in starts for after, step in steps)
        self._next = next(self._steps)

    def step(self):
        while self._next[0] <= truth.now():
            self._next[1]()
            self._next = next(self._steps)
        self._clear_finished_jobs()
        self._follow_wave()

    def _follow_wave(self):
        rng, people = self._rng, self._people
        pods = people.lab.request("GET", PODS)["items"]
        pods = [pod for pod in pods if "ownerReferences" not in pod["metadata"]]
        for pod in pods:
            if not truth.is_unfinished(pod):
                people.delete(f"{PODS}/{pod['metadata']['name']}")
                self._counts["pods finished"] += 1
        busy = (truth.now() - self._began) % _WAVE_SECONDS < _WAVE_SECONDS / 2
        if len(pods) < (_MOST_PODS if busy else 2):
            gpus, performance = rng.choice([0, 0, 2, 4]), rng.random() < 0.2
            rack = {labels.RACK: "gpu" if gpus else "cpu"}
            size = {"cores": rng.choice([32, 80]), "gpus": gpus, "nodeSelector": rack}
            people.submit(rng.uniform(5, 15), performance=performance, **size)

    def _add_service(self):
        name = f"service-{next(self._numbers)}"
        selector = {"matchLabels": {"app": name}}
        pod = pod_template(cores=2, nodeSelector={labels.RACK: "cpu"}, restartPolicy="Always")
        pod["metadata"]["labels"] = {"app": name}
        pod["metadata"]["annotations"]["sim.joulie.io/startup"] = "2s"
        least = _REPLICAS - 1
        self._create(_DISRUPTION_BUDGETS, name, {"selector": selector, "minAvailable": least})
        self._create(
            _DEPLOYMENTS, name, {"selector": selector, "replicas": _REPLICAS, "template": pod}
        )
        self._people.services |= {name: least}

    def _delete_services(self):
        names, self._people.services = self._people.services, {}
        for name in names:
            self._people.delete(f"{_DEPLOYMENTS}/{name}")
            self._people.delete(f"{_DISRUPTION_BUDGETS}/{name}")

    def _add_suspendable_job(self):
        self._add_job({labels.SUSPENDABLE: "true"}, seconds=25, suspend=False)

    def _add_held_job(self):
        # Joulie's margin is a quarter of the wait, and so just one deadline.
        self._add_job({labels.START_WITHIN: "40s"}, seconds=5, suspend=True)

    def _add_job(self, annotations, seconds, suspend):
        name = f"batch-{next(self._numbers)}"
        pod = pod_template(seconds, cores=4, gpus=2, nodeSelector={labels.RACK: "gpu"})
        self._create(truth.JOBS, name, {"suspend": suspend, "template": pod}, annotations)
        self._people.jobs |= {name}

    def _clear_finished_jobs(self):
        for job in self._people.lab.request("GET", truth.JOBS)["items"]:
            if truth.has_condition(job, "Complete"):
                self._people.jobs -= {name := job["metadata"]["name"]}
                self._people.delete(f"{truth.JOBS}/{name}")
                self._counts["Jobs finished"] += 1

    def _ask_for_a_cut(self):
        """The target is out of reach, so that everything is shed that may be."""
        people, start = self._people, int(truth.now()) + 5
        for old in people.lab.request("GET", RESPONSES)["items"][:-1]:
            people.delete(f"{RESPONSES}/{old['metadata']['name']}")
        end = start + _WINDOW_SECONDS
        people.windows = (*people.windows[-1:], (start, end + 2 * _RAMP_SECONDS))
        spec = dict.fromkeys(("rampIn", "rampOut", "recovery"), f"{_RAMP_SECONDS}s")
        spec |= {"start": format_time(start), "end": format_time(end)}
        spec |= {"baselineWatts": 20_000, "targetWatts": 1000}
        head = {"apiVersion": "joulie.io/v1alpha1", "kind": "DemandResponse"}
        self._create(RESPONSES, f"cut-{start}", spec, **head)

    def _create(self, path, name, spec, annotations=None, **head):
        metadata = {"name": name, "annotations": annotations}
        with suppress(Conflict):  # an earlier try may have lost only its answer
            self._people.lab.request("POST", path, head | {"metadata": metadata, "spec": spec})
