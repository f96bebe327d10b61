from datetime import date

import pytest

from tests.plugin.accounts import ACCOUNTS, account


@pytest.fixture(scope="module", autouse=True)
def accounts(fleet):
    for manifest in (
        account(date(2025, 3, 1), {"shop": 60, "ml": 20}, 20),
        account(date(2025, 3, 2), {"ml": 50}, 50),
    ):
        fleet.post(ACCOUNTS, manifest)
    yield
    fleet.delete(ACCOUNTS)


def test_json_through_kubectl(plugin):
    document = plugin.json("energy", "--month", "2025-03")
    assert (document["totalKWh"], document["idleKWh"]) == (200, 70)
    assert document["namespaces"] == [
        {"name": "ml", "kWh": 70, "cost": 21, "carbonKg": 42},
        {"name": "shop", "kWh": 60, "cost": 18, "carbonKg": 36},
    ]
