"""Short stories in which one safeguard keeps a promise, told with it and without it."""

from asyncio import sleep

import pytest

from joulie.api import labels
from joulie.api.times import format_time
from joulie.control.budgets import allocator, shares
from joulie.control.consolidation import steps
from joulie.control.consolidation.evictor import Evictor
from joulie.control.consolidation.movable import MovablePods
from joulie.control.deferral import pacing
from joulie.controller.energy.store import AccountStore
from joulie.controller.sleep.controller import NodePowerController
from joulie.sim.world.sleep import PowerState
from tests.faults.virtual.channels import CUT_OFF, LATE, SLOW, UNANSWERED
from tests.faults.virtual.cluster import Workload, work
from tests.faults.virtual.episode import Episode
from tests.faults.virtual.faults import KILLED, LATE_POD, SKEWED, Injector
from tests.faults.virtual.people import budget_manifest
from tests.faults.virtual.servers import BUDGETS, NO_READINGS
from tests.faults.virtual.services import DISK_FULL, SLEEP_RECHECK_S
from tests.faults.virtual.world import CONTROLLER, Fault

RACK_A = BUDGETS[0]


def keep_rack_a_awake(episode, limit):
    episode.cluster.store.create("PowerBudget", budget_manifest(RACK_A, limit))
    for name in RACK_A.nodes:
        episode.cluster.store.patch("Node", name, {"metadata": {"labels": {labels.SLEEP: None}}})


async def a_pod_is_bound_unseen(episode):
    Injector(episode.world, episode.cluster, episode.processes)
    episode.world.arm(Fault(LATE_POD, "scheduler", 60, seconds=1))
    episode.world.arm(Fault(LATE, CONTROLLER, 60, "Pod", seconds=60))
    await sleep(45)


async def watts_move_from_a_node_that_hears_late(episode):
    keep_rack_a_awake(episode, 2200)
    await sleep(12)
    for name in RACK_A.nodes[1:]:
        episode.world.arm(Fault(LATE, name, 60, "NodeHardware", seconds=3))
    fast = Workload("fast", work("fast", 190, performance=True), 1, seconds=60)
    episode.cluster.bind_late(fast, RACK_A.nodes[0], 0)
    await sleep(8)


async def an_account_is_stored_but_the_answer_is_lost(episode):
    episode.world.arm(Fault(UNANSWERED, CONTROLLER, 40, "EnergyAccount"))
    await sleep(65)


async def a_node_with_two_replicas_is_emptied(episode):
    episode.cluster.add(Workload("web", work("web", 4, owner="web", service=True), 18))
    episode.world.arm(Fault(LATE, CONTROLLER, 60, "Pod", seconds=1))
    await sleep(55)


async def the_controller_is_away_at_a_deadline(episode):
    spec = {"start": episode.world.stamp, "end": format_time(episode.world.epoch + 3600)}
    response = {"metadata": {"name": "grid"}, "spec": spec | {"targetWatts": 1}}
    episode.cluster.store.create("DemandResponse", response)
    notes = {labels.START_WITHIN: "40s"}
    episode.cluster.add(Workload("held", work("held", 1), 1, 10), notes, suspend=True)
    await sleep(35)
    episode.world.strike(Fault(KILLED, CONTROLLER, 45))
    episode.processes[CONTROLLER].kill()
    await sleep(8)


def without_awaiting_replacements(monkeypatch):
    monkeypatch.setattr(MovablePods, "can_go_now", lambda *_: True)
    monkeypatch.setattr(Evictor, "_await", lambda _, _name, r, _pod, now: steps.replaced(r, now))


def without_a_margin(monkeypatch):
    monkeypatch.setattr(pacing, "_MARGIN", 0)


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
        (a_node_with_two_replicas_is_emptied, without_awaiting_replacements, "disruption budget"),
        (the_controller_is_away_at_a_deadline, without_a_margin, "held Job"),
        (watts_move_from_a_node_that_hears_late, without_waiting_for_confirmations, "power budget"),
        (an_account_is_stored_but_the_answer_is_lost, without_clipping_what_is_stored, "energy"),
    ],
)
def test_a_promise_breaks_without_its_safeguard(monkeypatch, story, remove, promise):
    assert broken_in(story) == set()
    remove(monkeypatch)
    assert broken_in(story) == {promise}


async def until(holds, step):
    for _ in range(1000):
        if holds():
            return
        await sleep(step)
    pytest.fail("what the story waits for does not happen")


def until_closing(episode, name):
    taints = episode.cluster.taints
    return until(lambda: any(each["key"] == labels.SLEEP_TAINT for each in taints(name)), step=0.1)


def bind_a_pod(episode, name, seconds):
    assert episode.cluster.bind_late(Workload("late", work("late", 1), 1, 60), name, seconds)


@pytest.mark.parametrize("cause", [SLOW, SKEWED])
def test_a_binding_has_the_whole_recheck_from_when_the_taint_is_stored(cause):
    async def story(episode):
        await sleep(10)
        fault = Fault(cause, CONTROLLER, 100, "Node", seconds=SLEEP_RECHECK_S)
        episode.world.arm(fault)
        await until_closing(episode, "cpu-3")
        fault.until = 0
        if cause == SKEWED:
            episode.world.strike(fault)
            episode.processes[CONTROLLER].skew = 30
        bind_a_pod(episode, "cpu-3", SLEEP_RECHECK_S - 2)
        await sleep(SLEEP_RECHECK_S + 2)
        assert episode.cluster.servers["cpu-3"].state is PowerState.ON

    assert broken_in(story) == set()


def test_a_pod_that_comes_while_the_shutdown_is_being_recorded_stops_it():
    async def story(episode):
        await until_closing(episode, "cpu-3")
        await sleep(1)
        episode.world.arm(Fault(SLOW, CONTROLLER, 60, "Node", seconds=8))
        bind_a_pod(episode, "cpu-3", SLEEP_RECHECK_S + 3)
        await sleep(SLEEP_RECHECK_S + 12)

    assert broken_in(story) == set()


@pytest.mark.parametrize("reboots", [False, True])
def test_an_agent_that_starts_cut_off_uses_an_outdated_ceiling_only_after_a_reboot(reboots):
    async def story(episode):
        world, server = episode.world, episode.cluster.servers["cpu-0"]
        keep_rack_a_awake(episode, 2700)
        await sleep(12)
        on_file = server.limit_watts
        world.arm(Fault(DISK_FULL, "cpu-0", world.now + 5))
        episode.cluster.store.patch("PowerBudget", RACK_A.name, {"spec": {"limitWatts": 1800}})
        await sleep(5)
        confirmed = server.limit_watts
        assert confirmed < on_file < server.rated_watts
        world.arm(Fault(CUT_OFF, "cpu-0", 100))
        server.boot(1) if reboots else episode.processes["cpu-0"].start()
        await sleep(12)
        assert server.limit_watts == (on_file if reboots else confirmed)

    assert broken_in(story) == set()


def test_a_recovery_of_the_accounts_waits_while_prometheus_fails():
    async def story(episode):
        world, controller = episode.world, episode.processes[CONTROLLER]
        await sleep(35)
        controller.kill()
        await sleep(60)
        controller.start()
        await until(lambda: "accounting from" in "".join(world.trace[-20:]), step=0.005)
        world.arm(Fault(NO_READINGS, CONTROLLER, world.now + 5))
        await sleep(35)
        episode.checker.check_energy(begun_by=1, skew=0)

    assert broken_in(story) == set()
