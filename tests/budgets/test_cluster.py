"""The real controller and a real agent on a temporary tree, against a real API server."""

import time

import pytest

from joulie.api.times import format_time
from joulie.kube.errors import KubeError
from joulie.sim.sandbox.roles import ROLES
from tests.support.cluster import BUDGETS, EVENTS, HARDWARE, NODES, TWINS
from tests.support.machine import MICRO, Machine, number, put
from tests.support.waiting import eventually

FOUND = (165, 165, 400, 350)
FLOOR = (100, 100, 200, 200)
HOST = 100


def manifest(**spec):
    head = {"apiVersion": "joulie.io/v1alpha1", "kind": "PowerBudget", "metadata": {"name": "rack"}}
    usual = {"nodeSelector": {"matchLabels": {"rack": "a"}}, "limitWatts": 1000}
    return head | {"spec": usual | {"hostWatts": HOST, "minCpuCapWatts": 100} | spec}


class Rack:
    def __init__(self, cluster, root):
        self.cluster, self.machine = cluster, Machine(root)
        self.machine.cpus()
        self.zones = [self.machine.zone(f"intel-rapl:{i}", f"package-{i}") for i in (0, 1)]
        self.gpus = [self.machine.nvidia(i, FOUND[2 + i]) for i in (0, 1)]
        self.draw(300, 50)
        self.account = cluster.plane.add_account("joulie-agent", ROLES["agent"])
        cluster.add_node("n1", {"rack": "a"})
        cluster.patch(f"{NODES}/n1/status", {"status": {"nodeInfo": {"bootID": "first-boot"}}})
        self.controller = cluster.start(
            "controller", {"NODE_SELECTOR": "joulie.io/managed", "STATIC_HP_FRAC": "1"}
        )

    def start_agent(self, wait=True):
        environ = {"NODE_NAME": "n1", "RECONCILE_INTERVAL": "300ms", "SPEC_READ_TIMEOUT": "1s"}
        environ |= self.machine.environ | {"GPU_TOOL_TIMEOUT": "30s", "KUBECONFIG": self.account}
        self.agent = self.cluster.start("agent", environ, wait=wait)

    def draw(self, *watts):
        for gpu, draw in zip(self.gpus, watts, strict=True):
            put(gpu, **{"power.draw": draw})

    def reset(self):
        for zone in self.zones:
            put(zone, constraint_0_power_limit_uw=165 * MICRO)
        for gpu, watts in zip(self.gpus, FOUND[2:], strict=True):
            put(gpu, **{"power.limit": watts})

    def limits(self):
        return (
            *(number(zone / "constraint_0_power_limit_uw") / MICRO for zone in self.zones),
            *(float((gpu / "power.limit").read_text() or 0) for gpu in self.gpus),
        )

    def status(self):
        return self.cluster.get(f"{BUDGETS}/rack")["status"]

    def reasons(self):
        return [condition["reason"] for condition in self.status()["conditions"]]

    def limit_to(self, watts):
        self.cluster.patch(f"{BUDGETS}/rack", {"spec": {"limitWatts": watts}})


@pytest.fixture
def rack(cluster, tmp_path):
    rack = Rack(cluster, tmp_path)
    rack.start_agent()
    cluster.post(BUDGETS, manifest(limitWatts=HOST + sum(FLOOR)))
    eventually(lambda: rack.reasons() == ["WithinLimit", "AboveFloor"] and rack.limits() == FLOOR)
    return rack


def test_a_budget_is_kept_shown_and_lifted(cluster, rack):
    rack.limit_to(HOST + sum(FLOOR) + 160)
    eventually(lambda: rack.limits() == (108, 108, 319, 215))  # most to the card at work
    eventually(lambda: rack.status()["allocatedWatts"] == 851)  # cards take whole watts
    assert rack.status().items() >= {"limitWatts": 860, "floorWatts": 700, "nodes": 1}.items()
    assert rack.controller.metric("joulie_budget_guaranteed", budget="rack") == 1

    rack.limit_to(650)
    eventually(lambda: rack.reasons() == ["BelowFloor"] * 2 and rack.limits() == FLOOR)
    (event,) = eventually(
        lambda: [e for e in cluster.get(EVENTS)["items"] if e["message"].startswith("50 W are")]
    )
    assert (event["type"], event["involvedObject"]["kind"]) == ("Warning", "PowerBudget")

    cluster.set_release_marker()
    eventually(lambda: rack.limits() == FOUND and rack.reasons() == ["Released"] * 2)
    cluster.clear_release_marker()
    eventually(lambda: rack.limits() == FLOOR)
    cluster.delete(f"{BUDGETS}/rack")
    eventually(lambda: rack.limits() == FOUND)


def test_the_ceiling_outlasts_everything_but_its_budget(cluster, rack):
    def is_applied_again():
        rack.reset()
        eventually(lambda: rack.limits() == FLOOR)

    cluster.patch(f"{NODES}/n1", {"spec": {"unschedulable": True}})
    eventually(lambda: cluster.find(f"{TWINS}/n1") is None)
    is_applied_again()

    assert rack.agent.stop() == 0
    assert rack.limits() == FLOOR
    eventually(lambda: rack.reasons() == ["BelowFloor"] * 2)  # it now counts at its rating
    rack.controller.kill()
    cluster.delete(f"{HARDWARE}/n1")
    rack.reset()  # between agents, since one that sees two resets leaves the limit to another tool
    rack.start_agent()
    eventually(lambda: cluster.get(f"{HARDWARE}/n1")["status"]["gpu"]["ceiling"])
    eventually(lambda: rack.limits() == FLOOR)

    cluster.stop_apiserver()
    is_applied_again()
    rack.agent.kill()
    rack.machine.boot("another")
    rack.reset()
    rack.start_agent(wait=False)
    eventually(lambda: rack.limits() == FLOOR)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"limitWatts": 0}, "limitWatts"),
        ({"limitWatts": "10kW"}, "limitWatts"),
        ({"nodeSelector": None}, "nodeSelector"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "need values"),
        ({"timeZone": "Europe/Atlantis"}, "Europe/Zurich"),
        ({"windows": [{"limitWatts": 5}]}, "give start and end"),
        ({"windows": [{"limitWatts": 5, "start": "9:00", "end": "10:00"}]}, "start"),
        ({"windows": [{"limitWatts": 5, "start": "09:00", "end": "09:00"}]}, "empty"),
        ({"windows": [{"limitWatts": 5, "notBefore": "tomorrow"}]}, "notBefore"),
        ({"carbonSteps": [{"limitWatts": 5}]}, "aboveGramsPerKWh"),
    ],
)
def test_the_schema_refuses_an_invalid_budget(cluster, spec, complaint):
    with pytest.raises(KubeError, match=complaint):
        cluster.post(BUDGETS, manifest(**spec))
    window = {"limitWatts": 5, "start": "22:00", "end": "06:00", "days": ["Fri"]}
    assert cluster.post(BUDGETS, manifest(timeZone="America/New_York", windows=[window]))


def test_a_cap_that_an_earlier_agent_saw_fail_is_not_counted_on(cluster, rack):
    rack.limit_to(HOST + sum(FLOOR) + 160)
    eventually(lambda: rack.limits() == (108, 108, 319, 215))
    rack.agent.kill()
    seen = {"capWatts": 108, "drawWatts": 160, "seenAt": format_time(time.time())}
    ignored = {"cpu": {"ignoredCaps": [{"device": "package-1", **seen}]}}
    cluster.patch(f"{HARDWARE}/n1/status", {"status": ignored})
    rack.start_agent()

    eventually(lambda: rack.status()["floorWatts"] == HOST + 2 * 165 + 2 * 200)
    eventually(lambda: sum(rack.limits()[2:]) <= 860 - HOST - 2 * 165)
    eventually(lambda: "a cap does not bind: n1." in rack.status()["conditions"][0]["message"])
    reported = eventually(lambda: cluster.get(f"{TWINS}/n1")["status"]["controlStatus"]["cpu"])
    assert (reported["result"], "does not bind" in reported["message"]) == ("blocked", True)

    # The CPUs are paid for at their rating, so they are held down only while the budget is over.
    rack.limit_to(HOST + 2 * 165 + 2 * 200)
    eventually(lambda: rack.limits() == (165, 165, 200, 200))
    rack.limit_to(HOST + sum(FLOOR))
    eventually(lambda: rack.limits() == FLOOR)
