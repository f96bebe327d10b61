"""Clusters and hosts that lack something."""

import socket

import pytest

from joulie.api import crds
from joulie.api.errors import JoulieError
from joulie.config.settings import load
from joulie.sim.sandbox import control_plane
from joulie.sim.sandbox.processes import LOOPBACK
from joulie.sim.sandbox.roles import ROLES
from joulie.sim.simulator.gpus import service
from joulie.sim.simulator.gpus.settings import GpuFleetSettings
from tests.sim.simulator.gpus.manifests import node, pod, pool
from tests.support.cluster import GPU_MODELS, GPU_POOLS, PODS
from tests.support.waiting import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def runs_a_pod(fleet):
    fleet.add(node(), pod("plain", on="n1"))
    return eventually(lambda: fleet.cluster.get(f"{PODS}/plain")["status"]["phase"] == "Running")


def test_the_simulator_works_without_rights_to_the_pools(fleet, cluster):
    rules = [rule for rule in ROLES["simulator"] if rule["apiGroups"] != ["ghostgpu.dev"]]
    fleet.start(KUBECONFIG=cluster.plane.add_account("without-pools", rules))
    assert runs_a_pod(fleet)
    eventually(lambda: not fleet.scrape().samples)


def test_the_simulator_works_without_the_crds_and_notices_them_later(fleet, cluster):
    definition = crds.simulator_definitions()[1]
    path = f"{CRDS}/{definition['metadata']['name']}"
    cluster.delete(path)
    try:
        eventually(lambda: not cluster.find(path) and not cluster.find(GPU_POOLS))
        fleet.start()
        assert runs_a_pod(fleet)
    finally:
        cluster.post(CRDS, definition)
        eventually(lambda: cluster.find(GPU_POOLS))
    fleet.add(pool())
    assert fleet.status()["devicesPublished"] == 2


def test_without_the_feature_gates_no_device_is_offered_that_cannot_be_kept_safe(
    fleet, cluster, monkeypatch
):
    gates = "--feature-gates=DRAPartitionableDevices=false,DRADeviceTaints=false"
    monkeypatch.setattr(control_plane, "_FEATURE_GATES", gates)
    cluster.stop_apiserver()
    try:
        cluster.plane.start_apiserver()
        eventually(lambda: cluster.find(GPU_POOLS) and cluster.find(GPU_MODELS))
        fleet.add(node(), pool(faults=[{"gpus": 1}]))
        fleet.start()
        assert "DRADeviceTaints" in fleet.status()["conditions"][0]["message"]
        assert [d["name"] for d in fleet.slices()["east-n1"]["spec"]["devices"]] == ["gpu-1"]
        fleet.edit(sharingMode="mig")
        assert fleet.status(reason="FeatureGateOff")["devicesPublished"] == 0
        assert not fleet.slices()
    finally:
        monkeypatch.undo()
        cluster.stop_apiserver()
        cluster.plane.start_apiserver()


async def test_a_taken_port_stops_the_start_only_if_it_was_asked_for(kube, monkeypatch, caplog):
    def fleets(**environ):
        return service.gpu_fleets(kube, load(GpuFleetSettings, environ), environ, {}.get, None)

    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(service, "_DCGM_PORT", port)
        async with fleets():
            assert "no GPU metrics are served" in caplog.text
            assert f"('{LOOPBACK}', {port})" in caplog.text
        with pytest.raises(JoulieError, match="SIM_GPU_METRICS_ADDR"):
            async with fleets(SIM_GPU_METRICS_ADDR=f"{LOOPBACK}:{port}"):
                pass
