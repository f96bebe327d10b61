"""The last checks before a node is switched, with caches that are made to trail the server."""

import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp

from joulie.api.twin import SleepStatus
from joulie.control.planner import Plan, Planner
from joulie.control.readings import Readings
from joulie.control.sleep import SleepTransition
from joulie.controller.sleep.controller import NodePowerController
from joulie.devices.redfish import RedfishClient
from joulie.kube.errors import error_for
from joulie.kube.events import EventRecorder
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from tests.controller.harness import dependencies
from tests.controller.machines import EAGER
from tests.support.cluster import NODES
from tests.support.waiting import eventually_async


class Parts:
    def __init__(self, deps, node_power, pod_watch):
        self.cache, self.state, self.pod_watch = deps.cache, deps.cache.state, pod_watch
        self.node_power, self._settings = node_power, deps.settings

    def record(self, name):
        return self.state.nodes[name].sleep

    def plan(self):
        self.cache.refresh()
        planner = Planner(self.state, self._settings.planning, self._settings.policy)
        return planner.plan(Readings(), time.time())

    async def move(self, name, phase, *, reaching):
        after = SleepStatus(phase, power="shutdownRequested" if phase == "stopping" else None)
        self.node_power.follow(Plan(transitions={name: SleepTransition(self.record(name), after)}))
        await eventually_async(lambda: self.record(name).phase == reaching)

    async def follow_plans_until(self, condition):
        await eventually_async(lambda: self.node_power.follow(self.plan()) or condition())


@asynccontextmanager
async def parts(kube, has_watts_for=lambda _: True, monotonic=time.monotonic):
    deps, events = dependencies(kube, Clock(monotonic=monotonic), **EAGER), EventRecorder(kube)
    cache = deps.cache
    pod_watch = asyncio.create_task(cache.pods.run())
    others = [each.run() for each in cache.informers if each is not cache.pods]
    async with aiohttp.ClientSession() as session:
        redfish = RedfishClient(session)
        node_power = NodePowerController(deps, kube, redfish, events, lambda: True, has_watts_for)
        async with in_background(cache.release.run(), events.run(), node_power.run(), *others):
            await eventually_async(cache.synced)
            yield Parts(deps, node_power, pod_watch)
    pod_watch.cancel()


async def test_a_pod_that_the_cache_has_missed_stops_the_shutdown(cluster, kube, machines):
    machines.rack("a")
    async with parts(kube) as controller:
        await controller.move("a", "closing", reaching="closing")
        controller.pod_watch.cancel()
        cluster.add_pod("late", nodeName="a")
        await controller.move("a", "stopping", reaching="awake")
        assert not controller.state.pods.by_key
        await eventually_async(lambda: "SleepCancelled" in machines.events("a"))
    assert machines.powered() == {"a"}
    assert machines.is_unmarked("a")


async def test_a_throttled_step_waits_as_long_as_the_server_asks(kube, machines, monkeypatch):
    machines.rack("a")
    now, attempts = 0.0, []

    async def refuse(*_, **__):
        attempts.append(now)
        raise error_for(429, "too many requests", 25)

    monkeypatch.setattr(kube, "patch", refuse)
    async with parts(kube, monotonic=lambda: now) as controller:
        closing = SleepTransition(controller.record("a"), SleepStatus("closing"))
        controller.node_power.follow(Plan(transitions={"a": closing}))
        await eventually_async(lambda: attempts)
        now = 24.0
        controller.node_power.follow(Plan(transitions={"a": closing}))
        await asyncio.sleep(0.05)
        now = 25.0
        await eventually_async(lambda: len(attempts) > 1)
    assert attempts == [0, 25]


async def test_a_node_without_watts_stays_off_until_a_release(cluster, kube, machines):
    for name in ("dry", "fed"):
        machines.rack(name)
        cluster.add_twin(name)
    async with parts(kube) as controller:
        cache = controller.cache
        for phase, reaching in ("closing", "closing"), ("stopping", "asleep"):
            for name in ("dry", "fed"):
                await controller.move(name, phase, reaching=reaching)
        cluster.add_pod("waiting")
        await eventually_async(lambda: cache.pods.items)
        for unpowered, woken in ("dry", "fed"), ("fed", "dry"):
            cache.set_unpowered(frozenset([unpowered]))
            assert list(controller.plan().transitions) == [woken]

        cache.set_unpowered(frozenset(["dry"]))
        for name in ("dry", "fed"):
            cluster.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})
        await controller.follow_plans_until(lambda: machines.is_unmarked("fed"))
        assert machines.powered() == {"fed"}
        assert controller.record("dry").phase == "asleep"
        cluster.set_release_marker()
        await controller.follow_plans_until(lambda: machines.is_unmarked("dry"))
        assert machines.powered() == {"dry", "fed"}


async def test_a_planned_wake_waits_while_the_budgets_are_unknown(cluster, kube, machines):
    machines.rack("a")
    asked = []
    async with parts(kube, lambda name: asked.append(name)) as controller:
        await controller.move("a", "closing", reaching="closing")
        await controller.move("a", "stopping", reaching="asleep")
        cluster.add_pod("waiting")
        await controller.follow_plans_until(lambda: controller.plan().transitions)
        asked.clear()
        await controller.follow_plans_until(lambda: len(asked) > 3)
        assert (controller.record("a").phase, machines.powered()) == ("asleep", set())
