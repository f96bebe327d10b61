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
    """Nodes under one budget."""

    def __init__(self, nodes=1, limit=1000):
        super().__init__([cpu_node() for _ in range(nodes)])
        self.state.set_budget("all", PowerBudget(ObjectMeta("all"), spec=budget(limit)))
        self.budgets = BudgetPlanner(self.state, 60, "term")

    def ceilings(self, **options):
        return self.budgets.plan(Readings(), self.now, self.now, **options)

    def confirm(self, ceiling, row=0):
        info = self.info(row)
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


def test_a_node_whose_watts_went_elsewhere_as_it_began_to_wake_waits_to_get_them_back():
    cluster = Budgeted(nodes=2, limit=1150)
    sleeper = cluster.info(1)

    def enter(phase):
        record = SleepStatus(phase, power="off", boot_id=sleeper.node.boot_id)
        cluster.state.set_node(sleeper.name, with_sleep(sleeper.node, record))
        return cluster.ceilings()

    def limit(watts):
        metadata = ObjectMeta("all", generation=watts)
        cluster.state.set_budget("all", PowerBudget(metadata, spec=budget(watts)))

    def confirmed(plan):
        cluster.confirm(plan.ceilings[cluster.names[0]])
        return cluster.ceilings()

    assert not confirmed(enter("asleep")).has_watts_for(sleeper.name)
    limit(1500)
    waking = enter("waking")
    assert waking.statuses["all"].allocated_watts > 1500
    assert not waking.has_watts_for(sleeper.name)
    assert confirmed(waking).has_watts_for(sleeper.name)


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


def test_a_budget_follows_its_nodes_labels_and_their_removal():
    cluster = Budgeted()
    state, info = cluster.state, cluster.info(0)
    state.set_budget("all", PowerBudget(ObjectMeta("all"), spec=budget(1000, rack="a")))
    assert cluster.ceilings().statuses["all"].nodes == 0
    metadata = replace(info.node.metadata, labels=info.node.metadata.labels | {"rack": "a"})
    state.set_node(info.name, replace(info.node, metadata=metadata))
    assert cluster.ceilings().statuses["all"].nodes == 1
    for remove in (state.set_node, state.set_hardware, state.set_twin):
        remove(info.name, None)
    assert cluster.ceilings().statuses["all"].nodes == 0


def test_a_new_leader_moves_no_watts_on_half_a_list_of_pods_but_keeps_the_limit():
    cluster = Budgeted(nodes=2, limit=1700)
    work = cluster.bind(pod(cores=100, performance=True), 0)
    for row, ceiling in enumerate(cluster.ceilings().ceilings.values()):
        cluster.confirm(ceiling, row)
    assert cluster.ceilings().ceilings == {}

    cluster.end(work)
    cluster.budgets = BudgetPlanner(cluster.state, 60, "next")
    assert cluster.ceilings(listing_pods=True).ceilings == {}
    assert cluster.ceilings().ceilings

    cluster.state.set_budget("all", PowerBudget(ObjectMeta("all"), spec=budget(1300)))
    cluster.budgets = BudgetPlanner(cluster.state, 60, "third")
    lowered = cluster.ceilings(listing_pods=True).ceilings.values()
    assert len(lowered) == 2
    assert sum(300 + 2 * each.cpu_watts_per_socket for each in lowered) <= 1300
