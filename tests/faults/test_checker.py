"""A made-up breach of each promise but the budgets', beside the history that just keeps it."""

import pytest

from joulie.api import labels
from tests.faults import fleet
from tests.faults.convergence import left_in_cluster, out_of_place
from tests.faults.histories import GPU, START, WEB, History, job, machine, node, pod
from tests.faults.memory import Memory

HELD, SUSPENDABLE = {labels.START_WITHIN: "40s"}, {labels.SUSPENDABLE: "true"}
TAINTS = (*fleet.STANDBY_TAINTS, *fleet.HARD_TAINTS)


@pytest.fixture
def history():
    return History()


def test_only_a_ceiling_may_hold_a_performance_pod_back_for_long(history):
    slow, pods = machine(WEB, 120), {"fast": pod(WEB, performance=True)}
    assert not history.lasts(60, slow, pods=pods, ceilings={WEB: {"cpuWattsPerSocket": 120}})
    assert not history.lasts(6, slow, pods=pods)
    assert not history.lasts(30, slow, pods=pods, down=[f"agent-{WEB}"])
    assert not history.lasts(5, slow, pods=pods)
    assert history.lasts(1, slow, pods=pods) == {"performance"}


@pytest.mark.parametrize(("held", "down"), [(70, ["controller"]), (9, [])])
def test_neither_an_outage_nor_short_lifts_excuse_that_for_ever(history, held, down):
    pods = {"fast": pod(WEB, performance=True)}
    for _ in range(70 // held):
        history.lasts(held, machine(WEB, 120), pods=pods, down=down)
        history.lasts(1, pods=pods)
    assert history.broken == {"performance"}


@pytest.mark.parametrize(
    "limited",
    [
        lambda card: {"locked": [card]},
        lambda card: {"cards": [700 - (i == card) * 9 for i in range(4)]},
    ],
)
def test_beside_a_performance_pod_only_the_cards_of_standard_pods_may_be_slow(history, limited):
    pods = {"fast": pod(GPU, performance=True), "slow": pod(GPU)}
    seen = {"pods": pods, "cards": {"fast": [0, 1], "slow": [2, 3]}}
    assert not history.lasts(30, machine(GPU, **limited(3)), **seen)
    assert history.lasts(12, machine(GPU, **limited(0)), **seen) == {"performance"}


def test_only_an_empty_node_may_sleep(history):
    assert not history.lasts(2, machine(WEB, state="Off"))
    assert history.lasts(2, machine(WEB, state="Off"), pods={"job": pod(WEB)}) == {"sleep"}


def test_a_lost_mark_is_noticed(history):
    assert not history.lasts(1, foreign={WEB: {f"label {fleet.SITE}=lab"}})
    assert history.lasts(1, foreign={WEB: {"taint c:NoSchedule"}}) == {"foreign marks"}


def replicas(ready, unready=""):
    pods = {name: pod(WEB, service="shop", ready=name in ready) for name in ready + unready}
    return {"pods": pods, "services": {"shop": 3}}


def test_a_service_may_lose_one_replica_at_a_time(history):
    for ready, unready in (("", "abcd"), ("abcd", ""), ("bcd", "e"), ("bcde", ""), ("cde", "f")):
        assert not history.lasts(1, **replicas(ready, unready))
    assert history.lasts(1, **replicas("de", "fg")) == {"disruption budget"}


def test_only_what_joulie_takes_counts_against_it(history):
    history.lasts(1, **replicas("abcd"))
    assert not history.lasts(1, **replicas("cd"), removed={"a"})
    history.lasts(1, **replicas("cdef"))
    assert not history.lasts(1, **replicas("def"), removed={"c"})
    assert history.lasts(1, **replicas("ef"), removed={"c"}) == {"disruption budget"}


def waiting(*taints, others=(), **details):
    """A pod for the one node that is asleep, and any others that hold room there."""
    pods = {"late": pod(cores=80, nodeSelector={labels.RACK: "cpu"})} | dict(others)
    full = {name: pod(name, cores=32) for name in fleet.CPU_NODES[1:]}
    return {"pods": pods | full, "nodes": [node(WEB, *taints, **details)]}


@pytest.mark.parametrize(
    "taint", [labels.SLEEP_TAINT, labels.BUDGET_TAINT, labels.CONSOLIDATION_TAINT]
)
def test_a_pod_that_fits_behind_a_taint_of_joulies_must_run(history, taint):
    assert not history.lasts(50, **waiting(taint))
    assert not history.lasts(30, **waiting(taint), down=["kube-scheduler"])
    assert not history.lasts(41, **waiting(taint))
    assert history.lasts(1, **waiting(taint)) == {"stranded"}
    (timeline,) = history.said
    assert f"{WEB}: On no profile {taint}" in timeline
    assert "50.0 s  hindered: ['kube-scheduler']" in timeline


def test_no_outage_excuses_a_wait_for_ever(history):
    assert not history.lasts(181, **waiting(), down=["controller"])
    assert history.lasts(1, **waiting(), down=["controller"]) == {"stranded"}


@pytest.mark.parametrize(
    "seen",
    [
        waiting(others={"big": pod(WEB, cores=17)}),
        waiting(cordoned=True),
        waiting(fleet.GUARD_TAINT),
    ],
)
def test_a_pod_that_fits_nowhere_may_wait_and_its_wait_is_told(history, seen):
    history.lasts(200, **seen)
    assert not history.lasts(1, pods={"late": pod(WEB)})
    assert history.findings.delays["wait of a pod"] == [200]
    assert history.said[0].endswith(f"200.0 s  pod: runs on {WEB}")


def test_a_held_job_starts_by_its_time(history):
    jobs = {"held": job(HELD, suspend=True)}
    assert not history.lasts(25, jobs=jobs, down=["controller"])
    assert not history.lasts(15, jobs=jobs)
    assert history.lasts(1, jobs=jobs) == {"late Job"}


@pytest.mark.parametrize("outage", [{"down": ["etcd"]}, {"ahead": -60}])
def test_an_outage_excuses_a_late_start_for_a_minute(history, outage):
    jobs = {"held": job(HELD, suspend=True)}
    assert not history.lasts(90, jobs=jobs, **outage)
    assert history.lasts(1, jobs=jobs, **outage) == {"late Job"}


def test_a_suspended_job_resumes_though_another_window_opens(history):
    windows = (START, START + 100), (START + 150, START + 300)
    seen = {"jobs": {"paused": job(SUSPENDABLE, suspend=True)}, "windows": windows}
    assert not history.lasts(190, **seen)
    assert history.lasts(1, **seen) == {"lost Job"}


@pytest.mark.parametrize(
    "later",
    [{}, {"job": job(HELD, suspend=True)}, {"job": job(HELD, suspend=False, ended="Failed")}],
)
def test_a_job_that_has_started_is_not_deleted_held_again_or_failed(history, later):
    assert not history.lasts(1, jobs={"job": job(HELD, suspend=False)}, owed_jobs={"job"})
    assert history.lasts(1, jobs=later, owed_jobs={"job"}) == {"lost Job"}


def test_accounts_may_catch_up_after_an_outage(history):
    history.lasts(100)
    history.lasts(40, books={"stored": False}, down=["controller"])
    assert not history.lasts(300)
    booked, true, _ = history.checker.energy.totals()
    assert booked == pytest.approx(true, rel=0.01)


@pytest.mark.parametrize(
    ("seconds", "books"),
    [
        (1, {"seconds": 0, "joules": 0}),
        (1, {"seconds": 2, "joules": 2}),
        (1, {"gap": 6, "joules": 0}),
        (10, {"joules": 0}),
        (10, {"joules": 2}),
        (400, {"joules": 0.94}),
        (400, {"joules": 1.06}),
        (5, {"joules": -1}),
        (160, {"stored": False}),
    ],
)
@pytest.mark.parametrize("down", ["controller", "kube-apiserver"])
def test_no_outage_excuses_energy_that_is_lost_or_doubled(history, seconds, books, down):
    assert not history.lasts(150)
    history.lasts(seconds, books=books, down=[down])
    assert history.lasts(10) == {"energy"}


@pytest.mark.parametrize(
    "cause", [{"down": [f"agent-{WEB}"]}, {"nodes": [node(WEB, cordoned=True)]}]
)
def test_a_node_without_a_reading_is_the_only_gap_and_only_for_a_while(cause):
    gap = {"gap": 1, "joules": 5 / 6}
    for books, after in ((gap | {"gap": 2}, {}), (gap, gap)):
        history = History()
        history.lasts(100)
        assert not history.lasts(100, books=gap, **cause)
        history.lasts(5, books=books, **cause)
        assert history.lasts(60, books=after) == {"energy"}


def test_accounts_that_are_deleted_are_missed(history):
    history.lasts(10)
    assert history.lasts(1, accounts={}) == {"energy"}


@pytest.mark.parametrize("taint", [*fleet.STANDBY_TAINTS, labels.CONSOLIDATION_TAINT])
def test_a_node_that_is_not_managed_loses_its_taints(history, taint):
    assert not history.lasts(60, nodes=[node(WEB, taint)])
    assert not history.lasts(11, nodes=[node(WEB, taint, managed=False)])
    assert history.lasts(1, nodes=[node(WEB, taint, managed=False)]) == {"taints"}


def settled(history, *taints, hardware=None):
    """What is out of place in a cluster that has converged, but for these."""
    nodes = [
        node(name, *taints * (name == WEB or labels.STANDBY_TAINT in taints))
        for name in fleet.NODES
    ]
    for each in nodes:
        each["metadata"]["labels"][labels.POWER_PROFILE] = "eco"
    twin = {"spec": {}, "status": {"powerMeasurement": {"measuredNodePowerW": 1}}}
    twins, ceilings = (
        dict.fromkeys(fleet.NODES, own) for own in (twin, {"cpuWattsPerSocket": 165})
    )
    history.lasts(1, hardware or machine(WEB), nodes=nodes, twins=twins, ceilings=ceilings)
    return list(out_of_place(history.moment, history.checker))


@pytest.mark.parametrize("taint", [labels.STANDBY_TAINT, *fleet.HARD_TAINTS])
def test_a_cluster_with_a_taint_left_has_not_converged(history, taint):
    assert settled(history) == []
    assert len(settled(history, taint)) == 1


@pytest.mark.parametrize(
    ("hardware", "wrong"),
    [
        (machine(WEB, state="Off"), "is neither asleep nor in service"),
        (machine(WEB, 170), "is not under a ceiling"),
        (machine(WEB, 120), "has a limit that nobody planned"),
    ],
)
def test_nor_has_one_with_a_machine_out_of_place(history, hardware, wrong):
    assert settled(history, hardware=hardware) == [f"{WEB} {wrong}"]


@pytest.mark.parametrize(
    "left",
    [
        *({"nodes": [node(WEB, taint)]} for taint in TAINTS),
        {"jobs": {"job": job(HELD, suspend=True)}},
        {"jobs": {"job": job({labels.SUSPENDED_FOR: "cut"}, suspend=False)}},
        {"jobs": {}},
    ],
)
def test_a_release_leaves_no_taint_and_no_job_behind(history, left):
    found = {WEB: node(WEB)}
    released = {"jobs": {"job": job(HELD, suspend=False)}, "owed_jobs": {"job"}}
    history.lasts(1, **released)
    assert list(left_in_cluster(history.moment.objects, found)) == []
    history.lasts(1, **released | left)
    assert len(list(left_in_cluster(history.moment.objects, found))) == 1


def test_a_service_that_grows_is_noticed():
    mib = {"controller": [50, 60, 61, 61, 62, 63], "extender": [50, 60, 61, 61, 62, 62]}
    memory = Memory({})
    memory.mib |= mib
    assert memory.growing() == {"controller": 3}
