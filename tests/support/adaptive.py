"""A small cluster for the adaptive policy, in which the test plays scheduler and BMCs."""

import math
from dataclasses import replace

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import WattRange
from joulie.config.catalog import builtin_catalog
from joulie.config.settings import load
from joulie.control.adaptive.placement import View, priorities
from joulie.control.adaptive.plan import plan
from joulie.control.adaptive.settings import AdaptiveSettings
from joulie.control.adaptive.snapshot import Nodes, Pods, Usage
from joulie.control.adaptive.state import Phase, State
from joulie.control.columns import NodeClass
from joulie.control.facts import NodeFacts
from joulie.control.power_model import Build, Hardware


def cpu_node(model="AMD_EPYC_9655", cores=192, tdp_w=400):
    facts = NodeFacts(
        reported=True, cpu_model=model, sockets=2, cores=cores, socket_range=WattRange(0, tdp_w)
    )
    return Build(facts, cores, 1024, 0, gpu_clocks=False)


def gpu_node(model="NVIDIA_H100_NVL", rated_w=400, clocks=True):
    host = cpu_node()
    gpus = {"gpu_model": model, "gpu_count": 4, "gpu_range": WattRange(200, rated_w)}
    facts = replace(host.facts, gpu_controllable=True, **gpus)
    return host._replace(facts=facts, gpus=4, gpu_clocks=clocks)


def pod(gpus=0, cores=8, **more):
    return Demand(cores=cores, memory_gib=cores, gpus=gpus, **more)


def _needs(demand):
    return np.array([demand.cores, demand.memory_gib, demand.gpus], float)


class Cluster:
    """Sleep is on, without spare room, unless the variables say otherwise."""

    def __init__(self, builds, **variables):
        variables = {"ADAPTIVE_SLEEP": "true", "SLEEP_SPARE": 0} | variables
        self.settings = load(AdaptiveSettings, {k: str(v) for k, v in variables.items()})
        self.hardware = Hardware.of(builds, builtin_catalog())
        self.size = size = len(builds)
        self.state, self.now = State.initial(size), 0.0
        self.bound, self.pending = [], []  # of (pod, row, since) and (pod, since)
        self.may_sleep = np.full(size, self.settings.sleep.enabled)
        self.up, self.off = np.ones(size, bool), np.zeros(size, bool)
        self.cpu_w, self.air_c = np.full((2, size), np.nan)
        self.taints_stick = self.pods_known = True
        self.dead = set()  # the rows that never boot

    @property
    def phases(self):
        return [Phase(phase) for phase in self.state.sleep.phases]

    @property
    def classes(self):
        return [NodeClass(value) for value in self.state.pool.classes]

    def bind(self, demand, row):
        self.bound.append((demand, row, self.now))

    def submit(self, demand, count=1):
        self.pending += [(demand, self.now)] * count

    def step(self, seconds=0.0):
        """Time passes and a new plan is made. A machine takes a minute to stop or to boot."""
        self.now += seconds
        for row, phase in enumerate(self.phases):
            if self.now < self.state.sleep.phase_since[row] + 60:
                continue
            if phase is Phase.STOPPING:
                self.up[row], self.off[row] = False, True
            elif phase is Phase.WAKING and row not in self.dead:
                self.up[row], self.off[row] = True, False
        pods = self._pods() if self.pods_known else None
        self.state = plan(self.nodes(), pods, self.state, self.settings, 0.5, self.now)
        return self.state

    def run(self, minutes):
        for _ in range(minutes):
            self.step(60)
        return self.state

    def scores(self, demand):
        view = View(self.nodes().usage, self.state.limits.slowdown, self.state.limits.saving)
        rows, known = np.arange(self.size), np.ones(self.size, bool)
        return priorities(view, rows, known, demand, self.settings).tolist()

    def favourite(self, demand):
        return int(np.argmax(self.scores(demand)))

    def nodes(self):
        used, counts = np.zeros((2, 3, self.size)), np.zeros((2, 2, self.size))
        strictest, bound_at = np.full(self.size, math.inf), np.full(self.size, -math.inf)
        for demand, row, since in self.bound:
            used[int(demand.performance), :, row] += _needs(demand)
            counts[int(demand.performance), int(demand.gpus > 0), row] += 1
            strictest[row] = min(strictest[row], demand.max_slowdown)
            bound_at[row] = max(bound_at[row], since)
        usage = Usage(self.hardware, used.sum(axis=0), counts, self.may_sleep, self.air_c)
        tainted = (self.state.sleep.phases != Phase.AWAKE) & self.taints_stick
        return Nodes(usage, used[1], strictest, bound_at, self.cpu_w, self.up, self.off, tainted)

    def _pods(self):
        entries = [(demand, since) for demand, _, since in self.bound] + self.pending
        running = (np.arange(len(entries)) < len(self.bound)).astype(int)
        return Pods(
            needs=np.array([_needs(demand) for demand, _ in entries]).reshape(-1, 3).T,
            performance=np.array([demand.performance for demand, _ in entries], bool),
            rules=np.zeros(len(entries), int),
            hosts=np.ones((1, self.size), bool),
            running=running,
            recent=np.zeros(len(entries), int),
            pending=1 - running,
            pending_since=np.array([since for _, since in entries], float),
        )
