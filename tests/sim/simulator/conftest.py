import pytest

from joulie.sim.world.machines import Machine
from joulie.sim.world.manifests import node_manifest
from tests.support.cluster import NODES


@pytest.fixture
def nodes(cluster):
    """`gpu` and `cpu` are fake. `real` looks like them, but for the annotation."""
    cpus = {"cpu_model": "AMD_EPYC_9654", "sockets": 2, "cores": 192, "memory_gib": 512}
    gpus = {"gpu_model": "NVIDIA_H100_NVL", "gpu_count": 2}
    cluster.post(NODES, node_manifest(Machine("gpu", **cpus, **gpus)))
    cluster.post(NODES, node_manifest(Machine("cpu", **cpus)))
    real = node_manifest(Machine("real", **cpus))
    real["metadata"]["annotations"] = {}
    cluster.post(NODES, real)
