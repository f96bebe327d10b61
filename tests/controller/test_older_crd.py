"""Helm never upgrades CRDs, so the API server may prune what a newer controller writes."""

import pytest
from msgspec.structs import replace

from joulie.api.twin import PowerModelStatus
from joulie.control.planner import Planner
from joulie.control.readings import FacilityReadings, Readings, SourceNames
from joulie.control.rollout import Step
from joulie.control.status import shows_plan
from joulie.controller.measurements import PowerMeter
from joulie.controller.plan_diff import WorkItem
from joulie.controller.power_sources import NoSource
from joulie.controller.writes import WriteExecutor
from joulie.kube.errors import KubeError
from joulie.kube.events import EventRecorder
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from tests.controller.harness import dependencies
from tests.support.cluster import TWINS
from tests.support.waiting import eventually, eventually_async

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodetwins.joulie.io"


@pytest.fixture
def older_crd(cluster):
    """The NodeTwin CRD without `powerModel` and `adaptive.keptAsleepByBudget`."""
    current, older = (cluster.get(CRD)["spec"]["versions"] for _ in range(2))
    status = older[0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]
    del status["powerModel"], status["adaptive"]["properties"]["keptAsleepByBudget"]
    cluster.add_twin("probe")

    def is_kept():
        model = {"idleWatts": 1, "hostWatts": 1, "errorPct": 1}
        twin = cluster.patch(f"{TWINS}/probe/status", {"status": {"powerModel": model}})
        return "powerModel" in twin.get("status", {})

    cluster.patch(CRD, {"spec": {"versions": older}})
    try:
        eventually(lambda: not is_kept())
        yield
    finally:
        cluster.patch(CRD, {"spec": {"versions": current}})
        eventually(is_kept)


async def test_a_status_that_is_pruned_is_not_written_over_and_over(fleet, kube, older_crd):
    fleet.add("a")
    deps = dependencies(kube, Clock(), POLICY_TYPE="adaptive")
    cache, executor = deps.cache, WriteExecutor(deps, kube, EventRecorder(kube))
    async with in_background(*cache.watches()):
        await eventually_async(lambda: cache.synced() and cache.can_plan())
        meter = PowerMeter(deps, NoSource(SourceNames("static", "static", "static")))
        readings = Readings(await meter.measure({}), FacilityReadings())
        planner = Planner(cache.state, deps.settings.planning, deps.settings.policy)
        plan = planner.plan(readings, deps.clock.now())

        async def write(planned):
            item = WorkItem(0, 0, "a", Step.REPORT_PLAN)
            await executor.carry_out(item, plan._replace(nodes={"a": planned}))

        await write(planned := plan.nodes["a"])  # creates the twin
        await write(learnt := planned._replace(power_model=PowerModelStatus(300, 100, 5)))
        assert shows_plan(cache.state.node("a").twin.status, learnt.status)

        # The writer backs off after a failure, and would repeat a success at once.
        unpowered = replace(planned.adaptive, kept_asleep_by_budget=True)
        with pytest.raises(KubeError, match="helm show crds"):
            await write(planned._replace(adaptive=unpowered))
