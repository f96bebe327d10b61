import pytest

from tests.controller.harness import Harness
from tests.controller.machines import SECRETS, VOLUMES, Machines
from tests.support.redfish import simulated_bmcs
from tests.support.sushy import sushy_emulator


@pytest.fixture
def fleet(cluster):
    return Harness(cluster)


@pytest.fixture(scope="session")
def sushy(tmp_path_factory):
    with sushy_emulator(tmp_path_factory.mktemp("sushy"), delays=False) as sushy:
        yield sushy


@pytest.fixture
def stock_bmcs():
    """BMCs with every quirk that still lets a node sleep."""
    quirks = "old-ciphers,odd-power-state,swapped-uuid,final-slash,action-info,lockout"
    with simulated_bmcs(quirks, "no-keep-alive,odata-version") as bmcs:
        yield bmcs


@pytest.fixture
def stock_machines(cluster, stock_bmcs):
    yield Machines(cluster, stock_bmcs)
    cluster.delete(SECRETS)


@pytest.fixture
def machines(cluster, sushy):
    yield Machines(cluster, sushy)
    cluster.delete(SECRETS)
    for volume in cluster.get(VOLUMES)["items"]:
        cluster.patch(f"{VOLUMES}/{volume['metadata']['name']}", {"metadata": {"finalizers": None}})
    cluster.delete(VOLUMES)
