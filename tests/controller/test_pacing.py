"""When writes go out: the real writer, on a clock that the test supplies."""

import asyncio
import selectors
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.core import ObjectMeta
from joulie.api.hardware import NodeHardware
from joulie.api.hosts import Host
from joulie.api.times import parse_time
from joulie.api.twin import NodeTwin, TwinStatus
from joulie.control.planner import Planner
from joulie.control.readings import FacilityReadings, PowerHistory, Readings, SourceNames
from joulie.control.rollout import Step
from joulie.control.status import next_status
from joulie.controller.cache import MANAGED_BY, MANAGER
from joulie.controller.plan_diff import PlanDiff
from joulie.controller.writer import Writer
from joulie.kube.errors import error_for
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from tests.controller.harness import CPU, dependencies
from tests.support.cluster import NODES
from tests.support.control import START
from tests.support.waiting import eventually_async

NO_CLIENT = SimpleNamespace(now=lambda: START)  # for a cache that is filled by hand


def planner_of(deps):
    return Planner(deps.cache.state, deps.settings.planning, deps.settings.policy)


async def test_a_cap_waits_for_its_label_to_settle_and_yields_to_a_late_pod(fleet, cluster, kube):
    deps = dependencies(kube, Clock(monotonic=lambda: 100.0))
    diff = PlanDiff(deps)
    fleet.add("a", "b")
    async with in_background(*deps.cache.watches()):
        await eventually_async(deps.cache.can_plan)
        diff.plan = planner_of(deps).plan(Readings(), deps.clock.now())

        def owed():
            return {item.step: item for item in diff.items_for("b")}

        assert owed().keys() == {Step.LABEL_ECO}
        cluster.patch(f"{NODES}/b", {"metadata": {"labels": {labels.POWER_PROFILE: "eco"}}})
        cap = await eventually_async(lambda: owed()[Step.SET_SPEC])
        assert cap.not_before == 102

        cluster.add_pod("placed-just-before", performance=True, nodeName="b")
        await eventually_async(lambda: deps.cache.state.pods.performance_pods)
        assert diff.renewed(cap) is None


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock jumps to the next timer in place of waiting for it."""

    def __init__(self):
        self.elapsed = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self._jump
        super().__init__(selector)

    def time(self):
        return self.elapsed

    def _jump(self, timeout):
        self.elapsed += timeout and timeout + 1e-6
        return []


async def attempts_while_throttled(retry_after):
    loop, attempts = asyncio.get_running_loop(), []
    deps = dependencies(NO_CLIENT, Clock(lambda: START + loop.time(), loop.time))
    deps.cache.state.set_node("a", Host(ObjectMeta("a", labels={labels.MANAGED: "true"})))

    async def refuse(item, _):
        attempts.append((item.step, loop.time()))
        raise error_for(429, "too many requests", retry_after)

    writer, plan = Writer(deps, refuse, lambda: True), planner_of(deps).plan(Readings(), START)
    async with in_background(writer.run()):
        for _ in range(20):
            writer.resync(plan)
            await asyncio.sleep(1)
    return [at for step, at in attempts if step is attempts[0][0]]


@pytest.mark.parametrize(("asked", "pauses"), [(0, [0.25, 0.5]), (7, [7, 7])])
def test_a_throttled_write_waits_as_long_as_the_server_asks(asked, pauses):
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        attempts = runner.run(attempts_while_throttled(asked))
    assert np.diff(attempts[:3]) == pytest.approx(pauses, abs=0.01)


async def status_writes(nodes, restless, minutes):
    """The times of the writes, and the greatest age that any status reached."""
    loop = asyncio.get_running_loop()
    deps = dependencies(
        NO_CLIENT, Clock(lambda: START + loop.time(), loop.time), STATIC_HP_FRAC="1"
    )
    state, now, planner = deps.cache.state, deps.clock.now, planner_of(deps)
    rows = {f"n{row:04}": row for row in range(nodes)}
    tags = {labels.MANAGED: "true", labels.POWER_PROFILE: "performance"}
    owned = {labels.OWNED_LABEL: labels.POWER_PROFILE}
    for name in rows:
        state.set_node(name, Host(ObjectMeta(name, labels=tags, annotations=owned)))
        hardware = {"spec": {"nodeName": name}, "status": {"cpu": CPU}}
        state.set_hardware(name, msgspec.convert(hardware, NodeHardware))
    history = PowerHistory(deps.settings.power_source(SourceNames("http", "http", "http")))
    written, ages = [], []

    def measured_plan(minute):
        watts = np.where(np.arange(nodes) < restless, 300.0 + 200 * (minute % 2), 300.0)
        power = history.record(rows, watts, now(), loop.time())
        return planner.plan(Readings(power, FacilityReadings()), now())

    def store_status(twin, plan):
        name = twin.spec.node_name
        status = next_status(twin.status, plan.nodes[name].intent, plan.figures.of(name), now())
        state.set_twin(name, replace(twin, status=status))

    async def carry_out(item, plan):
        twin = state.nodes[item.name].twin
        written.append(loop.time())
        ages.append(now() - parse_time(twin.status.last_updated))
        store_status(twin, plan)

    plan = measured_plan(0)
    for name, planned in plan.nodes.items():
        metadata = ObjectMeta(name, labels={MANAGED_BY: MANAGER})
        store_status(NodeTwin(metadata, spec=planned.spec, status=TwinStatus()), plan)
    writer = Writer(deps, carry_out, lambda: True)
    async with in_background(writer.run()):
        for minute in range(1, minutes):
            await asyncio.sleep(60)
            writer.resync(measured_plan(minute))
        await asyncio.sleep(60)
    ages += [now() - parse_time(info.twin.status.last_updated) for info in state.nodes.values()]
    return np.array(written), max(ages)


@pytest.mark.slow
@pytest.mark.parametrize("restless", [0, 500, 5000])
def test_no_status_goes_stale_within_2000_writes_a_minute(restless):
    """Ten minutes of 5,000 nodes, with the same ones always wanting every spare write."""
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        written, oldest = runner.run(status_writes(5000, restless, minutes=10))
    assert oldest < 260
    assert (written.searchsorted(written + 60) - np.arange(len(written))).max() <= 2000
