"""The guarantee, over random trees and loads, with messages that are lost, late or reordered."""

import dataclasses
import math
import random

import pytest
from msgspec.structs import replace

from joulie.control.budgets import allocator, shares
from joulie.control.budgets.ratings import NodeLoad
from tests.budgets.site import TICK, Server, Site, budget


def random_load(chance, server):
    gpus, fast = chance.randint(0, server.gpus), chance.random() < 0.3
    return NodeLoad(chance.uniform(0, 64), gpus, int(fast), gpus * fast)


def random_server(chance):
    rack = chance.randrange(4)
    labels = {"rack": f"r{rack}", "row": f"w{rack // 2}", "feed": chance.choice("ab")}
    server = Server(labels, chance.choice((0, 2, 8)), cappable_cpus=chance.random() < 0.8)
    server.load = random_load(chance, server)
    return server


def random_limit(chance, site, spec):
    servers = site.under(spec)
    floor, rated = (sum(getattr(s, figure) for s in servers) for figure in ("floor", "rated"))
    return replace(spec, limit_watts=1 + floor + chance.uniform(-0.1, 1.1) * (rated - floor))


def campaign(seed):
    """Gives the number of moments at which a budget was binding, and held to its limit."""
    chance = random.Random(seed)
    scopes = [{}, {"feed": "a"}, {"row": "w0"}, {"row": "w1"}]
    scopes += [{"rack": f"r{rack}"} for rack in range(4)]
    site = Site({f"n{i}": random_server(chance) for i in range(chance.randint(2, 9))}, [])
    site.budgets = [random_limit(chance, site, budget(1, **s)) for s in chance.sample(scopes, 5)]

    def sound():
        return chance.uniform(0, 0.5)

    def dead():
        return math.inf

    def faulty():
        return chance.choice((0.0, chance.uniform(0, 4), chance.uniform(0, 30), math.inf))

    binding = 0
    for _ in range(4):
        row = chance.randrange(len(site.budgets))
        site.budgets[row] = random_limit(chance, site, site.budgets[row])
        site.servers[f"n{len(site.servers)}"] = random_server(chance)
        broken = chance.sample(list(site.servers.values()), chance.randint(0, 2))
        for server in site.servers.values():
            server.delay = sound
        for server in broken:
            server.delay = chance.choice((faulty, dead))
        within = [False] * len(site.budgets)
        for step in range(round(20 / TICK)):
            server = chance.choice(list(site.servers.values()))
            server.load = random_load(chance, server)
            if step * TICK > 10 and chance.random() < 0.03:
                site.restart_controller()
                if server.held[0] and chance.random() < 0.5:  # and its NodeHardware is deleted
                    server.stored, server.generation = None, server.generation + 1
            site.tick()
            for row, spec in enumerate(site.budgets):
                worst, servers = site.worst(spec), site.under(spec)
                assert worst <= site.outcome.allocation.allocated[row] + 1e-3, "status too low"
                floor = sum(s.floor if s.delay is sound else s.rated for s in servers)
                if within[row] or (step * TICK >= 10 and floor <= spec.limit_watts):
                    assert worst <= spec.limit_watts, "over the limit"
                    binding += sum(s.rated for s in servers) > spec.limit_watts
                within[row] = (
                    site.outcome.allocation.allocated[row] <= spec.limit_watts or within[row]
                )
    return binding


@pytest.mark.slow
def test_the_guarantee_never_breaks():
    assert sum(campaign(seed) for seed in range(12)) > 3000


def test_it_breaks_if_watts_are_handed_on_before_they_are_confirmed(monkeypatch):
    def trusting(links, limits, host_overhead_watts, domains, off, reserved):
        trusted = domains._replace(committed=domains.issued)
        return shares.allocate(links, limits, host_overhead_watts, trusted, off, reserved)

    monkeypatch.setattr(allocator, "allocate", trusting)
    with pytest.raises(AssertionError):
        list(map(campaign, range(12)))


def test_it_breaks_if_a_silent_agent_is_waited_for(monkeypatch):
    def is_kept():
        site = Site({"dead": Server(), "live": Server()}, [budget(10_000)])
        site.run(2)
        site.servers["dead"].delay = lambda: math.inf
        site.budgets = [budget(Server().rated + Server().floor)]
        site.run(10)
        return site.worst(site.budgets[0]) <= site.budgets[0].limit_watts

    assert is_kept()
    monkeypatch.setattr(allocator, "CONFIRMATION_TIMEOUT", math.inf)
    assert not is_kept()


def test_passing_over_the_settled_nodes_changes_no_ceiling(monkeypatch):
    plan = allocator.BudgetAllocator.plan

    def history(*, every_node):
        seen = []

        def recorded(self, table, limits, now):
            if every_node:
                self._under_way.update(node.name for node in table.nodes)
            outcome = plan(self, table, limits, now)
            comparable = dataclasses.replace(outcome, allocation=None, over=list(outcome.over))
            seen.append((comparable, list(outcome.allocation.allocated)))
            return outcome

        monkeypatch.setattr(allocator.BudgetAllocator, "plan", recorded)
        campaign(1)
        return seen

    assert history(every_node=False) == history(every_node=True)
