"""The tenants, who bring work in waves, and the operator, who changes limits."""

import itertools

from joulie.api import labels
from joulie.api.times import format_time
from tests.faults.virtual.cluster import Workload, work
from tests.faults.virtual.servers import BUDGETS, LEAST_SOCKET_WATTS


def budget_manifest(budget, limit):
    racks = {"key": labels.RACK, "operator": "In", "values": list(budget.racks)}
    spec = {"nodeSelector": {"matchExpressions": [racks]}, "limitWatts": limit}
    spec |= {"hostWatts": budget.host_watts, "minCpuCapWatts": LEAST_SOCKET_WATTS}
    return {"metadata": {"name": budget.name}, "spec": spec}


class People:
    def __init__(self, world, cluster):
        self._world, self._cluster, self._chance = world, cluster, world.chance
        self._numbers = itertools.count()
        self._services = [
            _service("web", 16, max_unavailable=1),
            _service("api", 24, max_unavailable=1),
            _service("queue", 8),
            _service("model", 8, gpus=1, max_unavailable=1),
        ]

    def plan(self, seconds):
        """Set up the cluster's work and budgets, and all that happens to them in that time."""
        after = self._world.after
        for budget in BUDGETS:
            manifest = budget_manifest(budget, self._limit_for(budget))
            self._cluster.store.create("PowerBudget", manifest)
        for service in self._services:
            self._cluster.add(service)
        for act, every in (
            (self._change_limit, 25),
            (self._scale, 60),
            (self._submit_performance_job, 70),
            (self._submit_batch, 110),
        ):
            for _ in range(round(seconds / every)):
                after(1, seconds, act)
        for _ in range(4):
            after(1, seconds / 4, self._submit_held_job)
        after(seconds / 5, seconds / 2, self._ask_for_less_power)

    def _limit_for(self, budget):
        """A limit between the floor of all the budget's nodes and their rating."""
        servers = [self._cluster.servers[name] for name in budget.nodes]
        floor, rated = (sum(s.floor_watts for s in servers), sum(s.rated_watts for s in servers))
        watts = floor + self._chance.uniform(0.1, 0.9) * (rated - floor)
        return round(watts) + len(servers) * budget.host_watts

    def _change_limit(self):
        watts = self._limit_for(budget := self._chance.choice(BUDGETS))
        self._world.note(f"{budget.name} gets the limit {watts}")
        self._cluster.store.patch("PowerBudget", budget.name, {"spec": {"limitWatts": watts}})

    def _scale(self):
        service = self._chance.choice(self._services)
        self._cluster.scale(service, self._chance.randint(2, 4 if service.work.gpus else 7))

    def _submit(self, name, pods, seconds, cores, gpus, notes=None, *, held=False, **more):
        name = f"{name}{next(self._numbers)}"
        job = Workload(name, work(name, cores, gpus, **more), pods, self._chance.uniform(*seconds))
        self._cluster.add(job, notes, suspend=held)

    def _submit_performance_job(self):
        gpus = self._chance.choice((0, 1, 2))
        self._submit("fast", 1, (20, 60), 8, gpus, performance=True)

    def _submit_batch(self):
        cores, gpus = self._chance.choice(((150, 0), (150, 0), (16, 3)))
        self._submit("batch", self._chance.randint(1, 2 if gpus else 4), (15, 50), cores, gpus)

    def _submit_held_job(self):
        notes = {labels.START_WITHIN: f"{self._chance.randint(420, 560)}s"}
        notes[labels.EXPECTED_DURATION] = "30m"
        self._submit("held", 1, (15, 30), 32, self._chance.choice((0, 1)), notes, held=True)

    def _ask_for_less_power(self):
        start = self._world.epoch + self._world.now + 60
        spec = {"start": format_time(start), "end": format_time(start + 100), "reducePercent": 40}
        spec |= dict.fromkeys(("baselineWindow", "rampIn", "rampOut", "recovery"), "30s")
        self._cluster.store.create("DemandResponse", {"metadata": {"name": "grid"}, "spec": spec})
        for cores, gpus in ((16, 2), (64, 0)):
            self._submit("pausable", 1, (100, 130), cores, gpus, {labels.SUSPENDABLE: "true"})


def _service(name, cores, gpus=0, max_unavailable=None):
    replicas = work(name, cores, gpus, owner=name, service=True)
    return Workload(name, replicas, 3 if gpus else 5, max_unavailable=max_unavailable)
