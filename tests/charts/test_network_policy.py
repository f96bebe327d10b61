import pytest

from tests.support.helm import find, pod_of, verdict, workloads

SCHEDULERS = [{"ipBlock": {"cidr": "192.0.2.0/28"}}]
POLICIES = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"


def values(policy, **extender):
    return {"schedulerExtender": {"enabled": True, "networkPolicy": policy, **extender}}


def test_only_the_schedulers_may_call_the_extender(helm, control_plane):
    policy = {"enabled": True, "schedulers": SCHEDULERS}
    rendered = helm.render("joulie", values(policy, port=9000), "--namespace=default")
    manifest, [extender] = find(rendered, "NetworkPolicy"), workloads(rendered, "extender")
    ports = {p["name"]: p["containerPort"] for p in pod_of(extender)["containers"][0]["ports"]}
    assert manifest["spec"]["podSelector"] == extender["spec"]["selector"]
    assert manifest["spec"]["ingress"] == [
        {"ports": [{"port": 9000}], "from": SCHEDULERS},
        {"ports": [{"port": ports["metrics"]}]},
    ]
    assert verdict(control_plane.admin, "POST", POLICIES, manifest) is None


def test_there_is_none_by_default(helm):
    assert "NetworkPolicy" not in {each["kind"] for each in helm.render("joulie", values({}))}


@pytest.mark.parametrize(
    ("schedulers", "host_network", "cause"),
    [([], False, "networkPolicy.schedulers"), (SCHEDULERS, True, "hostNetwork")],
)
def test_a_policy_that_would_protect_nothing_is_refused(helm, schedulers, host_network, cause):
    policy = {"enabled": True, "schedulers": schedulers}
    assert cause in helm.refusal("joulie", values(policy, hostNetwork=host_network))
