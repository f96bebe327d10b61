"""Plays a recording to the live controller and extender, through a real API server.

The test stands in for the scheduler, kubelets, agents and BMCs, and sets the clock. It takes the
loops one step at a time, so nothing here waits for a rate limit or a poll.
"""

import asyncio
import math
from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

import msgspec
import pytest
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.times import format_time
from joulie.config.settings import load
from joulie.control.pods import PodInfo
from joulie.control.readings import Readings
from joulie.control.rollout import Step
from joulie.controller.budgets.controller import BudgetController
from joulie.controller.heartbeats import TimedHardware
from joulie.controller.reconciler import Reconciler
from joulie.controller.sleep.controller import NodePowerController
from joulie.controller.writer import Writer
from joulie.controller.writes import WriteExecutor
from joulie.extender.cache import ExtenderCache
from joulie.extender.settings import Settings as ExtenderSettings
from joulie.extender.verbs import Verbs
from joulie.extender.wire import ArgsParser
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.events import EventRecorder
from joulie.kube.patches import merge_patch
from joulie.kube.resources import (
    DETAILED_PODS,
    HOSTS,
    NODE_HARDWARES,
    NODE_TWINS,
    POWER_BUDGETS,
)
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from joulie.sim.replay.settings import CHART_DEFAULTS
from tests.controller.harness import dependencies
from tests.drivers import recording as events
from tests.support.cluster import PODS, pod_manifest

NAMESPACE = "kube-public"  # not that of the pods, which would then pass a tight budget
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
# The API server stamps a new pod with the real time, so the test's own travels in an annotation.
CREATED = "example.com/created"
_read_pod = PodInfo.of


def _read_pod_in_virtual_time(pod, profile_label):
    metadata = replace(pod.metadata, creation_timestamp=pod.metadata.annotations[CREATED])
    metadata = replace(metadata, uid=metadata.key)  # as in replay
    return _read_pod(replace(pod, metadata=metadata), profile_label)


def _manifest(pod):
    requests = {"cpu": str(pod.demand.cores), "memory": f"{pod.demand.memory_gib}Gi"}
    requests |= {device.resource: str(device.units) for device in pod.devices}
    manifest = pod_manifest(
        pod.key.removeprefix("default/"),
        performance=pod.demand.performance,
        requests=requests,
        nodeName=pod.node,
    )
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": pod.owner.name, "uid": "1"}
    manifest["metadata"] |= {"namespace": "default", "ownerReferences": [owner]}
    manifest["metadata"]["annotations"][CREATED] = format_time(pod.created_at)
    return manifest


async def _until(holds):
    async with asyncio.timeout(60):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


class _Client(KubeClient):
    """Remembers the newest version of each kind that it has written."""

    def __init__(self, credentials):
        super().__init__(credentials, "tests")
        self.written = defaultdict(int)

    async def create(self, resource, *args, **more):
        return self._note(resource, await super().create(resource, *args, **more))

    async def patch(self, resource, *args, **more):
        return self._note(resource, await super().patch(resource, *args, **more))

    def _note(self, resource, stored):
        version = int(stored.metadata.resource_version)
        self.written[resource.kind] = max(version, self.written[resource.kind])
        return stored


class _Bmcs:
    """Every node's BMC, in the place of the Redfish client."""

    def __init__(self, clock):
        self.off, self.resets, self._clock = set(), [], clock

    async def system(self, bmc, _):
        return SimpleNamespace(node=bmc.address.name, off=bmc.address.name in self.off)

    sleeping_system = system

    async def reset(self, system, kind):
        self.resets.append((self._clock.now(), system.node, kind))
        self.off.discard(system.node)


class LiveCluster:
    def __init__(self, cluster, client, recording):
        self.now = recording.events[0][0]
        clock = Clock(lambda: self.now, lambda: self.now)
        environ = {**CHART_DEFAULTS, **recording.variables, "POD_NAMESPACE": NAMESPACE}
        deps, recorder = dependencies(client, clock, **environ), EventRecorder(client)
        self.cache, self.bmcs = deps.cache, _Bmcs(clock)
        self.measurements = SimpleNamespace(latest=Readings())
        # The agents' recorded confirmations name the ceilings by the leader's term.
        with mock.patch("secrets.token_hex", return_value="replay"):
            self.budgets = BudgetController(deps, client, self.measurements, recorder, lambda: True)
        self._executor = WriteExecutor(deps, client, recorder)
        self._writer = Writer(deps, self._executor.carry_out, lambda: True)
        self._power = NodePowerController(
            deps, client, self.bmcs, recorder, lambda: True, self.budgets.has_watts_for
        )
        self.reconciler = Reconciler(deps, self.measurements, self._writer, self._power)
        settings = load(ExtenderSettings, environ)
        self._extender = ExtenderCache(client, settings)
        self._verbs = Verbs(self._extender, settings)
        self._cluster, self._client = cluster, client

    async def create(self, recording):
        for info in recording.nodes:
            await self._client.create(HOSTS, info.node)
            await self._client.create(NODE_HARDWARES, info.hardware)
            await self.publish(info.hardware)
            keys = {"node": info.name, "address": f"https://bmc.invalid/{info.name}"}
            metadata = {"name": info.name, "labels": {labels.BMC: "true"}}
            keys |= {"username": "joulie", "password": "unused"}
            self._cluster.post(SECRETS, {"metadata": metadata, "stringData": keys})
        for budget in recording.budgets:
            await self._client.create(POWER_BUDGETS, budget)

    @asynccontextmanager
    async def watching(self):
        writers = self.budgets._ceilings.run(), self.budgets._statuses.run()
        writers += (self._power._bound_pods.run(),)
        async with in_background(*self.cache.watches(), *self._extender.watches(), *writers):
            await _until(lambda: self.cache.synced() and self.cache.can_plan())
            await _until(lambda: self._extender.can_answer)
            await self.catch_up()
            with self.cache.listened_to_by(self.reconciler):
                yield

    async def catch_up(self):
        """Wait until every watch has shown every write."""
        budgets = self.cache.budgets.informer, self._extender._budgets
        informers = [*self.cache.informers, *self._extender.informers, *budgets]
        written = self._client.written
        await _until(
            lambda: all(int(i._version or -1) >= written[i.resource.kind] for i in informers)
        )

    async def set_pod(self, key, pod):
        name, waited = key.removeprefix("default/"), key in self.cache.state.pods.by_key
        status = {"phase": "Succeeded"}
        if pod:
            since = format_time(pod.started_at)
            scheduled = {"type": "PodScheduled", "status": str(bool(pod.node))}
            status = {"conditions": [scheduled | {"lastTransitionTime": since}]}
            status["phase"] = "Running" if pod.running else "Pending"
        if pod and waited:
            binding = {"metadata": {"name": name}, "target": {"name": pod.node}}
            self._cluster.post(f"{PODS}/{name}/binding", binding)
        elif pod:
            await self._client.create(DETAILED_PODS, _manifest(pod), "default")
        await self._set_status(DETAILED_PODS, name, status, namespace="default")

    async def publish(self, hardware):
        stored = self.cache.state.node(name := hardware.metadata.name).hardware
        patch = merge_patch(stored.status if stored else {}, hardware.status)
        await self._set_status(NODE_HARDWARES, name, patch)

    async def report(self, node, status):
        patch = merge_patch(self.cache.state.node(node).twin.status.control_status or {}, status)
        await self._set_status(NODE_TWINS, node, {"controlStatus": patch})

    async def switch(self, node, status, *, off):
        (self.bmcs.off.add if off else self.bmcs.off.discard)(node)
        await self._set_status(HOSTS, node, status)
        await self.catch_up()
        await self._take_sleep_steps()

    @property
    def asks_for_plan(self):
        return self.reconciler._replan.is_set()

    async def plan(self):
        self.reconciler.reconcile()
        await self._write(up_to=Step.REPORT_PLAN)
        await self._take_sleep_steps()
        return self.reconciler.plan

    async def plan_budgets(self):
        self.budgets.reconcile()
        plan, state = self.budgets.plan, self.cache.state
        budgets = {n: replace(state.budgets[n], status=s) for n, s in plan.statuses.items()}
        too_tight = {name for name, budget in budgets.items() if budget.too_tight}

        def is_written():
            ceilings = ((state.nodes[n].hardware.spec.ceiling, c) for n, c in plan.ceilings.items())
            return (
                not self.budgets._ceilings._busy
                and all(stored == wanted for stored, wanted in ceilings)
                and self._extender.state.budgets.keys() == too_tight
            )

        await _until(is_written)
        return plan

    def filter(self, pod, nodes):
        refused = self._verbs.filter(self._args(pod, nodes), self.now)
        return {node: node not in refused for node in nodes}

    async def score(self, pod, nodes):
        await self._write(up_to=Step.REPORT_READING)
        return self._verbs.prioritize(self._args(pod, nodes), self.now)

    def _args(self, pod, nodes):
        body = msgspec.json.encode({"Pod": _manifest(pod), "NodeNames": list(nodes)})
        return ArgsParser(labels.POWER_PROFILE).parse(body)

    async def _set_status(self, resource, name, status, **more):
        await self._client.patch(resource, name, {"status": status}, subresource="status", **more)

    async def _write(self, up_to):
        diff = self._writer.diff
        while owed := [item for item in diff.all_items() if item.step <= up_to]:
            firsts = {item.name: item for item in sorted(owed, key=lambda item: -item.step)}
            await asyncio.gather(*(self._executor.carry_out(i, diff.plan) for i in firsts.values()))
        await self.catch_up()

    async def _take_sleep_steps(self):
        power, done = self._power, None
        while done != (done := (dict(self._client.written), len(self.bmcs.resets))):
            for timing in power._timings.values():
                timing.polled_at = -math.inf
            for name in power._due():
                await power._attempt(name)


@asynccontextmanager
async def _live_cluster(cluster, recording):
    try:
        async with _Client(await from_kubeconfig(str(cluster.kubeconfig))) as client:
            with (
                mock.patch.object(PodInfo, "of", _read_pod_in_virtual_time),
                # Simulated agents send no heartbeats, and are never silent.
                mock.patch.object(TimedHardware, "silence", return_value=-1e9),
            ):
                live = LiveCluster(cluster, client, recording)
                await live.create(recording)
                async with live.watching():
                    yield live
    finally:
        cluster.delete(SECRETS)


def _decided(plan):
    twins = {name: (node.spec, node.status) for name, node in plan.nodes.items()}
    return twins, dict(plan.transitions), dict(plan.taints), plan.recheck_at


def _allowed(plan):
    statuses = {name: replace(s, observed_generation=0) for name, s in plan.statuses.items()}
    return dict(plan.ceilings), plan.unpowered, statuses


async def assert_live_agrees(cluster, recording):
    async with _live_cluster(cluster, recording) as live:
        for live.now, event in recording.events:
            match event:
                case events.PodChanged(name, pod):
                    await live.set_pod(name, pod)
                case events.Measured(readings):
                    live.measurements.latest = readings
                case events.AgentReported(node, status):
                    await live.report(node, status)
                case events.HardwarePublished(hardware):
                    await live.publish(hardware)
                case events.MachineSwitched(node, status, off):
                    await live.switch(node, status, off=off)
                case events.Planned(plan, asked_for):
                    assert live.asks_for_plan == asked_for, live.now
                    assert _decided(await live.plan()) == _decided(plan), live.now
                case events.BudgetsPlanned(plan):
                    assert _allowed(await live.plan_budgets()) == _allowed(plan), live.now
                case events.Filtered(pod, passed):
                    assert live.filter(pod, passed) == passed, live.now
                case events.Scored(pod, nodes, scores):
                    given = await live.score(pod, nodes)
                    assert given.score == pytest.approx(scores.score, abs=0.05), live.now
            await live.catch_up()
        assert sorted(live.bmcs.resets) == sorted(recording.resets)
