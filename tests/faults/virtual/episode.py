"""One episode: bursts of faults under changing work, a calm, and a release with more faults."""

import asyncio

from joulie.kube.release import MARKER_NAME, MARKER_NAMESPACE
from tests.faults.virtual.checker import Checker
from tests.faults.virtual.cluster import Cluster
from tests.faults.virtual.faults import LONGEST_FAULT_S, Injector
from tests.faults.virtual.people import People
from tests.faults.virtual.services import Agent, Controller, installed
from tests.faults.virtual.world import World

WARM_UP_S = 50
BURSTS, BURST_S, BETWEEN_BURSTS_S, DRAWS_PER_BURST = 4, 35, 130, 88
_LEAST_CALM_S, _LONGEST_CALM_S, _LONGEST_RELEASE_S = 60, 500, 90


class Episode:
    """Everything in it follows from its seed."""

    def __init__(self, seed):
        self.world = world = World(seed)
        self.cluster = cluster = Cluster(world)
        self.checker = checker = Checker(world, cluster)
        processes = [Controller(world, cluster, checker.crashed)]
        processes += [Agent(world, cluster, s, checker.crashed) for s in cluster.servers.values()]
        self.processes = {process.party: process for process in processes}

    def run(self, story=None):
        """Play the campaign, or another coroutine in its place. Returns the checker's findings."""
        loop, checker = self.world.loop, self.checker
        loop.after_step = checker.check
        loop.set_exception_handler(
            lambda _, about: checker.crashed("a task", about.get("exception") or Exception(about))
        )
        try:
            with installed(self.world, self.cluster, checker.crashed):
                loop.run_until_complete(self._until_stopped(story or self._campaign()))
        finally:
            loop.close()
        return checker.findings

    def start(self):
        for process in self.processes.values():
            process.start()

    async def settle(self, promise, longest_s):
        began = self.world.now
        while unsettled := self.checker.unsettled():
            if self.world.now > began + longest_s:
                self.checker.fail(
                    promise, "the cluster", f"has not settled: {'; '.join(unsettled)}"
                )
                return
            await asyncio.sleep(1)
        self.checker.findings.saw(f"seconds to {promise}", self.world.now - began)

    async def release(self, after_s):
        marker = {"metadata": {"name": MARKER_NAME, "namespace": MARKER_NAMESPACE}}
        self.world.note("the cluster is released")
        self.cluster.store.create("ConfigMap", marker)
        await asyncio.sleep(after_s)
        await self.settle("release", _LONGEST_RELEASE_S)

    async def _campaign(self):
        world, injector = self.world, Injector(self.world, self.cluster, self.processes)
        begins = [WARM_UP_S + burst * BETWEEN_BURSTS_S for burst in range(BURSTS)]
        faults_end = begins[-1] + BURST_S + LONGEST_FAULT_S
        People(world, self.cluster).plan(faults_end)
        for begin in begins:
            world.loop.call_later(begin, injector.burst, BURST_S, DRAWS_PER_BURST)
        self.start()
        await asyncio.sleep(faults_end + _LEAST_CALM_S)
        await self.settle("convergence", _LONGEST_CALM_S)
        self.checker.check_energy(begun_by=WARM_UP_S, skew=injector.largest_skew)
        injector.burst(BURST_S / 4, DRAWS_PER_BURST // 4)
        await self.release(after_s=BURST_S / 4 + 2 * LONGEST_FAULT_S)

    async def _until_stopped(self, story):
        try:
            await story
        finally:
            self.world.loop.after_step = lambda: None
            for process in self.processes.values():
                process.kill()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=60)
                for task in others:
                    task.cancel()
