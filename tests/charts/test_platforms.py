"""OpenShift and GKE, as far as a plain kube-apiserver can stand in for them."""

import json

import pytest

from joulie.kube.errors import KubeError
from joulie.sim.sandbox.control_plane import ControlPlane
from tests.support.helm import Helm, pod_of, workloads
from tests.support.waiting import eventually

OPENSHIFT = "--api-versions=security.openshift.io/v1"
GKE = "--kube-version=v1.33.5-gke.1080000"
EXTENDER = {"schedulerExtender": {"enabled": True}}
CASES = [
    ("joulie", EXTENDER),
    (
        "joulie",
        {"agent": {"mode": "pool"}, "schedulerExtender": {"enabled": True, "hostNetwork": True}},
    ),
    ("joulie", {"agent": {"privileged": False}}),
    ("joulie", {"agent": {"mode": "emulated", "emulated": {"nodes": [{"name": "n"}]}}}),
    ("joulie-guard", {}),
    ("joulie-simulator", {}),
    ("joulie-simulator", {"emulate": {"enabled": True, "clusterSpecConfigMap": "spec"}}),
]
CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}


def security_of(workload):
    pod = pod_of(workload)
    return pod.get("securityContext", {}) | pod["containers"][0]["securityContext"]


def constraints_of(manifests, account):
    """The SecurityContextConstraints that an account may use."""
    bound = {
        each["roleRef"]["name"]
        for each in manifests
        if each["kind"] == "RoleBinding" and each["subjects"][0]["name"] == account
    }
    roles = (m for m in manifests if m["kind"] == "Role" and m["metadata"]["name"] in bound)
    rules = (rule for role in roles for rule in role["rules"] if rule["verbs"] == ["use"])
    return [name for rule in rules for name in rule["resourceNames"]]


@pytest.mark.parametrize(("chart", "values"), CASES)
def test_on_openshift_each_pod_gets_the_least_scc_that_admits_it(helm, chart, values):
    manifests = helm.render(chart, values, OPENSHIFT)
    assert workloads(manifests)
    for workload in workloads(manifests):
        pod, security = pod_of(workload), security_of(workload)
        constraints = constraints_of(manifests, pod["serviceAccountName"])
        if any("hostPath" in volume for volume in pod.get("volumes") or ()):
            assert constraints == ["privileged"]
            assert (security["runAsUser"], security["seLinuxOptions"]) == (0, {"type": "spc_t"})
        else:
            assert constraints == ["hostnetwork-v2"] * pod.get("hostNetwork", False)
            assert not security.keys() & {"runAsUser", "runAsGroup", "seLinuxOptions"}
            assert security["runAsNonRoot"]


@pytest.mark.parametrize("chart", ["joulie", "joulie-guard", "joulie-simulator"])
def test_a_value_overrides_what_the_cluster_seems_to_be(helm, chart):
    keys = ["openshift"] if chart == "joulie-simulator" else ["openshift", "priorityQuota"]
    plain, detected = helm.render(chart), helm.render(chart, {}, OPENSHIFT, GKE)
    assert "65532" in str(plain)
    assert helm.render(chart, {"platform": dict.fromkeys(keys, True)}) == detected != plain
    assert helm.render(chart, {"platform": dict.fromkeys(keys, False)}, OPENSHIFT, GKE) == plain


def test_on_openshift_a_user_of_ones_own_choice_stays(helm):
    manifests = helm.render("joulie-guard", {"podSecurityContext": {"runAsUser": 7}}, OPENSHIFT)
    assert {security_of(each)["runAsUser"] for each in workloads(manifests)} == {7}


@pytest.fixture(scope="module")
def like_gke(binaries, tmp_path_factory):
    """Helm on an API server that admits a critical pod only where a quota covers it."""
    tmp_path = tmp_path_factory.mktemp("gke")
    quota = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
    }
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    config = {"apiVersion": quota["apiVersion"], "kind": "AdmissionConfiguration"}
    (tmp_path / "admission.json").write_text(json.dumps(config | {"plugins": plugins}))
    plane = ControlPlane(tmp_path, binaries)
    start, flag = (
        plane.processes.start,
        f"--admission-control-config-file={tmp_path}/admission.json",
    )

    def start_with_the_flag(name, command, *rest):
        return start(name, [*command, flag] if name == "kube-apiserver" else command, *rest)

    plane.processes.start = start_with_the_flag
    try:
        plane.start_etcd()
        plane.start_apiserver()
        yield Helm(plane, tmp_path)
    finally:
        plane.processes.stop_all(grace=0)


def admit(release, workload):
    path = f"/api/v1/namespaces/{release.namespace}/pods?dryRun=All"
    return release.helm.plane.admin.post(
        path, {"metadata": {"name": "p"}, "spec": pod_of(workload)}
    )


@pytest.mark.parametrize(
    ("chart", "hooks"),
    [("joulie", ["joulie-release", "joulie-resume"]), ("joulie-guard", ["joulie-guard-stop"])],
)
def test_the_quota_lets_every_pod_in_until_the_last_hook(like_gke, chart, hooks):
    values = EXTENDER if chart == "joulie" else {}
    release = like_gke.install(chart, chart, values)
    for workload in workloads(release.manifests):
        with pytest.raises(KubeError, match="insufficient quota"):
            admit(release, workload)

    release = like_gke.install(chart, chart, values | {"platform": {"priorityQuota": True}})
    for workload in workloads(release.manifests):
        eventually(lambda workload=workload: admit(release, workload))
    with release.start_uninstall() as uninstall:
        for name in hooks:
            job = release.workload("Job", name)
            eventually(lambda job=job: admit(release, job))
            release.complete(name)
        assert uninstall.wait() == 0, uninstall.stderr.read()
    assert not like_gke.run("kubectl", "get", "resourcequotas", f"--namespace={chart}", "-oname")
