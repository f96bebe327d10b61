"""The selftest and the agent keep out of each other's way, and the agent cleans up after it."""

import pytest

from joulie.agent.journal import JournalFile
from joulie.agent.selftest_lock import SelftestLock
from joulie.agent.settings import Settings
from joulie.api.errors import JoulieError
from joulie.api.hardware import Ceiling, JournalEntry, JournalRecord
from joulie.config.settings import load
from joulie.nodecontrol.desired_state import DesiredState
from joulie.selftest.node import NodeUnderTest, lock_node, settings_from
from joulie.selftest.processors import Timer
from tests.agent.rig import Rig, cpu_watts
from tests.selftest.lab import XEON, verdicts
from tests.support.machine import MICRO, Machine, number

CEILING = Ceiling("c1", cpu_watts_per_socket=100)


@pytest.fixture
def machine(scratch, monkeypatch):
    machine = Machine(scratch / "machine")
    machine.cpus(sockets=1)
    machine.limit = machine.zone("intel-rapl:0", "package-0") / "constraint_0_power_limit_uw"
    machine.policy(0)
    machine.nvidia(0)
    for name, value in (machine.environ | {"GPU_TOOL_TIMEOUT": "60s"}).items():
        monkeypatch.setenv(name, value)
    machine.settings = settings_from(machine.environ | {"GPU_TOOL_TIMEOUT": "60s"})
    return machine


def agent_on(machine, **environ):
    rig = Rig(machine, environ)
    lock = SelftestLock(load(Settings, machine.environ | {"NODE_NAME": "n1"} | environ))
    rig.controls = {c.name: c for c in lock.around([*rig.controls.values()], rig.journal)}
    return rig


async def lower_everything(machine):
    node = NodeUnderTest(machine.settings, Timer())
    values = ({"cpu0": 120}, {"cpu0": 1500}, {"gpu0": 250}, {"gpu0": 40})
    for limit, value in zip(node.limits, values, strict=True):
        assert await limit.apply(value) == value
    return node


async def test_the_agent_writes_nothing_during_a_selftest_and_keeps_the_true_original(machine):
    agent = agent_on(machine)
    await agent.cpu(None)
    with lock_node(machine.settings):
        node = await lower_everything(machine)
        assert (await agent.cpu(None)).result == "none"
        assert (await agent.cpu(cpu_watts(100))).result == "blocked"
        assert number(machine.limit) == 120 * MICRO
        assert await node.restore() == []
    # This pass discovered the selftest's limit, and gets to write only now.
    await agent.controls["cpu"].enforce(DesiredState(None, ceiling=CEILING))
    assert number(machine.limit) == 100 * MICRO
    await agent.cpu(None)
    assert number(machine.limit) == 165 * MICRO


async def test_an_agent_that_starts_during_a_selftest_blocks_only_what_is_asked_for(machine):
    with lock_node(machine.settings):
        agent = agent_on(machine)
        results = {name: await agent.run(name, cpu_watts(100)) for name in agent.controls}
    assert {name: each.result for name, each in results.items() if each} == {"cpu": "blocked"}


async def test_the_agent_gives_back_what_a_killed_selftest_left(machine):
    before = machine.files()
    await lower_everything(machine)
    lowered = machine.files()
    assert len(lowered.items() - before.items()) == 4
    for environ, files in (({"SIMULATE_ONLY": "true"}, lowered), ({}, before)):
        agent = agent_on(machine, **environ)
        for control in agent.controls:
            await agent.run(control, None)
        assert machine.files() == files
    assert agent.journal.entries() == {}
    assert NodeUnderTest(machine.settings, Timer()).changed_settings == 0


def agent_holds(lab, **record):
    lab.agent = JournalFile(lab.settings.state_dir, "n-0")
    lab.agent.claim()
    lab.agent.save(JournalRecord(1, 1, "node", **record))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"entries": (JournalEntry(("gpu/limit/x",), "1"),)}, "label it joulie.io/reserved=true"),
        ({"ceiling": CEILING}, "a power budget has a ceiling"),
        ({}, "too old to wait"),
    ],
)
def test_a_node_that_an_agent_may_write_is_refused(lab, record, message):
    lab.start(XEON)
    agent_holds(lab, **record)
    with pytest.raises(JoulieError, match=message):
        lab.run(confirm=pytest.fail)


def test_it_runs_beside_an_agent_but_gives_way_to_a_budget(lab):
    lab.start(XEON)
    SelftestLock(lab.settings)
    agent_holds(lab)
    assert lab.run().proves_limits
    budgeted = JournalRecord(1, 2, "node", ceiling=CEILING)
    lab.each_tick = lambda: lab.limits() != lab.found and lab.agent.save(budgeted)
    report = lab.run()
    assert "power budget" in report.stopped_early
    assert set(verdicts(report).values()) == {"inconclusive"}
    assert not lab.changed()
