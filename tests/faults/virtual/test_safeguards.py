"""Short stories in which one safeguard keeps a promise, told with it and without it."""

from asyncio import sleep

import pytest

from joulie.control.budgets import allocator, shares
from joulie.controller.energy.store import AccountStore
from joulie.controller.sleep.controller import NodePowerController
from tests.faults.virtual.channels import LATE, UNANSWERED
from tests.faults.virtual.cluster import Workload, work
from tests.faults.virtual.episode import Episode
from tests.faults.virtual.faults import LATE_POD, Injector
from tests.faults.virtual.people import budget_manifest
from tests.faults.virtual.servers import BUDGETS
from tests.faults.virtual.world import CONTROLLER, Fault

RACK_A = BUDGETS[0]


async def a_pod_is_bound_unseen(episode):
    Injector(episode.world, episode.cluster, episode.processes)
    episode.world.arm(Fault(LATE_POD, "scheduler", 60, seconds=1))
    episode.world.arm(Fault(LATE, CONTROLLER, 60, "Pod", seconds=60))
    await sleep(45)


async def watts_move_from_a_node_that_hears_late(episode):
    episode.cluster.store.create("PowerBudget", budget_manifest(RACK_A, 2200))
    for name in RACK_A.nodes:
        episode.cluster.store.patch(
            "Node", name, {"metadata": {"labels": {"joulie.io/sleep": None}}}
        )
    await sleep(12)
    for name in RACK_A.nodes[1:]:
        episode.world.arm(Fault(LATE, name, 60, "NodeHardware", seconds=3))
    fast = Workload("fast", work("fast", 190, performance=True), 1, seconds=60)
    episode.cluster.bind_late(fast, RACK_A.nodes[0], 0)
    await sleep(8)


async def an_account_is_stored_but_the_answer_is_lost(episode):
    episode.world.arm(Fault(UNANSWERED, CONTROLLER, 40, "EnergyAccount"))
    await sleep(65)


def without_the_last_look(monkeypatch):
    async def nothing(*_):
        return ""

    monkeypatch.setattr(NodePowerController, "_last_look", nothing)


def without_waiting_for_confirmations(monkeypatch):
    def trusting(links, limits, host_watts, domains, **more):
        trusted = domains._replace(committed=domains.issued)
        return shares.allocate(links, limits, host_watts, trusted, **more)

    monkeypatch.setattr(allocator, "allocate", trusting)


def without_clipping_what_is_stored(monkeypatch):
    clip, put = AccountStore._clip, AccountStore._put

    async def put_and_note(store, *args):
        store.has_put = await put(store, *args)
        return store.has_put

    def clip_only_after_an_answer(store, cursor):
        if vars(store).pop("has_put", None):
            clip(store, cursor)

    monkeypatch.setattr(AccountStore, "_put", put_and_note)
    monkeypatch.setattr(AccountStore, "_clip", clip_only_after_an_answer)


def broken_in(story):
    async def told():
        episode.start()
        await story(episode)

    episode = Episode(0)
    findings = episode.run(told())
    assert episode.world.effective
    return {promise for promise, _ in findings.broken}


@pytest.mark.parametrize(
    ("story", "remove", "promise"),
    [
        (a_pod_is_bound_unseen, without_the_last_look, "shutdown"),
        (watts_move_from_a_node_that_hears_late, without_waiting_for_confirmations, "power budget"),
        (an_account_is_stored_but_the_answer_is_lost, without_clipping_what_is_stored, "energy"),
    ],
)
def test_a_promise_breaks_without_its_safeguard(monkeypatch, story, remove, promise):
    assert broken_in(story) == set()
    remove(monkeypatch)
    assert broken_in(story) == {promise}
