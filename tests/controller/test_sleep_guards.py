"""The sleeper's last checks, with caches that are made to trail the API server."""

import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp

from joulie.api import labels
from joulie.api.hosts import sleep_of
from joulie.api.twin import SleepStatus
from joulie.config.settings import load
from joulie.controller.cluster import ClusterCache
from joulie.controller.planner import Plan, Planner
from joulie.controller.settings import Settings
from joulie.controller.sleep.controller import NodePowerController
from joulie.devices.redfish import Redfish
from joulie.kube.events import EventRecorder
from joulie.service.lifecycle import in_background
from tests.controller.machines import EAGER
from tests.support.cluster import NODES
from tests.support.waiting import eventually_async

SETTINGS = load(Settings, EAGER | {"NODE_SELECTOR": labels.MANAGED})


class Parts:
    def __init__(self, caches, sleeper, pod_watch):
        self.caches, self.sleeper, self.pod_watch = caches, sleeper, pod_watch

    def record(self, name):
        return sleep_of(self.caches.nodes.items[name], self.caches.twin_of(name))

    async def move(self, name, phase, *, reaching):
        moves = {name: (self.record(name), SleepStatus(phase))}
        self.sleeper.follow(Plan(sleep_moves=moves))
        await eventually_async(lambda: self.record(name).phase == reaching)


@asynccontextmanager
async def parts(kube):
    caches, events = ClusterCache(kube, SETTINGS), EventRecorder(kube)
    pod_watch = asyncio.create_task(caches.pods.informer.run())
    others = [each.run() for each in caches.informers if each is not caches.pods.informer]
    async with aiohttp.ClientSession() as session:
        sleeper = NodePowerController(
            kube, Redfish(session), caches, SETTINGS, events, lambda: True
        )
        async with in_background(caches.release.run(), events.run(), sleeper.run(), *others):
            await eventually_async(caches.synced)
            yield Parts(caches, sleeper, pod_watch)
    pod_watch.cancel()


async def test_a_pod_that_the_cache_has_missed_stops_the_shutdown(cluster, kube, machines):
    machines.rack("a")
    async with parts(kube) as controller:
        await controller.move("a", "closing", reaching="closing")
        controller.pod_watch.cancel()
        cluster.add_pod("late", nodeName="a")
        await controller.move("a", "stopping", reaching="awake")
        assert not any(controller.caches.pods.census.loads["a"].pods)
        await eventually_async(lambda: "SleepCancelled" in machines.events("a"))
    assert machines.powered() == {"a"}
    assert machines.is_unmarked("a")


async def test_a_node_without_watts_stays_off_until_a_release(cluster, kube, machines):
    for name in ("dry", "fed"):
        machines.rack(name)
        cluster.add_twin(name)
    async with parts(kube) as controller:
        caches = controller.caches
        for phase, reaching in ("closing", "closing"), ("stopping", "asleep"):
            for name in ("dry", "fed"):
                await controller.move(name, phase, reaching=reaching)
        cluster.add_pod("waiting")
        await eventually_async(lambda: caches.pods.informer.items)
        for unpowered, woken in ("dry", "fed"), ("fed", "dry"):
            caches.unpowered = frozenset([unpowered])
            assert list(Planner(caches, SETTINGS).plan(None, None, time.time()).sleep_moves) == [
                woken
            ]

        caches.unpowered = frozenset(["dry"])
        for name in ("dry", "fed"):
            cluster.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})
        await eventually_async(lambda: machines.is_unmarked("fed"))
        assert machines.powered() == {"fed"}
        assert controller.record("dry").phase == "asleep"
        cluster.set_release_marker()
        await eventually_async(lambda: machines.is_unmarked("dry"))
        assert machines.powered() == {"dry", "fed"}
