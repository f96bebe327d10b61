"""Nodes, their agents and the messages between them and the allocator, in virtual time."""

import heapq
import itertools
import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from joulie.api.budgets import BudgetSelector, BudgetSpec
from joulie.api.hardware import HeldCeiling
from joulie.api.units import WattRange
from joulie.config.catalog import builtin_catalog
from joulie.control.budgets.allocator import BudgetAllocator
from joulie.control.budgets.coverage import BudgetCoverage, tabulate
from joulie.control.budgets.ratings import BudgetedNode, NodeLiveness, NodeLoad, needs_of, rate
from joulie.control.facts import NodeFacts

HOST = 300
TICK = 0.25


def budget(limit, **labels):
    return BudgetSpec(BudgetSelector(labels), limit, host_watts=HOST, min_cpu_cap_watts=150)


@dataclass
class Server:
    """Two 300 W sockets, and GPUs of 200 to 400 W."""

    labels: dict = field(default_factory=dict)
    gpus: int = 4
    load: NodeLoad = field(default_factory=NodeLoad)
    liveness: NodeLiveness = NodeLiveness.LIVE
    cappable_cpus: bool = True
    unbound_gpus: bool = False  # their caps do not bind
    standard_watts: float | None = None  # that its agent reports
    delay: object = lambda: 0.0  # of each message; infinite where it is lost
    stored: object = None  # in the cluster
    generation: int = 0
    obeyed: int = 0  # the generation that the hardware has
    ceiling: object = None
    held: tuple = (None, None)  # as the controller last heard

    @property
    def facts(self):
        gpu = {"gpu_count": self.gpus, "gpu_domains": self.gpus, "gpu_controllable": True}
        gpu_range = WattRange(200, 400) if self.gpus else None
        return NodeFacts(True, "x", 2, 64, WattRange(0, 300), gpu_range=gpu_range, **gpu)

    @property
    def rated(self):
        return HOST + 600 + 400 * self.gpus

    @property
    def floor(self):
        return HOST + (300 if self.cappable_cpus else 600) + 200 * self.gpus

    @property
    def gpu_watts(self):
        return min(400 * self.gpus, (self.ceiling and self.ceiling.gpu_watts) or math.inf)

    @property
    def cpu_watts(self):
        return 2 * self.ceiling.cpu_watts_per_socket if self.ceiling and self.cappable_cpus else 600

    @property
    def worst(self):
        return 10 if self.liveness is NodeLiveness.OFF else HOST + self.cpu_watts + self.gpu_watts

    def answer(self):
        cpu = HeldCeiling(self.ceiling.id, 2 * self.cappable_cpus)
        least = 400 if self.unbound_gpus else 200
        gpu = HeldCeiling(self.ceiling.id, self.gpus, least * self.gpus, 400 * self.gpus)
        if self.standard_watts:
            gpu = replace(gpu, wanted_watts=gpu.most_watts, busy=self.gpus)
            gpu = replace(gpu, standard_watts=self.standard_watts)
        return cpu, gpu if self.gpus else None

    def member(self, name):
        ignoring = False, self.unbound_gpus
        rating = rate(
            self.facts, 0, self.held, builtin_catalog(), 150, counted=True, ignoring=ignoring
        )
        needs = needs_of(self.facts, rating, self.load)
        return BudgetedNode(name, self.liveness, rating, *needs, self.stored)


class Site:
    def __init__(self, servers, budgets):
        self.servers, self.budgets = servers, budgets
        self.now, self.writes = 0.0, 0
        self._messages, self._order = [], itertools.count()
        self.restart_controller()

    def restart_controller(self):
        self.allocator, self._coverage = (
            BudgetAllocator(f"term{next(self._order)}"),
            BudgetCoverage(),
        )

    def under(self, spec):
        selector = spec.node_selector.compiled()
        return [server for server in self.servers.values() if selector.matches(server.labels)]

    def worst(self, spec):
        return sum(server.worst for server in self.under(spec))

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.tick()

    def tick(self):
        self.now += TICK
        while self._messages and self._messages[0][0] <= self.now:
            heapq.heappop(self._messages)[2]()
        labels = {name: server.labels for name, server in self.servers.items()}
        covering = self._coverage.follow(self.budgets, labels)
        members = [self.servers[name].member(name) for name in covering]
        self.table = tabulate(self.budgets, members, covering)
        limits = [spec.limit_watts for spec in self.budgets]
        self.outcome = self.allocator.plan(self.table, limits, self.now)
        for name, ceiling in self.outcome.unsent.items():
            self._store(self.servers[name], ceiling)
            self.allocator.sent(name, ceiling, self.now)
        for server in self.servers.values():
            if server.stored and server.liveness is NodeLiveness.LIVE:
                self._tell(server)

    def _later(self, server, arrive):
        heapq.heappush(self._messages, (self.now + server.delay(), next(self._order), arrive))

    def _store(self, server, ceiling):
        generation, allocator = server.generation, self.allocator

        def arrive():
            # A deposed leader's requests have run out before the next one starts.
            if server.generation == generation and allocator is self.allocator:
                server.stored, server.generation = ceiling, generation + 1
                self.writes += 1

        self._later(server, arrive)

    def _tell(self, server):
        ceiling, generation = server.stored, server.generation

        def obey():
            if generation >= server.obeyed:
                server.ceiling, server.obeyed = ceiling, generation
                answer = server.answer()
                self._later(server, lambda: setattr(server, "held", answer))

        self._later(server, obey)
