"""Pending pods wake the nodes that they need, and no others."""

import pytest

from joulie.api.labels import HOSTNAME, ZONE
from joulie.api.pod_affinity import REQUIRED
from joulie.control.policies.adaptive.scheduling import PREEMPTION_PATIENCE
from joulie.control.scheduling.pending import MOST_BATCHES
from joulie.control.scheduling.retries import FIRST_PAUSE, MOST_TRIES
from tests.support.control import Build, cpu_node, gpu_node
from tests.support.random_clusters import expression, terms
from tests.support.tenants import (
    GPUS,
    TenantCluster,
    apart_from,
    claiming,
    devices,
    mounting,
    on_nodes,
    pod_term,
    spread_by,
)

TRIED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
GATED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]}
DRA_NODE = Build(cpu_node().allocatable, gpu_node().hardware)
LARGE = f"device.attributes['{GPUS}'].model == 'large'"


def offering(**resources):
    return Build(cpu_node().allocatable | resources, cpu_node().hardware)


def asking(**resources):
    return {"containers": [{"resources": {"limits": resources}}]}


def zones(names, build=None):
    """One node for each letter."""
    cluster = TenantCluster()
    for zone in names:
        cluster.add_nodes(build=build, labels={ZONE: zone})
    return cluster


def settle(cluster):
    """Lets the empty nodes fall asleep."""
    cluster.step().step(600).step(30).run(2)
    assert set(cluster.phases) <= {"awake", "asleep"}
    cluster.sleeping = {row for row, phase in enumerate(cluster.phases) if phase == "asleep"}
    return cluster


def woken(cluster):
    phases = cluster.step(1).phases
    return sorted(row for row in cluster.sleeping if phases[row] in ("waking", "awake"))


def wakes_within(cluster, minutes):
    """Each wake in turn, while the pods stay pending."""
    rows = []
    for _ in range(minutes):
        steps = cluster.step(60).plan.transitions.items()
        rows += [
            int(n[1:]) for n, step in steps if step.before.phase != step.after.phase == "waking"
        ]
    return rows


def unreadable(*tests):
    """A node affinity that is too long to be read."""
    return on_nodes(terms(*tests, *(expression(f"absent-{at}", "Exists") for at in range(65))))


@pytest.mark.parametrize(
    "hopeless",
    [
        lambda serial: {"cores": 1000 + serial},
        lambda serial: {"nodeSelector": {"absent": str(serial)}},
        lambda serial: asking(**{f"example.com/absent-{serial}": "1"}),
        lambda serial: mounting(f"absent-{serial}"),
    ],
)
@pytest.mark.parametrize(
    ("count", "namespace", "passes"),
    [
        (MOST_BATCHES, "default", 2),
        (3 * MOST_BATCHES, "default", 4),
        (3 * MOST_BATCHES, "other", 1),
    ],
)
def test_pods_that_fit_nowhere_do_not_hide_one_that_fits(hopeless, count, namespace, passes):
    cluster = settle(zones("aa"))
    for serial in range(count):
        cluster.add_pods(**hopeless(serial))
    cluster.add_pods(namespace=namespace)
    assert [len(woken(cluster)) for _ in range(passes)][-1] == 1


def test_a_zone_spread_wakes_the_zone_that_lacks_a_replica():
    cluster = zones("aabbcc")
    for row in (0, 2):
        cluster.add_pods(nodeName=cluster.names[row], **spread_by(ZONE, "web"))
    settle(cluster).add_pods(**spread_by(ZONE, "web"))
    assert woken(cluster) in ([4], [5])


def test_replicas_that_come_together_wake_one_node_in_each_zone():
    cluster = settle(zones("aabbcc"))
    cluster.add_pods(9, **spread_by(ZONE, "web"))
    assert [row // 2 for row in woken(cluster)] == [0, 1, 2]


@pytest.mark.parametrize(("policy", "rows"), [("Honor", [1]), ("Ignore", [])])
def test_a_zone_that_is_down_holds_back_only_a_spread_that_ignores_taints(policy, rows):
    cluster = zones("aa")
    cluster.add(cpu_node(), ["node.kubernetes.io/unreachable"], **{ZONE: "b"})
    cluster.fail(2)
    spread = spread_by(ZONE, "web", nodeTaintsPolicy=policy)
    cluster.add_pods(cores=192, nodeName=cluster.names[0], **spread)
    settle(cluster).add_pods(**spread)
    assert woken(cluster) == rows


def test_an_affinity_wakes_a_node_near_its_pod_and_an_anti_affinity_one_away_from_it():
    cluster, term = zones("abbc"), pod_term(ZONE, expression("app", "In", "db"))
    cluster.add_pods(cores=192, nodeName=cluster.names[1], labels={"app": "db"})
    settle(cluster).add_pods(affinity={"podAffinity": {REQUIRED: [term]}})
    assert woken(cluster) == [2]
    cluster.add_pods(**apart_from(term))
    assert woken(cluster) in ([0, 2], [2, 3])


@pytest.mark.parametrize(("scope", "count"), [({}, 0), ({"namespaceSelector": {}}, 1)])
def test_a_running_pod_repels_only_the_namespaces_that_it_covers(scope, count):
    cluster, term = zones("aa"), pod_term(HOSTNAME, expression("app", "Exists"), **scope)
    cluster.add_pods(namespace="other", nodeName=cluster.names[0], **apart_from(term))
    settle(cluster).add_pods(labels={"app": "web"})
    assert len(woken(cluster)) == count


def test_an_affinity_by_labels_of_namespaces_that_are_not_known_is_not_taken_to_fail():
    cluster, scope = zones("aa"), {"namespaceSelector": {"matchLabels": {"team": "data"}}}
    cluster.add_pods(cores=192, namespace="other", nodeName=cluster.names[0], labels={"app": "db"})
    term = pod_term(ZONE, expression("app", "In", "db"), **scope)
    settle(cluster).add_pods(affinity={"podAffinity": {REQUIRED: [term]}})
    assert woken(cluster) == [1]


def test_pods_with_one_host_port_get_a_node_each():
    cluster, listening = zones("aaaaa"), [{"ports": [{"hostPort": 80}]}]
    cluster.add_pods(nodeName=cluster.names[0], containers=listening)
    settle(cluster).add_pods(2, containers=listening)
    assert len(woken(cluster)) == 2


def test_five_pods_at_a_nodes_pod_limit_wake_one_node():
    cluster = zones("aaaaaa", offering(pods="5"))
    cluster.add_pods(5, nodeName=cluster.names[0])
    settle(cluster).add_pods(5)
    assert len(woken(cluster)) == 1


def test_a_pod_fits_a_node_that_is_overcommitted_in_what_it_does_not_ask_for():
    cluster = zones("aa")
    cluster.add_pods(nodeName=cluster.names[0], **asking(memory="2Ti"))
    settle(cluster).add_pods()
    assert woken(cluster) == []


@pytest.mark.parametrize(("resource", "rows"), [("hugepages-2Mi", []), ("example.com/fpga", [1])])
def test_only_a_device_plugin_is_expected_to_offer_more_after_a_boot(resource, rows):
    cluster = zones("aa", offering(**{resource: "0"}))
    cluster.add_pods(nodeName=cluster.names[0])
    settle(cluster).add_pods(**asking(**{resource: "1"}))
    assert woken(cluster) == rows


def test_a_resource_that_only_an_extender_knows_does_not_rule_out_the_gpu_nodes():
    cluster = settle(zones("a").add_nodes(build=gpu_node()))
    cluster.add_pods(**asking(**{"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3000"}))
    assert woken(cluster) == [1]


@pytest.mark.parametrize(
    "pod",
    [
        mounting("mistyped"),
        mounting("unbound"),
        mounting("lost"),
        claiming("mistyped"),
        claiming("of-no-class"),
        {"resourceClaims": [{"name": "not-yet-made"}]},
        {"schedulerName": "mistyped"},
        {"schedulerName": "mistyped", "status": GATED},
        {"schedulingGates": [{"name": "quota"}], "status": GATED},
    ],
)
def test_five_pods_that_no_node_would_help_wake_none(pod):
    cluster = settle(zones("aabbc", DRA_NODE))
    cluster.add_storage_class("at-once")
    cluster.add_volume_claim("default/unbound", storageClassName="at-once")
    cluster.add_volume_claim("default/lost", volumeName="deleted")
    cluster.add_device_claim("default/of-no-class", {"exactly": devices()})
    cluster.add_pods(5, cores=150, **pod)
    assert wakes_within(cluster, 5) == []


def test_another_scheduler_gets_a_node_once_it_has_tried():
    cluster = settle(zones("aa"))
    cluster.add_pods(schedulerName="volcano", status=TRIED)
    assert len(woken(cluster)) == 1


@pytest.mark.parametrize(
    ("volume", "claim"),
    [
        (
            {"nodeAffinity": {"required": terms(expression(ZONE, "In", "b"))}},
            {"volumeName": "disk"},
        ),
        ({"labels": {ZONE: "b__z"}}, {"volumeName": "disk"}),
        ({"labels": {"failure-domain.beta.kubernetes.io/zone": "b"}}, {"volumeName": "disk"}),
        ({}, {"storageClassName": "zonal"}),
    ],
)
def test_a_volume_wakes_a_node_of_its_zone(volume, claim):
    cluster = settle(zones("abc"))
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    late = {"volumeBindingMode": "WaitForFirstConsumer"}
    cluster.add_storage_class("zonal", allowedTopologies=allowed, **late)
    cluster.add_pods(**mounting("data"))
    assert woken(cluster) == []
    cluster.add_volume("disk", **volume)
    cluster.add_volume_claim("default/data", **claim)
    assert woken(cluster) == [1]


@pytest.mark.parametrize(("phase", "rows"), [("Available", [0]), ("Released", [1])])
def test_a_volume_is_kept_for_its_claim_unless_an_earlier_claim_has_left_it(phase, rows):
    cluster = settle(zones("ab"))
    late = {"volumeBindingMode": "WaitForFirstConsumer"}
    cluster.add_storage_class("static", provisioner="kubernetes.io/no-provisioner", **late)
    kept = {"claimRef": {"namespace": "default", "name": "data"}, "status": {"phase": phase}}
    for zone, more in (("a", kept), ("b", {})):
        place = {"required": terms(expression(ZONE, "In", zone))}
        cluster.add_volume(zone, storageClassName="static", nodeAffinity=place, **more)
    cluster.add_volume_claim("default/data", storageClassName="static")
    cluster.add_pods(**mounting("data"))
    assert woken(cluster) == rows


def with_cards(*models_of_nodes):
    cluster = zones("a" * len(models_of_nodes), DRA_NODE)
    cluster.add_device_class(GPUS)
    for row, models in enumerate(models_of_nodes):
        cluster.add_devices(row, *models.split())
    return settle(cluster)


@pytest.mark.parametrize(
    ("requests", "row"),
    [
        ([{"exactly": devices(LARGE, count=2)}], 3),
        ([{"exactly": devices(count=3)}], 1),
        ([{"firstAvailable": [devices(count=4), devices(LARGE, count=2)]}], 3),
        ([{"exactly": devices(LARGE, allocationMode="All")}, {"exactly": devices()}], 1),
        # The first request must leave the one large card to the second.
        ([{"exactly": devices(count=2)}, {"exactly": devices(LARGE)}], 1),
    ],
)
def test_a_claim_wakes_the_node_that_has_its_devices(requests, row):
    cluster = with_cards("small", "large small small", "small small", "large large")
    cluster.add_device_claim("default/cards", *requests)
    cluster.add_pods(**claiming("cards"))
    assert woken(cluster) == [row]


@pytest.mark.parametrize(("claims", "count"), [("aaaa", 1), ("abcd", 2)])
def test_pods_share_the_devices_of_one_claim_and_no_others(claims, count):
    cluster = with_cards(*["small small"] * 4)
    for name in claims:
        cluster.add_device_claim(f"default/{name}", {"exactly": devices()})
        cluster.add_pods(**claiming(name))
    assert len(woken(cluster)) == count


def test_a_gpu_node_whose_driver_has_withdrawn_its_devices_is_woken_for_a_claim():
    cluster = settle(zones("a").add_nodes(build=gpu_node()).add_nodes(build=DRA_NODE))
    cluster.add_device_class(GPUS)
    cluster.add_device_claim("default/card", {"exactly": devices()})
    cluster.add_pods(**claiming("card"))
    assert woken(cluster) == [2]


def test_a_node_whose_devices_vanish_while_it_boots_is_still_waited_for():
    cluster = zones("aa")
    cluster.add_device_class("nic.example.com")
    for row in (0, 1):
        cluster.add_devices(row, "fast", driver="nic.example.com")
    cluster.add_device_claim("default/nic", {"exactly": devices(of="nic.example.com")})
    settle(cluster).add_pods(**claiming("nic"))
    (row,) = woken(cluster)
    cluster.add_devices(row)  # a kubelet that starts removes its node's slices
    assert woken(cluster) == [row]


def test_a_pod_that_preempts_gets_another_node_only_if_its_victims_take_long():
    cluster = zones("aa")
    cluster.add_pods(cores=192, nodeName=cluster.names[0])
    settle(cluster).add_pods(status=TRIED | {"nominatedNodeName": cluster.names[0]})
    assert woken(cluster) == []
    assert woken(cluster.step(PREEMPTION_PATIENCE - 2)) == []
    assert woken(cluster) == [1]


@pytest.mark.parametrize("wanted", "abcd")
def test_a_rule_that_is_not_read_is_tried_on_each_kind_of_node_until_one_takes_the_pod(wanted):
    cluster = settle(zones(layout := "aaabbbcccddd"))
    (key,) = cluster.add_pods(status=TRIED, **unreadable(expression(ZONE, "In", wanted)))
    rows = []
    for _ in range(20):
        rows += wakes_within(cluster, 1)
        if rows and layout[rows[-1]] == wanted and cluster.phases[rows[-1]] == "awake":
            cluster.schedule(key, rows[-1])
    assert layout[rows[-1]] == wanted
    assert len({layout[row] for row in rows}) == len(rows)


def test_nodes_like_one_that_has_refused_are_not_tried():
    cluster = settle(zones("aaaaaa"))
    cluster.add_pods(5, status=TRIED, **unreadable())
    assert len(wakes_within(cluster, 25)) == 1
    assert set(cluster.phases) == {"asleep"}


def test_a_node_stays_awake_for_a_pod_that_no_scheduler_has_tried_yet():
    cluster = settle(zones("aabb"))
    cluster.add_pods()
    (row,) = wakes_within(cluster, 25)
    assert cluster.phases[row] == "awake"


def test_a_round_of_tries_is_bounded_and_the_next_comes_after_a_pause_with_other_nodes():
    cluster = settle(zones("abcdefghijklmnopqrst"))
    cluster.add_pods(status=TRIED, **unreadable())
    first = wakes_within(cluster, 30 + int(FIRST_PAUSE / 60) // 2)
    assert len(set(first)) == len(first) == 1 + MOST_TRIES
    assert set(cluster.phases) == {"asleep"}
    second = wakes_within(cluster, 70)
    assert len(second) == 1 + MOST_TRIES
    assert not set(first) & set(second[1:])


def test_five_pods_whose_volumes_cannot_be_read_do_not_hold_the_nodes_that_refuse_them():
    cluster = settle(zones("aaaaaaaa"))
    cluster.state.claims.storage = None
    cluster.add_pods(5, cores=150, status=TRIED, **mounting("mistyped"))
    assert len(wakes_within(cluster, 20)) == 5
    assert set(cluster.phases) == {"asleep"}
