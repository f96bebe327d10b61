import os
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.sim.sandbox.binaries import ensure_binaries
from joulie.sim.sandbox.control_plane import ControlPlane
from tests.support.cluster import Cluster
from tests.support.helm import Helm
from tests.support.kubelet import Kubelet
from tests.support.released import RELEASED, extract_released

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Go's programs then spend less CPU time on garbage, and more memory.
os.environ.setdefault("GOGC", "400")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "binaries" in item.fixturenames:
            item.add_marker(pytest.mark.control_plane)
    if "PYTEST_XDIST_WORKER" in os.environ:
        items[:] = _longest_files_first(items)


def _longest_files_first(items):
    """The quick files then fill the end of the run, and no worker is left to finish alone."""
    files = defaultdict(list)
    for item in items:
        files[item.path].append(item)
    ordered = sorted(files.values(), key=lambda own: (min(map(_rank, own)), -len(own)))
    return [item for own in ordered for item in own]


def _rank(item):
    """0 for a test that starts a sandbox of its own, 2 for a quick one, and 1 for the rest."""
    if "binaries" in item.fixturenames:
        return 1 if "control_plane" in item.fixturenames else 0
    return 1 if item.get_closest_marker("slow") else 2


@pytest.fixture(autouse=True)
def _no_default_cluster(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent/kubeconfig")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture(scope="session")
def shared_data():
    """The public measurements and traces, which are kept beside the repository."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A directory with the charts and the sources of the released commit."""
    directory = tmp_path_factory.mktemp("released")
    if not extract_released(directory, "charts", "src"):
        pytest.skip(f"this checkout's history lacks commit {RELEASED}")
    return directory


@pytest.fixture(scope="session")
def binaries():
    """The control plane's programs. A test that needs this, even indirectly, is no unit test."""
    return ensure_binaries()


@pytest.fixture(scope="session")
def control_plane(binaries, tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"), binaries)
    try:
        plane.start_api()
        yield plane
    finally:
        plane.processes.stop_all(grace=0)


@pytest.fixture
def cluster(control_plane):
    """A real API server with the CRDs. What a test starts or creates is gone after it."""
    cluster = Cluster(control_plane)
    yield cluster
    cluster.reset()


@pytest.fixture
async def kube(cluster):
    """The product's own client, as administrator."""
    async with KubeClient(await from_kubeconfig(str(cluster.kubeconfig)), "tests") as client:
        yield client


@pytest.fixture(scope="session")
def helm(control_plane, tmp_path_factory):
    return Helm(control_plane, tmp_path_factory.mktemp("helm"))


@pytest.fixture
def kubelet(cluster, tmp_path):
    kubelet = Kubelet(cluster.plane, tmp_path)
    yield kubelet
    kubelet.clear()
