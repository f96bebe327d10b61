"""What the budget planner makes of the cluster's state."""

import pytest
from msgspec.structs import replace

from joulie.api.budgets import PowerBudget
from joulie.api.core import ObjectMeta
from joulie.api.hardware import Ceiling, HeldCeiling
from joulie.api.twin import SleepStatus
from joulie.control.budgets.planner import BudgetPlanner
from joulie.control.budgets.ratings import NodeLiveness
from joulie.control.readings import Readings
from joulie.sim.replay.objects import with_sleep
from tests.budgets.site import budget
from tests.support.control import Cluster, cpu_node, pod


class Budgeted(Cluster):
    """One node under one budget."""

    def __init__(self):
        super().__init__([cpu_node()])
        self.state.set_budget("all", PowerBudget(ObjectMeta("all"), spec=budget(1000)))
        self.budgets = BudgetPlanner(self.state, 60, "term")

    def ceilings(self):
        return self.budgets.plan(Readings(), self.now, self.now)

    def confirm(self, ceiling):
        info = self.info(0)
        held = HeldCeiling(ceiling.id, 2, node_boot_id=info.node.boot_id)
        status = replace(info.hardware.status, cpu=replace(info.hardware.status.cpu, ceiling=held))
        spec = replace(info.hardware.spec, ceiling=ceiling)
        self.state.set_hardware(info.name, replace(info.hardware, spec=spec, status=status))


def test_a_confirmation_counts_until_the_next_boot():
    cluster = Budgeted()
    cluster.confirm(*cluster.ceilings().ceilings.values())
    assert cluster.ceilings().statuses["all"].allocated_watts <= 1000
    cluster.boot(0)
    assert cluster.ceilings().statuses["all"].allocated_watts == 300 + 2 * 400


@pytest.mark.parametrize(
    ("phase", "liveness"), [("asleep", NodeLiveness.OFF), ("waking", NodeLiveness.DORMANT)]
)
def test_a_node_sleeps_on_without_its_twin(phase, liveness):
    cluster = Budgeted()
    info = cluster.info(0)
    record = SleepStatus(phase, power="off", boot_id=info.node.boot_id)
    cluster.state.set_node(info.name, with_sleep(info.node, record))
    assert cluster.ceilings().table.nodes[0].liveness is liveness


def test_nothing_is_allocated_again_until_something_changes():
    cluster = Budgeted()
    cluster.confirm(*cluster.ceilings().ceilings.values())
    settled = cluster.ceilings()
    cluster.now += 600
    assert cluster.ceilings() is settled
    cluster.bind(pod(cores=100), 0)
    assert cluster.ceilings().outcome is not settled.outcome


def test_a_node_that_leaves_its_last_budget_has_its_ceiling_lifted():
    cluster = Budgeted()
    cluster.confirm(*cluster.ceilings().ceilings.values())
    cluster.state.set_budget("all", None)
    (lift,) = cluster.ceilings().ceilings.values()
    assert lift == Ceiling(lift.id)
    cluster.confirm(lift)
    assert cluster.ceilings().ceilings == {}
