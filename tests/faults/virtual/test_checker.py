"""Made-up breaches, in a cluster without Joulie. Each must break its promise, and no other."""

import itertools
from asyncio import sleep
from collections import defaultdict

import pytest

from joulie.api import labels
from joulie.api.times import format_time
from tests.faults.virtual import checker
from tests.faults.virtual.cluster import Workload, work
from tests.faults.virtual.episode import Episode
from tests.faults.virtual.servers import BOOT_S, LEAST_SOCKET_WATTS, STEADY
from tests.faults.virtual.world import CONTROLLER, Fault

RACK_A_FLOOR, RACK_A_RATED = 3 * (250 + 2 * LEAST_SOCKET_WATTS), 3 * (250 + 720)


@pytest.fixture
def episode():
    return Episode(0)


def broken_by(episode, story):
    return {promise for promise, _ in episode.run(story).broken}


async def wait(seconds):
    """The checker runs only at the end of a step."""
    for _ in range(seconds):
        await sleep(1)


def hold_rack_a_at_its_floor(episode):
    for name in ("cpu-0", "cpu-2", "cpu-4"):
        server = episode.cluster.servers[name]
        server.change(server.node.cap_cpu, LEAST_SOCKET_WATTS)
    add_budget(episode)


def add_budget(episode):
    budget = {"metadata": {"name": "rack-a"}, "spec": {"limitWatts": RACK_A_FLOOR}}
    episode.cluster.store.create("PowerBudget", budget)


def taint(episode, key, names):
    for name in names:
        taints = [{"key": key, "effect": "NoSchedule"}]
        episode.cluster.store.patch("Node", name, {"spec": {"taints": taints}})


async def running(episode, workload):
    episode.cluster.add(workload)
    await wait(20)
    return workload.pods


@pytest.mark.parametrize(("seconds", "broken"), [(9, set()), (12, {"power budget"})])
def test_a_new_limit_has_its_grace_and_no_more(episode, seconds, broken):
    add_budget(episode)
    assert broken_by(episode, wait(seconds)) == broken
    peak = episode.checker.findings.highest["hardware limits, % of a limit"]
    assert peak == pytest.approx(100 * RACK_A_RATED / RACK_A_FLOOR)


def test_faults_without_end_do_not_excuse_without_end(episode):
    add_budget(episode)
    episode.world.strike(Fault("killed", CONTROLLER, until=1e6))
    assert broken_by(episode, wait(200)) == {"power budget"}
    excused = checker.LONGEST_EXTENSION_S + checker.GRACE_S
    seconds = episode.checker.findings.seconds
    assert seconds["hardware limits over, excused"] == pytest.approx(excused, abs=2)
    assert seconds["hardware limits over, not excused"] == pytest.approx(200 - excused, abs=3)


def test_no_fault_excuses_a_moment_over_a_limit_that_binds(episode):
    async def story():
        hold_rack_a_at_its_floor(episode)
        await wait(12)
        episode.world.strike(Fault("killed", "cpu-0", until=1e6))
        server = episode.cluster.servers["cpu-0"]
        for watts in (LEAST_SOCKET_WATTS + 1, LEAST_SOCKET_WATTS):
            server.change(server.node.cap_cpu, watts)
            await sleep(0.001)

    assert broken_by(episode, story()) == {"power budget"}


@pytest.mark.parametrize(("after_boot", "broken"), [(9, set()), (12, {"power budget"})])
def test_a_rebooted_node_shows_unclipped_and_must_get_its_limits_back(episode, after_boot, broken):
    async def story():
        hold_rack_a_at_its_floor(episode)
        await wait(12)
        episode.cluster.servers["cpu-0"].boot()
        await wait(BOOT_S + after_boot)

    assert broken_by(episode, story()) == broken
    assert episode.checker.findings.highest["hardware limits, % of a limit"] > 125


def test_a_shutdown_under_a_pod(episode):
    async def story():
        (pod,) = await running(episode, Workload("web", work("web", 1), 1))
        pod.server.shut_down()

    assert broken_by(episode, story()) == {"shutdown"}


@pytest.mark.parametrize("max_unavailable", [1, None])
@pytest.mark.parametrize(("between", "broken"), [(20, set()), (1, {"disruption budget"})])
def test_a_second_pod_is_taken_too_early(episode, max_unavailable, between, broken):
    async def story():
        service = Workload("web", work("web", 1), 3, max_unavailable=max_unavailable)
        for pod in (await running(episode, service))[:2]:
            episode.cluster.delete("Pod", pod.key, None)
            await wait(between)

    assert broken_by(episode, story()) == broken


@pytest.mark.parametrize(
    ("limit", "value"), [("cap_cpu", 300), ("cap_gpu", 500), ("limit_gpu_clock", 0.9)]
)
def test_a_performance_pod_stays_limited(episode, limit, value):
    async def story():
        (pod,) = await running(episode, Workload("fast", work("fast", 1, 1, performance=True), 1))
        pod.server.change(getattr(pod.server.node, limit), value)
        await wait(12)

    assert broken_by(episode, story()) == {"performance pod"}


@pytest.mark.parametrize(("cores", "broken"), [(1, {"stranded pod"}), (1000, set())])
def test_a_pod_is_kept_off_nodes_that_have_room(episode, cores, broken):
    taint(episode, labels.SLEEP_TAINT, episode.cluster.servers.keys() - {STEADY.name})
    episode.cluster.add(Workload("web", work("web", cores), 1))
    assert broken_by(episode, wait(checker.POD_GRACE_S + 3)) == broken


def test_a_held_job_misses_its_deadline(episode):
    job = Workload("held", work("held", 1), 1, seconds=10)
    episode.cluster.add(job, {labels.START_WITHIN: "30s"}, suspend=True)
    assert broken_by(episode, wait(32)) == {"held Job"}


def test_another_writers_taint_is_lost(episode):
    episode.cluster.meddle("Node", "cpu-0")
    taint(episode, labels.SLEEP_TAINT, ["cpu-0"])
    assert broken_by(episode, wait(1)) == {"others' taints"}


@pytest.mark.parametrize(
    ("wrong", "factor"),
    [("nothing", 1), *itertools.product(("time", "fleet", "rows", "steady node"), (0.99, 1.01))],
)
def test_accounts_that_lose_or_double(episode, wrong, factor):
    factors, servers = defaultdict(lambda: 1, {wrong: factor}), episode.cluster.servers

    async def story():
        await wait(100)
        total = sum(server.joules_at(100) for server in servers.values()) / 3.6e6 * factors["fleet"]
        steady = servers[STEADY.name].joules_at(100) / 3.6e6 * factors["steady node"]
        rows = {STEADY.name: steady, "cpu-0": (total - steady) * factors["rows"]}
        spec = {"since": format_time(episode.world.epoch), "through": episode.world.stamp}
        spec |= {"total": {"kWh": total}, "rows": [{"name": n, "kWh": rows[n]} for n in rows]}
        spec["coverage"] = {"nodeHours": len(servers) * 100 * factors["time"] / 3600}
        for by in ("namespace", "workload", "node"):
            account = {"metadata": {"name": by}, "spec": spec | {"by": by}}
            episode.cluster.store.create("EnergyAccount", account)
        episode.checker.check_energy(begun_by=0, skew=0)

    assert broken_by(episode, story()) == (set() if wrong == "nothing" else {"energy"})


@pytest.mark.parametrize(("names", "broken"), [([], set()), (["cpu-0"], {"release"})])
def test_a_taint_outlasts_the_release(episode, names, broken):
    taint(episode, labels.CONSOLIDATION_TAINT, names)
    assert broken_by(episode, episode.release(after_s=0)) == broken


def test_a_node_that_is_on_keeps_the_sleep_taint(episode):
    taint(episode, labels.SLEEP_TAINT, ["cpu-0"])
    (breach,) = episode.run(episode.settle("convergence", 3)).broken.values()
    assert "cpu-0 is On with the taints ['joulie.io/sleeping']" in breach
