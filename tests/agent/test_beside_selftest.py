"""The real agent beside a selftest, which this process plays on a temporary tree."""

import asyncio

from joulie.selftest.node import NodeUnderTest, lock_node, settings_from
from joulie.selftest.preflight import check_agent
from joulie.selftest.processors import Timer
from tests.agent.plans import ECO, journalled, reported
from tests.support.cluster import TWINS
from tests.support.machine import MICRO, number
from tests.support.waiting import eventually


def test_it_waits_for_a_selftest_and_takes_over_from_a_killed_one(
    cluster, machine, start_agent, monkeypatch
):
    machine.cpus(sockets=1)
    limit = machine.zone("intel-rapl:0", "package-0") / "constraint_0_power_limit_uw"
    cluster.add_node("n1")
    cluster.add_twin("n1", {})
    start_agent()
    eventually(lambda: reported(cluster, "n1", "cpu")["result"] == "none")

    monkeypatch.setenv("PATH", machine.environ["PATH"])
    settings = settings_from(machine.environ)
    with lock_node(settings):
        node = NodeUnderTest(settings, Timer())
        check_agent(node)
        asyncio.run(node.limits[0].apply({"cpu0": 120}))
        cluster.patch(f"{TWINS}/n1", {"spec": {"cpu": ECO["cpu"]}})
        eventually(lambda: "selftest" in reported(cluster, "n1", "cpu")["message"])
        assert number(limit) == 120 * MICRO

    eventually(lambda: number(limit) == 99 * MICRO)
    eventually(lambda: journalled(cluster, "n1") == {"cpu/limit/rapl/package-0": "165000000"})
    cluster.delete(f"{TWINS}/n1")
    eventually(lambda: number(limit) == 165 * MICRO)
