"""Where the watts go."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from joulie.api.pods import Demand
from joulie.api.units import WattRange
from joulie.config.catalog import builtin_catalog
from joulie.control.budgets.coverage import Membership
from joulie.control.budgets.ratings import NodeLiveness, NodeLoad, rate
from joulie.control.budgets.schedule import LimitInForce
from joulie.control.budgets.shares import fill
from joulie.control.budgets.status import budget_statuses
from joulie.control.facts import NodeFacts
from tests.budgets.site import Server, Site, budget

BUSY, FAST = NodeLoad(8, 4), NodeLoad(8, 4, 1, 4)
FLOOR = Server().floor


def settled(limit, **loads):
    site = Site({name: Server(load=load) for name, load in loads.items()}, [budget(limit)])
    site.run(5)
    return site


def gpu_watts(site):
    return {name: server.gpu_watts for name, server in site.servers.items()}


def conditions(site):
    limits = [LimitInForce(spec.limit_watts, "") for spec in site.budgets]
    (status,) = budget_statuses(
        site.table,
        site.outcome,
        limits,
        limits,
        np.full(len(site.servers), math.nan),
        released=False,
    )
    return status.conditions


def test_performance_pods_are_squeezed_last_and_equals_alike():
    site = settled(4 * FLOOR + 1600, a=BUSY, b=BUSY, fast=FAST, idle=NodeLoad())
    assert gpu_watts(site) == {"a": 1200, "b": 1200, "fast": 1600, "idle": 800}


def test_standard_pods_cards_beside_a_performance_pod_are_not_served_first():
    mixed = Server(load=FAST._replace(performance_gpus=1), standard_watts=600)
    site = Site({"mixed": mixed, "fast": Server(load=FAST)}, [budget(2 * FLOOR + 1000)])
    site.run(5)
    assert gpu_watts(site) == {"mixed": 992, "fast": 1600}  # in steps of 16 W


@pytest.mark.parametrize(
    ("cores", "expected"),
    [(0, [450, 450]), (0.001, [450, 450]), (0.5, [498, 396]), (1, [600, 300])],
)
def test_a_performance_pod_claims_cpu_watts_by_its_request(cores, expected):
    claimed = NodeLoad.of([Demand(performance=True, cores=cores), Demand(cores=64 - cores)])
    site = settled(2 * FLOOR + 300, claimed=claimed, other=NodeLoad(64))
    assert [server.cpu_watts for server in site.servers.values()] == expected


def test_a_tiny_performance_pod_that_burns_its_whole_node_is_not_served_first():
    burning = NodeLoad.of([Demand(performance=True, cores=0.001)])._replace(measured_watts=600)
    servers = {"tiny": Server(gpus=0, load=burning), "busy": Server(gpus=0, load=NodeLoad(64))}
    site = Site(servers, [budget(2 * Server(gpus=0).floor + 300)])
    site.run(5)
    assert [server.cpu_watts for server in servers.values()] == [450, 450]


@pytest.mark.parametrize(("cards", "in_full"), [(0.01, False), (1 / 7, True), (1, True)])
def test_a_performance_pod_with_a_real_share_of_a_card_has_its_whole_node(cards, in_full):
    pods = [Demand(performance=True, cores=0.001, gpus=cards), Demand(cores=64, gpus=4 - cards)]
    site = settled(2 * FLOOR + 1100, claimed=NodeLoad.of(pods), other=NodeLoad(64, 4))
    claimed, other = site.servers.values()
    assert (claimed.worst == claimed.rated) == in_full
    assert in_full or claimed.worst - other.worst < 80


def test_watts_follow_the_work_between_nodes_and_between_cpus_and_gpus():
    site = settled(2 * FLOOR + 300, a=BUSY, b=NodeLoad())
    a, b = site.servers.values()
    assert (a.gpu_watts, b.cpu_watts) == (1088, 300)
    a.load, b.load = NodeLoad(), NodeLoad(cores=64)
    site.run(5)
    assert (a.gpu_watts, b.cpu_watts) == (800, 600)


def test_a_node_is_given_no_more_than_its_policy_lets_it_use():
    site = settled(2 * FLOOR + 960, eco=BUSY._replace(gpu_cap=0.6), other=BUSY)
    assert gpu_watts(site) == {"eco": 960, "other": 1600}


def test_small_changes_of_load_move_nothing():
    site = settled(20 * FLOOR + 9000, **{f"n{i}": NodeLoad(48, 4) for i in range(20)})
    chance = random.Random(1)
    for _ in range(100):
        before = site.writes
        chance.choice(list(site.servers.values())).load = NodeLoad(chance.uniform(46, 50), 4)
        site.run(1)
        assert site.writes == before


def test_a_rack_that_is_full_leaves_the_sites_watts_to_another():
    servers = {rack: Server({"rack": rack}, load=BUSY) for rack in "ab"}
    site = Site(servers, [budget(2 * FLOOR + 960), budget(FLOOR + 160, rack="a")])
    site.run(5)
    assert gpu_watts(site) == {"a": 960, "b": 1600}


def test_too_tight_puts_all_at_the_floor_and_names_the_watts_missing():
    site = settled(2 * FLOOR - 250, a=FAST, b=BUSY)
    assert site.worst(site.budgets[0]) == 2 * FLOOR
    guaranteed, feasible = conditions(site)
    assert (guaranteed.status, feasible.status) == ("False", "False")
    assert feasible.message.startswith("250 W are missing")


@pytest.mark.parametrize(
    "fault", [{"liveness": NodeLiveness.NO_AGENT}, {"delay": lambda: math.inf}]
)
def test_a_node_that_does_not_answer_counts_at_its_rating(fault):
    limit = FLOOR + Server().rated
    site = Site({"gone": Server(**fault), "live": Server(load=FAST)}, [budget(limit)])
    site.run(10)
    assert site.servers["live"].worst == FLOOR
    guaranteed, _ = conditions(site)
    assert guaranteed.status == "True"
    assert guaranteed.message.endswith("for want of a live agent: gone.")


@pytest.mark.parametrize("delay", [1.5, 3.0])
def test_agents_that_answer_slowly_come_to_rest(delay):
    chance = random.Random(1)
    servers = {
        f"n{i}": Server(
            load=BUSY if i % 2 else NodeLoad(), delay=lambda: delay + chance.random() / 2
        )
        for i in range(10)
    }
    site = Site(servers, [budget(10 * FLOOR + 2000)])
    site.run(60)
    servers["n0"].load, servers["n1"].load = BUSY, NodeLoad()
    site.run(60)
    before = site.writes
    site.run(60)
    assert site.writes == before
    assert servers["n0"].gpu_watts > servers["n1"].gpu_watts


def test_while_many_answers_are_late_only_a_budget_that_is_over_gets_ceilings():
    late = {f"n{i}": Server({"rack": "late"}, load=BUSY) for i in range(64)}
    a, b = Server({"rack": "own"}, load=BUSY), Server({"rack": "own"})
    site = Site(late | {"a": a, "b": b}, [budget(64 * FLOOR, rack="late")])
    site.budgets.append(budget(2 * FLOOR + 400, rack="own"))
    site.run(2)
    for server in late.values():
        server.delay = lambda: math.inf
    site.budgets[0] = budget(64 * a.rated, rack="late")
    site.run(3)

    a.load, b.load = b.load, a.load
    site.run(2)
    assert (a.gpu_watts, b.gpu_watts) == (1200, 800)
    site.budgets[1] = budget(2 * FLOOR + 320, rack="own")
    site.run(2)
    assert (a.gpu_watts, b.gpu_watts) == (800, 800)
    site.run(25)  # by then the others count as lost, and hold nobody up
    assert (a.gpu_watts, b.gpu_watts) == (800, 1120)


def test_a_cut_goes_out_before_watts_that_only_move():
    moving = {name: Server({"rack": "a"}, load=BUSY) for name in ("a1", "a2")}
    site = Site(moving | {"b": Server({"rack": "b"})}, [budget(2 * FLOOR + 400, rack="a")])
    site.budgets.append(budget(FLOOR + 400, rack="b"))
    site.run(2)
    moving["a1"].load, site.budgets[1] = NodeLoad(), budget(FLOOR, rack="b")
    site.tick()
    assert list(site.outcome.unsent) == ["b", "a1"]


def test_a_node_that_falls_silent_counts_at_its_ceiling_and_later_at_its_rating():
    site = settled(2 * FLOOR + 1200, gone=BUSY, live=BUSY)
    gone = site.servers["gone"]
    gone.delay, gone.load = lambda: math.inf, NodeLoad()
    site.run(10)
    assert site.outcome.allocation.floor[0] == FLOOR + gone.worst < FLOOR + gone.rated
    site.run(30)
    assert site.outcome.allocation.floor[0] == FLOOR + gone.rated


def test_a_slow_agent_is_sent_to_its_floor_when_the_others_cannot_make_room():
    site = settled(2 * FLOOR + 400, slow=BUSY, quick=BUSY)
    slow = site.servers["slow"]
    slow.delay, site.budgets = lambda: math.inf, [budget(2 * slow.rated)]
    site.run(5)
    slow.delay, site.budgets = lambda: 0.0, [budget(2 * FLOOR + 400)]
    site.tick()
    assert site.outcome.unsent["slow"].gpu_watts == 800


def test_a_sleeping_node_wakes_only_into_watts_that_have_been_given_back():
    site = settled(FLOOR + 1000, awake=BUSY)
    site.servers["off"] = Server(liveness=NodeLiveness.OFF)
    site.run(5)
    assert site.outcome.allocation.reserved.tolist() == [False, False]
    awake = site.servers["awake"]
    assert awake.gpu_watts == 1600

    awake.delay = lambda: 1.0
    site.budgets = [budget(2 * FLOOR)]
    site.tick()
    while awake.worst > FLOOR:
        assert not site.outcome.allocation.reserved[1]
        site.tick()
    site.run(2)
    assert site.outcome.allocation.reserved[1]


@pytest.mark.parametrize(
    ("facts", "stated", "lacks"),
    [
        (NodeFacts(True, "AMD_EPYC_9654", 2, 64, WattRange(0, 360)), {}, ""),
        (NodeFacts(True, "new", 2, 64, WattRange(0, 360)), {}, "hostWatts"),
        (NodeFacts(True, "new", 2, 64, WattRange(0, 360)), {"host_watts": 0}, "minCpuCapWatts"),
        (NodeFacts(False, "", 1, 64), {"host_watts": 99}, "unknownNodeWatts"),
        (NodeFacts(False, "", 1, 64), {"unknown_node_watts": 900}, ""),
    ],
)
def test_no_guarantee_rests_on_a_guess(facts, stated, lacks):
    spec = replace(budget(1), **{"host_watts": None} | stated)
    rating = rate(facts, 256, (None, None), builtin_catalog(), None, counted=True)
    assert rating.lacks(spec) == lacks
    assert rating.host_overhead_watts(spec) + rating.cpu.rated >= stated.get(
        "unknown_node_watts", 300
    )


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=False))
def test_no_share_could_rise_without_lowering_a_smaller_one(chance):
    covers = np.array([[chance.random() < 0.5 for _ in range(4)] for _ in range(6)])
    node, row = covers.nonzero()
    asked = np.array([chance.randint(1, 9) for _ in range(6)], float)
    room = np.array([chance.randint(0, 20) for _ in range(4)], float)
    share = fill(Membership(row, node, 4, 6), asked, room)
    used = (share * asked) @ covers
    assert (used <= room + 1e-9).all()
    for short in (share < 1).nonzero()[0]:
        full = (covers[short] & (used >= room - 1e-9)).nonzero()[0]
        assert any(share[short] >= share[covers[:, each]].max() - 1e-9 for each in full)


def test_gpus_whose_caps_do_not_bind_rise_to_their_rating_once_the_others_have_made_room():
    unbound, slow = Server(), Server(delay=lambda: 1.0)
    site = Site({"unbound": unbound, "slow": slow}, [budget(2 * slow.floor)])
    site.run(10)
    unbound.unbound_gpus = True
    site.run(10)
    assert unbound.gpu_watts == 800

    site.budgets = [budget(2 * slow.rated)]
    site.run(10)
    assert (unbound.worst, slow.worst) == (slow.rated, slow.rated)

    site.budgets = [budget(limit := slow.rated + slow.floor)]
    site.run(1)
    assert (unbound.gpu_watts, slow.worst) == (800, slow.rated)
    for _ in range(40):
        site.tick()
        assert unbound.gpu_watts == 800 or unbound.worst + slow.worst <= limit
    assert unbound.gpu_watts == 1600
