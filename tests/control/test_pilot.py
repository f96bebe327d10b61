"""ENFORCE_NODE_SELECTOR: only some of the planned nodes are limited."""

import pytest

from joulie.api.twin import CpuIntent
from joulie.control.columns import NodeClass
from joulie.control.intent import Limit
from joulie.control.registry import POLICIES
from tests.support.control import Cluster, cpu_node, gpu_node, pod
from tests.support.metered import busy

ENFORCE = "joulie.io/enforce"


def pilot(build, **variables):
    cluster = Cluster([build] * 3, ENFORCE_NODE_SELECTOR=f"{ENFORCE}=true", **variables)
    for row in range(3):
        cluster.bind(pod(gpus=4 if "gpu" in build.hardware else 0), row)
    return cluster


def specs(cluster):
    plans = (cluster.plan.nodes[name] for name in cluster.names)
    return [each.intent.spec(each.name, each.gpu_pods) for each in plans]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("build", [cpu_node(), gpu_node(), gpu_node(holders=True)])
def test_a_node_outside_the_pilot_is_planned_but_gets_no_setting(policy, build):
    cluster = pilot(
        build, POLICY_TYPE=policy, GOVERNOR_CONTROL="all", GPU_PERFORMANCE_CAP_PCT_OF_MAX=90
    )
    cluster.cpu_w = dict.fromkeys(range(3), 700)
    cluster.run(10)
    assert {(s.profile, s.cpu, s.gpu) for s in specs(cluster)} == {
        ("performance", CpuIntent(), None)
    }
    assert cluster.reasons == ["OutsidePilot"] * 3


def test_the_label_brings_a_limit_and_its_loss_lifts_it_at_once():
    cluster = pilot(gpu_node()).step()
    for value, limited in (("true", [True, False, False]), ("false", [False] * 3)):
        assert cluster.planner.needs_replan(cluster.label(0, ENFORCE, value))
        cluster.run(6 if value == "true" else 0).step()
        assert [bool(spec.gpu and spec.gpu.governor) for spec in specs(cluster)] == limited
        assert [slowdown > 0 for slowdown in cluster.slowdowns] == limited


def test_a_familys_one_spare_performance_node_is_not_taken_from_the_pilot():
    cluster = pilot(gpu_node())
    cluster.label(0, ENFORCE, "true")
    assert cluster.step().classes == [NodeClass.ECO, *[NodeClass.PERFORMANCE] * 2]


def test_a_demand_response_sheds_only_within_the_pilot():
    cluster = busy(nodes=2, ENFORCE_NODE_SELECTOR=f"{ENFORCE}=true")
    cluster.label(0, ENFORCE, "true")
    cluster.ask(5, 20, reduce_percent=20)
    cluster.run(15)
    limits = [cluster.limit_of(key) for key in cluster.keys]
    assert all(0 < each.gpu_clock_pct < 90 for each in limits[:2])
    assert limits[2:] == [Limit()] * 2


@pytest.mark.parametrize(("selector", "acts"), [("", True), (f"{ENFORCE}=true", False)])
def test_a_pilot_taints_no_node_and_puts_none_to_sleep(selector, acts):
    switches = {"ADAPTIVE_STANDBY": "true", "ADAPTIVE_CONSOLIDATE": "true"}
    switches |= {"DEMAND_RESPONSE_SUSPEND_JOBS": "true", "ENFORCE_NODE_SELECTOR": selector}
    cluster = Cluster([cpu_node()] * 6, **switches).run(30)
    planning = cluster.settings.planning
    done = "asleep" in cluster.phases, bool(cluster.plan.taints)
    assert {*done, planning.adaptive.consolidation.enabled, planning.suspends_jobs} == {acts}
