import msgspec
import pytest

from joulie.api.hosts import Host
from joulie.api.labels import POWER_PROFILE, SLEEP_TAINT
from joulie.api.pod_details import DetailedPod
from joulie.config.catalog import builtin_catalog
from joulie.control.matching import NodeMatcher
from joulie.control.pods import PodInfo
from joulie.control.settings import NodeSettings
from joulie.control.state import ClusterState


def node(name, labels, taints=(), **allocatable):
    manifest = {
        "metadata": {"name": name, "labels": labels | {POWER_PROFILE: "eco"}},
        "spec": {"taints": [{"key": key, "value": "x", "effect": "NoSchedule"} for key in taints]},
        "status": {"allocatable": allocatable},
    }
    state = ClusterState(NodeSettings(), builtin_catalog(), lambda _: True)
    return state.set_node(name, msgspec.convert(manifest, Host)).new


NODES = [
    node("plain", {"cores": "8"}),
    node("asleep", {"cores": "64", "disk": "ssd"}, [SLEEP_TAINT, "node.kubernetes.io/unreachable"]),
    node("gpu", {"disk": "hdd"}, ["dedicated"], **{"nvidia.com/gpu": "0"}),
]
ANYWHERE = {"tolerations": [{"operator": "Exists"}]}


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return ANYWHERE | {"affinity": {"nodeAffinity": required}}


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values}]}


def asking(resource):
    return ANYWHERE | {"containers": [{"resources": {"limits": {resource: "1"}}}]}


@pytest.mark.parametrize(
    ("spec", "hosts"),
    [
        ({}, "plain asleep"),
        ({"nodeSelector": {"disk": "ssd", POWER_PROFILE: "performance"}}, "asleep"),
        ({"tolerations": [{"key": "dedicated", "value": "x"}]}, "plain asleep gpu"),
        ({"tolerations": [{"key": "dedicated", "value": "y"}]}, "plain asleep"),
        ({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}, "plain asleep"),
        (asking("nvidia.com/gpu"), "gpu"),
        (asking("amd.com/gpu"), ""),
        (requiring(term("disk", "NotIn", "ssd")), "plain gpu"),
        (requiring(term("disk", "DoesNotExist"), term("cores", "Gt", "10")), "plain asleep"),
        (requiring(term("metadata.name", "In", "gpu", kind="matchFields")), "gpu"),
        (requiring(term(POWER_PROFILE, "NotIn", "eco")), "plain asleep gpu"),
        (requiring({}), ""),
    ],
)
def test_the_nodes_that_could_take_a_pod_once_woken_or_promoted(spec, hosts):
    rules = PodInfo.of(msgspec.convert({"spec": spec}, DetailedPod), POWER_PROFILE).rules
    flags = NodeMatcher(NODES, POWER_PROFILE).matching(rules)
    assert [each.name for each, flag in zip(NODES, flags, strict=True) if flag] == hosts.split()
