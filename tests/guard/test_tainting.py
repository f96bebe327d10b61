import asyncio
import json
import math
from contextlib import suppress

import pytest

from joulie.api.labels import GUARD_ANNOTATION
from joulie.guard.marks import RECORD_ANNOTATION
from joulie.kube.errors import Conflict, Unavailable, error_for
from joulie.kube.resources import NODES as NODE_RESOURCE
from tests.guard.rig import BUSY, CALM, FOREIGN, KEY, TAINT, adds_taint
from tests.support.cluster import LEASES, NODES
from tests.support.waiting import eventually_async


def set_taints(cluster, *taints):
    cluster.patch(f"{NODES}/n1", {"spec": {"taints": taints}})


async def poll_until(guard, check):
    """For a change that reaches the guard through a watch. Its clock stands still."""
    async with asyncio.timeout(60):
        while True:
            await guard.guard.step()
            if check():
                return
            await asyncio.sleep(0.02)


async def test_a_taint_comes_with_its_reason_and_goes_without_a_trace(new_guard, view):
    guard = await new_guard()
    await guard.poll(CALM)
    assert view.taints() == []

    await guard.poll(BUSY)
    reason = "load1m is 3.00 per CPU, above the threshold of 2"
    assert view.taints() == [TAINT]
    assert reason in view.why()
    assert guard.metric("taints_total", reading="load1m", threshold="2") == 1
    assert (guard.metric("reading"), guard.metric("threshold")) == (3, 2)
    await guard.poll(CALM, times=3)
    assert (view.taints(), guard.metric("tainted")) == ([TAINT], 1)

    await guard.poll()
    assert (view.taints(), view.annotations(), guard.metric("tainted")) == ([], {}, 0)
    assert guard.metric("removals_total", reading="load1m", threshold="2", cause="cooldown") == 1
    [removed] = await eventually_async(lambda: view.messages("TaintRemoved"))
    assert "load1m is 0.50 per CPU, with a threshold of 2" in removed
    assert view.messages("TaintAdded") == [f"Added {KEY}:NoSchedule: {reason}"]


async def test_a_steady_state_writes_nothing(cluster, new_guard):
    guard = await new_guard()
    for load in (CALM, BUSY):
        await guard.poll(load)
        before = cluster.get(f"{NODES}/n1")
        await guard.poll(load + 0.1, times=3)
        assert cluster.get(f"{NODES}/n1") == before


async def test_pressure_tells_contention_from_a_high_load_average(new_guard, view):
    guard = await new_guard(thresholds={"memory": {"full": {"avg60": 10}}})
    pressure = "some avg10=50.00 avg60=50.00 avg300=0.00 total=1\n"
    pressure += "full avg10=50.00 avg60={} avg300=0.00 total=1\n"
    guard.host.write("pressure/memory", pressure.format("9.00"))
    await guard.poll(load=50)
    assert view.taints() == []
    guard.host.write("pressure/memory", pressure.format("12.50"))
    await guard.poll(CALM)
    assert "memory.full.avg60 is 12.50%, above the threshold of 10" in view.why()


async def test_an_unreadable_proc_neither_taints_nor_cools(new_guard, view, caplog):
    guard = await new_guard()
    (guard.host.root / "loadavg").unlink()
    await guard.poll(times=2)
    assert view.taints() == []
    assert math.isnan(guard.metric("reading"))
    assert caplog.text.count("loadavg: No such file") == 1

    await guard.poll(BUSY)
    guard.host.write("loadavg", "garbage")
    await guard.poll(times=20)
    await guard.poll(CALM, times=3)
    assert view.taints() == [TAINT]
    await guard.poll()
    assert view.taints() == []


async def test_a_taint_found_at_the_start_is_adopted_for_a_whole_cooldown(cluster, new_guard, view):
    cluster.add_node("n1")
    set_taints(cluster, TAINT, FOREIGN)
    guard = await new_guard()
    await guard.poll(CALM, times=3)
    assert view.taints() == [TAINT, FOREIGN]
    assert view.why().startswith("Found tainted")
    await guard.poll()
    assert view.taints() == [FOREIGN]
    await eventually_async(lambda: view.messages("TaintAdopted"))


async def test_a_removed_taint_comes_back_only_during_overload(cluster, new_guard, view):
    guard = await new_guard()
    await guard.poll(BUSY)
    set_taints(cluster, FOREIGN)
    await poll_until(guard, lambda: view.taints() == [FOREIGN, TAINT])
    assert (guard.metric("taints_total"), guard.metric("removals_total", cause="external")) == (
        2,
        1,
    )

    await guard.poll(CALM)
    set_taints(cluster, FOREIGN)
    await poll_until(guard, lambda: not view.annotations())
    assert view.taints() == [FOREIGN]


async def test_only_our_key_with_our_effect_is_touched(cluster, new_guard, view):
    other_effect = TAINT | {"effect": "NoExecute", "timeAdded": "2024-01-02T03:04:05Z"}
    guard = await new_guard(cooldownPeriod="0s")
    set_taints(cluster, other_effect)
    await guard.poll(BUSY)
    assert view.taints() == [other_effect, TAINT]
    await guard.poll(CALM)
    assert view.taints() == [other_effect]


@pytest.mark.parametrize("record", ["{", json.dumps(FOREIGN | {"version": 1})])
async def test_a_false_record_costs_no_foreign_taint(cluster, new_guard, view, record):
    cluster.add_node("n1", annotations={RECORD_ANNOTATION: record})
    set_taints(cluster, FOREIGN)
    await (await new_guard()).poll(CALM)
    assert (view.taints(), view.annotations()) == ([FOREIGN], {})


@pytest.mark.parametrize("change", [{"taintKey": "example.com/busy"}, {"taintEffect": "NoExecute"}])
@pytest.mark.parametrize("load", [BUSY, CALM])
async def test_a_taint_from_an_earlier_config_is_not_left_behind(new_guard, view, change, load):
    await (await new_guard()).poll(BUSY)
    restarted = await new_guard(**change)
    await restarted.poll(load)
    new = (change.get("taintKey", KEY), change.get("taintEffect", "NoSchedule"))
    assert [(t["key"], t["effect"]) for t in view.taints()] == ([new] if load == BUSY else [])
    assert restarted.metric("removals_total", cause="reconfigured") == 1


async def test_a_change_made_just_before_our_patch_survives(cluster, new_guard, view):
    guard = await new_guard(cooldownPeriod="0s")
    edits = []

    async def come_first(method, path, body):
        if method == "PATCH" and "spec" in body and edits:
            set_taints(cluster, *edits.pop())

    guard.client.before = come_first
    edits.append([FOREIGN])
    await guard.poll(BUSY)
    assert view.taints() == [FOREIGN, TAINT]
    edits.append([TAINT])
    await guard.poll(CALM)
    assert view.taints() == []


async def test_a_racing_writer_loses_nothing(kube, new_guard, view):
    guard = await new_guard(cooldownPeriod="0s")
    theirs = [FOREIGN | {"key": f"example.com/t{index}"} for index in range(40)]

    async def add_one_by_one():
        waiting = list(theirs)
        while waiting:
            node = await kube.get(NODE_RESOURCE, "n1")
            ours = any(taint.key == KEY for taint in node.spec.taints)
            assert ours == (GUARD_ANNOTATION in node.metadata.annotations)
            patch = {
                "metadata": {"resourceVersion": node.metadata.resource_version},
                "spec": {"taints": [*node.spec.taints, waiting[0]]},
            }
            with suppress(Conflict):
                await kube.patch(NODE_RESOURCE, "n1", patch)
                waiting.pop(0)

    writer = asyncio.create_task(add_one_by_one())
    while not writer.done():
        await guard.poll(BUSY)
        await guard.poll(CALM)
    await writer
    await guard.poll(BUSY)
    assert view.taints() == [*theirs, TAINT]


async def test_a_timed_out_patch_cannot_land_after_the_node_was_cleared(kube, new_guard, view):
    guard = await new_guard()
    delayed = []

    async def time_out(method, path, body):
        if adds_taint(body):
            delayed.append(body)
            raise Unavailable("timed out")

    guard.client.before = time_out
    await guard.poll(BUSY)
    await guard.poll(CALM)
    with pytest.raises(Conflict):
        await kube.patch(NODE_RESOURCE, "n1", delayed[0])
    assert (view.taints(), view.annotations(), guard.metric("api_errors_total")) == ([], {}, 1)


async def test_a_release_lifts_the_taint_until_it_is_cleared(cluster, new_guard, view):
    guard = await new_guard(maxTaintedNodes=1)
    await guard.poll(BUSY)
    cluster.set_release_marker()
    await poll_until(guard, lambda: not view.taints())
    await guard.poll(BUSY)
    await (await new_guard("n2")).poll(BUSY)
    assert (view.tainted(), view.annotations(), view.holders()) == (set(), {}, set())
    assert guard.metric("removals_total", cause="release") == 1
    cluster.clear_release_marker()
    await poll_until(guard, lambda: view.taints() == [TAINT])


async def test_a_dry_run_reports_and_changes_nothing(cluster, new_guard, view):
    guard = await new_guard(dryRun=True, maxTaintedNodes=1)
    before = cluster.get(f"{NODES}/n1")
    await guard.poll(BUSY, times=2)
    await guard.poll(CALM, times=3)
    assert guard.metric("tainted", dry_run="true") == 1
    await guard.poll()
    assert guard.metric("taints_total", dry_run="true") == 1
    assert guard.metric("removals_total", dry_run="true") == 1
    await eventually_async(lambda: view.messages("DryRunTaintRemoved"))
    assert "above the threshold of 2" in view.messages("DryRunTaintAdded")[0]
    assert (cluster.get(f"{NODES}/n1"), cluster.get(LEASES)["items"]) == (before, [])


async def test_only_a_node_that_matches_the_filter_is_tainted(cluster, new_guard, view):
    guard = await new_guard(nodeFilter="pool in (batch)")
    await guard.poll(BUSY)
    assert view.taints() == []

    cluster.patch(f"{NODES}/n1", {"metadata": {"labels": {"pool": "batch"}}})
    await poll_until(guard, view.taints)
    cluster.patch(f"{NODES}/n1", {"metadata": {"labels": {"pool": "web"}}})
    await poll_until(guard, lambda: not view.taints())
    assert guard.metric("removals_total", cause="node_filter") == 1


async def test_a_throttled_guard_waits_as_long_as_it_is_asked_to(new_guard, view):
    async def throttle(*_):
        raise error_for(429, "too many requests", 25)

    guard = await new_guard()
    guard.client.before = throttle
    await guard.poll(BUSY)
    guard.client.before = None
    await guard.poll(times=2)
    assert view.taints() == []
    await guard.poll()
    assert view.taints() == [TAINT]
