"""What is written when, against a real API server."""

import asyncio

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from joulie.agent.metrics import Metrics
from joulie.agent.node import AgentContext, NodeAgent
from joulie.agent.settings import Settings
from joulie.agent.status import HEARTBEAT_SECONDS, StatusWriter
from joulie.agent.view import ClusterView
from joulie.api.hardware import CpuInfo, GpuInfo, HardwareStatus
from joulie.api.times import format_time
from joulie.api.twin import ControlResult
from joulie.config.settings import load
from joulie.kube.resources import NODE_HARDWARES
from joulie.service.lifecycle import in_background
from tests.agent.plans import hardware, reported
from tests.support.cluster import HARDWARE, TWINS
from tests.support.waiting import eventually_async


async def test_only_changes_and_heartbeats_are_written(cluster, kube):
    cluster.add_twin("n1", status={"schedulableClass": "eco"})
    cluster.add_twin("n2")
    view, now = ClusterView(kube, "n1", 300, lambda _: None), 1_800_000_000
    reports = StatusWriter(kube, view, "n1", lambda: now)

    async def report(sockets, message, expected_time):
        await reports.hardware(lambda: HardwareStatus(cpu=CpuInfo(sockets=sockets)))
        await reports.results({"cpu": ControlResult("rapl", "applied", message), "gpu": None})
        stamp = format_time(expected_time)
        twin = cluster.get(f"{TWINS}/n1")["status"]
        assert twin["controlStatus"]["cpu"]["updatedAt"] == stamp
        assert twin["controlStatus"]["cpu"].get("message", "") == message
        assert twin["schedulableClass"] == "eco"
        assert cluster.get(f"{HARDWARE}/n1")["status"]["updatedAt"] == stamp
        await eventually_async(lambda: (h := view.hardware("n1")) and h.status.updated_at == stamp)
        await eventually_async(
            lambda: (c := view.twin("n1").reported.cpu) and c.updated_at == stamp
        )

    async with in_background(view.run()):
        await eventually_async(lambda: view.known)
        assert view.twin("n2") is None
        await report(2, "first", now)
        now += 10
        await report(2, "first", now - 10)
        await report(4, "", now)
        now += HEARTBEAT_SECONDS
        await report(4, "", now)


class SlowGpu:
    name = "gpu"

    def __init__(self):
        self.may_finish, self.watts = asyncio.Event(), 350

    def recover(self, stored):
        pass

    async def discover(self, node):
        pass

    async def enforce(self, desired):
        await self.may_finish.wait()
        self.watts = 240
        return ControlResult("host-nvidia", "applied")

    def describe(self, status):
        return replace(status, gpu=GpuInfo(present=True, count=1, current_cap_watts=self.watts))


async def test_a_result_never_runs_ahead_of_node_hardware(cluster, kube, monkeypatch):
    cluster.add_node("n1")
    cluster.add_twin("n1")
    gpu, caps_beside_the_result, patch = SlowGpu(), [], kube.patch

    async def patch_while_the_pass_ends(resource, *args, **options):
        if resource is NODE_HARDWARES:
            gpu.may_finish.set()
        else:
            caps_beside_the_result.append(hardware(cluster, "n1")["gpu"]["currentCapWatts"])
        return await patch(resource, *args, **options)

    monkeypatch.setattr(kube, "patch", patch_while_the_pass_ends)
    view = ClusterView(kube, "n1", 300, lambda _: agent.handle_change())
    shared = AgentContext(
        load(Settings, {"NODE_NAME": "n1"}), kube, view, Metrics(CollectorRegistry())
    )
    agent = NodeAgent("n1", shared, "node", None, lambda *_: [gpu])
    async with in_background(view.run(), agent.run()):
        await eventually_async(lambda: reported(cluster, "n1", "gpu")["result"] == "applied")
    assert set(caps_beside_the_result) == {240}
