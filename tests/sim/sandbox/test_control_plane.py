"""The local control plane, as the tests that share one use it."""

import pytest

from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.errors import Forbidden
from joulie.sim.sandbox.roles import rule
from tests.support.cluster import NODES, PODS


async def test_an_account_that_is_added_again_has_only_its_new_rules(cluster):
    cluster.plane.add_account("added-twice", [rule("", "pods", "list")])
    kubeconfig = cluster.plane.add_account("added-twice", [rule("", "nodes", "list")])
    async with KubeClient(await from_kubeconfig(str(kubeconfig)), "tests") as client:
        await client.request("GET", NODES)
        with pytest.raises(Forbidden):
            await client.request("GET", PODS)
