"""What a pod is taken to ask for, as a whole and through its claims."""

import msgspec
import pytest

from joulie.api.device_selectors import UNREAD, DeviceTest, device_tests
from joulie.api.resource_claims import ResourceClaim
from tests.support.control import gpu_node
from tests.support.tenants import TenantCluster, claiming, devices


def cores(amount, **more):
    return {"resources": {"requests": {"cpu": amount}}, **more}


@pytest.mark.parametrize(
    "spec",
    [
        {"resources": {"requests": {"cpu": "16"}}, "containers": [{}, {}]},
        {"resources": {"limits": {"cpu": "16"}}, "containers": [{}]},
        {"resources": {"requests": {"cpu": "16"}}, "containers": [cores("2"), cores("3")]},
        {"resources": {"requests": {"memory": "1Gi"}}, "containers": [cores("16")]},
        {"resources": {"requests": {"cpu": "15"}}, "overhead": {"cpu": "1"}, "containers": [{}]},
        {"initContainers": [cores("6", restartPolicy="Always")], "containers": [cores("10")]},
        {"initContainers": [cores("4", restartPolicy="Always"), cores("12")]},
        {"initContainers": [cores("16"), cores("4", restartPolicy="Always")]},
    ],
)
def test_requests_add_up_to_sixteen_cores(spec):
    cluster = TenantCluster().add_nodes()
    cluster.add_pods(nodeName=cluster.names[0], **spec)
    assert cluster.state.table.requested[0, 0] == 16


def given(driver, *names, pods=1, **more):
    results = [{"driver": driver, "pool": "n0000", "device": name, **more} for name in names]
    holders = [{"resource": "pods", "name": str(at)} for at in range(pods)]
    return {"allocation": {"devices": {"results": results}}, "reservedFor": holders}


@pytest.mark.parametrize("claim_comes_first", [True, False])
@pytest.mark.parametrize(
    ("status", "gpus"),
    [
        (given("gpu.nvidia.com", "gpu-0", "gpu-1"), 2),
        (given("gpu.amd.com", "gpu-0", pods=2), 0.5),
        (given("gpu.nvidia.com", "gpu-0-mig-3g40gb-9-4"), 3 / 7),
        (given("gpu.nvidia.com", "gpu-0", adminAccess=True), 0),
        (given("nic.example.com", "port-0"), 0),
    ],
)
def test_a_pod_that_holds_gpus_through_a_claim_is_gpu_work(status, gpus, claim_comes_first):
    cluster = TenantCluster().add_nodes(build=gpu_node())
    if claim_comes_first:
        cluster.add_device_claim("default/cards", status=status)
    made = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "cards"}]}
    cluster.add_pods(nodeName=cluster.names[0], resourceClaims=[{"name": "own"}], status=made)
    if not claim_comes_first:
        cluster.add_device_claim("default/cards", status=status)
    table = cluster.state.table
    assert table.requested[2, 0] == pytest.approx(gpus)
    assert table.pod_counts[0, :, 0].tolist() == [not gpus, bool(gpus)]


def test_a_pending_pod_is_gpu_work_by_the_class_that_it_asks_for():
    cluster = TenantCluster()
    (key,) = cluster.add_pods(**claiming("cards"))
    cluster.add_device_claim("default/cards", {"exactly": devices(count=3)})
    assert cluster.state.pods.by_key[key].demand.gpus == 3


def test_a_device_that_claims_share_is_not_taken():
    manifest = {"status": given("gpu.nvidia.com", "gpu-0", shareID="1")}
    assert msgspec.convert(manifest, ResourceClaim).reduced().allocated == ()


OURS, READ = "device.driver == 'ours'", DeviceTest("driver", "==", "ours")


@pytest.mark.parametrize(
    ("expression", "tests"),
    [
        (f"{OURS} && device.attributes['ours'].n >= 2", [READ, DeviceTest("ours/n", ">=", 2)]),
        (f"{OURS} && (a || b)", [READ, UNREAD]),
        (f"{OURS} && a == '||'", [READ, UNREAD]),
        (f"{OURS} && a || b", [UNREAD]),
        (f"{OURS} && a ? b : c", [UNREAD]),
        (f"!(f(a) && {OURS} && g(b))", [UNREAD]),
        (f"[a && {OURS} && b][0] == false", [UNREAD]),
        (f'a == "&& {OURS} &&"', [UNREAD]),
        (f'a == "\\" && {OURS} && \\""', [UNREAD]),
        (f"a // && {OURS}", [UNREAD]),
    ],
)
def test_only_the_tests_that_must_hold_are_read_of_a_selector(expression, tests):
    assert list(device_tests(expression)) == tests
