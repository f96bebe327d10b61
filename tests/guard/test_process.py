"""`joulie guard` as it is really run."""

import asyncio
import signal
import socket

import pytest

from joulie.api.errors import JoulieError
from joulie.config.settings import Address
from joulie.guard.config import read_config
from joulie.guard.main import serve
from joulie.guard.settings import Settings
from joulie.sim.sandbox.processes import LOOPBACK
from joulie.sim.sandbox.roles import rule
from tests.guard.rig import BUSY, CALM, TAINT, Host
from tests.support.cluster import PODS, http_get
from tests.support.waiting import eventually, eventually_async


@pytest.fixture
def host(cluster, tmp_path):
    cluster.add_node("n1")
    host = Host(tmp_path, "n1")
    host.configure(pollInterval="100ms", cooldownPeriod="500ms")
    return host


def start(cluster, host, **environ):
    return cluster.start("guard", host.environ | environ, args=["--config", str(host.config_file)])


def test_a_pod_is_kept_off_the_node_and_placed_after_the_cooldown(cluster, host, view):
    host.set_load(BUSY)
    guard = start(cluster, host)
    cluster.plane.start_scheduler()
    eventually(view.taints)
    cluster.add_pod("work")
    [refusal] = eventually(lambda: cluster.get(f"{PODS}/work")["status"]["conditions"])
    assert "untolerated taint" in refusal["message"]

    host.set_load(CALM)
    assert eventually(lambda: cluster.get(f"{PODS}/work")["spec"]["nodeName"]) == "n1"
    eventually(lambda: guard.metric("joulie_guard_removals_total", cause="cooldown") == 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_takes_the_taint_off_and_frees_the_share(cluster, host, view, number):
    host.configure(maxTaintedNodes=1)
    host.set_load(BUSY)
    guard = start(cluster, host, POD_NAMESPACE="default")
    eventually(lambda: view.messages("TaintAdded"))
    guard.process.send_signal(number)
    eventually(lambda: guard.process is None)
    assert guard.stop() == 0
    assert (view.taints(), view.annotations(), view.holders()) == ([], {}, set())
    assert "the guard is stopping" in view.messages("TaintRemoved")[0]


def test_an_outage_is_sat_out_under_a_role_for_nodes_only(cluster, host, view):
    role = [rule("", "nodes", "get list watch patch update")]
    kubeconfig = cluster.plane.add_account("kube-dethrottler", role)
    host.configure(pollInterval="100ms", kubeconfigPath=str(kubeconfig))
    guard = start(cluster, host, KUBECONFIG="")
    cluster.stop_apiserver()
    eventually(lambda: "cannot watch configmaps, retrying: no answer" in guard.log)
    host.set_load(BUSY)
    errors = guard.metric("joulie_guard_api_errors_total")
    eventually(lambda: guard.metric("joulie_guard_api_errors_total") > errors + 1)
    assert http_get(f"{guard.url}/readyz")
    cluster.plane.start_apiserver()
    eventually(lambda: view.taints() == [TAINT])
    eventually(lambda: "Event TaintAdded not recorded" in guard.log)
    assert "cannot list resource" in guard.log
    assert (guard.stop(), view.taints()) == (0, [])


def test_a_taint_that_cannot_be_removed_fails_the_exit_with_a_remedy(cluster, host, view):
    kubeconfig = cluster.plane.add_account("revoked", [rule("", "nodes", "get list watch patch")])
    host.set_load(BUSY)
    guard = start(cluster, host, KUBECONFIG=kubeconfig)
    eventually(lambda: guard.metric("joulie_guard_tainted"))
    cluster.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/revoked")
    eventually(lambda: not view.allowed("default:revoked", "patch", "nodes"))
    assert guard.stop() == 1
    assert f"kubectl taint node n1 {TAINT['key']}:NoSchedule-" in guard.log


async def test_a_busy_port_stops_the_start_only_if_it_was_asked_for(cluster, host, view, caplog):
    host.set_load(BUSY)
    config, environ = read_config(host.config_file, "n1"), {"KUBECONFIG": str(cluster.kubeconfig)}
    with socket.create_server((LOOPBACK, 0)) as squatter:
        address = Address(*squatter.getsockname())
        settings = Settings(metrics_address=address, roots=host.roots)
        with pytest.raises(JoulieError, match="set METRICS_ADDR"):
            await serve(config, settings, environ | {"METRICS_ADDR": f"{LOOPBACK}:{address.port}"})

        running = asyncio.create_task(serve(config, settings, environ))
        await eventually_async(view.taints)
        running.cancel()
        await asyncio.wait([running])
    assert "running without metrics" in caplog.text
