"""The patches of Jobs, on the real API server, with given plans and a clock that can jump."""

import time
from contextlib import asynccontextmanager

import pytest

from joulie.api.jobs import GATE, KUEUE_GATES, KUEUE_QUEUE
from joulie.api.labels import EXEMPT_FROM, START_WITHIN, STARTED_AT, SUSPENDABLE, SUSPENDED_FOR
from joulie.api.units import HOUR
from joulie.control.deferral.planner import DeferralPlan, JobStart
from joulie.control.planner import Plan
from joulie.control.shedding.plan import SheddingPlan
from joulie.controller.grid.job_patcher import JobPatcher
from joulie.controller.tenant_events import HoldEvents
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.events import EventRecorder
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.roles import rule
from tests.controller.grid.objects import JOBS, WAITS, add_response, events_of
from tests.controller.harness import dependencies
from tests.support.waiting import eventually_async

BOTH = {"DEFERRAL": "true", "DEMAND_RESPONSE_SUSPEND_JOBS": "true"}
NOW = JobStart(0, "Cheapest", "It is cheap.")


class Term:
    """A leader that has only the parts which act on Jobs."""

    def __init__(self, kube, writer, environ):
        self.ahead = 0
        clock = Clock(lambda: time.time() + self.ahead, lambda: time.monotonic() + self.ahead)
        self.deps = dependencies(kube, clock, **environ)
        self.cache, self.events = self.deps.cache, EventRecorder(kube)
        self.patcher = JobPatcher(self.deps, writer, self.events, lambda: True)

    async def catch_up(self, cluster):
        stored = {j["metadata"]["name"]: j["metadata"] for j in cluster.get(JOBS)["items"]}

        def is_current():
            kept = (each.job.metadata for each in self.cache.jobs.informer.items.values())
            return all(m.resource_version == stored[m.name]["resourceVersion"] for m in kept)

        await eventually_async(is_current)

    async def step(self, cluster):
        """Send what is owed, and give the names of those Jobs in order."""
        await self.catch_up(cluster)
        owed = self.patcher.owed()
        for each in owed:
            await self.patcher.write(each)
        return [each.job.metadata.name for each in owed]


@asynccontextmanager
async def term(kube, environ=BOTH, *, writer=None, can_plan=True):
    leader = Term(kube, writer or kube, environ)
    cache = leader.cache
    watches = cache.watches() if can_plan else [cache.jobs.run()]
    async with in_background(leader.events.run(), *watches):
        await cache.jobs.informer.synced.wait()
        await eventually_async(lambda: cache.can_plan() == can_plan)
        yield leader


async def test_deadlines_are_met_after_a_restart_and_without_a_plan(cluster, kube, jobs):
    for name, wait in (("a-late", "12h"), ("b-soon", "2h"), ("c-sooner", "1h"), ("d-typo", "1x")):
        jobs.add(name, {START_WITHIN: wait})
    jobs.add("unreadable", {START_WITHIN: "90m"}, requests={"cpu": "1e300"})
    jobs.add("not-ours", {})
    async with term(kube) as first:
        assert "default/not-ours" not in first.cache.jobs.informer.items
        assert await first.step(cluster) == ["d-typo"]

    async with term(kube, can_plan=False) as second:
        assert await second.step(cluster) == []
        second.ahead = 2 * HOUR - 60
        assert await second.step(cluster) == ["c-sooner", "unreadable", "b-soon"]
        assert jobs.suspended() == {"a-late", "not-ours"}

        jobs.suspend("b-soon", True)
        second.ahead = 200 * HOUR
        assert await second.step(cluster) == ["a-late"]
    assert jobs.suspended() == {"b-soon", "not-ours"}
    assert events_of(cluster, "a-late") == [("Started", "Started. Its deadline is near.")]


async def test_under_kueue_only_our_gate_is_lifted(cluster, kube, jobs):
    for name, gates in (("alone", GATE), ("shared", f"a.io/x,{GATE},b.io/y")):
        jobs.add(name, WAITS | {KUEUE_GATES: gates}, labels={KUEUE_QUEUE: "batch"})
    jobs.add("ungated", WAITS, labels={KUEUE_QUEUE: "batch"})
    async with term(kube) as leader:
        leader.ahead = 12 * HOUR
        assert await leader.step(cluster) == ["alone", "shared"]
        assert await leader.step(cluster) == []
    assert jobs.suspended() == {"alone", "shared", "ungated"}
    assert jobs.notes("alone").keys() == {START_WITHIN, STARTED_AT}
    assert jobs.notes("shared")[KUEUE_GATES] == "a.io/x,b.io/y"


async def test_a_job_that_has_changed_or_been_replaced_is_not_started(cluster, kube, jobs):
    for name in ("replaced", "withdrawn"):
        jobs.add(name, WAITS)
    async with term(kube) as leader:
        due = {"default/replaced": NOW, "default/withdrawn": NOW}
        leader.patcher.follow(Plan(deferral=DeferralPlan(due=due)))
        owed = leader.patcher.owed()
        assert len(owed) == 2
        jobs.delete(f"{JOBS}/replaced")
        uid = jobs.add("replaced", WAITS)["metadata"]["uid"]
        cluster.patch(f"{JOBS}/withdrawn", {"metadata": {"annotations": None}})
        for each in owed:
            await leader.patcher.write(each)
        await eventually_async(lambda: leader.cache.state.jobs["default/replaced"].uid == uid)
        assert await leader.step(cluster) == []
    assert jobs.suspended() == {"replaced", "withdrawn"}


async def test_a_refused_patch_is_tried_again_after_a_pause_and_after_the_others(
    cluster, kube, jobs
):
    jobs.add("a", {START_WITHIN: "0"})
    reader = cluster.plane.add_account("job-reader", [rule("batch", "jobs", "list")])
    async with (
        KubeClient(await from_kubeconfig(str(reader)), "tests") as refused,
        term(kube, writer=refused) as leader,
    ):
        for _ in range(8):
            leader.ahead += 30
            assert await leader.step(cluster) == ["a"]
        assert await leader.step(cluster) == []

        jobs.add("b", {START_WITHIN: "1m"})
        leader.ahead += 30
        await eventually_async(lambda: "default/b" in leader.cache.state.jobs)
        assert await leader.step(cluster) == ["b", "a"]


async def test_suspending_and_resuming_give_way_to_the_owner(cluster, kube, jobs):
    add_response(cluster, "peak")
    for name in ("kept", "paused", "resumed"):
        jobs.add(name, {SUSPENDABLE: "true"}, suspend=name == "paused")
    jobs.add("queued", {SUSPENDABLE: "true"}, suspend=False, labels={KUEUE_QUEUE: "batch"})
    jobs.add("other", {}, suspend=False)
    keys = [f"default/{name}" for name in ("kept", "paused", "resumed", "queued", "other")]
    suspend_all = Plan(shedding=SheddingPlan(suspend=dict.fromkeys(keys, "peak")))
    async with term(kube) as first:
        first.patcher.follow(suspend_all)
        assert await first.step(cluster) == ["kept", "resumed"]
        assert jobs.notes("kept")[SUSPENDED_FOR] == "peak"
        jobs.suspend("resumed", False)
        assert await first.step(cluster) == ["resumed"]
        assert jobs.notes("resumed") == {SUSPENDABLE: "true", EXEMPT_FROM: "peak"}

    async with term(kube) as second:
        second.patcher.follow(suspend_all)
        assert await second.step(cluster) == []
        second.ahead = 2 * HOUR
        second.patcher.follow(Plan(shedding=SheddingPlan(resume=keys)))
        assert await second.step(cluster) == ["kept", "resumed"]
    assert jobs.suspended() == {"paused"}
    assert jobs.notes("kept") == jobs.notes("resumed") == {SUSPENDABLE: "true"}
    reasons = [reason for reason, _ in events_of(cluster, "kept")]
    assert reasons == ["SuspendedForDemandResponse", "ResumedAfterDemandResponse"]


@pytest.mark.parametrize(
    ("environ", "released", "left"),
    [
        (BOTH, False, {"held", "shed"}),
        (BOTH, True, set()),
        ({"DEFERRAL": "true"}, False, {"held"}),
        ({"DEMAND_RESPONSE_SUSPEND_JOBS": "true"}, True, {"held"}),
    ],
)
async def test_a_release_or_a_switch_needs_no_plan(cluster, kube, jobs, environ, released, left):
    jobs.add("held", WAITS)
    jobs.add("shed", {SUSPENDABLE: "true", SUSPENDED_FOR: "peak"})
    if released:
        cluster.set_release_marker()
    async with term(kube, environ) as leader:
        await leader.step(cluster)
    assert jobs.suspended() == left


async def test_a_held_job_hears_only_of_material_changes(cluster, kube, jobs):
    jobs.add("a", WAITS)
    async with term(kube) as leader:
        holds = HoldEvents(leader.deps, leader.events)
        for now, (hours, reason) in enumerate(
            [(2, "Cheapest"), (2.25, "Cheapest"), (5, "Cheapest"), (2, "Cheapest"), (2, "NoRoom")]
        ):
            holds.send({"default/a": JobStart(hours * HOUR, reason, f"{reason}.")}, now)
    assert [message for _, message in events_of(cluster, "a")] == [
        f"Held until 1970-01-01T0{hour}:00:00Z. {why}."
        for hour, why in ((2, "Cheapest"), (5, "Cheapest"), (2, "Cheapest"), (2, "NoRoom"))
    ]


async def test_a_held_job_hears_again_before_its_event_expires_but_after_new_ones(
    cluster, kube, jobs
):
    old = [f"old-{number}" for number in range(4)]
    for name in (*old, "new"):
        jobs.add(name, WAITS)
    start = JobStart(9 * HOUR, "Cheapest", "It is cheap.")
    held = {f"default/{name}": start for name in old}
    async with term(kube) as leader:
        holds = HoldEvents(leader.deps, leader.events)
        holds.send(held, 0)
        holds.send(held, 30 * 60)
        holds.send(held | {"default/new": start}, 50 * 60)
    assert [len(events_of(cluster, name)) for name in (*old, "new")] == [2, 2, 2, 1, 1]
