"""When writes fall due, read from the backlog instead of waited for."""

import time

import numpy as np
import pytest

from joulie.config.settings import load
from joulie.control.rollout import Step
from joulie.control.status import heartbeat_times
from joulie.controller.cluster import ClusterCache
from joulie.controller.plan_diff import PlanDiff
from joulie.controller.planner import Planner
from joulie.controller.settings import Settings
from joulie.controller.writer import Allowance
from joulie.service.lifecycle import in_background
from tests.support.cluster import NODES
from tests.support.waiting import eventually_async


async def test_a_cap_waits_for_its_label_to_settle_and_yields_to_a_late_pod(fleet, cluster, kube):
    settings = load(Settings, {"NODE_SELECTOR": "joulie.io/managed=true"})
    caches = ClusterCache(kube, settings)
    fleet.add("a", "b")
    async with in_background(*caches.watches()):
        await eventually_async(lambda: caches.can_plan(0))
        backlog = PlanDiff(
            caches, settings, Planner(caches, settings).plan(None, None, time.time())
        )

        def owed():
            return {job.step: job for job in backlog.jobs() if job.name == "b"}

        assert owed().keys() == {Step.LABEL_ECO}
        labelled_after = time.monotonic()
        cluster.patch(f"{NODES}/b", {"metadata": {"labels": {"joulie.io/power-profile": "eco"}}})
        cap = await eventually_async(lambda: owed()[Step.SET_SPEC])
        assert cap.not_before >= labelled_after + 2

        cluster.add_pod("placed-just-before", performance=True, nodeName="b")
        await eventually_async(lambda: caches.pods.performance)
        assert backlog.renewed(cap) is None


@pytest.mark.parametrize("restless", [0, 500, 5000])
def test_no_status_goes_stale_within_2000_writes_a_minute(restless):
    """Twenty minutes of 5,000 nodes, with the same ones always wanting every spare write."""
    updated, allowance = np.zeros(5000), Allowance()
    written, oldest = [], 0
    for now in range(1200):
        if now % 60 == 0:
            measured_at, due = now, heartbeat_times(updated)
        oldest = max(oldest, now - updated.min())
        behind = updated < measured_at
        heartbeats = np.flatnonzero(behind & (due <= now))
        queue = [*heartbeats[np.argsort(due[heartbeats])], *np.flatnonzero(behind[:restless])[:99]]
        written.append(0)
        for node in dict.fromkeys(queue):
            if allowance.is_open(now):
                allowance.spend()
                updated[node] = measured_at
                written[-1] += 1
    assert oldest < 260
    assert np.convolve(written, np.ones(61)).max() <= 2000
