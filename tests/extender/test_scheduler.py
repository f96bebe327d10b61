"""The real kube-scheduler, which alone can say whether our answers are understood."""

import pytest

from joulie.api.labels import POWER_PROFILE
from tests.support.cluster import NODES, PODS, TWINS, pod_manifest
from tests.support.extender import Extender, twin_status
from tests.support.waiting import eventually

PRIORITIES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def node_of(cluster, pod):
    return eventually(lambda: cluster.get(f"{PODS}/{pod}")["spec"]["nodeName"])


@pytest.mark.parametrize("names_only", [True, False])
def test_the_scheduler_obeys_the_filter_and_the_scores_over_tls(cluster, names_only):
    # Left alone, the scheduler would choose the node with the most free cores.
    fleet = {
        "eco": ("eco", 0, 32),
        "cool": ("performance", 500, 8),
        "hot": ("performance", 2200, 64),
    }
    for name, (node_class, watts, cores) in fleet.items():
        cluster.add_node(name, {POWER_PROFILE: node_class}, {"cpu": str(cores)})
        cluster.add_twin(name, status=twin_status(node_class, watts))
    keys = cluster.plane.identities
    tls = {"EXTENDER_TLS_CERT_FILE": keys.cert_file, "EXTENDER_TLS_KEY_FILE": keys.key_file}
    extender = Extender.start(cluster, tls)
    cluster.plane.start_scheduler(
        f"https://{extender.address}",
        nodeCacheCapable=names_only,
        preemptVerb="preempt",
        ignorable=False,
        enableHTTPS=True,
        tlsConfig={"caFile": str(keys.ca_file)},
    )

    cluster.add_pod("standard")
    cluster.add_pod("fast", performance=True)
    assert (node_of(cluster, "standard"), node_of(cluster, "fast")) == ("eco", "cool")

    cluster.add_pod("pinned", performance=True, nodeSelector={"kubernetes.io/hostname": "eco"})
    verdict = eventually(lambda: cluster.get(f"{PODS}/pinned")["status"]["conditions"][0])
    assert verdict["reason"] == "Unschedulable"
    assert "1 node(s) run Joulie's eco profile" in verdict["message"]
    assert "3 Preemption is not helpful" in verdict["message"]

    # The eco node has a victim, whose eviction would be of use only to a standard pod.
    cluster.post(PRIORITIES, {"metadata": {"name": "high"}, "value": 9})
    # Admission learns of the class through a watch of its own.
    probe = pod_manifest("probe", priorityClassName="high", schedulerName="none")
    eventually(lambda: cluster.post(PODS, probe))
    cluster.delete(f"{PODS}/probe")
    whole_node = {"requests": {"cpu": "32"}, "nodeSelector": {"kubernetes.io/hostname": "eco"}}
    for name, nominated in (("in-vain", None), ("preemptor", "eco")):
        cluster.add_pod(name, performance=not nominated, priorityClassName="high", **whole_node)
        eventually(lambda name=name: cluster.get(f"{PODS}/{name}")["status"]["conditions"])
        assert cluster.get(f"{PODS}/{name}")["status"].get("nominatedNodeName") == nominated
    eventually(lambda: cluster.get(f"{PODS}/standard")["metadata"]["deletionTimestamp"])
    for path in (f"{PODS}/in-vain", f"{PODS}/preemptor", f"{PRIORITIES}/high"):
        cluster.delete(path)

    # A promotion as the controller writes it: the spec, the label, and only later the status.
    cluster.patch(f"{TWINS}/eco", {"spec": {"profile": "performance"}})
    cluster.patch(f"{TWINS}/eco/status", {"status": twin_status("eco", age=3600)})
    eventually(lambda: extender.service.metric("joulie_scheduler_stale_twin_data", node="eco"))
    cluster.patch(f"{NODES}/eco", {"metadata": {"labels": {POWER_PROFILE: "performance"}}})
    assert node_of(cluster, "pinned") == "eco"
